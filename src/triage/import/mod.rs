//! Imports test results that cpatch did not produce: regrtest's logs and JUnit files.

mod compare;
mod input;
mod junit;
mod log;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use anyhow::Result;

pub use self::compare::compare_results;
use crate::bail_with_code;
use crate::model::failure::{Failure, FailureKind};
use crate::model::outcome::{ModuleResult, Outcome};
use crate::model::target::Arch;
use crate::model::version::Version;

/// Which of a module's cases a file names, in order of increasing information.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum CaseListing {
    /// Part of the module's output is missing.
    Damaged,
    FailuresOnly,
    /// At most the cases up to the one that crashed or hung.
    EndedByCrash,
    Complete,
}

#[derive(Clone, Copy, Default)]
struct CaseCounts {
    run: usize,
    skipped: usize,
}

impl CaseCounts {
    fn subtract(self, other: Self) -> Self {
        Self {
            run: self.run.saturating_sub(other.run),
            skipped: self.skipped.saturating_sub(other.skipped),
        }
    }
}

/// The totals that end a run of regrtest since Python 3.11.6, excluding reruns.
#[derive(Clone, Copy, Default)]
struct Totals {
    cases: CaseCounts,
    /// The number of modules that failed or were skipped.
    unsuccessful_module_count: usize,
}

/// The result of one module in one run.
#[derive(Clone)]
struct ImportedModule {
    result: ModuleResult,
    listing: CaseListing,
    /// unittest's totals for the module.
    counts: Option<CaseCounts>,
    /// The number of skips in those totals that belong to no case of `result`.
    unnamed_skip_count: usize,
}

impl ImportedModule {
    fn new(result: ModuleResult, listing: CaseListing) -> Self {
        Self { result, listing, counts: None, unnamed_skip_count: 0 }
    }

    /// Merges what another file says about the same run of the module.
    fn merge_module(&mut self, other: Self) {
        self.result.merge_result(other.result);
        self.listing = self.listing.max(other.listing);
        self.counts = self.counts.or(other.counts);
        self.unnamed_skip_count = self.unnamed_skip_count.max(other.unnamed_skip_count);
    }
}

#[derive(Default)]
pub struct ImportedResults {
    /// Each module's results, in the order of the runs that include it.
    modules: BTreeMap<String, Vec<ImportedModule>>,
    pub version: Option<Version>,
    pub arch: Option<Arch>,
    /// Why the results are incomplete.
    pub incomplete_reasons: Vec<String>,
    warnings: Vec<String>,
    /// Whether a module that `modules` lacks may have run, with any result.
    lacks_modules: bool,
    /// Whether `modules` lacks the modules that passed or were skipped, as with `-q`.
    is_quiet: bool,
    /// One entry for each run of each log.
    totals: Vec<Option<Totals>>,
    /// Modules that a JUnit file has twice with no failure, so the cause of the re-run is missing.
    unexplained_reruns: BTreeSet<String>,
}

impl ImportedResults {
    pub fn read_files(files: &[PathBuf]) -> Result<Self> {
        let mut merged = Self::default();
        for file in files {
            let name = file.display();
            let mut results = match input::read_file(file) {
                Ok(results) => results,
                Err(error) => bail_with_code!(BadInput, "cannot read {name}: {error:#}"),
            };
            for message in results.incomplete_reasons.iter_mut().chain(&mut results.warnings) {
                *message = format!("{name}: {message}");
            }
            // The files describe the same runs. A JUnit file is that of the last.
            for (module, mut runs) in std::mem::take(&mut results.modules) {
                let merged_runs = merged.modules.entry(module).or_default();
                if runs.len() > merged_runs.len() {
                    std::mem::swap(merged_runs, &mut runs);
                }
                for (merged_run, run) in merged_runs.iter_mut().rev().zip(runs.into_iter().rev()) {
                    merged_run.merge_module(run);
                }
            }
            merged.append_run(results);
        }
        let mut seen_reasons = BTreeSet::new();
        merged.incomplete_reasons.retain(|reason| seen_reasons.insert(reason.clone()));
        Ok(merged)
    }

    fn has_log(&self) -> bool {
        !self.totals.is_empty()
    }

    fn append_run(&mut self, run: Self) {
        for (module, results) in run.modules {
            self.modules.entry(module).or_default().extend(results);
        }
        self.version = self.version.or(run.version);
        self.arch = self.arch.or(run.arch);
        self.incomplete_reasons.extend(run.incomplete_reasons);
        self.warnings.extend(run.warnings);
        self.lacks_modules |= run.lacks_modules;
        self.is_quiet |= run.is_quiet;
        self.totals.extend(run.totals);
        self.unexplained_reruns.extend(run.unexplained_reruns);
    }
}

fn create_unreported_outcome(message: &str) -> Outcome {
    Outcome::Failed(vec![Failure::new(FailureKind::Unreported, "Unreported", message, "")])
}

/// Parses decimal `digits`. The result is limited, so that sums cannot overflow.
fn parse_count(digits: &str) -> usize {
    digits.parse().unwrap_or(u32::MAX) as usize
}
