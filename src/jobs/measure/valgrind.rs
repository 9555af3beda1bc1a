//! The instruments that use valgrind. Their results do not depend on the machine's load.

use anyhow::{Context, Result};

use super::sampler::Sampler;
use super::workload_runner::WorkloadRunner;
use crate::model::measurement::Measurement;
use crate::model::measurement::detail::HeapProfile;
use regex::regex;

/// The relative resolution. It equals massif's `--peak-inaccuracy`, and hash seeds change an
/// instruction count by about as much.
const RESOLUTION: f64 = 0.001;
/// The second round measures the program's own variance.
const MASSIF_ROUND_COUNT: usize = 2;

fn run_valgrind(
    runner: &WorkloadRunner,
    round: usize,
    tool: &str,
    options: &[&str],
) -> Result<String> {
    runner.read_output_file(|file| {
        let output_option = format!("--{tool}-out-file={}", file.display());
        let valgrind = runner.create_task("valgrind", round)?.args([
            "-q",
            &format!("--tool={tool}"),
            &output_option,
        ]);
        Ok(valgrind
            .args(options)
            .arg(&runner.interpreter.python)
            .args(runner.get_program_arguments()))
    })
}

impl Sampler<'_> {
    pub fn measure_heap(&self, measurement: &mut Measurement) -> Result<()> {
        // Allocation stack traces are not needed, and collecting them is most of massif's overhead.
        let options = [
            "--depth=1",
            "--peak-inaccuracy=0.1",
            "--detailed-freq=1000000",
            "--max-snapshots=200",
        ];
        let curves = self.sample_in_parallel(MASSIF_ROUND_COUNT, |runner, round| {
            Ok(parse_heap_curve(&run_valgrind(runner, round, "massif", &options)?))
        })?;
        let find_peak =
            |curve: &Vec<[f64; 2]>| curve.iter().map(|[_, bytes]| *bytes).fold(0.0, f64::max);
        measurement.metrics.extend(self.compute_metric(
            ("massif peak", "B"),
            &curves,
            RESOLUTION,
            find_peak,
        ));
        let points = curves.map(|mut rounds| rounds.swap_remove(0));
        measurement.heap_profiles.push(HeapProfile { workload: self.get_workload_name(), points });
        Ok(())
    }

    pub fn count_instructions(&self, measurement: &mut Measurement) -> Result<()> {
        let counts = self.sample_in_parallel(1, |runner, _| {
            let profile = run_valgrind(runner, 0, "callgrind", &[])?;
            let total = regex!(r"(?m)^(?:summary|totals): ([0-9]+)").captures(&profile);
            Ok(total.context("callgrind's output has no total instruction count")?[1]
                .parse::<f64>()?)
        })?;
        measurement.metrics.extend(self.compute_metric(
            ("instructions", "instructions"),
            &counts,
            RESOLUTION,
            |count| *count,
        ));
        Ok(())
    }
}

/// The heap includes the allocator's overhead, as in `ms_print`.
fn parse_heap_curve(profile: &str) -> Vec<[f64; 2]> {
    let snapshot = regex!(r"(?m)^time=([0-9]+)\nmem_heap_B=([0-9]+)\nmem_heap_extra_B=([0-9]+)");
    let parse_point = |captures: regex::Captures| {
        let [time, heap, extra] = captures.extract().1.map(|digits| digits.parse().unwrap_or(0.0));
        [time, heap + extra]
    };
    snapshot.captures_iter(profile).map(parse_point).collect()
}
