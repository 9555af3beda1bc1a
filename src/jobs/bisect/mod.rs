//! Finds the patch of a stack, or the commit of a history, at which a result changes.

pub mod blame;
pub mod causes;
mod fast_path;
pub mod oracle;
mod range;
mod search;
mod symptom;

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::path::PathBuf;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use self::causes::Causes;
use self::oracle::Predicate;
pub use self::range::SearchRange;
use self::search::Answer;
use self::symptom::{Endpoint, Symptom, SymptomDescription};
use crate::bail_with_code;
use crate::build::{Build, Builder};
use crate::model::error::Exit;
use crate::model::event::emit_status;
use crate::model::text::format_truncated_list;
use crate::patch::PatchedTree;
use crate::source::Source;
use crate::store::Store;
use crate::suite::Target;
use crate::sys::files;
use crate::sys::process::check_interrupt;

/// The results so far. They are saved after each step, so that an interrupted search can resume.
#[derive(Default, Serialize, Deserialize)]
struct BisectState {
    symptom: Option<Symptom>,
    answers: BTreeMap<usize, Answer>,
}

pub struct Bisection<'a> {
    pub store: &'a Store,
    pub builder: &'a Builder<'a>,
    pub range: &'a SearchRange<'a>,
    pub predicate: &'a Predicate,
    /// Whether to ignore tests that start to pass.
    pub regressions_only: bool,
    /// Whether to fail at the first point that needs a long build.
    pub cheap_only: bool,
    /// Where the state is saved for resuming.
    pub state_file: Option<PathBuf>,
}

pub struct Culprit {
    /// Indexes into the range's `names`. There are several if adjacent points are untestable.
    pub candidates: RangeInclusive<usize>,
    /// Empty if there are several candidates. Otherwise the candidate is the last of its patches.
    pub causes: Causes,
    pub symptom: SymptomDescription,
    pub untestable: Vec<usize>,
}

impl Bisection<'_> {
    /// Returns `None` if the two endpoints do not differ.
    pub fn find_culprit(&self) -> Result<Option<Culprit>> {
        let mut state: BisectState =
            self.state_file.as_deref().and_then(files::load_json).unwrap_or_default();
        if state.symptom.is_some() {
            let point_count = state.answers.len() + 2;
            emit_status(format!("resuming a search that had tested {point_count} points"));
        } else {
            state.symptom = self.compare_endpoints()?;
        }
        let Some(symptom) = state.symptom.clone() else { return Ok(None) };
        self.save_state(&state)?;

        let fast_path_culprit =
            if state.answers.is_empty() { self.try_fast_path(&symptom)? } else { None };
        let mut candidates = match fast_path_culprit {
            Some(point) => point..=point,
            None => search::find_first_different(&self.range.prior_weights, |point| {
                let answer = match state.answers.get(&point) {
                    Some(&answer) => answer,
                    None => self.test_point(point, (self.range.load_sources)(point)?, &symptom)?,
                };
                state.answers.insert(point, answer);
                self.save_state(&state)?;
                Ok(answer)
            })?,
        };
        let mut causes = Causes::default();
        if candidates.start() == candidates.end() {
            let culprit = *candidates.end();
            // The builds of the fast path also contain the compiled files of later patches.
            let patch_count =
                if fast_path_culprit.is_some() { self.range.prior_weights.len() } else { culprit };
            causes = self.find_causes(culprit, patch_count, &symptom)?;
            let last_patch = causes.patches.last().copied().unwrap_or(culprit);
            candidates = last_patch..=last_patch;
        }
        if let Some(file) = &self.state_file {
            _ = std::fs::remove_file(file);
        }
        state.answers.retain(|_, answer| *answer == Answer::Unknown);
        let untestable = state.answers.into_keys().collect();
        Ok(Some(Culprit { candidates, causes, symptom: symptom.to_description(), untestable }))
    }

    fn save_state(&self, state: &BisectState) -> Result<()> {
        match &self.state_file {
            Some(file) => files::save_json(file, state),
            None => Ok(()),
        }
    }

    /// Finds which of the first `patch_count` patches `culprit` needs in order to show `symptom`.
    fn find_causes(&self, culprit: usize, patch_count: usize, symptom: &Symptom) -> Result<Causes> {
        let mut causes = Causes::from_culprit(culprit);
        let Some(apply_subset) = &self.range.apply_subset else { return Ok(causes) };
        let weights = &self.range.prior_weights[..patch_count];
        // The patches that `culprit` needs in order to apply are found first, without builds.
        causes.add_required_patches(weights, |subset| {
            Ok(apply_subset(subset).map_or(Answer::Unknown, |_| Answer::Different))
        })?;
        let result = causes.add_required_patches(weights, |subset| {
            let names = Vec::from_iter(subset.iter().map(|&point| &self.range.names[point]));
            let label = format!("only {}", format_truncated_list(&names));
            self.test_sources(&label, apply_subset(subset), symptom)
        });
        check_interrupt()?;
        // With `cheap_only`, a long build ends the search, and `causes.status` records that.
        if !self.cheap_only {
            result?;
        }
        match (&causes.patches | &causes.prerequisites).last() {
            // The stack first fails at a later patch, which may be faulty without `culprit`.
            Some(&later) if later > culprit => self.find_causes(later, later, symptom),
            _ => Ok(causes),
        }
    }

    /// Returns the culprit if the range has a fast path and that finds one.
    fn try_fast_path(&self, symptom: &Symptom) -> Result<Option<usize>> {
        let Some((source, fast_search)) = &self.range.fast_path else { return Ok(None) };
        emit_status("first, with the full stack's compiled files in place:");
        let culprit = fast_search.find_culprit(&self.range.prior_weights, |point, patched| {
            self.test_point(point, Some((source.clone(), patched.clone())), symptom)
        })?;
        if culprit.is_none() {
            emit_status("that did not settle it, so each point is built from its own sources:");
        }
        Ok(culprit)
    }

    fn compare_endpoints(&self) -> Result<Option<Symptom>> {
        // Both builds are attempted before the failure of either is reported.
        let good_result = self.build_endpoint(0);
        let bad_result = self.build_endpoint(self.range.names.len() - 1);
        let (_good_build, good_target) = good_result?;
        let (_bad_build, bad_target) = bad_result?;
        let observe = |endpoint: Endpoint, item_filter: Option<&_>| {
            let target = match endpoint {
                Endpoint::Good => &good_target,
                Endpoint::Bad => &bad_target,
            };
            match self.predicate.observe_build(self.store, target, item_filter)? {
                Some(observation) => Ok(observation),
                None => bail_with_code!(
                    NoVerdict,
                    "the --run command exited with 125 (untestable) at an endpoint of the search"
                ),
            }
        };
        Symptom::find(observe, self.regressions_only)
    }

    fn build_endpoint(&self, point: usize) -> Result<(Build, Target)> {
        let name = &self.range.names[point];
        match self.build_sources(name, (self.range.load_sources)(point)?)? {
            Ok(built) => Ok(built),
            Err(reason) => bail_with_code!(
                NoVerdict,
                "both ends of a search have to build, and {name} does not: {reason}"
            ),
        }
    }

    fn test_point(
        &self,
        point: usize,
        sources: Option<(Source, PatchedTree)>,
        symptom: &Symptom,
    ) -> Result<Answer> {
        let label =
            format!("{point} of {}, {}", self.range.prior_weights.len(), self.range.names[point]);
        self.test_sources(&label, sources, symptom)
    }

    /// Builds `sources` and tests them for `symptom`. `label` names them in progress messages.
    fn test_sources(
        &self,
        label: &str,
        sources: Option<(Source, PatchedTree)>,
        symptom: &Symptom,
    ) -> Result<Answer> {
        let (_build, target) = match self.build_sources(label, sources)? {
            Ok(built) => built,
            Err(reason) => {
                let first_lines = Vec::from_iter(reason.lines().take(2));
                emit_status(format!("{label}: skipped: {}", first_lines.join(" ")));
                return Ok(Answer::Unknown);
            }
        };
        let answer = symptom.classify_point(|item_filter| {
            self.predicate.observe_build(self.store, &target, item_filter)
        })?;
        match answer {
            Answer::Same => emit_status(format!("{label}: as at the good end")),
            Answer::Different => emit_status(format!("{label}: as at the bad end")),
            Answer::Unknown => {}
        }
        Ok(answer)
    }

    /// The inner error is the reason why `sources` cannot be built.
    fn build_sources(
        &self,
        label: &str,
        sources: Option<(Source, PatchedTree)>,
    ) -> Result<Result<(Build, Target), String>> {
        let Some((source, patched)) = sources else {
            return Ok(Err("the patches do not apply".to_owned()));
        };
        if self.cheap_only && !self.builder.is_cheap_to_build(&source, &patched)? {
            bail_with_code!(NoVerdict, "{label} needs a long build");
        }
        match self.builder.build(&source, &patched) {
            Ok(build) => {
                let target = self.builder.get_test_target(&build, source.version);
                Ok(Ok((build, target)))
            }
            Err(error) if Exit::from_error(&error) == Exit::BuildFailed => {
                Ok(Err(format!("{error:#}")))
            }
            Err(error) => Err(error),
        }
    }
}
