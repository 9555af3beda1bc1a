//! Renders the status of each patch of a stack on each of several revisions.

use crate::model::patch_status::{PatchState, PatchStatus};
use crate::model::text::format_truncated_list;

const MIN_COLUMN_WIDTH: usize = 8;

/// `columns` has the statuses of the same patches for each of `revisions`.
pub fn render_patch_table(revisions: &[String], columns: &[Vec<PatchStatus>]) -> String {
    let names = columns[0].iter().map(|status| status.name.as_str());
    let mut table = vec![Vec::from_iter([""].into_iter().chain(names))];
    for (revision, column) in revisions.iter().zip(columns) {
        let labels = column.iter().map(get_label);
        table.push([revision.as_str()].into_iter().chain(labels).collect());
    }
    let mut lines = vec![String::new(); table[0].len()];
    for (index, cells) in table.iter().enumerate() {
        let width = cells.iter().map(|cell| cell.chars().count()).max().unwrap_or(0);
        let width = if index == 0 { width } else { width.max(MIN_COLUMN_WIDTH) };
        for (line, cell) in lines.iter_mut().zip(cells) {
            *line += &format!("{cell:<width$}  ");
        }
    }
    for (revision, column) in revisions.iter().zip(columns) {
        let (conflicts, others): (Vec<_>, Vec<_>) =
            column.iter().partition(|status| status.state == PatchState::Conflict);
        for (heading, statuses) in [("conflicts", conflicts), ("notes", others)] {
            let details = statuses.into_iter().flat_map(|status| {
                list_details(status).into_iter().map(|text| format!("  {}: {text}", status.name))
            });
            let details = Vec::from_iter(details);
            if !details.is_empty() {
                lines.push(format!("\n{heading} on {revision}:"));
                lines.extend(details);
            }
        }
    }
    lines.iter().map(|line| format!("{}\n", line.trim_end())).collect()
}

fn get_label(status: &PatchStatus) -> &str {
    match status.state {
        PatchState::Applied if status.fuzz.is_some() => "fuzz",
        PatchState::Applied if !status.upstream_parts.is_empty() => "partly upstream",
        PatchState::Applied if status.is_merged => "by merge",
        PatchState::Applied if status.has_offset => "offset",
        PatchState::Applied => "applies",
        PatchState::Upstream => "upstream",
        PatchState::Conflict if status.is_invalid => "INVALID",
        PatchState::Conflict if !status.waits_on.is_empty() => "waits",
        PatchState::Conflict if status.fuzz.is_some() => "needs fuzz",
        PatchState::Conflict => "CONFLICT",
    }
}

/// Lists what the label of `status` does not say. Offsets and merges need no further detail.
fn list_details(status: &PatchStatus) -> Vec<String> {
    if !status.waits_on.is_empty() {
        return vec![format!("waits on {}", format_truncated_list(&status.waits_on))];
    }
    let is_covered_by_label =
        |note: &&String| note.contains(" (offset ") || note.ends_with("three-way merge");
    let notes = status.notes.iter().filter(|note| !is_covered_by_label(note));
    notes.map(|note| note.lines().next().unwrap_or_default().to_owned()).collect()
}
