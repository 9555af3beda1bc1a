//! Covers a sandbox's hidden directories with empty ones. test_os lists `/`, and Landlock cannot
//! allow that without allowing every directory below it to be listed.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Result;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use super::private_tmp::{bind, make_read_only, mount_empty_directory};
use crate::sys::process::sandbox::Sandbox;

/// The paths that `sandbox` allows below a hidden one stay visible. The calling thread must have
/// its own mount namespace.
pub fn cover_hidden_paths(sandbox: &Sandbox) -> Result<()> {
    // A parent sorts before its descendants. `None` hides a path.
    let mut sources = BTreeMap::from_iter(sandbox.hidden.iter().map(|path| (path, None)));
    for path in sandbox.readable.iter().chain(&sandbox.writable) {
        if sandbox.hidden.iter().any(|hidden| path.starts_with(hidden)) {
            let source = File::options().read(true).custom_flags(libc::O_PATH).open(path)?;
            sources.insert(path, Some(source));
        }
    }
    let mut covered_paths = Vec::new();
    for (path, source) in sources {
        match source {
            None if path.is_dir() => {
                mount_empty_directory(path)?;
                covered_paths.push(path);
            }
            Some(source) if !path.exists() => {
                if source.metadata()?.is_dir() {
                    fs::create_dir_all(path)?;
                } else {
                    fs::create_dir_all(path.with_file_name(""))?;
                    fs::write(path, "")?;
                }
                bind(Path::new(&format!("/proc/self/fd/{}", source.as_raw_fd())), path)?;
            }
            _ => {}
        }
    }
    covered_paths.into_iter().try_for_each(|path| make_read_only(path, 0))
}
