//! Finds the other patches that a culprit needs in order to cause its symptom.
//! It builds and runs nothing itself.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;

use super::search;
use super::search::Answer;

/// Patches by their 1-based index in the stack.
pub type PatchSet = BTreeSet<usize>;

/// The patches that show a symptom when they alone are applied.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Causes {
    /// The symptom disappears when any one of these is removed.
    pub patches: PatchSet,
    /// `patches` do not apply or build without these, so their effect is not tested separately.
    pub prerequisites: PatchSet,
    pub status: SearchStatus,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum SearchStatus {
    #[default]
    Complete,
    /// The search ended before it tested `patches` without the rest of the stack.
    Unverified,
    /// The search ended after it showed that `patches` need at least one more patch.
    Insufficient,
}

impl Causes {
    pub fn from_culprit(culprit: usize) -> Self {
        Self { patches: PatchSet::from([culprit]), ..Self::default() }
    }

    /// Adds patches until `self` alone shows the symptom, given that it does together with the
    /// first `weights.len()` patches of the stack. `weights` guide the search, as in
    /// [`search::find_first_different`]. After an error from `test_subset`, `self` is the partial result.
    pub fn add_required_patches(
        &mut self,
        weights: &[f64],
        mut test_subset: impl FnMut(&PatchSet) -> Result<Answer>,
    ) -> Result<()> {
        let mut candidates = Vec::from_iter(1..=weights.len());
        self.status = SearchStatus::Unverified;
        loop {
            let selected = &self.patches | &self.prerequisites;
            candidates.retain(|patch| !selected.contains(patch));
            if candidates.is_empty() {
                break;
            }
            // Keyed by the number of candidates that are applied together with `selected`.
            let mut answers = BTreeMap::from([(0, test_subset(&selected)?)]);
            match answers[&0] {
                Answer::Different => break,
                Answer::Same => self.status = SearchStatus::Insufficient,
                Answer::Unknown => {}
            }
            let candidate_weights =
                Vec::from_iter(candidates.iter().map(|patch| weights[patch - 1]));
            let range = search::find_first_different(&candidate_weights, |count| {
                let subset = selected.iter().chain(&candidates[..count]).copied().collect();
                let answer = test_subset(&subset)?;
                answers.insert(count, answer);
                // A subset that does not build lacks a prerequisite, which is searched for too.
                Ok(if answer == Answer::Different { answer } else { Answer::Same })
            })?;
            let index = range.end() - 1;
            let patch = candidates[index];
            if answers[&index] == Answer::Same {
                self.patches.insert(patch);
            } else {
                self.prerequisites.insert(patch);
            }
            self.status = SearchStatus::Unverified;
            candidates.truncate(index);
        }
        self.status = SearchStatus::Complete;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Searches a stack whose fault needs all of `faulty`, and whose last faulty patch does not
    /// build without all of `prerequisites`. Also returns the number of subsets tested.
    fn find_causes(faulty: &[usize], prerequisites: &[usize]) -> (Causes, usize) {
        let culprit = faulty[faulty.len() - 1];
        let mut causes = Causes::from_culprit(culprit);
        let mut test_count = 0;
        let result = causes.add_required_patches(&vec![1.0; culprit], |subset| {
            test_count += 1;
            let has_all = |patches: &[usize]| patches.iter().all(|patch| subset.contains(patch));
            Ok(match (has_all(prerequisites), has_all(faulty)) {
                (false, _) => Answer::Unknown,
                (true, true) => Answer::Different,
                (true, false) => Answer::Same,
            })
        });
        result.unwrap();
        (causes, test_count)
    }

    #[test]
    fn a_sufficient_culprit_costs_at_most_one_test() {
        assert_eq!(find_causes(&[40], &[]), (Causes::from_culprit(40), 1));
        assert_eq!(find_causes(&[1], &[]), (Causes::from_culprit(1), 0));
    }

    #[test]
    fn every_combination_of_causes_and_prerequisites_is_found() {
        // Each of five earlier patches is unrelated, faulty or a prerequisite.
        for roles in 0..3_u32.pow(5) {
            let select_patches =
                |role| (1..=5).filter(move |&n| roles / 3_u32.pow(n as u32 - 1) % 3 == role);
            let faulty = Vec::from_iter(select_patches(1).chain([6]));
            let prerequisites = Vec::from_iter(select_patches(2));
            let (causes, _) = find_causes(&faulty, &prerequisites);
            assert_eq!(Vec::from_iter(causes.patches), faulty, "{prerequisites:?}");
            assert_eq!(Vec::from_iter(causes.prerequisites), prerequisites, "{faulty:?}");
        }
    }

    #[test]
    fn a_search_that_ends_early_records_that_the_culprit_is_insufficient() {
        let mut causes = Causes::from_culprit(4);
        let result = causes.add_required_patches(&[1.0; 4], |subset| match subset.len() {
            1 => Ok(Answer::Same),
            _ => anyhow::bail!("the build would take too long"),
        });
        assert!(result.is_err());
        assert_eq!(causes.status, SearchStatus::Insufficient);
    }
}
