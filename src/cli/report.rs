//! `cpatch report`.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Args;

use super::Output;
use crate::bail_with_code;
use crate::config::project;
use crate::config::project::Project;
use crate::patch::diff;
use crate::report::merge::MergedReport;
use crate::report::{annotations, html, junit, markdown, text};
use crate::store::{Store, runs};
use crate::sys::user_file;

#[derive(Args)]
pub struct ReportCommand {
    /// Saved runs and measurements: JSON files, or directories to search [default: the last run]
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    reports: ReportOptions,
}

#[derive(Args)]
pub struct ReportOptions {
    /// Write a self-contained HTML page
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Write JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Write Markdown
    #[arg(long, value_name = "FILE")]
    markdown: Option<PathBuf>,
    /// In GitHub Actions: print annotations, and add to the step's summary
    #[arg(long)]
    github: bool,
}

impl ReportCommand {
    pub(super) fn execute(mut self, output: Output) -> Result<i32> {
        if self.paths.is_empty() {
            let Some(run_directory) = runs::find_newest_directory(&Store::open()?)? else {
                bail_with_code!(NoVerdict, "there is no saved run yet; run `cpatch test` first");
            };
            self.paths.push(run_directory);
        }
        self.reports.check_outputs(&runs::list_input_files(&self.paths))?;
        self.reports.write_and_print(
            &MergedReport::from_saved(runs::load_saved_items(&self.paths)?),
            output,
        )
    }
}

impl ReportOptions {
    /// Fails if an output path names another output, one of `inputs`, a file of the project, or
    /// a patch that a series among these lists.
    pub(super) fn check_outputs(&self, inputs: &[PathBuf]) -> Result<()> {
        let outputs = [&self.html, &self.junit, &self.markdown].map(Option::as_deref);
        let outputs = Vec::from_iter(outputs.into_iter().flatten());
        if outputs.is_empty() {
            return Ok(());
        }
        let mut inputs = [inputs, &list_project_files()?].concat();
        let listed_patches = inputs.iter().flat_map(|path| list_series_patches(path));
        inputs.extend(listed_patches.collect::<Vec<_>>());
        user_file::check_outputs(&outputs, &inputs)
    }

    pub(super) fn write_reports(&self, merged: &MergedReport) -> Result<()> {
        self.check_outputs(&[])?;
        if let Some(file) = &self.html {
            user_file::write_file(file, html::render_page(merged)?.as_bytes())?;
        }
        if let Some(file) = &self.junit {
            user_file::write_file(file, &junit::render_xml(merged)?)?;
        }
        if let Some(file) = &self.markdown {
            user_file::write_file(file, markdown::render_merged(merged).as_bytes())?;
        }
        if self.github {
            if let Some(file) = std::env::var_os("GITHUB_STEP_SUMMARY") {
                let mut summary = File::options().create(true).append(true).open(file)?;
                summary.write_all(markdown::render_merged(merged).as_bytes())?;
            }
            // The Actions runner reads workflow commands from stderr too, and --json needs stdout.
            _ = std::io::stderr().write_all(annotations::render_annotations(merged).as_bytes());
        }
        Ok(())
    }

    /// Returns the exit code.
    pub(super) fn write_and_print(&self, merged: &MergedReport, output: Output) -> Result<i32> {
        self.write_reports(merged)?;
        output.print_result(merged, text::render_merged(merged))?;
        Ok(merged.exit_code)
    }
}

/// `cpatch.toml`, and the known lists and patches that it names.
fn list_project_files() -> Result<Vec<PathBuf>> {
    let settings_file = Path::new(&runs::find_project_directory()?).join(project::FILE);
    // `report` does not need valid settings.
    let settings = Project::find().unwrap_or_default();
    let mut files = settings.known;
    files.extend(settings.patches.into_iter().flatten().map(PathBuf::from));
    files.push(settings_file);
    Ok(files)
}

/// The patch files that `path` lists, if it is a series or a directory of patches.
fn list_series_patches(path: &Path) -> Vec<PathBuf> {
    if !(path.is_dir() || path.is_file() && diff::is_series(path)) {
        return Vec::new();
    }
    diff::load_patches(path).unwrap_or_default().into_iter().map(|patch| patch.origin).collect()
}
