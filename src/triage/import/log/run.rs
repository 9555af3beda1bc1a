//! Parses one regrtest run: assigns its lines to modules, and checks that none is missing.

use std::collections::{BTreeMap, BTreeSet};

use regex::regex;

use super::execution::Execution;
use super::line::{Line, ModuleStatus, Progress};
use super::section::Section;
use crate::model::test_id::normalize_module_name;
use crate::model::text::format_truncated_list;
use crate::triage::import::{CaseCounts, ImportedResults, Totals};

/// A list of modules in the summary that is still being read.
struct Listing {
    status: ModuleStatus,
    missing_name_count: usize,
    /// The module whose `test_x:` line is followed by its reasons.
    module_with_reasons: Option<String>,
}

#[derive(Default)]
pub struct RunParser {
    sections: BTreeMap<String, Section>,
    current_module: Option<String>,
    /// Whether a serial run has started `current_module`. Before 3.15 it is mentioned again only if
    /// it does not pass.
    is_serial_module: bool,
    listing: Option<Listing>,
    last_index: usize,
    module_count: Option<usize>,
    /// The number of progress lines that the log lacks.
    missing_module_count: usize,
    has_start_line: bool,
    has_summary: bool,
    has_passed_count: bool,
    has_incomplete_listing: bool,
    is_rerunning: bool,
    passed_on_rerun: BTreeSet<String>,
    case_totals: Option<CaseCounts>,
    failed_module_total: usize,
    skipped_module_total: usize,
    /// The text after `Tests result:` or `Result:`.
    final_result: Option<String>,
}

impl RunParser {
    pub fn is_empty(&self) -> bool {
        !self.has_start_line && !self.has_summary && self.sections.is_empty()
    }

    pub fn is_in_progress(&self) -> bool {
        !self.is_empty() && self.final_result.is_none()
    }

    pub fn is_in_module(&self, module: &str) -> bool {
        self.current_module.as_deref() == Some(module)
    }

    /// Whether `line` cannot belong to this run, and so starts the next.
    pub fn is_ended_by(&self, line: &Line) -> bool {
        let is_finished = self.final_result.is_some();
        match line {
            Line::Version(_) => !self.is_empty(),
            // Some tests print their own seed.
            Line::RandomSeed | Line::SummaryHeader => is_finished,
            Line::Start => is_finished || !(self.is_empty() || self.is_rerunning),
            Line::Progress(progress) => {
                is_finished || (!self.is_rerunning && progress.index < self.last_index)
            }
            _ => false,
        }
    }

    /// `line` is the classification of `text`.
    pub fn parse_line(&mut self, line: Line, text: &str) {
        if self.final_result.is_some() {
            return;
        }
        if self.listing.is_some() && text.starts_with("    ") {
            return self.parse_listing_line(text);
        }
        self.has_incomplete_listing |=
            self.listing.take().is_some_and(|l| l.missing_name_count > 0);
        match line {
            Line::Start => self.has_start_line = true,
            Line::Progress(progress) if self.is_rerunning => self.parse_rerun_progress(progress),
            Line::Progress(progress) => self.parse_progress(progress),
            Line::Rerun(module) => {
                self.is_rerunning = true;
                self.current_module = module;
            }
            Line::SummaryHeader => self.start_summary(),
            Line::Listing { count, status } => {
                self.start_summary();
                self.listing =
                    Some(Listing { status, missing_name_count: count, module_with_reasons: None });
            }
            Line::PassedCount => self.has_passed_count = true,
            Line::CaseTotals(counts) => self.case_totals = Some(counts),
            Line::ModuleTotals { failed_count, skipped_count } => {
                (self.failed_module_total, self.skipped_module_total) =
                    (failed_count, skipped_count);
            }
            Line::FinalResult(result) => {
                self.start_summary();
                self.final_result = Some(result.to_owned());
            }
            _ => self.parse_module_output(text),
        }
    }

    /// Returns the execution that the next lines of output belong to.
    pub fn get_current_execution(&mut self) -> Option<&mut Execution> {
        let section = self.sections.get_mut(self.current_module.as_ref()?)?;
        if self.is_rerunning {
            return Some(section.rerun.get_or_insert_default());
        }
        section.executions.last_mut()
    }

    fn get_section(&mut self, module: &str) -> &mut Section {
        self.sections.entry(normalize_module_name(module)).or_default()
    }

    fn parse_module_output(&mut self, text: &str) {
        // A serial run prints the status of its last module on a line of its own.
        if let Some(module) = &self.current_module
            && self.is_serial_module
            && self.module_count == Some(self.last_index)
            && let Some(status_text) = text.strip_prefix(module.as_str())
            && let Some(status_text) = status_text.strip_prefix(' ')
            && ModuleStatus::parse(status_text).is_some()
            && !status_text.contains(" -- ")
        {
            self.get_section(&module.clone()).parse_status(status_text);
        }
        if let Some(execution) = self.get_current_execution() {
            execution.parse_line(text);
        }
    }

    /// Parses an indented line of the summary: module names or, indented further below `test_x:`,
    /// one reason why that module altered the environment.
    fn parse_listing_line(&mut self, text: &str) {
        let Some(mut listing) = self.listing.take() else { return };
        if let Some(module) = listing.module_with_reasons.as_ref()
            && text.starts_with("     ")
        {
            self.get_section(module).environment_reasons.insert(text.trim().to_owned());
        } else {
            listing.module_with_reasons = text.trim().strip_suffix(':').map(str::to_owned);
            for module in text.trim_end_matches(':').split_whitespace() {
                self.get_section(module).update_status(listing.status);
                listing.missing_name_count = listing.missing_name_count.saturating_sub(1);
            }
        }
        self.listing = Some(listing);
    }

    fn parse_progress(&mut self, progress: Progress) {
        let Progress { index, module_count, module, status_text, previous_text } = progress;
        // From 3.15 on, a serial run prints a second progress line when the module ends.
        if index != self.last_index || !self.is_in_module(&module) {
            if let Some((previous_module, status_text)) = previous_text.split_once(' ') {
                self.get_section(previous_module).parse_status(status_text);
            }
            self.leave_module(index.saturating_sub(self.last_index + 1));
            self.get_section(&module).executions.push(Execution::default());
        }
        (self.last_index, self.module_count) = (index, module_count);
        if status_text.is_empty() {
            self.is_serial_module = true;
        } else {
            self.get_section(&module).parse_status(status_text);
        }
        self.current_module = Some(module);
    }

    fn parse_rerun_progress(&mut self, Progress { module, status_text, .. }: Progress) {
        if ModuleStatus::parse(status_text) == Some(ModuleStatus::Passed) {
            self.passed_on_rerun.insert(module.clone());
        } else if !status_text.is_empty() {
            self.get_section(&module).parse_status(status_text);
        }
        self.current_module = Some(module);
    }

    /// Ends the current module. If the log then lacks `missing_count` modules, the output that was
    /// assigned to it may be theirs.
    fn leave_module(&mut self, missing_count: usize) {
        self.missing_module_count += missing_count;
        let is_serial = std::mem::take(&mut self.is_serial_module);
        let Some(module) = self.current_module.take() else { return };
        let section = self.get_section(&module);
        if missing_count > 0 {
            section.executions.clear();
        } else if is_serial {
            section.update_status(ModuleStatus::Passed);
        }
        section.discard_passing_output();
    }

    fn start_summary(&mut self) {
        self.has_summary = true;
        self.leave_module(0);
    }

    /// Whether the run was made with `-q`, which names only the modules that fail.
    fn is_quiet(&self) -> bool {
        self.has_start_line && self.last_index == 0 && !self.has_passed_count
    }

    /// Describes why the log does not show the status of every module of the run.
    fn describe_missing_modules(&self) -> Option<String> {
        let count_modules = |is_match: fn(ModuleStatus) -> bool| {
            self.sections.values().filter(|section| is_match(section.status)).count()
        };
        let omitted_count = count_modules(|status| status == ModuleStatus::Omitted);
        let missing_count = self.missing_module_count
            + self.module_count.unwrap_or(0).saturating_sub(self.last_index + omitted_count);
        let failed_count = count_modules(|status| status >= ModuleStatus::EnvironmentChanged);
        Some(match self.final_result.as_deref() {
            None => "the log is truncated: a run has no final result line".to_owned(),
            Some(text) if regex!("INTERRUPTED|WORKER BUG|NO TEST").is_match(text) => {
                format!("the run ended with {text}")
            }
            Some(text) if text != "SUCCESS" && failed_count == 0 => {
                format!("the run ended with {text}, and the log shows no failure")
            }
            _ if missing_count > 0 => format!("the log lacks {missing_count} of its modules"),
            _ if self.last_index == 0 && !self.is_quiet() => {
                "the log lacks the progress lines of a run".to_owned()
            }
            _ if self.is_quiet() && self.case_totals.is_none() => {
                "the log does not show which modules ran; run regrtest without -q".to_owned()
            }
            _ if self.has_incomplete_listing || failed_count < self.failed_module_total => {
                "the summary counts more modules than it names".to_owned()
            }
            _ => return None,
        })
    }

    pub fn finish(self) -> ImportedResults {
        let mut results = ImportedResults { is_quiet: self.is_quiet(), ..Default::default() };
        results.incomplete_reasons.extend(self.describe_missing_modules());
        results.lacks_modules = !results.incomplete_reasons.is_empty();
        let rerun_counts = self.sections.values().map(Section::get_rerun_counts);
        let cases = self.case_totals.map(|totals| rerun_counts.fold(totals, CaseCounts::subtract));
        let unsuccessful_module_count = self.failed_module_total + self.skipped_module_total;
        results.totals = vec![cases.map(|cases| Totals { cases, unsuccessful_module_count })];
        let is_verbose = self.sections.values().any(|section| {
            section.status == ModuleStatus::Passed
                && section.executions.iter().any(|execution| execution.footer.is_some())
        });
        for (module, section) in self.sections {
            let discrepancy = section.describe_discrepancy();
            results.incomplete_reasons.extend(discrepancy.map(|text| format!("{module} {text}")));
            results.modules.insert(module, vec![section.finish(is_verbose)]);
        }
        if !self.passed_on_rerun.is_empty() {
            let modules = format_truncated_list(&Vec::from_iter(self.passed_on_rerun));
            results.warnings.push(format!(
                "these passed when re-run, but their first failure still counts: {modules}"
            ));
        }
        results
    }
}
