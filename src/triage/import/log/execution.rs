//! Parses the output of one execution of a test module: its cases, failure reports and totals.

use std::collections::HashMap;

use regex::regex;

use super::cases::{CaseList, CaseStatus, format_case_id, format_file_case_id, is_fixture};
use super::line::sum_fields;
use crate::model::failure::{DOCTEST_EXCEPTION, Failure};
use crate::model::outcome::{ModuleResult, Outcome};
use crate::model::test_id::get_case_id;
use crate::triage::import::{CaseCounts, create_unreported_outcome, parse_count};

/// The maximum size of one failure report, or of the other output of a module.
const MAX_TEXT_BYTES: usize = 256 << 10;

/// A failure report that is still being read.
#[derive(Default)]
struct PendingReport {
    case: Option<String>,
    component: String,
    text: String,
}

/// The totals with which unittest ends a run.
#[derive(Clone, Copy, Default)]
pub struct Footer {
    pub counts: CaseCounts,
    pub failure_count: usize,
}

#[derive(Default)]
pub struct Execution {
    case_list: CaseList,
    /// The reported failures of each case id, and for `None` those of fixtures.
    failures: Vec<(Option<String>, Failure)>,
    pending_report: Option<PendingReport>,
    /// The number of `FAIL:` and `ERROR:` reports.
    pub report_count: usize,
    /// The last footer. An earlier one belongs to a child process, or to a run that passed.
    pub footer: Option<Footer>,
    /// The sum over all footers.
    skipped_count: usize,
    /// The case that was running when the interpreter crashed or timed out.
    pub crashed_case: Option<String>,
    /// The lines that are neither a case's status nor part of a failure report.
    pub other_output: String,
    is_after_separator: bool,
    expects_footer_counts: bool,
    /// Whether `-R` repeats the cases.
    is_repeated: bool,
}

impl Execution {
    pub fn parse_line(&mut self, line: &str) {
        let is_rule = |character| line.len() == 70 && line.bytes().all(|byte| byte == character);
        let is_after_separator = std::mem::replace(&mut self.is_after_separator, is_rule(b'='));
        if is_after_separator && let Some(captures) = regex!("^(FAIL|ERROR): (.+)").captures(line) {
            self.report_count += 1;
            self.pending_report = Some(parse_report_header(&captures[2]));
        } else if let Some(description) = line.strip_prefix("UNEXPECTED SUCCESS: ") {
            let case = parse_report_header(description).case;
            self.failures.push((case, Failure::create_unexpected_success()));
        } else if is_rule(b'*') {
            // An old-style doctest delimits its reports with lines of asterisks.
            self.finish_report();
            self.pending_report = Some(PendingReport::default());
        } else if self.is_after_separator
            || regex!(r"^(Ran \d+ tests? in |test \S+ (failed|crashed)|Trying:$|\d+ items? )")
                .is_match(line)
        {
            self.finish_report();
            self.parse_footer_start(line);
            append_line(&mut self.other_output, line);
        } else if self.pending_report.is_some() {
            self.append_output(line);
        } else if self.expects_footer_counts && regex!("^(OK|FAILED|NO TESTS RAN)").is_match(line) {
            self.parse_footer_counts(line);
        } else if !self.case_list.parse_line(line) {
            if regex!(r"Fatal Python error|Timeout \(").is_match(line) {
                self.crashed_case = self.case_list.get_running_case().map(str::to_owned);
            }
            self.is_repeated |= line.starts_with("beginning ") && line.contains(" repetitions");
            self.append_output(line);
        }
    }

    /// Adds `line` to the current failure report or to the other output, without parsing it.
    pub fn append_output(&mut self, line: &str) {
        let report_text = self.pending_report.as_mut().map(|report| &mut report.text);
        append_line(report_text.unwrap_or(&mut self.other_output), line);
    }

    pub fn count_cases(&self) -> usize {
        self.case_list.cases.len()
    }

    pub fn get_running_case(&self) -> Option<&str> {
        self.case_list.get_running_case().filter(|_| self.footer.is_none())
    }

    /// Returns the number of skips that the footers count and no case has: those of fixtures and,
    /// before Python 3.11, of further subtests.
    pub fn count_unnamed_skips(&self) -> usize {
        let named_counts = self.case_list.cases.iter().map(|case| match case.status {
            Some(CaseStatus::Reported(Outcome::Skipped { subtests, .. })) => subtests.max(1),
            _ => 0,
        });
        self.skipped_count.saturating_sub(named_counts.sum())
    }

    fn parse_footer_start(&mut self, line: &str) {
        let Some(captures) = regex!(r"^Ran (\d+) ").captures(line) else { return };
        let counts = CaseCounts { run: parse_count(&captures[1]), skipped: 0 };
        self.footer = Some(Footer { counts, failure_count: 0 });
        self.expects_footer_counts = true;
        self.case_list.end_unittest_run(counts.run);
        if self.is_repeated {
            self.case_list.restart_numbering();
        }
    }

    fn parse_footer_counts(&mut self, line: &str) {
        self.expects_footer_counts = false;
        let footer = self.footer.get_or_insert_default();
        footer.counts.skipped = sum_fields(line, &["skipped"]);
        footer.failure_count = sum_fields(line, &["failures", "errors"]);
        self.skipped_count += footer.counts.skipped;
    }

    fn finish_report(&mut self) {
        let Some(PendingReport { case, component, text }) = self.pending_report.take() else {
            return;
        };
        let separator = format!("{}\n", "-".repeat(70));
        let is_doctest = case.is_none() && component.is_empty();
        let report = if is_doctest {
            &text
        } else {
            text.split_once(&separator).map_or(text.as_str(), |(_, report)| report)
        };
        let report = report.trim_end().trim_end_matches(separator.trim_end());
        for failure in Failure::parse(report, &component) {
            if !is_doctest {
                self.failures.push((case.clone(), failure));
            } else if failure.exception == DOCTEST_EXCEPTION {
                self.failures.push((Some(failure.function.clone()), failure));
            }
        }
    }

    /// Returns the outcomes of the cases, and the failures of fixtures.
    pub fn create_result(&mut self) -> ModuleResult {
        self.finish_report();
        let mut result = ModuleResult::default();
        let mut failures_by_id: HashMap<&str, Outcome> = HashMap::new();
        for (id, failure) in &self.failures {
            let outcome = match id {
                Some(id) => failures_by_id.entry(id).or_default(),
                None => &mut result.module,
            };
            outcome.merge_outcome(Outcome::Failed(vec![failure.clone()]));
        }
        let has_all_reports = self.footer.is_some_and(|f| self.report_count >= f.failure_count);
        let has_extra_cases = self.footer.is_none_or(|f| self.count_cases() > f.counts.run);
        for case in &self.case_list.cases {
            let outcome = match (&case.status, failures_by_id.get(get_case_id(&case.name))) {
                (Some(CaseStatus::Reported(outcome)), _) => outcome.clone(),
                (_, Some(failures)) => failures.clone(),
                (Some(CaseStatus::Failed), None) if !has_all_reports => {
                    create_unreported_outcome("it failed, and the log lacks its traceback")
                }
                // A test printed a line that looks like the name of a case.
                (None, None) if has_extra_cases => continue,
                (_, None) if has_all_reports => Outcome::Passed,
                (_, None) => Outcome::NotRun,
            };
            result.cases.entry(case.name.clone()).or_default().merge_outcome(outcome);
        }
        let failing_cases = result.list_failing_cases();
        for case in &failing_cases {
            failures_by_id.remove(get_case_id(case));
        }
        for id in self.failures.iter().filter_map(|(id, _)| id.as_deref()) {
            if let Some(failures) = failures_by_id.remove(id) {
                result.cases.entry(id.to_owned()).or_default().merge_outcome(failures);
            }
        }
        result
    }
}

/// Parses the `description` of a case, subtest, fixture or doctest file that heads a report.
fn parse_report_header(description: &str) -> PendingReport {
    let (case, component) = match regex!(r"^(\S+) \(([^\s()]*)\) ?(.*)$").captures(description) {
        Some(captures) if is_fixture(&captures[1]) => {
            (None, format!("{} ({})", &captures[1], &captures[2]))
        }
        Some(captures) => {
            (Some(format_case_id(&captures[1], &captures[2])), captures[3].to_owned())
        }
        None => {
            let (path, example) =
                description.split_at(description.rfind(" [").unwrap_or(description.len()));
            (Some(format_file_case_id(path)), example.trim().to_owned())
        }
    };
    PendingReport { case, component, text: String::new() }
}

/// Appends `line` to `text`. Above the size limit the start is discarded, because a crash is
/// reported at the end.
fn append_line(text: &mut String, line: &str) {
    if text.len() > MAX_TEXT_BYTES {
        text.drain(..text.ceil_char_boundary(MAX_TEXT_BYTES / 2));
    }
    text.push_str(line);
    text.push('\n');
}
