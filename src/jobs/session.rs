//! The baseline and patched builds, and the saved run of the tests that compare them.
//! `test` runs one batch in a session; `check` runs several.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Instant;

use anyhow::Result;
use git2::Oid;

use super::comparison::{CollectedResults, ComparisonRun, selection};
use crate::build::compiled_lines::find_compiled_lines;
use crate::build::generators::is_bytecode_definition;
use crate::build::{Build, Builder, libraries};
use crate::model::error::Exit;
use crate::model::event::{emit_status, take_timeline};
use crate::model::finding::{Comparison, Conclusion, RetryScope};
use crate::model::outcome::Outcome;
use crate::model::path_kind::{PathKind, classify_path, is_test_file};
use crate::model::run::{BuildMetadata, Run};
use crate::model::text::{format_shell_command, format_truncated_list};
use crate::model::{path_kind, saved};
use crate::patch::{Patch, PatchedTree};
use crate::source::Source;
use crate::source::objects::{Changes, Objects};
use crate::store::Store;
use crate::store::runs::RunDirectory;
use crate::suite::runner::Runner;
use crate::suite::{Settings, Target};
use crate::sys::files;
use crate::triage::known::KnownList;

/// A revision with its patches applied, ready to build.
pub struct PatchedRevision<'a> {
    pub store: &'a Store,
    pub objects: &'a Objects,
    pub rev: String,
    pub source: Source,
    pub patches: Vec<Patch>,
    pub patched: PatchedTree,
    pub builder: Builder<'a>,
}

impl PatchedRevision<'_> {
    /// Builds the patched tree, and reports broken or missing modules and PGO training failures.
    pub fn build(&self) -> Result<(Build, BuildMetadata)> {
        let build = self.builder.build(&self.source, &self.patched)?;
        let record = &build.record;
        if !record.broken_modules.is_empty() {
            let modules = record.broken_modules.join(", ");
            let log = build.cache_entry.directory.join("build.log");
            emit_status(format!(
                "these modules did not build: {modules}\n{}\nfull log: {}",
                record.compiler_errors,
                log.display()
            ));
        }
        let lacks_library = |module: &String| {
            record.missing_modules.contains(module) && !record.broken_modules.contains(module)
        };
        // An emulated build uses the sysroot, so installing a host package would not help it.
        let is_native = self.builder.config.emulator.is_none();
        for (module, library) in libraries::load_libraries()?
            .iter()
            .filter(|(module, _)| is_native && lacks_library(module))
        {
            emit_status(format!(
                "optional module {module} is missing; it needs {}",
                library.format_install_advice()
            ));
        }
        if let Some(training) =
            record.training.as_ref().filter(|training| !training.failures.is_empty())
        {
            emit_status(format!(
                "these failed in PGO training, which continued without them: {}",
                format_truncated_list(&training.failures)
            ));
        }
        let facts = BuildMetadata {
            rev: self.rev.clone(),
            commit: self.source.commit.clone(),
            version: self.source.version.to_string(),
            profile: self.builder.config.profile,
            arch: self.builder.config.get_arch(),
            emulated: !is_native,
            tree: self.patched.tree.to_string(),
            python: build.python.clone(),
            patches: self.patched.statuses.clone(),
            missing_modules: record.missing_modules.clone(),
            training: record.training.clone(),
            autoconf: record.inputs.autoconf.clone(),
        };
        Ok((build, facts))
    }

    /// Builds the baseline. A failure is `NoVerdict`, because the patches did not cause it.
    pub fn build_baseline(&self, source: &Source) -> Result<Build> {
        let result = self.builder.build(source, &PatchedTree::from_base_tree(source.tree));
        result.map_err(|error| match Exit::from_error(&error) {
            Exit::BuildFailed => Exit::NoVerdict.to_error(format!(
                "the unpatched revision does not build, so there is nothing to compare with. {error:#}"
            )),
            _ => error,
        })
    }

    /// Returns the changes to test files between the trees `from` and `to`.
    pub fn list_test_changes(&self, from: Oid, to: Oid) -> Result<Changes> {
        Ok(self
            .objects
            .compute_changes(Some(from), to)?
            .into_iter()
            .filter(|(path, _)| is_test_file(path))
            .collect())
    }
}

/// One batch of modules, and how to run it.
pub struct Batch<'a> {
    pub modules: &'a [String],
    pub settings: Settings,
    pub known: &'a KnownList,
    /// Modules to schedule first, in addition to those named after a changed file.
    pub likely_failures: &'a [String],
    pub fresh: bool,
    pub fail_fast: bool,
    /// The start of the command that reproduces a finding. The module's name is appended.
    pub command: Vec<String>,
    /// Whether `command` accepts `-m`.
    pub command_accepts_cases: bool,
}

pub struct TestSession<'a> {
    pub revision: &'a PatchedRevision<'a>,
    pub build: Build,
    pub base: Option<Rc<Build>>,
    pub facts: BuildMetadata,
    pub target: Target,
    pub base_target: Option<Target>,
    pub run: Run,
    pub run_directory: RunDirectory,
    pub comparisons: BTreeMap<String, Comparison>,
    /// The files whose use is traced: initially, the sources and binaries that differ from the baseline.
    pub watched_files: BTreeSet<String>,
    /// For each traced module, the watched files that it used.
    pub used_files: BTreeMap<String, BTreeSet<String>>,
    start_time: Instant,
}

impl<'a> TestSession<'a> {
    /// Builds the baseline and the patched tree. `initial_run` must have its directory set.
    pub fn start(revision: &'a PatchedRevision<'a>, initial_run: Run) -> Result<Self> {
        let start_time = Instant::now();
        // Build the baseline first, so that an existing build failure is not attributed to the patch.
        let is_patched = revision.patched.tree != revision.source.tree;
        let base = is_patched
            .then(|| revision.build_baseline(&revision.source).map(Rc::new))
            .transpose()?;
        let (build, facts) = revision.build()?;
        let get_target = |build| revision.builder.get_test_target(build, revision.source.version);
        let target = get_target(&build);
        let base_target = base.as_deref().map(get_target);
        let run_directory = RunDirectory::from_run(&initial_run)?;
        let diff = revision.objects.format_diff(revision.source.tree, revision.patched.tree)?;
        files::replace_file(&run_directory.path.join(saved::DIFF_FILE_NAME), &diff)?;
        let run = Run {
            build: Some(facts.clone()),
            has_baseline: base.is_some(),
            baseline_python: base.as_ref().map(|base| base.python.clone()),
            ..initial_run
        };
        run_directory.save_run(&run)?;
        let sources = revision
            .objects
            .compute_changes(Some(revision.source.tree), revision.patched.tree)?
            .into_keys();
        let binaries = base.iter().flat_map(|base| build.find_rebuilt_binaries(base));
        let watched_files =
            sources.chain(binaries).map(|path| path.to_string_lossy().into_owned()).collect();
        Ok(Self {
            revision,
            build,
            base,
            facts,
            target,
            base_target,
            run,
            run_directory,
            comparisons: BTreeMap::new(),
            watched_files,
            used_files: BTreeMap::new(),
            start_time,
        })
    }

    pub fn select_modules(&self, names: &[String], excluded: &[String]) -> Result<Vec<String>> {
        selection::select_modules(
            &Vec::from_iter([&self.target].into_iter().chain(&self.base_target)),
            names,
            excluded,
        )
    }

    /// Runs a batch without adding it to the run.
    pub fn run_unrecorded_batch(
        &mut self,
        batch: &Batch,
    ) -> Result<(CollectedResults, Conclusion)> {
        let PatchedRevision { store, objects, source, patched, builder, .. } = self.revision;
        let changes = objects.compute_changes(Some(source.tree), patched.tree)?;
        let mut likely_failures = batch.likely_failures.to_vec();
        likely_failures
            .extend(changes.keys().filter_map(|path| path_kind::derive_test_module_name(path)));
        let original_tests = self.revision.list_test_changes(patched.tree, source.tree)?;
        let original_tests_build = OnceCell::new();
        let with_original_tests = || {
            if original_tests.is_empty() {
                return Ok(None);
            }
            let tree = objects.apply_changes(patched.tree, &original_tests)?;
            let build = builder.derive_with_tests(&self.build, source.version, tree)?;
            Ok(Some(
                builder.get_test_target(original_tests_build.get_or_init(|| build), source.version),
            ))
        };
        let runner = Runner::new(store, &self.target, batch.settings.clone())?;
        if !runner.confinement.isolated && !runner.settings.needs_network() {
            emit_status(
                "this machine allows no network namespace, so the tests share its network; their network resources stay off",
            );
        }
        let comparison_run = ComparisonRun {
            runner: &runner,
            patched: &self.target,
            base: self.base_target.as_ref(),
            create_original_tests_target: &with_original_tests,
            known: batch.known,
            likely_failures: &likely_failures,
            watched_files: &self.watched_files,
            fresh: batch.fresh,
            fail_fast: batch.fail_fast,
        };
        let (results, mut conclusion) =
            comparison_run.compare_modules(store, batch.modules, &mut self.run_directory)?;

        for finding in &mut conclusion.findings {
            let needs_other_cases =
                finding.repetitions.iter().any(|counts| counts.scope != RetryScope::Isolated);
            let seed_option = finding.seed.map(|seed| format!("--seed={seed}"));
            let case = finding.case.iter().filter(|_| {
                batch.command_accepts_cases
                    && !needs_other_cases
                    && finding.outcome != Outcome::Absent
            });
            let test_selection =
                [finding.module.as_str()].into_iter().chain(case.flat_map(|case| ["-m", case]));
            let command = batch.command.iter().map(String::as_str).chain(test_selection);
            finding.reproduce_command =
                Some(format_shell_command(command.chain(seed_option.as_deref())));
            finding.log =
                Some(self.run_directory.get_log_path(&finding.module)).filter(|log| log.exists());
        }
        Ok((results, conclusion))
    }

    pub fn run_batch(&mut self, batch: &Batch) -> Result<()> {
        let (results, conclusion) = self.run_unrecorded_batch(batch)?;
        self.run.conclusion.merge_conclusion(conclusion);
        self.run.modules_reused += results.reused_count;
        self.run.cache_miss_reasons.extend(results.run_reasons);
        self.comparisons.extend(results.comparisons);
        self.used_files.extend(results.used_files);
        self.run_directory.save_run(&self.run)
    }

    /// Reports the changed lines of C that the build did not compile. If the patch changes no
    /// other code, the run has no verdict.
    pub fn report_uncompiled_lines(&mut self) -> Result<()> {
        let PatchedRevision { objects, source, .. } = self.revision;
        let tree = self.build.get_compiled_tree()?;
        let compilations = find_compiled_lines(&self.build, objects, source.tree, tree)?;
        let mut is_any_code_built = false;
        let mut descriptions = Vec::new();
        for path in objects.compute_changes(Some(source.tree), tree)?.keys() {
            match compilations.get(path) {
                Some(compilation) if compilation.is_comment_only => {}
                Some(_) if is_bytecode_definition(path) => {}
                Some(compilation) => {
                    is_any_code_built |= compilation.is_compiled();
                    let description = compilation.describe_uncompiled();
                    descriptions
                        .extend(description.map(|text| format!("{} {text}", path.display())));
                }
                None => {
                    is_any_code_built |=
                        !matches!(classify_path(path), PathKind::Docs | PathKind::Test)
                }
            }
        }
        let conclusion = &mut self.run.conclusion;
        if !is_any_code_built && !descriptions.is_empty() {
            conclusion.incomplete_reasons.push("none of the changed code was compiled".to_owned());
        }
        conclusion.warnings.extend(descriptions);
        Ok(())
    }

    pub fn iterate_cases(&self) -> impl Iterator<Item = (&String, &Outcome)> {
        self.comparisons.values().flat_map(|comparison| &comparison.patched.cases)
    }

    pub fn finish(mut self, strict: bool) -> Result<(Run, Exit)> {
        let test_changes = self
            .revision
            .list_test_changes(self.revision.source.tree, self.revision.patched.tree)?;
        let edited_tests: Vec<_> = test_changes.keys().map(|path| path.to_string_lossy()).collect();
        let has_any_case_run = self.iterate_cases().any(|(_, outcome)| outcome.was_executed());
        let Conclusion { warnings: advice, incomplete_reasons: unaccounted, findings } =
            &mut self.run.conclusion;
        if self.base.is_none() {
            advice.push("nothing was applied, so there is no other side to compare with: a failure that is not known fails the run".to_owned());
        }
        if !edited_tests.is_empty() {
            advice.push(format!(
                "the patch edits these tests: {}",
                format_truncated_list(&edited_tests)
            ));
        }
        if !has_any_case_run
            && unaccounted.is_empty()
            && !findings.iter().any(|finding| finding.verdict.is_blocking(false))
        {
            unaccounted.push(
                "no test case ran: all that was selected was skipped, or did not load".to_owned(),
            );
        }
        self.run.seconds = self.start_time.elapsed().as_secs_f64();
        self.run.timeline = take_timeline();
        let exit = self.run.finalize(&self.comparisons, strict);
        self.run_directory.save_run(&self.run)?;
        Ok((self.run, exit))
    }
}
