//! Checks that a workload behaves the same on both sides. Otherwise its metrics compare different
//! work.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::sampler::Sampler;
use super::side::Side;
use super::workload_runner::WorkloadRunner;
use crate::model::measurement::Measurement;
use crate::model::text::strip_build_paths;
use crate::sys::process::TaskOutput;
use regex::regex;

impl Sampler<'_> {
    /// Runs the workload without instrumentation and compares the sides' output. This also fills
    /// the bytecode caches. Returns the duration of one baseline run.
    pub fn check_equivalence(&self, measurement: &mut Measurement) -> Result<Duration> {
        for runner in self.runners.iter().flat_map(|runners| &runners[1..]) {
            run_with_normalized_output(runner)?;
        }
        let base_runner = self.get_first_runner(Side::Base);
        let patched_runner = self.get_first_runner(Side::Patched);
        let base_run = run_with_normalized_output(base_runner)?;
        let patched_run = run_with_normalized_output(patched_runner)?;
        let start_time = Instant::now();
        let repeated_base_run = run_with_normalized_output(base_runner)?;
        let duration = start_time.elapsed();

        let name = self.get_workload_name();
        if patched_run.is_success() && !base_run.is_success() {
            measurement.differences.push(format!("{name} fails on the base side only"));
        }
        let base_output = base_runner.require_success(base_run)?;
        let repeated_base_output = base_runner.require_success(repeated_base_run)?;
        let patched_output = patched_runner.require_success(patched_run)?;
        match compare_outputs(&base_output, &repeated_base_output, &patched_output) {
            OutputComparison::Same => {}
            OutputComparison::Nondeterministic => {
                measurement.add_warning(&format!(
                    "the output of {name} varies between runs, so only its exit status is compared"
                ));
            }
            OutputComparison::Different(description) => {
                measurement.differences.push(format!("the output of {name} differs {description}"));
            }
        }
        Ok(duration)
    }
}

/// Runs the workload, and removes from its output the paths that differ between runners.
fn run_with_normalized_output(runner: &WorkloadRunner) -> Result<TaskOutput> {
    let task = runner.create_python_task(0)?.args(runner.get_program_arguments());
    let mut finished = task.run_unlogged(|_| {})?;
    for directory in runner.packages.iter().chain([&runner.directory]) {
        finished.output = finished.output.replace(&*directory.to_string_lossy(), "");
    }
    finished.output = strip_build_paths(&finished.output);
    Ok(finished)
}

#[derive(Debug, PartialEq)]
enum OutputComparison {
    Same,
    Nondeterministic,
    Different(String),
}

/// Ignores numbers only in the lines that differ between `base` and `repeated_base`.
fn compare_outputs(base: &str, repeated_base: &str, patched: &str) -> OutputComparison {
    let mask_numbers =
        |line: &str| regex!(r"0x[0-9a-f]+|[0-9][0-9.,e+-]*").replace_all(line, "0").into_owned();
    // A timestamp can be equal in both baseline runs and still differ in the patched run.
    let strip_timestamps = |line: &str| {
        regex!(r"[0-9]{2}:[0-9]{2}:[0-9]{2}([.,][0-9]+)?").replace_all(line, "").into_owned()
    };
    if mask_numbers(base) != mask_numbers(repeated_base) {
        return OutputComparison::Nondeterministic;
    }
    let [base, repeated_base, patched] =
        [base, repeated_base, patched].map(|output| Vec::from_iter(output.lines()));
    let is_different = |&index: &usize| match (base.get(index), patched.get(index)) {
        (Some(base_line), Some(patched_line)) if repeated_base.get(index) != Some(base_line) => {
            mask_numbers(base_line) != mask_numbers(patched_line)
        }
        (base_line, patched_line) => {
            base_line.copied().map(strip_timestamps) != patched_line.copied().map(strip_timestamps)
        }
    };
    (0..base.len().max(patched.len())).find(is_different).map_or(OutputComparison::Same, |index| {
        let format_line = |lines: &[&str]| {
            lines.get(index).map_or("nothing".to_owned(), |line| format!("`{line:.200}`"))
        };
        OutputComparison::Different(format!(
            "in line {}: base {}, patched {}",
            index + 1,
            format_line(&base),
            format_line(&patched)
        ))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_changed_result_is_detected_despite_varying_timings() {
        let compare_with_base =
            |patched| compare_outputs("took 0.31 s\nsum 41\n", "took 0.4 s\nsum 41\n", patched);
        assert_eq!(compare_with_base("took 1.25 s\nsum 41\n"), OutputComparison::Same);
        let create_difference =
            |description: &str| OutputComparison::Different(description.to_owned());
        assert_eq!(
            compare_with_base("took 0.3 s\nsum 42\n"),
            create_difference("in line 2: base `sum 41`, patched `sum 42`")
        );
        assert_eq!(
            compare_with_base("took 0.3 s\n"),
            create_difference("in line 2: base `sum 41`, patched nothing")
        );
        assert_eq!(compare_outputs("heads", "tails", "edge"), OutputComparison::Nondeterministic);
    }
}
