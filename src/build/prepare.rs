//! Prepares a directory for make. It copies the nearest complete build if one is safe to reuse, and
//! otherwise checks out the sources and restores or runs configure.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use git2::Oid;

use super::make::BuildDirectory;
use super::stale::Effect;
use super::units::Units;
use super::workspace::Relocation;
use super::{Build, Builder, Inputs, Record, integrity, shadowing, stale, workspace};
use crate::model::event::Stage;
use crate::source::extract;
use crate::source::objects::Changes;
use crate::store;
use crate::store::key::compute_key;
use crate::sys::files;

/// The number of most recent builds that are considered for an incremental build.
const MAX_CANDIDATE_COUNT: usize = 24;

pub struct PreparedTree {
    /// The sources on disk.
    pub tree: Oid,
    /// cpatch wrote no source file after this time.
    pub sources_written: SystemTime,
    /// The translation units that are already compiled.
    pub units: Units,
}

pub fn prepare_directory(
    builder: &Builder,
    directory: &BuildDirectory,
    inputs: &Inputs,
    tree: Oid,
) -> Result<PreparedTree> {
    let sources = builder.objects.compute_changes(None, tree)?;
    let prepared = match find_nearest_build(builder, inputs, tree) {
        Some((_, origin)) => derive_from_build(builder, &origin, &directory.root, tree)?,
        None => {
            let sources_written = check_out_and_configure(builder, directory, inputs, &sources)?;
            PreparedTree { tree, sources_written, units: Units::new() }
        }
    };
    write_lookup_digest(directory, &sources)?;
    Ok(prepared)
}

/// Returns the time at which `sources` had been written.
pub fn check_out_and_configure(
    builder: &Builder,
    directory: &BuildDirectory,
    inputs: &Inputs,
    sources: &Changes,
) -> Result<SystemTime> {
    let stage = Stage::new("check out", 1);
    extract::write_changes(builder.objects, &directory.root, sources)?;
    drop(stage);
    let sources_written = SystemTime::now();
    restore_or_run_configure(builder, directory, inputs, sources)?;
    Ok(sources_written)
}

pub fn write_lookup_digest(directory: &BuildDirectory, sources: &Changes) -> Result<()> {
    let digest = shadowing::compute_lookup_digest(
        &directory.root,
        sources,
        &directory.config.include_directories,
    );
    files::replace_file(&directory.lookup_digest_file, digest.as_bytes())
}

/// Returns the distance to `tree` of the nearest reusable build, and that build.
pub fn find_nearest_build(builder: &Builder, inputs: &Inputs, tree: Oid) -> Option<(usize, Build)> {
    let is_compatible = |record: &Record| {
        let candidate = &record.inputs;
        // The candidate's regenerated files remain in the copy, so this build must regenerate them
        // too.
        candidate.regenerations.iter().all(|step| inputs.regenerations.contains(step))
            && (inputs.is_patched || !candidate.is_patched)
            && (&candidate.config, &candidate.role, &candidate.autoconf, &candidate.probes)
                == (&inputs.config, &inputs.role, &inputs.autoconf, &inputs.probes)
    };
    let complete_entries =
        builder.store.list_builds().into_iter().rev().filter(|summary| summary.last_used.is_some());
    let builds = complete_entries
        .filter_map(|summary| Build::open(builder.store.open_build_entry(&summary.key).ok()?).ok());
    let sources = builder.objects.compute_changes(None, tree).ok()?;
    let system_headers = shadowing::list_system_headers(&inputs.config.include_directories);
    let ambiguous_paths = shadowing::find_ambiguous_paths(&sources, &system_headers);
    let with_distance = |build: Build| {
        let origin_tree = build.get_compiled_tree().ok()?;
        let changes = builder.objects.compute_changes(Some(origin_tree), tree).ok()?;
        // A system header may include the shadowed name, so any object may be stale.
        let is_shadowing = |path: &PathBuf| {
            ambiguous_paths.contains(path)
                && !builder.objects.has_file(origin_tree, path).unwrap_or(false)
        };
        if changes.keys().any(is_shadowing) {
            return None;
        }
        Some((stale::compute_distance(&changes)?, build))
    };
    let compatible_builds =
        builds.filter(|build| is_compatible(&build.record)).take(MAX_CANDIDATE_COUNT);
    let mut candidates: Vec<_> = compatible_builds.filter_map(with_distance).collect();
    candidates.sort_by_key(|(distance, _)| *distance);
    candidates.into_iter().find(|(_, build)| build.cache_entry.is_intact())
}

/// Copies `origin` to `root`, and updates the copy's sources to `tree`.
pub fn derive_from_build(
    builder: &Builder,
    origin: &Build,
    root: &Path,
    tree: Oid,
) -> Result<PreparedTree> {
    let _stage = Stage::new("copy the nearest build", 1);
    let objects = builder.objects;
    let record = &origin.record;
    let sources = objects.compute_changes(None, tree)?;
    let changes = objects.compute_changes(Some(origin.get_compiled_tree()?), tree)?;
    let effect = stale::get_max_effect(&changes);
    // Cached bytecode is stale if the bytecode compiler changes or a source file is deleted.
    let is_bytecode_valid =
        changes.iter().all(|(path, entry)| entry.is_some() && !affects_bytecode(path));
    let manifest =
        origin.cache_entry.load_manifest().context("the build to copy has no manifest")?;
    workspace::copy_build(
        &origin.root,
        root,
        &Relocation::new(&record.build_path, root)?,
        &sources,
        |path| {
            integrity::is_original_file(&manifest, path)
                && (is_bytecode_valid || !workspace::is_bytecode(path))
        },
    )?;

    // setup.py and .pyc files compare mtimes in seconds, so a changed file needs an mtime in a
    // later second than the build.
    let next_second = record.finish_time + Duration::from_millis(1020);
    std::thread::sleep(
        next_second
            .duration_since(SystemTime::now())
            .unwrap_or_default()
            .min(Duration::from_secs(2)),
    );
    extract::write_changes(objects, root, &changes)?;
    if effect > Effect::None {
        invalidate_includers(root, &changes)?;
    }
    Ok(PreparedTree { tree, sources_written: SystemTime::now(), units: record.units.clone() })
}

/// Updates the mtime of each file that includes one of `changes`, so that make recompiles it.
fn invalidate_includers(root: &Path, changes: &Changes) -> Result<()> {
    let includers = workspace::find_includers(root, changes.keys());
    for includer in &includers {
        workspace::set_mtime(&root.join(includer), SystemTime::now())?;
    }
    // The JIT's script keeps existing stencils while its digest matches, and that omits headers.
    if includers.iter().any(|includer| includer.starts_with(stale::JIT_DIRECTORY)) {
        for entry in fs::read_dir(root)? {
            let entry = entry?;
            if stale::is_jit_output(Path::new(&entry.file_name())) {
                fs::remove_file(entry.path())?;
            }
        }
    }
    Ok(())
}

fn affects_bytecode(path: &Path) -> bool {
    stale::get_path_effect(path) > Effect::None || path.starts_with("Lib/importlib")
}

/// configure's output depends only on its input files and the machine, so it is cached.
fn restore_or_run_configure(
    builder: &Builder,
    directory: &BuildDirectory,
    inputs: &Inputs,
    sources: &Changes,
) -> Result<()> {
    let configure_inputs =
        sources.iter().filter(|(path, _)| stale::get_path_effect(path) == Effect::Configure);
    let configure_inputs: Vec<_> = configure_inputs
        .map(|(path, entry)| (path.to_string_lossy(), entry.map(|entry| entry.blob.to_string())))
        .collect();
    let key = compute_key(&(&inputs.config, &inputs.autoconf, configure_inputs));
    let _lock = builder.store.acquire_lock(&format!("configure-{key}"))?;
    let get_directory = |is_patched: bool| {
        builder.store.get_make_safe_path("configured").join(compute_key(&(&key, is_patched)))
    };
    // configure can run patched code, so an unpatched build never takes a patched build's output.
    let stored_output = [false, inputs.is_patched].into_iter().find_map(|is_patched| {
        let cached_directory = get_directory(is_patched).join("files");
        let manifest = store::manifest::load_verified(
            &cached_directory,
            &cached_directory.with_file_name("seal"),
        )?;
        Some((cached_directory, manifest))
    });
    let root = &directory.root;

    if let Some((cached_directory, manifest)) = stored_output {
        let outputs = workspace::list_files(&cached_directory, &cached_directory);
        let outputs: Vec<_> = outputs.filter(|path| manifest.contains(path)).collect();
        for path in &outputs {
            _ = fs::remove_file(root.join(path));
        }
        workspace::copy_files(
            &cached_directory,
            root,
            outputs.iter().cloned(),
            &Relocation::new(&cached_directory, root)?,
            |_| true,
        )?;
        // All outputs get the same mtime, later than the sources', or make would rerun
        // config.status.
        let now = SystemTime::now();
        outputs.iter().try_for_each(|path| workspace::set_mtime(&root.join(path), now))?;
    } else {
        directory.configure(inputs.autoconf.is_some())?;
        let is_regenerated = |path: &Path| {
            inputs.autoconf.is_some() && (path == "configure" || path == "pyconfig.h.in")
        };
        let is_output = |path: &PathBuf| {
            is_regenerated(path)
                || !(sources.contains_key(path) || path.starts_with("autom4te.cache"))
        };
        let outputs: Vec<_> = workspace::list_files(root, root).filter(is_output).collect();
        let entry_directory = get_directory(inputs.is_patched);
        let cached_directory = entry_directory.join("files");
        files::remove_directory(&entry_directory)?;
        workspace::copy_files(
            root,
            &cached_directory,
            outputs.iter().cloned(),
            &Relocation::new(root, &cached_directory)?,
            |_| true,
        )?;
        store::manifest::write_manifest(&cached_directory, &entry_directory.join("seal"))?;
    }
    directory.create_object_directories()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sys::files;

    #[test]
    fn the_jit_stencils_are_removed_only_if_a_header_that_they_use_changes() {
        let directory = tempfile::tempdir().unwrap();
        let root = directory.path();
        let outputs =
            ["jit_stencils.h", "jit_stencils-x86_64.h", "jit_shim-x86_64.o", ".jit-stamp"];
        let sources = [
            ("Tools/jit/template.c", "#include \"Python.h\"\n"),
            ("Include/Python.h", "#include \"object.h\"\n"),
            ("Modules/a.c", "#include \"a.h\"\n"),
        ];
        for (path, text) in sources.into_iter().chain(outputs.map(|path| (path, ""))) {
            files::replace_file(&root.join(path), text.as_bytes()).unwrap();
        }
        for (changed_header, expected) in [("Modules/a.h", true), ("Include/object.h", false)] {
            invalidate_includers(root, &Changes::from([(changed_header.into(), None)])).unwrap();
            assert_eq!(outputs.map(|path| root.join(path).exists()), [expected; 4]);
        }
    }
}
