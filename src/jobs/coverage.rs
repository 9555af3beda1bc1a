//! Finds the changed lines that no test ran. The modules that reach the change run a second time,
//! on an instrumented copy of the build, until every line has run.

use std::time::{Duration, Instant};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::check::change::Change;
use super::session::TestSession;
use crate::build::coverage::LinesByFile;
use crate::model::case_selection::CaseSelection;
use crate::model::coverage::FileCoverage;
use crate::model::event::Stage;
use crate::model::path_kind::{PathKind, derive_test_module_name};
use crate::model::test_id::is_in_package;
use crate::results::ResultCache;
use crate::store::key::{SOURCE_HASH, compute_key};
use crate::suite::Settings;
use crate::suite::job::Job;
use crate::suite::runner::{Reply, Runner, RunnerEvent};
use crate::suite::schedule::SchedulingMode;
use crate::sys::{files, process};

/// Reading gcov's counts is slow, so it is not repeated after every short module.
const MIN_GCOV_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub struct CoverageLimits {
    pub test_time: Duration,
    /// The number of C files that may be compiled again.
    pub unit_count: usize,
}

impl CoverageLimits {
    pub const UNLIMITED: Self = Self { test_time: Duration::MAX, unit_count: usize::MAX };
}

pub struct CoveragePlan<'a> {
    pub change: &'a Change,
    /// The modules that the session has run, with their settings.
    pub batches: &'a [(&'a Settings, &'a [String])],
    pub limits: CoverageLimits,
    pub fresh: bool,
}

#[derive(Default, Serialize, Deserialize)]
struct CoverageResult {
    files: Vec<FileCoverage>,
    /// The number of modules that the time limit cut off while lines were still missed.
    omitted_count: usize,
}

impl CoveragePlan<'_> {
    /// Adds the coverage to the session's run. The inner error says why there is none.
    pub fn add_coverage(&self, session: &mut TestSession) -> Result<Result<(), String>> {
        let result = match self.load_or_measure(session) {
            Ok(result) => result,
            Err(error) => {
                process::check_interrupt()?;
                return Ok(Err(format!("{error:#}")));
            }
        };
        if result.omitted_count > 0 {
            session.run.conclusion.warnings.push(format!(
                "line coverage stopped after {} s, so it omits {} of the modules that reach the \
                 change; `cpatch test --coverage` has no such limit",
                self.limits.test_time.as_secs(),
                result.omitted_count
            ));
        }
        session.run.coverage = Some(result.files);
        Ok(Ok(()))
    }

    fn list_changed_lines(&self) -> LinesByFile {
        let files = self.change.files.iter().filter(|file| {
            let is_python = file.path.extension().is_some_and(|extension| extension == "py");
            let is_code = file.kind == PathKind::C
                || (is_python && matches!(file.kind, PathKind::Library | PathKind::Other));
            is_code && !file.added_lines.is_empty()
        });
        files.map(|file| (file.path.clone(), file.added_lines.clone())).collect()
    }

    fn load_or_measure(&self, session: &TestSession) -> Result<CoverageResult> {
        let changed_lines = self.list_changed_lines();
        if changed_lines.is_empty() {
            return Ok(CoverageResult::default());
        }
        let inputs = format!("{:?}", (&changed_lines, self.batches, self.limits.test_time));
        let key = compute_key(&(SOURCE_HASH, "coverage", inputs));
        let cache_file = session.build.cache_entry.directory.join("notes").join(key);
        if let Some(result) = files::load_json(&cache_file).filter(|_| !self.fresh) {
            return Ok(result);
        }
        let result = self.measure_coverage(session, changed_lines)?;
        files::save_json(&cache_file, &result)?;
        Ok(result)
    }

    fn measure_coverage(
        &self,
        session: &TestSession,
        changed_lines: LinesByFile,
    ) -> Result<CoverageResult> {
        let revision = session.revision;
        let batches = self.select_modules(session)?;
        let mut build = revision.builder.create_coverage_build(
            &session.build,
            revision.source.version,
            changed_lines,
            self.limits.unit_count,
        )?;
        let target = build.target.clone();
        let mut remaining_count: usize = batches.iter().map(|(_, modules)| modules.len()).sum();
        let stage = Stage::new("line coverage", remaining_count as u64);
        let is_covered = |files: &[FileCoverage]| files.iter().all(|file| file.missed.is_empty());
        let start_time = Instant::now();
        let is_timed_out = || start_time.elapsed() > self.limits.test_time;
        for (settings, modules) in batches {
            if is_covered(&build.collect_coverage()) || is_timed_out() {
                break;
            }
            let settings = Settings { traced: false, refleak: false, ..settings.clone() };
            let runner = Runner::new(revision.store, &target, settings)?;
            let jobs = modules.iter().map(|module| Job::new(&target, module, CaseSelection::All));
            // The time of the first module's end whose counts have not been read.
            let mut unread_since = None;
            runner.run_jobs(jobs.collect(), SchedulingMode::Oversubscribed, |event| {
                if let RunnerEvent::Finished { .. } = event {
                    stage.advance(1);
                    remaining_count -= 1;
                    unread_since.get_or_insert_with(Instant::now);
                }
                if unread_since.take_if(|time| time.elapsed() > MIN_GCOV_INTERVAL).is_some() {
                    build.update_c_lines()?;
                }
                let should_stop = is_covered(&build.collect_coverage()) || is_timed_out();
                Ok(if should_stop { Reply::Stop } else { Reply::Continue(Vec::new()) })
            })?;
            build.update_c_lines()?;
        }
        let files = build.collect_coverage();
        let omitted_count = if is_covered(&files) { 0 } else { remaining_count };
        Ok(CoverageResult { files, omitted_count })
    }

    /// Returns each batch with only the modules that may run a changed line, the likeliest first.
    fn select_modules(&self, session: &TestSession) -> Result<Vec<(&Settings, Vec<String>)>> {
        let store = session.revision.store;
        let base = session.base_target.as_ref().unwrap_or(&session.target);
        let paths = self.change.files.iter().map(|file| &file.path);
        let own_names: Vec<_> = paths.filter_map(|path| derive_test_module_name(path)).collect();
        let is_own = |module: &str| own_names.iter().any(|name| is_in_package(module, name));
        let mut batches = Vec::new();
        for &(settings, modules) in self.batches {
            let runner = Runner::new(store, &session.target, settings.clone())?;
            let context_key = settings.compute_context_key(&session.target, runner.confinement);
            let mut cache = ResultCache::new(store, &context_key, base)?;
            let has_run = |module: &&String| {
                let comparison = session.comparisons.get(*module);
                comparison.is_some_and(|comparison| !comparison.patched.cases.is_empty())
            };
            let mut selected: Vec<_> = modules.iter().filter(has_run).cloned().collect();
            selected
                .retain(|module| is_own(module) || !cache.is_shared(&session.target, base, module));
            selected.sort_by_cached_key(|module| {
                (!is_own(module), (runner.durations.get_cost(module).cpu_seconds * 1000.0) as u64)
            });
            batches.push((settings, selected));
        }
        Ok(batches)
    }
}
