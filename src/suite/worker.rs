//! One supervised `driver.py` process, with a private HOME, TMPDIR and network namespace, and
//! the socket connection to it.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, ErrorKind, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use serde_json::json;

use super::executor::FailureCallback;
use super::job::merge_traces;
use super::transcript::{DriverEvent, Termination, Transcript, create_fatal_failure};
use super::{Target, harness_check};
use crate::model::failure::{Failure, FailureKind};
use crate::sys::platform::{TRACE_FILE, Trace};
use crate::sys::process::supervisor::Confinement;
use crate::sys::process::{POLL_INTERVAL, SupervisedProcess, Task, check_interrupt};
use crate::sys::temp_directory::TempDirectory;
use crate::sys::{files, platform};

const DRIVER_SOURCE: &str = include_str!("driver.py");

/// How long a hung process gets to dump its stacks.
const STACK_DUMP_TIMEOUT: Duration = Duration::from_secs(3);
const LOG_TAIL_BYTES: u64 = 256 << 10;
const PRIVATE_DIRECTORIES: [&str; 3] = ["home", "tmp", "work"];

pub struct Worker {
    // Declared before `scratch`, so that the processes end before the directory is removed.
    process: SupervisedProcess,
    scratch: TempDirectory,
    socket: BufReader<UnixStream>,
    /// The files that loading regrtest depended on.
    startup_trace: Option<Trace>,
    /// The forked process that runs the current module.
    job_pid: Option<Pid>,
}

/// The parameters of one regrtest run.
pub struct RunRequest<'a> {
    pub args: Vec<String>,
    pub is_harness_check: bool,
    pub niceness: i32,
    /// The run counts as hung if no case starts or ends for this long.
    pub idle_timeout: Duration,
    pub is_selected: &'a dyn Fn(&str) -> bool,
    pub cancelled: &'a AtomicBool,
}

/// The output of one regrtest run, other than the outcomes of its cases.
pub struct RunOutput {
    pub termination: Termination,
    pub log: String,
    pub cpu_seconds: f64,
    /// CPU time plus run queue time, divided by CPU time, if the platform reports it.
    pub contention_factor: Option<f64>,
    pub max_event_gap_seconds: f64,
    pub trace: Option<Trace>,
    /// The names of the files left in TMPDIR.
    pub leaked_temp_files: Vec<String>,
}

enum ReadResult {
    Event(DriverEvent),
    TimedOut,
    Closed,
}

impl Worker {
    /// The inner error describes how the interpreter failed to load regrtest.
    pub fn spawn(
        target: &Target,
        confinement: Confinement,
        seed: u32,
        startup_timeout: Duration,
        cancelled: &AtomicBool,
    ) -> Result<Result<Self, Failure>> {
        let scratch = TempDirectory::create_in_tmp()?;
        let directory = scratch.path();
        for name in PRIVATE_DIRECTORIES {
            fs::create_dir(directory.join(name))?;
        }
        fs::write(directory.join("driver.py"), DRIVER_SOURCE)?;
        let harness_check_file =
            directory.join("modules").join(harness_check::MODULE).with_extension("py");
        files::replace_file(&harness_check_file, harness_check::SOURCE.as_bytes())?;
        let (parent_socket, driver_socket) = UnixStream::pair()?;
        parent_socket.set_read_timeout(Some(POLL_INTERVAL))?;
        let environment = target
            .environment
            .clone()
            .allow_write(directory)
            .with_private_tmp()
            .with_variable("PYTHONHASHSEED", seed.to_string())
            .with_variable("HOME", directory.join("home"))
            .with_variable("TMPDIR", directory.join("tmp"))
            .with_variable("CCACHE_BASEDIR", directory);
        let process = Task::new(&target.python, &environment)
            .arg("-u")
            .args([directory.join("driver.py"), directory.join(TRACE_FILE)])
            .with_working_directory(directory)
            .with_confinement(confinement)
            .spawn_supervised(
                Some(driver_socket.into()),
                File::create(directory.join("driver.log"))?,
            )?;
        let socket = BufReader::new(parent_socket);
        let mut worker = Self { process, scratch, socket, startup_trace: None, job_pid: None };

        let termination = match worker.read_event(startup_timeout, cancelled)? {
            ReadResult::Event(_ready) => {
                worker.startup_trace = worker.take_trace();
                return Ok(Ok(worker));
            }
            ReadResult::TimedOut => Termination::Hung,
            ReadResult::Closed => match worker.process.wait_for_exit(STACK_DUMP_TIMEOUT)? {
                Some(status @ 129..) => Termination::Exited(128 - status),
                status => status.map_or(Termination::Disconnected, Termination::Exited),
            },
        };
        let log = read_log_tail(&worker.scratch.path().join("driver.log"));
        Ok(Err(parse_startup_failure(termination, &log)))
    }

    pub fn run_module(
        &mut self,
        request: &RunRequest,
        transcript: &mut Transcript,
        on_failure: &FailureCallback,
    ) -> Result<RunOutput> {
        let directory = self.scratch.path().to_owned();
        let log_file = directory.join("regrtest.log");
        let mut args = vec![format!("--tempdir={}", directory.join("work").display())];
        args.extend(request.args.iter().cloned());
        let module_directory = request.is_harness_check.then(|| directory.join("modules"));
        self.send_message(&json!({
            "args": args,
            "niceness": request.niceness,
            "log_file": log_file,
            "module_directory": module_directory,
        }));

        let mut cpu_seconds = 0.0;
        let mut contention_factor = None;
        let mut max_event_gap_seconds = 0.0_f64;
        let termination = loop {
            let wait_start = Instant::now();
            let read_result = self.read_event(request.idle_timeout, request.cancelled)?;
            max_event_gap_seconds = max_event_gap_seconds.max(wait_start.elapsed().as_secs_f64());
            if matches!(read_result, ReadResult::Event(DriverEvent::Done { .. })) {
                contention_factor = self.job_pid.and_then(platform::read_contention_factor);
            }
            match read_result {
                ReadResult::Event(DriverEvent::Forked { pid }) => self.job_pid = Pid::from_raw(pid),
                ReadResult::Event(DriverEvent::Plan { ids }) => {
                    self.send_message(&json!(transcript.select_cases(&ids, request.is_selected)));
                }
                ReadResult::Event(DriverEvent::Exit { status, cpu_seconds: reported_seconds }) => {
                    self.job_pid = None;
                    cpu_seconds = reported_seconds;
                    break Termination::Exited(status);
                }
                ReadResult::Event(event) => {
                    if let Some((case, failure)) = transcript.record_event(&event) {
                        on_failure(case, failure);
                    }
                }
                ReadResult::Closed => break Termination::Disconnected,
                ReadResult::TimedOut => {
                    // On SIGABRT, faulthandler dumps the stack of every thread.
                    if let Some(pid) = self.job_pid {
                        _ = kill_process(pid, Signal::ABORT);
                    }
                    self.read_event(STACK_DUMP_TIMEOUT, request.cancelled)?;
                    break Termination::Hung;
                }
            }
        };

        let trace = merge_traces(self.take_trace(), self.startup_trace.clone());
        let temp_entries = fs::read_dir(directory.join("tmp")).into_iter().flatten().flatten();
        let leaked_temp_files =
            temp_entries.map(|entry| entry.file_name().to_string_lossy().into_owned()).collect();
        Ok(RunOutput {
            termination,
            log: read_log_tail(&log_file),
            cpu_seconds,
            contention_factor,
            max_event_gap_seconds,
            trace,
            leaked_temp_files,
        })
    }

    /// Removes the previous module's files, so that they cannot affect the next module.
    pub fn reset_directories(&self) -> Result<()> {
        for directory in PRIVATE_DIRECTORIES.map(|name| self.scratch.path().join(name)) {
            files::remove_directory(&directory)?;
            fs::create_dir(&directory)?;
        }
        Ok(fs::remove_file(self.scratch.path().join("regrtest.log"))?)
    }

    /// Ignores write errors, because the next `read_event` detects a closed socket.
    fn send_message(&mut self, message: &serde_json::Value) {
        _ = self.socket.get_mut().write_all(format!("{message}\n").as_bytes());
    }

    fn read_event(&mut self, timeout: Duration, cancelled: &AtomicBool) -> Result<ReadResult> {
        let start_time = Instant::now();
        let mut line = Vec::new();
        loop {
            check_interrupt()?;
            ensure!(!cancelled.load(Ordering::Relaxed), "cancelled");
            match self.socket.read_until(b'\n', &mut line) {
                Ok(_) if line.ends_with(b"\n") => {
                    // Malformed JSON is a failure of the interpreter under test, not of cpatch.
                    return Ok(
                        serde_json::from_slice(&line).map_or(ReadResult::Closed, ReadResult::Event)
                    );
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    if start_time.elapsed() > timeout {
                        return Ok(ReadResult::TimedOut);
                    }
                }
                Err(error) if error.kind() != ErrorKind::ConnectionReset => {
                    return Err(error).context("cannot read from the test driver");
                }
                _ => return Ok(ReadResult::Closed),
            }
        }
    }

    /// Loads and deletes the trace file. Paths in the scratch directory are not dependencies,
    /// because that directory is reset for every job.
    fn take_trace(&self) -> Option<Trace> {
        let directory = self.scratch.path();
        let trace_file = directory.join(TRACE_FILE);
        let mut trace: Trace = files::load_json(&trace_file)?;
        fs::remove_file(trace_file).ok()?;
        let to_external_path = |path: PathBuf| {
            let path = if path.starts_with(directory) { normalize_path(&path) } else { path };
            (!path.starts_with(directory)).then_some(path)
        };
        for paths in [
            &mut trace.accessed_paths,
            &mut trace.read_paths,
            &mut trace.listed_directories,
            &mut trace.scanned_directories,
        ] {
            *paths = std::mem::take(paths).into_iter().filter_map(to_external_path).collect();
        }
        Some(trace)
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        // On platforms where the supervisor cannot adopt orphans, it would miss this process group.
        if let Some(pid) = self.job_pid {
            _ = kill_process_group(pid, Signal::KILL);
        }
    }
}

fn parse_startup_failure(termination: Termination, log: &str) -> Failure {
    match log.find("Traceback (most recent") {
        Some(offset) if termination == Termination::Exited(1) => Failure {
            kind: FailureKind::Crash,
            ..Failure::parse(&log[offset..], "loading regrtest").remove(0)
        },
        _ => create_fatal_failure(termination, log),
    }
}

/// Resolves `..` lexically, because the directories before it may no longer exist.
fn normalize_path(path: &Path) -> PathBuf {
    let mut normalized = PathBuf::new();
    for component in path {
        if component == ".." {
            normalized.pop();
        } else {
            normalized.push(component);
        }
    }
    normalized
}

fn read_log_tail(path: &Path) -> String {
    let mut bytes = Vec::new();
    // A confined test could replace its log with a symlink to a file that it cannot read itself.
    let mut options = File::options();
    options.read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK);
    _ = options.open(path).and_then(|mut file| {
        file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(LOG_TAIL_BYTES)))?;
        file.take(LOG_TAIL_BYTES).read_to_end(&mut bytes)
    });
    String::from_utf8_lossy(&bytes).into_owned()
}
