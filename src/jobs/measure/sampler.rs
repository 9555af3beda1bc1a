//! Takes samples from both sides, and computes metrics from them.

use anyhow::Result;

use super::side::Side;
use super::workload_runner::WorkloadRunner;
use crate::model::event::Stage;
use crate::model::measurement::metric::{Metric, MetricSample, SamplingDesign};

pub struct Sampler<'a> {
    /// One runner for each build of each side. Rounds use them in round-robin order.
    pub runners: [Vec<WorkloadRunner<'a>>; 2],
    pub round_count: usize,
    /// Whether the sides are different interpreters, and at least one was built with PGO.
    pub has_separate_training: bool,
    pub stage: &'a Stage,
}

impl<'a> Sampler<'a> {
    pub fn get_first_runner(&self, side: Side) -> &WorkloadRunner<'a> {
        &self.runners[side][0]
    }

    pub fn get_workload_name(&self) -> String {
        self.get_first_runner(Side::Base).workload.name.clone()
    }

    fn get_runner(&self, side: Side, round: usize) -> &WorkloadRunner<'a> {
        &self.runners[side][round % self.runners[side].len()]
    }

    /// Runs one process at a time. The side that runs first varies, so that drift affects both
    /// equally.
    pub fn sample_interleaved<T>(
        &self,
        round_count: usize,
        take_sample: impl Fn(&WorkloadRunner, usize) -> Result<T>,
    ) -> Result<[Vec<T>; 2]> {
        let mut samples = [Vec::new(), Vec::new()];
        for round in 0..round_count {
            // The Thue-Morse sequence is aperiodic, so it does not correlate with the round-robin
            // order of builds.
            let mut sides = Side::ALL;
            if round.count_ones() % 2 == 1 {
                sides.reverse();
            }
            for side in sides {
                samples[side].push(take_sample(self.get_runner(side, round), round)?);
            }
        }
        Ok(samples)
    }

    /// Runs both sides concurrently, for metrics that do not depend on load. Each build gets at
    /// least one round.
    pub fn sample_in_parallel<T: Send>(
        &self,
        round_count: usize,
        take_sample: impl Fn(&WorkloadRunner, usize) -> Result<T> + Sync,
    ) -> Result<[Vec<T>; 2]> {
        let round_count = round_count.max(self.runners[Side::Base].len());
        let sample_side = |side| {
            (0..round_count).map(|round| take_sample(self.get_runner(side, round), round)).collect()
        };
        let (base, patched): (Result<_>, Result<_>) = std::thread::scope(|scope| {
            let patched = scope.spawn(|| sample_side(Side::Patched));
            (sample_side(Side::Base), patched.join().expect("the sampling thread panicked"))
        });
        Ok([base?, patched?])
    }

    /// Returns a metric for each reading that every sample has, unless its value is always zero.
    pub fn compute_metrics(
        &self,
        samples: &[Vec<Vec<MetricSample>>; 2],
        resolution: f64,
    ) -> Vec<Metric> {
        let design = SamplingDesign {
            build_count: self.runners[Side::Base].len(),
            is_trained_separately: self.has_separate_training,
            resolution,
        };
        let create_metric = |template: &MetricSample| {
            let find_value = |sample: &Vec<MetricSample>| {
                Some(sample.iter().find(|reading| reading.name == template.name)?.value)
            };
            let [base, patched] =
                samples.each_ref().map(|side| side.iter().map(find_value).collect());
            let values: [Vec<_>; 2] = Option::zip(base, patched)?.into();
            let has_nonzero_value = values.iter().flatten().any(|value| *value != 0.0);
            has_nonzero_value
                .then(|| Metric::from_samples(&self.get_workload_name(), template, values, design))
        };
        samples[Side::Base][0].iter().filter_map(create_metric).collect()
    }

    /// [`Sampler::compute_metrics`] for samples with one value each.
    pub fn compute_metric<T>(
        &self,
        (name, unit): (&str, &str),
        samples: &[Vec<T>; 2],
        resolution: f64,
        get_value: impl Fn(&T) -> f64,
    ) -> Vec<Metric> {
        let to_readings = |side: &Vec<T>| {
            side.iter()
                .map(|sample| vec![MetricSample::new(name, unit, get_value(sample))])
                .collect()
        };
        self.compute_metrics(&samples.each_ref().map(to_readings), resolution)
    }
}
