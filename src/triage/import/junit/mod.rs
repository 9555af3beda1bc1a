//! Parses the output of regrtest's `--junit-xml`. It omits failing subtests and fixtures or their
//! names, so each element's totals are checked against its children.

mod document;

use std::collections::{BTreeSet, HashMap};
use std::io::BufRead;

use anyhow::Result;
use regex::regex;
use serde::Deserialize;

use super::{CaseListing, ImportedModule, ImportedResults, create_unreported_outcome};
use crate::model::failure::Failure;
use crate::model::outcome::{ModuleResult, Outcome};
use crate::model::test_id::CaseIdCounter;

#[derive(Deserialize)]
struct Suite {
    #[serde(rename = "@tests", default)]
    tests: usize,
    #[serde(rename = "@failures", default)]
    failures: usize,
    #[serde(rename = "@errors", default)]
    errors: usize,
    #[serde(default)]
    testsuites: Vec<Suite>,
    #[serde(default)]
    testsuite: Vec<Suite>,
    #[serde(default)]
    testcase: Vec<Case>,
}

#[derive(Deserialize)]
struct Case {
    #[serde(rename = "@name", default)]
    name: String,
    #[serde(rename = "@classname")]
    classname: Option<String>,
    #[serde(rename = "@status")]
    status: Option<String>,
    #[serde(rename = "@result")]
    result: Option<String>,
    #[serde(default)]
    failure: Vec<Detail>,
    #[serde(default)]
    error: Vec<Detail>,
    #[serde(default)]
    skipped: Vec<Detail>,
    /// regrtest's mark for an unexpected success.
    outcome: Option<Detail>,
    /// regrtest's mark for an expected failure.
    output: Option<Detail>,
}

#[derive(Deserialize)]
struct Detail {
    #[serde(rename = "@message", default)]
    message: String,
    #[serde(rename = "$text", default)]
    text: String,
}

impl Detail {
    fn get_text(&self) -> &str {
        if self.text.is_empty() { &self.message } else { &self.text }
    }
}

impl Case {
    fn get_id(&self) -> String {
        match &self.classname {
            Some(class) => format!("{class}.{}", self.name),
            None => self.name.clone(),
        }
    }

    fn get_outcome(&self) -> Outcome {
        let details = self.failure.iter().chain(&self.error);
        let mut failures: Vec<_> =
            details.flat_map(|detail| Failure::parse(detail.get_text(), "")).collect();
        if self.outcome.is_some() {
            failures.push(Failure::create_unexpected_success());
        }
        // regrtest writes the name, `status="run"` and `result="completed"` when a case ends.
        let is_finished = !self.name.is_empty()
            && self.status.as_deref().is_none_or(|status| matches!(status, "run" | "passed"))
            && self.result.as_deref().is_none_or(|result| result == "completed");
        match self.skipped.first() {
            _ if !failures.is_empty() => Outcome::Failed(failures),
            Some(skip) => Outcome::skipped(skip.get_text()),
            None if self.output.is_some() => Outcome::ExpectedFailure,
            None if is_finished => Outcome::Passed,
            None => Outcome::NotRun,
        }
    }
}

impl Suite {
    fn list_children(&self) -> impl DoubleEndedIterator<Item = &Suite> {
        self.testsuites.iter().chain(&self.testsuite)
    }

    /// The number of `testcase` elements at any depth.
    fn count_cases(&self) -> usize {
        self.testcase.len() + self.list_children().map(Self::count_cases).sum::<usize>()
    }

    /// The number of failures and errors that this element's attributes declare.
    fn count_declared_failures(&self) -> usize {
        self.failures.saturating_add(self.errors)
    }

    /// The number of failures and errors that the elements inside this one account for.
    fn count_contained_failures(&self) -> usize {
        let case_counts = self.testcase.iter().map(|case| case.failure.len() + case.error.len());
        let suite_counts = self
            .list_children()
            .map(|suite| suite.count_declared_failures().max(suite.count_contained_failures()));
        case_counts.chain(suite_counts).fold(0, usize::saturating_add)
    }
}

pub fn parse(text: impl BufRead) -> Result<ImportedResults> {
    let document = document::read_document(text)?;
    let root: Suite = quick_xml::de::from_reader(&document.xml[..])?;
    let mut parser = JunitParser::default();
    let mut pending = vec![&root];
    while let Some(suite) = pending.pop() {
        pending.extend(suite.list_children().rev());
        parser.parse_suite(suite);
    }
    let JunitParser { mut results, modules, fully_listed_modules, .. } = parser;
    if document.is_truncated {
        // This explains any totals that do not match.
        results.incomplete_reasons = vec!["the file is truncated".to_owned()];
    }
    for (module, result) in modules {
        let is_complete = !document.is_truncated && fully_listed_modules.contains(&module);
        let listing = if is_complete { CaseListing::Complete } else { CaseListing::FailuresOnly };
        results.modules.insert(module, vec![ImportedModule::new(result, listing)]);
    }
    if results.modules.is_empty() {
        results.incomplete_reasons.push("the file contains no test cases".to_owned());
    }
    results.lacks_modules = !results.incomplete_reasons.is_empty();
    results.warnings.push(
        "JUnit files omit modules that crashed, hung or did not import; pass the regrtest log as well"
            .to_owned(),
    );
    Ok(results)
}

#[derive(Default)]
struct JunitParser {
    results: ImportedResults,
    modules: HashMap<String, ModuleResult>,
    /// The modules whose passing cases are also listed.
    fully_listed_modules: BTreeSet<String>,
    /// Numbers each module's repeated case ids, excluding reruns.
    case_counters: HashMap<String, CaseIdCounter>,
    /// The case ids of each module's suites so far.
    earlier_suites: HashMap<String, Vec<Vec<String>>>,
}

impl JunitParser {
    fn parse_suite(&mut self, suite: &Suite) {
        let ids: Vec<_> = suite.testcase.iter().map(Case::get_id).collect();
        let module = find_module(&ids);
        let case_count = suite.count_cases();
        let unnamed_failure_count =
            suite.count_declared_failures().saturating_sub(suite.count_contained_failures());
        let is_container = ids.is_empty() && suite.list_children().next().is_some();
        let lacks_cases = suite.tests > case_count;
        if lacks_cases {
            let subject = module.as_deref().unwrap_or("a suite");
            let reason = format!("{subject} declares {} tests, but has {case_count}", suite.tests);
            self.results.incomplete_reasons.push(reason);
        } else if is_container && unnamed_failure_count > 0 {
            let reason =
                format!("its totals count {unnamed_failure_count} failures that no suite has");
            self.results.incomplete_reasons.push(reason);
        }
        // regrtest writes an empty suite for a module whose fixtures skip all its cases.
        if is_container || (ids.is_empty() && unnamed_failure_count == 0) {
            return;
        }

        let module = module.unwrap_or("(a suite without names)".to_owned());
        let is_rerun = self.record_suite(&module, &ids);
        let mut result = ModuleResult::from_module_outcome(Outcome::Passed);
        let mut rerun_counter = CaseIdCounter::default();
        let case_counter = if is_rerun {
            &mut rerun_counter
        } else {
            self.case_counters.entry(module.clone()).or_default()
        };
        let mut unfinished_count = 0;
        for (case, id) in suite.testcase.iter().zip(&ids) {
            let outcome = case.get_outcome();
            if outcome == Outcome::NotRun {
                unfinished_count += 1;
            }
            if !case.name.is_empty() {
                result.cases.insert(case_counter.assign_name(id), outcome);
            } else if outcome.is_failure() {
                result.module.merge_outcome(outcome);
            }
        }
        // A case whose subtests failed has no result of its own, but adds to the totals.
        if unfinished_count > unnamed_failure_count {
            let count = unfinished_count - unnamed_failure_count;
            self.results
                .incomplete_reasons
                .push(format!("{module} has no result for {count} of its cases"));
        }
        if unnamed_failure_count > 0 && !lacks_cases {
            result.module.merge_outcome(create_unreported_outcome(&format!(
                "{unnamed_failure_count} subtests or fixtures failed, and the file does not name them"
            )));
        } else if !lacks_cases
            && !is_rerun
            && suite.testcase.iter().all(|case| !case.name.is_empty())
        {
            self.fully_listed_modules.insert(module.clone());
        }
        let merged = self.modules.entry(module.clone()).or_default();
        merged.merge_result(result);
        if is_rerun && merged.is_successful() {
            self.results.unexplained_reruns.insert(module);
        }
    }

    /// Records a suite of `module`, and returns whether it re-runs an earlier one: it has the same
    /// case `ids`, or only the ids of cases that failed.
    fn record_suite(&mut self, module: &str, ids: &[String]) -> bool {
        let failed_ids = self.modules.get(module).map(ModuleResult::list_failing_cases);
        let failed_ids: BTreeSet<_> = failed_ids.unwrap_or_default();
        let earlier_suites = self.earlier_suites.entry(module.to_owned()).or_default();
        let is_rerun = earlier_suites.iter().any(|earlier_ids| earlier_ids == ids)
            || (!ids.is_empty() && ids.iter().all(|id| failed_ids.contains(id)));
        earlier_suites.push(ids.to_vec());
        is_rerun
    }
}

/// Returns the test module that a suite's case `ids` belong to.
fn find_module(ids: &[String]) -> Option<String> {
    let test_module = regex!(r"(?:^|\(|\.)(test_\w+)[.)]");
    if let Some(captures) = ids.iter().find_map(|id| test_module.captures(id)) {
        return Some(captures[1].to_owned());
    }
    ids.iter().find(|id| !id.is_empty())?.split('.').next().map(str::to_owned)
}
