//! Attributes each regression of a `cpatch test` run to a patch, where that needs no slow build.

use anyhow::Result;

use super::causes::{Causes, SearchStatus};
use super::oracle::Predicate;
use super::{Bisection, SearchRange};
use crate::jobs::request::TestRequest;
use crate::jobs::request::arguments::Invocation;
use crate::jobs::session::{PatchedRevision, TestSession};
use crate::model::case_selection::CaseFilter;
use crate::model::finding::{Finding, RetryScope, Verdict};
use crate::model::patch_status;
use crate::model::text::format_shell_command;
use crate::suite::Settings;
use crate::sys::process::check_interrupt;

const MAX_BISECTED_GROUPS: usize = 5;

#[derive(Default)]
struct Attribution {
    culprit: Option<String>,
    /// Whether `culprit` names every patch that the regression requires.
    is_complete: bool,
}

/// Sets the `culprit` of regressions. For the first group without a complete attribution, adds a
/// `cpatch bisect` command, rendered from `pinned_request`, to the run's advice.
pub fn attribute_regressions(
    session: &mut TestSession,
    settings: &Settings,
    pinned_request: &TestRequest,
) -> Result<()> {
    let revision = session.revision;
    let applied_patches = patch_status::list_applied_names(&revision.patched.statuses);
    let conclusion = &mut session.run.conclusion;
    let groups = conclusion.findings.chunk_by_mut(|left, right| left.group == right.group);
    let regression_groups = groups.filter(|group| group[0].verdict == Verdict::Regression);
    let mut hint = None;
    for (group_index, group) in regression_groups.enumerate() {
        let representative =
            group.iter().find(|finding| is_cheap_to_bisect(finding)).unwrap_or(&group[0]).clone();
        let attribution = if let [patch] = applied_patches[..] {
            Attribution { culprit: Some(patch.to_owned()), is_complete: true }
        } else if group_index < MAX_BISECTED_GROUPS && is_cheap_to_bisect(&representative) {
            bisect_finding(revision, settings, &representative)?
        } else {
            Attribution::default()
        };
        if !attribution.is_complete && hint.is_none() {
            hint = Some(format_bisect_hint(pinned_request, &representative.module));
        }
        // With several patches, another finding with the same signature may have another cause.
        for finding in group {
            let is_representative =
                finding.module == representative.module && finding.case == representative.case;
            if is_representative || applied_patches.len() == 1 {
                finding.first_bad_patch = attribution.culprit.clone();
            }
        }
    }
    conclusion.warnings.extend(hint);
    Ok(())
}

fn bisect_finding(
    revision: &PatchedRevision,
    settings: &Settings,
    finding: &Finding,
) -> Result<Attribution> {
    let modules = vec![finding.module.clone()];
    let patterns = finding.case.iter().filter_map(|case| case.parse().ok()).collect();
    let settings = Settings {
        filter: CaseFilter { include_patterns: patterns, exclude_patterns: Vec::new() },
        traced: false,
        ..settings.clone()
    };
    let range = SearchRange::from_stack(revision, &modules)?;
    let bisection = Bisection {
        store: revision.store,
        builder: &revision.builder,
        range: &range,
        predicate: &Predicate::Tests { modules, settings },
        regressions_only: true,
        cheap_only: true,
        state_file: None,
    };
    let result = bisection.find_culprit();
    // The verdict is valid without a culprit, so every error except an interrupt is ignored.
    check_interrupt()?;
    let causes = result.ok().flatten().map(|culprit| culprit.causes).unwrap_or_default();
    let culprit = format_causes(&causes, &range.names);
    let is_complete = culprit.is_some() && causes.status == SearchStatus::Complete;
    Ok(Attribution { culprit, is_complete })
}

fn format_bisect_hint(pinned_request: &TestRequest, module: &str) -> String {
    let command = Invocation::Bisect(pinned_request).render_command();
    let command = command.iter().map(String::as_str).chain(["--test", module]);
    format!("to find the patch behind {module}: {}", format_shell_command(command))
}

/// Returns the text after "caused by": one patch's name, or several joined by ` + `.
fn format_causes(causes: &Causes, names: &[String]) -> Option<String> {
    if causes.patches.is_empty() {
        return None;
    }
    let mut terms = Vec::from_iter(causes.patches.iter().map(|&index| names[index].as_str()));
    if causes.status == SearchStatus::Insufficient {
        terms.push("another patch");
    }
    Some(terms.join(" + "))
}

/// Whether `finding` failed in every isolated retry, and without a timeout.
fn is_cheap_to_bisect(finding: &Finding) -> bool {
    let [counts] = finding.repetitions[..] else { return false };
    counts.scope == RetryScope::Isolated
        && counts.patched_failure_count == counts.round_count
        && !finding.outcome.has_failure_kind(crate::model::failure::FailureKind::Hang)
}
