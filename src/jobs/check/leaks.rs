//! The `refleaks` check: runs test modules under `-R 3:3` and reports what fails only there.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use anyhow::Result;

use super::change::{Change, ChangedFile};
use super::name::CheckName;
use super::nearest::find_same_name_modules;
use super::unexercised::imports_entire_library;
use crate::build::compiled_lines::FileCompilation;
use crate::jobs::session::{Batch, TestSession};
use crate::model::check::CheckResult;
use crate::model::failure::FailureKind;
use crate::model::finding::Finding;
use crate::model::outcome::{ModuleResult, Outcome};
use crate::model::path_kind::PathKind;
use crate::model::target::Profile;
use crate::model::text::format_truncated_list;
use crate::suite::Settings;
use crate::suite::durations::Durations;

/// `-R 3:3` runs a module six times.
const REPETITION_COUNT: f64 = 6.0;
/// Without `--leak-budget`, optional modules are added while the total stays below this.
const DEFAULT_BUDGET_SECONDS: f64 = 180.0;
/// Modules that cover the evaluation loop and the built-in types, for core files that have no
/// test module of the same name.
const CORE_MODULES: [&str; 16] = [
    "test_grammar",
    "test_types",
    "test_builtin",
    "test_call",
    "test_class",
    "test_exceptions",
    "test_generators",
    "test_scope",
    "test_list",
    "test_dict",
    "test_str",
    "test_unicode",
    "test_descr",
    "test_coroutines",
    "test_compile",
    "test_sys",
];

/// The modules that the check may run, each list in order of relevance.
pub struct Candidates {
    /// The check has no result unless all of these finish.
    required: Vec<String>,
    optional: Vec<String>,
}

#[derive(Debug, Default, PartialEq)]
struct Selection {
    modules: Vec<String>,
    over_budget: Vec<String>,
}

/// Why the check does not apply to `change`; `None` if it does.
pub fn explain_inapplicable(
    change: &Change,
    compilations: &BTreeMap<PathBuf, FileCompilation>,
) -> Option<&'static str> {
    let may_be_compiled = |file: &ChangedFile| {
        compilations
            .get(&file.path)
            .is_none_or(|lines| lines.is_compiled() || lines.error.is_some())
    };
    if !change.has_kind(PathKind::C) {
        Some("no C file has changed")
    } else if !change.filter_by_kind(PathKind::C).any(may_be_compiled) {
        Some("no changed line of C was compiled")
    } else {
        None
    }
}

/// Whether a changed `.c` file, or every changed C file, has no test module of its name in `modules`.
pub fn lacks_same_name_module(change: &Change, modules: &[String]) -> bool {
    let lacks_module = |file: &ChangedFile| find_same_name_modules(file, modules).is_empty();
    change.filter_by_kind(PathKind::C).all(lacks_module)
        || change
            .filter_by_kind(PathKind::C)
            .any(|file| file.format_path().ends_with(".c") && lacks_module(file))
}

/// `selected` are the modules of the run, and `is_explicit` says that `--test` named them.
pub fn find_candidates(
    session: &TestSession,
    change: &Change,
    selected: &[String],
    is_explicit: bool,
    nearest: &[String],
) -> Candidates {
    let files = change.filter_by_kind(PathKind::C).chain(change.filter_by_kind(PathKind::Test));
    let mut required =
        Vec::from_iter(files.flat_map(|file| find_same_name_modules(file, selected)));
    let mut optional = nearest.to_vec();
    if is_explicit {
        required.extend_from_slice(selected);
    } else if lacks_same_name_module(change, selected) {
        optional.extend(find_fallback_modules(session, change));
    }
    Candidates { required, optional }
}

/// Modules for C files that have no test module of the same name. The suite must have run, so that
/// file usage is recorded.
fn find_fallback_modules(session: &TestSession, change: &Change) -> Vec<String> {
    let mut extension_users = Vec::new();
    for (module, used_files) in &session.used_files {
        let loads_extension = used_files.iter().any(|path| path.ends_with(".so"));
        if loads_extension && !imports_entire_library(session, module) {
            extension_users.push(module.clone());
        }
    }
    let changes_core =
        change.filter_by_kind(PathKind::C).any(|file| !file.path.starts_with("Modules"));
    let mut modules = Vec::new();
    if changes_core || extension_users.is_empty() {
        modules.extend(CORE_MODULES.map(str::to_owned));
        modules.retain(|module| session.comparisons.contains_key(module));
    }
    modules.extend(extension_users);
    modules
}

/// With the default budget, the required modules and at least one module are always selected.
fn select_modules(
    candidates: &Candidates,
    budget_seconds: Option<f64>,
    estimate_seconds: impl Fn(&str) -> f64,
) -> Selection {
    let mut remaining_seconds = budget_seconds.unwrap_or(DEFAULT_BUDGET_SECONDS);
    let mut selection = Selection::default();
    let mut seen = BTreeSet::new();
    for module in candidates.required.iter().chain(&candidates.optional) {
        if !seen.insert(module) {
            continue;
        }
        let seconds = estimate_seconds(module);
        let is_exempt = budget_seconds.is_none() && candidates.required.contains(module);
        if is_exempt || seconds <= remaining_seconds {
            remaining_seconds -= seconds;
            selection.modules.push(module.clone());
        } else {
            selection.over_budget.push(module.clone());
        }
    }
    if budget_seconds.is_none() && selection.modules.is_empty() && !selection.over_budget.is_empty()
    {
        selection.modules.push(selection.over_budget.remove(0));
    }
    selection
}

/// Whether regrtest ran every repetition, and so compared the reference counts.
fn has_finished(result: &ModuleResult) -> bool {
    let is_reported_at_end = |kind| matches!(kind, FailureKind::Leak | FailureKind::Environment);
    result.is_complete()
        && !result.cases.values().any(Outcome::is_crash_or_hang)
        && result.module.get_failures().iter().all(|failure| is_reported_at_end(failure.kind))
}

fn describe_finding(finding: &Finding) -> Vec<String> {
    let name = finding.case.as_ref().unwrap_or(&finding.module);
    let mut lines = Vec::new();
    for failure in finding.outcome.get_failures() {
        lines.push(match failure.kind {
            FailureKind::Leak => failure.traceback.clone(),
            _ => format!("{name} fails under -R 3:3: {}", failure.format_summary()),
        });
    }
    if let Outcome::Skipped { reason, .. } = &finding.outcome {
        lines.push(format!("{name} is skipped under -R 3:3: {reason}"));
    } else if lines.is_empty() {
        lines.push(format!("{name} no longer runs under -R 3:3"));
    }
    lines
}

/// `template` supplies every batch parameter except the modules.
pub fn check_leaks(
    session: &mut TestSession,
    candidates: &Candidates,
    template: &Batch,
    budget_seconds: Option<f64>,
) -> Result<CheckResult> {
    let check = CheckName::Refleaks.create_check();
    let config = &session.build.record.inputs.config;
    let has_pydebug = config.configure_args.iter().any(|arg| arg.starts_with("--with-pydebug"));
    if config.profile != Profile::Debug && !has_pydebug {
        return Ok(check.mark_inconclusive("-R needs a debug build", "use --profile debug"));
    }
    let durations = Durations::load(session.revision.store, &session.target);
    let estimate_seconds =
        |module: &str| durations.get_cost(module).get_wall_seconds() * REPETITION_COUNT;
    let Selection { modules, over_budget } =
        select_modules(candidates, budget_seconds, estimate_seconds);
    let is_required = |module: &&String| candidates.required.contains(module);
    let mut omitted = Vec::from_iter(over_budget.iter().filter(is_required));
    if modules.is_empty() && omitted.is_empty() {
        omitted.extend(over_budget.first());
    }
    let report_omitted = |check: CheckResult| {
        let needed_modules = modules.iter().chain(omitted.iter().copied());
        let seconds = needed_modules.map(|module| estimate_seconds(module)).sum::<f64>().ceil();
        check.mark_inconclusive(
            format!("{} would exceed --leak-budget", format_truncated_list(&omitted)),
            format!("raise --leak-budget to {seconds}"),
        )
    };
    if modules.is_empty() && omitted.is_empty() {
        return Ok(
            check.mark_inconclusive("no test module covers the change", "name one with --test")
        );
    } else if modules.is_empty() {
        return Ok(report_omitted(check));
    }

    let settings = Settings { refleak: true, ..template.settings.clone() };
    let batch = Batch { modules: &modules, settings, command: Vec::new(), ..*template };
    let (results, conclusion) = session.run_unrecorded_batch(&batch)?;
    let is_regression = |finding: &&Finding| finding.verdict.is_blocking(false);
    let reported_regressions =
        Vec::from_iter(session.run.conclusion.findings.iter().filter(is_regression));
    let mut problems = Vec::new();
    let mut failing_modules = BTreeSet::new();
    for finding in conclusion.findings.iter().filter(is_regression) {
        let is_already_reported = reported_regressions.iter().any(|other| {
            other.module == finding.module
                && other.case == finding.case
                && other.outcome.has_same_signatures(&finding.outcome)
        });
        if !is_already_reported {
            problems.extend(describe_finding(finding));
            failing_modules.insert(finding.module.as_str());
        }
    }
    if !problems.is_empty() {
        let failing_modules = Vec::from_iter(failing_modules).join(" ");
        let fix = format!(
            "on a debug build, reproduce it with `./python -m test -R 3:3 {failing_modules}`; `./python -m test.bisect_cmd -R 3:3 MODULE` finds the case that leaks"
        );
        return Ok(check
            .mark_failed(problems, fix)
            .with_reason(format!("in {}", format_truncated_list(&modules))));
    }
    if !omitted.is_empty() {
        return Ok(report_omitted(check));
    }

    let mut checked = Vec::new();
    let mut unfinished = Vec::new();
    for module in &modules {
        match results.comparisons.get(module).map(|comparison| &comparison.patched) {
            Some(result) if has_finished(result) => {
                if result.cases.values().any(Outcome::was_executed) {
                    checked.push(module);
                }
            }
            _ => unfinished.push(module),
        }
    }
    let fix = "name modules that run to completion under -R 3:3 with --test";
    if !conclusion.incomplete_reasons.is_empty() {
        return Ok(check.mark_inconclusive(conclusion.incomplete_reasons.join("; "), fix));
    }
    if unfinished.iter().any(is_required) {
        return Ok(check.mark_inconclusive(
            format!("{} did not finish under -R 3:3", format_truncated_list(&unfinished)),
            fix,
        ));
    }
    if checked.is_empty() {
        return Ok(check.mark_inconclusive(
            format!("{} did not finish or ran no case", format_truncated_list(&modules)),
            fix,
        ));
    }
    let mut scope = format!("in {}", format_truncated_list(&checked));
    if !unfinished.is_empty() {
        scope += &format!("; did not finish: {}", format_truncated_list(&unfinished));
    }
    if !over_budget.is_empty() {
        scope +=
            &format!("; optional modules over the budget: {}", format_truncated_list(&over_budget));
    }
    Ok(check.mark_passed().with_reason(scope))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::failure::Failure;

    /// Each module's name is its duration in seconds.
    fn select_by_duration(
        required: &[&str],
        optional: &[&str],
        budget_seconds: Option<f64>,
    ) -> Vec<String> {
        let to_owned = |names: &[&str]| names.iter().map(ToString::to_string).collect();
        let candidates = Candidates { required: to_owned(required), optional: to_owned(optional) };
        select_modules(&candidates, budget_seconds, |module| module.parse().unwrap()).modules
    }

    #[test]
    fn the_default_budget_limits_only_optional_modules() {
        assert_eq!(select_by_duration(&["100"], &["100", "90", "70"], None), ["100", "70"]);
        assert_eq!(select_by_duration(&["500", "400"], &["1"], None), ["500", "400"]);
        assert_eq!(select_by_duration(&[], &["500", "400"], None), ["500"]);
    }

    #[test]
    fn an_explicit_budget_limits_every_module() {
        assert_eq!(select_by_duration(&["500", "5"], &["4", "3"], Some(10.0)), ["5", "4"]);
        assert!(select_by_duration(&[], &["500"], Some(10.0)).is_empty());
    }

    #[test]
    fn a_module_that_stops_before_the_last_repetition_is_unfinished() {
        let create_failure = |kind| Outcome::Failed(vec![Failure::new(kind, "Error", "", "")]);
        for (module, case, expected) in [
            (Outcome::Passed, create_failure(FailureKind::Exception), true),
            (create_failure(FailureKind::Leak), Outcome::Passed, true),
            (create_failure(FailureKind::Exception), Outcome::Passed, false),
            (create_failure(FailureKind::Crash), Outcome::Passed, false),
            (Outcome::Passed, create_failure(FailureKind::Hang), false),
            (Outcome::Passed, Outcome::NotRun, false),
        ] {
            let result = ModuleResult { module, cases: [("case".to_owned(), case)].into() };
            assert_eq!(has_finished(&result), expected, "{result:?}");
        }
    }
}
