//! A writable copy of a build, for commands that modify the sources.

use std::cell::OnceCell;
use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use git2::{FileMode, Oid};
use regex::regex;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::build::make::{BuildDirectory, extract_errors};
use crate::build::{Build, workspace};
use crate::jobs::session::PatchedRevision;
use crate::model::event::Stage;
use crate::model::text::get_last_lines;
use crate::source::objects::Changes;
use crate::store::key::compute_key;
use crate::sys::files;
use crate::sys::process::{Task, TaskOutput};
use crate::sys::temp_directory::TempDirectory;

const COMMAND_TIMEOUT: Duration = Duration::from_secs(1800);
/// The tracked files that autoconf and autoheader generate.
const AUTOCONF_OUTPUTS: [&str; 2] = ["configure", "pyconfig.h.in"];

/// A tool that rewrites tracked files.
#[derive(Clone, Copy)]
pub enum Generator {
    RegenAll,
    Autoconf,
}

impl Generator {
    fn get_commands(self) -> &'static [&'static [&'static str]] {
        match self {
            Self::RegenAll => &[&["make", "regen-all"]],
            Self::Autoconf => &[&["autoconf", "--force"], &["autoheader", "--force"]],
        }
    }
}

/// The files are copied when the first command runs, so a cached result needs no copy.
pub struct BuildCopy<'a> {
    revision: &'a PatchedRevision<'a>,
    build: &'a Build,
    copy: OnceCell<(TempDirectory, BuildDirectory<'a>)>,
}

impl<'a> BuildCopy<'a> {
    pub fn new(revision: &'a PatchedRevision<'a>, build: &'a Build) -> Self {
        Self { revision, build, copy: OnceCell::new() }
    }

    /// Runs `make target`. Returns its error lines, or no lines if it succeeds.
    pub fn collect_make_errors(&self, target: &str) -> Result<Vec<String>> {
        let command = ["make", target];
        let result = self.cache_success(&command, || {
            let finished = self.run_command(&command)?;
            if finished.is_success() {
                return Ok(Ok(()));
            }
            let root_prefix = format!("{}/", self.get_directory()?.root.display());
            let mut lines = extract_error_lines(&finished.output.replace(&root_prefix, ""));
            if lines.is_empty() {
                lines.push(format!("`make {target}` failed without output"));
            }
            Ok(Err(lines))
        })?;
        Ok(result.err().unwrap_or_default())
    }

    /// Returns the tree with the outputs of `generator`. The inner error is the generator's failure.
    pub fn regenerate_tree(&self, generator: Generator) -> Result<Result<Oid, String>> {
        let commands = generator.get_commands();
        let result = self.cache_success(&commands.concat(), || {
            for command in commands {
                let finished = self.run_command(command)?;
                if !finished.is_success() {
                    let last_lines = get_last_lines(&extract_errors(&finished.output), 8);
                    return Ok(Err(format!("`{}` failed:\n{last_lines}", command.join(" "))));
                }
            }
            Ok(Ok(self.snapshot_outputs(generator)?.to_string()))
        })?;
        Ok(match result {
            Ok(tree) => Ok(tree.parse()?),
            Err(reason) => Err(reason),
        })
    }

    /// Copies the build on the first call.
    fn get_directory(&self) -> Result<&BuildDirectory<'a>> {
        if let Some((_, directory)) = self.copy.get() {
            return Ok(directory);
        }
        let scratch = self.revision.store.create_temp_directory()?;
        let directory = self.revision.builder.copy_build(self.build, scratch.path())?;
        Ok(&self.copy.get_or_init(|| (scratch, directory)).1)
    }

    fn run_command(&self, command: &[&str]) -> Result<TaskOutput> {
        let directory = self.get_directory()?;
        let _stage = Stage::new(command.join(" "), 1);
        let task = Task::new(command[0], &directory.compiler_environment).args(&command[1..]);
        task.with_working_directory(&directory.root)
            .with_timeout(COMMAND_TIMEOUT)
            .run_logged(&directory.log, |_| {})
    }

    /// Caches a success with the build, which is immutable. A failure is not cached, because its
    /// cause may be a missing tool or a timeout.
    fn cache_success<T: Serialize + DeserializeOwned, E>(
        &self,
        command: &[&str],
        execute: impl FnOnce() -> Result<Result<T, E>>,
    ) -> Result<Result<T, E>> {
        let file = self
            .build
            .cache_entry
            .directory
            .join("notes")
            .join(compute_key(&("succeeded", command)));
        if let Some(value) = files::load_json(&file) {
            return Ok(Ok(value));
        }
        let result = execute()?;
        if let Ok(value) = &result {
            files::save_json(&file, value)?;
        }
        Ok(result)
    }

    /// The build's tree, with each output of `generator` that was written since the build.
    fn snapshot_outputs(&self, generator: Generator) -> Result<Oid> {
        let objects = self.revision.objects;
        let root = &self.get_directory()?.root;
        let tree = self.build.get_input_tree()?;
        let tracked_files = objects.compute_changes(None, tree)?;
        let is_output = |path: &PathBuf| {
            let is_autoconf_output = AUTOCONF_OUTPUTS.iter().any(|name| path == *name);
            match generator {
                Generator::Autoconf => is_autoconf_output,
                // Argument Clinic creates an untracked header for a file that starts to use it.
                Generator::RegenAll => {
                    (tracked_files.contains_key(path) && !is_autoconf_output)
                        || path.to_string_lossy().ends_with(".c.h")
                }
            }
        };
        let is_modified = |path: &PathBuf| {
            workspace::read_mtime(&root.join(path))
                .is_some_and(|time| time > self.build.record.sources_written)
        };
        let mut changes = Changes::new();
        for path in workspace::list_files(root, root).filter(is_output).filter(is_modified) {
            let tracked_entry = tracked_files.get(&path).copied().flatten();
            let mode = tracked_entry.map_or(FileMode::Blob, |entry| entry.mode);
            if mode != FileMode::Link {
                let entry = objects.write_blob(&fs::read(root.join(&path))?, mode)?;
                changes.insert(path, Some(entry));
            }
        }
        objects.apply_changes(tree, &changes)
    }
}

/// The lines of a failed tool's `output` that describe an error, or else its last lines.
fn extract_error_lines(output: &str) -> Vec<String> {
    let error_pattern = regex!(
        r"not supported \(|^Smelly symbol|differs from expected|^ *- |^Some |(?i:error):|Exception: "
    );
    let mut lines: Vec<_> = output.lines().filter(|line| error_pattern.is_match(line)).collect();
    let last_lines = get_last_lines(output, 6);
    if lines.is_empty() {
        lines.extend(last_lines.lines());
    }
    lines.iter().map(|line| Vec::from_iter(line.split_whitespace()).join(" ")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn error_lines_exclude_progress_and_boilerplate() {
        let output = "analyzing...\n..... ...\nObjects/a.c  \t-\tcounter\tnot supported (mutable)\t int\nSee the guide.\n";
        assert_eq!(
            extract_error_lines(output),
            ["Objects/a.c - counter not supported (mutable) int"]
        );
        assert_eq!(extract_error_lines("one\ntwo\n"), ["one", "two"]);
    }
}
