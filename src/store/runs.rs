//! Saved runs. Each has a directory with the files that `model::saved` names, and the logs of
//! failing modules.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result};
use serde_json::Value;
use walkdir::{DirEntry, WalkDir};

use super::Store;
use crate::bail_with_code;
use crate::config::document::Document;
use crate::config::project;
use crate::model::outcome::ModuleResult;
use crate::model::run::{FORMAT_VERSION, Run};
use crate::model::saved::{
    DIFF_FILE_NAME, MEASUREMENT_FILE_NAME, MODULES_FILE_NAME, RUN_FILE_NAME, SavedResult,
};
use crate::sys::files;

const MAX_FILE_BYTES: u64 = 512 << 20;

/// Returns the path for a new run directory, which sorts after those of earlier runs.
pub fn generate_directory_path(store: &Store, kind: &str) -> Result<PathBuf> {
    let timestamp_millis = SystemTime::now().duration_since(UNIX_EPOCH)?.as_millis();
    Ok(store.get_state_path(kind).join(format!("{timestamp_millis}-{}", std::process::id())))
}

/// Saves `initial_run` as unfinished before calling `execute`, and again with the error if that
/// fails, so that an earlier run's verdict is never mistaken for this run's.
pub fn record_run<T>(
    store: &Store,
    mut initial_run: Run,
    execute: impl FnOnce(Run) -> Result<T>,
) -> Result<T> {
    initial_run.directory =
        Some(initial_run.directory.map_or_else(|| generate_directory_path(store, "runs"), Ok)?);
    initial_run.project_directory = Some(find_project_directory()?);
    let run_directory = RunDirectory::from_run(&initial_run)?;
    run_directory.save_run(&initial_run)?;
    execute(initial_run.clone()).inspect_err(|error| {
        _ = run_directory.save_run(&initial_run.with_error(error));
    })
}

pub struct RunDirectory {
    pub path: PathBuf,
    modules_file: File,
}

impl RunDirectory {
    /// Opens the directory that [`record_run`] assigned to `run`.
    pub fn from_run(run: &Run) -> Result<Self> {
        let path = run.directory.clone().context("the run has no directory")?;
        fs::create_dir_all(&path)?;
        Ok(Self { modules_file: File::create(path.join(MODULES_FILE_NAME))?, path })
    }

    pub fn save_run(&self, run: &Run) -> Result<()> {
        files::replace_file(&self.path.join(RUN_FILE_NAME), &serde_json::to_vec_pretty(run)?)
    }

    pub fn get_log_path(&self, module: &str) -> PathBuf {
        self.path.join(format!("{module}.log"))
    }

    /// Saves a module's result immediately, so that an interrupted run keeps its partial results.
    pub fn save_module_result(
        &mut self,
        module: &str,
        result: &ModuleResult,
        log: &str,
    ) -> Result<()> {
        if !result.is_successful() && !log.is_empty() {
            fs::write(self.get_log_path(module), log)?;
        } else {
            // A matrix cell reuses its directory, which may contain a log from an earlier run.
            _ = fs::remove_file(self.get_log_path(module));
        }
        let line = serde_json::json!({ "name": module, "result": result });
        Ok(self.modules_file.write_all(format!("{line}\n").as_bytes())?)
    }
}

/// Returns the run directories, oldest first.
fn list_run_directories(store: &Store) -> Vec<PathBuf> {
    let directories = fs::read_dir(store.get_state_path("runs")).into_iter().flatten().flatten();
    let mut directories: Vec<_> = directories.map(|entry| entry.path()).collect();
    directories.sort();
    directories
}

/// The nearest directory at or above the working directory that has a `cpatch.toml`, else the
/// nearest that has a `.git`, else the working directory.
pub fn find_project_directory() -> Result<String> {
    let working_directory = std::env::current_dir()?;
    let find_ancestor_with =
        |name| working_directory.ancestors().find(|path| path.join(name).exists());
    let root = find_ancestor_with(project::FILE).or_else(|| find_ancestor_with(".git"));
    Ok(root.unwrap_or(&working_directory).to_string_lossy().into_owned())
}

/// A run that does not record its project, as older ones do not, belongs to every project.
fn is_in_project(saved: &Value, project_directory: &str) -> bool {
    saved["project_directory"].as_str().is_none_or(|directory| directory == project_directory)
}

/// The directory of this project's newest run, whether or not that run finished.
pub fn find_newest_directory(store: &Store) -> Result<Option<PathBuf>> {
    let project_directory = find_project_directory()?;
    Ok(list_run_directories(store).into_iter().rfind(|directory| {
        let saved = files::load_json(&directory.join(RUN_FILE_NAME)).unwrap_or_default();
        is_in_project(&saved, &project_directory)
    }))
}

/// This project's latest run that finished and that `is_selected` accepts.
pub fn find_latest_run(store: &Store, is_selected: impl Fn(&Run) -> bool) -> Result<Option<Run>> {
    let project_directory = find_project_directory()?;
    for file in list_run_directories(store)
        .iter()
        .rev()
        .map(|run_directory| run_directory.join(RUN_FILE_NAME))
    {
        let Some(saved) = files::load_json::<Value>(&file) else { continue };
        if !is_in_project(&saved, &project_directory) {
            continue;
        }
        check_format_version(&saved, &file)?;
        match serde_json::from_value::<Run>(saved) {
            Ok(run) if run.exit_code.is_some() && run.error.is_none() && is_selected(&run) => {
                return Ok(Some(run));
            }
            _ => {}
        }
    }
    Ok(None)
}

fn check_format_version(saved: &Value, file: &Path) -> Result<()> {
    if saved["format"].as_u64().is_some_and(|format| format > FORMAT_VERSION.into()) {
        bail_with_code!(
            BadInput,
            "{} was saved by a newer cpatch; upgrade to read it",
            file.display()
        );
    }
    Ok(())
}

/// Reads the runs and measurements at `paths`, searching directories recursively.
pub fn load_saved_items(paths: &[PathBuf]) -> Result<Vec<SavedResult>> {
    let mut saved_items = Vec::new();
    let mut seen_files = BTreeSet::new();
    for path in paths {
        let files = find_saved_files(path);
        if files.is_empty() {
            saved_items
                .push(SavedResult::Missing(format!("there is no saved run at {}", path.display())));
        }
        for file in files.iter().filter(|file| seen_files.insert(file.canonicalize().ok())) {
            saved_items.push(read_saved_file(file)?);
        }
    }
    Ok(saved_items)
}

/// `path` itself if it is not a directory, else the runs and measurements below it.
fn find_saved_files(path: &Path) -> Vec<PathBuf> {
    let is_saved = |file: &DirEntry| {
        let is_explicit_file = file.depth() == 0 && !file.file_type().is_dir();
        is_explicit_file
            || file.file_name() == RUN_FILE_NAME
            || file.file_name() == MEASUREMENT_FILE_NAME
    };
    let entries = WalkDir::new(path).follow_links(true).sort_by_file_name().into_iter().flatten();
    entries.filter(is_saved).map(DirEntry::into_path).collect()
}

/// The files that [`load_saved_items`] finds at `paths`, and the results, diff and logs of each run.
pub fn list_input_files(paths: &[PathBuf]) -> Vec<PathBuf> {
    let mut inputs = Vec::new();
    for file in paths.iter().flat_map(|path| find_saved_files(path)) {
        // A pipe is not read here, since it can be read only once.
        if file.is_file()
            && let Ok(SavedResult::Run(run)) = read_saved_file(&file)
            && let Some(directory) = &run.directory
        {
            inputs.extend(
                [RUN_FILE_NAME, MODULES_FILE_NAME, DIFF_FILE_NAME].map(|name| directory.join(name)),
            );
            let entries = fs::read_dir(directory.join(".")).into_iter().flatten().flatten();
            let siblings = entries.map(|entry| entry.path());
            inputs
                .extend(siblings.filter(|path| path.extension().is_some_and(|name| name == "log")));
        }
        inputs.push(file);
    }
    inputs
}

fn read_saved_file(file: &Path) -> Result<SavedResult> {
    let name = file.display();
    let saved: Value =
        match serde_json::from_str(&Document::read_with_size_limit(file, MAX_FILE_BYTES)?.text) {
            Err(error) if error.is_eof() => {
                return Ok(SavedResult::Missing(format!("{name} is cut off")));
            }
            Err(error) => bail_with_code!(BadInput, "{name} is not a saved run: {error}"),
            Ok(saved) => saved,
        };
    check_format_version(&saved, file)?;
    let parsed = match (saved.get("format"), saved["error"].as_str()) {
        // This is what `--json` prints when a command fails.
        (None, Some(error)) => {
            let exit_code = saved["exit_code"].as_i64().map(|code| code as i32);
            Ok(SavedResult::Run(Box::new(Run {
                error: Some(error.to_owned()),
                exit_code,
                ..Run::new()
            })))
        }
        _ if saved.get("metrics").is_some() => {
            serde_json::from_value(saved).map(SavedResult::Measurement)
        }
        _ => serde_json::from_value(saved).map(|mut run: Box<Run>| {
            let parent_directory =
                file.parent().filter(|_| file.ends_with(RUN_FILE_NAME)).map(Path::to_owned);
            run.directory = parent_directory
                .or(run.directory)
                .filter(|run_directory| run_directory.join(MODULES_FILE_NAME).exists());
            SavedResult::Run(run)
        }),
    };
    parsed.or_else(|error| bail_with_code!(BadInput, "{name} is not a saved run: {error}"))
}
