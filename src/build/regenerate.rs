//! Runs a revision's source generators, to get the tree that a patch should have produced.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::Result;
use git2::{FileMode, Oid};

use super::generators::{Generator, has_make_target};
use super::make::BuildDirectory;
use super::{Build, Builder, Inputs, TREE_DIRECTORY, prepare, workspace};
use crate::model::error::Exit;
use crate::model::event::Stage;
use crate::model::path_kind;
use crate::model::text::format_truncated_list;
use crate::patch::diff::{RebaseOutcome, rebase_tree};
use crate::source::objects::Changes;
use crate::sys::process::Task;
use crate::sys::process::environment::Environment;

/// The context of an error that regenerating caused, and that the sources as patched may not have.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct RegenerationError(String);

/// Converts a build failure to `Exit::NoVerdict`, because the sources as patched may still build.
fn convert_build_failure(error: anyhow::Error, message: String) -> anyhow::Error {
    match Exit::from_error(&error) {
        Exit::BuildFailed => {
            Exit::NoVerdict.to_error(format!("{error:#}")).context(RegenerationError(message))
        }
        _ => error,
    }
}

/// Returns the tree of `inputs`, with the generated files that the patches left stale regenerated.
pub fn regenerate_tree(builder: &Builder, inputs: &Inputs, log_directory: &Path) -> Result<Oid> {
    let tree = inputs.tree.parse()?;
    let Some(plan) = &inputs.generator_plan else { return Ok(tree) };
    let command = format_make_command(&plan.generators);
    if Environment::from_allowlist().find_program("python3").is_none() {
        let message = format!("the patches change an input of `{command}`, which cannot run");
        return Err(Exit::NoVerdict
            .to_error("python3 is not on PATH")
            .context(RegenerationError(message)));
    }
    let regenerate_side = |inputs: &Inputs, side: &str| {
        let result = run_generators(builder, inputs, &plan.generators, log_directory);
        let message = format!(
            "the patches change an input of `{command}`, which fails on the {side} sources, \
             so its generated files may be stale"
        );
        result.map_err(|error| convert_build_failure(error, message))
    };
    let regenerated_tree = regenerate_side(inputs, "patched")?;
    if regenerated_tree == tree {
        return Ok(tree);
    }
    let base_inputs = Inputs {
        tree: plan.base_tree.clone(),
        is_patched: false,
        autoconf: None,
        ..inputs.clone()
    };
    let base_tree = plan.base_tree.parse()?;
    let regenerated_base_tree = regenerate_side(&base_inputs, "unpatched")?;
    if regenerated_base_tree == base_tree {
        return Ok(regenerated_tree);
    }
    // Reverts what the generators change in the base too, so the sides differ only by the patches.
    let objects = builder.objects;
    let RebaseOutcome::Clean(expected_tree) =
        rebase_tree(objects, regenerated_base_tree, base_tree, regenerated_tree)?
    else {
        return Ok(regenerated_tree);
    };
    // A file that the generators did not change is up to date, regardless of the base.
    let rewritten_files = objects.compute_changes(Some(tree), regenerated_tree)?;
    let mut stale_files = objects.compute_changes(Some(tree), expected_tree)?;
    stale_files.retain(|path, _| rewritten_files.contains_key(path));
    objects.apply_changes(tree, &stale_files)
}

/// Describes the files of `compiled_tree` that differ from the patched tree, if there are any.
pub fn describe_stale_files(
    builder: &Builder,
    inputs: &Inputs,
    compiled_tree: Oid,
) -> Result<Option<String>> {
    let Some(plan) = &inputs.generator_plan else { return Ok(None) };
    let changes = builder.objects.compute_changes(Some(inputs.tree.parse()?), compiled_tree)?;
    if changes.is_empty() {
        return Ok(None);
    }
    let names: Vec<_> = changes.keys().map(|path| path.to_string_lossy()).collect();
    Ok(Some(format!(
        "the patches leave generated files stale: {}. Run `{}` and add the result to the patches",
        format_truncated_list(&names),
        format_make_command(&plan.generators)
    )))
}

/// Adds the result of [`describe_stale_files`] to an error from compiling the regenerated tree.
pub fn explain_compile_error(error: anyhow::Error, description: Option<String>) -> anyhow::Error {
    let Some(description) = description else { return error };
    convert_build_failure(error, format!("{description}. With them regenerated, the build fails"))
}

pub fn find_regenerated_files(builder: &Builder, build: &Build) -> Result<Changes> {
    builder.objects.compute_changes(Some(build.get_input_tree()?), build.get_compiled_tree()?)
}

fn format_make_command(generators: &[Generator]) -> String {
    let targets: Vec<_> = generators.iter().map(Generator::get_make_target).collect();
    format!("make {}", targets.join(" "))
}

/// Runs `generators` in a temporary checkout of the tree of `inputs`, and returns the result.
fn run_generators(
    builder: &Builder,
    inputs: &Inputs,
    generators: &[Generator],
    log_directory: &Path,
) -> Result<Oid> {
    let tree = inputs.tree.parse()?;
    let scratch = builder.store.create_temp_directory()?;
    let mut directory =
        builder.create_build_directory(scratch.path().join(TREE_DIRECTORY), log_directory);
    directory.compiler_environment = directory.environment.clone();
    let root = &directory.root;
    let sources = builder.objects.compute_changes(None, tree)?;
    prepare::check_out_and_configure(builder, &directory, inputs, &sources)?;

    let read_mtimes = || -> BTreeMap<_, _> {
        let files = workspace::list_files(root, root);
        files.map(|path| (path.clone(), workspace::read_mtime(&root.join(path)))).collect()
    };
    let old_mtimes = read_mtimes();
    let stage = Stage::new("regenerate", generators.len() as u64);
    for generator in generators {
        stage.set_message(generator.get_make_target());
        run_generator(&directory, generator)?;
        stage.advance(1);
    }

    let mut changes = Changes::new();
    for (path, mtime) in read_mtimes() {
        let old_mtime = old_mtimes.get(&path);
        let entry = sources.get(&path).copied().flatten();
        // Argument Clinic creates a header for a file that has just begun to use it.
        let is_source = entry.is_some() || (old_mtime.is_none() && path_kind::is_c_source(&path));
        // A symbolic link is not followed: it could name a file that the generator cannot read.
        if is_source && old_mtime != Some(&mtime) && root.join(&path).symlink_metadata()?.is_file()
        {
            let mode = entry.map_or(FileMode::Blob, |entry| entry.mode);
            let entry = builder.objects.write_blob(&fs::read(root.join(&path))?, mode)?;
            changes.insert(path, Some(entry));
        }
    }
    builder.objects.apply_changes(tree, &changes)
}

/// Skips a target or a file that the patches add, when `directory` contains the unpatched sources.
fn run_generator(directory: &BuildDirectory, generator: &Generator) -> Result<()> {
    let task = match generator {
        Generator::MakeTarget(target) => {
            if !has_make_target(&fs::read_to_string(directory.root.join("Makefile"))?, target) {
                return Ok(());
            }
            let make =
                Task::new("make", &directory.environment).arg(format!("-j{}", directory.cores));
            if target == "regen-global-objects" {
                // Its prerequisites would run Clinic on every file, and on 3.12 compile Python.
                make.args(["--old-file=clinic", "DEEPFREEZE_C=", target])
            } else {
                make.arg(target)
            }
        }
        Generator::ClinicFiles(paths) => {
            let paths: Vec<_> =
                paths.iter().filter(|path| directory.root.join(path).exists()).collect();
            if paths.is_empty() {
                return Ok(());
            }
            // Without --force, Clinic rejects output that a patch has edited by hand.
            Task::new("python3", &directory.environment)
                .args(["Tools/clinic/clinic.py", "--force", "--"])
                .args(paths)
        }
    };
    directory.run(generator.get_make_target(), task, |_| {}).map(drop)
}
