//! The checks that run targets of CPython's Makefile, or autoconf. These write to the sources, so
//! they run in a copy of the build.

use std::fs;

use anyhow::Result;
use regex::regex;

use super::build_copy::{BuildCopy, Generator};
use super::change::Change;
use super::diagnostics::find_new_diagnostics;
use super::name::CheckName;
use super::results::CheckResults;
use crate::build::Build;
use crate::jobs::session::TestSession;
use crate::model::check::CheckResult;
use crate::model::path_kind::PathKind;
use crate::model::text::format_shell_command;
use crate::patch::diff::{RebaseOutcome, rebase_tree};
use crate::sys::process::Task;
use crate::sys::process::environment::Environment;

/// The checks that run the Makefile target of the same name, each with the fix for its failure.
const TARGET_CHECKS: [(CheckName, &str); 3] = [
    (CheckName::Smelly, "make the symbol static, or start its name with Py or _Py"),
    (CheckName::LimitedAbi, "update Misc/stable_abi.toml, then run `make regen-limited-abi`"),
    (
        CheckName::CGlobals,
        "make the variable const or move it into module state; failing that, list it in Tools/c-analyzer/cpython/ignored.tsv",
    ),
];
const BASE_FAILURE_FIX: &str = "correct that error or rebase onto a commit without it";

struct MakefileChecks<'a> {
    session: &'a TestSession<'a>,
    change: &'a Change,
    makefile: String,
    patched_copy: BuildCopy<'a>,
    base_copy: BuildCopy<'a>,
}

pub fn run_makefile_checks<'a>(
    session: &'a TestSession<'a>,
    base: &'a Build,
    change: &'a Change,
    results: &mut CheckResults,
) -> Result<()> {
    let checks = MakefileChecks {
        session,
        change,
        makefile: fs::read_to_string(session.build.root.join("Makefile"))?,
        patched_copy: BuildCopy::new(session.revision, &session.build),
        base_copy: BuildCopy::new(session.revision, base),
    };
    results.run_check(CheckName::GeneratedFiles, || checks.check_generated_files())?;
    results.run_check(CheckName::Configure, || checks.check_configure())?;
    for (name, fix) in TARGET_CHECKS {
        results.run_check(name, || checks.check_make_target(name, fix))?;
    }
    Ok(())
}

/// Calls `execute` if `python3`, which the Makefile's tools need, is on `PATH`.
fn run_with_python3(
    check: CheckResult,
    execute: impl FnOnce(CheckResult) -> Result<CheckResult>,
) -> Result<CheckResult> {
    if Environment::from_allowlist().find_program("python3").is_none() {
        return Ok(check.mark_inconclusive("python3 is not on PATH", "install python3"));
    }
    execute(check)
}

/// Whether the first line of `tool --version` ends with `version`.
fn has_tool_version(tool: &str, version: &str) -> bool {
    let output = Task::new(tool, &Environment::from_allowlist()).arg("--version").read_stdout();
    let output = output.ok().flatten().unwrap_or_default();
    output.lines().next().is_some_and(|line| line.ends_with(&format!(" {version}")))
}

impl MakefileChecks<'_> {
    fn check_generated_files(&self) -> Result<CheckResult> {
        let check = CheckName::GeneratedFiles.create_check();
        let generator_inputs = regex!(
            r"^Lib/(_?opcode|keyword|token|importlib/_bootstrap|zipimport|re/_constants|sre_constants|test/levenshtein)|^Programs/"
        );
        if !self.change.has_kind(PathKind::C)
            && !self.change.has_kind(PathKind::Other)
            && !self.change.has_path_matching(generator_inputs)
        {
            return Ok(check.mark_not_run("nothing that files are generated from has changed"));
        }
        run_with_python3(check, |check| self.check_outputs_up_to_date(check, Generator::RegenAll))
    }

    /// Fails on the errors of the target `name` that the base does not have.
    fn check_make_target(&self, name: CheckName, fix: &str) -> Result<CheckResult> {
        let check = name.create_check();
        let target = name.as_str();
        if !self.makefile.contains(&format!("\n{target}:")) {
            return Ok(check.mark_not_run("this revision does not have it"));
        }
        if !self.change.has_kind(PathKind::C)
            && !self.change.has_path_matching(regex!("stable_abi|c-analyzer"))
        {
            return Ok(check.mark_not_run("no C file has changed"));
        }
        run_with_python3(check, |check| {
            let patched_errors = self.patched_copy.collect_make_errors(target)?;
            let Some(first_error) = patched_errors.first() else { return Ok(check.mark_passed()) };
            let base_errors = self.base_copy.collect_make_errors(target)?;
            let new_errors = find_new_diagnostics(&base_errors, &patched_errors);
            if new_errors.is_empty() {
                // The tool may have stopped before it reached the change, so this is not a pass.
                let reason =
                    format!("`make {target}` fails in the same way on the base: {first_error}");
                return Ok(check.mark_inconclusive(reason, BASE_FAILURE_FIX));
            }
            Ok(check.mark_failed(new_errors, fix))
        })
    }

    fn check_configure(&self) -> Result<CheckResult> {
        let check = CheckName::Configure.create_check();
        let change = self.change;
        if !change.has_path_matching(regex!(r"^(configure(\.ac)?|aclocal\.m4|pyconfig\.h\.in)$")) {
            return Ok(check.mark_not_run("configure.ac has not changed"));
        }
        let base_script = self.session.revision.objects.read_file(change.base, "configure")?;
        let expected_version = regex!(r"Generated by GNU Autoconf ([\d.]+)")
            .captures(&String::from_utf8_lossy(&base_script.unwrap_or_default()))
            .map_or(String::new(), |captures| captures[1].to_owned());
        if ["autoconf", "autoheader"].iter().all(|tool| has_tool_version(tool, &expected_version)) {
            self.check_outputs_up_to_date(check, Generator::Autoconf)
        } else if change.has_path_matching(regex!(r"^configure\.ac$"))
            && !change.has_path_matching(regex!("^configure$"))
        {
            Ok(check.mark_failed(
                vec!["configure.ac has changed, but configure has not".to_owned()],
                format!(
                    "run `make regen-configure`, or autoconf and autoheader {expected_version}"
                ),
            ))
        } else {
            Ok(check.mark_inconclusive(
                format!("it needs autoconf and autoheader {expected_version}, which generated the base's configure"),
                "put that version on PATH",
            ))
        }
    }

    /// Fails if `generator` changes anything that it does not also change on the base.
    fn check_outputs_up_to_date(
        &self,
        check: CheckResult,
        generator: Generator,
    ) -> Result<CheckResult> {
        let objects = self.session.revision.objects;
        let Change { base, tree, .. } = *self.change;
        let patched_result = self.patched_copy.regenerate_tree(generator)?;
        if patched_result == Ok(tree) {
            return Ok(check.mark_passed());
        }
        let regenerated_base = match self.base_copy.regenerate_tree(generator)? {
            Ok(regenerated) => regenerated,
            Err(reason) => {
                let reason = format!("on the base, {reason}");
                return Ok(check.mark_inconclusive(reason, BASE_FAILURE_FIX));
            }
        };
        let regenerated_tree = match patched_result {
            Ok(regenerated) => regenerated,
            Err(reason) => {
                let details = reason.lines().map(str::to_owned).collect();
                return Ok(
                    check.mark_failed(details, "correct the error that the generator reports")
                );
            }
        };
        // Reverting the generator's changes to the base leaves those that the change requires.
        let expected_tree = match rebase_tree(objects, regenerated_base, base, regenerated_tree)? {
            RebaseOutcome::Clean(rebased_tree) => rebased_tree,
            _ => regenerated_tree,
        };
        let problems: Vec<_> = objects
            .compute_changes(Some(tree), expected_tree)?
            .keys()
            .map(|path| format!("{} is out of date", path.display()))
            .collect();
        if problems.is_empty() {
            return Ok(check.mark_passed());
        }
        let patch_file = self.session.run_directory.path.join(format!("{}.patch", check.name));
        fs::write(&patch_file, objects.format_diff(tree, expected_tree)?)?;
        let command = format_shell_command(["git", "apply", &patch_file.to_string_lossy()]);
        Ok(check.mark_failed(problems, format!("at the top of the checkout: {command}")))
    }
}
