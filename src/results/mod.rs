//! Caches each result with the files and functions that it depended on. A cached result is valid
//! for any build in which all of those are unchanged.

pub mod baseline;
mod dependencies;
mod failures;
mod impact;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};

pub use self::dependencies::Dependencies;
use self::dependencies::{DependencyTracker, Fingerprints, FunctionTrace};
pub use self::failures::EarlierFailures;
use self::impact::ImpactAnalyzer;
use crate::model::outcome::ModuleResult;
use crate::store::Store;
use crate::store::key::compute_key;
use crate::suite::Target;
use crate::suite::job::Report;
use crate::sys::files;

/// For each module: enough for the baseline and the last few edits of a patch.
const MAX_RESULT_RECORDS: usize = 4;

#[derive(Serialize, Deserialize)]
struct Record<T> {
    inputs: RecordInputs,
    value: T,
}

#[derive(Serialize, Deserialize)]
struct RecordInputs {
    fingerprints: Fingerprints,
    functions: Option<FunctionTrace>,
}

/// A value whose dependencies are unchanged.
pub struct CacheHit<T> {
    pub value: T,
    pub dependencies: Dependencies,
    file: PathBuf,
}

#[derive(Serialize, Deserialize)]
pub struct CachedResult {
    pub result: ModuleResult,
    /// Whether a run on a baseline has failed in the same ways.
    is_preexisting: bool,
}

pub struct ResultCache<'a> {
    directory: PathBuf,
    tracker: DependencyTracker,
    analyzer: ImpactAnalyzer<'a>,
}

impl<'a> ResultCache<'a> {
    /// `context_key` covers every input other than files: options, user and environment.
    /// `reference` is a build without patches.
    pub fn new(store: &'a Store, context_key: &str, reference: &'a Target) -> Result<Self> {
        Ok(Self {
            directory: store.get_cache_path("results").join(context_key),
            tracker: DependencyTracker::new(store)?,
            analyzer: ImpactAnalyzer::new(store, reference),
        })
    }

    /// Returns a cached result that is valid for `target`, or the reason for the cache miss.
    pub fn find_result(
        &mut self,
        target: &Target,
        module: &str,
    ) -> Result<CacheHit<CachedResult>, String> {
        self.load_value(target, module)
    }

    /// Stores the result of a full module run, if it was traced and can be reused.
    pub fn store_result(&mut self, target: &Target, module: &str, report: &Report) -> Result<()> {
        if report.result.is_complete()
            && report.result.can_rerun_failures_only()
            && let Some(dependencies) = self.list_dependencies(target, report)
        {
            let value = CachedResult { result: report.result.clone(), is_preexisting: false };
            self.store_value(target, module, &dependencies, &value)?;
        }
        Ok(())
    }

    /// Records that the baseline fails in the same ways as `result`, if that is the cached result.
    pub fn mark_preexisting(
        &mut self,
        target: &Target,
        module: &str,
        result: &ModuleResult,
    ) -> Result<()> {
        let Ok(CacheHit { value, file, .. }) = self.find_result(target, module) else {
            return Ok(());
        };
        if !value.is_preexisting
            && value.result.replace_failures(result).is_some()
            && let Some(mut record) = files::load_json::<Record<CachedResult>>(&file)
        {
            record.value.is_preexisting = true;
            files::save_json(&file, &record)?;
        }
        Ok(())
    }

    /// Whether the failures of `hit` were seen on a baseline, and `hit` is valid for `base` too.
    pub fn is_preexisting(
        &mut self,
        hit: &CacheHit<CachedResult>,
        base: &Target,
        module: &str,
    ) -> bool {
        hit.value.is_preexisting && self.is_valid_for(hit, base, module)
    }

    /// Whether one cached result of `module` is valid for both builds, so that the difference
    /// between them does not reach it.
    pub fn is_shared(&mut self, patched: &Target, base: &Target, module: &str) -> bool {
        self.find_result(patched, module).is_ok_and(|hit| self.is_valid_for(&hit, base, module))
    }

    fn is_valid_for<T>(&mut self, hit: &CacheHit<T>, target: &Target, module: &str) -> bool {
        matches!(self.validate_record::<IgnoredAny>(target, module, &hit.file), Some(Ok(_)))
    }

    /// Returns the dependencies of `report`, or `None` if its trace is missing or incomplete.
    pub fn list_dependencies(&self, target: &Target, report: &Report) -> Option<Dependencies> {
        let trace = report.trace.as_ref().filter(|trace| !trace.is_incomplete)?;
        Some(self.tracker.list_dependencies(target, trace))
    }

    /// Returns the most recently used value stored as `name` whose dependencies are unchanged in
    /// `target`, or the reason for the cache miss. `name` contains the name of the test module.
    pub fn load_value<T: DeserializeOwned>(
        &mut self,
        target: &Target,
        name: &str,
    ) -> Result<CacheHit<T>, String> {
        let mut fewest_changes: Option<Vec<String>> = None;
        for file in list_records(&self.directory.join(name)) {
            match self.validate_record::<T>(target, name, &file) {
                Some(Ok(Record { inputs: RecordInputs { fingerprints, functions }, value })) => {
                    let paths = fingerprints.into_keys().collect();
                    let dependencies = Dependencies { paths, functions };
                    return Ok(CacheHit { value, dependencies, file });
                }
                Some(Err(changes)) => {
                    fewest_changes = fewest_changes
                        .filter(|fewest| fewest.len() <= changes.len())
                        .or(Some(changes));
                }
                None => {}
            }
        }
        Err(describe_cache_miss(fewest_changes.as_deref()))
    }

    pub fn store_value(
        &mut self,
        target: &Target,
        name: &str,
        dependencies: &Dependencies,
        value: &impl Serialize,
    ) -> Result<()> {
        let record = Record { inputs: self.create_inputs(target, dependencies), value };
        let file = self.directory.join(name).join(compute_key(&record.inputs.fingerprints));
        write_record(&file, &record, MAX_RESULT_RECORDS)
    }

    fn create_inputs(&mut self, target: &Target, dependencies: &Dependencies) -> RecordInputs {
        RecordInputs {
            fingerprints: self.tracker.get_fingerprints(target, &dependencies.paths),
            functions: dependencies.functions.clone(),
        }
    }

    /// If the record of `module` in `file` is valid for `target`, marks it as recently used and
    /// returns it. Otherwise returns the changes, or `None` if `file` cannot be parsed.
    fn validate_record<T: DeserializeOwned>(
        &mut self,
        target: &Target,
        module: &str,
        file: &Path,
    ) -> Option<Result<Record<T>, Vec<String>>> {
        let record: Record<T> = files::load_json(file)?;
        let mut changes = self.tracker.list_changes(target, &record.inputs.fingerprints);
        if !changes.is_empty() {
            changes = self.analyzer.list_observed_changes(
                target,
                module,
                &record.inputs,
                changes,
                &mut self.tracker,
            );
        }
        if !changes.is_empty() {
            return Some(Err(changes));
        }
        _ = fs::File::open(file).map(|file| file.set_modified(std::time::SystemTime::now()));
        Some(Ok(record))
    }
}

/// `changes` are the changed dependencies of the closest record, or `None` if there is no record.
fn describe_cache_miss(changes: Option<&[String]>) -> String {
    match changes {
        None => "it has no earlier result with these options".to_owned(),
        Some(paths) if paths.len() <= 3 => format!("{} changed", paths.join(", ")),
        Some(paths) => {
            let omitted_count = paths.len() - 2;
            format!("{} and {omitted_count} more changed", paths[omitted_count..].join(", "))
        }
    }
}

/// Lists the record files in `directory`, the most recently used first.
fn list_records(directory: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    let mut files: Vec<_> = entries.map(|entry| entry.path()).collect();
    files.sort_by_cached_key(|file| {
        std::cmp::Reverse(file.metadata().and_then(|metadata| metadata.modified()).ok())
    });
    files
}

/// Writes `file`, and evicts the records beyond `max_count` from its directory.
fn write_record(file: &Path, record: &Record<impl Serialize>, max_count: usize) -> Result<()> {
    files::save_json(file, record)?;
    for evicted_file in file.parent().into_iter().flat_map(list_records).skip(max_count) {
        _ = fs::remove_file(evicted_file);
    }
    Ok(())
}
