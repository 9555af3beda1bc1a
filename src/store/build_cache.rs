//! Entries of the build cache. Each is built in its final directory and marked complete last. It
//! cannot be evicted while a process holds its usage lock.

use std::fs::{self, File};
use std::path::PathBuf;
use std::time::SystemTime;

use anyhow::Result;
use serde::{Serialize, de::DeserializeOwned};

use super::key::is_key;
use super::manifest::Manifest;
use super::{Store, list_file_metadata, manifest, read_gigabytes_variable};
use crate::sys::files::{load_json, remove_directory, save_json};

/// The name of the source tree's directory within an entry.
pub const TREE_DIRECTORY: &str = "cpython";
const MANIFEST_FILE: &str = "seal";
const SIZE_FILE: &str = "bytes.json";
/// Its existence marks the entry as complete, and its mtime is the time of the last use.
const RECORD_FILE: &str = "record.json";
const DEFAULT_LIMIT_GB: f64 = 10.0;

pub struct BuildCacheEntry {
    pub key: String,
    pub directory: PathBuf,
    usage_lock: File,
}

/// The information about an entry that is read without locking it.
pub struct BuildSummary {
    pub key: String,
    pub bytes: u64,
    /// `None` for an incomplete entry.
    pub last_used: Option<SystemTime>,
}

impl BuildCacheEntry {
    /// The record that [`BuildCacheEntry::mark_complete`] wrote, or `None` for an incomplete entry.
    pub fn load_record<T: DeserializeOwned>(&self) -> Option<T> {
        load_json(&self.directory.join(RECORD_FILE))
    }

    pub fn is_intact(&self) -> bool {
        manifest::is_intact(
            &self.directory.join(TREE_DIRECTORY),
            &self.directory.join(MANIFEST_FILE),
        )
    }

    pub fn load_manifest(&self) -> Option<Manifest> {
        load_json(&self.directory.join(MANIFEST_FILE))
    }

    /// The paths that were added to the tree, or `None` if a file in its manifest is modified. The
    /// caller must hold the lock under which the entry is built.
    pub fn find_added_paths(&self) -> Result<Option<Vec<PathBuf>>> {
        let Some(mut manifest) = self.load_manifest() else { return Ok(None) };
        let Some(comparison) = manifest.compare(&self.directory.join(TREE_DIRECTORY)) else {
            return Ok(None);
        };
        if comparison.has_new_identities {
            save_json(&self.directory.join(MANIFEST_FILE), &manifest)?;
        }
        Ok(Some(comparison.added_paths))
    }

    pub fn mark_used(&self) -> Result<()> {
        Ok(File::open(self.directory.join(RECORD_FILE))?.set_modified(SystemTime::now())?)
    }

    /// Keeps the usage lock open across `exec`, so that the entry is not evicted while the new
    /// program runs.
    pub fn keep_lock_across_exec(&self) -> Result<()> {
        Ok(rustix::io::fcntl_setfd(&self.usage_lock, rustix::io::FdFlags::empty())?)
    }

    pub fn remove_files(&self) -> Result<()> {
        // Remove the record first, so that a partially removed entry never appears complete.
        _ = fs::remove_file(self.directory.join(RECORD_FILE));
        remove_directory(&self.directory)
    }

    pub fn mark_complete(&self, record: &impl Serialize) -> Result<()> {
        manifest::write_manifest(
            &self.directory.join(TREE_DIRECTORY),
            &self.directory.join(MANIFEST_FILE),
        )?;
        save_json(&self.directory.join(SIZE_FILE), &compute_directory_size(&self.directory))?;
        save_json(&self.directory.join(RECORD_FILE), record)
    }
}

fn compute_directory_size(directory: &std::path::Path) -> u64 {
    list_file_metadata(directory).map(|metadata| metadata.len()).sum()
}

impl Store {
    pub fn get_builds_directory(&self) -> PathBuf {
        self.get_make_safe_path("builds")
    }

    fn open_usage_lock(&self, key: &str) -> Result<File> {
        self.open_lock_file(&format!("use-{key}"))
    }

    /// Returns the entry `key`, which need not exist, and protects it from eviction until dropped.
    pub fn open_build_entry(&self, key: &str) -> Result<BuildCacheEntry> {
        let usage_lock = self.open_usage_lock(key)?;
        usage_lock.lock_shared()?;
        Ok(BuildCacheEntry {
            key: key.to_owned(),
            directory: self.get_builds_directory().join(key),
            usage_lock,
        })
    }

    /// Whether any process, including this one, holds the usage lock of the entry `key`.
    pub fn is_build_in_use(&self, key: &str) -> Result<bool> {
        Ok(self.open_usage_lock(key)?.try_lock().is_err())
    }

    /// All entries, least recently used first.
    pub fn list_builds(&self) -> Vec<BuildSummary> {
        let entries = fs::read_dir(self.get_builds_directory()).into_iter().flatten().flatten();
        let keys = entries
            .filter_map(|entry| entry.file_name().into_string().ok())
            .filter(|name| is_key(name));
        let mut summaries: Vec<_> = keys
            .map(|key| {
                let directory = self.get_builds_directory().join(&key);
                let bytes = load_json(&directory.join(SIZE_FILE))
                    .unwrap_or_else(|| compute_directory_size(&directory));
                let last_used = directory
                    .join(RECORD_FILE)
                    .metadata()
                    .and_then(|metadata| metadata.modified())
                    .ok();
                BuildSummary { key, bytes, last_used }
            })
            .collect();
        summaries.sort_by_key(|summary| summary.last_used);
        summaries
    }

    /// The maximum total size of the build cache, in bytes.
    pub fn get_size_limit() -> Result<u64> {
        Ok((read_gigabytes_variable("CPATCH_STORE_GB", DEFAULT_LIMIT_GB)? * 1e9) as u64)
    }

    /// Removes entries that are not in use until the rest fit in `max_bytes`. Returns the removed
    /// entries.
    pub fn evict_builds(&self, max_bytes: u64) -> Result<Vec<BuildSummary>> {
        let summaries = self.list_builds();
        let mut total_bytes: u64 = summaries.iter().map(|summary| summary.bytes).sum();
        let mut evicted = Vec::new();
        for summary in summaries {
            let usage_lock = self.open_usage_lock(&summary.key)?;
            if total_bytes > max_bytes && usage_lock.try_lock().is_ok() {
                let directory = self.get_builds_directory().join(&summary.key);
                BuildCacheEntry { key: summary.key.clone(), directory, usage_lock }
                    .remove_files()?;
                total_bytes -= summary.bytes;
                evicted.push(summary);
            }
        }
        Ok(evicted)
    }
}
