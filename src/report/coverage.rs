//! Describes the changed lines that no test ran.

use super::format::format_count;
use crate::model::coverage::FileCoverage;
use crate::model::run::Run;
use crate::model::text::format_ranges;

pub fn iter_files_with_misses(run: &Run) -> impl Iterator<Item = &FileCoverage> {
    run.coverage.iter().flatten().filter(|file| !file.missed.is_empty())
}

/// Returns a line with the totals, and one for each file with misses.
pub fn format_coverage(run: &Run) -> Vec<String> {
    let files = || run.coverage.iter().flatten();
    let executed_count: usize = files().map(|file| file.executed.len()).sum();
    let line_count = executed_count + files().map(|file| file.missed.len()).sum::<usize>();
    let totals = (line_count > 0).then(|| {
        format!("the tests ran {executed_count} of {}", format_count(line_count, "changed line"))
    });
    let misses = iter_files_with_misses(run)
        .map(|file| format!("no test ran {}:{}", file.file, format_ranges(&file.missed)));
    totals.into_iter().chain(misses).collect()
}
