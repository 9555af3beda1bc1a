//! Formats the findings, checks and verdicts that several reports contain.

use std::collections::BTreeMap;

use regex::regex;

use crate::model::check::{CheckResult, CheckStatus};
use crate::model::error::Exit;
use crate::model::finding::{Finding, RetryCounts, RetryScope, Verdict};
use crate::model::outcome::Outcome;
use crate::model::run::Run;
use crate::model::text::strip_build_paths;

pub fn format_verdict(verdict: Verdict) -> String {
    format!("{verdict:?}").to_lowercase()
}

pub fn format_test_name(finding: &Finding) -> String {
    match &finding.case {
        Some(case) if case.starts_with(&format!("test.{}.", finding.module)) => case.clone(),
        Some(case) => format!("{case} in {}", finding.module),
        None => finding.module.clone(),
    }
}

pub fn format_count(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub fn format_headline(outcome: &Outcome) -> String {
    match outcome {
        Outcome::Failed(failures) => {
            failures.first().map_or(String::new(), |failure| failure.format_summary())
        }
        Outcome::Skipped { reason, subtests: 0 } => format!("skipped: {reason}"),
        Outcome::Skipped { reason, subtests } => {
            format!("{} skipped: {reason}", format_count(*subtests, "subtest"))
        }
        Outcome::ExpectedFailure => "expected failure".to_owned(),
        Outcome::Absent => "no such test".to_owned(),
        Outcome::Passed => "passes".to_owned(),
        Outcome::Excluded | Outcome::NotRun => "not run".to_owned(),
    }
}

pub fn select_representative(group: &[Finding]) -> &Finding {
    group.iter().find(|finding| !finding.repetitions.is_empty()).unwrap_or(&group[0])
}

/// The tracebacks of `outcome` for a report file: without harness frames or build paths, and
/// truncated.
pub fn format_tracebacks(outcome: &Outcome) -> String {
    const MAX_CHARACTERS: usize = 20_000;
    let lines = outcome.get_failures().iter().flat_map(|failure| {
        let part = Some(failure.component.as_str()).filter(|part| !part.is_empty());
        part.into_iter().chain(strip_harness_frames(&failure.traceback)).chain([""])
    });
    strip_build_paths(Vec::from_iter(lines).join("\n").trim_end())
        .chars()
        .take(MAX_CHARACTERS)
        .collect()
}

/// Omits the frames of regrtest and importlib, which precede every import error.
pub fn strip_harness_frames(traceback: &str) -> impl Iterator<Item = &str> {
    let harness_frame =
        regex!(r#"^  File ".*(/libregrtest/|<frozen importlib|/importlib/__init__\.py)"#);
    let mut is_hidden = false;
    traceback.lines().filter(move |line| {
        is_hidden = harness_frame.is_match(line) || (is_hidden && line.starts_with("    "));
        !is_hidden
    })
}

pub fn format_retry_counts(counts: &RetryCounts) -> String {
    let RetryCounts {
        round_count: rounds,
        patched_failure_count: patched,
        baseline_failure_count: base,
        ..
    } = counts;
    let scope = match counts.scope {
        RetryScope::Isolated => "alone",
        RetryScope::InModule => "within its module",
        RetryScope::SameSeed => "with its first seed",
    };
    match base {
        Some(base) => format!(
            "  repeated {scope}: seen in {patched} of {rounds} runs patched, {base} of {rounds} unpatched"
        ),
        None => format!("  repeated {scope}: seen in {patched} of {rounds} runs"),
    }
}

pub fn format_verdict_line(run: &Run) -> String {
    let mut verdict_counts = BTreeMap::new();
    for finding in &run.conclusion.findings {
        *verdict_counts.entry(finding.verdict).or_insert(0) += 1;
    }
    let format_verdict_count = |(&verdict, &count): (&Verdict, &usize)| match verdict {
        Verdict::Regression => format_count(count, "regression"),
        _ => format!("{count} {}", format_verdict(verdict)),
    };
    let mut verdicts: Vec<_> = verdict_counts.iter().map(format_verdict_count).collect();
    let failed_check_count =
        run.checks.iter().filter(|check| check.status == CheckStatus::Failed).count();
    if failed_check_count > 0 {
        verdicts.push(format_count(failed_check_count, "failed check"));
    }
    let verdicts =
        if verdicts.is_empty() { String::new() } else { format!(" ({})", verdicts.join(", ")) };
    format!("{}{verdicts}", describe_exit_code(run.exit_code, run.has_baseline))
}

pub fn describe_exit_code(exit_code: Option<i32>, compared: bool) -> &'static str {
    match exit_code {
        Some(code) if code == Exit::Success as i32 && compared => "No regressions found",
        Some(code) if code == Exit::Success as i32 => "No unknown failures found",
        Some(code) if code == Exit::Regression as i32 => "FAILED",
        Some(code) if code == Exit::Conflict as i32 => "A PATCH DOES NOT APPLY",
        Some(code) if code == Exit::BuildFailed as i32 => "THE BUILD FAILED",
        _ => "NO VERDICT",
    }
}

pub fn format_totals(run: &Run) -> String {
    let modules =
        format!("{} run, {} reused", format_count(run.modules_run, "module"), run.modules_reused);
    let cases = format_count(run.case_count, "case");
    let suffix = if run.is_emulated() { "; emulated" } else { "" };
    format!("{modules}; {cases}, {} of them skipped{suffix}", run.cases_skipped)
}

pub fn format_check_status(status: CheckStatus) -> &'static str {
    match status {
        CheckStatus::Passed => "passed",
        CheckStatus::Failed => "FAILED",
        CheckStatus::NotRun => "not run",
    }
}

/// Checks that did not fail share a line if their status and reason are equal.
pub fn format_checks(checks: &[CheckResult]) -> Vec<String> {
    const MAX_DETAILS: usize = 8;
    let (failed_checks, other_checks): (Vec<_>, Vec<_>) =
        checks.iter().partition(|check| check.status == CheckStatus::Failed);
    let mut names_by_result = BTreeMap::<_, Vec<_>>::new();
    for check in &other_checks {
        names_by_result
            .entry((format_check_status(check.status), &check.reason))
            .or_default()
            .push(check.name.as_str());
    }
    let format_line = |((status, reason), check_names): ((_, &Option<String>), Vec<_>)| {
        format!(
            "{status:<8} {}{}",
            check_names.join(", "),
            reason.as_ref().map_or(String::new(), |reason| format!(": {reason}"))
        )
    };
    let mut lines: Vec<_> = names_by_result.into_iter().map(format_line).collect();
    lines.extend(
        other_checks
            .iter()
            .filter_map(|check| Some(format!("advice   {}", check.warning.as_ref()?))),
    );
    for check in failed_checks {
        lines.push(format!("{:<8} {}", format_check_status(check.status), check.name));
        lines.extend(check.details.iter().take(MAX_DETAILS).map(|detail| format!("  {detail}")));
        if check.details.len() > MAX_DETAILS {
            lines.push(format!("  and {} more", check.details.len() - MAX_DETAILS));
        }
        if let Some(fix) = &check.fix {
            lines.push(format!("  fix: {fix}"));
        }
    }
    lines
}
