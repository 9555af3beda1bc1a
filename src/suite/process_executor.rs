//! Executes jobs in a pool of worker processes. After a crash or a hang, the job's remaining
//! cases run in a new process.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::durations::TimingSample;
use super::executor::{Conditions, Executor, FailureCallback};
use super::harness_check;
use super::job::{Job, Report};
use super::schedule::OVERSUBSCRIPTION_FACTOR;
use super::transcript::{Termination, Transcript};
use super::worker::{RunRequest, Worker};
use crate::model::environment_change::describe_leaked_temp_files;
use crate::model::failure::FailureKind;
use crate::model::outcome::{ModuleResult, Outcome};

const MAX_CRASHES: usize = 8;
const MAX_HANGS: usize = 2;
/// Enough for a few workers for each seed on each of the baseline and patched builds.
const BASE_POOL_SIZE: usize = 16;
const MIN_STARTUP_TIMEOUT: Duration = Duration::from_secs(60);

/// The parameters that are fixed when a worker starts.
#[derive(PartialEq)]
struct WorkerKey {
    target_key: String,
    traced: bool,
    seed: u32,
}

#[derive(Default)]
pub struct ProcessExecutor {
    /// The least recently used worker is first.
    idle_workers: Mutex<Vec<(WorkerKey, Worker)>>,
}

impl Executor for ProcessExecutor {
    fn run_job(
        &self,
        job: &Job,
        conditions: &Conditions,
        on_failure: &FailureCallback,
    ) -> Result<Report> {
        let (mut report, mut is_complete) =
            self.run_attempt(job, conditions, &ModuleResult::default(), on_failure)?;
        let mut attempt_count = 1;
        let mut previous_finished_count = 0;
        loop {
            let finished_count = count_finished_cases(&report.result);
            let hang_count = report
                .result
                .iter_outcomes()
                .filter(|(_, outcome)| outcome.has_failure_kind(FailureKind::Hang))
                .count();
            if is_complete
                || finished_count == previous_finished_count
                || attempt_count > MAX_CRASHES
                || hang_count >= MAX_HANGS
            {
                return Ok(report);
            }
            let next_report;
            (next_report, is_complete) =
                self.run_attempt(job, conditions, &report.result, on_failure)?;
            report.merge_report(next_report);
            attempt_count += 1;
            previous_finished_count = finished_count;
        }
    }
}

impl ProcessExecutor {
    /// Runs the cases of `job` that have no outcome in `previous_result`.
    /// Returns the report, and whether regrtest ran to completion.
    fn run_attempt(
        &self,
        job: &Job,
        conditions: &Conditions,
        previous_result: &ModuleResult,
        on_failure: &FailureCallback,
    ) -> Result<(Report, bool)> {
        let Conditions { settings, confinement, seed, niceness, idle_timeout, cancelled } =
            *conditions;
        let worker_key =
            WorkerKey { target_key: job.target.key.clone(), traced: confinement.traced, seed };
        let startup_timeout = settings.timeout.unwrap_or_default().max(MIN_STARTUP_TIMEOUT);
        let startup_result = match self.take_idle_worker(&worker_key) {
            Some(worker) => Ok(worker),
            None => Worker::spawn(job.target, confinement, seed, startup_timeout, cancelled)?,
        };
        let mut worker = match startup_result {
            Ok(worker) => worker,
            Err(failure) => {
                on_failure(None, failure.clone());
                let result = ModuleResult::from_module_outcome(Outcome::Failed(vec![failure]));
                return Ok((Report { result, seed, ..Report::default() }, false));
            }
        };

        let is_selected = |case: &str| {
            job.selection.contains_case(case)
                && previous_result.cases.get(case).is_none_or(|outcome| *outcome == Outcome::NotRun)
        };
        let request = RunRequest {
            args: settings.build_regrtest_args(&job.module, seed),
            is_harness_check: job.module == harness_check::MODULE,
            niceness,
            idle_timeout,
            is_selected: &is_selected,
            cancelled,
        };
        let mut transcript = Transcript::new(settings);
        let start_time = Instant::now();
        let output = worker.run_module(&request, &mut transcript, on_failure)?;
        let timing_sample = TimingSample::new(
            start_time.elapsed().as_secs_f64(),
            output.cpu_seconds,
            output.contention_factor.unwrap_or(OVERSUBSCRIPTION_FACTOR),
            output.max_event_gap_seconds,
        );
        let is_complete = transcript.is_complete();
        let mut result = transcript.into_result(output.termination, &output.log);

        // A failing case may exit before it removes its temporary files.
        let checks_temp_files = is_complete
            && job.target.fails_on_leaked_temp_files
            && result.list_failing_cases().is_empty();
        if checks_temp_files && !output.leaked_temp_files.is_empty() {
            let failures = describe_leaked_temp_files(&output.leaked_temp_files);
            result.module.merge_outcome(Outcome::Failed(failures));
        }
        // A worker that is not returned to the pool is dropped, which kills any process that the
        // module left running.
        if is_complete
            && matches!(output.termination, Termination::Exited(0..))
            && worker.reset_directories().is_ok()
        {
            self.release_worker(worker_key, worker, settings.cores);
        }
        let is_module_failure_or_fatal = |(case, outcome): &(Option<&str>, &Outcome)| {
            outcome.is_failure() && (case.is_none() || outcome.is_crash_or_hang())
        };
        if let Some((case, outcome)) = result.iter_outcomes().find(is_module_failure_or_fatal) {
            on_failure(case.map(str::to_owned), outcome.get_failures()[0].clone());
        }
        let report = Report {
            result,
            timing: timing_sample,
            part_count: 1,
            seed,
            trace: output.trace,
            log: output.log,
        };
        Ok((report, is_complete))
    }

    fn take_idle_worker(&self, key: &WorkerKey) -> Option<Worker> {
        let mut idle_workers = self.idle_workers.lock().ok()?;
        let index = idle_workers.iter().position(|(idle_key, _)| idle_key == key)?;
        Some(idle_workers.remove(index).1)
    }

    fn release_worker(&self, key: WorkerKey, worker: Worker, core_count: usize) {
        let Ok(mut idle_workers) = self.idle_workers.lock() else { return };
        idle_workers.push((key, worker));
        if idle_workers.len() > BASE_POOL_SIZE + 2 * core_count {
            let evicted = idle_workers.remove(0);
            // Dropping a worker waits for its processes, so the lock is released first.
            drop(idle_workers);
            drop(evicted);
        }
    }
}

fn count_finished_cases(result: &ModuleResult) -> usize {
    let outcomes = result.cases.values();
    outcomes.filter(|outcome| !matches!(outcome, Outcome::NotRun | Outcome::Excluded)).count()
}
