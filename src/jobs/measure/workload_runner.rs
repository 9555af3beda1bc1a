//! Runs one workload on one interpreter, in a new process each time.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use serde::de::DeserializeOwned;

use super::interpreter::Interpreter;
use super::side::Side;
use super::workload::Workload;
use crate::model::text::get_last_lines;
use crate::sys::files;
use crate::sys::process::environment::Environment;
use crate::sys::process::sandbox::{
    contains_private_files, find_installation_paths, find_readable_parent,
};
use crate::sys::process::{Task, TaskOutput, Termination};

pub const EXAMINE_SCRIPT: &str = include_str!("examine.py");
const OBSERVE_SCRIPT: &str = include_str!("observe.py");
const PROCESS_TIMEOUT: Duration = Duration::from_secs(3600);

/// A workload process that failed, timed out, or wrote no results.
#[derive(Debug, thiserror::Error)]
#[error("{reason}:\n{output}")]
pub struct WorkloadError {
    pub side: Side,
    reason: String,
    output: String,
}

pub struct WorkloadRunner<'a> {
    pub interpreter: &'a Interpreter,
    pub side: Side,
    /// The runner's private directory. Its path has the same length for every runner.
    pub directory: PathBuf,
    /// The directories that contain the workload's requirements.
    pub packages: Vec<PathBuf>,
    /// The workload's script, or its code in a file.
    pub program: PathBuf,
    /// The arguments for a pyperformance benchmark's script.
    pub options: Vec<String>,
    /// Whether both sides support `PYTHONPYCACHEPREFIX`, which was added in 3.8.
    pub has_pycache_prefix: bool,
    pub workload: &'a Workload,
}

impl WorkloadRunner<'_> {
    pub fn set_up(&self) -> Result<()> {
        fs::create_dir_all(self.directory.join("home"))?;
        fs::create_dir_all(self.directory.join("tmp"))?;
        fs::write(self.directory.join("examine.py"), EXAMINE_SCRIPT)?;
        fs::write(self.directory.join("observe.py"), OBSERVE_SCRIPT)?;
        Ok(fs::write(
            self.directory.join("workload.py"),
            self.workload.code.as_deref().unwrap_or_default(),
        )?)
    }

    /// The hash seed depends only on `round`, so both sides of a round use the same one.
    pub fn create_task(&self, program: impl AsRef<OsStr>, round: usize) -> Result<Task> {
        self.create_task_with_cache(program, round, "bytecode")
    }

    fn create_task_with_cache(
        &self,
        program: impl AsRef<OsStr>,
        round: usize,
        cache_name: &str,
    ) -> Result<Task> {
        let valgrind = Environment::from_allowlist().find_program("valgrind");
        let argument_paths = self.workload.args.iter().map(Path::new);
        let mut environment = Environment::from_allowlist()
            .allow_write(&self.directory)
            .allow_read(&self.interpreter.installation_paths)
            .allow_read(&self.packages)
            .allow_read([find_readable_parent(&self.program)])
            .allow_read(argument_paths.filter(|path| !contains_private_files(path)))
            .allow_read(valgrind.iter().flat_map(|program| find_installation_paths(program)))
            .with_variable("TMPDIR", self.directory.join("tmp"))
            .with_variable("HOME", self.directory.join("home"))
            .with_variable("PYTHONHASHSEED", (round + 1).to_string());
        environment = if self.has_pycache_prefix {
            environment.with_variable("PYTHONPYCACHEPREFIX", self.directory.join(cache_name))
        } else {
            environment.with_variable("PYTHONDONTWRITEBYTECODE", "1")
        };
        if !self.packages.is_empty() {
            environment =
                environment.with_variable("PYTHONPATH", std::env::join_paths(&self.packages)?);
        }
        let task = Task::new(program, &environment).with_timeout(PROCESS_TIMEOUT);
        // A user's script runs in the user's working directory.
        let is_user_script = self.workload.script.is_some() && self.workload.sdist.is_none();
        Ok(if is_user_script {
            task
        } else {
            task.with_working_directory(&self.directory.join("home"))
        })
    }

    pub fn create_python_task(&self, round: usize) -> Result<Task> {
        self.create_task(&self.interpreter.python, round)
    }

    /// Returns the interpreter arguments that run the workload without instrumentation.
    pub fn get_program_arguments(&self) -> Vec<OsString> {
        let program = match &self.workload.code {
            Some(code) => vec!["-c".into(), code.into()],
            None => vec![self.program.clone().into()],
        };
        program.into_iter().chain(self.workload.args.iter().map(OsString::from)).collect()
    }

    /// Runs `task` and returns its output. Returns a [`WorkloadError`] if it fails.
    pub fn run(&self, task: Task) -> Result<String> {
        self.require_success(task.run_unlogged(|_| {})?)
    }

    pub fn require_success(&self, finished: TaskOutput) -> Result<String> {
        let reason = match finished.termination {
            Termination::Exited(0) => return Ok(finished.output),
            Termination::Exited(status) => format!("exit status {status}"),
            Termination::TimedOut => "timed out after one hour".to_owned(),
        };
        Err(WorkloadError { side: self.side, reason, output: get_last_lines(&finished.output, 6) }
            .into())
    }

    /// Passes a file path to `create_task`, runs the task, and returns what it wrote to that file.
    pub fn read_output_file(
        &self,
        create_task: impl FnOnce(&Path) -> Result<Task>,
    ) -> Result<String> {
        let file = self.directory.join("answer");
        _ = fs::remove_file(&file);
        let output = self.run(create_task(&file)?)?;
        let reason = "it exited without writing its results, as after os._exit()".to_owned();
        Ok(fs::read_to_string(file).map_err(|_| WorkloadError {
            side: self.side,
            reason,
            output: get_last_lines(&output, 6),
        })?)
    }

    /// Runs the workload under observe.py, and parses the JSON that it writes.
    pub fn run_observe_script<T: DeserializeOwned>(
        &self,
        mode: &str,
        round: usize,
        is_first_start: bool,
    ) -> Result<T> {
        // Both names have the same length, because every module stores the path of its bytecode.
        let cache_name = if is_first_start { "pristine" } else { "bytecode" };
        files::remove_directory(&self.directory.join("pristine"))?;
        let json = self.read_output_file(|file| {
            let python =
                self.create_task_with_cache(&self.interpreter.python, round, cache_name)?;
            let observer = python.arg(self.directory.join("observe.py")).arg(file).arg(mode);
            Ok(observer.arg(&self.program).args(&self.workload.args))
        })?;
        Ok(serde_json::from_str(&json)?)
    }

    /// Runs the examine.py function that the first of `arguments` names, and parses the last line
    /// of its output as JSON.
    pub fn run_examine_script<T: DeserializeOwned>(
        &self,
        round: usize,
        arguments: impl IntoIterator<Item = impl AsRef<OsStr>>,
    ) -> Result<T> {
        let output = self.run(
            self.create_python_task(round)?.arg(self.directory.join("examine.py")).args(arguments),
        )?;
        Ok(serde_json::from_str(&get_last_lines(&output, 1))?)
    }
}
