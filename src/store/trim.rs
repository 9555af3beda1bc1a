//! Limits the total size of the small cache entries. They have no usage locks, so they are trimmed
//! only while no other cpatch process has the store open, and at most once a day.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::Result;

use super::{Store, list_file_metadata};
use crate::sys::files::remove_directory;

const TRIM_INTERVAL: Duration = Duration::from_secs(24 * 3600);
/// The size limit of these entries, as a fraction of the build cache's limit and in addition to it.
const SIZE_LIMIT_FRACTION: f64 = 0.1;

struct Entry {
    directory: PathBuf,
    bytes: u64,
    last_used: SystemTime,
}

impl Store {
    /// Trims the cache if that is due, and returns the shared lock that marks the store as in use.
    pub(super) fn trim_and_lock(&self) -> Result<File> {
        let usage_lock = self.open_lock_file("store")?;
        let timestamp_file = self.get_cache_path("trimmed");
        let last_trim_time = timestamp_file.metadata().and_then(|metadata| metadata.modified());
        let is_recent =
            last_trim_time.is_ok_and(|time| time.elapsed().is_ok_and(|age| age < TRIM_INTERVAL));
        if !is_recent && usage_lock.try_lock().is_ok() {
            self.trim_entries((Self::get_size_limit()? as f64 * SIZE_LIMIT_FRACTION) as u64)?;
            // Ignore the error, so that `cache prune` can run on a full disk.
            _ = fs::write(timestamp_file, "\n");
        }
        usage_lock.lock_shared()?;
        Ok(usage_lock)
    }

    fn trim_entries(&self, max_bytes: u64) -> Result<()> {
        let parent_directories = [
            self.get_cache_path("results"),
            self.get_make_safe_path("packages"),
            self.get_make_safe_path("configured"),
        ];
        let paths =
            parent_directories.iter().filter_map(|parent| fs::read_dir(parent).ok()).flatten();
        let paths = paths.flatten().map(|entry| entry.path());
        let mut entries: Vec<_> = paths.filter(|path| is_entry(path)).map(measure_entry).collect();
        entries.sort_by_key(|entry| std::cmp::Reverse(entry.last_used));
        let mut total_bytes = 0;
        for entry in entries {
            total_bytes += entry.bytes;
            if total_bytes > max_bytes {
                remove_directory(&entry.directory)?;
            }
        }
        Ok(())
    }
}

fn is_entry(path: &Path) -> bool {
    path.is_dir()
        && path.file_name().is_some_and(|name| super::key::is_key(&name.to_string_lossy()))
}

fn measure_entry(directory: PathBuf) -> Entry {
    let mut bytes = 0;
    let mut last_used = SystemTime::UNIX_EPOCH;
    for metadata in list_file_metadata(&directory) {
        bytes += metadata.len();
        last_used = [metadata.accessed(), metadata.modified()]
            .into_iter()
            .flatten()
            .fold(last_used, Ord::max);
    }
    Entry { directory, bytes, last_used }
}
