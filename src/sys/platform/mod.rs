//! Code that differs between operating systems. Only Linux supports network isolation, result
//! reuse, emulation and downloads from the apt mirror.

#[cfg(target_os = "linux")]
mod linux;
#[cfg(target_os = "linux")]
pub use linux::*;

#[cfg(not(target_os = "linux"))]
mod portable;
#[cfg(not(target_os = "linux"))]
pub use portable::*;

use std::collections::BTreeSet;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::model::probe::Slots;

/// When a traced process accesses a path with this file name, the tracer writes there the [`Trace`]
/// recorded since the previous such access.
pub const TRACE_FILE: &str = ".cpatch-trace";

/// The files and functions that a process and its descendants depended on.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Trace {
    /// Paths that were opened, executed or queried, whether or not they exist.
    pub accessed_paths: BTreeSet<PathBuf>,
    /// The subset of `accessed_paths` that was opened or linked, except to import Python source.
    pub read_paths: BTreeSet<PathBuf>,
    /// Directories whose entries were read.
    pub listed_directories: BTreeSet<PathBuf>,
    /// The subset of `listed_directories` that anything but importlib listed.
    pub scanned_directories: BTreeSet<PathBuf>,
    /// Empty unless the interpreter has probes.
    pub slots: Slots,
    /// At least one access could not be recorded.
    pub is_incomplete: bool,
}

impl Trace {
    pub fn merge_trace(&mut self, other: Self) {
        self.accessed_paths.extend(other.accessed_paths);
        self.listed_directories.extend(other.listed_directories);
        self.read_paths.extend(other.read_paths);
        self.scanned_directories.extend(other.scanned_directories);
        self.slots |= other.slots;
        self.is_incomplete |= other.is_incomplete;
    }
}
