//! Accumulates the accesses that the tracer sees into a [`Trace`].

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::model::probe::{IMPORT_LISTING_PATH, Slots};
use crate::sys::platform::Trace;

/// Paths are stored as `OsString`, which hashes several times faster than `PathBuf`.
#[derive(Default)]
pub struct Recorder {
    accessed_paths: HashSet<OsString>,
    read_paths: HashSet<OsString>,
    listed_directories: HashSet<OsString>,
    scanned_directories: HashSet<OsString>,
    pub is_incomplete: bool,
    /// The paths resolved since a symbolic link was last created, and whether they were read;
    /// `None` until one is created.
    resolved_paths: Option<HashSet<(OsString, bool)>>,
    /// For each thread whose last read was of cached bytecode, the source of that bytecode.
    pending_imports: HashMap<u32, PathBuf>,
    /// By the thread in which importlib is listing a directory.
    import_listings: HashMap<u32, ImportListing>,
}

/// The steps of one call of `os.listdir`.
enum ImportListing {
    Announced,
    Opened,
    Reading(PathBuf),
}

impl Recorder {
    pub fn record_path(&mut self, thread_id: u32, path: PathBuf, is_read: bool) {
        let listing = self.import_listings.remove(&thread_id);
        if path.as_os_str() == IMPORT_LISTING_PATH {
            self.import_listings.insert(thread_id, ImportListing::Announced);
            return;
        } else if let Some(ImportListing::Announced) = listing {
            self.import_listings.insert(thread_id, ImportListing::Opened);
        }
        let is_read = is_read && !self.track_import(thread_id, &path);
        // Resolve now: a link that a test creates is usually removed before the trace is read.
        let is_new = self
            .resolved_paths
            .as_mut()
            .is_some_and(|resolved| resolved.insert((path.clone().into(), is_read)));
        let target = is_new.then(|| resolve_links(&path)).flatten();
        for path in target.into_iter().chain([path]).map(OsString::from) {
            if is_read {
                self.read_paths.insert(path.clone());
            }
            self.accessed_paths.insert(path);
        }
    }

    pub fn record_listing(&mut self, thread_id: u32, directory: PathBuf) {
        let is_import = match self.import_listings.remove(&thread_id) {
            Some(ImportListing::Opened) => true,
            Some(ImportListing::Reading(imported_directory)) => imported_directory == directory,
            Some(ImportListing::Announced) | None => false,
        };
        if is_import {
            self.import_listings.insert(thread_id, ImportListing::Reading(directory.clone()));
        } else {
            self.scanned_directories.insert(directory.clone().into());
        }
        self.listed_directories.insert(directory.into());
    }

    pub fn record_symlink(&mut self) {
        self.resolved_paths = Some(HashSet::new());
    }

    /// `slots` is `None` if the function map could not be read.
    pub fn into_trace(self, slots: Option<Slots>) -> Trace {
        // JSON cannot represent paths that are not UTF-8. Only tests create them; CPython's tree
        // has none.
        let keep_utf8_paths = |paths: HashSet<OsString>| {
            paths.into_iter().filter(|path| path.to_str().is_some()).map(PathBuf::from).collect()
        };
        Trace {
            accessed_paths: keep_utf8_paths(self.accessed_paths),
            read_paths: keep_utf8_paths(self.read_paths),
            listed_directories: keep_utf8_paths(self.listed_directories),
            scanned_directories: keep_utf8_paths(self.scanned_directories),
            is_incomplete: self.is_incomplete || slots.is_none(),
            slots: slots.unwrap_or_default(),
        }
    }

    /// Returns whether the read of `path` is part of an import. importlib opens a module's cached
    /// bytecode, and then its source if that bytecode is missing or stale.
    fn track_import(&mut self, thread_id: u32, path: &Path) -> bool {
        if let Some(source) = find_bytecode_source(path) {
            self.pending_imports.insert(thread_id, source);
            return true;
        }
        self.pending_imports.remove(&thread_id).is_some_and(|source| source == path)
    }
}

fn find_bytecode_source(path: &Path) -> Option<PathBuf> {
    let directory = path.parent().filter(|_| path.as_os_str().as_bytes().ends_with(b".pyc"))?;
    let source = directory.with_file_name(path.file_prefix()?).with_added_extension("py");
    directory.ends_with("__pycache__").then_some(source)
}

/// Resolves the symbolic links in `path`, even if its last component does not exist.
fn resolve_links(path: &Path) -> Option<PathBuf> {
    if path.starts_with("/proc") || path.starts_with("/dev") {
        return None;
    }
    let resolve_by_parent = || Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?));
    path.canonicalize().ok().or_else(resolve_by_parent)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_listing_after_an_announcement_is_an_import() {
        let mut recorder = Recorder::default();
        recorder.record_path(1, IMPORT_LISTING_PATH.into(), false);
        for (thread_id, directory) in [(2, "/other_thread"), (1, "/imported"), (1, "/later")] {
            recorder.record_path(thread_id, directory.into(), true);
            recorder.record_listing(thread_id, directory.into());
            recorder.record_listing(thread_id, directory.into());
        }
        let trace = recorder.into_trace(Some(Slots::default()));
        assert_eq!(trace.scanned_directories, ["/later".into(), "/other_thread".into()].into());
        assert_eq!(trace.listed_directories.len(), 3);
    }

    #[test]
    fn source_counts_as_read_unless_the_thread_has_just_opened_its_bytecode() {
        let mut recorder = Recorder::default();
        for (thread_id, path) in [
            (1, "/Lib/__pycache__/imported.cpython-313.pyc"),
            (2, "/Lib/__pycache__/other_thread.cpython-313.pyc"),
            (1, "/Lib/imported.py"),
            (1, "/Lib/other_thread.py"),
            (1, "/Lib/__pycache__/twice.cpython-313.opt-1.pyc"),
            (1, "/Lib/twice.py"),
            (1, "/Lib/twice.py"),
        ] {
            recorder.record_path(thread_id, path.into(), true);
        }
        recorder.record_path(1, "/Lib/queried.py".into(), false);
        let trace = recorder.into_trace(Some(Slots::default()));
        assert_eq!(
            trace.read_paths,
            ["/Lib/other_thread.py".into(), "/Lib/twice.py".into()].into()
        );
        assert!(trace.accessed_paths.contains(Path::new("/Lib/imported.py")));
    }
}
