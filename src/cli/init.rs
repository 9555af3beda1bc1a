//! `cpatch init`.

use std::path::Path;

use anyhow::Result;
use clap::Args;
use serde_json::json;

use super::Output;
use crate::bail_with_code;
use crate::config::project;
use crate::model::error::Exit;
use crate::patch::diff::list_patch_files;
use crate::sys::user_file;

const WORKFLOW_FILE: &str = ".github/workflows/cpatch.yml";
const KNOWN_LIST_FILE: &str = "known-failures.toml";
const DEFAULT_SERIES_FILES: [&str; 3] = ["debian/patches/series", "patches/series", "series"];
const DEFAULT_DIRECTORIES: [&str; 4] = ["patches", "recipe/patches", "files", "."];

#[derive(Args)]
pub struct InitCommand {
    /// A revision that the patches are maintained for; repeatable
    #[arg(long = "rev", value_name = "REV", default_value = "3.13.5")]
    revisions: Vec<String>,
    /// A patch, series or directory; repeatable [default: a quilt series or the patch files found here]
    #[arg(long = "patch", value_name = "PATCH")]
    patches: Vec<String>,
}

impl InitCommand {
    pub(super) fn execute(mut self, output: Output) -> Result<Exit> {
        if let Some(existing_file) =
            [project::FILE, WORKFLOW_FILE].into_iter().find(|file| Path::new(file).exists())
        {
            bail_with_code!(BadInput, "{existing_file} exists already, and is not overwritten");
        }
        if self.patches.is_empty() {
            let series = DEFAULT_SERIES_FILES.into_iter().find(|file| Path::new(file).is_file());
            let has_patches = |directory: &&str| {
                list_patch_files(Path::new(directory)).is_ok_and(|files| !files.is_empty())
            };
            let stack = series.or_else(|| DEFAULT_DIRECTORIES.into_iter().find(has_patches));
            self.patches.extend(stack.map(str::to_owned));
        }
        let format_array = |items: Vec<String>| toml::Value::from(items).to_string();
        let settings = format!(
            "# Pins, commits, tags or branches. The first is the default for --rev.\nrevisions = {}\n\n\
             # In the order in which they apply: diffs, mboxes, quilt series, directories and recipes.\npatches = {}\n\n\
             known = \"{KNOWN_LIST_FILE}\"\n",
            format_array(self.revisions),
            format_array(self.patches),
        );
        let known_list =
            "# Failures that are understood. `cpatch known record` adds those of the last run.\n";
        let files = [
            (project::FILE, settings.as_str()),
            (KNOWN_LIST_FILE, known_list),
            (WORKFLOW_FILE, include_str!("../../ci/init-workflow.yml")),
        ];
        let new_files: Vec<_> =
            files.into_iter().filter(|(file, _)| !Path::new(file).exists()).collect();
        for (file, text) in &new_files {
            user_file::write_file(Path::new(file), text.as_bytes())?;
        }
        let names: Vec<_> = new_files.iter().map(|(file, _)| *file).collect();
        let text = format!(
            "wrote {}\nOn GitHub, set the repository variable CPATCH_GIT to the URL that you install cpatch from.\n",
            names.join(", ")
        );
        output.print_result(&json!({ "written": names }), text)?;
        Ok(Exit::Success)
    }
}
