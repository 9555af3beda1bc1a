//! Runs pyperformance's benchmarks, and reads and writes pyperf's JSON format.

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::Deserialize;
use serde_json::{Value, json};

use super::interpreter::Interpreter;
use super::packages::{Packages, read_requirements};
use super::sampler::Sampler;
use super::side::Side;
use super::workload_runner::WorkloadRunner;
use crate::bail_with_code;
use crate::config::document::Document;
use crate::model::measurement::Measurement;
use crate::model::measurement::metric::{Metric, MetricSample};
use regex::regex;

const SECONDS_PER_SAMPLE: f64 = 0.05;

/// Returns the pinned requirements for Python 3.`minor`, pyperformance first. Its wheel pins none
/// of its dependencies, so they are all listed here, with the pyperf of its own lock file.
fn select_requirements(minor: u32) -> Vec<String> {
    // 1.14.0 requires Python 3.10. 1.11.0 installs from 3.7 on, but fails on 3.14 and later.
    let mut requirements = match minor {
        10.. => vec!["pyperformance==1.14.0", "pyperf==2.10.0", "packaging==25.0"],
        _ => vec!["pyperformance==1.11.0", "pyperf==2.6.3", "packaging==24.0"],
    };
    requirements.push("psutil==7.2.2");
    if minor < 11 {
        requirements.push("tomli==2.0.1");
    }
    requirements.into_iter().map(str::to_owned).collect()
}

pub struct Benchmark {
    pub script: PathBuf,
    pub options: Vec<String>,
    /// The directories for `PYTHONPATH`.
    pub packages: Vec<PathBuf>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct BenchmarkSettings {
    extra_opts: Vec<String>,
}

impl Benchmark {
    pub fn install(name: &str, interpreter: &Interpreter, installer: &Packages) -> Result<Self> {
        let requirements = select_requirements(interpreter.parse_version().get_minor());
        let mut packages = vec![installer.install_requirements(interpreter, &requirements)?];
        let benchmarks_directory = packages[0].join("pyperformance/data-files/benchmarks");
        let manifest = Document::read(&benchmarks_directory.join("MANIFEST"))?.text;
        let rows = regex!(r"(?m)^(\w+)\t<local:?(\w*)>").captures_iter(&manifest);
        let rows: Vec<[&str; 2]> = rows.map(|row| row.extract().1).collect();
        let (directory, metadata) = match rows.iter().find(|[listed, _]| *listed == name) {
            Some([_, ""]) => {
                (benchmarks_directory.join(format!("bm_{name}")), "pyproject.toml".to_owned())
            }
            Some([_, family]) => {
                (benchmarks_directory.join(format!("bm_{family}")), format!("bm_{name}.toml"))
            }
            None => {
                let names = Vec::from_iter(rows.iter().map(|[name, _]| *name)).join(", ");
                bail_with_code!(
                    BadInput,
                    "{} has no benchmark `{name}`. It has {names}",
                    requirements[0]
                )
            }
        };
        let metadata: toml::Table = Document::read(&directory.join(metadata))?.parse_toml()?;
        let settings = metadata.get("tool").and_then(|tool| tool.get("pyperformance")).cloned();
        let settings: BenchmarkSettings =
            settings.map(toml::Value::try_into).transpose()?.unwrap_or_default();
        let requirements_file = directory.join("requirements.txt");
        let benchmark_requirements = if requirements_file.exists() {
            read_requirements(&requirements_file)?
        } else {
            Vec::new()
        };
        if !benchmark_requirements.is_empty() {
            packages
                .insert(0, installer.install_requirements(interpreter, &benchmark_requirements)?);
        }
        Ok(Self {
            script: directory.join("run_benchmark.py"),
            options: settings.extra_opts,
            packages,
        })
    }
}

impl Sampler<'_> {
    /// Runs the benchmark as one of pyperf's workers would, so that cpatch can interleave the sides.
    pub fn run_pyperformance(&self, measurement: &mut Measurement) -> Result<()> {
        let [base, patched] = Side::ALL.map(|side| {
            select_requirements(self.get_first_runner(side).interpreter.parse_version().get_minor())
        });
        if base[0] != patched[0] {
            measurement.add_warning(&format!(
                "the sides ran different benchmark code, from {} and {}",
                base[0], patched[0]
            ));
        }
        let take_sample = |runner: &WorkloadRunner, round, loop_count: f64| {
            let suite = runner.read_output_file(|file| {
                let worker_options = [
                    "--worker",
                    "--values=1",
                    "--warmups=1",
                    &format!("--loops={loop_count}"),
                    "-o",
                ];
                let script =
                    runner.create_python_task(round)?.arg(&runner.program).args(&runner.options);
                Ok(script.args(worker_options).arg(file))
            })?;
            anyhow::Ok(parse_readings(&serde_json::from_str(&suite)?))
        };
        // This also fills each side's bytecode cache.
        let [calibration_samples, _] =
            self.sample_in_parallel(1, |runner, round| take_sample(runner, round, 1.0))?;
        let max_seconds =
            calibration_samples[0].iter().map(|reading| reading.value).fold(1e-4, f64::max);
        let loop_count = (SECONDS_PER_SAMPLE / max_seconds).ceil();
        let samples = self.sample_interleaved(self.round_count, |runner, round| {
            take_sample(runner, round, loop_count)
        })?;
        measurement.metrics.extend(self.compute_metrics(&samples, 0.0));
        Ok(())
    }
}

fn parse_readings(suite: &Value) -> Vec<MetricSample> {
    let parse_reading = |benchmark: &Value| {
        // Metadata that all benchmarks of a file share is stored once, at the top level.
        let name = [benchmark, suite]
            .into_iter()
            .find_map(|object| object["metadata"]["name"].as_str())?;
        Some(MetricSample::new(name, "s", benchmark["runs"][0]["values"][0].as_f64()?))
    };
    suite["benchmarks"].as_array().into_iter().flatten().filter_map(parse_reading).collect()
}

/// Writes `base.json` and `patched.json`, with a run for each process, for `pyperf compare_to`.
pub fn write_results(metrics: &[Metric], directory: &Path) -> Result<()> {
    let is_timing = |metric: &&Metric| {
        metric.unit == "s" && metric.samples.iter().flatten().all(|seconds| *seconds > 0.0)
    };
    for (side, file) in [(Side::Base, "base.json"), (Side::Patched, "patched.json")] {
        let format_benchmark = |metric: &Metric| {
            let runs = Vec::from_iter(
                metric.samples[side].iter().map(|value| json!({ "values": [value] })),
            );
            let name = format!("{}/{}", metric.workload, metric.name);
            json!({ "metadata": { "name": name, "unit": "second" }, "runs": runs })
        };
        let benchmarks: Vec<_> = metrics.iter().filter(is_timing).map(format_benchmark).collect();
        // A file from an earlier measurement must not be mistaken for a result of this one.
        _ = std::fs::remove_file(directory.join(file));
        if !benchmarks.is_empty() {
            crate::sys::files::save_json(
                &directory.join(file),
                &json!({ "version": "1.0", "benchmarks": benchmarks }),
            )?;
        }
    }
    Ok(())
}
