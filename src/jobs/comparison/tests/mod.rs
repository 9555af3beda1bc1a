//! Comparison runs on fake build trees, with a scripted executor.
//!
//! Each build has the modules `test_alpha` and `test_beta`, each with two cases. The content of
//! the module's files determines the outcome of [`VARIABLE_CASE`]; see [`compute_module_result`].

mod retries;
mod reuse;

use std::collections::BTreeSet;
use std::fs;

use anyhow::Result;
use tempfile::TempDir;

use super::{CollectedResults, ComparisonRun, Journal};
use crate::model::case_selection::CaseSelection;
use crate::model::failure::FailureKind;
use crate::model::finding::{Conclusion, Verdict};
use crate::model::outcome::{ModuleResult, Outcome};
use crate::store::Store;
use crate::suite::job::Job;
use crate::suite::runner::Runner;
use crate::suite::scripted_executor::{
    RecordedJob, ScriptedExecutor, create_failed_outcome, create_fake_target, create_module_result,
};
use crate::suite::{Settings, Target, harness_check};
use crate::sys::process::supervisor::Confinement;
use crate::triage::known::KnownList;

const MODULES: [&str; 2] = ["test_alpha", "test_beta"];
const PASSING_CASE: &str = "Case.test_passing";
const VARIABLE_CASE: &str = "Case.test_variable";

/// Records the name of each module.
impl Journal for Vec<String> {
    fn append_entry(&mut self, module: &str, _result: &ModuleResult, _log: &str) -> Result<()> {
        self.push(module.to_owned());
        Ok(())
    }
}

struct Fixture {
    store: Store,
    directory: TempDir,
    base: Target,
    original_tests: Option<Target>,
    fresh: bool,
}

struct RunOutput {
    results: CollectedResults,
    conclusion: Conclusion,
    jobs: Vec<RecordedJob>,
}

impl Fixture {
    fn new() -> Self {
        let directory = TempDir::new().unwrap();
        let store = Store::open_at(&directory.path().join("cache"), directory.path()).unwrap();
        let base = create_build(&directory, "base", &[]);
        Self { store, directory, base, original_tests: None, fresh: false }
    }

    fn create_build(&self, key: &str, edits: &[(&str, &str)]) -> Target {
        create_build(&self.directory, key, edits)
    }

    fn run_comparison(&self, patched: &Target) -> RunOutput {
        self.run_with_script(patched, compute_module_result)
    }

    fn run_with_script(
        &self,
        patched: &Target,
        script: impl Fn(&Job) -> ModuleResult + Send + Sync + 'static,
    ) -> RunOutput {
        let executor = ScriptedExecutor::new(move |job, _| Ok(script(job)));
        let settings = Settings { cores: 1, ..Settings::default() };
        let confinement = Confinement { isolated: false, traced: true };
        let runner =
            Runner::with_executor(&self.store, patched, settings, confinement, executor.clone());
        let run = ComparisonRun {
            runner: &runner,
            patched,
            base: Some(&self.base),
            create_original_tests_target: &|| Ok(self.original_tests.clone()),
            known: &KnownList::default(),
            likely_failures: &[],
            watched_files: &BTreeSet::new(),
            fresh: self.fresh,
            fail_fast: false,
        };
        let mut journal = Vec::<String>::new();
        let (results, conclusion) =
            run.compare_modules(&self.store, &MODULES.map(str::to_owned), &mut journal).unwrap();
        journal.sort();
        assert_eq!(journal, MODULES);
        RunOutput { results, conclusion, jobs: executor.list_jobs() }
    }
}

impl RunOutput {
    fn iter_jobs(&self, target: &Target, module: &str) -> impl Iterator<Item = &RecordedJob> {
        self.jobs.iter().filter(move |job| job.target_key == target.key && job.module == module)
    }

    fn list_selections(&self, target: &Target, module: &str) -> Vec<CaseSelection> {
        self.iter_jobs(target, module).map(|job| job.selection.clone()).collect()
    }

    fn list_seeds(&self, target: &Target, module: &str) -> Vec<u32> {
        self.iter_jobs(target, module).map(|job| job.seed).collect()
    }

    fn list_verdicts(&self) -> Vec<Verdict> {
        self.conclusion.findings.iter().map(|finding| finding.verdict).collect()
    }
}

/// `edits` are pairs of a path and its content. The other files are empty.
fn create_build(directory: &TempDir, key: &str, edits: &[(&str, &str)]) -> Target {
    let paths = ["Lib/alpha.py", "Lib/beta.py", "Lib/test/test_alpha.py", "Lib/test/test_beta.py"];
    let files = [&paths.map(|path| (path, ""))[..], edits].concat();
    create_fake_target(directory.path(), key, &files)
}

/// [`VARIABLE_CASE`] is skipped if the test file contains `skip`, and otherwise fails if the
/// library file contains `bug`.
fn compute_module_result(job: &Job) -> ModuleResult {
    if job.module == harness_check::MODULE {
        return create_harness_result(create_failed_outcome(FailureKind::Exception));
    }
    let read_file = |path: String| fs::read_to_string(job.target.root.join(path)).unwrap();
    let library = job.module.trim_start_matches("test_");
    if read_file(format!("Lib/test/{}.py", job.module)).contains("skip") {
        create_result(Outcome::skipped("disabled"))
    } else if read_file(format!("Lib/{library}.py")).contains("bug") {
        create_result(create_failed_outcome(FailureKind::Exception))
    } else {
        create_result(Outcome::Passed)
    }
}

fn create_result(variable_outcome: Outcome) -> ModuleResult {
    create_module_result([(PASSING_CASE, Outcome::Passed), (VARIABLE_CASE, variable_outcome)])
}

/// `reported_outcome` is what the harness reports for a case that must fail.
fn create_harness_result(reported_outcome: Outcome) -> ModuleResult {
    let cases = [
        ("Outcomes.test_passes", Outcome::Passed),
        ("Outcomes.test_fails_with_an_error", reported_outcome),
    ];
    ModuleResult {
        module: create_failed_outcome(FailureKind::Environment),
        ..create_module_result(cases)
    }
}

fn select_variable_case() -> CaseSelection {
    CaseSelection::Only([VARIABLE_CASE.to_owned()].into())
}
