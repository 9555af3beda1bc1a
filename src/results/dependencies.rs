//! Converts traces to dependencies, and fingerprints those dependencies in a build.
//!
//! A dependency is a path. It is relative if it is inside the build, and it ends in a slash if it
//! is a directory listing.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use regex::bytes::Regex;
use regex::regex;
use serde::{Deserialize, Serialize};

use crate::model::probe::Slots;
use crate::store::Store;
use crate::store::key::{KEY_LENGTH, compute_key, hash_bytes};
use crate::suite::Target;
use crate::sys::platform::Trace;

/// These hold transient system state, which is not an input of the code under test.
const VOLATILE_DIRECTORIES: [&str; 3] = ["/proc", "/dev", "/sys"];

/// A dependency that only the same build satisfies.
pub const ENTIRE_BUILD: &str = "<build>";

/// The fingerprint of each dependency.
pub type Fingerprints = BTreeMap<String, String>;

/// What a run depended on.
#[derive(Clone, Default)]
pub struct Dependencies {
    pub paths: BTreeSet<String>,
    /// `None` if the run depends on the entire content of each of `paths`.
    pub functions: Option<FunctionTrace>,
}

/// The functions that a run entered.
#[derive(Clone, Serialize, Deserialize)]
pub struct FunctionTrace {
    /// The build that `slots` refer to.
    pub build_key: String,
    pub slots: Slots,
    /// The code that the run also read as data, and the directories that it listed except to import.
    pub read_paths: BTreeSet<String>,
}

impl Dependencies {
    pub fn merge_dependencies(&mut self, other: Self) {
        if self.paths.is_empty() {
            *self = other;
            return;
        }
        self.paths.extend(other.paths);
        let traces = self.functions.take().zip(other.functions);
        let traces = traces.filter(|(merged, added)| merged.build_key == added.build_key);
        self.functions = traces.map(|(mut merged, added)| {
            merged.slots |= added.slots;
            merged.read_paths.extend(added.read_paths);
            merged
        });
    }
}

pub struct DependencyTracker {
    ignored_directories: Vec<PathBuf>,
    /// A build's Makefile and sysconfig data contain its own directory, which must not count as a
    /// difference between builds.
    build_directory_pattern: Regex,
    /// By the build's root, then by dependency.
    fingerprint_cache: HashMap<OsString, HashMap<String, String>>,
}

impl DependencyTracker {
    pub fn new(store: &Store) -> Result<Self> {
        let builds_directory = regex::escape(&store.get_builds_directory().to_string_lossy());
        let pattern = format!("{builds_directory}/[0-9a-f]{{{KEY_LENGTH}}}");
        let mut ignored_directories = VOLATILE_DIRECTORIES.map(PathBuf::from).to_vec();
        ignored_directories.push(store.get_cache_path("ccache"));
        Ok(Self {
            ignored_directories,
            build_directory_pattern: Regex::new(&pattern)?,
            fingerprint_cache: HashMap::new(),
        })
    }

    pub fn list_dependencies(&self, target: &Target, trace: &Trace) -> Dependencies {
        let to_dependency = |path: &PathBuf| self.to_dependency(target, path);
        let accessed = trace.accessed_paths.iter().filter_map(to_dependency);
        let to_listing = |path: &PathBuf| Some(to_dependency(path)? + "/");
        let listed = trace.listed_directories.iter().filter_map(to_listing);
        // The dynamic loader opens every shared library, so those do not count as read.
        let is_code =
            |path: &String| path.ends_with(".py") || target.root.join(path) == target.python;
        let read_code = trace.read_paths.iter().filter_map(to_dependency).filter(is_code);
        let scanned = trace.scanned_directories.iter().filter_map(to_listing);
        let functions = (!trace.slots.is_empty()).then(|| FunctionTrace {
            build_key: target.key.clone(),
            slots: trace.slots.clone(),
            read_paths: read_code.chain(scanned).collect(),
        });
        Dependencies { paths: accessed.chain(listed).collect(), functions }
    }

    pub fn get_fingerprints(&mut self, target: &Target, paths: &BTreeSet<String>) -> Fingerprints {
        let with_fingerprint =
            |path: &String| (path.clone(), self.get_fingerprint(&target.root, path).to_owned());
        paths.iter().map(with_fingerprint).collect()
    }

    /// Lists the dependencies whose fingerprint in `target` differs from that in `expected`.
    pub fn list_changes(&mut self, target: &Target, expected: &Fingerprints) -> Vec<String> {
        expected
            .iter()
            .filter(|(path, fingerprint)| self.get_fingerprint(&target.root, path) != *fingerprint)
            .map(|(path, _)| path.clone())
            .collect()
    }

    pub fn get_fingerprint(&mut self, root: &Path, dependency: &str) -> &str {
        if !self.fingerprint_cache.contains_key(root.as_os_str()) {
            self.fingerprint_cache.insert(root.into(), HashMap::new());
        }
        let cached = self.fingerprint_cache.get_mut(root.as_os_str()).expect("inserted above");
        if !cached.contains_key(dependency) {
            let fingerprint = compute_fingerprint(root, dependency, &self.build_directory_pattern);
            cached.insert(dependency.to_owned(), fingerprint);
        }
        &cached[dependency]
    }

    fn to_dependency(&self, target: &Target, path: &Path) -> Option<String> {
        let build_directory = target.root.parent()?;
        let path_in_build = path.strip_prefix(build_directory).ok();
        if path_in_build.is_some_and(|path| path.iter().any(is_derived_name))
            || self.ignored_directories.iter().any(|directory| path.starts_with(directory))
        {
            return None;
        }
        let relative_path = match (path.strip_prefix(&target.root), path_in_build) {
            (Ok(path_in_root), _) => Path::new(".").join(path_in_root),
            (Err(_), Some(path_in_build)) => Path::new("..").join(path_in_build),
            (Err(_), None) => path.to_owned(),
        };
        // Collecting drops `.` and a trailing slash, so that each dependency has one spelling.
        let normalized_path: PathBuf = relative_path.components().collect();
        Some(match normalized_path.to_str()? {
            "/" => "/.".to_owned(),
            text => text.strip_prefix("./").unwrap_or(text).to_owned(),
        })
    }
}

/// Matches the bytecode cache and the working directory of a regrtest that a test starts. Both are
/// derived from the source and the interpreter, which are dependencies themselves.
fn is_derived_name(name: &OsStr) -> bool {
    regex!(r"^(__pycache__|test_python_(worker_)?\d+æ?)$").is_match(&name.to_string_lossy())
}

/// Files in the build are fingerprinted by content, and system files by metadata, which is faster.
fn compute_fingerprint(root: &Path, dependency: &str, build_directory_pattern: &Regex) -> String {
    if dependency == ENTIRE_BUILD {
        return compute_key(&root.as_os_str());
    }
    let path = root.join(dependency);
    let Ok(stat) = path.metadata() else { return String::new() };
    if dependency.ends_with('/') {
        let entries = fs::read_dir(&path).into_iter().flatten().flatten();
        let mut names: Vec<_> =
            entries.map(|entry| entry.file_name()).filter(|name| !is_derived_name(name)).collect();
        names.sort();
        compute_key(&names)
    } else if !stat.is_file() {
        format!("{:o}", stat.mode())
    } else if dependency.starts_with('/') {
        compute_key(&(stat.mode(), stat.size(), stat.ino(), stat.mtime(), stat.mtime_nsec()))
    } else {
        let content = fs::read(&path).unwrap_or_default();
        let content_hash = hash_bytes(&build_directory_pattern.replace_all(&content, b""));
        format!("{content_hash}{:o}", stat.mode() & 0o100)
    }
}
