//! Renders a self-contained HTML page. The template escapes every value inserted into it.

mod charts;

use anyhow::Result;
use askama::Template;
use base64::prelude::{BASE64_STANDARD, Engine};
use sha2::{Digest, Sha256};

use super::coverage::format_coverage;
use super::figures;
use super::format::{
    format_checks, format_count, format_headline, format_retry_counts, format_test_name,
    format_totals, format_tracebacks, format_verdict, format_verdict_line, select_representative,
};
use super::merge::{Cell, MergedReport};
use crate::model::error::Exit;
use crate::model::finding::Finding;
use crate::model::measurement::Measurement;
use crate::model::saved;
use crate::model::text::strip_build_paths;

/// Findings of later groups get one line each, so that the page loads quickly however many there
/// are.
const MAX_DETAILED_GROUPS: usize = 200;
const MAX_DIFF_LINES: usize = 5000;
const MAX_TABLE_ROWS: usize = 400;
const SCRIPT: &str = include_str!("filter.js");

/// The template uses only the types of this module and of `charts`, never those of `model`.
#[derive(Template)]
#[template(path = "page.html")]
struct Page<'a> {
    verdict: &'static str,
    css_class: &'static str,
    incomplete_reasons: Vec<String>,
    columns: Vec<&'a str>,
    /// Each row's name and, for each column, indexes into `cells`.
    rows: Vec<(String, Vec<Vec<usize>>)>,
    cells: Vec<CellView>,
    measurements: Vec<MeasurementView<'a>>,
    script: &'static str,
    /// The Content Security Policy allows only the script with this hash.
    script_hash: String,
}

struct CellView {
    name: String,
    css_class: &'static str,
    verdict: String,
    totals: String,
    remarks: Vec<String>,
    groups: Vec<GroupView>,
    /// The findings of the groups beyond `MAX_DETAILED_GROUPS`.
    remaining_findings: String,
    /// Each line with its CSS class.
    diff: Vec<(&'static str, String)>,
    timeline: Vec<charts::TimelineBar>,
}

struct GroupView {
    verdict: String,
    fails_run: bool,
    headline: String,
    finding_count: String,
    representative_name: String,
    details: Vec<String>,
    traceback: String,
    reproduce: Option<String>,
    test_names: String,
}

struct MeasurementView<'a> {
    title: String,
    remarks: Vec<String>,
    rows: Vec<(&'a str, [String; 6], charts::ErrorBar)>,
    heap_charts: Vec<charts::HeapChart>,
    /// A title, and rows of a module name with its base and patched values.
    tables: Vec<(String, Vec<[String; 3]>)>,
    /// A workload and its published result.
    published_results: Vec<(&'a str, &'a str)>,
    /// A workload and its base and patched bytecode.
    listings: Vec<(&'a str, [String; 2])>,
}

pub fn render_page(merged: &MergedReport) -> Result<String> {
    let (columns, rows) = merged.build_grid();
    let page = Page {
        verdict: merged.get_verdict(),
        css_class: get_css_class(Some(merged.exit_code)),
        incomplete_reasons: merged
            .incomplete_reasons
            .iter()
            .map(|reason| strip_build_paths(reason))
            .collect(),
        columns,
        rows: rows.into_iter().map(|(name, cells)| (strip_build_paths(name), cells)).collect(),
        cells: merged.cells.iter().map(CellView::from_cell).collect(),
        measurements: merged.measurements.iter().map(MeasurementView::from_measurement).collect(),
        script: SCRIPT,
        script_hash: BASE64_STANDARD.encode(Sha256::digest(SCRIPT)),
    };
    Ok(page.render()?)
}

fn get_css_class(exit_code: Option<i32>) -> &'static str {
    let is_exit = |exit: Exit| exit_code == Some(exit as i32);
    if is_exit(Exit::Success) {
        "good"
    } else if [Exit::Regression, Exit::Conflict, Exit::BuildFailed].into_iter().any(is_exit) {
        "bad"
    } else {
        "unknown"
    }
}

impl CellView {
    fn from_cell(cell: &Cell) -> Self {
        let run = &cell.run;
        let conclusion = &run.conclusion;
        let format_line = |finding: &Finding| {
            let verdict = format_verdict(finding.verdict);
            let name = format_test_name(finding);
            format!("{verdict}: {name}: {}\n", format_headline(&finding.outcome))
        };
        let remaining_findings: String =
            conclusion.iter_groups().skip(MAX_DETAILED_GROUPS).flatten().map(format_line).collect();
        let remarks =
            run.error.iter().chain(&conclusion.incomplete_reasons).chain(&conclusion.warnings);
        let remarks =
            remarks.cloned().chain(format_checks(&run.checks)).chain(format_coverage(run));
        let diff = cell
            .run_directories
            .first()
            .and_then(|directory| std::fs::read(directory.join(saved::DIFF_FILE_NAME)).ok());
        Self {
            name: strip_build_paths(&cell.format_name()),
            css_class: get_css_class(run.exit_code),
            verdict: format_verdict_line(run),
            totals: format_totals(run),
            remarks: remarks.map(|remark| strip_build_paths(&remark)).collect(),
            groups: conclusion
                .iter_groups()
                .take(MAX_DETAILED_GROUPS)
                .map(GroupView::from_findings)
                .collect(),
            remaining_findings: strip_build_paths(&remaining_findings),
            diff: highlight_diff(&String::from_utf8_lossy(&diff.unwrap_or_default())),
            timeline: charts::build_timeline(&run.timeline),
        }
    }
}

fn highlight_diff(diff: &str) -> Vec<(&'static str, String)> {
    let get_line_class = |line: &str| match line.as_bytes() {
        [b'+', b'+', b'+', ..] | [b'-', b'-', b'-', ..] | [b'@' | b'd' | b'i', ..] => "place",
        [b'+', ..] => "added",
        [b'-', ..] => "removed",
        _ => "",
    };
    let mut lines: Vec<_> = diff
        .lines()
        .take(MAX_DIFF_LINES)
        .map(|line| (get_line_class(line), strip_build_paths(line)))
        .collect();
    let omitted_count = diff.lines().count() - lines.len();
    if omitted_count > 0 {
        lines.push((
            "place",
            format!("{omitted_count} more lines are in {}", saved::DIFF_FILE_NAME),
        ));
    }
    lines
}

impl GroupView {
    fn from_findings(group: &[Finding]) -> Self {
        let representative = select_representative(group);
        let mut details = Vec::new();
        if let Some(entry) = &representative.known_entry {
            details.push(entry.reason.clone());
            details.extend(entry.link.clone());
        }
        if let Some(outcome) = &representative.baseline_outcome {
            details.push(format!("unpatched: {}", format_headline(outcome)));
        }
        if let Some(patch) = &representative.first_bad_patch {
            details.push(format!("caused by: {patch}"));
        }
        details.extend(representative.repetitions.iter().map(format_retry_counts));
        Self {
            verdict: format_verdict(representative.verdict),
            fails_run: representative.verdict.is_blocking(false),
            headline: strip_build_paths(&format_headline(&representative.outcome)),
            finding_count: format_count(group.len(), "finding"),
            representative_name: strip_build_paths(&format_test_name(representative)),
            details: details.iter().map(|detail| strip_build_paths(detail.trim())).collect(),
            traceback: format_tracebacks(&representative.outcome),
            reproduce: representative.reproduce_command.as_deref().map(strip_build_paths),
            test_names: strip_build_paths(
                &Vec::from_iter(group.iter().map(format_test_name)).join("\n"),
            ),
        }
    }
}

impl<'a> MeasurementView<'a> {
    fn from_measurement(measurement: &'a Measurement) -> Self {
        let rows = measurement.metrics.iter().map(|metric| {
            (
                metric.workload.as_str(),
                figures::format_metric_row(metric),
                charts::ErrorBar::from_metric(metric),
            )
        });
        let tables = measurement.tables.iter().map(|table| {
            let pairs = match table.rows.len() {
                ..=MAX_TABLE_ROWS => table.rows.iter().collect(),
                _ => table.find_largest_changes(MAX_TABLE_ROWS),
            };
            let rows = pairs.into_iter().map(|pair| {
                let [base, patched] = [0, 1]
                    .map(|side_index| figures::format_module_value(pair, side_index, &table.unit));
                ["  ".repeat(pair.depth.min(40)) + &strip_build_paths(&pair.name), base, patched]
            });
            (format!("{}: {} by module", table.workload, table.title), rows.collect())
        });
        let published_results =
            measurement.published.iter().map(|(workload, text)| (workload.as_str(), text.as_str()));
        let listings = measurement.disassemblies.iter().map(|listing| {
            (
                listing.workload.as_str(),
                listing.texts.each_ref().map(|text| strip_build_paths(text)),
            )
        });
        Self {
            title: strip_build_paths(&measurement.format_title()),
            remarks: figures::list_remarks(measurement)
                .map(|remark| strip_build_paths(&remark))
                .collect(),
            rows: rows.collect(),
            heap_charts: measurement
                .heap_profiles
                .iter()
                .map(charts::HeapChart::from_curve)
                .collect(),
            tables: tables.collect(),
            published_results: published_results.collect(),
            listings: listings.collect(),
        }
    }
}
