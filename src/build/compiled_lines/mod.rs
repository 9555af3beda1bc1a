//! Determines which changed lines of C a build compiled, by running its preprocessor with its flags.

mod commands;
mod conditionals;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use git2::Oid;

use self::conditionals::ChangedLines;
use super::{Build, workspace};
use crate::model::event::Stage;
use crate::model::text::{format_ranges, get_last_lines};
use crate::source::objects::Objects;
use crate::sys::process::Task;
use regex::regex;

const PREPROCESSOR_TIMEOUT: Duration = Duration::from_secs(300);

/// What the build did with the changed lines of one `.c` or `.h` file.
#[derive(Debug, Default, PartialEq)]
pub struct FileCompilation {
    /// Line numbers in the new file. A deletion has the number of the line before it.
    pub compiled: Vec<usize>,
    pub uncompiled: Vec<usize>,
    /// Whether a translation unit of the build is this file or may include it.
    pub is_in_build: bool,
    /// Whether only comments and blank lines changed.
    pub is_comment_only: bool,
    /// Set if the preprocessor could not be run, so that `uncompiled` may list too many lines.
    pub error: Option<String>,
}

impl FileCompilation {
    /// Whether the file is in the build, and a changed line of it was compiled or none changed.
    pub fn is_compiled(&self) -> bool {
        self.is_in_build && (!self.compiled.is_empty() || self.uncompiled.is_empty())
    }

    /// The rest of a sentence that starts with the file's path; `None` if every line was compiled.
    pub fn describe_uncompiled(&self) -> Option<String> {
        if !self.is_in_build {
            return Some("was not compiled on this machine".to_owned());
        }
        if self.uncompiled.is_empty() {
            return None;
        }
        let noun = if self.uncompiled.len() == 1 { "line" } else { "lines" };
        let lines = format!("changed {noun} {}", format_ranges(&self.uncompiled));
        Some(match &self.error {
            Some(error) => format!("may not have been compiled at {lines}: {error}"),
            None => format!("was not compiled at {lines}: inactive `#if` branch in this build"),
        })
    }
}

/// A changed file, and what the preprocessor has output of it so far.
struct ChangedSource {
    lines: ChangedLines,
    /// The translation units of the build that are this file or may include it.
    units: BTreeSet<PathBuf>,
    error: Option<String>,
}

/// Classifies the changed lines of each `.c` and `.h` file that differs between `base_tree` and
/// `tree`, except deleted files. `build` must be a build of `tree`; it is only read.
pub fn find_compiled_lines(
    build: &Build,
    objects: &Objects,
    base_tree: Oid,
    tree: Oid,
) -> Result<BTreeMap<PathBuf, FileCompilation>> {
    let mut sources = BTreeMap::new();
    for (path, entry) in objects.compute_changes(Some(base_tree), tree)? {
        let is_c = path.extension().is_some_and(|extension| extension == "c" || extension == "h");
        let Some(entry) = entry.filter(|_| is_c) else { continue };
        let old_content = objects.read_file(base_tree, &path)?.unwrap_or_default();
        let lines = ChangedLines::from_contents(&old_content, &objects.read_blob(entry.blob)?)?;
        let mut units = workspace::find_includers(&build.root, [&path].into_iter());
        units.insert(path.clone());
        units.retain(|unit| build.record.units.contains_key(&*unit.to_string_lossy()));
        sources.insert(path, ChangedSource { lines, units, error: None });
    }
    preprocess_units(build, &mut sources)?;
    let summarize = |source: ChangedSource| {
        let (compiled, uncompiled) = source.lines.partition_by_activity();
        FileCompilation {
            compiled,
            uncompiled,
            is_in_build: !source.units.is_empty(),
            is_comment_only: source.lines.is_comment_only,
            error: source.error,
        }
    };
    Ok(sources.into_iter().map(|(path, source)| (path, summarize(source))).collect())
}

/// Preprocesses the units of each source until all its changed lines are known to be active.
fn preprocess_units(build: &Build, sources: &mut BTreeMap<PathBuf, ChangedSource>) -> Result<()> {
    let units = BTreeSet::from_iter(sources.values().flat_map(|source| &source.units).cloned());
    if units.is_empty() {
        return Ok(());
    }
    let stage = Stage::new("preprocess", units.len() as u64);
    let commands = commands::find_compile_commands(build, &units)?;
    for unit in &units {
        stage.advance(1);
        let is_pending = |source: &ChangedSource| {
            source.units.contains(unit) && !source.lines.partition_by_activity().1.is_empty()
        };
        if !sources.values().any(is_pending) {
            continue;
        }
        let mut error = None;
        if !commands.contains_key(unit) {
            error = Some(format!("cannot find the command that compiles {}", unit.display()));
        }
        for command in commands.get(unit).into_iter().flatten() {
            let output = match run_preprocessor(build, command)? {
                Ok(output) => output,
                Err(message) => {
                    error = Some(format!("cannot preprocess {}: {message}", unit.display()));
                    continue;
                }
            };
            for (name, numbers) in parse_output_lines(&output) {
                if let Some(source) = sources.get_mut(&resolve_path(&build.root, name)) {
                    source.lines.mark_active(&numbers);
                }
            }
        }
        for source in sources.values_mut().filter(|source| error.is_some() && is_pending(source)) {
            source.error.clone_from(&error);
        }
    }
    Ok(())
}

/// Returns the preprocessor's output for the shell command `command`, or its error message.
fn run_preprocessor(build: &Build, command: &str) -> Result<Result<String, String>> {
    let mut message = String::new();
    // Macro expansion moves a multi-line invocation to one line. `-fdirectives-only` prevents that,
    // but old versions of clang reject it.
    for options in ["-E -w -dD -dI -fdirectives-only", "-E -w -dD -dI"] {
        let task = Task::new("sh", &build.create_environment())
            .args(["-c", &format!("{command} {options}")]);
        let finished = task
            .with_working_directory(&build.root)
            .with_timeout(PREPROCESSOR_TIMEOUT)
            .run_unlogged(|_| {})?;
        if finished.is_success() {
            return Ok(Ok(finished.output));
        }
        message = get_last_lines(&finished.output, 2);
    }
    Ok(Err(message))
}

/// The numbers of the non-blank lines in preprocessor output, by the file name in the line markers.
fn parse_output_lines(output: &str) -> HashMap<&str, Vec<usize>> {
    let mut lines_by_file: HashMap<&str, Vec<usize>> = HashMap::new();
    let mut current_lines = &mut Vec::new();
    let mut number = 1;
    for line in output.lines() {
        // GCC keeps the indentation of the directive that a marker replaces.
        let line = line.trim_start();
        if line.starts_with("# ")
            && let Some(marker) = regex!(r#"^# ([0-9]{1,9}) "(.*)""#).captures(line)
        {
            let (_, [start, name]) = marker.extract();
            number = start.parse().expect("the pattern allows at most nine digits");
            current_lines = lines_by_file.entry(name).or_default();
            continue;
        }
        if !line.is_empty() {
            current_lines.push(number);
        }
        number += 1;
    }
    lines_by_file
}

/// Makes `name`, as a compiler running in `root` prints it, relative to `root`.
pub(super) fn resolve_path(root: &Path, name: &str) -> PathBuf {
    let mut path = PathBuf::new();
    for component in &root.join(name) {
        if component == ".." {
            path.pop();
        } else {
            path.push(component);
        }
    }
    path.strip_prefix(root).unwrap_or(&path).to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn line_markers_assign_output_lines_to_files() {
        let lines = parse_output_lines(
            "# 1 \"a.c\"\nint a;\n# 1 \"./b.h\" 1\n\n#define B\n  # 9 \"a.c\" 2\n\nint c;\n",
        );
        assert_eq!(lines["a.c"], [1, 10]);
        assert_eq!(lines["./b.h"], [2]);
        for name in ["./Include/b.h", "/tree/Include/b.h", "Python/../Include/b.h"] {
            assert_eq!(resolve_path(Path::new("/tree"), name), Path::new("Include/b.h"));
        }
    }
}
