//! A search that needs no long build. Files that affect the build stay as the full stack has
//! them, and only the other files are reverted patch by patch. It can therefore find only a patch
//! that does not affect the build.

use anyhow::Result;

use super::search;
use super::search::Answer;
use crate::build::stale;
use crate::build::stale::{Effect, MAX_CHEAP_DISTANCE};
use crate::patch::PatchedTree;
use crate::source::objects::{Changes, Objects};

pub struct FastPath {
    /// Each point of the search range, with the compiled files of the last point.
    points: Vec<PatchedTree>,
    /// For each step, whether it leaves the build unaffected, so that `points` contain all of it.
    is_step_complete: Vec<bool>,
}

impl FastPath {
    /// `prefixes[n]` has the first `n` patches applied. Returns `None` if the ordinary search
    /// needs only short builds, or if every patch affects the build.
    pub fn from_prefixes(objects: &Objects, prefixes: &[PatchedTree]) -> Result<Option<Self>> {
        let steps = prefixes
            .windows(2)
            .map(|pair| objects.compute_changes(Some(pair[0].tree), pair[1].tree));
        let steps = steps.collect::<Result<Vec<_>>>()?;
        let is_short_build = |step: &Changes| {
            stale::compute_distance(step).is_some_and(|distance| distance <= MAX_CHEAP_DISTANCE)
        };
        let is_step_complete: Vec<_> =
            steps.iter().map(|step| stale::get_max_effect(step) == Effect::None).collect();
        if steps.iter().all(is_short_build) || !is_step_complete.contains(&true) {
            return Ok(None);
        }
        let full_stack = &prefixes[prefixes.len() - 1];
        let create_point = |prefix: &PatchedTree| {
            let mut reverted = objects.compute_changes(Some(full_stack.tree), prefix.tree)?;
            reverted.retain(|path, _| stale::get_path_effect(path) == Effect::None);
            // A partly reverted recipe would fail its probe, so the probes are dropped.
            Ok(PatchedTree {
                tree: objects.apply_changes(full_stack.tree, &reverted)?,
                probes: Vec::new(),
                ..full_stack.clone()
            })
        };
        let points = prefixes.iter().map(create_point).collect::<Result<_>>()?;
        Ok(Some(Self { points, is_step_complete }))
    }

    /// Returns the point of a patch that by itself turns a good tree into a bad one, if any is found.
    pub fn find_culprit(
        &self,
        prior_weights: &[f64],
        test_point: impl Fn(usize, &PatchedTree) -> Result<Answer>,
    ) -> Result<Option<usize>> {
        if test_point(0, &self.points[0])? != Answer::Same {
            return Ok(None);
        }
        let candidates = search::find_first_different(prior_weights, |point| {
            test_point(point, &self.points[point])
        })?;
        let point = *candidates.end();
        Ok((*candidates.start() == point && self.is_step_complete[point - 1]).then_some(point))
    }
}
