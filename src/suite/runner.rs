//! Runs jobs concurrently, and notifies the caller of each failure and each finished job.

use std::borrow::Cow;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc;

use anyhow::Result;

use super::durations::{Cost, Durations, TimingSample};
use super::executor::{Conditions, Executor};
use super::idle_monitor::{IdleMonitor, POLL_INTERVAL};
use super::job::{Job, Report};
use super::process_executor::ProcessExecutor;
use super::queue::{JobPart, JobQueue};
use super::schedule::SchedulingMode;
use super::{Settings, Target, harness_check, schedule};
use crate::model::case_selection::{CaseFilter, CaseSelection};
use crate::model::failure::Failure;
use crate::store::Store;
use crate::sys::process::can_confine;
use crate::sys::process::supervisor::Confinement;

pub enum RunnerEvent<'t> {
    Failing {
        job: Job<'t>,
        case: Option<String>,
        failure: Failure,
    },
    Finished {
        job: Job<'t>,
        report: Report,
    },
    /// Nothing has happened for one poll interval.
    Idle,
}

pub enum Reply<'t> {
    /// Continue, and run these follow-up jobs ahead of the queued ones.
    Continue(Vec<Job<'t>>),
    /// Cancel the running jobs, and start no more.
    Stop,
}

pub struct Runner {
    pub settings: Settings,
    /// The confinement that `settings` request and this machine supports.
    pub confinement: Confinement,
    pub durations: Durations,
    executor: Box<dyn Executor>,
    /// Modules are distributed over several seeds, so that a seed-dependent bug appears in some.
    /// A worker's seed is fixed when it starts, so a seed for each module would prevent its reuse.
    seeds: [u32; 4],
}

/// Returns a random value for `PYTHONHASHSEED`, excluding 0, which disables randomization.
pub fn generate_seed() -> u32 {
    fastrand::u32(1..)
}

/// A message from a job's thread to the scheduling loop.
enum Message<'t> {
    Event(RunnerEvent<'t>),
    PartFinished(JobPart<'t>, Result<Report>),
}

impl Runner {
    /// Creates a runner that executes jobs in worker processes.
    pub fn new(store: &Store, target: &Target, settings: Settings) -> Result<Self> {
        let isolated = !settings.needs_network()
            && can_confine(Confinement { isolated: true, traced: false })?;
        let traced = settings.traced && can_confine(Confinement { isolated, traced: true })?;
        let confinement = Confinement { isolated, traced };
        Ok(Self::with_executor(store, target, settings, confinement, ProcessExecutor::default()))
    }

    /// `confinement` is what `executor` supports.
    pub fn with_executor(
        store: &Store,
        target: &Target,
        settings: Settings,
        confinement: Confinement,
        executor: impl Executor + 'static,
    ) -> Self {
        Self {
            settings,
            confinement,
            durations: Durations::load(store, target),
            executor: Box::new(executor),
            seeds: std::array::from_fn(|_| generate_seed()),
        }
    }

    /// Starts `jobs` in order, skipping over those that do not yet fit in the free CPU capacity.
    pub fn run_jobs<'t>(
        &self,
        jobs: Vec<Job<'t>>,
        mode: SchedulingMode,
        mut on_event: impl FnMut(RunnerEvent<'t>) -> Result<Reply<'t>>,
    ) -> Result<()> {
        let core_count = self.settings.cores;
        let cpu_seconds: f64 = jobs.iter().map(|job| self.estimate_cost(job).cpu_seconds).sum();
        let cpu_seconds_per_core = cpu_seconds / core_count as f64;
        let mut queue = JobQueue::default();
        self.prepend_jobs(&mut queue, jobs, mode, cpu_seconds_per_core);
        let mut running_costs = Vec::new();
        let mut idle_monitor = IdleMonitor::new(core_count);
        let cancelled = &AtomicBool::new(false);
        let (sender, receiver) = mpsc::channel();

        std::thread::scope(|scope| {
            let mut run_event_loop = || loop {
                while let Some(index) = schedule::find_next_job(
                    queue.iter_costs(),
                    &running_costs,
                    core_count,
                    mode,
                    idle_monitor.poll_idle_cores(),
                ) {
                    let part = queue.remove_part(index);
                    running_costs.push(part.cost);
                    let sender = sender.clone();
                    scope.spawn(move || self.run_part(part, mode, cancelled, &sender));
                }
                if running_costs.is_empty() {
                    return Ok(());
                }
                let message = receiver.recv_timeout(POLL_INTERVAL);
                let event = match message.unwrap_or(Message::Event(RunnerEvent::Idle)) {
                    Message::Event(event) => event,
                    Message::PartFinished(part, report) => {
                        let index = running_costs.iter().position(|cost| *cost == part.cost);
                        running_costs.remove(index.expect("a finished part must be running"));
                        let Some((job, report)) = queue.finish_part(part.job_id, report?) else {
                            continue;
                        };
                        RunnerEvent::Finished { job, report }
                    }
                };
                match on_event(event)? {
                    Reply::Stop => return Ok(()),
                    Reply::Continue(follow_up_jobs) => {
                        self.prepend_jobs(&mut queue, follow_up_jobs, mode, cpu_seconds_per_core);
                    }
                }
            };
            let result = run_event_loop();
            cancelled.store(true, Ordering::Relaxed);
            result
        })
    }

    /// Runs `jobs` in [`SchedulingMode::OnePerCore`], and returns each with its report.
    pub fn run_one_per_core<'t>(&self, jobs: Vec<Job<'t>>) -> Result<Vec<(Job<'t>, Report)>> {
        let mut finished_jobs = Vec::new();
        self.run_jobs(jobs, SchedulingMode::OnePerCore, |event| {
            if let RunnerEvent::Finished { job, report } = event {
                finished_jobs.push((job, report));
            }
            Ok(Reply::Continue(Vec::new()))
        })?;
        Ok(finished_jobs)
    }

    /// Saves the timings of full module runs, for the schedule and the timeouts of later runs.
    pub fn record_durations(
        &self,
        samples: impl Iterator<Item = (String, TimingSample)>,
    ) -> Result<()> {
        if !self.settings.has_representative_durations() {
            return Ok(());
        }
        let mut durations = self.durations.clone();
        for (module, sample) in samples {
            durations.record_sample(&module, sample);
        }
        durations.save()
    }

    /// Sorts by descending wall time, so that no long module runs alone at the end.
    pub fn sort_longest_first(&self, jobs: &mut [Job]) {
        let get_seconds = |job: &Job| self.estimate_cost(job).get_wall_seconds();
        jobs.sort_by(|left, right| get_seconds(right).total_cmp(&get_seconds(left)));
    }

    /// Queues `jobs`, in their order, ahead of the jobs already in `queue`.
    fn prepend_jobs<'t>(
        &self,
        queue: &mut JobQueue<'t>,
        jobs: Vec<Job<'t>>,
        mode: SchedulingMode,
        cpu_seconds_per_core: f64,
    ) {
        for job in jobs.into_iter().rev() {
            let cost = self.estimate_cost(&job);
            let is_splittable = job.selection == CaseSelection::All
                && mode == SchedulingMode::Oversubscribed
                && self.settings.filter.is_empty();
            let part_count = if is_splittable {
                schedule::compute_part_count(cost, cpu_seconds_per_core)
            } else {
                1
            };
            queue.prepend_job(job, cost, part_count);
        }
    }

    /// A module has the same default seed on the baseline and patched builds.
    fn get_seed(&self, job: &Job) -> u32 {
        let module_hash: usize = job.module.bytes().map(usize::from).sum();
        self.settings.seed.or(job.seed).unwrap_or(self.seeds[module_hash % self.seeds.len()])
    }

    fn estimate_cost(&self, job: &Job) -> Cost {
        if job.module == harness_check::MODULE {
            return Cost::new(0.5, 0.0, 1.0);
        }
        let module_cost = self.durations.get_cost(&job.module);
        match job.selection {
            CaseSelection::All | CaseSelection::Partition { .. } => module_cost,
            // A few cases cost little more than importing the module.
            CaseSelection::Only(_) | CaseSelection::Except(_) => {
                Cost { cpu_seconds: 0.2, sleep_seconds: 0.0, ..module_cost }
            }
        }
    }

    fn run_part<'t>(
        &self,
        part: JobPart<'t>,
        mode: SchedulingMode,
        cancelled: &AtomicBool,
        sender: &mpsc::Sender<Message<'t>>,
    ) {
        let mut settings = Cow::Borrowed(&self.settings);
        if part.job.module == harness_check::MODULE {
            let unfiltered_settings = settings.to_mut();
            unfiltered_settings.filter = CaseFilter::default();
            unfiltered_settings.forbidden.clear();
        }
        let idle_timeout = settings.timeout.unwrap_or_else(|| {
            schedule::compute_idle_timeout(part.cost, mode)
                .mul_f64(settings.get_timeout_factor())
                .max(part.job.target.min_idle_timeout)
        });
        let conditions = Conditions {
            settings: &settings,
            seed: self.get_seed(&part.job),
            confinement: Confinement {
                traced: self.confinement.traced && mode == SchedulingMode::Oversubscribed,
                ..self.confinement
            },
            niceness: schedule::compute_niceness(part.cost, mode),
            idle_timeout,
            cancelled,
        };
        let on_failure = |case, failure| {
            let job = Job::new(part.job.target, &part.job.module, CaseSelection::All);
            _ = sender.send(Message::Event(RunnerEvent::Failing { job, case, failure }));
        };
        let report = self.executor.run_job(&part.job, &conditions, &on_failure);
        _ = sender.send(Message::PartFinished(part, report));
    }
}

#[cfg(test)]
mod tests;
