//! macOS and other Unix systems.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use rustix::process::Pid;

use crate::sys::process::Task;
use crate::sys::process::environment::Environment;
use crate::sys::process::sandbox::Sandbox;

pub const LOCALE: &str = "en_US.UTF-8";

pub fn get_current_executable() -> Result<PathBuf> {
    Ok(std::env::current_exe()?)
}

pub fn isolate_network() -> Result<()> {
    bail!("network namespaces need Linux")
}

pub fn check_sandbox_support() -> Result<()> {
    bail!("this system is not Linux")
}

pub fn enter_sandbox(_sandbox: &Sandbox) -> Result<()> {
    check_sandbox_support()
}

pub fn register_emulator(_emulator: &Path) -> Result<()> {
    bail!("emulation needs Linux")
}

pub fn unpack_arm64_packages(
    _packages: &[String],
    _state_directory: &Path,
    _sysroot: &Path,
) -> Result<()> {
    bail!("this system has no apt")
}

pub fn start_file_tracing() -> Result<()> {
    bail!("recording dependencies needs Linux")
}

/// Orphans are reparented to init on these systems, so only process groups can be killed.
pub fn become_subreaper() -> Result<()> {
    Ok(())
}

pub fn list_child_processes() -> Vec<Pid> {
    Vec::new()
}

pub fn download_from_distribution(_path: &str, _destination: &Path) -> Result<()> {
    bail!("this is not a Debian system")
}

/// macOS has no OpenSSL headers, and Homebrew installs its own outside the compiler's search path.
pub fn get_default_configure_args() -> Vec<String> {
    let prefixes = ["/opt/homebrew/opt/openssl@3", "/usr/local/opt/openssl@3"];
    let prefix = prefixes.into_iter().find(|prefix| Path::new(prefix).is_dir());
    prefix.map(|prefix| format!("--with-openssl={prefix}")).into_iter().collect()
}

/// Xcode's tools are not all on PATH.
pub fn find_developer_tool(name: &str, environment: &Environment) -> Option<PathBuf> {
    let tool_path =
        Task::new("xcrun", environment).args(["--find", name]).read_stdout().ok().flatten();
    tool_path.map(PathBuf::from).or_else(|| environment.find_program(name))
}

pub fn read_idle_seconds(_core_count: usize) -> Option<f64> {
    None
}

pub fn read_contention_factor(_pid: Pid) -> Option<f64> {
    None
}
