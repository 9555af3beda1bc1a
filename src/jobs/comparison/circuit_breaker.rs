//! Detects a patch that crashes or hangs most modules, so that the run can stop early.

use std::collections::BTreeMap;

use crate::model::failure::{Failure, FailureKind};
use crate::model::outcome::{ModuleResult, Outcome};

const HUNG_MODULE_THRESHOLD: usize = 3;
const FATAL_MODULE_THRESHOLD: usize = 12;

#[derive(Default)]
pub struct CircuitBreaker {
    /// The crashes and hangs so far, by module.
    pub fatal_results: BTreeMap<String, ModuleResult>,
    /// The number of modules that finished without a crash or a hang.
    healthy_module_count: usize,
}

impl CircuitBreaker {
    pub fn record_failure(&mut self, module: &str, case: Option<String>, failure: Failure) {
        if matches!(failure.kind, FailureKind::Crash | FailureKind::Hang) {
            let entry = self.fatal_results.entry(module.to_owned());
            let result = entry.or_insert(ModuleResult::from_module_outcome(Outcome::Passed));
            let outcome =
                case.map_or(&mut result.module, |case| result.cases.entry(case).or_default());
            outcome.merge_outcome(Outcome::Failed(vec![failure]));
        }
    }

    pub fn record_finished_module(&mut self, module: &str) {
        if !self.fatal_results.contains_key(module) {
            self.healthy_module_count += 1;
        }
    }

    pub fn is_tripped(&self) -> bool {
        let has_hang = |result: &&ModuleResult| {
            result.iter_outcomes().any(|(_, outcome)| outcome.has_failure_kind(FailureKind::Hang))
        };
        let hung_count = self.fatal_results.values().filter(has_hang).count();
        let fatal_count = self.fatal_results.len();
        (hung_count >= HUNG_MODULE_THRESHOLD || fatal_count >= FATAL_MODULE_THRESHOLD)
            && fatal_count > self.healthy_module_count
    }
}
