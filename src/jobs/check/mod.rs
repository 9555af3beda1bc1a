//! `cpatch check`: the checks and tests for a change before a pull request. Fast checks run
//! first, and the tests nearest to the change run before the rest of the suite.

mod behaviour;
mod build_copy;
pub mod change;
mod changed_tests;
mod diagnostics;
mod leaks;
mod linters;
mod name;
mod nearest;
mod news;
mod precommit;
mod results;
mod targets;
mod unexercised;
mod whitespace;

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result};

use self::change::Change;
use self::name::CheckName;
pub use self::name::NAMES;
use self::results::CheckResults;
use super::coverage::{CoverageLimits, CoveragePlan};
use super::session::{Batch, PatchedRevision, TestSession};
use crate::build::compiled_lines;
use crate::model::error::Exit;
use crate::model::event::emit_status;
use crate::model::finding::MatchContext;
use crate::model::path_kind::PathKind;
use crate::model::run::Run;
use crate::model::text::format_truncated_list;
use crate::store::runs::RunDirectory;
use crate::suite::Settings;
use crate::triage::known::KnownList;

/// The default resources skip many tests, so the nearest modules get all that are safe to use.
const NEAREST_RESOURCES: [&str; 5] = ["all", "-network", "-urlfetch", "-gui", "-audio"];

const COVERAGE_LIMITS: CoverageLimits =
    CoverageLimits { test_time: Duration::from_secs(60), unit_count: 20 };

pub struct Plan<'a> {
    /// The values of `--test`.
    pub tests: &'a [String],
    /// The values of `--skip`, each an item of [`NAMES`].
    pub skipped: &'a [String],
    pub load_known_list: &'a dyn Fn(&MatchContext) -> Result<KnownList>,
    pub cores: usize,
    pub seed: Option<u32>,
    pub fresh: bool,
    pub fail_fast: bool,
    pub strict: bool,
    /// In seconds; `None` selects the default, which limits only optional modules.
    pub leak_budget: Option<f64>,
    /// `cpatch check` with the arguments that identify this change.
    pub command: Vec<String>,
    /// A description of the commit that the change is compared with.
    pub base: String,
}

impl Plan<'_> {
    pub fn execute_checks(
        &self,
        revision: &PatchedRevision,
        change: &Change,
        initial_run: Run,
    ) -> Result<(Run, Exit)> {
        let objects = revision.objects;
        let mut results = CheckResults::new(self.skipped);
        results.run_check(CheckName::News, || {
            news::check_entries(change, &news::Layout::load(objects, change)?)
        })?;
        results.run_check(CheckName::Whitespace, || Ok(whitespace::check_whitespace(change)))?;
        results.run_check(CheckName::Ruff, || linters::run_ruff(objects, change))?;
        results.run_check(CheckName::SphinxLint, || linters::run_sphinx_lint(objects, change))?;
        emit_status(format!("passed so far: {}", results.list_passed_names().join(", ")));

        let needs_build = change.has_code()
            || change.has_kind(PathKind::Test)
            || (!self.tests.is_empty() && !change.files.is_empty());
        if !needs_build {
            let run_directory = RunDirectory::from_run(&initial_run)?;
            let mut run = Run { base: Some(self.base.clone()), has_baseline: true, ..initial_run };
            results.store_in_run(&mut run, "no code and no test has changed");
            let exit = run.finalize(&Default::default(), self.strict);
            run_directory.save_run(&run)?;
            return Ok((run, exit));
        }

        // An invalid known list is reported before any time is spent on builds.
        (self.load_known_list)(&MatchContext::default())?;
        let mut session = TestSession::start(revision, initial_run)?;
        self.run_build_checks(&mut session, change, &mut results)?;
        results.store_in_run(&mut session.run, "--fail-fast ended the check");
        session.run.base = Some(self.base.clone());
        session.finish(self.strict)
    }

    /// Whether `--fail-fast` is set and a check or a test has failed.
    fn should_stop(&self, session: &TestSession, results: &CheckResults) -> bool {
        let findings = &session.run.conclusion.findings;
        let has_regression = findings.iter().any(|finding| finding.verdict.is_blocking(false));
        self.fail_fast && (has_regression || results.has_failure())
    }

    /// Runs the tests, and the checks that need the two builds.
    fn run_build_checks(
        &self,
        session: &mut TestSession,
        change: &Change,
        results: &mut CheckResults,
    ) -> Result<()> {
        let base = &*session.base.clone().context("the patched tree is identical to the base")?;
        results.run_check(CheckName::Warnings, || {
            Ok(behaviour::check_warnings(change, &session.build, base))
        })?;

        let all_modules = session.select_modules(&[], &[])?;
        let selected = session.select_modules(self.tests, &[])?;
        let same_name_modules: BTreeSet<_> = change
            .files
            .iter()
            .flat_map(|file| nearest::find_same_name_modules(file, &selected))
            .collect();
        let importers =
            nearest::find_importers(change, &session.build.root, &selected, &same_name_modules)?;
        let same_name_modules = Vec::from_iter(same_name_modules);
        let nearest_modules = [&same_name_modules[..], &importers].concat();
        let remaining_modules: Vec<_> =
            selected.iter().filter(|module| !nearest_modules.contains(module)).cloned().collect();

        session.watched_files.insert(unexercised::SENTINEL_FILE.to_owned());
        let known_list = (self.load_known_list)(&session.facts.create_match_context())?;
        let remaining_batch = Batch {
            modules: &remaining_modules,
            settings: Settings {
                cores: self.cores,
                forbidden: known_list.list_excluded_patterns(),
                traced: true,
                seed: self.seed,
                ..Settings::default()
            },
            known: &known_list,
            likely_failures: &[],
            fresh: self.fresh,
            fail_fast: self.fail_fast,
            command: [&self.command[..], &["--test".to_owned()]].concat(),
            command_accepts_cases: false,
        };
        let nearest_settings = Settings {
            resources: NEAREST_RESOURCES.map(str::to_owned).into(),
            ..remaining_batch.settings.clone()
        };

        if !nearest_modules.is_empty() {
            emit_status(format!("nearest tests: {}", format_truncated_list(&nearest_modules)));
            session.run_batch(&Batch {
                modules: &nearest_modules,
                settings: nearest_settings.clone(),
                likely_failures: &same_name_modules,
                command: remaining_batch.command.clone(),
                ..remaining_batch
            })?;
        }
        if self.should_stop(session, results) {
            return Ok(());
        }
        targets::run_makefile_checks(session, base, change, results)?;
        results.run_check(CheckName::MagicNumber, || {
            behaviour::check_magic_number(change, &session.build, base)
        })?;
        let objects = session.revision.objects;
        let test_files = changed_tests::load_test_files(objects, change, &all_modules)?;
        results.run_check(CheckName::TestsNeedChange, || {
            behaviour::check_tests_need_change(
                session,
                change,
                base,
                &test_files,
                &nearest_settings,
            )
        })?;
        let compilations =
            compiled_lines::find_compiled_lines(&session.build, objects, change.base, change.tree)?;

        // The leak check precedes the remaining modules, unless it selects its own from among them.
        let is_explicit = !self.tests.is_empty();
        let is_leak_check_last = is_explicit || leaks::lacks_same_name_module(change, &selected);
        if is_leak_check_last
            && !remaining_modules.is_empty()
            && !self.should_stop(session, results)
        {
            session.run_batch(&remaining_batch)?;
        }
        if self.should_stop(session, results) {
            return Ok(());
        }
        results.run_check(CheckName::Refleaks, || {
            if let Some(reason) = leaks::explain_inapplicable(change, &compilations) {
                return Ok(CheckName::Refleaks.create_check().mark_not_run(reason));
            }
            let candidates =
                leaks::find_candidates(session, change, &selected, is_explicit, &nearest_modules);
            leaks::check_leaks(session, &candidates, &remaining_batch, self.leak_budget)
        })?;
        if self.should_stop(session, results) {
            return Ok(());
        }
        if !is_leak_check_last && !remaining_modules.is_empty() {
            session.run_batch(&remaining_batch)?;
        }

        unexercised::report_unexercised_files(session, change, &compilations, &all_modules)?;
        changed_tests::report_omitted_tests(session, &test_files);
        results.run_check(CheckName::Coverage, || {
            let plan = CoveragePlan {
                change,
                batches: &[
                    (&nearest_settings, &nearest_modules),
                    (&remaining_batch.settings, &remaining_modules),
                ],
                limits: COVERAGE_LIMITS,
                fresh: self.fresh,
            };
            let check = CheckName::Coverage.create_check();
            Ok(match plan.add_coverage(session)? {
                Ok(()) => check.mark_passed(),
                Err(reason) => check.mark_not_run(reason),
            })
        })
    }
}
