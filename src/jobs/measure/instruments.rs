//! The instruments that need only the interpreter, and no external tool.

use std::ffi::OsStr;

use anyhow::Result;
use indexmap::IndexMap;

use super::sampler::Sampler;
use super::side::Side;
use super::workload_runner::WorkloadRunner;
use crate::model::measurement::Measurement;
use crate::model::measurement::detail::{BreakdownRow, BreakdownTable, Disassembly};
use crate::model::measurement::metric::MetricSample;
use crate::model::measurement::stats::MIN_SAMPLES_FOR_RANK_TEST;
use regex::regex;

/// Paths and addresses differ between the sides, and so may a few of the objects that hold them.
const ALLOCATION_RESOLUTION: f64 = 0.0005;

impl Sampler<'_> {
    /// Metrics with low variance need fewer samples than timings.
    fn get_reduced_round_count(&self) -> usize {
        (self.round_count / 2).max(MIN_SAMPLES_FOR_RANK_TEST)
    }

    pub fn measure_time(&self, measurement: &mut Measurement) -> Result<()> {
        let samples = self.sample_interleaved(self.round_count, |runner, round| {
            let seconds = runner.read_output_file(|file| {
                let task = runner.create_python_task(round)?;
                Ok(task.args(runner.get_program_arguments()).with_elapsed_time_file(file))
            })?;
            Ok(seconds.parse::<f64>()?)
        })?;
        measurement
            .metrics
            .extend(self.compute_metric(("time", "s"), &samples, 0.0, |seconds| *seconds));
        Ok(())
    }

    /// At a first start there is no cached bytecode, so every imported module is compiled.
    pub fn measure_memory(&self, measurement: &mut Measurement) -> Result<()> {
        if self.get_first_runner(Side::Base).has_pycache_prefix {
            let mut samples =
                self.sample_observations("memory", self.get_reduced_round_count(), true)?;
            for reading in samples.iter_mut().flatten().flatten() {
                reading.name += ", first start";
            }
            measurement.metrics.extend(self.compute_metrics(&samples, 0.0));
        } else {
            measurement.add_warning(
                "a first start is measured only from 3.8 on, which has PYTHONPYCACHEPREFIX",
            );
        }
        let samples = self.sample_observations("memory", self.get_reduced_round_count(), false)?;
        measurement.metrics.extend(self.compute_metrics(&samples, 0.0));
        Ok(())
    }

    pub fn measure_allocation(&self, measurement: &mut Measurement) -> Result<()> {
        let samples = self.sample_observations("allocation", MIN_SAMPLES_FOR_RANK_TEST, false)?;
        measurement.metrics.extend(self.compute_metrics(&samples, ALLOCATION_RESOLUTION));
        Ok(())
    }

    pub fn measure_gc(&self, measurement: &mut Measurement) -> Result<()> {
        let samples = self.sample_observations("gc", self.get_reduced_round_count(), false)?;
        let mut metrics = self.compute_metrics(&samples, 0.0);
        metrics.retain(|metric| metric.significant || !metric.name.ends_with("threshold"));
        measurement.metrics.extend(metrics);
        Ok(())
    }

    pub fn measure_expressions(
        &self,
        expressions: &IndexMap<String, String>,
        measurement: &mut Measurement,
    ) -> Result<()> {
        let mode = serde_json::to_string(expressions)?;
        let samples = self.sample_observations(&mode, MIN_SAMPLES_FOR_RANK_TEST, false)?;
        measurement.metrics.extend(self.compute_metrics(&samples, 0.0));
        Ok(())
    }

    fn sample_observations(
        &self,
        mode: &str,
        round_count: usize,
        is_first_start: bool,
    ) -> Result<[Vec<Vec<MetricSample>>; 2]> {
        self.sample_interleaved(round_count, |runner, round| {
            runner.run_observe_script(mode, round, is_first_start)
        })
    }

    pub fn time_statement(
        &self,
        name: &str,
        statement: &str,
        measurement: &mut Measurement,
    ) -> Result<()> {
        let run_command = |runner: &WorkloadRunner,
                           round,
                           command: &str,
                           loop_count: Option<&str>|
         -> Result<f64> {
            let arguments = [OsStr::new(command), runner.program.as_ref(), statement.as_ref()];
            runner
                .run_examine_script(round, arguments.into_iter().chain(loop_count.map(OsStr::new)))
        };
        let loop_count =
            run_command(self.get_first_runner(Side::Base), 0, "calibrate_loops", None)?.to_string();
        let samples = self.sample_interleaved(self.round_count, |runner, round| {
            run_command(runner, round, "time_statement", Some(&loop_count))
        })?;
        measurement
            .metrics
            .extend(self.compute_metric((name, "s"), &samples, 0.0, |seconds| *seconds));
        Ok(())
    }

    pub fn measure_imports(&self, measurement: &mut Measurement) -> Result<()> {
        if Side::ALL
            .into_iter()
            .any(|side| self.get_first_runner(side).interpreter.parse_version().get_minor() < 7)
        {
            measurement.add_warning("imports are timed only from 3.7 on, which has -X importtime");
            return Ok(());
        }
        let trees = self.sample_interleaved(self.get_reduced_round_count(), |runner, round| {
            let task = runner.create_python_task(round)?.args(["-X", "importtime"]);
            let output = runner.run(task.args(runner.get_program_arguments()))?;
            Ok(parse_import_times(&output))
        })?;
        let sum_self_times =
            |tree: &Vec<(String, usize, f64)>| tree.iter().map(|(.., self_time)| self_time).sum();
        measurement.metrics.extend(self.compute_metric(
            ("imports", "s"),
            &trees,
            0.0,
            sum_self_times,
        ));
        let title = "own import time".to_owned();
        let unit = "s".to_owned();
        let rows = BreakdownRow::aggregate_samples(trees.map(|side| side.concat()));
        measurement.tables.push(BreakdownTable {
            workload: self.get_workload_name(),
            title,
            unit,
            rows,
        });
        Ok(())
    }

    pub fn measure_pyc_size(&self, name: &str, measurement: &mut Measurement) -> Result<()> {
        let sizes = self.sample_in_parallel(1, |runner, _| {
            runner.run_examine_script::<IndexMap<String, f64>>(0, ["measure_pyc_sizes", name])
        })?;
        let metric_name = format!("pyc of {name}");
        measurement.metrics.extend(self.compute_metric(
            (&metric_name, "B"),
            &sizes,
            0.0,
            |files| files.values().sum(),
        ));
        let rows = BreakdownRow::aggregate_samples(sizes.map(|mut builds| {
            builds.swap_remove(0).into_iter().map(|(file, bytes)| (file, 0, bytes)).collect()
        }));
        let unpaired_count = rows.iter().filter(|pair| pair.values.contains(&None)).count();
        if unpaired_count > 0 {
            measurement.add_warning(&format!(
                "{unpaired_count} files of {name} are on one side only, or compile only there"
            ));
        }
        let table = BreakdownTable {
            workload: self.get_workload_name(),
            title: metric_name,
            unit: "B".to_owned(),
            rows,
        };
        if table.rows.len() > 1 {
            measurement.tables.push(table);
        }
        Ok(())
    }

    pub fn measure_binary_size(&self, measurement: &mut Measurement) -> Result<()> {
        let sizes = self.sample_in_parallel(1, |runner, _| {
            runner.run_examine_script::<f64>(0, ["measure_binary_size"])
        })?;
        measurement
            .metrics
            .extend(self.compute_metric(("binary", "B"), &sizes, 0.0, |bytes| *bytes));
        Ok(())
    }

    pub fn disassemble_bytecode(&self, measurement: &mut Measurement) -> Result<()> {
        let disassemble = |runner: &WorkloadRunner| {
            runner.run_examine_script(0, [OsStr::new("disassemble"), runner.program.as_ref()])
        };
        let texts = [
            disassemble(self.get_first_runner(Side::Base))?,
            disassemble(self.get_first_runner(Side::Patched))?,
        ];
        measurement.disassemblies.push(Disassembly { workload: self.get_workload_name(), texts });
        Ok(())
    }
}

/// Parses `-X importtime` output into the name, depth and self time in seconds of each module.
/// Python prints a module after its imports, so the order is reversed.
fn parse_import_times(output: &str) -> Vec<(String, usize, f64)> {
    let lines =
        regex!(r"(?m)^import time: +([0-9]+) \| +[0-9]+ \| ( *)(\S+)$").captures_iter(output);
    let parse_module = |(_, [self_time, indent, name]): (_, [&str; 3])| {
        (name.to_owned(), indent.len() / 2, self_time.parse::<f64>().unwrap_or(0.0) / 1e6)
    };
    let mut tree: Vec<_> = lines.map(|line| parse_module(line.extract())).collect();
    tree.reverse();
    tree
}
