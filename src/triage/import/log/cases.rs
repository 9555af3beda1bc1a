//! Parses the line that verbose unittest prints for each case. A test's own output can appear
//! anywhere between the case's name and its status.

use regex::regex;

use crate::model::failure::Failure;
use crate::model::outcome::Outcome;
use crate::model::test_id::{CaseIdCounter, get_case_id};

/// The number of skipped subtests that the reason of a case names.
const MAX_NAMED_SUBTESTS: usize = 5;

#[derive(Clone, PartialEq)]
pub enum CaseStatus {
    /// `FAIL` or `ERROR`. The failure report follows after the last case.
    Failed,
    Reported(Outcome),
}

#[derive(Default)]
pub struct ListedCase {
    pub name: String,
    pub status: Option<CaseStatus>,
    /// Whether `status` had a line to itself or followed `...`, and so is unlikely to be output.
    is_status_delimited: bool,
    has_subtest_status: bool,
}

#[derive(Default)]
pub struct CaseList {
    pub cases: Vec<ListedCase>,
    counter: CaseIdCounter,
    /// The index of the case that the next status belongs to.
    current_index: Option<usize>,
    /// The description of the current case's subtest that the next status belongs to.
    current_subtest: Option<String>,
    /// Whether the previous line ended with a case's name, so that this one is its description.
    expects_description: bool,
}

impl CaseList {
    /// Parses `line`, and returns whether it ends with a case's status.
    pub fn parse_line(&mut self, line: &str) -> bool {
        if let Some(unittest_line) = convert_automake_line(line) {
            return self.parse_unittest_line(&unittest_line);
        }
        self.parse_unittest_line(line)
    }

    /// Returns the name of the case that has started and has no status yet.
    pub fn get_running_case(&self) -> Option<&str> {
        let case = &self.cases[self.current_index?];
        (!case.is_status_delimited).then_some(&case.name)
    }

    /// Ends a unittest run of `case_count` cases. If a case started that run in a child process,
    /// the next status is its own.
    pub fn end_unittest_run(&mut self, case_count: usize) {
        let parent_index = self.cases.len().checked_sub(case_count + 1);
        if self.get_running_case().is_none() {
            self.current_index = parent_index.filter(|&index| self.cases[index].status.is_none());
        }
    }

    /// Restarts the numbering of repeated ids, for a repetition of the same cases.
    pub fn restart_numbering(&mut self) {
        self.counter.clear();
    }

    fn parse_unittest_line(&mut self, line: &str) -> bool {
        let is_description = std::mem::take(&mut self.expects_description);
        if let Some(name) = line.strip_prefix("Doctest: ").filter(|_| !is_description) {
            self.start_case(Some(&format_file_case_id(name.split(" ...").next().unwrap_or(name))));
        } else if let Some(description) = self.parse_subtest_description(line) {
            self.current_subtest = Some(description);
            self.expects_description = !line.contains(" ...");
        } else if line.ends_with(')') || line.contains(") ...") {
            self.parse_case_names(line);
        }
        let Some((before_status, status)) = split_status(line) else { return false };
        let is_delimited = before_status.is_empty()
            || before_status.ends_with("... ")
            || regex!(r"(^|\.\.\. )[\d.]+s $").is_match(before_status);
        self.set_status(status, is_delimited);
        is_delimited
    }

    /// A subtest is named after its case or, in a doctest file, after the file's path.
    fn parse_subtest_description(&self, line: &str) -> Option<String> {
        let case = &self.cases[self.current_index.filter(|_| line.starts_with("  "))?];
        let pattern = regex!(r"^  (\S+)(?: \(([^\s()]*)\))? ([(\[].*?)(?: \.\.\. |$)");
        let captures = pattern.captures(line)?;
        let id = match captures.get(2) {
            Some(owner) => format_case_id(&captures[1], owner.as_str()),
            None => format_file_case_id(&captures[1]),
        };
        (get_case_id(&case.name) == id).then(|| captures[3].to_owned())
    }

    /// Before Python 3.11 a case whose subtests fail has no status, so the next shares its line.
    fn parse_case_names(&mut self, line: &str) {
        for captures in regex!(r"(\S+) \(([^\s()]*)\)(?: \.\.\.|$)").captures_iter(line) {
            let (method, owner) = (&captures[1], &captures[2]);
            let is_at_start = captures.get_match().start() == 0;
            let is_dotted_name = regex!(r"^[\w.<>]*$").is_match(owner);
            let test_name = method.find("test").filter(|_| owner.contains('.'));
            if is_fixture(method) {
                self.start_case(None);
            } else if let Some(start) = test_name {
                let is_whole = is_at_start && owner.ends_with(method);
                let method = if is_whole { method } else { &method[start..] };
                self.start_case(Some(&format_case_id(method, owner)));
            } else if is_at_start
                && is_dotted_name
                && (owner.contains('.') || method.contains('.') || line.ends_with(')'))
                && (owner.contains('.') || self.get_running_case().is_none())
            {
                self.start_case(Some(&format_case_id(method, owner)));
            } else {
                continue;
            }
            self.expects_description = !captures[0].ends_with("...");
        }
    }

    /// `id` is `None` for a fixture, whose status belongs to no case.
    fn start_case(&mut self, id: Option<&str>) {
        self.current_subtest = None;
        // A doctest whose examples were reported as subtests repeats its name before `ok`.
        if let Some(case) = self.current_index.map(|index| &self.cases[index])
            && case.has_subtest_status
            && Some(get_case_id(&case.name)) == id
        {
            return;
        }
        self.current_index = id.map(|id| {
            let name = self.counter.assign_name(id);
            self.cases.push(ListedCase { name, ..ListedCase::default() });
            self.cases.len() - 1
        });
    }

    fn set_status(&mut self, mut status: CaseStatus, is_delimited: bool) {
        let Some(index) = self.current_index else { return };
        let case = &mut self.cases[index];
        if let Some(subtest) = self.current_subtest.take_if(|_| is_delimited) {
            case.has_subtest_status = true;
            if let CaseStatus::Reported(Outcome::Skipped { reason, subtests }) = &mut status {
                (*reason, *subtests) = (format!("{reason} {subtest}"), 1);
                match &case.status {
                    Some(CaseStatus::Failed) if case.is_status_delimited => return,
                    Some(CaseStatus::Reported(Outcome::Skipped {
                        reason: earlier_reasons,
                        subtests: earlier_count @ 1..,
                    })) => {
                        *subtests += earlier_count;
                        *reason = match earlier_count {
                            ..MAX_NAMED_SUBTESTS => format!("{earlier_reasons}; {reason}"),
                            _ => earlier_reasons.clone(),
                        };
                    }
                    _ => {}
                }
            }
        } else if case.is_status_delimited {
            // The status of a fixture can follow that of a case, but a fixture never prints `ok`.
            let is_ok = is_delimited && status == CaseStatus::Reported(Outcome::Passed);
            if !is_ok || case.has_subtest_status {
                return;
            }
        }
        (case.status, case.is_status_delimited) = (Some(status), is_delimited);
    }
}

/// Splits the status from the end of `line`.
fn split_status(line: &str) -> Option<(&str, CaseStatus)> {
    if let Some(line) = line.strip_suffix(['\'', '"']) {
        let keyword = regex!(r#"skipped ['"]"#).find(line)?;
        let outcome = Outcome::skipped(&line[keyword.end()..]);
        return Some((&line[..keyword.start()], CaseStatus::Reported(outcome)));
    }
    let keywords = ["ok", "FAIL", "ERROR", "expected failure", "unexpected success"];
    let keyword = keywords.into_iter().find(|keyword| line.ends_with(keyword))?;
    let status = match keyword {
        "ok" => CaseStatus::Reported(Outcome::Passed),
        "expected failure" => CaseStatus::Reported(Outcome::ExpectedFailure),
        "FAIL" | "ERROR" => CaseStatus::Failed,
        _ => CaseStatus::Reported(Outcome::Failed(vec![Failure::create_unexpected_success()])),
    };
    Some((&line[..line.len() - keyword.len()], status))
}

/// Converts `PASS: name` back to `name ... ok`. Yocto's ptest filters a log into Automake's format.
fn convert_automake_line(line: &str) -> Option<String> {
    let (keyword, rest) = line.split_at_checked(6)?;
    match keyword {
        "PASS: " => Some(format!("{rest} ... ok")),
        "FAIL: " => Some(format!("{rest} ... FAIL")),
        "SKIP: " => {
            let reason = regex!(r#" ('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")$"#).find(rest)?;
            Some(format!("{} ... skipped{}", &rest[..reason.start()], reason.as_str()))
        }
        _ => None,
    }
}

pub fn is_fixture(method: &str) -> bool {
    matches!(method, "setUpClass" | "tearDownClass" | "setUpModule" | "tearDownModule")
}

/// Builds a case id from unittest's `method (owner)`. Since Python 3.11, `owner` ends with
/// `method`.
pub fn format_case_id(method: &str, owner: &str) -> String {
    match owner.strip_suffix(method) {
        Some(class) if class.is_empty() || class.ends_with('.') => owner.to_owned(),
        _ if owner.is_empty() => method.to_owned(),
        _ => format!("{owner}.{method}"),
    }
}

/// Returns the id that doctest gives the case for the text file at `path`.
pub fn format_file_case_id(path: &str) -> String {
    path.rsplit(['/', '\\']).next().unwrap_or(path).replace('.', "_")
}
