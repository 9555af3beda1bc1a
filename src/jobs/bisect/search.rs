//! A weighted binary search that tolerates untestable points. It builds and runs nothing itself.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use anyhow::Result;
use serde::{Deserialize, Serialize};

/// How a point compares with point 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Answer {
    Same,
    Different,
    /// The point cannot be built or tested.
    Unknown,
}

/// Finds the first point that differs from point 0, given that the last point does.
/// `prior_weights[n]` is the weight of the step from point `n` to point `n + 1`. The weights only
/// determine which points are tested, so poor weights cost time but do not change the result.
///
/// Returns the candidates for that point: more than one if untestable points are adjacent to it.
pub fn find_first_different(
    prior_weights: &[f64],
    mut test_point: impl FnMut(usize) -> Result<Answer>,
) -> Result<RangeInclusive<usize>> {
    let mut last_same = 0;
    let mut first_different = prior_weights.len();
    let mut untestable = BTreeSet::new();
    while let Some(point) = select_point(prior_weights, last_same, first_different, &untestable) {
        match test_point(point)? {
            Answer::Same => last_same = point,
            Answer::Different => first_different = point,
            Answer::Unknown => _ = untestable.insert(point),
        }
    }
    Ok(last_same + 1..=first_different)
}

/// The testable point strictly between `start` and `end` that divides their weight most evenly.
fn select_point(
    prior_weights: &[f64],
    start: usize,
    end: usize,
    untestable: &BTreeSet<usize>,
) -> Option<usize> {
    let total_weight: f64 = prior_weights[start..end].iter().sum();
    let mut preceding_weight = 0.0;
    let costs = (start + 1..end).map(|point| {
        preceding_weight += prior_weights[point - 1];
        let imbalance = (preceding_weight - total_weight / 2.0).abs();
        // Points that do not build tend to be consecutive, so their neighbours are tested last.
        let distance = untestable.iter().map(|other| other.abs_diff(point)).min();
        let penalty = distance.map_or(0.0, |distance| total_weight / distance as f64);
        (imbalance + penalty, point)
    });
    let testable = costs.filter(|(_, point)| !untestable.contains(point));
    testable.min_by(|left, right| left.0.total_cmp(&right.0)).map(|(_, point)| point)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the candidates and the number of points tested.
    fn run_search(
        prior_weights: &[f64],
        culprit: usize,
        untestable: &[usize],
    ) -> (RangeInclusive<usize>, usize) {
        let mut tested = BTreeSet::new();
        let candidates = find_first_different(prior_weights, |point| {
            assert!(tested.insert(point), "point {point} was tested twice");
            assert!((1..prior_weights.len()).contains(&point), "endpoint {point} was tested");
            Ok(if untestable.contains(&point) {
                Answer::Unknown
            } else if point < culprit {
                Answer::Same
            } else {
                Answer::Different
            })
        });
        (candidates.unwrap(), tested.len())
    }

    #[test]
    fn every_culprit_among_83_is_found_in_seven_steps() {
        for culprit in 1..=83 {
            let (candidates, test_count) = run_search(&[1.0; 83], culprit, &[]);
            assert_eq!(candidates, culprit..=culprit);
            assert!(test_count <= 7);
        }
    }

    #[test]
    fn weights_affect_the_number_of_steps_but_not_the_result() {
        let mut prior_weights = [1.0; 83];
        prior_weights[40] = 1000.0;
        assert_eq!(run_search(&prior_weights, 41, &[]), (41..=41, 2));
        assert_eq!(run_search(&prior_weights, 7, &[]).0, 7..=7);
    }

    #[test]
    fn untestable_points_widen_the_result_only_if_adjacent_to_the_culprit() {
        assert_eq!(run_search(&[1.0; 10], 8, &[4, 5, 6]).0, 8..=8);
        assert_eq!(run_search(&[1.0; 10], 6, &[4, 5, 6]).0, 4..=7);
    }

    #[test]
    fn every_step_is_a_candidate_if_no_point_is_testable() {
        assert_eq!(run_search(&[1.0; 4], 2, &[1, 2, 3]), (1..=4, 3));
    }

    #[test]
    fn an_error_ends_the_search() {
        let result = find_first_different(&[1.0; 4], |point| anyhow::bail!("point {point}"));
        assert_eq!(result.unwrap_err().to_string(), "point 2");
    }
}
