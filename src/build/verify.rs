//! Runs a newly built interpreter to verify its paths, its modules and the recipes' probes.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;

use super::config::Config;
use super::{Build, libraries};
use crate::bail_with_code;
use crate::model::text::get_last_lines;
use crate::store::key::compute_key;
use crate::sys::files;
use crate::sys::process::environment::Environment;
use crate::sys::process::{Task, TaskOutput};
use crate::sys::temp_directory::TempDirectory;

const SCRIPT_TIMEOUT: Duration = Duration::from_secs(120);

/// What an interpreter reports about itself.
pub struct Inspection {
    pub missing_modules: Vec<String>,
    pub external_import_paths: Vec<PathBuf>,
}

fn run_script(
    python: &Path,
    environment: Environment,
    options: &str,
    script: &str,
    args: &[&String],
) -> Result<TaskOutput> {
    let scratch = TempDirectory::create_in_tmp()?;
    let file = scratch.path().join("probe.py");
    fs::write(&file, script)?;
    let task = Task::new(python, &environment.allow_write(scratch.path()));
    let task = task.arg(options).arg(file).args(args);
    task.with_working_directory(scratch.path()).with_timeout(SCRIPT_TIMEOUT).run_unlogged(|_| {})
}

/// Checks that the interpreter uses its own tree and not one that it was copied from.
pub fn inspect_interpreter(root: &Path, python: &Path, config: &Config) -> Result<Inspection> {
    let libraries = libraries::load_libraries()?;
    let expected_modules =
        libraries.iter().filter(|(_, library)| root.join(&library.source).exists());
    let expected_modules: Vec<_> = expected_modules.map(|(module, _)| module).collect();
    let environment = config.confine_for_build(Environment::from_allowlist()).allow_write(root);
    // With -S, nothing that is installed under the prefix is imported.
    let script = include_str!("inspect_build.py");
    let finished = run_script(python, environment, "-IS", script, &expected_modules)?;
    let properties: Vec<_> =
        finished.output.lines().filter_map(|line| line.split_once(' ')).collect();
    for expected_key in ["library", "sources", "objects"] {
        match properties.iter().find(|(key, _)| *key == expected_key) {
            Some((_, path)) if Path::new(path).starts_with(root) => {}
            Some((_, path)) => bail_with_code!(
                BuildFailed,
                "the new interpreter loads its {expected_key} from {path}, not from its own tree"
            ),
            None => bail_with_code!(
                BuildFailed,
                "the new interpreter does not run:\n{}",
                get_last_lines(&finished.output, 20)
            ),
        }
    }
    let get_values = |name: &'static str| {
        properties.iter().filter(move |(key, _)| *key == name).map(|(_, value)| *value)
    };
    let import_paths = get_values("import-path").map(PathBuf::from);
    Ok(Inspection {
        missing_modules: get_values("missing").map(str::to_owned).collect(),
        external_import_paths: import_paths.filter(|path| !path.starts_with(root)).collect(),
    })
}

/// Runs a recipe's probe, unless it has passed on this build before.
pub fn run_probe(build: &Build, recipe: &str, script: &str) -> Result<()> {
    let success_marker =
        build.cache_entry.directory.join("notes").join(format!("probe-{}", compute_key(&script)));
    if !success_marker.exists() {
        let finished = run_script(&build.python, build.create_environment(), "-I", script, &[])?;
        if !finished.is_success() {
            bail_with_code!(
                BuildFailed,
                "{recipe} was applied, but its probe shows that it is not in effect:\n{}",
                get_last_lines(&finished.output, 20)
            );
        }
        files::replace_file(&success_marker, b"")?;
    }
    Ok(())
}
