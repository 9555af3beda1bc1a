//! Looks a build up in the store, and creates its entry on a cache miss.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::Result;

use super::record::BuildOutput;
use super::{Build, Builder, Inputs, Record, integrity, verify, workspace};
use crate::model::event::emit_status;
use crate::model::version::Version;
use crate::store::Store;
use crate::store::build_cache::{BuildCacheEntry, TREE_DIRECTORY};
use crate::store::key::compute_key;

impl Builder<'_> {
    /// Returns the stored build of `inputs`. Calls `build_tree` first if it is absent or modified.
    pub(super) fn get_or_create(
        &self,
        inputs: Inputs,
        version: Version,
        build_tree: impl FnOnce(&BuildCacheEntry, &Inputs) -> Result<BuildOutput>,
    ) -> Result<Build> {
        let key = compute_key(&inputs);
        let _lock = self.store.acquire_lock(&format!("make-{key}"))?;
        let is_in_use = self.store.is_build_in_use(&key)?;
        let entry = match Build::open(self.store.open_build_entry(&key)?) {
            Ok(build) if integrity::restore_build(&build, is_in_use)? => {
                build.cache_entry.mark_used()?;
                return Ok(build);
            }
            Ok(modified_build) => {
                emit_status(format!(
                    "{} has been altered, and is made again",
                    modified_build.root.display()
                ));
                modified_build.cache_entry
            }
            Err(entry) => entry,
        };
        let root = entry.directory.join(TREE_DIRECTORY);
        self.store.evict_builds(Store::get_size_limit()?)?;
        entry.remove_files()?;
        fs::create_dir_all(&entry.directory)?;
        let build_output = build_tree(&entry, &inputs)?;
        let mut record = Record::new(inputs, version, &root, &build_output, SystemTime::now())?;
        remove_extensions(&root, &record.broken_modules)?;
        let python = root.join(&record.python);
        let inspection = verify::inspect_interpreter(&root, &python, &self.config)?;
        record.missing_modules = inspection.missing_modules;
        record.external_import_paths = inspection.external_import_paths;
        entry.mark_complete(&record)?;
        Ok(Build { cache_entry: entry, root, python, record })
    }
}

/// Deletes the shared objects of `modules`. When a module no longer compiles, setup.py leaves the
/// one from the earlier build in place.
fn remove_extensions(root: &Path, modules: &[String]) -> Result<()> {
    let is_stale = |path: &PathBuf| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        name.ends_with(".so") && modules.iter().any(|module| name.split('.').next() == Some(module))
    };
    let mut stale_paths = workspace::list_files(root, &root.join("build")).filter(is_stale);
    Ok(stale_paths.try_for_each(|path| fs::remove_file(root.join(path)))?)
}
