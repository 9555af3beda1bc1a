//! Assigns test modules to shards.

use super::durations::Cost;
use crate::model::shard::Shard;

/// The weight of sleep time relative to CPU time. It is low because sleep overlaps other work.
const SLEEP_WEIGHT: f64 = 0.1;

impl Shard {
    /// Returns this shard's modules. In descending order of weight, each of `modules` is assigned
    /// to the shard with the lowest load. `get_cost` must not depend on the machine, or two shards
    /// could compute different assignments.
    pub fn select_modules(
        self,
        modules: &[String],
        get_cost: impl Fn(&str) -> Cost,
    ) -> Vec<String> {
        let mut weighted_modules: Vec<_> =
            modules.iter().map(|module| (compute_weight(get_cost(module)), module)).collect();
        weighted_modules.sort_by(|left, right| right.cmp(left));
        let mut loads = vec![0; self.count];
        let mut selected_modules = Vec::new();
        for (weight, module) in weighted_modules {
            let shard_index = (0..self.count).min_by_key(|&index| loads[index]).unwrap_or(0);
            loads[shard_index] += weight;
            if shard_index + 1 == self.index {
                selected_modules.push(module.clone());
            }
        }
        selected_modules
    }
}

fn compute_weight(cost: Cost) -> u64 {
    ((cost.cpu_seconds + cost.sleep_seconds * SLEEP_WEIGHT) * 100.0) as u64 + 10
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::suite::durations;

    #[test]
    fn shards_are_a_balanced_partition_independent_of_module_order() {
        let costs = durations::load_bundled_costs("3.13.5".parse().unwrap());
        let modules: Vec<_> = costs.keys().cloned().collect();
        let reversed_modules: Vec<_> = modules.iter().rev().cloned().collect();
        let sum_cpu_seconds = |modules: &[String]| {
            modules.iter().map(|module| costs[module].cpu_seconds).sum::<f64>()
        };
        for count in 1..=4 {
            let partition_modules = |modules: &[String]| -> Vec<_> {
                let shards = (1..=count).map(|index| Shard { index, count });
                shards.map(|shard| shard.select_modules(modules, |module| costs[module])).collect()
            };
            let shards = partition_modules(&modules);
            assert_eq!(shards, partition_modules(&reversed_modules));
            let mut assigned_modules = shards.concat();
            assigned_modules.sort();
            assert_eq!(assigned_modules, modules);
            let max_seconds = 1.15 * sum_cpu_seconds(&modules) / count as f64;
            assert!(shards.iter().all(|shard| sum_cpu_seconds(shard) < max_seconds));
        }
    }

    #[test]
    fn malformed_or_out_of_range_shard_is_rejected() {
        assert_eq!("2/4".parse(), Ok(Shard { index: 2, count: 4 }));
        for text in ["0/4", "5/4", "1/0", "2", "a/b", "1/9999"] {
            assert!(text.parse::<Shard>().is_err(), "{text}");
        }
    }
}
