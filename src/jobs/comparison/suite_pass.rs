//! One pass over the modules on the patched build. As each module finishes, the baseline jobs
//! that its result requires are scheduled.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;

use super::circuit_breaker::CircuitBreaker;
use super::{CollectedResults, ComparisonRun, Journal};
use crate::model::case_selection::CaseSelection;
use crate::model::event::Stage;
use crate::model::failure::Failure;
use crate::model::finding::{Comparison, Finding, Verdict};
use crate::model::outcome::{ModuleResult, Outcome};
use crate::model::{event, test_id};
use crate::results::baseline::Baseline;
use crate::results::{Dependencies, EarlierFailures, ResultCache};
use crate::suite::durations::TimingSample;
use crate::suite::job::{Job, Report};
use crate::suite::runner::{Reply, RunnerEvent};
use crate::suite::schedule::SchedulingMode;
use crate::suite::{Target, harness_check, modules};
use crate::triage::CandidateFinding;

/// Failures beyond these limits get no status line, and appear only in the report.
const MAX_ANNOUNCED_PER_MODULE: usize = 2;
const MAX_ANNOUNCED_TOTAL: usize = 30;

/// Returns the cache name of a module's baseline. Its full results are cached as `module`.
fn format_baseline_name(module: &str) -> String {
    format!("{module}@baseline")
}

/// A module's result on the patched build, from the cache.
enum ReusedResult {
    /// Its failing cases, if any, have to run again.
    Patched(ModuleResult),
    /// It has failures that a baseline has had too, and the patch does not reach the module.
    Preexisting(ModuleResult),
}

/// The state that accumulates over the passes of one comparison run.
pub(super) struct SuitePass<'t, 'j> {
    run: &'t ComparisonRun<'t>,
    journal: &'j mut dyn Journal,
    pub cache: ResultCache<'t>,
    pub results: CollectedResults,
    /// Set if the harness check failed, which invalidates the patched build's passing results.
    pub harness_fault: Option<String>,
    baselines: BTreeMap<String, Baseline>,
    /// Cached results whose passes are reused while their failing cases rerun.
    pending_rechecks: BTreeMap<String, ModuleResult>,
    timing_samples: Vec<(String, TimingSample)>,
    /// The module and case of each failure that has had a status line.
    announced_failures: BTreeSet<(String, Option<String>)>,
}

impl<'t, 'j> SuitePass<'t, 'j> {
    pub fn new(
        run: &'t ComparisonRun<'t>,
        cache: ResultCache<'t>,
        journal: &'j mut dyn Journal,
    ) -> Self {
        Self {
            run,
            journal,
            cache,
            results: CollectedResults::default(),
            harness_fault: None,
            baselines: BTreeMap::new(),
            pending_rechecks: BTreeMap::new(),
            timing_samples: Vec::new(),
            announced_failures: BTreeSet::new(),
        }
    }

    /// Returns whether the pass stopped early, because of the circuit breaker or `--fail-fast`.
    pub fn run_modules(&mut self, modules: &[String], is_breaker_enabled: bool) -> Result<bool> {
        let run = self.run;
        let (mut jobs, baseline_jobs) = self.plan_jobs(modules)?;
        let get_weight =
            |module: &str| (run.runner.durations.get_cost(module).cpu_seconds * 100.0) as u64 + 1;
        let stage = Stage::new("test", jobs.iter().map(|job| get_weight(&job.module)).sum());
        jobs.extend(baseline_jobs);
        // The harness check's result is cached only if it found no fault.
        if run.fresh || self.cache.find_result(run.patched, harness_check::MODULE).is_err() {
            let index = jobs.len().min(1);
            jobs.insert(index, Job::new(run.patched, harness_check::MODULE, CaseSelection::All));
        }

        let mut breaker = CircuitBreaker::default();
        let mut should_stop = false;
        run.runner.run_jobs(jobs, SchedulingMode::Oversubscribed, |event| {
            let mut next_job = None;
            match event {
                RunnerEvent::Idle => {}
                RunnerEvent::Failing { job, case, failure } => {
                    if job.module != harness_check::MODULE && job.target.key == run.patched.key {
                        self.announce_failure(&job.module, &case, &failure);
                        breaker.record_failure(&job.module, case, failure);
                    }
                }
                RunnerEvent::Finished { job, report } if job.module == harness_check::MODULE => {
                    self.check_harness(&report)?;
                }
                RunnerEvent::Finished { job, report } => {
                    if job.target.key == run.patched.key {
                        breaker.record_finished_module(&job.module);
                        stage.set_message(&job.module);
                        stage.advance(get_weight(&job.module));
                    }
                    next_job = self.handle_report(&job, report)?;
                    should_stop |= run.fail_fast
                        && next_job.is_none()
                        && self.has_possible_regression(&job.module);
                }
            }
            should_stop |= is_breaker_enabled && breaker.is_tripped();
            Ok(if should_stop { Reply::Stop } else { Reply::Continue(Vec::from_iter(next_job)) })
        })?;
        run.runner.record_durations(self.timing_samples.drain(..))?;
        if should_stop {
            self.complete_baselines(breaker)?;
        }
        Ok(should_stop)
    }

    /// Reuses the cached results of `modules` where possible. Returns the patched build's jobs in
    /// priority order, and the baseline jobs that the reused results require.
    fn plan_jobs(&mut self, modules: &[String]) -> Result<(Vec<Job<'t>>, Vec<Job<'t>>)> {
        let run = self.run;
        let mut patched_jobs = Vec::new();
        let mut baseline_jobs = Vec::new();
        for module in modules {
            let earlier_failures = if run.fresh {
                EarlierFailures::default()
            } else {
                self.cache.find_failures(run.patched, module)
            };
            let (selection, reason) = match self.find_reusable_result(module, &earlier_failures) {
                Ok(ReusedResult::Preexisting(result)) => {
                    self.results.reused_count += 1;
                    self.journal.append_entry(module, &result, "")?;
                    let comparison = Comparison {
                        base: Some(result.clone()),
                        baseline_full_result: Some(result.clone()),
                        patched: result,
                        ..Comparison::default()
                    };
                    self.results.comparisons.insert(module.clone(), comparison);
                    continue;
                }
                Ok(ReusedResult::Patched(result)) if result.list_failing_cases().is_empty() => {
                    if result.module != Outcome::Absent {
                        self.results.reused_count += 1;
                    }
                    self.journal.append_entry(module, &result, "")?;
                    let comparison = Comparison { patched: result, ..Comparison::default() };
                    baseline_jobs.extend(self.add_comparison(module, comparison));
                    continue;
                }
                Ok(ReusedResult::Patched(result)) => {
                    let selection = CaseSelection::Only(result.list_failing_cases());
                    self.pending_rechecks.insert(module.clone(), result);
                    (selection, "some of its cases failed; only those ran again".to_owned())
                }
                Err(reason) => (CaseSelection::All, reason),
            };
            self.results.run_reasons.insert(module.clone(), reason);
            let seed = earlier_failures.get_seed();
            patched_jobs.push(Job { seed, ..Job::new(run.patched, module, selection) });
        }
        run.runner.sort_longest_first(&mut patched_jobs);
        // Likely failures run first. So do rechecks, because a full module run may have to follow.
        patched_jobs.sort_by_key(|job| {
            job.selection == CaseSelection::All
                && !run.likely_failures.iter().any(|name| test_id::is_in_package(&job.module, name))
        });
        Ok((patched_jobs, baseline_jobs))
    }

    fn check_harness(&mut self, report: &Report) -> Result<()> {
        let refleak = self.run.runner.settings.refleak;
        self.harness_fault = harness_check::find_harness_fault(&report.result, refleak);
        if self.harness_fault.is_none() {
            self.cache.store_result(self.run.patched, harness_check::MODULE, report)?;
        }
        Ok(())
    }

    /// After an early stop, runs the baseline jobs still needed for each module that has finished,
    /// crashed or hung.
    fn complete_baselines(&mut self, breaker: CircuitBreaker) -> Result<()> {
        for (module, patched) in breaker.fatal_results {
            if !self.results.comparisons.contains_key(&module) {
                let comparison = Comparison { patched, is_partial: true, ..Comparison::default() };
                self.add_comparison(&module, comparison);
            }
        }
        let modules: Vec<_> = self.results.comparisons.keys().cloned().collect();
        let jobs = modules.iter().filter_map(|module| self.get_next_baseline_job(module)).collect();
        self.run.runner.run_jobs(jobs, SchedulingMode::Oversubscribed, |event| match event {
            RunnerEvent::Finished { job, report } => {
                Ok(Reply::Continue(Vec::from_iter(self.handle_report(&job, report)?)))
            }
            RunnerEvent::Failing { .. } | RunnerEvent::Idle => Ok(Reply::Continue(Vec::new())),
        })
    }

    /// Returns a result for `module` on the patched build, or the reason why it has to run in full.
    fn find_reusable_result(
        &mut self,
        module: &str,
        earlier_failures: &EarlierFailures,
    ) -> Result<ReusedResult, String> {
        if !modules::has_module(self.run.patched, module) {
            return Ok(ReusedResult::Patched(ModuleResult::from_module_outcome(Outcome::Absent)));
        }
        if self.run.fresh {
            return Err("--fresh was given".to_owned());
        }
        if !self.run.runner.confinement.traced {
            return Err("dependencies cannot be recorded here".to_owned());
        }
        let hit = self.cache.find_result(self.run.patched, module)?;
        if let Some(case) = earlier_failures.find_contradiction(&hit.value.result) {
            let subject = case.unwrap_or("it");
            return Err(format!("{subject} failed in an earlier run of the same code"));
        }
        let is_preexisting =
            self.run.base.is_some_and(|base| self.cache.is_preexisting(&hit, base, module));
        self.record_used_files(module, hit.dependencies);
        let result = hit.value.result;
        Ok(if is_preexisting {
            ReusedResult::Preexisting(result)
        } else {
            ReusedResult::Patched(result)
        })
    }

    /// Marks the cached result of each module in which `findings` show every failure unpatched too.
    pub fn mark_preexisting_failures(&mut self, findings: &[Finding]) -> Result<()> {
        let preexisting_cases: BTreeSet<_> = findings
            .iter()
            .filter(|finding| finding.verdict == Verdict::Preexisting)
            .map(|finding| (&finding.module, finding.case.as_deref()))
            .collect();
        for module in BTreeSet::from_iter(preexisting_cases.iter().map(|(module, _)| *module)) {
            let result = &self.results.comparisons[module].patched;
            let mut failures = result.iter_outcomes().filter(|(_, outcome)| outcome.is_failure());
            if failures.all(|(case, _)| preexisting_cases.contains(&(module, case))) {
                self.cache.mark_preexisting(self.run.patched, module, result)?;
            }
        }
        Ok(())
    }

    /// Caches and records the `report` of a finished job. Returns the module's next job, if any.
    fn handle_report(&mut self, job: &Job, report: Report) -> Result<Option<Job<'t>>> {
        if job.selection == CaseSelection::All {
            self.cache.store_result(job.target, &job.module, &report)?;
        }
        self.cache.record_failures(job.target, &job.module, &report)?;
        let dependencies = self.cache.list_dependencies(job.target, &report);
        let result = report.result;
        if job.target.key != self.run.patched.key {
            return self.add_baseline_result(job, result, dependencies);
        }
        let patched = if let Some(cached_result) = self.pending_rechecks.remove(&job.module) {
            let Some(rechecked_result) = cached_result.replace_failures(&result) else {
                let reason = "its earlier failures did not all reproduce in isolation";
                self.results.run_reasons.insert(job.module.clone(), reason.to_owned());
                let full_job = Job::new(self.run.patched, &job.module, CaseSelection::All);
                return Ok(Some(Job { seed: job.seed, ..full_job }));
            };
            rechecked_result
        } else {
            if let Some(dependencies) = dependencies {
                self.record_used_files(&job.module, dependencies);
            }
            self.results.part_counts.insert(job.module.clone(), report.part_count);
            if result.is_loaded()
                && !result.iter_outcomes().any(|(_, outcome)| outcome.is_crash_or_hang())
            {
                self.timing_samples.push((job.module.clone(), report.timing));
            }
            result
        };
        self.journal.append_entry(&job.module, &patched, &report.log)?;
        let comparison = Comparison { patched, seed: Some(report.seed), ..Comparison::default() };
        Ok(self.add_comparison(&job.module, comparison))
    }

    /// Caches the module's baseline with `dependencies`, and returns its next job, if any.
    fn add_baseline_result(
        &mut self,
        job: &Job,
        result: ModuleResult,
        dependencies: Option<Dependencies>,
    ) -> Result<Option<Job<'t>>> {
        let baseline = self.baselines.entry(job.module.clone()).or_default();
        baseline.add_result(&job.selection, result);
        baseline.is_untraced |= dependencies.is_none();
        baseline.dependencies.merge_dependencies(dependencies.unwrap_or_default());
        if !baseline.is_untraced {
            let cacheable = baseline.clone().into_cacheable();
            let name = format_baseline_name(&job.module);
            self.cache.store_value(job.target, &name, &cacheable.dependencies, &cacheable)?;
        }
        Ok(self.get_next_baseline_job(&job.module))
    }

    fn record_used_files(&mut self, module: &str, mut dependencies: Dependencies) {
        dependencies.paths.retain(|path| self.run.watched_files.contains(path));
        self.results.used_files.insert(module.to_owned(), dependencies.paths);
    }

    /// Records the patched result in `comparison`. Returns the module's first baseline job, if any.
    fn add_comparison(&mut self, module: &str, comparison: Comparison) -> Option<Job<'t>> {
        self.results.comparisons.insert(module.to_owned(), comparison);
        let base = self.run.base?;
        let baseline = if !modules::has_module(base, module) {
            Baseline::from_full_result(ModuleResult::from_module_outcome(Outcome::Absent))
        } else if self.run.fresh {
            Baseline::default()
        } else {
            self.find_cached_baseline(base, module).unwrap_or_default()
        };
        self.baselines.insert(module.to_owned(), baseline);
        self.get_next_baseline_job(module)
    }

    fn find_cached_baseline(&mut self, base: &Target, module: &str) -> Option<Baseline> {
        // A patched result that depends on no patched file is also valid for the baseline. The
        // lookup always happens, because it marks the record as used and so prevents its eviction.
        let full_result = self.cache.find_result(base, module).ok();
        let cached_baseline = self.cache.load_value(base, &format_baseline_name(module)).ok();
        let cached_baseline = cached_baseline.map(|hit| (hit.value, hit.dependencies));
        let (mut baseline, dependencies) = cached_baseline.or_else(|| {
            let hit = full_result?;
            Some((Baseline::from_full_result(hit.value.result).into_cacheable(), hit.dependencies))
        })?;
        baseline.dependencies = dependencies;
        Some(baseline)
    }

    /// If `module` needs no further baseline job, copies its baseline into its comparison.
    fn get_next_baseline_job(&mut self, module: &str) -> Option<Job<'t>> {
        let comparison = self.results.comparisons.get_mut(module)?;
        let baseline = self.baselines.get(module)?;
        let mut patched = comparison.patched.clone();
        for (case, outcome) in
            patched.iter_outcomes_mut().filter(|(_, outcome)| outcome.is_failure())
        {
            if self.run.known.match_outcome(module, case, outcome).is_fully_known {
                *outcome = Outcome::Excluded;
            }
        }
        let Some(selection) = baseline.get_next_selection(&patched, comparison.is_partial) else {
            comparison.base = baseline.selected_result.clone();
            comparison.baseline_full_result = baseline.full_result.clone();
            return None;
        };
        Some(Job { seed: comparison.seed, ..Job::new(self.run.base?, module, selection) })
    }

    fn has_possible_regression(&self, module: &str) -> bool {
        let candidates =
            self.results.comparisons[module].find_candidates(module, self.run.known, true);
        candidates.iter().any(CandidateFinding::may_be_regression)
    }

    fn announce_failure(&mut self, module: &str, case: &Option<String>, failure: &Failure) {
        let outcome = Outcome::Failed(vec![failure.clone()]);
        let is_known =
            self.run.known.match_outcome(module, case.as_deref(), &outcome).is_fully_known;
        let count_in_module =
            self.announced_failures.iter().filter(|(name, _)| name == module).count();
        if !is_known
            && count_in_module < MAX_ANNOUNCED_PER_MODULE
            && self.announced_failures.len() < MAX_ANNOUNCED_TOTAL
            && self.announced_failures.insert((module.to_owned(), case.clone()))
        {
            let name = case.as_deref().unwrap_or(module);
            event::emit_status(format!("failing: {name}: {}", failure.format_summary()));
        }
    }
}
