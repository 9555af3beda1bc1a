//! Combines regrtest's status for a test module with the module's output into its result.

use std::collections::BTreeSet;

use regex::regex;

use super::execution::Execution;
use super::line::ModuleStatus;
use crate::model::environment_change::parse_environment_changes;
use crate::model::failure::{Failure, FailureKind, UNTYPED_EXCEPTION};
use crate::model::outcome::{ModuleResult, Outcome};
use crate::triage::import::{
    CaseCounts, CaseListing, ImportedModule, create_unreported_outcome, parse_count,
};

/// What one regrtest run says about one module.
#[derive(Default)]
pub struct Section {
    pub status: ModuleStatus,
    /// Empty if the log has only the module's status. Several with `--forever`.
    pub executions: Vec<Execution>,
    /// The execution that `-w` adds.
    pub rerun: Option<Execution>,
    /// Why the module altered the environment, as listed in the summary from 3.15 on.
    pub environment_reasons: BTreeSet<String>,
    /// The number of errors and failures in the status.
    declared_failure_count: usize,
    /// The exit code of a worker that died.
    exit_code: String,
}

impl Section {
    /// Applies a status such as `failed (1 error, 2 failures)`. An unknown status is a failure.
    pub fn parse_status(&mut self, text: &str) {
        self.update_status(ModuleStatus::parse(text).unwrap_or(ModuleStatus::Failed));
        let counts = regex!(r"(\d+) (?:error|failure)").captures_iter(text);
        let failure_count = counts.map(|count| parse_count(&count[1])).sum();
        self.declared_failure_count = self.declared_failure_count.max(failure_count);
        if let Some(exit_code) = regex!(r"Exit code -?\d+").find(text) {
            self.exit_code = exit_code.as_str().to_owned();
        }
    }

    pub fn update_status(&mut self, status: ModuleStatus) {
        self.status = self.status.max(status);
    }

    /// Frees the output that the result of a passing module does not need.
    pub fn discard_passing_output(&mut self) {
        if let (ModuleStatus::Passed, Some(execution)) = (self.status, self.executions.last_mut()) {
            execution.other_output = String::new();
        }
    }

    pub fn get_rerun_counts(&self) -> CaseCounts {
        self.rerun.as_ref().and_then(|rerun| rerun.footer).unwrap_or_default().counts
    }

    /// Describes how the parsed lines contradict the totals of unittest or of regrtest.
    pub fn describe_discrepancy(&self) -> Option<String> {
        let executions = || self.executions.iter().chain(&self.rerun);
        for execution in executions() {
            let Some(footer) = execution.footer else { continue };
            let (case_count, report_count) = (execution.count_cases(), execution.report_count);
            if case_count < footer.counts.run {
                return Some(format!(
                    "ran {} cases, and the log has {case_count}",
                    footer.counts.run
                ));
            } else if report_count < footer.failure_count {
                return Some(describe_missing_reports(footer.failure_count, report_count));
            } else if footer.failure_count > 0 && self.status == ModuleStatus::Passed {
                return Some(
                    "passed according to regrtest, and failed according to unittest".into(),
                );
            }
        }
        let report_count = executions().map(|execution| execution.report_count).max()?;
        (1..self.declared_failure_count)
            .contains(&report_count)
            .then(|| describe_missing_reports(self.declared_failure_count, report_count))
    }

    /// `is_verbose` is whether the run lists the cases of passing modules.
    pub fn finish(mut self, is_verbose: bool) -> ImportedModule {
        let mut result = ModuleResult::default();
        let mut output = String::new();
        let mut crashed_case = None;
        for execution in self.executions.iter_mut().chain(&mut self.rerun) {
            result.merge_result(execution.create_result());
            output += &execution.other_output;
            let last_case = execution.crashed_case.as_deref().or(execution.get_running_case());
            crashed_case = crashed_case.or(last_case.map(str::to_owned));
        }
        let is_failed_without_report = self.status >= ModuleStatus::Failed
            && self.executions.iter().all(|execution| execution.report_count == 0);
        let has_died = self.status >= ModuleStatus::Crashed
            || ((self.status == ModuleStatus::Unfinished || is_failed_without_report)
                && regex!(r"Fatal Python error|Timeout \([\d:]+\)!").is_match(&output));
        let module_outcome = if has_died {
            let failure = self.create_fatal_failure(&output, crashed_case.is_some());
            let outcome = crashed_case
                .map_or(&mut result.module, |case| result.cases.entry(case).or_default());
            outcome.merge_outcome(Outcome::Failed(vec![failure]));
            Outcome::Passed
        } else {
            self.create_module_outcome(&mut result, &output)
        };
        result.module.merge_outcome(module_outcome);

        let first = self.executions.first();
        let footer = first.and_then(|execution| execution.footer);
        // The cases that a failing fixture prevented from running must not count as absent.
        let has_failed_fixture =
            result.module.get_failures().iter().any(|failure| !failure.component.is_empty());
        let listing = match (first, footer) {
            _ if has_died => CaseListing::EndedByCrash,
            (None, _) => CaseListing::Damaged,
            _ if self.status == ModuleStatus::Unfinished => CaseListing::Damaged,
            _ if self.describe_discrepancy().is_some() => CaseListing::Damaged,
            (_, Some(_)) if !has_failed_fixture => CaseListing::Complete,
            (Some(first), None)
                if first.count_cases() > 0
                    || (is_verbose && self.status == ModuleStatus::Passed) =>
            {
                CaseListing::Damaged
            }
            _ => CaseListing::FailuresOnly,
        };
        ImportedModule {
            result,
            listing,
            counts: footer.map(|footer| footer.counts),
            unnamed_skip_count: first.map_or(0, Execution::count_unnamed_skips),
        }
    }

    fn create_fatal_failure(&self, output: &str, has_case: bool) -> Failure {
        let timeout = regex!(r"Timeout \([\d:]+\)!").find_iter(output).last();
        let mut failure = if self.status == ModuleStatus::TimedOut || timeout.is_some() {
            Failure::from_crash_or_hang(FailureKind::Hang, "regrtest's timeout ran out", output)
        } else {
            Failure::from_crash_or_hang(FailureKind::Crash, "the interpreter died", output)
        };
        let dump_start =
            timeout.map(|timeout| timeout.end()).or(output.rfind("Fatal Python error"));
        match dump_start {
            None => failure.detail.clone_from(&self.exit_code),
            // Without -v, only the stack shows which test was running.
            Some(start) if !has_case => {
                let frame = regex!(r#"(?m)^  File ".*test_\w+.*", line \d+ in (test\w*)$"#);
                let function = frame.captures(&output[start..]).map(|frame| frame[1].to_owned());
                failure.component = function.unwrap_or_default();
            }
            Some(_) => {}
        }
        failure
    }

    fn create_module_outcome(&self, result: &mut ModuleResult, output: &str) -> Outcome {
        match self.status {
            ModuleStatus::Unfinished | ModuleStatus::Omitted => Outcome::NotRun,
            ModuleStatus::NoTestsRun => Outcome::skipped("it ran no tests"),
            ModuleStatus::Passed | ModuleStatus::Skipped => {
                // The tests of unittest and doctest print failure reports intentionally.
                result.cases.retain(|_, outcome| !outcome.is_failure());
                result.module = Outcome::NotRun;
                if self.status == ModuleStatus::Passed {
                    return Outcome::Passed;
                }
                let reason = regex!(r"(?m)^\S+ skipped -- (.*)$").captures(output);
                Outcome::skipped(reason.map_or(String::new(), |reason| reason[1].to_owned()))
            }
            ModuleStatus::EnvironmentChanged => {
                Outcome::Failed(list_environment_failures(output, &self.environment_reasons))
            }
            _ => {
                // Without -v, regrtest prints the traceback of a single failure, and only the count
                // of several.
                let has_report = result.iter_outcomes().any(|(_, outcome)| outcome.is_failure());
                let mut failures = Failure::parse_regrtest_failures(output);
                failures.retain(|failure| {
                    failure.exception != UNTYPED_EXCEPTION
                        && (!has_report || failure.kind == FailureKind::Leak)
                });
                // A failure takes precedence over an environment change in the status.
                if regex!(r"(?m)^Warning -- \S+ was modified by ").is_match(output) {
                    result.module.merge_outcome(Outcome::Failed(parse_environment_changes(output)));
                }
                match (failures.is_empty(), has_report) {
                    (false, _) => Outcome::Failed(failures),
                    (true, true) => Outcome::Passed,
                    (true, false) => create_unreported_outcome(
                        "the log does not say which cases failed; run regrtest with -W or -v",
                    ),
                }
            }
        }
    }
}

fn describe_missing_reports(failure_count: usize, report_count: usize) -> String {
    format!("had {failure_count} failures, and the log has the reports of {report_count}")
}

/// Returns a failure for each warning in `output`, and for each of the summary's `reasons` that no
/// warning repeats: `-q` suppresses warnings, and only a reason has an unraisable exception's type.
fn list_environment_failures(output: &str, reasons: &BTreeSet<String>) -> Vec<Failure> {
    let mut failures = Vec::new();
    if reasons.is_empty() || output.contains("Warning -- ") {
        failures = parse_environment_changes(output);
    }
    for reason in reasons {
        if !failures.iter().any(|failure| failure.message.contains(reason)) {
            failures.push(Failure::new(FailureKind::Environment, "EnvironmentChanged", reason, ""));
        }
    }
    failures
}
