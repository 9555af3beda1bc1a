//! The Linux implementation.

mod apt;
mod function_map;
mod hidden_paths;
mod landlock;
mod namespace;
mod private_tmp;
mod recorder;
mod trace;

use std::path::PathBuf;

use anyhow::Result;
use rustix::process::{self as sys, Pid};

pub use self::apt::{download_from_distribution, unpack_arm64_packages};
pub use self::landlock::{check_sandbox_support, enter_sandbox};
pub use self::namespace::{isolate_network, register_emulator};
pub use self::trace::start_file_tracing;
use crate::sys::process::environment::Environment;

pub const LOCALE: &str = "C.UTF-8";

/// This path remains valid after an upgrade has replaced the executable.
pub fn get_current_executable() -> Result<PathBuf> {
    Ok("/proc/self/exe".into())
}

/// Has orphaned descendants reparented to this process, even those in another session.
pub fn become_subreaper() -> Result<()> {
    Ok(sys::set_child_subreaper(Some(sys::getpid()))?)
}

pub fn list_child_processes() -> Vec<Pid> {
    let parse_child_pid = |entry: std::fs::DirEntry| {
        let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
        let stat = std::fs::read(entry.path().join("stat")).ok()?;
        // The fields are "pid (name) state ppid", and the name may contain any character.
        let stat = String::from_utf8_lossy(&stat);
        let parent_pid: u32 = stat.rsplit_once(") ")?.1.split(' ').nth(1)?.parse().ok()?;
        (parent_pid == std::process::id()).then_some(pid)
    };
    std::fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(parse_child_pid).collect()
}

pub fn get_default_configure_args() -> Vec<String> {
    Vec::new()
}

pub fn find_developer_tool(name: &str, environment: &Environment) -> Option<PathBuf> {
    environment.find_program(name)
}

/// The total idle time of the machine's cores. Returns `None` if it has more than `core_count`
/// cores, as in a container with a CPU quota, where idle cores may be unavailable to this process.
pub fn read_idle_seconds(core_count: usize) -> Option<f64> {
    let stat = std::fs::read_to_string("/proc/stat").ok()?;
    let ticks = stat.split_whitespace().skip(4).take(2).map(|field| field.parse::<f64>().ok());
    let owns_all_cores = stat.matches("\ncpu").count() <= core_count;
    ticks.sum::<Option<f64>>().filter(|_| owns_all_cores).map(|ticks| ticks / 100.0)
}

/// The factor by which waiting for a CPU has slowed the process `pid`: (run time + wait time) / run
/// time.
pub fn read_contention_factor(pid: Pid) -> Option<f64> {
    let stat = std::fs::read_to_string(format!("/proc/{}/schedstat", pid.as_raw_nonzero())).ok()?;
    let mut nanoseconds = stat.split(' ').map(|field| field.parse::<f64>().ok());
    let run_time = nanoseconds.next()??;
    let wait_time = nanoseconds.next()??;
    (run_time > 0.0).then(|| 1.0 + wait_time / run_time)
}
