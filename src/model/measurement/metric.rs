//! One metric on the baseline and the patched build, and the significance of the difference.

use serde::{Deserialize, Serialize};

use super::stats::{compute_median, compute_range, estimate_location};

/// The relative difference that two PGO builds of the same sources can show. docs/measure.md has
/// the measurements.
const PGO_SPEED_NOISE: f64 = 0.05;
const PGO_LAYOUT_NOISE: f64 = 0.02;
/// The minimum number of builds per side from which the variation between builds is estimated.
pub const MIN_BUILDS_FOR_NOISE_ESTIMATE: usize = 3;

/// The value of one metric in one process.
#[derive(Clone, Debug, Deserialize)]
pub struct MetricSample {
    pub name: String,
    pub unit: String,
    pub value: f64,
}

impl MetricSample {
    pub fn new(name: impl Into<String>, unit: &str, value: f64) -> Self {
        Self { name: name.into(), unit: unit.to_owned(), value }
    }

    /// Returns the typical relative variation of this metric between PGO training runs.
    fn get_typical_build_noise(&self) -> f64 {
        match (self.name.as_str(), self.unit.as_str()) {
            (_, "s" | "instructions") => PGO_SPEED_NOISE,
            (name, _) if name.contains("RSS") || name.contains("PSS") || name == "binary" => {
                PGO_LAYOUT_NOISE
            }
            _ => 0.0,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum MetricVerdict {
    Lower,
    Higher,
    NoDifferenceDetected,
    /// The builds differ, but by no more than two builds of the same sources can.
    Inconclusive,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Metric {
    pub workload: String,
    pub name: String,
    pub unit: String,
    pub base: f64,
    pub patched: f64,
    pub significant: bool,
    #[serde(rename = "judgement")]
    pub verdict: MetricVerdict,
    /// The estimate of patched minus baseline, paired by round. `interval` is its confidence
    /// interval.
    pub difference: f64,
    pub interval: [f64; 2],
    pub base_interval: [f64; 2],
    pub patched_interval: [f64; 2],
    /// The random variation between builds, as a fraction of `base`.
    #[serde(rename = "chance")]
    pub build_noise: f64,
    pub samples: [Vec<f64>; 2],
}

/// How the samples were collected.
#[derive(Clone, Copy)]
pub struct SamplingDesign {
    /// The number of builds per side. The rounds cycle through them.
    pub build_count: usize,
    /// The sides are separately trained PGO builds.
    pub is_trained_separately: bool,
    /// The smallest relative difference that the instrument can resolve.
    pub resolution: f64,
}

impl Metric {
    /// Compares the baseline and patched `samples`, which must be non-empty and of equal length.
    /// `template` provides the name and unit.
    pub fn from_samples(
        workload: &str,
        template: &MetricSample,
        samples: [Vec<f64>; 2],
        design: SamplingDesign,
    ) -> Self {
        let [base, patched] = samples.each_ref().map(|side| estimate_location(side));
        let differences: Vec<_> =
            samples[0].iter().zip(&samples[1]).map(|(base, patched)| patched - base).collect();
        let change = estimate_location(&differences);
        let resolution_margin = design.resolution * base.value.abs();
        let interval =
            [change.interval[0] - resolution_margin, change.interval[1] + resolution_margin];

        let build_count = design.build_count.min(differences.len());
        let compute_relative_range = |side: &Vec<f64>| {
            let compute_build_median = |build_index| {
                compute_median(&Vec::from_iter(
                    side[build_index..].iter().copied().step_by(build_count),
                ))
            };
            compute_range(&Vec::from_iter((0..build_count).map(compute_build_median)))
                / base.value.abs().max(f64::MIN_POSITIVE)
        };
        let build_noise = match template.get_typical_build_noise() {
            0.0 => 0.0,
            typical_noise
                if design.is_trained_separately && build_count < MIN_BUILDS_FOR_NOISE_ESTIMATE =>
            {
                typical_noise.max(samples.iter().map(compute_relative_range).sum())
            }
            _ => samples.iter().map(compute_relative_range).sum(),
        };
        let verdict = match change.value {
            _ if interval[0] <= 0.0 && 0.0 <= interval[1] => MetricVerdict::NoDifferenceDetected,
            change if change.abs() <= build_noise * base.value.abs() => MetricVerdict::Inconclusive,
            ..0.0 => MetricVerdict::Lower,
            _ => MetricVerdict::Higher,
        };
        Self {
            workload: workload.to_owned(),
            name: template.name.clone(),
            unit: template.unit.clone(),
            base: base.value,
            patched: patched.value,
            significant: matches!(verdict, MetricVerdict::Lower | MetricVerdict::Higher),
            verdict,
            difference: change.value,
            interval,
            base_interval: base.interval,
            patched_interval: patched.interval,
            build_noise,
            samples,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::MetricVerdict::{Higher, Inconclusive, Lower, NoDifferenceDetected};
    use super::*;

    fn compute_verdict(
        unit: &str,
        patched: impl Fn(usize) -> f64,
        builds: usize,
        trained_apart: bool,
    ) -> MetricVerdict {
        let jitter = |round: usize| (round * 7 % 5) as f64 / 100.0;
        let samples = [
            (0..24).map(|round| 100.0 + jitter(round)).collect(),
            (0..24).map(|round| patched(round) + jitter(round + 1)).collect(),
        ];
        let design = SamplingDesign {
            build_count: builds,
            is_trained_separately: trained_apart,
            resolution: 0.0,
        };
        Metric::from_samples("w", &MetricSample::new("m", unit, 0.0), samples, design).verdict
    }

    #[test]
    fn small_speed_change_is_significant_only_without_pgo_noise() {
        assert_eq!(compute_verdict("s", |_| 100.0, 1, true), NoDifferenceDetected);
        assert_eq!(compute_verdict("s", |_| 101.0, 1, true), Inconclusive);
        assert_eq!(compute_verdict("s", |_| 101.0, 1, false), Higher);
        assert_eq!(compute_verdict("s", |_| 80.0, 1, true), Lower);
        assert_eq!(compute_verdict("B", |_| 101.0, 1, true), Higher);
    }

    #[test]
    fn three_builds_use_their_measured_noise() {
        assert_eq!(compute_verdict("s", |_| 101.0, 3, true), Higher);
        assert_eq!(
            compute_verdict("s", |round| [100.5, 101.0, 103.0][round % 3], 3, true),
            Inconclusive
        );
    }
}
