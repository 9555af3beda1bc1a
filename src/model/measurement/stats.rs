//! Nonparametric estimates and confidence intervals that are robust to outliers.

/// The probability that a confidence interval excludes the true value.
const SIGNIFICANCE_LEVEL: f64 = 0.01;
/// With fewer samples, the signed-rank test cannot reach [`SIGNIFICANCE_LEVEL`].
pub const MIN_SAMPLES_FOR_RANK_TEST: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Estimate {
    pub value: f64,
    pub interval: [f64; 2],
}

pub fn compute_median(values: &[f64]) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    (sorted[(sorted.len() - 1) / 2] + sorted[sorted.len() / 2]) / 2.0
}

pub fn compute_range(values: &[f64]) -> f64 {
    let find_extremum =
        |select: fn(f64, f64) -> f64| values.iter().copied().reduce(select).unwrap_or(0.0);
    find_extremum(f64::max) - find_extremum(f64::min)
}

/// Returns the Hodges-Lehmann estimate, with the confidence interval of Wilcoxon's signed-rank
/// test. With too few `samples` for that test, which only deterministic instruments produce, the
/// interval is the estimate plus or minus their range.
pub fn estimate_location(samples: &[f64]) -> Estimate {
    let compute_pair_means = |(index, first): (usize, &f64)| {
        let first = *first;
        samples[index..].iter().map(move |second| (first + second) / 2.0)
    };
    let mut walsh_averages: Vec<_> =
        samples.iter().enumerate().flat_map(compute_pair_means).collect();
    walsh_averages.sort_by(f64::total_cmp);
    let value = compute_median(&walsh_averages);
    let interval = match compute_critical_value(samples.len()) {
        Some(critical_value) => [
            walsh_averages[critical_value],
            walsh_averages[walsh_averages.len() - 1 - critical_value],
        ],
        None => [value - compute_range(samples), value + compute_range(samples)],
    };
    Estimate { value, interval }
}

/// Returns the critical value of the signed-rank test from its exact distribution, or `None` if
/// `sample_count` is too small to have one.
fn compute_critical_value(sample_count: usize) -> Option<usize> {
    let mut probabilities = vec![0.0; sample_count * (sample_count + 1) / 2 + 1];
    probabilities[0] = 1.0;
    for rank in 1..=sample_count {
        for sum in (0..probabilities.len()).rev() {
            let with_rank = sum.checked_sub(rank).map_or(0.0, |remainder| probabilities[remainder]);
            probabilities[sum] = (probabilities[sum] + with_rank) / 2.0;
        }
    }
    let mut cumulative_probability = 0.0;
    let rejection_region = probabilities.iter().take_while(|probability| {
        cumulative_probability += **probability;
        cumulative_probability <= SIGNIFICANCE_LEVEL / 2.0
    });
    rejection_region.count().checked_sub(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn critical_values_match_published_tables() {
        let critical_values =
            [MIN_SAMPLES_FOR_RANK_TEST - 1, MIN_SAMPLES_FOR_RANK_TEST, 10, 20, 30]
                .map(compute_critical_value);
        assert_eq!(critical_values, [None, Some(0), Some(3), Some(37), Some(109)]);
    }

    #[test]
    fn false_positives_are_rare_and_shifts_are_detected_despite_outliers() {
        let mut state = 1_u64;
        let mut sample_noise = || {
            state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
            let uniform = (state >> 11) as f64 / (1_u64 << 53) as f64;
            if uniform > 0.95 { 50.0 } else { uniform }
        };
        let mut count_detections = |shift: f64| {
            let mut run_trial = || {
                estimate_location(&Vec::from_iter(
                    (0..20).map(|_| shift + sample_noise() - sample_noise()),
                ))
            };
            (0..1000).map(|_| run_trial().interval).filter(|[low, high]| low * high > 0.0).count()
        };
        assert!(count_detections(0.0) < 20);
        assert!(count_detections(1.0) > 750);
    }
}
