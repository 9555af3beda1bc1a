//! Failures from earlier runs. While the code is unchanged, a cached pass of a case that has also
//! failed is never reused, regardless of the options of either run.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use super::dependencies::ENTIRE_BUILD;
use super::{Dependencies, Record, ResultCache, list_records, write_record};
use crate::model::outcome::{ModuleResult, Outcome};
use crate::store::key::compute_key;
use crate::suite::Target;
use crate::suite::job::Report;
use crate::sys::files;

/// Far above `MAX_RESULT_RECORDS`, so that a failure is evicted after the passes that it overrides.
const MAX_FAILURE_RECORDS: usize = 32;

/// The seed with which each case failed. The empty name denotes the module itself.
#[derive(Default, Serialize, Deserialize)]
pub struct EarlierFailures(BTreeMap<String, u32>);

impl EarlierFailures {
    /// Returns a seed with which the module has failed.
    pub fn get_seed(&self) -> Option<u32> {
        self.0.values().next().copied()
    }

    /// Finds a case that failed earlier but not in `result`. The inner `None` is the module itself.
    pub fn find_contradiction(&self, result: &ModuleResult) -> Option<Option<&str>> {
        let mut cases = self.0.keys().map(|case| (!case.is_empty()).then_some(case.as_str()));
        cases.find(|case| {
            !matches!(
                result.get_outcome(*case),
                Outcome::Failed(_) | Outcome::Absent | Outcome::Excluded
            )
        })
    }
}

impl ResultCache<'_> {
    pub fn find_failures(&mut self, target: &Target, module: &str) -> EarlierFailures {
        let mut seeds_by_case = BTreeMap::new();
        for file in list_records(&self.get_failure_directory(module)) {
            if let Some(Ok(record)) = self.validate_record::<EarlierFailures>(target, module, &file)
            {
                seeds_by_case.extend(record.value.0);
            }
        }
        EarlierFailures(seeds_by_case)
    }

    /// Records the failures in `report` for every build that would run the same code.
    pub fn record_failures(
        &mut self,
        target: &Target,
        module: &str,
        report: &Report,
    ) -> Result<()> {
        let seeds_by_case: BTreeMap<_, _> = report
            .result
            .iter_outcomes()
            .filter(|(_, outcome)| outcome.is_failure())
            .map(|(case, _)| (case.unwrap_or_default().to_owned(), report.seed))
            .collect();
        if seeds_by_case.is_empty() {
            return Ok(());
        }
        let report_dependencies = self.list_dependencies(target, report).unwrap_or_else(|| {
            Dependencies { paths: [ENTIRE_BUILD.to_owned()].into(), functions: None }
        });
        let mut input_sets = vec![self.create_inputs(target, &report_dependencies)];
        // A failing run takes a different code path from a passing one, and so has different
        // dependencies. The failure is also recorded under those of every valid cached result.
        for file in self.list_results_of_all_contexts(module) {
            if let Some(Ok(record)) = self.validate_record::<IgnoredAny>(target, module, &file) {
                input_sets.push(record.inputs);
            }
        }
        let directory = self.get_failure_directory(module);
        for inputs in input_sets {
            let key = compute_key(&inputs);
            let existing_record: Option<Record<EarlierFailures>> =
                files::load_json(&directory.join(&key));
            let mut value = existing_record.map(|record| record.value).unwrap_or_default();
            value.0.extend(seeds_by_case.clone());
            write_record(&directory.join(key), &Record { inputs, value }, MAX_FAILURE_RECORDS)?;
        }
        Ok(())
    }

    fn list_results_of_all_contexts(&self, module: &str) -> Vec<PathBuf> {
        let failure_directory = self.get_failure_directory(module);
        let contexts =
            self.directory.parent().into_iter().flat_map(fs::read_dir).flatten().flatten();
        contexts
            .map(|context| context.path().join(module))
            .filter(|directory| *directory != failure_directory)
            .flat_map(|directory| list_records(&directory))
            .collect()
    }

    fn get_failure_directory(&self, module: &str) -> PathBuf {
        self.directory.with_file_name(compute_key(&"failures")).join(module)
    }
}
