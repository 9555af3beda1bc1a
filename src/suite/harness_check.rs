//! Checks that the patched unittest and regrtest still report failures, errors and skips.
//! If they do not, every test appears to pass, so no passing result is valid.

use crate::model::failure::FailureKind;
use crate::model::outcome::{ModuleResult, Outcome};
use crate::model::text::format_truncated_list;

/// The test module that workers add to the `test` package when a job requests it.
pub const MODULE: &str = "test_cpatch_harness";
pub const SOURCE: &str = include_str!("harness_check.py");

/// Returns an error message if `result`, the result of [`MODULE`], has an unexpected outcome.
/// With `refleak`, regrtest reports the module's leak instead of its environment change.
pub fn find_harness_fault(result: &ModuleResult, refleak: bool) -> Option<String> {
    if !result.cases.iter().any(|(case, _)| case.ends_with(".test_passes")) {
        let cause = result.module.get_failures().first().map(|failure| failure.format_summary());
        let cause = cause.unwrap_or_else(|| "it loaded no case".to_owned());
        return Some(format!("the test harness cannot run cpatch's self-test: {cause}"));
    }
    let mut misreported = Vec::new();
    for (case, outcome) in &result.cases {
        let name = case.rsplit('.').next().unwrap_or(case);
        let is_skipped = matches!(outcome, Outcome::Skipped { .. });
        if (name.starts_with("test_fails") && !outcome.is_failure())
            || (name.starts_with("test_skips") && !is_skipped)
        {
            misreported.push(name.trim_start_matches("test_").replace('_', " "));
        }
    }
    let (expected_kind, description) = if refleak {
        (FailureKind::Leak, "leaks references")
    } else {
        (FailureKind::Environment, "alters the environment")
    };
    if !result.module.has_failure_kind(expected_kind) {
        misreported.push(description.to_owned());
    }
    (!misreported.is_empty()).then(|| {
        format!(
            "the test harness no longer reports failures, so no passing result counts. \
             It misreports a test that {}",
            format_truncated_list(&misreported)
        )
    })
}
