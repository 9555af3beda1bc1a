//! Renders runs for the terminal.

use std::collections::BTreeMap;

use super::coverage::format_coverage;
use super::figures;
use super::format::{
    format_checks, format_count, format_headline, format_retry_counts, format_test_name,
    format_totals, format_verdict, format_verdict_line, select_representative,
    strip_harness_frames,
};
use super::merge::MergedReport;
use crate::model::finding::{Finding, Verdict};
use crate::model::run::Run;
use crate::model::text::{escape_control_characters, format_truncated_list};

const MAX_TRACEBACK_LINES: usize = 30;
const MAX_FAILURES: usize = 2;
/// Later groups are only summarized; the saved run has the details of all groups.
const MAX_DETAILED_GROUPS: usize = 15;

pub fn render_run(run: &Run) -> String {
    let conclusion = &run.conclusion;
    let (serious_groups, minor_groups): (Vec<_>, Vec<_>) =
        conclusion.iter_groups().partition(|group| group[0].verdict <= Verdict::Inconclusive);
    let mut lines = render_preexisting(&conclusion.findings);
    for group in minor_groups.iter().filter(|group| group[0].verdict != Verdict::Preexisting) {
        lines.extend(render_group_summary(group));
    }
    // The most important findings come last, so that they do not scroll off the screen.
    lines.extend(
        serious_groups
            .iter()
            .skip(MAX_DETAILED_GROUPS)
            .flat_map(|group| render_group_summary(group)),
    );
    lines.extend(
        serious_groups
            .iter()
            .take(MAX_DETAILED_GROUPS)
            .flat_map(|group| render_group_details(group)),
    );
    lines.push(String::new());
    lines.extend(format_checks(&run.checks));
    lines.extend(format_coverage(run).iter().map(|line| format!("coverage: {line}")));
    lines.extend(conclusion.warnings.iter().map(|advice| format!("note: {advice}")));
    lines.extend(
        conclusion.incomplete_reasons.iter().map(|reason| format!("unaccounted for: {reason}")),
    );
    lines.extend(render_summary(run));
    escape_control_characters(lines.join("\n").trim_start_matches('\n')) + "\n"
}

pub fn render_merged(merged: &MergedReport) -> String {
    let format_heading = |title: String| escape_control_characters(&format!("== {title}\n"));
    let mut sections = Vec::new();
    let mut summary_lines = Vec::new();
    for cell in &merged.cells {
        sections.push(format_heading(cell.format_name()) + &render_run(&cell.run));
        summary_lines.push(format!("{}: {}", cell.format_name(), format_verdict_line(&cell.run)));
    }
    for measurement in &merged.measurements {
        sections.push(
            format_heading(measurement.format_title()) + &figures::render_measurement(measurement),
        );
    }
    summary_lines.extend(
        merged.incomplete_reasons.iter().map(|reason| format!("unaccounted for: {reason}")),
    );
    summary_lines.push(merged.get_verdict().to_owned());
    sections.push(escape_control_characters(&summary_lines.join("\n")));
    sections.join("\n") + "\n"
}

fn format_test_names(group: &[Finding]) -> String {
    format_truncated_list(&group.iter().map(format_test_name).collect::<Vec<_>>())
}

/// One line per module, since the patch did not cause these failures.
fn render_preexisting(findings: &[Finding]) -> Vec<String> {
    let mut findings_by_module = BTreeMap::<_, Vec<_>>::new();
    for finding in findings.iter().filter(|finding| finding.verdict == Verdict::Preexisting) {
        findings_by_module.entry(&finding.module).or_default().push(finding);
    }
    let format_line = |(module, findings): (_, Vec<&Finding>)| {
        format!(
            "preexisting: {module}, {}; the first: {}",
            format_count(findings.len(), "failure"),
            format_headline(&findings[0].outcome)
        )
    };
    findings_by_module.into_iter().map(format_line).collect()
}

fn render_group_summary(group: &[Finding]) -> Vec<String> {
    let first = &group[0];
    let detail = match (&first.known_entry, first.verdict) {
        (Some(entry), Verdict::Stale) => {
            format!("no longer fails; remove the entry at {}", entry.location)
        }
        (Some(entry), _) => match &entry.link {
            Some(link) => format!("{} {link}", entry.reason.trim()),
            None => entry.reason.trim().to_owned(),
        },
        (None, Verdict::Fixed) => {
            format!(
                "unpatched: {}",
                first.baseline_outcome.as_ref().map(format_headline).unwrap_or_default()
            )
        }
        (None, _) => format_headline(&first.outcome),
    };
    let mut lines = vec![
        format!("{}: {}", format_verdict(first.verdict), format_test_names(group)),
        format!("  {detail}"),
    ];
    lines.extend(first.repetitions.iter().map(format_retry_counts));
    lines
}

fn render_group_details(group: &[Finding]) -> Vec<String> {
    let representative = select_representative(group);
    let mut lines = vec![
        String::new(),
        format!(
            "{}: {}",
            format_verdict(representative.verdict).to_uppercase(),
            format_test_name(representative)
        ),
    ];
    if group.len() > 1 {
        let mut modules: Vec<_> = group.iter().map(|finding| &finding.module).collect();
        modules.dedup();
        let list = if modules.len() == 1 {
            format_test_names(group)
        } else {
            format_truncated_list(&modules)
        };
        lines.push(format!(
            "  one cause for {} in {}: {list}",
            format_count(group.len(), "finding"),
            format_count(modules.len(), "module")
        ));
    }
    lines.push(format!("  now:       {}", format_headline(&representative.outcome)));
    if let Some(outcome) = &representative.baseline_outcome {
        lines.push(format!("  unpatched: {}", format_headline(outcome)));
    }
    if let Some(edited_outcome) = &representative.edited_test_outcome {
        let edit = format_headline(edited_outcome);
        lines
            .push(format!("  silenced:  that is the original test; as the patch edits it: {edit}"));
    }
    if let Some(patch) = &representative.first_bad_patch {
        lines.push(format!("  caused by: {patch}"));
    }
    if representative.repetitions.is_empty() && representative.reproduce_command.is_some() {
        lines.push("  seen once; not repeated, since the run had failed already".to_owned());
    }
    lines.extend(representative.repetitions.iter().map(format_retry_counts));
    let failures = representative.outcome.get_failures();
    for failure in failures.iter().take(MAX_FAILURES) {
        if !failure.component.is_empty() {
            lines.push(format!("  in {}:", failure.component));
        }
        lines.extend(render_traceback(&failure.traceback));
    }
    if failures.len() > MAX_FAILURES {
        lines
            .push(format!("  and {}", format_count(failures.len() - MAX_FAILURES, "more failure")));
    }
    if let Some(log) = &representative.log {
        lines.push(format!("  log:       {}", log.display()));
    }
    if let Some(command) = &representative.reproduce_command {
        lines.push(format!("  reproduce: {command}"));
    }
    lines
}

/// Indents `traceback`, and omits its middle if it has more than `MAX_TRACEBACK_LINES` lines.
fn render_traceback(traceback: &str) -> Vec<String> {
    let mut lines: Vec<_> = strip_harness_frames(traceback)
        .map(|line| format!("    | {}", line.chars().take(300).collect::<String>()))
        .collect();
    let omitted_count = lines.len().saturating_sub(MAX_TRACEBACK_LINES);
    if omitted_count > 0 {
        let start = MAX_TRACEBACK_LINES / 2;
        let placeholder = format!("    | [{}]", format_count(omitted_count, "more line"));
        lines.splice(start..start + omitted_count, [placeholder]);
    }
    lines
}

fn render_summary(run: &Run) -> Vec<String> {
    let mut lines = Vec::new();
    if let Some(base) = &run.base {
        lines.push(format!("base: {base}"));
    }
    lines.extend(run.error.clone());
    if let Some(shard) = &run.shard {
        lines.push(format!("shard {} of the suite", shard.shard));
    }
    lines.push(format!("{}; {:.1} s", format_totals(run), run.seconds));
    if let Some(directory) = &run.directory {
        lines.push(if run.checks.is_empty() {
            format!("saved in {}", directory.display())
        } else {
            format!(
                "for the pull request: {}",
                directory.join(super::markdown::SUMMARY_FILE).display()
            )
        });
    }
    lines.push(format_verdict_line(run));
    lines
}
