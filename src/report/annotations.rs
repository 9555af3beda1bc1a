//! Workflow commands that make GitHub annotate each group of findings, and the changed lines that
//! no test ran, at their file and line.

use std::collections::BTreeSet;

use super::coverage::iter_files_with_misses;
use super::format::{
    format_headline, format_test_name, format_tracebacks, format_verdict, select_representative,
};
use super::merge::MergedReport;
use crate::model::check::CheckStatus;
use crate::model::text::{format_ranges, strip_build_paths};
use regex::regex;

/// GitHub's limit on the annotations of one level in a step.
const MAX_ANNOTATIONS: usize = 10;
const MAX_MESSAGE_CHARACTERS: usize = 4000;

pub fn render_annotations(merged: &MergedReport) -> String {
    let mut errors: Vec<_> = merged
        .incomplete_reasons
        .iter()
        .map(|reason| format_error("No verdict", reason, None))
        .collect();
    for cell in &merged.cells {
        let run = &cell.run;
        let cell_name = cell.format_name();
        for group in
            run.conclusion.iter_groups().filter(|group| group[0].verdict.is_blocking(false))
        {
            let finding = select_representative(group);
            let title = format!(
                "{}: {} ({cell_name})",
                format_verdict(finding.verdict),
                format_test_name(finding)
            );
            let traceback = format_tracebacks(&finding.outcome);
            let reproduce = finding.reproduce_command.as_deref().unwrap_or_default();
            let message =
                format!("{}\n{reproduce}\n{traceback}", format_headline(&finding.outcome));
            errors.push(format_error(&title, &message, find_innermost_frame(&traceback)));
        }
        for check in run.checks.iter().filter(|check| check.status == CheckStatus::Failed) {
            let message =
                Vec::from_iter(check.details.iter().chain(&check.fix).cloned()).join("\n");
            let captures = regex!(r"(?m)^([\w./-]+):(\d+)\b").captures(&message);
            errors.push(format_error(
                &check.name,
                &message,
                captures.map(|captures| captures.extract().1),
            ));
        }
        let incomplete_reasons = run.error.iter().chain(&run.conclusion.incomplete_reasons);
        errors.extend(incomplete_reasons.map(|reason| format_error(&cell_name, reason, None)));
    }
    for measurement in &merged.measurements {
        let failures = measurement.differences.iter().chain(&measurement.budget_violations);
        errors.extend(
            failures
                .chain(&measurement.incomplete_reasons)
                .map(|message| format_error(&measurement.format_title(), message, None)),
        );
    }
    if errors.len() > MAX_ANNOTATIONS {
        let omitted_count = errors.drain(MAX_ANNOTATIONS - 1..).count();
        errors.push(format_error(
            "More",
            &format!("{omitted_count} more errors are in the summary"),
            None,
        ));
    }
    errors.concat() + &render_missed_lines(merged)
}

/// One notice for each range of consecutive lines.
fn render_missed_lines(merged: &MergedReport) -> String {
    let files = merged.cells.iter().flat_map(|cell| iter_files_with_misses(&cell.run));
    let ranges = files.flat_map(|file| {
        file.missed.chunk_by(|left, right| left + 1 == *right).map(|range| (&file.file, range))
    });
    let format_notice = |(file, range): (&String, &[usize])| {
        let message = format!("no test ran {file}:{}", format_ranges(range));
        format_annotation("notice", "Not covered", &message, Some([file, &range[0].to_string()]))
    };
    BTreeSet::from_iter(ranges).into_iter().take(MAX_ANNOTATIONS).map(format_notice).collect()
}

/// The file and line of the innermost frame that is in the source tree and not in the test harness.
fn find_innermost_frame(traceback: &str) -> Option<[&str; 2]> {
    let frames = regex!(r#"File "((?:Lib|Tools)/[^"]+)", line (\d+)"#).captures_iter(traceback);
    let harness_file = regex!(r"^Lib/(unittest/|doctest\.py|test/support/)");
    frames.map(|frame| frame.extract().1).filter(|[file, _]| !harness_file.is_match(file)).last()
}

fn format_error(title: &str, message: &str, location: Option<[&str; 2]>) -> String {
    format_annotation("error", title, message, location)
}

fn format_annotation(
    level: &str,
    title: &str,
    message: &str,
    location: Option<[&str; 2]>,
) -> String {
    let escape_data = |text: &str| {
        let text: String =
            strip_build_paths(text).trim_end().chars().take(MAX_MESSAGE_CHARACTERS).collect();
        text.replace('%', "%25").replace('\n', "%0A")
    };
    let escape_property = |text: &str| escape_data(text).replace(':', "%3A").replace(',', "%2C");
    let location = location.map_or(String::new(), |[file, line]| {
        format!("file={},line={line},", escape_property(file))
    });
    format!("::{level} {location}title={}::{}\n", escape_property(title), escape_data(message))
}
