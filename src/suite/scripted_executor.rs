//! An executor and fake builds for unit tests, which run no interpreter.

use std::fs;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;

use super::Target;
use super::durations::TimingSample;
use super::executor::{Conditions, Executor, FailureCallback};
use super::job::{Job, Report};
use crate::model::case_selection::CaseSelection;
use crate::model::failure::{Failure, FailureKind};
use crate::model::outcome::{ModuleResult, Outcome};
use crate::sys::platform::Trace;
use crate::sys::process::environment::Environment;

/// A job that the runner passed to a [`ScriptedExecutor`].
#[derive(Clone, Debug)]
pub struct RecordedJob {
    pub target_key: String,
    pub module: String,
    pub selection: CaseSelection,
    pub seed: u32,
}

type Script = dyn Fn(&Job, &Conditions) -> Result<ModuleResult> + Send + Sync;

/// Gets each module's result from a script, and marks the cases outside the job's selection as
/// not run. A traced job of `test_NAME` depends on `Lib/test/test_NAME.py` and `Lib/NAME.py`.
/// Clones share the record of jobs.
#[derive(Clone)]
pub struct ScriptedExecutor {
    script: Arc<Script>,
    recorded_jobs: Arc<Mutex<Vec<RecordedJob>>>,
}

impl ScriptedExecutor {
    pub fn new(
        script: impl Fn(&Job, &Conditions) -> Result<ModuleResult> + Send + Sync + 'static,
    ) -> Self {
        Self { script: Arc::new(script), recorded_jobs: Arc::default() }
    }

    /// Lists the jobs in the order in which they started.
    pub fn list_jobs(&self) -> Vec<RecordedJob> {
        self.recorded_jobs.lock().unwrap().clone()
    }
}

impl Executor for ScriptedExecutor {
    fn run_job(
        &self,
        job: &Job,
        conditions: &Conditions,
        on_failure: &FailureCallback,
    ) -> Result<Report> {
        self.recorded_jobs.lock().unwrap().push(RecordedJob {
            target_key: job.target.key.clone(),
            module: job.module.clone(),
            selection: job.selection.clone(),
            seed: conditions.seed,
        });
        let mut result = (self.script)(job, conditions)?;
        for (case, outcome) in result.iter_outcomes_mut() {
            if case.is_some_and(|case| !job.selection.contains_case(case)) {
                *outcome = Outcome::NotRun;
            } else if let Some(failure) = outcome.get_failures().first() {
                on_failure(case.map(str::to_owned), failure.clone());
            }
        }
        Ok(Report {
            result,
            timing: TimingSample::new(0.1, 0.1, 1.0, 0.1),
            part_count: 1,
            seed: conditions.seed,
            trace: conditions.confinement.traced.then(|| create_trace(job)),
            log: format!("{}\n", job.module),
        })
    }
}

fn create_trace(job: &Job) -> Trace {
    let library = job.module.trim_start_matches("test_");
    let files = [format!("Lib/test/{}.py", job.module), format!("Lib/{library}.py")];
    Trace {
        accessed_paths: files.map(|file| job.target.root.join(file)).into(),
        ..Trace::default()
    }
}

/// Creates the build tree of `key` in `directory`, with `files` as pairs of a path and its content.
pub fn create_fake_target(directory: &Path, key: &str, files: &[(&str, &str)]) -> Target {
    let root = directory.join(key).join("tree");
    for (path, content) in files {
        let file = root.join(path);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, content).unwrap();
    }
    Target {
        key: key.to_owned(),
        python: root.join("python"),
        root,
        metadata_directory: None,
        version: "3.13.5".parse().unwrap(),
        environment: Environment::from_allowlist(),
        build_variant: "release".to_owned(),
        slowdown: 1.0,
        min_idle_timeout: Duration::ZERO,
        fails_on_leaked_temp_files: false,
    }
}

/// Creates the result of a module that has no module-level failure.
pub fn create_module_result(
    cases: impl IntoIterator<Item = (impl Into<String>, Outcome)>,
) -> ModuleResult {
    let cases = cases.into_iter().map(|(name, outcome)| (name.into(), outcome)).collect();
    ModuleResult { module: Outcome::Passed, cases }
}

pub fn create_failed_outcome(kind: FailureKind) -> Outcome {
    Outcome::Failed(vec![Failure::new(kind, "ScriptedError", "scripted failure", "")])
}
