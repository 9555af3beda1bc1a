//! The files of a saved run or measurement.

use std::fs;
use std::path::Path;

use anyhow::Result;
use serde::Deserialize;

use super::measurement::Measurement;
use super::outcome::ModuleResult;
use super::run::Run;

pub const RUN_FILE_NAME: &str = "run.json";

pub const MODULES_FILE_NAME: &str = "modules.jsonl";

pub const DIFF_FILE_NAME: &str = "patch.diff";

pub const MEASUREMENT_FILE_NAME: &str = "measurement.json";

/// One line of `modules.jsonl`.
#[derive(Deserialize)]
pub struct SavedModule {
    pub name: String,
    pub result: ModuleResult,
}

pub enum SavedResult {
    /// `directory` is the current location of the run's other files, if they are available.
    Run(Box<Run>),
    Measurement(Box<Measurement>),
    /// The reason why an expected result cannot be read.
    Missing(String),
}

pub fn read_saved_modules(run_directory: &Path) -> Result<Vec<SavedModule>> {
    let text = fs::read_to_string(run_directory.join(MODULES_FILE_NAME))?;
    Ok(text.lines().filter_map(|line| serde_json::from_str(line).ok()).collect())
}
