//! Reads the line counts of the objects that GCC compiled with `--coverage`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use regex::regex;
use serde::Deserialize;

use crate::build::compiled_lines::resolve_path;
use crate::build::config::Config;
use crate::build::workspace;
use crate::sys::files;
use crate::sys::process::Task;
use crate::sys::process::environment::Environment;

#[derive(Deserialize)]
struct ObjectCounts {
    files: Vec<FileCounts>,
}

#[derive(Deserialize)]
struct FileCounts {
    file: String,
    lines: Vec<LineCount>,
}

#[derive(Deserialize)]
struct LineCount {
    line_number: usize,
    count: i64,
}

/// Returns the gcov that belongs to the compiler of `config`, such as `gcov-14` for `gcc-14`.
pub fn find_gcov(config: &Config, environment: &Environment) -> Option<PathBuf> {
    let name = match config.get_compiler_name().rsplit_once("gcc") {
        Some((prefix, suffix)) => format!("{prefix}gcov{suffix}"),
        None => "gcov".to_owned(),
    };
    environment.find_program(&name).filter(|_| config.is_gcc())
}

/// Writes a script that instruments and links with gcov, and returns the make assignment that
/// selects it. setup.py ignores the flag variables, and optimization leaves lines without a count.
pub fn install_compiler_wrapper(root: &Path) -> Result<String> {
    let makefile = std::fs::read_to_string(root.join("Makefile"))?;
    let compiler = regex!(r"(?m)^CC=(.*)").captures(&makefile).context("the Makefile has no CC")?;
    let script = root.join("gcov-cc.sh");
    files::replace_file(
        &script,
        format!("exec {} \"$@\" --coverage -O0\n", &compiler[1]).as_bytes(),
    )?;
    Ok(format!("CC=sh {}", script.display()))
}

pub fn list_files_with_extension(root: &Path, extension: &str) -> Vec<PathBuf> {
    let paths = workspace::list_files(root, root);
    paths.filter(|path| path.extension().is_some_and(|found| found == extension)).collect()
}

/// Returns whether each executable line of the objects with `notes_files` has run, by its file and
/// number.
pub fn read_executed_lines(
    gcov: &Path,
    root: &Path,
    environment: &Environment,
    notes_files: &[PathBuf],
) -> Result<BTreeMap<(PathBuf, usize), bool>> {
    let task = Task::new(gcov, environment).args(["--json-format", "--stdout"]).args(notes_files);
    let output = task.with_working_directory(root).read_stdout()?;
    let output = output.context("gcov failed; it must be of GCC 9 or later")?;
    let mut executed_lines = BTreeMap::new();
    for object in serde_json::Deserializer::from_str(&output).into_iter::<ObjectCounts>() {
        for FileCounts { file, lines } in object?.files {
            let path = resolve_path(root, &file);
            for LineCount { line_number, count } in lines {
                *executed_lines.entry((path.clone(), line_number)).or_default() |= count != 0;
            }
        }
    }
    Ok(executed_lines)
}

/// Lists the line `number` of `lines`, then the earlier lines of its statement. gcov has no count
/// for a continuation line such as the message in a call.
pub fn list_statement_lines(lines: &[&str], number: usize) -> impl Iterator<Item = usize> {
    let is_continuation = |number: usize| {
        let Some([previous, line]) = lines.get(number.wrapping_sub(2)..number) else {
            return false;
        };
        regex!(r#"[,("=&|?]\s*$"#).is_match(previous) && regex!(r"^\s*[^\s/#]").is_match(line)
    };
    std::iter::successors(Some(number), move |&number| is_continuation(number).then(|| number - 1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_continuation_line_belongs_to_the_start_of_its_statement() {
        let lines = ["a();", "b(c,", "  \"d\"", "  \"e\");", "int f;", "g(h,", "  // Note."];
        let list_lines = |number| Vec::from_iter(list_statement_lines(&lines, number));
        assert_eq!([1, 4, 5, 7].map(list_lines), [vec![1], vec![4, 3, 2], vec![5], vec![7]]);
    }
}
