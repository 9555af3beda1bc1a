//! `cpatch __supervise`: the parent process of every long-running command.
//!
//! It is a separate process because it must outlive a cpatch that receives SIGKILL, and because
//! entering a namespace or installing a seccomp filter cannot be undone.

use std::ffi::OsString;
use std::os::fd::AsRawFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::process::{self as sys, Pid, Resource, Signal, WaitOptions};

use super::sandbox::Sandbox;
use crate::sys::platform;

pub const SUBCOMMAND: &str = "__supervise";
/// Runs a command under the emulator without supervision, because `cpatch run` must keep its
/// terminal.
pub const EMULATE_SUBCOMMAND: &str = "__emulate";
/// A command whose environment names an emulator in this variable can run aarch64 programs.
pub const EMULATOR_VARIABLE: &str = "CPATCH_EMULATOR";
const PARENT_POLL_INTERVAL: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, Debug, Default, clap::Args)]
pub struct Confinement {
    /// Run in a network namespace that has only a loopback interface.
    #[arg(long)]
    pub isolated: bool,
    /// Record which files are accessed.
    #[arg(long)]
    pub traced: bool,
}

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    confinement: Confinement,
    #[arg(long)]
    parent: i32,
    /// A resolved `Sandbox`, as JSON.
    #[arg(long)]
    sandbox: Option<String>,
    /// Write the command's elapsed time in seconds to this file.
    #[arg(long = "stopwatch")]
    elapsed_time_file: Option<PathBuf>,
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

/// The supervisor's arguments, up to and including the `--` that precedes the command.
pub(super) fn build_arguments(
    confinement: Confinement,
    sandbox: Option<Sandbox>,
    elapsed_time_file: Option<&Path>,
) -> Result<Vec<OsString>> {
    let mut arguments: Vec<OsString> =
        vec![SUBCOMMAND.into(), format!("--parent={}", std::process::id()).into()];
    if confinement.isolated {
        arguments.push("--isolated".into());
    }
    if confinement.traced {
        arguments.push("--traced".into());
    }
    if let Some(file) = elapsed_time_file {
        arguments.extend(["--stopwatch".into(), file.into()]);
    }
    if let Some(sandbox) = sandbox {
        arguments.push(format!("--sandbox={}", serde_json::to_string(&sandbox)?).into());
    }
    arguments.push("--".into());
    Ok(arguments)
}

fn enable_emulation() -> Result<()> {
    std::env::var_os(EMULATOR_VARIABLE)
        .map_or(Ok(()), |emulator| platform::register_emulator(emulator.as_ref()))
}

/// Replaces this process with `command`. Returns only if `exec` fails.
pub fn exec_emulated(command: &[OsString]) -> Result<i32> {
    enable_emulation()?;
    Err(Command::new(&command[0]).args(&command[1..]).env_remove(EMULATOR_VARIABLE).exec().into())
}

pub(super) fn get_exit_code(status: ExitStatus) -> i32 {
    status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or(0))
}

/// Runs the command and returns its exit code after all its descendants have exited.
pub fn supervise_command(arguments: &Arguments) -> Result<i32> {
    detach_from_terminal()?;
    enable_emulation()?;
    if arguments.confinement.isolated {
        platform::isolate_network()?;
    }
    platform::become_subreaper()?;
    reset_inherited_state()?;
    // Enter the sandbox before any thread starts, so that it also confines the tracer, which writes
    // to a path that the command chooses.
    if let Some(sandbox) = &arguments.sandbox {
        platform::enter_sandbox(&serde_json::from_str(sandbox)?)?;
    }
    let mut signals = signal_hook::iterator::Signals::new([libc::SIGTERM])?;
    if arguments.confinement.traced {
        platform::start_file_tracing()?;
    }

    let program = &arguments.command[0];
    let args = &arguments.command[1..];
    let start_time = Instant::now();
    let child =
        Command::new(program).args(args).env_remove(EMULATOR_VARIABLE).process_group(0).spawn();
    let child =
        Pid::from_child(&child.with_context(|| format!("cannot run {}", program.display()))?);
    let parent = Pid::from_raw(arguments.parent);
    std::thread::spawn(move || {
        signals.forever().next();
        _ = sys::kill_process_group(child, Signal::KILL);
    });
    std::thread::spawn(move || {
        while sys::getppid() == parent {
            std::thread::sleep(PARENT_POLL_INTERVAL);
        }
        _ = signal_hook::low_level::raise(libc::SIGTERM);
    });

    let status = loop {
        match rustix::io::retry_on_intr(|| sys::wait(WaitOptions::empty()))? {
            Some((pid, status)) if pid == child => break ExitStatus::from_raw(status.as_raw()),
            _orphan => {}
        }
    };
    let elapsed_seconds = start_time.elapsed().as_secs_f64();
    _ = sys::kill_process_group(child, Signal::KILL);
    // The children of a killed child are reparented to this process, so repeat until none is left.
    while sys::wait(WaitOptions::NOHANG).is_ok() {
        for orphan in platform::list_child_processes() {
            _ = sys::kill_process(orphan, Signal::KILL);
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    if let Some(file) = &arguments.elapsed_time_file {
        std::fs::write(file, elapsed_seconds.to_string())?;
    }
    Ok(get_exit_code(status))
}

/// A background shell ignores SIGINT and `nohup` ignores SIGHUP; CPython's tests fail on either.
fn reset_inherited_state() -> Result<()> {
    // SAFETY: only default dispositions are set, and no other thread is running yet.
    unsafe {
        for signal in (1..32).filter(|&signal| signal != libc::SIGPIPE) {
            libc::signal(signal, libc::SIG_DFL);
        }
        let mut empty_set = std::mem::zeroed();
        libc::sigemptyset(&mut empty_set);
        libc::sigprocmask(libc::SIG_SETMASK, &empty_set, std::ptr::null_mut());
    }
    sys::umask(rustix::fs::Mode::from_raw_mode(0o022));
    let core_dump_limit = sys::Rlimit { current: Some(0), ..sys::getrlimit(Resource::Core) };
    Ok(sys::setrlimit(Resource::Core, core_dump_limit)?)
}

/// Terminal signals must reach only cpatch, and tests must not depend on a controlling terminal. A
/// new session would achieve both, but Linux would then divide CPU time by session and ignore
/// `nice`.
fn detach_from_terminal() -> Result<()> {
    if let Ok(terminal) = std::fs::File::open("/dev/tty") {
        // SAFETY: the descriptor is open, and the request takes no argument.
        unsafe { libc::ioctl(terminal.as_raw_fd(), libc::TIOCNOTTY as _) };
    }
    Ok(sys::setpgid(None, None)?)
}
