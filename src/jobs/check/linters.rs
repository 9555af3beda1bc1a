//! Runs ruff and sphinx-lint, with the checkout's own settings, on copies of the changed files.

use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use git2::{DiffOptions, Oid, Patch};
use regex::regex;

use super::change::Change;
use super::diagnostics::find_new_diagnostics;
use super::name::CheckName;
use super::precommit;
use super::precommit::Hook;
use crate::model::check::CheckResult;
use crate::model::text::get_last_lines;
use crate::source::extract;
use crate::source::objects::Objects;
use crate::sys::process::environment::Environment;
use crate::sys::process::{Task, TaskOutput, Termination};
use crate::sys::temp_directory::TempDirectory;

const LINTER_TIMEOUT: Duration = Duration::from_secs(600);
const RUFF_CONFIG: &str = ".ruff.toml";
const RUFF_CHECK: [&str; 6] =
    ["check", "--no-fix", "--no-cache", "--force-exclude", "--quiet", "--output-format=concise"];
const RUFF_FORMAT: [&str; 4] = ["format", "--no-cache", "--force-exclude", "--quiet"];

/// One run of a linter.
#[derive(Debug, PartialEq)]
struct Invocation {
    arguments: Vec<String>,
    files: Vec<String>,
    /// Whether the tool rewrites `files` instead of printing diagnostics.
    is_formatter: bool,
}

/// The diagnostics of a run, or why the tool produced none.
type LintResult = Result<Vec<String>, String>;

fn list_changed_files(change: &Change, pattern: &regex::Regex) -> Vec<String> {
    let paths = change.files.iter().filter(|file| !file.is_deleted).map(|file| file.format_path());
    paths.filter(|path| pattern.is_match(path)).collect()
}

/// One invocation for each ruff hook, on the items of `paths` that it applies to.
fn plan_ruff_hooks(hooks: &[Hook], paths: &[String]) -> Result<Vec<Invocation>> {
    let mut invocations = Vec::new();
    for hook in hooks {
        let mut arguments = match hook.id.as_str() {
            "ruff" | "ruff-check" => RUFF_CHECK.to_vec(),
            "ruff-format" => RUFF_FORMAT.to_vec(),
            _ => continue,
        };
        let mode_option = regex!("^--(check|diff|fix|fix-only|exit-non-zero-on-.*)$");
        arguments
            .extend(hook.get_arguments().iter().filter(|argument| !mode_option.is_match(argument)));
        let mut files = Vec::new();
        for path in paths {
            if hook.applies_to(path)? {
                files.push(path.clone());
            }
        }
        invocations.push(Invocation {
            arguments: arguments.into_iter().map(str::to_owned).collect(),
            files,
            is_formatter: hook.id == "ruff-format",
        });
    }
    Ok(invocations)
}

pub fn run_ruff(objects: &Objects, change: &Change) -> Result<CheckResult> {
    let mut files = list_changed_files(change, regex!(r"\.pyi?$"));
    let mut invocations = plan_ruff_hooks(&precommit::load_hooks(objects, change.tree)?, &files)?;
    if invocations.is_empty() {
        // The top-level configuration only holds settings that subdirectories inherit.
        let has_config = |directory: &Path| {
            directory != Path::new("")
                && objects.has_file(change.tree, directory.join(RUFF_CONFIG)).unwrap_or(false)
        };
        files.retain(|path| Path::new(path).ancestors().skip(1).any(has_config));
        let arguments = RUFF_CHECK.map(str::to_owned).into();
        invocations.push(Invocation { arguments, files, is_formatter: false });
    }
    let fix = "correct those lines; `pre-commit run`, or `ruff check --fix FILE` and `ruff format FILE`, can correct some";
    compare_diagnostics(objects, change, CheckName::Ruff, invocations, fix)
}

pub fn run_sphinx_lint(objects: &Objects, change: &Change) -> Result<CheckResult> {
    let hooks = precommit::load_hooks(objects, change.tree)?;
    let makefile = objects.read_file(change.tree, "Doc/Makefile")?.unwrap_or_default();
    let makefile = String::from_utf8_lossy(&makefile);
    let hook = hooks.iter().find(|hook| hook.id == "sphinx-lint");
    let command = if let Some(hook) = hook {
        hook.get_arguments().join(" ")
    } else if let Some(recipe) = regex!(r"\(SPHINXLINT\) .*").find(&makefile) {
        recipe.as_str().to_owned()
    } else {
        return Ok(CheckName::SphinxLint
            .create_check()
            .mark_not_run("this revision does not use it"));
    };
    let options = regex!(r"--(enable|disable)[= ]([\w,-]*\w)").captures_iter(&command);
    let invocation = Invocation {
        arguments: options.map(|option| format!("--{}={}", &option[1], &option[2])).collect(),
        files: list_changed_files(change, regex!(r"^(Doc|Misc/NEWS\.d)/.*\.rst$")),
        is_formatter: false,
    };
    compare_diagnostics(
        objects,
        change,
        CheckName::SphinxLint,
        vec![invocation],
        "correct those lines",
    )
}

/// Runs the linter `name` on both trees, because its installed version may reject code that the
/// pinned version accepts.
fn compare_diagnostics(
    objects: &Objects,
    change: &Change,
    name: CheckName,
    mut invocations: Vec<Invocation>,
    fix: &str,
) -> Result<CheckResult> {
    let check = name.create_check();
    let tool = name.as_str();
    invocations.retain(|invocation| !invocation.files.is_empty());
    if invocations.is_empty() {
        return Ok(check.mark_not_run("no file that it covers has changed"));
    }
    if Environment::inherit_all().find_program(tool).is_none() {
        return Ok(
            check.mark_inconclusive("it is not installed", format!("run `pip install {tool}`"))
        );
    }
    let mut diagnostics = Vec::new();
    let mut tool_error = None;
    for invocation in &invocations {
        match run_linter(objects, change.tree, tool, invocation)? {
            Err(error) => tool_error = Some(error),
            Ok(patched_lines) if patched_lines.is_empty() => {}
            Ok(patched_lines) => match run_linter(objects, change.base, tool, invocation)? {
                Ok(base_lines) => {
                    diagnostics.extend(find_new_diagnostics(&base_lines, &patched_lines))
                }
                Err(error) => tool_error = Some(format!("on the base, {error}")),
            },
        }
    }
    Ok(match tool_error {
        Some(error) if diagnostics.is_empty() => {
            check.mark_inconclusive(error, format!("correct that error or reinstall {tool}"))
        }
        _ => check.mark_failed_if_any(diagnostics, fix),
    })
}

fn run_linter(
    objects: &Objects,
    tree: Oid,
    tool: &str,
    invocation: &Invocation,
) -> Result<LintResult> {
    let mut sources = objects.compute_changes(None, tree)?;
    let files = Vec::from_iter(
        invocation.files.iter().filter(|file| sources.contains_key(Path::new(file))).cloned(),
    );
    if files.is_empty() {
        return Ok(Ok(Vec::new()));
    }
    sources.retain(|path, _| {
        path.ends_with(RUFF_CONFIG) || files.iter().any(|file| path == Path::new(file))
    });
    let scratch = TempDirectory::create_in_tmp()?;
    // Release archives omit the top-level configuration, which the others extend.
    fs::write(scratch.path().join(RUFF_CONFIG), "")?;
    extract::write_changes(objects, scratch.path(), &sources)?;
    let environment = Environment::inherit_all()
        .with_variable("NO_COLOR", "1")
        .without_variables(&["FORCE_COLOR"]);
    let task = Task::new(tool, &environment).args(&invocation.arguments).arg("--").args(&files);
    let finished = task
        .with_working_directory(scratch.path())
        .with_timeout(LINTER_TIMEOUT)
        .run_unlogged(|_| {})?;
    if !invocation.is_formatter || !finished.is_success() {
        return Ok(parse_diagnostics(&finished, &files));
    }
    let mut diagnostics = Vec::new();
    for file in &files {
        let original = objects.read_file(tree, file)?.unwrap_or_default();
        let formatted = fs::read(scratch.path().join(file))?;
        diagnostics.extend(describe_reformatting(file, &original, &formatted)?);
    }
    Ok(Ok(diagnostics))
}

/// Both linters exit with status 1 if they have diagnostics. So does a Python program that crashes.
fn parse_diagnostics(finished: &TaskOutput, files: &[String]) -> LintResult {
    let is_diagnostic = |line: &&str| {
        let location = regex!(r"^([^:]+):\d+:").captures(line);
        location.is_some_and(|location| files.iter().any(|file| *file == location[1]))
    };
    let output = &finished.output;
    let diagnostics = Vec::from_iter(output.lines().filter(is_diagnostic).map(str::to_owned));
    let has_traceback = output.lines().any(|line| line.starts_with("Traceback (most recent call"));
    match finished.termination {
        Termination::Exited(0) => Ok(Vec::new()),
        Termination::Exited(1) if !diagnostics.is_empty() && !has_traceback => Ok(diagnostics),
        Termination::Exited(status) => {
            Err(format!("it exited with status {status}: {}", get_last_lines(output, 2)))
        }
        Termination::TimedOut => Err(format!("it timed out after {} s", LINTER_TIMEOUT.as_secs())),
    }
}

/// One diagnostic for each line that the formatter replaces, and for each insertion.
fn describe_reformatting(file: &str, original: &[u8], formatted: &[u8]) -> Result<Vec<String>> {
    let mut options = DiffOptions::new();
    let patch =
        Patch::from_buffers(original, None, formatted, None, Some(options.context_lines(0)))?;
    let text = String::from_utf8_lossy(original);
    let lines = Vec::from_iter(text.lines());
    let mut diagnostics = Vec::new();
    for index in 0..patch.num_hunks() {
        let (hunk, _) = patch.hunk(index)?;
        let start = hunk.old_start().max(1) as usize;
        for number in start..start + hunk.old_lines().max(1) as usize {
            let line = lines.get(number - 1).map_or("", |line| line.trim());
            diagnostics.push(format!("{file}:{number}: `ruff format` would reformat: {line}"));
        }
    }
    Ok(diagnostics)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::jobs::check::precommit;

    #[test]
    fn each_ruff_hook_runs_with_its_own_configuration_and_files() {
        let hooks = precommit::parse_hooks(
            "- id: ruff\n  args: [--exit-non-zero-on-fix, --config=a.toml]\n  files: ^Lib/\n\
             - id: black\n\
             - id: ruff-format\n  args: [--check]\n  files: ^Doc/\n",
        );
        let invocations =
            plan_ruff_hooks(&hooks, &["Doc/conf.py".into(), "Lib/os.py".into()]).unwrap();
        assert_eq!(invocations.len(), 2);
        assert_eq!(invocations[0].arguments[RUFF_CHECK.len()..], ["--config=a.toml"]);
        assert_eq!(invocations[0].files, ["Lib/os.py"]);
        assert_eq!(invocations[1].arguments, RUFF_FORMAT);
        assert_eq!(invocations[1].files, ["Doc/conf.py"]);
    }

    #[test]
    fn a_crash_is_not_a_list_of_diagnostics() {
        let parse_output = |ending, output: &str| {
            parse_diagnostics(
                &TaskOutput { termination: ending, output: output.to_owned() },
                &["a.py".to_owned()],
            )
        };
        assert_eq!(
            parse_output(Termination::Exited(1), "a.py:1: bad\n"),
            Ok(vec!["a.py:1: bad".to_owned()])
        );
        for (ending, output) in [
            (Termination::Exited(1), "a.py:1: bad\nTraceback (most recent call last):\n"),
            (Termination::Exited(1), "panicked at src/main.rs:1:2:\n"),
            (Termination::Exited(139), "a.py:1: bad\n"),
            (Termination::TimedOut, ""),
        ] {
            assert!(parse_output(ending, output).is_err(), "{output}");
        }
    }

    #[test]
    fn only_new_formatting_differences_are_reported() {
        let base_lines = describe_reformatting("a.py", b"a=b\n", b"a = b\n").unwrap();
        let patched_lines =
            describe_reformatting("a.py", b"c=d\na=b\n", b"c = d\na = b\n").unwrap();
        assert_eq!(
            find_new_diagnostics(&base_lines, &patched_lines),
            ["a.py:1: `ruff format` would reformat: c=d"]
        );
    }
}
