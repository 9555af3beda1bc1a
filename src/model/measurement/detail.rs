//! The details that a measurement saves besides its metrics. Each two-element array holds the
//! baseline value, then the patched value.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::stats::compute_median;

/// One metric, broken down by module.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BreakdownTable {
    pub workload: String,
    pub title: String,
    pub unit: String,
    pub rows: Vec<BreakdownRow>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BreakdownRow {
    pub name: String,
    /// The module's depth in the import tree.
    pub depth: usize,
    pub values: [Option<f64>; 2],
}

impl BreakdownRow {
    /// Creates one row per name, in order of first occurrence, with the median of its values on
    /// each side. Each sample is a name, a depth and a value.
    pub fn aggregate_samples(samples: [Vec<(String, usize, f64)>; 2]) -> Vec<Self> {
        let mut rows = IndexMap::<_, (usize, [Vec<f64>; 2])>::new();
        for (side_index, values) in samples.into_iter().enumerate() {
            for (name, depth, value) in values {
                rows.entry(name).or_insert((depth, Default::default())).1[side_index].push(value);
            }
        }
        let create_row = |(name, (depth, values)): (_, (_, [Vec<f64>; 2]))| Self {
            name,
            depth,
            values: values.map(|side| (!side.is_empty()).then(|| compute_median(&side))),
        };
        rows.into_iter().map(create_row).collect()
    }

    fn compute_absolute_change(&self) -> f64 {
        (self.values[1].unwrap_or(0.0) - self.values[0].unwrap_or(0.0)).abs()
    }
}

impl BreakdownTable {
    /// Returns the `count` rows with the largest absolute change.
    pub fn find_largest_changes(&self, count: usize) -> Vec<&BreakdownRow> {
        let mut changed_rows: Vec<_> =
            self.rows.iter().filter(|row| row.compute_absolute_change() > 0.0).collect();
        changed_rows.sort_by(|left, right| {
            right.compute_absolute_change().total_cmp(&left.compute_absolute_change())
        });
        changed_rows.truncate(count);
        changed_rows
    }
}

/// The heap size in bytes as a function of the number of instructions executed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HeapProfile {
    pub workload: String,
    pub points: [Vec<[f64; 2]>; 2],
}

/// The disassembly and constants of a workload's code.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Disassembly {
    pub workload: String,
    pub texts: [String; 2],
}
