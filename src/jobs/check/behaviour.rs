//! The checks that compare the behaviour of the patched build with that of the base.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;
use regex::regex;

use super::change::Change;
use super::changed_tests::TestFile;
use super::diagnostics::find_new_diagnostics;
use super::name::CheckName;
use crate::build::{Build, workspace};
use crate::jobs::session::TestSession;
use crate::model::case_selection::{CaseFilter, CaseSelection};
use crate::model::check::CheckResult;
use crate::model::outcome::Outcome;
use crate::model::path_kind::PathKind;
use crate::model::text::format_truncated_list;
use crate::suite::job::Job;
use crate::suite::runner::Runner;
use crate::suite::{Settings, modules};
use crate::sys::process::Task;

/// A regression test for a denial of service may never finish on the base.
const BASE_TEST_TIMEOUT: Duration = Duration::from_secs(20);

/// Fails on compiler warnings that the base does not have, and on modules that no longer build.
pub fn check_warnings(change: &Change, patched: &Build, base: &Build) -> CheckResult {
    let check = CheckName::Warnings.create_check();
    if !change.has_kind(PathKind::C) && !change.has_kind(PathKind::Other) {
        return check.mark_not_run("no C file has changed");
    }
    // A warning in a header occurs once for each file that includes it, so duplicates are removed.
    let list_warnings = |build: &Build| {
        Vec::from_iter(BTreeSet::from_iter(build.record.units.values().flatten().cloned()))
    };
    let mut problems = find_new_diagnostics(&list_warnings(base), &list_warnings(patched));
    for module in &patched.record.broken_modules {
        if !base.record.broken_modules.contains(module) {
            problems.push(format!("the module {module} no longer builds"));
        }
    }
    check.mark_failed_if_any(problems, "correct the code that causes these compiler diagnostics")
}

/// Gives advice if the bytecode changed and the magic number did not. That is no failure, because
/// a change such as a new optimisation leaves old `.pyc` files valid.
pub fn check_magic_number(change: &Change, patched: &Build, base: &Build) -> Result<CheckResult> {
    let check = CheckName::MagicNumber.create_check();
    if !change.has_path_matching(regex!(r"^(Python|Parser|Include|Grammar)/|^Objects/codeobject")) {
        return Ok(check.mark_not_run("the compiler has not changed"));
    }
    let sample_pattern = regex!(
        r"^Lib/(\w+|asyncio/\w+|test/test_(grammar|patma|peepholer|coroutines|type_params))\.py$"
    );
    let sample_files: Vec<_> = workspace::list_files(&base.root, &base.root.join("Lib"))
        .filter(|path| sample_pattern.is_match(&path.to_string_lossy()))
        .map(|path| base.root.join(path))
        .collect();
    // Returns the magic number and the bytecode digest, or `None` if a sample does not compile.
    let compile_samples = |build: &Build| {
        let finished =
            Task::new(&build.python, &build.create_environment().allow_read([&base.root]))
                .args(["-I", "-W", "ignore", "-c", include_str!("bytecode_digest.py")])
                .args(&sample_files)
                .run_unlogged(|_| {})?;
        let fields = finished.output.split_once(' ').filter(|_| finished.is_success());
        anyhow::Ok(fields.map(|(magic, digest)| (magic.to_owned(), digest.to_owned())))
    };
    let (Some((base_magic, base_digest)), Some((patched_magic, patched_digest))) =
        (compile_samples(base)?, compile_samples(patched)?)
    else {
        return Ok(check.mark_inconclusive(
            "the sample modules do not compile",
            "make `./python -m compileall Lib/*.py` succeed on both sides",
        ));
    };
    if patched_magic == base_magic && patched_digest != base_digest {
        return Ok(check.mark_passed_with_warning(
            "the compiler's output has changed, but the magic number has not. \
             Increment it unless old .pyc files remain valid",
        ));
    }
    Ok(check.mark_passed())
}

/// Runs the new and changed tests on the base, and gives advice if none of them fails there.
/// That is no failure, because such tests may still be useful.
pub fn check_tests_need_change(
    session: &TestSession,
    change: &Change,
    base: &Build,
    test_files: &[TestFile],
    settings: &Settings,
) -> Result<CheckResult> {
    let check = CheckName::TestsNeedChange.create_check();
    if !change.has_code() {
        return Ok(check.mark_not_run("only tests have changed"));
    }
    let is_selected = |module: &String| session.comparisons.contains_key(module);
    let edited_files = Vec::from_iter(test_files.iter().filter(|file| {
        file.owners.iter().any(is_selected) && file.list_changed_test_names().next().is_some()
    }));
    if edited_files.is_empty() {
        return Ok(check.mark_not_run("no test case was added or changed"));
    }
    let revision = session.revision;
    let version = revision.source.version;
    let test_changes = revision.list_test_changes(change.base, change.tree)?;
    let tree = revision.objects.apply_changes(change.base, &test_changes)?;
    let base_with_new_tests = revision.builder.derive_with_tests(base, version, tree)?;
    let target = &revision.builder.get_test_target(&base_with_new_tests, version);
    let matching = edited_files
        .iter()
        .flat_map(|file| file.list_changed_test_names())
        .filter_map(|test_name| test_name.parse().ok())
        .collect();
    let settings = Settings {
        filter: CaseFilter { include_patterns: matching, exclude_patterns: Vec::new() },
        traced: false,
        timeout: Some(BASE_TEST_TIMEOUT),
        ..settings.clone()
    };
    let module_names: BTreeSet<_> = edited_files
        .into_iter()
        .flat_map(|file| file.owners.clone())
        .filter(|module| modules::has_module(target, module))
        .collect();
    let jobs = module_names.into_iter().map(|module| Job::new(target, module, CaseSelection::All));
    let jobs = jobs.collect();
    let mut passing_cases = BTreeSet::new();
    let mut failure_count = 0;
    for (_, report) in Runner::new(revision.store, target, settings)?.run_one_per_core(jobs)? {
        failure_count +=
            report.result.iter_outcomes().filter(|(_, outcome)| outcome.is_failure()).count();
        for (case, outcome) in report.result.cases {
            if outcome == Outcome::Passed {
                passing_cases.insert(case);
            }
        }
    }
    Ok(match (failure_count, passing_cases.len()) {
        (0, 0) => check.mark_not_run("the new and changed tests do not run without the change"),
        (0, _) => check.mark_passed_with_warning(format!(
            "these new or changed tests pass without the change, so they do not test it: {}",
            format_truncated_list(&Vec::from_iter(passing_cases))
        )),
        (_, 0) => check.mark_passed(),
        (_, pass_count) => check.mark_passed().with_reason(format!(
            "{failure_count} fail without the change, as they should; {pass_count} pass either way"
        )),
    })
}
