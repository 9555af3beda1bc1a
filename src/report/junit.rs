//! Renders JUnit XML. A case is a failure only if it fails the run; other failures are reported as
//! skipped, with the reason.

use std::time::Duration;

use anyhow::Result;
use indexmap::IndexMap;
use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestSuite};

use super::format::{format_headline, format_tracebacks, format_verdict, format_verdict_line};
use super::merge::{Cell, MergedReport};
use crate::model::check::CheckStatus;
use crate::model::error::Exit;
use crate::model::outcome::Outcome;
use crate::model::saved;
use crate::model::saved::SavedModule;
use crate::model::text::strip_build_paths;

/// The child element of a case that did not pass.
#[derive(Clone, Copy, PartialEq)]
enum Element {
    Failure,
    Error,
    Skipped,
}

/// An element with its message and text.
type CaseResult = (Element, String, String);
/// Cases by module and name; `None` for a case that passed.
type Cases = IndexMap<(String, String), Option<CaseResult>>;

pub fn render_xml(merged: &MergedReport) -> Result<Vec<u8>> {
    let mut suites = Vec::new();
    for cell in &merged.cells {
        suites.push((cell.format_name(), cell.run.seconds, collect_cases(cell)?));
    }
    for measurement in &merged.measurements {
        let failures = create_synthetic_cases(
            Element::Failure,
            measurement.differences.iter().chain(&measurement.budget_violations),
        );
        let cases = failures
            .chain(create_synthetic_cases(Element::Error, &measurement.incomplete_reasons))
            .collect();
        suites.push((measurement.format_title(), measurement.seconds, cases));
    }
    suites.push((
        "cpatch".to_owned(),
        0.0,
        create_synthetic_cases(Element::Error, &merged.incomplete_reasons).collect(),
    ));
    suites.retain(|(_, _, cases)| !cases.is_empty());

    let mut report = Report::new("cpatch");
    for (name, seconds, cases) in suites {
        let mut suite = TestSuite::new(strip_build_paths(&name));
        suite.set_time(Duration::try_from_secs_f64(seconds).unwrap_or_default());
        suite.add_test_cases(cases.into_iter().map(create_test_case));
        report.add_test_suite(suite);
    }
    Ok(report.to_string()?.into_bytes())
}

/// One case per message, for a problem that belongs to no test.
fn create_synthetic_cases<'a>(
    element: Element,
    messages: impl IntoIterator<Item = &'a String>,
) -> impl Iterator<Item = ((String, String), Option<CaseResult>)> {
    messages.into_iter().map(move |text| {
        let line = text.lines().next().unwrap_or_default().to_owned();
        (("cpatch".to_owned(), line.clone()), Some((element, line, text.clone())))
    })
}

fn collect_cases(Cell { run, run_directories, .. }: &Cell) -> Result<Cases> {
    let mut cases = Cases::new();
    for directory in run_directories {
        for SavedModule { name, result } in saved::read_saved_modules(directory)? {
            for (case, outcome) in result.iter_outcomes() {
                let case_result = (*outcome != Outcome::Passed)
                    .then(|| (Element::Skipped, format_headline(outcome), String::new()));
                if case.is_some() || case_result.is_some() {
                    cases.insert((name.clone(), case.unwrap_or(&name).to_owned()), case_result);
                }
            }
        }
    }
    for finding in
        run.conclusion.findings.iter().filter(|finding| finding.outcome != Outcome::Passed)
    {
        let element =
            if finding.verdict.is_blocking(false) { Element::Failure } else { Element::Skipped };
        let message =
            format!("{}: {}", format_verdict(finding.verdict), format_headline(&finding.outcome));
        let name = finding.case.as_ref().unwrap_or(&finding.module).clone();
        cases.insert(
            (finding.module.clone(), name),
            Some((element, message, format_tracebacks(&finding.outcome))),
        );
    }
    for check in &run.checks {
        let case_result = match check.status {
            CheckStatus::Passed => None,
            CheckStatus::Failed => Some((
                Element::Failure,
                check.fix.clone().unwrap_or_default(),
                check.details.join("\n"),
            )),
            CheckStatus::NotRun => {
                Some((Element::Skipped, check.reason.clone().unwrap_or_default(), String::new()))
            }
        };
        cases.insert(("checks".to_owned(), check.name.clone()), case_result);
    }
    cases.extend(create_synthetic_cases(
        Element::Error,
        run.error.iter().chain(&run.conclusion.incomplete_reasons),
    ));
    // With --strict, a run can fail on cases that pass.
    let has_failure = cases.values().flatten().any(|(element, ..)| *element != Element::Skipped);
    if run.exit_code != Some(Exit::Success as i32) && !has_failure {
        cases.extend(create_synthetic_cases(Element::Failure, [&format_verdict_line(run)]));
    }
    Ok(cases)
}

fn create_test_case(((module, name), result): ((String, String), Option<CaseResult>)) -> TestCase {
    let mut status = match result {
        None => TestCaseStatus::success(),
        Some((Element::Failure, ..)) => TestCaseStatus::non_success(NonSuccessKind::Failure),
        Some((Element::Error, ..)) => TestCaseStatus::non_success(NonSuccessKind::Error),
        Some((Element::Skipped, ..)) => TestCaseStatus::skipped(),
    };
    if let Some((_, message, text)) = result {
        status.set_message(strip_build_paths(&message)).set_description(strip_build_paths(&text));
    }
    let mut case = TestCase::new(strip_build_paths(&name), status);
    case.set_classname(strip_build_paths(&module));
    case
}
