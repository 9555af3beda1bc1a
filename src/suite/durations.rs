//! Estimates of each module's CPU and sleep time. Bundled tables provide the initial values, and
//! each run updates them.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::Target;
use crate::model::version::Version;
use crate::store::Store;
use crate::sys::files;

/// Costs measured with the release profile, by Python minor version.
const BUNDLED_TABLES: [(u32, &str); 4] = [
    (9, include_str!("../../ci/durations/3.9.json")),
    (11, include_str!("../../ci/durations/3.11.json")),
    (13, include_str!("../../ci/durations/3.13.json")),
    (16, include_str!("../../ci/durations/3.16.json")),
];

/// Serialized as an array of its three fields.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "[f64; 3]", into = "[f64; 3]")]
pub struct Cost {
    pub cpu_seconds: f64,
    pub sleep_seconds: f64,
    /// The longest interval in which no case starts or ends.
    pub max_event_gap_seconds: f64,
}

impl From<[f64; 3]> for Cost {
    fn from([cpu_seconds, sleep_seconds, max_event_gap_seconds]: [f64; 3]) -> Self {
        Self { cpu_seconds, sleep_seconds, max_event_gap_seconds }
    }
}

impl From<Cost> for [f64; 3] {
    fn from(cost: Cost) -> Self {
        [cost.cpu_seconds, cost.sleep_seconds, cost.max_event_gap_seconds]
    }
}

impl Cost {
    pub const UNKNOWN: Self = Self::new(1.0, 0.0, 75.0);

    pub const fn new(cpu_seconds: f64, sleep_seconds: f64, max_event_gap_seconds: f64) -> Self {
        Self { cpu_seconds, sleep_seconds, max_event_gap_seconds }
    }

    pub fn get_wall_seconds(self) -> f64 {
        self.cpu_seconds + self.sleep_seconds
    }

    /// The fraction of one core that the module uses.
    pub fn get_utilization(self) -> f64 {
        (self.cpu_seconds / self.get_wall_seconds().max(0.01)).clamp(0.05, 1.0)
    }

    /// Keeps `sleep_seconds` if it is consistent with `sample`, and limits its growth otherwise:
    /// run queue time can be mistaken for sleep, which would raise the next run's load further.
    fn apply_sample(self, sample: TimingSample) -> Self {
        let round_seconds = |seconds: f64| (seconds * 100.0).round() / 100.0;
        let measured = sample.cost;
        let sleep_seconds = self
            .sleep_seconds
            .clamp(measured.sleep_seconds, measured.sleep_seconds + sample.ambiguous_seconds);
        let max_sleep_seconds = self.sleep_seconds + self.get_wall_seconds() / 4.0 + 0.05;
        Self::new(
            round_seconds(measured.cpu_seconds),
            round_seconds(sleep_seconds.min(max_sleep_seconds)),
            round_seconds(measured.max_event_gap_seconds),
        )
    }
}

/// A module's cost as measured in one run.
#[derive(Clone, Copy, Default)]
pub struct TimingSample {
    pub cost: Cost,
    /// Time in addition to `cost` that was spent either asleep or in the run queue.
    ambiguous_seconds: f64,
}

impl TimingSample {
    /// `contention_factor` is how much run queue time slowed the main process down. Its child
    /// processes may have been slowed down less, or may have run concurrently.
    pub fn new(
        wall_seconds: f64,
        cpu_seconds: f64,
        contention_factor: f64,
        max_event_gap_seconds: f64,
    ) -> Self {
        let min_sleep_seconds = (wall_seconds - cpu_seconds * contention_factor).max(0.0);
        let max_sleep_seconds = (wall_seconds - cpu_seconds).max(0.0);
        Self {
            cost: Cost::new(cpu_seconds, min_sleep_seconds, max_event_gap_seconds),
            ambiguous_seconds: max_sleep_seconds - min_sleep_seconds,
        }
    }

    pub fn merge_sample(&mut self, other: Self) {
        self.cost = Cost::new(
            self.cost.cpu_seconds + other.cost.cpu_seconds,
            self.cost.sleep_seconds + other.cost.sleep_seconds,
            self.cost.max_event_gap_seconds.max(other.cost.max_event_gap_seconds),
        );
        self.ambiguous_seconds += other.ambiguous_seconds;
    }
}

/// Returns the bundled table of the branch nearest to `version`. It is the same on every machine.
pub fn load_bundled_costs(version: Version) -> BTreeMap<String, Cost> {
    let nearest =
        BUNDLED_TABLES.iter().min_by_key(|(minor, _)| minor.abs_diff(version.get_minor()));
    nearest.and_then(|(_, table)| serde_json::from_str(table).ok()).unwrap_or_default()
}

#[derive(Clone)]
pub struct Durations {
    file: PathBuf,
    recorded_costs: BTreeMap<String, Cost>,
    bundled_costs: BTreeMap<String, Cost>,
}

impl Durations {
    pub fn load(store: &Store, target: &Target) -> Self {
        let file_name = format!("{}-{}.json", target.version.get_branch(), target.build_variant);
        let file = store.get_cache_path("durations").join(file_name);
        // Another branch's table is accurate enough for ordering, but not for timeouts:
        // between branches, a module may gain a case that builds all of CPython.
        let has_branch_table =
            BUNDLED_TABLES.iter().any(|(minor, _)| *minor == target.version.get_minor());
        let min_gap_seconds =
            if has_branch_table { 0.0 } else { Cost::UNKNOWN.max_event_gap_seconds };
        let mut bundled_costs = load_bundled_costs(target.version);
        for cost in bundled_costs.values_mut() {
            cost.cpu_seconds *= target.slowdown;
            cost.max_event_gap_seconds =
                min_gap_seconds.max(cost.max_event_gap_seconds * target.slowdown);
        }
        Self { recorded_costs: files::load_json(&file).unwrap_or_default(), bundled_costs, file }
    }

    fn find_cost(&self, module: &str) -> Option<Cost> {
        self.recorded_costs.get(module).or(self.bundled_costs.get(module)).copied()
    }

    pub fn get_cost(&self, module: &str) -> Cost {
        self.find_cost(module).unwrap_or(Cost::UNKNOWN)
    }

    pub fn record_sample(&mut self, module: &str, sample: TimingSample) {
        let cost = self.find_cost(module).unwrap_or(sample.cost).apply_sample(sample);
        self.recorded_costs.insert(module.to_owned(), cost);
    }

    pub fn save(&self) -> Result<()> {
        files::save_json(&self.file, &self.recorded_costs)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SLEEP_BOUND: Cost = Cost::new(40.0, 60.0, 5.0);

    #[test]
    fn cpu_contention_does_not_change_the_sleep_estimate() {
        assert_eq!(SLEEP_BOUND.apply_sample(TimingSample::new(120.0, 40.0, 3.0, 5.0)), SLEEP_BOUND);
    }

    #[test]
    fn sleep_estimate_decreases_immediately_and_increases_gradually() {
        let get_sleep_seconds = |sample| SLEEP_BOUND.apply_sample(sample).sleep_seconds;
        assert_eq!(get_sleep_seconds(TimingSample::new(50.0, 40.0, 3.0, 5.0)), 10.0);
        assert_eq!(get_sleep_seconds(TimingSample::new(500.0, 40.0, 1.0, 5.0)), 85.05);
    }

    #[test]
    fn cost_is_serialized_as_an_array() {
        assert_eq!(serde_json::to_string(&SLEEP_BOUND).unwrap(), "[40.0,60.0,5.0]");
        assert_eq!(serde_json::from_str::<Cost>("[40, 60, 5]").unwrap(), SLEEP_BOUND);
    }
}
