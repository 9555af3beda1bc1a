//! Which changed lines the tests ran.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// The executable changed lines of one file, by their ascending numbers in the patched file.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FileCoverage {
    pub file: String,
    pub executed: Vec<usize>,
    pub missed: Vec<usize>,
}

impl FileCoverage {
    /// Each item of `lines` is a file, a line number, and whether it ran. A line may be repeated,
    /// and is executed if any of its items says so.
    pub fn from_lines(lines: impl Iterator<Item = (String, usize, bool)>) -> Vec<Self> {
        let mut lines_by_file = BTreeMap::<String, BTreeMap<usize, bool>>::new();
        for (file, line, has_run) in lines {
            *lines_by_file.entry(file).or_default().entry(line).or_default() |= has_run;
        }
        let create_coverage = |(file, lines): (String, BTreeMap<usize, bool>)| {
            let (executed, missed) = lines.keys().partition(|line| lines[line]);
            Self { file, executed, missed }
        };
        lines_by_file.into_iter().map(create_coverage).collect()
    }

    /// Merges the coverage of runs that tested the same change with different modules.
    pub fn merge_files(files: &[Self]) -> Vec<Self> {
        Self::from_lines(files.iter().flat_map(|Self { file, executed, missed }| {
            let executed = executed.iter().map(|&line| (file.clone(), line, true));
            executed.chain(missed.iter().map(|&line| (file.clone(), line, false)))
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_is_missed_only_if_every_shard_missed_it() {
        let create = |executed: &[usize], missed: &[usize]| FileCoverage {
            file: "Lib/a.py".to_owned(),
            executed: executed.into(),
            missed: missed.into(),
        };
        let shards = [create(&[1], &[2, 3]), create(&[2], &[1, 3])];
        assert_eq!(FileCoverage::merge_files(&shards), [create(&[1, 2], &[3])]);
    }
}
