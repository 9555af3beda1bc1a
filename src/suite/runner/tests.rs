use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::{Duration, Instant};

use anyhow::{bail, ensure};
use tempfile::TempDir;

use super::*;
use crate::model::failure::FailureKind;
use crate::model::outcome::{ModuleResult, Outcome};
use crate::suite::scripted_executor::{
    ScriptedExecutor, create_failed_outcome, create_fake_target, create_module_result,
};

/// Limits only how long a broken test takes to fail.
const WAIT_TIMEOUT: Duration = Duration::from_secs(20);

struct Fixture {
    runner: Runner,
    target: Target,
    executor: ScriptedExecutor,
    _directory: TempDir,
}

impl Fixture {
    /// The module `sleep_bound` uses 1 second of CPU and sleeps for 23; all others are CPU-bound.
    fn new(core_count: usize, executor: ScriptedExecutor) -> Self {
        let directory = TempDir::new().unwrap();
        let store = Store::open_at(&directory.path().join("cache"), directory.path()).unwrap();
        let target = create_fake_target(directory.path(), "patched", &[]);
        let settings = Settings { cores: core_count, ..Settings::default() };
        let confinement = Confinement { isolated: false, traced: true };
        let mut runner =
            Runner::with_executor(&store, &target, settings, confinement, executor.clone());
        runner.durations.record_sample("sleep_bound", TimingSample::new(24.0, 1.0, 1.0, 1.0));
        Self { runner, target, executor, _directory: directory }
    }

    fn create_jobs(&self, modules: &[&str]) -> Vec<Job<'_>> {
        modules.iter().map(|module| Job::new(&self.target, *module, CaseSelection::All)).collect()
    }

    fn list_started_modules(&self) -> Vec<String> {
        self.executor.list_jobs().into_iter().map(|job| job.module).collect()
    }
}

fn create_passing_result() -> ModuleResult {
    create_module_result((0..20).map(|index| (format!("Class{index}.test_a"), Outcome::Passed)))
}

fn create_passing_executor() -> ScriptedExecutor {
    ScriptedExecutor::new(|_, _| Ok(create_passing_result()))
}

fn wait_until(condition: impl Fn() -> bool) -> Result<()> {
    let start_time = Instant::now();
    while !condition() {
        ensure!(start_time.elapsed() < WAIT_TIMEOUT, "timed out after {WAIT_TIMEOUT:?}");
        std::thread::sleep(Duration::from_millis(1));
    }
    Ok(())
}

#[test]
fn sleep_bound_job_overtakes_a_cpu_bound_job_that_does_not_fit() {
    let is_released = Arc::new(AtomicBool::new(false));
    let executor = ScriptedExecutor::new({
        let is_released = is_released.clone();
        move |job, _| {
            if job.module == "first" {
                wait_until(|| is_released.load(Ordering::SeqCst))?;
            }
            Ok(create_passing_result())
        }
    });
    let fixture = Fixture::new(1, executor);
    let jobs = fixture.create_jobs(&["first", "second", "sleep_bound"]);
    let mut finished_modules = Vec::new();
    let on_event = |event| {
        if let RunnerEvent::Finished { job, .. } = event {
            is_released.store(true, Ordering::SeqCst);
            finished_modules.push(job.module);
        }
        Ok(Reply::Continue(Vec::new()))
    };
    fixture.runner.run_jobs(jobs, SchedulingMode::Oversubscribed, on_event).unwrap();
    assert_eq!(finished_modules, ["sleep_bound", "first", "second"]);
}

#[test]
fn one_per_core_mode_runs_one_unsplit_untraced_job_on_each_core() {
    let started_count = AtomicUsize::new(0);
    let running_count = AtomicUsize::new(0);
    let executor = ScriptedExecutor::new(move |_, _| {
        ensure!(running_count.fetch_add(1, Ordering::SeqCst) < 2, "more than 2 jobs are running");
        started_count.fetch_add(1, Ordering::SeqCst);
        wait_until(|| started_count.load(Ordering::SeqCst) >= 2)?;
        // Gives a wrongly admitted third job time to start.
        std::thread::sleep(Duration::from_millis(20));
        running_count.fetch_sub(1, Ordering::SeqCst);
        Ok(create_passing_result())
    });
    let fixture = Fixture::new(2, executor);
    let finished =
        fixture.runner.run_one_per_core(fixture.create_jobs(&["sleep_bound"; 4])).unwrap();
    assert_eq!(finished.len(), 4);
    assert!(finished.iter().all(|(_, report)| report.part_count == 1 && report.trace.is_none()));
}

#[test]
fn sleep_bound_module_is_split_and_its_reports_are_merged() {
    let fixture = Fixture::new(2, create_passing_executor());
    let mut finished = Vec::new();
    let on_event = |event| {
        if let RunnerEvent::Finished { job, report } = event {
            finished.push((job, report));
        }
        Ok(Reply::Continue(Vec::new()))
    };
    let jobs = fixture.create_jobs(&["sleep_bound"]);
    fixture.runner.run_jobs(jobs, SchedulingMode::Oversubscribed, on_event).unwrap();

    let parts = fixture.executor.list_jobs();
    let mut selections: Vec<_> = parts.iter().map(|part| part.selection.clone()).collect();
    selections.sort();
    assert_eq!(selections, [0, 1, 2].map(|index| CaseSelection::Partition { index, count: 3 }));
    let [(job, report)] = &finished[..] else { panic!("{} jobs finished", finished.len()) };
    assert_eq!(job.selection, CaseSelection::All);
    assert_eq!(report.result, create_passing_result());
    assert_eq!(report.part_count, 3);
    assert_eq!(report.log, "sleep_bound\n".repeat(3));
    assert!(report.trace.is_some());
    assert!(parts.iter().all(|part| part.seed == report.seed));
}

#[test]
fn follow_up_jobs_run_in_order_before_queued_jobs() {
    let fixture = Fixture::new(1, create_passing_executor());
    let on_event = |event| match event {
        RunnerEvent::Finished { job, .. } if job.module == "first" => {
            Ok(Reply::Continue(fixture.create_jobs(&["follow_up_1", "follow_up_2"])))
        }
        _ => Ok(Reply::Continue(Vec::new())),
    };
    let jobs = fixture.create_jobs(&["first", "second"]);
    fixture.runner.run_jobs(jobs, SchedulingMode::OnePerCore, on_event).unwrap();
    assert_eq!(fixture.list_started_modules(), ["first", "follow_up_1", "follow_up_2", "second"]);
}

#[test]
fn stop_cancels_running_jobs_and_discards_queued_jobs() {
    let was_cancelled = Arc::new(AtomicBool::new(false));
    let executor = ScriptedExecutor::new({
        let was_cancelled = was_cancelled.clone();
        move |job, conditions| {
            if job.module == "blocked" {
                wait_until(|| conditions.cancelled.load(Ordering::SeqCst))?;
                was_cancelled.store(true, Ordering::SeqCst);
                bail!("cancelled");
            }
            Ok(create_module_result([("test_a", create_failed_outcome(FailureKind::Exception))]))
        }
    });
    let fixture = Fixture::new(2, executor);
    let mut failing_cases = Vec::new();
    let on_event = |event| {
        let (job, case) = match event {
            RunnerEvent::Failing { job, case, .. } => (job, case),
            RunnerEvent::Finished { .. } => bail!("a job finished"),
            RunnerEvent::Idle => return Ok(Reply::Continue(Vec::new())),
        };
        failing_cases.push((job.module, case));
        Ok(Reply::Stop)
    };
    let jobs = fixture.create_jobs(&["blocked", "failing", "queued"]);
    fixture.runner.run_jobs(jobs, SchedulingMode::OnePerCore, on_event).unwrap();

    assert_eq!(failing_cases, [("failing".to_owned(), Some("test_a".to_owned()))]);
    assert!(was_cancelled.load(Ordering::SeqCst));
    let mut started_modules = fixture.list_started_modules();
    started_modules.sort();
    assert_eq!(started_modules, ["blocked", "failing"]);
}

#[test]
fn executor_error_aborts_the_run() {
    let fixture = Fixture::new(1, ScriptedExecutor::new(|_, _| bail!("cannot spawn")));
    let result = fixture.runner.run_one_per_core(fixture.create_jobs(&["first", "second"]));
    assert_eq!(result.err().unwrap().to_string(), "cannot spawn");
    assert_eq!(fixture.list_started_modules(), ["first"]);
}
