//! Starts all child processes. A long-running command runs under a supervisor, which ensures that
//! no descendant outlives the command or cpatch.

pub mod environment;
pub mod sandbox;
pub mod supervisor;

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{BufRead, BufReader, Seek, SeekFrom, Write};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use self::environment::Environment;
use self::supervisor::Confinement;
use super::platform;
use super::temp_directory::TempDirectory;
use crate::bail_with_code;
use crate::model::error::Exit;
use crate::model::text::format_shell_command;

/// The interval at which a wait checks for an interrupt.
pub const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// How long work that cannot check for an interrupt may delay the exit.
const INTERRUPT_GRACE_PERIOD: Duration = Duration::from_secs(2);

static INTERRUPTED: AtomicBool = AtomicBool::new(false);

/// Makes every wait return an error after SIGINT, SIGTERM or SIGHUP, so that destructors run before
/// the process exits.
pub fn install_interrupt_handler() -> Result<()> {
    let mut signals = signal_hook::iterator::Signals::new([SIGINT, SIGTERM, SIGHUP])?;
    std::thread::spawn(move || {
        signals.forever().next();
        INTERRUPTED.store(true, Ordering::Relaxed);
        std::thread::sleep(INTERRUPT_GRACE_PERIOD);
        std::process::exit(Exit::Interrupted as i32);
    });
    Ok(())
}

pub fn check_interrupt() -> Result<()> {
    if INTERRUPTED.load(Ordering::Relaxed) {
        bail_with_code!(Interrupted, "interrupted");
    }
    Ok(())
}

pub fn sleep_poll_interval() -> Result<()> {
    std::thread::sleep(POLL_INTERVAL);
    check_interrupt()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Termination {
    /// An exit status, or 128 plus the fatal signal.
    Exited(i32),
    TimedOut,
}

/// How a command ended, and what it wrote to stdout and stderr.
pub struct TaskOutput {
    pub termination: Termination,
    pub output: String,
}

impl TaskOutput {
    pub fn is_success(&self) -> bool {
        self.termination == Termination::Exited(0)
    }
}

pub struct Task {
    argv: Vec<OsString>,
    working_directory: Option<PathBuf>,
    environment: Environment,
    confinement: Confinement,
    timeout: Option<Duration>,
    elapsed_time_file: Option<PathBuf>,
}

impl Task {
    pub fn new(program: impl AsRef<OsStr>, environment: &Environment) -> Self {
        Self {
            argv: vec![program.as_ref().to_owned()],
            working_directory: None,
            environment: environment.clone(),
            confinement: Confinement::default(),
            timeout: None,
            elapsed_time_file: None,
        }
    }

    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.argv.extend(args.into_iter().map(|arg| arg.as_ref().to_owned()));
        self
    }

    pub fn arg(self, arg: impl AsRef<OsStr>) -> Self {
        self.args([arg])
    }

    pub fn with_working_directory(self, directory: &Path) -> Self {
        Self { working_directory: Some(directory.to_owned()), ..self }
    }

    pub fn with_confinement(self, confinement: Confinement) -> Self {
        Self { confinement, ..self }
    }

    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// Writes the command's elapsed time in seconds, excluding the supervisor's overhead, to
    /// `file`.
    pub fn with_elapsed_time_file(self, file: &Path) -> Self {
        Self { elapsed_time_file: Some(file.to_owned()), ..self }
    }

    fn create_expression(&self, argv: &[OsString], environment: &Environment) -> duct::Expression {
        let command = duct::cmd(&argv[0], &argv[1..]).full_env(environment.get_variables());
        match &self.working_directory {
            Some(directory) => command.unchecked().dir(directory),
            None => command.unchecked(),
        }
    }

    /// The command under a supervisor. If it is confined, this also returns the temporary
    /// directory that serves as its `TMPDIR` and `HOME` where the environment sets none.
    fn create_supervised_expression(&self) -> Result<(duct::Expression, Option<TempDirectory>)> {
        let mut environment = self.environment.clone();
        let mut sandbox = None;
        let mut temp_directory = None;
        if let Some(requested) = &self.environment.sandbox {
            let mut requested = requested.clone();
            for name in ["HOME", "TMPDIR"] {
                if environment.get_variable(name).is_none() {
                    let directory =
                        temp_directory.take().map_or_else(TempDirectory::create_in_tmp, Ok)?;
                    environment = environment.with_variable(name, directory.path());
                    requested.writable.insert(directory.path().to_owned());
                    temp_directory = Some(directory);
                }
            }
            sandbox = sandbox::is_enabled().then(|| requested.resolve()).transpose()?;
        }
        if let Some(sandbox) = &sandbox {
            // Otherwise a test would find a program that it then cannot execute.
            let directories = std::env::split_paths(self.environment.get_search_path());
            let search_path =
                std::env::join_paths(directories.filter(|directory| sandbox.can_read(directory)))?;
            environment = environment.with_variable("PATH", search_path);
        }
        let mut argv = vec![platform::get_current_executable()?.into_os_string()];
        argv.extend(supervisor::build_arguments(
            self.confinement,
            sandbox,
            self.elapsed_time_file.as_deref(),
        )?);
        argv.extend(self.argv.iter().cloned());
        Ok((self.create_expression(&argv, &environment), temp_directory))
    }

    /// Runs a short command that starts no children, and captures its output. It is supervised only
    /// if it is confined.
    pub fn capture_output(&self) -> Result<std::process::Output> {
        let (command, _temp_directory) = match self.environment.sandbox {
            Some(_) => self.create_supervised_expression()?,
            None => (self.create_expression(&self.argv, &self.environment), None),
        };
        let output = command.stdin_null().stdout_capture().stderr_capture().run();
        check_interrupt()?;
        output.with_context(|| format!("cannot run {}; is it installed?", self.argv[0].display()))
    }

    /// The trimmed stdout of [`Task::capture_output`], or `None` if the command failed.
    pub fn read_stdout(&self) -> Result<Option<String>> {
        let output = self.capture_output()?;
        let text = String::from_utf8_lossy(&output.stdout).trim().to_owned();
        Ok(output.status.success().then_some(text))
    }

    pub fn spawn_supervised(&self, stdin: Option<OwnedFd>, log: File) -> Result<SupervisedProcess> {
        let (command, temp_directory) = self.create_supervised_expression()?;
        let command = command.stderr_to_stdout().stdout_file(log);
        let command = stdin.map_or(command.stdin_null(), |stdin| command.stdin_file(stdin));
        Ok(SupervisedProcess { handle: command.start()?, _temp_directory: temp_directory })
    }

    /// Runs the command to completion, appending its output to `log_path` and passing each line to
    /// `on_line`.
    pub fn run_logged(&self, log_path: &Path, on_line: impl FnMut(&str)) -> Result<TaskOutput> {
        let mut writer = File::options().create(true).append(true).open(log_path)?;
        writeln!(
            writer,
            "$ {}",
            format_shell_command(self.argv.iter().map(|argument| argument.to_string_lossy()))
        )?;
        self.run_and_read_log(writer, File::open(log_path)?, on_line)
    }

    fn run_and_read_log(
        &self,
        writer: File,
        log_file: File,
        mut on_line: impl FnMut(&str),
    ) -> Result<TaskOutput> {
        let mut reader = BufReader::new(log_file);
        reader.seek(SeekFrom::End(0))?;
        let process = self.spawn_supervised(None, writer)?;
        let start_time = Instant::now();
        let mut output = Vec::new();
        loop {
            let status = process.wait_for_exit(POLL_INTERVAL)?;
            check_interrupt()?;
            let mut line_start = output.len();
            while reader.read_until(b'\n', &mut output)? > 0 {
                on_line(&String::from_utf8_lossy(&output[line_start..]));
                line_start = output.len();
            }
            let has_timed_out = self.timeout.is_some_and(|timeout| start_time.elapsed() > timeout);
            if let Some(ending) =
                status.map(Termination::Exited).or(has_timed_out.then_some(Termination::TimedOut))
            {
                return Ok(TaskOutput {
                    termination: ending,
                    output: String::from_utf8_lossy(&output).into(),
                });
            }
        }
    }

    /// Like [`Task::run_logged`], with a temporary log file.
    pub fn run_unlogged(&self, on_line: impl FnMut(&str)) -> Result<TaskOutput> {
        // The file is unlinked at once, so that it does not remain even after SIGKILL.
        let (log, reader) = {
            let file = tempfile::Builder::new().append(true).tempfile()?;
            (file.as_file().try_clone()?, File::open(file.path())?)
        };
        self.run_and_read_log(log, reader, on_line)
    }
}

/// Whether this machine supports running a command with `confinement`.
pub fn can_confine(confinement: Confinement) -> Result<bool> {
    let probe = Task::new("true", &Environment::from_allowlist()).with_confinement(confinement);
    Ok(probe.run_unlogged(|_| {})?.is_success())
}

/// A supervised command. Dropping it kills the command and all its descendants.
pub struct SupervisedProcess {
    handle: duct::Handle,
    _temp_directory: Option<TempDirectory>,
}

impl SupervisedProcess {
    pub fn wait_for_exit(&self, timeout: Duration) -> Result<Option<i32>> {
        Ok(self
            .handle
            .wait_timeout(timeout)?
            .map(|output| supervisor::get_exit_code(output.status)))
    }
}

impl Drop for SupervisedProcess {
    fn drop(&mut self) {
        if matches!(self.handle.try_wait(), Ok(None)) {
            for pid in self.handle.pids().into_iter().filter_map(|pid| Pid::from_raw(pid as i32)) {
                _ = kill_process(pid, Signal::TERM);
            }
            _ = self.handle.wait_timeout(INTERRUPT_GRACE_PERIOD);
        }
    }
}
