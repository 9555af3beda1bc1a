//! The unit of work, which is a selection of one module's cases on one build, and its report.

use super::Target;
use super::durations::TimingSample;
use crate::model::case_selection::CaseSelection;
use crate::model::outcome::ModuleResult;
use crate::sys::platform::Trace;

#[derive(Clone)]
pub struct Job<'t> {
    pub target: &'t Target,
    pub module: String,
    pub selection: CaseSelection,
    /// Overrides the runner's random seed for `module`.
    pub seed: Option<u32>,
}

impl<'t> Job<'t> {
    pub fn new(target: &'t Target, module: impl Into<String>, selection: CaseSelection) -> Self {
        Self { target, module: module.into(), selection, seed: None }
    }
}

#[derive(Default)]
pub struct Report {
    pub result: ModuleResult,
    pub timing: TimingSample,
    /// The number of parts that the module was split into.
    pub part_count: usize,
    /// The seed of `hash()` and `random`.
    pub seed: u32,
    pub trace: Option<Trace>,
    pub log: String,
}

impl Report {
    /// Adds the report of another part or attempt. The merged report has a trace only if both do.
    pub fn merge_report(&mut self, other: Self) {
        self.result.merge_result(other.result);
        self.timing.merge_sample(other.timing);
        self.trace = merge_traces(self.trace.take(), other.trace);
        self.log += &other.log;
    }
}

/// Returns the union of both traces, or `None` if either is missing.
pub(super) fn merge_traces(first: Option<Trace>, second: Option<Trace>) -> Option<Trace> {
    let mut merged = first?;
    merged.merge_trace(second?);
    Some(merged)
}
