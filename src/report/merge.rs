//! Merges shards into cells, and cells into one verdict. A missing shard or cell prevents a clean
//! verdict.

use std::collections::BTreeSet;
use std::path::PathBuf;

use indexmap::IndexMap;
use serde::Serialize;

use crate::model::coverage::FileCoverage;
use crate::model::error::Exit;
use crate::model::measurement::Measurement;
use crate::model::patch_status;
use crate::model::run::{FORMAT_VERSION, Run};
use crate::model::saved::SavedResult;
use crate::model::text::format_truncated_list;

#[derive(Serialize)]
pub struct MergedReport {
    pub format: u32,
    pub exit_code: i32,
    pub cells: Vec<Cell>,
    pub measurements: Vec<Measurement>,
    /// The inputs that are missing or truncated. Missing shards are reported in their cell instead.
    #[serde(rename = "unaccounted")]
    pub incomplete_reasons: Vec<String>,
}

/// One revision, with one set of patches, on one architecture.
#[derive(Serialize)]
pub struct Cell {
    pub row: String,
    pub column: String,
    #[serde(flatten)]
    pub run: Run,
    /// The run directories of this cell's shards, where they exist on this machine.
    #[serde(skip)]
    pub(super) run_directories: Vec<PathBuf>,
}

/// A row's name and, for each column, the indexes of its cells in [`MergedReport::cells`].
pub type GridRow<'a> = (&'a str, Vec<Vec<usize>>);

impl Cell {
    pub fn format_name(&self) -> String {
        let suffix = if self.run.is_emulated() { " (emulated)" } else { "" };
        format!("{}, {}{suffix}", self.row, self.column)
    }
}

impl MergedReport {
    pub fn from_saved(saved: Vec<SavedResult>) -> Self {
        let mut runs = Vec::new();
        let mut measurements = Vec::new();
        let mut unaccounted = Vec::new();
        for item in saved {
            match item {
                SavedResult::Run(run) => runs.push(*run),
                SavedResult::Measurement(measurement) => measurements.push(*measurement),
                SavedResult::Missing(reason) => unaccounted.push(reason),
            }
        }
        let matrix_cells = || runs.iter().filter_map(|run| run.cell.as_ref());
        let planned: BTreeSet<_> = matrix_cells().flat_map(|cell| &cell.planned_cell_ids).collect();
        let missing = planned.into_iter().filter(|id| !matrix_cells().any(|cell| cell.id == **id));
        unaccounted.extend(missing.map(|id| format!("the cell {id} is missing")));

        let mut shard_groups = IndexMap::<_, Vec<_>>::new();
        for (index, run) in runs.into_iter().enumerate() {
            shard_groups.entry(get_shard_group_key(&run).ok_or(index)).or_default().push(run);
        }
        let cells: Vec<_> = shard_groups.into_values().map(merge_shards).collect();
        let exit_codes = cells.iter().map(|cell| cell.run.exit_code);
        let exit_codes =
            exit_codes.chain(measurements.iter().map(|measurement| Some(measurement.exit_code)));
        let exit_code = select_most_severe(exit_codes.chain(unaccounted.iter().map(|_| None)));
        Self {
            format: FORMAT_VERSION,
            exit_code,
            cells,
            measurements,
            incomplete_reasons: unaccounted,
        }
    }

    pub fn get_verdict(&self) -> &'static str {
        if self.cells.is_empty() && self.exit_code == Exit::Success as i32 {
            return "Measured";
        }
        let is_compared = self.cells.iter().all(|cell| cell.run.has_baseline);
        super::format::describe_exit_code(Some(self.exit_code), is_compared)
    }

    /// Returns the column names and the rows of the grid of cells.
    pub fn build_grid(&self) -> (Vec<&str>, Vec<GridRow<'_>>) {
        let columns = BTreeSet::from_iter(self.cells.iter().map(|cell| cell.column.as_str()));
        let columns: Vec<_> = columns.into_iter().rev().collect();
        let mut rows = IndexMap::new();
        for (index, cell) in self.cells.iter().enumerate() {
            let row = rows.entry(cell.row.as_str()).or_insert(vec![Vec::new(); columns.len()]);
            let column = columns.iter().position(|column| *column == cell.column);
            row[column.unwrap_or(0)].push(index);
        }
        (columns, rows.into_iter().collect())
    }
}

/// The most severe of `exit_codes`. `None`, which stands for an unfinished run, and an empty
/// iterator both count as `NoVerdict`.
fn select_most_severe(exit_codes: impl Iterator<Item = Option<i32>>) -> i32 {
    use Exit::{BadInput, BuildFailed, Conflict, NoVerdict, Regression, Success};
    let severity_order =
        [Regression, Conflict, BuildFailed, BadInput, NoVerdict, Success].map(|exit| exit as i32);
    let normalize = |code: Option<i32>| {
        code.filter(|code| severity_order.contains(code)).unwrap_or(NoVerdict as i32)
    };
    let exit_codes: BTreeSet<_> = exit_codes.map(normalize).collect();
    severity_order.into_iter().find(|code| exit_codes.contains(code)).unwrap_or(NoVerdict as i32)
}

/// A key that is equal for the shards of one suite run. Shards built from different source trees
/// get different keys.
fn get_shard_group_key(run: &Run) -> Option<String> {
    let shard = run.shard.as_ref()?;
    let build = run.build.as_ref()?;
    let position = get_grid_position(run);
    let count = shard.shard.count;
    Some(format!("{position:?} {} {} {} {count}", build.tree, build.emulated, shard.partition_key))
}

fn get_grid_position(run: &Run) -> (String, String) {
    match (&run.cell, &run.build) {
        (Some(cell), _) => (cell.row_label.clone(), cell.arch.as_str().to_owned()),
        (None, Some(build)) => {
            let patches = match patch_status::list_applied_names(&build.patches)[..] {
                [] => String::new(),
                ref names @ ([_] | [_, _]) => format!(" + {}", names.join(" + ")),
                ref names => format!(" + {} patches", names.len()),
            };
            let row = format!("{}{patches}, {}", build.version, build.profile.as_str());
            (row, build.arch.as_str().to_owned())
        }
        (None, None) => ("no build".to_owned(), "any".to_owned()),
    }
}

fn merge_shards(shards: Vec<Run>) -> Cell {
    let (row, column) = get_grid_position(&shards[0]);
    let mut incomplete_reasons = Vec::new();
    if let Some(count) = shards[0].shard.as_ref().map(|shard| shard.shard.count) {
        let indexes = || shards.iter().filter_map(|run| Some(run.shard.as_ref()?.shard.index));
        let list_shards = |is_selected: fn(usize) -> bool| -> Vec<_> {
            let count_runs = |index| indexes().filter(|&other| other == index).count();
            let selected = (1..=count).filter(|&index| is_selected(count_runs(index)));
            selected.map(|index| format!("{index}/{count}")).collect()
        };
        let missing = list_shards(|run_count| run_count == 0);
        let duplicated = list_shards(|run_count| run_count > 1);
        for (names, problem) in [(missing, "missing"), (duplicated, "given twice")] {
            if !names.is_empty() {
                incomplete_reasons
                    .push(format!("shard {problem}: {}", format_truncated_list(&names)));
            }
        }
    }
    if shards.iter().any(|run| run.exit_code.is_none() && run.error.is_none()) {
        incomplete_reasons.push("the run was cut off before its end".to_owned());
    }
    let exit_codes =
        shards.iter().map(|run| run.exit_code).chain(incomplete_reasons.iter().map(|_| None));
    let exit_code = Some(select_most_severe(exit_codes));

    let run_directories = shards.iter().filter_map(|run| run.directory.clone()).collect();
    let merged_run = shards.into_iter().reduce(|mut merged_run, shard| {
        merged_run.modules_run += shard.modules_run;
        merged_run.modules_reused += shard.modules_reused;
        merged_run.case_count += shard.case_count;
        merged_run.cases_skipped += shard.cases_skipped;
        merged_run.conclusion.merge_conclusion(shard.conclusion);
        let coverages = merged_run.coverage.take().zip(shard.coverage);
        merged_run.coverage =
            coverages.map(|(merged, added)| FileCoverage::merge_files(&[merged, added].concat()));
        merged_run.cache_miss_reasons.extend(shard.cache_miss_reasons);
        for mut span in shard.timeline {
            span.start += merged_run.seconds;
            merged_run.timeline.push(span);
        }
        merged_run.seconds += shard.seconds;
        Run { directory: None, ..merged_run }
    });
    let mut run = Run { exit_code, shard: None, cell: None, ..merged_run.unwrap_or_default() };
    let mut seen_advice = BTreeSet::new();
    run.conclusion.warnings.retain(|advice| seen_advice.insert(advice.clone()));
    run.conclusion.incomplete_reasons.extend(incomplete_reasons);
    Cell { row, column, run, run_directories }
}
