//! Renders runs as Markdown for a pull request or a GitHub step summary. Local paths are masked.

use super::coverage::format_coverage;
use super::figures;
use super::format::{
    format_check_status, format_headline, format_test_name, format_totals, format_verdict,
    format_verdict_line,
};
use super::merge::MergedReport;
use crate::model::finding::Verdict;
use crate::model::measurement::Measurement;
use crate::model::run::Run;
use crate::model::signature::mask_paths;
use crate::model::text::escape_control_characters;

pub const SUMMARY_FILE: &str = "summary.md";
const MAX_FINDING_ROWS: usize = 30;
const MAX_CHECK_DETAILS: usize = 5;
const MAX_CODE_SPAN_CHARACTERS: usize = 400;
/// GitHub drops a step's summary that is over 1 MiB.
const MAX_SUMMARY_BYTES: usize = 1_000_000;

pub fn render_merged(merged: &MergedReport) -> String {
    let mut lines = vec![format!("## cpatch: {}\n", merged.get_verdict())];
    lines.extend(
        merged.incomplete_reasons.iter().map(|reason| format!("- {}", format_code_span(reason))),
    );
    let (columns, rows) = merged.build_grid();
    if !rows.is_empty() {
        lines.push(format!(
            "\n| | {} |\n|---|{}",
            columns.join(" | "),
            "---|".repeat(columns.len())
        ));
    }
    for (row, row_cells) in rows {
        let format_verdicts = |cell_indexes: &Vec<usize>| {
            let verdict = |run: &Run| {
                format_verdict_line(run) + if run.is_emulated() { "; emulated" } else { "" }
            };
            Vec::from_iter(cell_indexes.iter().map(|&index| verdict(&merged.cells[index].run)))
                .join("<br>")
        };
        let verdicts: Vec<_> = row_cells.iter().map(format_verdicts).collect();
        lines.push(format!("| {} | {} |", format_code_span(row), verdicts.join(" | ")));
    }
    lines.push(String::new());
    lines.extend(
        merged
            .cells
            .iter()
            .map(|cell| render_section(&format_code_span(&cell.format_name()), &cell.run)),
    );
    lines.extend(merged.measurements.iter().map(render_measurement));
    let mut text = lines.join("\n");
    if text.len() > MAX_SUMMARY_BYTES {
        let last_newline_offset =
            text.as_bytes()[..MAX_SUMMARY_BYTES].iter().rposition(|&byte| byte == b'\n');
        text.truncate(last_newline_offset.unwrap_or(0));
        text += "\n\nThe rest does not fit here. The HTML report has it.\n";
    }
    text
}

fn render_measurement(measurement: &Measurement) -> String {
    let mut lines = vec![format!("### {}\n", format_code_span(&measurement.format_title()))];
    lines.extend(
        figures::list_remarks(measurement).map(|remark| format!("- {}", format_code_span(&remark))),
    );
    lines.push(format!("\n| workload | {} |", figures::HEADINGS.join(" | ")));
    lines.push("|---".repeat(figures::HEADINGS.len() + 1) + "|");
    for metric in &measurement.metrics {
        let [name, values @ ..] = figures::format_metric_row(metric);
        let values = values.map(|value| value.replace(['<', '|', '`', '['], ""));
        lines.push(format!(
            "| {} | {} | {} |",
            format_code_span(&metric.workload),
            format_code_span(&name),
            values.join(" | ")
        ));
    }
    lines.push(String::new());
    let published = measurement.published.iter();
    lines.extend(published.map(|(name, text)| {
        format!("- Published for {}: {}", format_code_span(name), format_code_span(text))
    }));
    lines.join("\n") + "\n"
}

pub fn render_run(run: &Run) -> String {
    render_section("cpatch", run)
}

fn render_section(title: &str, run: &Run) -> String {
    let mut lines = vec![format!("### {title}: {}", format_verdict_line(run)), String::new()];
    let build = run.build.as_ref().map_or(String::new(), |build| {
        format!(" A {} build; {}.", build.profile.as_str(), format_totals(run))
    });
    let base = match (&run.base, run.has_baseline) {
        (Some(base), _) => format_code_span(base),
        (None, true) => "the unpatched revision".to_owned(),
        (None, false) => "nothing".to_owned(),
    };
    lines.push(format!("Compared with {base}.{build}"));

    let findings: Vec<_> = run
        .conclusion
        .findings
        .iter()
        .filter(|finding| finding.verdict != Verdict::Preexisting)
        .collect();
    if !findings.is_empty() {
        lines.push("\n| verdict | test | outcome |\n|---|---|---|".to_owned());
        let rows = findings.iter().take(MAX_FINDING_ROWS);
        lines.extend(rows.map(|finding| {
            format!(
                "| {} | {} | {} |",
                format_verdict(finding.verdict),
                format_code_span(&format_test_name(finding)),
                format_code_span(&format_headline(&finding.outcome))
            )
        }));
        if findings.len() > MAX_FINDING_ROWS {
            lines.push(format!("| | and {} more | |", findings.len() - MAX_FINDING_ROWS));
        }
    }
    if !run.checks.is_empty() {
        lines.push("\n| check | status | |\n|---|---|---|".to_owned());
    }
    for check in &run.checks {
        let remarks =
            check.details.iter().take(MAX_CHECK_DETAILS).chain(&check.warning).chain(&check.reason);
        lines.push(format!(
            "| {} | {} | {} |",
            check.name,
            format_check_status(check.status),
            Vec::from_iter(remarks.map(|remark| format_code_span(remark))).join("<br>")
        ));
    }
    lines.push(String::new());
    lines.extend(format_coverage(run).iter().map(|line| format!("- {}", format_code_span(line))));
    lines.extend(
        run.conclusion
            .incomplete_reasons
            .iter()
            .chain(&run.error)
            .chain(&run.conclusion.warnings)
            .map(|remark| format!("- {}", format_code_span(remark))),
    );
    lines.join("\n").trim_end().to_owned() + "\n"
}

/// Wraps the output of tests and tools in a code span, so that it cannot become markup, a mention
/// or a link.
fn format_code_span(text: &str) -> String {
    let text = escape_control_characters(
        &mask_paths(text).chars().take(MAX_CODE_SPAN_CHARACTERS).collect::<String>(),
    )
    .replace(['\n', '\t'], " ")
    .replace("\\|", "\\\\|")
    .replace('|', "\\|");
    let max_backtick_count =
        text.split(|character| character != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(max_backtick_count + 1);
    let padding = if max_backtick_count > 0 { " " } else { "" };
    format!("{fence}{padding}{text}{padding}{fence}")
}

#[cfg(test)]
mod tests {
    #[test]
    fn code_span_escapes_table_syntax_and_masks_paths() {
        assert_eq!(
            super::format_code_span("a | `b` <script>\n\x1b in /home/me/x"),
            "`` a \\| `b` <script> \\u{1b} in <path> ``"
        );
    }
}
