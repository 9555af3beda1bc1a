//! Converts the driver's events and its termination status into a module's result.

use regex::regex;
use serde::Deserialize;

use super::Settings;
use crate::model::environment_change::parse_environment_changes;
use crate::model::failure::{Failure, FailureKind};
use crate::model::outcome::{ModuleResult, Outcome};
use crate::model::test_id::{CaseIdCounter, get_class_name};
use crate::model::text::get_last_lines;

/// A message from `driver.py`. The variant and field names must match its `send_event` calls.
#[derive(Debug, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum DriverEvent {
    Ready,
    Forked {
        pid: i32,
    },
    Plan {
        ids: Vec<String>,
    },
    /// `case_index` refers to the last plan. It is `None` for a case created while the suite runs.
    Start {
        case_index: Option<usize>,
    },
    Stop {
        case_index: Option<usize>,
        #[serde(flatten)]
        report: CaseReport,
    },
    Fixture {
        name: String,
        #[serde(flatten)]
        report: CaseReport,
    },
    Done {
        status: i32,
    },
    /// A negative `status` is a negated signal number.
    Exit {
        status: i32,
        cpu_seconds: f64,
    },
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct CaseReport {
    passed: bool,
    expected_failure: bool,
    unexpected_success: bool,
    failures: Vec<ResultEntry>,
    skips: Vec<ResultEntry>,
}

/// A traceback or a skip reason.
#[derive(Debug, Deserialize)]
struct ResultEntry {
    /// The subtest's description. It is empty if the entry applies to the entire case.
    subtest: String,
    text: String,
}

impl CaseReport {
    /// `fixture_name` is empty unless this is the report of a class or module fixture.
    fn to_outcome(&self, fixture_name: &str) -> Outcome {
        let parse_entry = |entry: &ResultEntry| {
            let part = if fixture_name.is_empty() { &entry.subtest } else { fixture_name };
            Failure::parse(&entry.text, part)
        };
        let mut failures: Vec<_> = self.failures.iter().flat_map(parse_entry).collect();
        if self.unexpected_success {
            failures.push(Failure::create_unexpected_success());
        }
        if !failures.is_empty() {
            return Outcome::Failed(failures);
        }
        let is_case_skipped = self.skips.iter().any(|skip| skip.subtest.is_empty());
        match self.skips.first() {
            Some(skip) => Outcome::Skipped {
                reason: skip.text.clone(),
                subtests: if is_case_skipped { 0 } else { self.skips.len() },
            },
            None if self.expected_failure => Outcome::ExpectedFailure,
            None if self.passed => Outcome::Passed,
            None => Outcome::Failed(vec![Failure::new(
                FailureKind::Exception,
                "NoResult",
                "the test ended without a result",
                "",
            )]),
        }
    }
}

/// How the process that ran a module ended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Termination {
    /// A negative status is a negated signal number.
    Exited(i32),
    Hung,
    /// The driver closed its socket or sent a malformed message.
    Disconnected,
}

struct PlannedCase {
    name: String,
    is_selected: bool,
}

/// The state of one regrtest run on one module.
pub struct Transcript<'a> {
    settings: &'a Settings,
    result: ModuleResult,
    /// How often each case id has occurred, so that duplicates get distinct names.
    case_ids: CaseIdCounter,
    /// The cases of the last `Plan` event.
    plan: Vec<PlannedCase>,
    running_case: Option<String>,
    regrtest_status: Option<i32>,
}

impl<'a> Transcript<'a> {
    pub fn new(settings: &'a Settings) -> Self {
        Self {
            settings,
            result: ModuleResult::from_module_outcome(Outcome::Passed),
            case_ids: CaseIdCounter::default(),
            plan: Vec::new(),
            running_case: None,
            regrtest_status: None,
        }
    }

    /// Assigns a unique name to each of a suite's `ids`, and returns whether each is to run.
    pub fn select_cases(
        &mut self,
        ids: &[String],
        is_selected: impl Fn(&str) -> bool,
    ) -> Vec<bool> {
        if self.settings.refleak {
            // regrtest plans the same suite again for each repetition.
            self.case_ids.clear();
        }
        self.plan.clear();
        for id in ids {
            let name = self.case_ids.assign_name(id);
            let is_admitted = self.settings.filter.accepts_case(&name);
            let is_forbidden = self.settings.forbidden.iter().any(|glob| glob.matches(&name));
            if is_admitted {
                let initial_outcome =
                    if is_forbidden { Outcome::Excluded } else { Outcome::NotRun };
                self.result.cases.entry(name.clone()).or_insert(initial_outcome);
            }
            let is_selected = is_admitted && !is_forbidden && is_selected(&name);
            self.plan.push(PlannedCase { name, is_selected });
        }
        self.plan.iter().map(|case| case.is_selected).collect()
    }

    /// If `event` reports a failure, returns the first affected case and the first failure.
    pub fn record_event(&mut self, event: &DriverEvent) -> Option<(Option<String>, Failure)> {
        let (cases, outcome) = match event {
            DriverEvent::Start { case_index } => {
                self.running_case = self.get_case_name(*case_index);
                return None;
            }
            DriverEvent::Done { status } => {
                self.regrtest_status = Some(*status);
                return None;
            }
            DriverEvent::Stop { case_index, report } => {
                self.running_case = None;
                (Vec::from_iter(self.get_case_name(*case_index)), report.to_outcome(""))
            }
            DriverEvent::Fixture { name, report } => {
                let captures = regex!(r"^setUp\w+ \((.*)\)$").captures(name);
                let cases = captures.map(|captures| self.list_next_cases_in_scope(&captures[1]));
                (cases.unwrap_or_default(), report.to_outcome(name))
            }
            _ => return None,
        };
        self.assign_outcome(&cases, &outcome);
        Some((cases.into_iter().next(), outcome.get_failures().first()?.clone()))
    }

    fn get_case_name(&self, case_index: Option<usize>) -> Option<String> {
        Some(self.plan.get(case_index?)?.name.clone())
    }

    /// If `cases` is empty, a failure is assigned to the module.
    fn assign_outcome(&mut self, cases: &[String], outcome: &Outcome) {
        for case in cases {
            self.result.cases.entry(case.clone()).or_default().merge_outcome(outcome.clone());
        }
        if cases.is_empty() && outcome.is_failure() {
            self.result.module.merge_outcome(outcome.clone());
        }
    }

    fn iter_pending_cases(&self) -> impl Iterator<Item = &String> {
        let selected = self.plan.iter().filter(|case| case.is_selected).map(|case| &case.name);
        selected.filter(|name| self.result.cases.get(*name) == Some(&Outcome::NotRun))
    }

    /// Lists the next consecutive pending cases in `scope`, which is a class or a module.
    /// These are the cases that depend on the scope's set-up fixture.
    fn list_next_cases_in_scope(&self, scope: &str) -> Vec<String> {
        let is_in_scope =
            |name: &&String| name.strip_prefix(scope).is_some_and(|suffix| suffix.starts_with('.'));
        let pending_cases = self.iter_pending_cases().skip_while(|name| !is_in_scope(name));
        pending_cases.take_while(is_in_scope).cloned().collect()
    }

    /// Whether regrtest ran to completion. If not, some of the module's cases have yet to run.
    pub fn is_complete(&self) -> bool {
        self.regrtest_status.is_some()
    }

    pub fn into_result(mut self, termination: Termination, log: &str) -> ModuleResult {
        match (termination, self.regrtest_status) {
            (Termination::Exited(status), Some(reported_status)) if status == reported_status => {
                self.result.module.merge_outcome(parse_module_outcome(status, log));
            }
            _ => {
                let failure = create_fatal_failure(termination, log);
                let is_in_fixture =
                    regex!(r"(?m) in (_handleClassSetUp|setUpClass)$").is_match(&failure.traceback);
                let affected_cases =
                    match (self.running_case.take(), self.iter_pending_cases().next()) {
                        (Some(case), _) => vec![case],
                        (None, Some(next_case)) if is_in_fixture => {
                            self.list_next_cases_in_scope(get_class_name(next_case))
                        }
                        _ => Vec::new(),
                    };
                self.assign_outcome(&affected_cases, &Outcome::Failed(vec![failure]));
            }
        }
        self.result
    }
}

/// Describes a crash or a hang. Known lists match on these messages, so they must stay stable.
pub fn create_fatal_failure(termination: Termination, log: &str) -> Failure {
    let message = match termination {
        Termination::Hung => {
            return Failure::from_crash_or_hang(
                FailureKind::Hang,
                "no progress within the deadline",
                log,
            );
        }
        Termination::Disconnected => "the process that runs the tests went away".to_owned(),
        Termination::Exited(status @ 0..) => format!("the interpreter exited with status {status}"),
        Termination::Exited(status) => {
            let signal = -status;
            let name = signal_hook::low_level::signal_name(signal);
            format!("killed by {}", name.map_or(format!("signal {signal}"), str::to_owned))
        }
    };
    Failure::from_crash_or_hang(FailureKind::Crash, &message, log)
}

/// The driver removes case failures from regrtest's result, so `status` describes only the module.
fn parse_module_outcome(status: i32, log: &str) -> Outcome {
    const ENVIRONMENT_CHANGED: i32 = 3;
    const NO_TESTS_RAN: i32 = 4;
    match status {
        0 | NO_TESTS_RAN => match regex!(r"(?m)^\S+ skipped -- (.*)$").captures(log) {
            Some(skip) if log.contains("1 test skipped") => Outcome::skipped(&skip[1]),
            _ => Outcome::Passed,
        },
        ENVIRONMENT_CHANGED => Outcome::Failed(parse_environment_changes(log)),
        _ => {
            let mut failures = Failure::parse_regrtest_failures(log);
            if failures.is_empty() {
                let message = format!("regrtest exited with status {status}");
                let log_tail = get_last_lines(log, 30);
                failures.push(Failure::new(
                    FailureKind::Exception,
                    "RegrtestError",
                    &message,
                    &log_tail,
                ));
            }
            Outcome::Failed(failures)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CASES: [&str; 3] = ["m.C.test_a", "m.C.test_b", "m.C.test_c"];

    /// `messages` are JSON lines in the driver's format, which follow a plan of [`CASES`].
    fn replay_messages(messages: &[&str], termination: Termination) -> ModuleResult {
        let settings = Settings::default();
        let mut transcript = Transcript::new(&settings);
        transcript.select_cases(&CASES.map(str::to_owned), |_| true);
        for message in messages {
            transcript.record_event(&serde_json::from_str(message).unwrap());
        }
        transcript.into_result(termination, "")
    }

    #[test]
    fn stop_events_set_the_outcome_of_the_indexed_case() {
        let messages = [
            r#"{"event": "stop", "case_index": 2, "passed": true}"#,
            r#"{"event": "stop", "case_index": 0, "skips": [{"subtest": "(n=1)", "text": "slow"}]}"#,
            r#"{"event": "done", "status": 0}"#,
        ];
        let result = replay_messages(&messages, Termination::Exited(0));
        let skipped = Outcome::Skipped { reason: "slow".to_owned(), subtests: 1 };
        let outcomes = Vec::from_iter(result.cases.into_values());
        assert_eq!(outcomes, [skipped, Outcome::NotRun, Outcome::Passed]);
        assert_eq!(result.module, Outcome::Passed);
    }

    #[test]
    fn crash_is_assigned_to_the_running_case() {
        let messages = [r#"{"event": "start", "case_index": 1}"#];
        let result = replay_messages(&messages, Termination::Exited(-libc::SIGSEGV));
        assert!(result.cases[CASES[1]].has_failure_kind(FailureKind::Crash));
        assert_eq!(result.cases[CASES[2]], Outcome::NotRun);
        assert_eq!(result.module, Outcome::Passed);
    }
}
