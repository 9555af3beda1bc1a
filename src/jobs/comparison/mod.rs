//! Runs the suite on the patched build, then the baseline jobs and retries that triage needs to
//! reach a conclusion.

mod circuit_breaker;
mod retry;
pub mod selection;
mod suite_pass;
mod test_edits;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;

use self::retry::RetryContext;
use self::suite_pass::SuitePass;
use crate::model::finding::{Comparison, Conclusion};
use crate::model::outcome::ModuleResult;
use crate::model::text::format_truncated_list;
use crate::results::ResultCache;
use crate::store::Store;
use crate::store::runs::RunDirectory;
use crate::suite::Target;
use crate::suite::runner::Runner;
use crate::triage;
use crate::triage::CandidateFinding;
use crate::triage::known::KnownList;

pub struct ComparisonRun<'a> {
    pub runner: &'a Runner,
    pub patched: &'a Target,
    /// `None` if no patch was applied.
    pub base: Option<&'a Target>,
    /// Creates a target with the patched interpreter and the baseline's tests. Returns `None` if
    /// the patch edits no test.
    pub create_original_tests_target: &'a dyn Fn() -> Result<Option<Target>>,
    pub known: &'a KnownList,
    /// The modules to run first.
    pub likely_failures: &'a [String],
    /// The source files whose use by each module is recorded.
    pub watched_files: &'a BTreeSet<String>,
    /// Reuse no cached result.
    pub fresh: bool,
    pub fail_fast: bool,
}

/// Saves each module's result as it arrives, so that an interrupted run leaves partial results.
pub trait Journal {
    fn append_entry(&mut self, module: &str, result: &ModuleResult, log: &str) -> Result<()>;
}

impl Journal for RunDirectory {
    fn append_entry(&mut self, module: &str, result: &ModuleResult, log: &str) -> Result<()> {
        self.save_module_result(module, result, log)
    }
}

#[derive(Default)]
pub struct CollectedResults {
    pub comparisons: BTreeMap<String, Comparison>,
    /// The number of modules whose cached result was reused.
    pub reused_count: usize,
    /// For each module that ran, why no cached result was reused.
    pub run_reasons: BTreeMap<String, String>,
    /// The watched files that each traced module used.
    pub used_files: BTreeMap<String, BTreeSet<String>>,
    /// The number of parts that each module was split into.
    part_counts: BTreeMap<String, usize>,
}

impl ComparisonRun<'_> {
    pub fn compare_modules(
        &self,
        store: &Store,
        modules: &[String],
        journal: &mut dyn Journal,
    ) -> Result<(CollectedResults, Conclusion)> {
        let settings = &self.runner.settings;
        let context_key = settings.compute_context_key(self.patched, self.runner.confinement);
        let cache = ResultCache::new(store, &context_key, self.base.unwrap_or(self.patched))?;
        let mut pass = SuitePass::new(self, cache, journal);
        let mut candidates = Vec::new();
        let mut triaged_modules = BTreeSet::new();
        let mut remaining_modules = modules.to_vec();
        let mut is_breaker_enabled = true;
        loop {
            let has_stopped_early = pass.run_modules(&remaining_modules, is_breaker_enabled)?;
            let results = &mut pass.results;
            let mut new_candidates = Vec::new();
            for (module, comparison) in &results.comparisons {
                if triaged_modules.insert(module.clone()) {
                    new_candidates.extend(comparison.find_candidates(module, self.known, true));
                }
            }
            self.collect_evidence(&mut new_candidates, &results.part_counts, &mut pass.cache)?;
            candidates.extend(new_candidates);

            let is_unfiltered = settings.filter.is_empty();
            let mut conclusion = triage::create_conclusion(
                &results.comparisons,
                &candidates,
                self.known,
                is_unfiltered,
            );
            remaining_modules.retain(|module| {
                results.comparisons.get(module).is_none_or(|comparison| comparison.is_partial)
            });
            if !has_stopped_early
                || remaining_modules.is_empty()
                || conclusion.findings.iter().any(|finding| finding.verdict.is_blocking(false))
            {
                if !remaining_modules.is_empty() {
                    conclusion
                        .incomplete_reasons
                        .push(self.describe_early_stop(&remaining_modules));
                }
                pass.mark_preexisting_failures(&conclusion.findings)?;
                conclusion.incomplete_reasons.extend(pass.harness_fault);
                return Ok((pass.results, conclusion));
            }
            // The failures that stopped the pass were not confirmed, so the remaining modules run.
            is_breaker_enabled = false;
            results.comparisons.retain(|_, comparison| !comparison.is_partial);
            triaged_modules.retain(|module| !remaining_modules.contains(module));
            candidates.retain(|candidate| !remaining_modules.contains(&candidate.module));
        }
    }

    /// Runs the original tests and the retries that `candidates` need for a verdict.
    fn collect_evidence(
        &self,
        candidates: &mut Vec<CandidateFinding>,
        part_counts: &BTreeMap<String, usize>,
        cache: &mut ResultCache,
    ) -> Result<()> {
        let mut original_tests = None;
        if candidates.iter().any(test_edits::is_disabled_by_patch) {
            original_tests = (self.create_original_tests_target)()?;
        }
        let original_tests = original_tests.as_ref();
        if let Some(target) = original_tests {
            self.classify_test_edits(candidates, target)?;
        }
        self.retry_candidates(candidates, &mut RetryContext { part_counts, original_tests, cache })
    }

    fn describe_early_stop(&self, remaining_modules: &[String]) -> String {
        let reason = if self.fail_fast {
            "at the first regression"
        } else {
            "because nearly every module crashes or hangs"
        };
        let modules = format_truncated_list(remaining_modules);
        format!("the run ended early, {reason}; not finished: {modules}")
    }
}
