//! Decides whether the change to a file can affect a test, given the functions that the test
//! entered in an earlier build. Any change that cannot be attributed to functions affects it.

mod bytecode;
mod native;
mod objects;
mod python;

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use regex::regex;

use self::native::{BUILD_FILES, Binary, ObjectComparison};
use super::RecordInputs;
use super::dependencies::{DependencyTracker, FunctionTrace};
use crate::model::probe::Slots;
use crate::store::Store;
use crate::store::build_cache::{BuildCacheEntry, TREE_DIRECTORY};
use crate::suite::Target;

const FROZEN_DIRECTORY: &str = "Python/frozen_modules";

/// The changes to one file, each described as the subject of "changed".
#[derive(Default)]
struct Impact {
    /// By the slot of a function that observes the change.
    changes_by_slot: BTreeMap<u32, String>,
    /// By a fragment of the name of a test module that may observe the change in any way.
    changes_by_test_name: BTreeMap<String, String>,
    /// The changed C functions, if the file contains the bytecode compiler.
    core_functions: BTreeSet<String>,
}

impl Impact {
    fn find_change(&self, slots: &Slots, module: &str) -> Option<&String> {
        let by_slot = self.changes_by_slot.iter().filter(|(slot, _)| slots.contains(**slot));
        let by_name = self.changes_by_test_name.iter().filter(|(name, _)| module.contains(*name));
        by_slot.map(|(_, change)| change).chain(by_name.map(|(_, change)| change)).next()
    }

    fn merge_impact(&mut self, other: Self) {
        self.changes_by_slot.extend(other.changes_by_slot);
        self.changes_by_test_name.extend(other.changes_by_test_name);
    }
}

/// An earlier build, compared with the build that needs a result.
struct BuildPair {
    /// Keeps the earlier build from being evicted.
    _entry: BuildCacheEntry,
    old_root: PathBuf,
    objects: OnceCell<ObjectComparison>,
    /// By path. An error describes a change that every user of the file observes.
    impacts: HashMap<String, Result<Impact, String>>,
}

pub struct ImpactAnalyzer<'a> {
    store: &'a Store,
    /// A build without patches.
    reference: &'a Target,
    /// By the keys of the old and the new build. `None` if the old one is evicted or modified.
    pairs: HashMap<(String, String), Option<BuildPair>>,
    compiler_slots: Option<Result<Slots, String>>,
    /// The reference's binaries, by path.
    reference_binaries: HashMap<String, Option<Binary>>,
}

/// A dependency of `module` that has changed since it was recorded with `trace`.
struct ChangedFile<'a> {
    module: &'a str,
    trace: &'a FunctionTrace,
    path: &'a str,
    recorded_fingerprint: &'a str,
}

impl<'a> ImpactAnalyzer<'a> {
    pub fn new(store: &'a Store, reference: &'a Target) -> Self {
        let (pairs, reference_binaries) = Default::default();
        Self { store, reference, pairs, compiler_slots: None, reference_binaries }
    }

    /// `changed_paths` are the dependencies in `inputs` that differ in `target`. Describes at least
    /// one of their changes, unless `module` can observe none.
    pub fn list_observed_changes(
        &mut self,
        target: &Target,
        module: &str,
        inputs: &RecordInputs,
        mut changed_paths: Vec<String>,
        tracker: &mut DependencyTracker,
    ) -> Vec<String> {
        let Some(trace) = &inputs.functions else { return changed_paths };
        let is_data = |path: &String| !is_code(target, path) || trace.read_paths.contains(path);
        if changed_paths.iter().any(is_data) {
            changed_paths.retain(is_data);
            return changed_paths;
        }
        Vec::from_iter(changed_paths.iter().find_map(|path| {
            let recorded_fingerprint = &inputs.fingerprints[path];
            let file = ChangedFile { module, trace, path, recorded_fingerprint };
            self.find_observed_change(target, &file, tracker)
        }))
    }

    /// Describes a change to `file` in `target` that its test module can observe, if there is one.
    fn find_observed_change(
        &mut self,
        target: &Target,
        file: &ChangedFile,
        tracker: &mut DependencyTracker,
    ) -> Option<String> {
        let ChangedFile { module, trace, path, recorded_fingerprint } = *file;
        let key = (trace.build_key.clone(), target.key.clone());
        let pair = self.pairs.entry(key).or_insert_with(|| open_pair(self.store, &trace.build_key));
        let Some(pair) = pair else { return Some(path.to_owned()) };
        if tracker.get_fingerprint(&pair.old_root, path) != recorded_fingerprint {
            return Some(path.to_owned());
        }
        if !pair.impacts.contains_key(path) {
            let impact = pair.compute_impact(self.reference, target, path, tracker);
            let describe_error =
                |error: anyhow::Error| format!("{path} ({error})").replace(",)", ")");
            pair.impacts.insert(path.to_owned(), impact.map_err(describe_error));
        }
        let impact = match &pair.impacts[path] {
            Ok(impact) => impact,
            Err(change) => return Some(change.clone()),
        };
        if let Some(change) = impact.find_change(&trace.slots, module) {
            return Some(change.clone());
        }
        let core_functions = impact.core_functions.clone();
        let function = core_functions.iter().find(|name| self.may_produce_bytecode(path, name))?;
        Some(format!("{function}(), which the bytecode compiler uses,"))
    }

    fn may_produce_bytecode(&mut self, path: &str, function: &str) -> bool {
        let reference = self.reference;
        let slots = self.compiler_slots.get_or_insert_with(|| {
            bytecode::load_compiler_slots(reference).map_err(|error| error.to_string())
        });
        let read_binary = || Binary::read(&reference.root.join(path)).ok();
        let binary = self.reference_binaries.entry(path.to_owned()).or_insert_with(read_binary);
        let (Ok(slots), Some(binary)) = (slots, binary) else { return true };
        // The reference cannot show who calls a function that only a patch has.
        binary.get_slots(function).is_none_or(|own| own.iter().any(|&slot| slots.contains(slot)))
    }
}

/// Whether the changes to `path`, a file or a listing, are attributed to functions. Those to a test
/// are not, because tests assert their own line numbers and unittest finds them by enumeration.
fn is_code(target: &Target, path: &str) -> bool {
    let is_test = regex!(r"/(tests?|idle_test)/").is_match(path)
        && !regex!(r"^Lib/test/(support|libregrtest)/").is_match(path);
    // The name of an encoding's module is computed at run time.
    let is_package = regex!(r"^Lib/(.*/)?$").is_match(path) && path != "Lib/encodings/";
    is_package
        || target.root.join(path) == target.python
        || (!is_test && regex!(r"^[^/.].*\.(py|so(\.[\d.]+)?)$").is_match(path))
}

fn open_pair(store: &Store, old_key: &str) -> Option<BuildPair> {
    let entry = store.open_build_entry(old_key).ok().filter(BuildCacheEntry::is_intact)?;
    // Results that depend on the build keep it from being the next to be evicted.
    entry.mark_used().ok()?;
    let old_root = entry.directory.join(TREE_DIRECTORY);
    Some(BuildPair { _entry: entry, old_root, objects: OnceCell::new(), impacts: HashMap::new() })
}

impl BuildPair {
    fn compute_impact(
        &self,
        reference: &Target,
        target: &Target,
        path: &str,
        tracker: &mut DependencyTracker,
    ) -> Result<Impact> {
        ensure!(
            target.root.join(path).exists() && self.old_root.join(path).exists(),
            "its existence"
        );
        if path.ends_with(".py") || path.ends_with('/') {
            return python::compute_impact(reference, &self.old_root, target, Path::new(path));
        }
        for file in BUILD_FILES {
            let old_fingerprint = tracker.get_fingerprint(&self.old_root, file).to_owned();
            ensure!(old_fingerprint == tracker.get_fingerprint(&target.root, file), "{file}");
        }
        let binary = Binary::read(&self.old_root.join(path))?;
        let is_core = binary.is_core();
        let frozen_sources =
            if is_core { self.list_changed_frozen_sources(target)? } else { Vec::new() };
        let objects =
            self.objects.get_or_init(|| ObjectComparison::new([&self.old_root, &target.root]));
        let functions = objects.list_changed_functions(&binary, !frozen_sources.is_empty())?;

        let mut impact = Impact::default();
        for name in functions.iter().filter(|name| binary.has_function(name)) {
            let slots =
                binary.get_slots(name).with_context(|| format!("{name}, without a probe"))?;
            let slots = slots.iter();
            impact.changes_by_slot.extend(slots.map(|&slot| (slot, format!("{name}() in {path}"))));
        }
        if is_core {
            impact.core_functions = functions;
        }
        for source in frozen_sources {
            match python::compute_impact(reference, &self.old_root, target, &source) {
                Ok(source_impact) => impact.merge_impact(source_impact),
                Err(change) => {
                    let change = format!("{} ({change})", source.display());
                    let slots = python::list_slots(&source, python::MODULE_LINE).into_iter();
                    impact.changes_by_slot.extend(slots.map(|slot| (slot, change.clone())));
                }
            }
        }
        Ok(impact)
    }

    /// Lists the source of each frozen module whose bytecode differs in `target`. Fails if that
    /// source is unchanged or unknown.
    fn list_changed_frozen_sources(&self, target: &Target) -> Result<Vec<PathBuf>> {
        let is_changed = |path: &Path| {
            fs::read(self.old_root.join(path)).ok() != fs::read(target.root.join(path)).ok()
        };
        ensure!(!is_changed(Path::new("Python/frozen.c")), "the list of frozen modules");
        let mut sources = Vec::new();
        for entry in fs::read_dir(target.root.join(FROZEN_DIRECTORY)).into_iter().flatten() {
            let header = Path::new(FROZEN_DIRECTORY).join(entry?.file_name());
            if is_changed(&header) {
                let module = header.file_stem().unwrap_or_default().to_string_lossy();
                let source = PathBuf::from(format!("Lib/{}.py", module.replace('.', "/")));
                let source = Some(source).filter(|source| is_changed(source));
                sources.push(source.with_context(|| format!("the frozen module {module}"))?);
            }
        }
        Ok(sources)
    }
}
