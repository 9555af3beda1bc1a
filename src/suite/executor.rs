//! The interface between the runner, which schedules jobs, and the code that executes them.

use std::sync::atomic::AtomicBool;
use std::time::Duration;

use anyhow::Result;

use super::Settings;
use super::job::{Job, Report};
use crate::model::failure::Failure;
use crate::sys::process::supervisor::Confinement;

/// The parameters that the runner chooses for one job.
pub struct Conditions<'a> {
    pub settings: &'a Settings,
    pub confinement: Confinement,
    /// The seed of `hash()` and `random`.
    pub seed: u32,
    pub niceness: i32,
    /// The job counts as hung if no case starts or ends for this long.
    pub idle_timeout: Duration,
    /// Set when the run stops. The executor must then return promptly; its result is discarded.
    pub cancelled: &'a AtomicBool,
}

/// Receives a failure with the name of its case, which is `None` for a module-level failure.
pub type FailureCallback<'a> = dyn Fn(Option<String>, Failure) + 'a;

/// The runner calls an executor concurrently, from one thread for each running job.
pub trait Executor: Send + Sync {
    /// Runs `job` to completion, and calls `on_failure` for each failure as it happens.
    ///
    /// Test failures, crashes and hangs are outcomes in the report. `Err` aborts the entire run.
    fn run_job(
        &self,
        job: &Job,
        conditions: &Conditions,
        on_failure: &FailureCallback,
    ) -> Result<Report>;
}
