//! Runs each workload under its instruments.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;

use super::interpreter::Interpreter;
use super::packages::{Packages, list_installed_packages};
use super::pyperf::Benchmark;
use super::sampler::Sampler;
use super::side::Side;
use super::workload::{Instrument, Workload};
use super::workload_runner::{WorkloadError, WorkloadRunner};
use crate::model::error::Exit;
use crate::model::event::Stage;
use crate::model::measurement::Measurement;
use crate::model::text::format_truncated_list;
use crate::model::version::VersionRange;
use crate::sys::process::environment::Environment;
use crate::sys::temp_directory::TempDirectory;

/// A script runs about 20 times slower under massif, so longer ones skip it by default.
const MAX_DURATION_FOR_MASSIF: Duration = Duration::from_secs(1);

pub struct Plan<'a> {
    /// The baseline builds and the patched builds. Both lists have the same length.
    pub sides: [Vec<Interpreter>; 2],
    pub rounds: usize,
    /// Used for every workload that has a program, in addition to the workload's own instruments.
    pub instruments: &'a [Instrument],
    pub packages: Packages<'a>,
}

impl Plan<'_> {
    /// Records the failure of a workload in `measurement`, and continues with the next one.
    pub fn measure_workloads(
        &self,
        workloads: &[Workload],
        measurement: &mut Measurement,
    ) -> Result<()> {
        let scratch = TempDirectory::create_in_tmp()?;
        for workload in workloads {
            let name = &workload.name;
            let is_supported = |range: &&VersionRange| {
                self.sides.iter().all(|builds| range.contains(builds[0].parse_version()))
            };
            if let Some(range) = workload.python.as_ref().filter(|range| !is_supported(range)) {
                measurement.add_warning(&format!("{name} is skipped: it requires Python {range}"));
                continue;
            }
            measurement.workloads.push(name.clone());
            if let Some(text) = &workload.published {
                measurement.published.insert(name.clone(), text.clone());
            }
            let Err(error) = self.measure_workload(workload, scratch.path(), measurement) else {
                continue;
            };
            match error.downcast_ref::<WorkloadError>() {
                Some(WorkloadError { side: Side::Base, .. }) => measurement
                    .incomplete_reasons
                    .push(format!("{name} fails on the base side: {error}")),
                Some(_) => measurement
                    .differences
                    .push(format!("{name} fails on the patched side only: {error}")),
                None if Exit::from_error(&error) == Exit::NoVerdict => {
                    measurement.incomplete_reasons.push(format!("{name}: {error:#}"))
                }
                None => return Err(error),
            }
        }
        Ok(())
    }

    fn measure_workload(
        &self,
        workload: &Workload,
        scratch: &Path,
        measurement: &mut Measurement,
    ) -> Result<()> {
        let mut runners = [Vec::new(), Vec::new()];
        for side in Side::ALL {
            for (build_index, interpreter) in self.sides[side].iter().enumerate() {
                let directory = scratch.join(format!("{}-{build_index:02}", side as usize));
                runners[side].push(self.create_runner(workload, side, interpreter, &directory)?);
            }
        }
        let [base, patched] =
            runners.each_ref().map(|builds| list_installed_packages(&builds[0].packages));
        let differing_packages: Vec<_> = base.symmetric_difference(&patched).collect();
        if !differing_packages.is_empty() {
            measurement.add_warning(&format!(
                "the sides have different packages; pin these too: {}",
                format_truncated_list(&differing_packages)
            ));
        }
        let [base, patched] = self.sides.each_ref().map(|builds| &builds[0]);
        let has_separate_training =
            (base.uses_pgo || patched.uses_pgo) && base.python != patched.python;
        let stage = &Stage::new(format!("measure {}", workload.name), 1);
        let sampler = Sampler { runners, round_count: self.rounds, has_separate_training, stage };

        for name in &workload.pyc {
            sampler.measure_pyc_size(name, measurement)?;
        }
        if workload.binary {
            sampler.measure_binary_size(measurement)?;
        }
        if workload.pyperformance.is_some() {
            sampler.run_pyperformance(measurement)?;
        }
        if workload.has_program() {
            self.run_program(workload, &sampler, measurement)?;
        }
        for (name, statement) in &workload.statements {
            sampler.time_statement(name, statement, measurement)?;
        }
        Ok(())
    }

    fn run_program(
        &self,
        workload: &Workload,
        sampler: &Sampler,
        measurement: &mut Measurement,
    ) -> Result<()> {
        let duration = sampler.check_equivalence(measurement)?;
        let instruments = BTreeSet::from_iter(workload.measure.iter().chain(self.instruments));
        for (index, instrument) in instruments.iter().enumerate() {
            sampler.stage.set_message(
                &format!("{instrument:?}, {} of {}", index + 1, instruments.len()).to_lowercase(),
            );
            let is_requested = self.instruments.contains(instrument);
            let has_valgrind = || Environment::from_allowlist().find_program("valgrind").is_some();
            match instrument {
                Instrument::Massif | Instrument::Instructions if !has_valgrind() => {
                    let message =
                        "valgrind is not installed, so there is no massif and no instruction count";
                    if is_requested {
                        measurement.incomplete_reasons.push(message.to_owned())
                    } else {
                        measurement.add_warning(message)
                    }
                }
                Instrument::Massif
                    if workload.is_plain_script
                        && !is_requested
                        && duration > MAX_DURATION_FOR_MASSIF =>
                {
                    measurement.add_warning(&format!(
                        "{} would be slow under massif; `--with massif` runs it",
                        workload.name
                    ));
                }
                Instrument::Time => sampler.measure_time(measurement)?,
                Instrument::Memory => sampler.measure_memory(measurement)?,
                Instrument::Allocation => sampler.measure_allocation(measurement)?,
                Instrument::Gc => sampler.measure_gc(measurement)?,
                Instrument::Imports => sampler.measure_imports(measurement)?,
                Instrument::Massif => sampler.measure_heap(measurement)?,
                Instrument::Instructions => sampler.count_instructions(measurement)?,
                Instrument::Bytecode => sampler.disassemble_bytecode(measurement)?,
            }
        }
        if !workload.bytes.is_empty() {
            sampler.measure_expressions(&workload.bytes, measurement)?;
        }
        Ok(())
    }

    fn create_runner<'s>(
        &self,
        workload: &'s Workload,
        side: Side,
        interpreter: &'s Interpreter,
        directory: &Path,
    ) -> Result<WorkloadRunner<'s>> {
        // The builds of a side have the same sources, so they share the packages that the first one
        // installs.
        let installer = &self.sides[side][0];
        let mut packages = Vec::new();
        let mut options = Vec::new();
        if !workload.requirements.is_empty() {
            packages.push(self.packages.install_requirements(installer, &workload.requirements)?);
        }
        let mut program = workload.script.clone().unwrap_or(directory.join("workload.py"));
        if let Some(requirement) = &workload.sdist {
            program = self.packages.fetch_sdist(installer, requirement)?.join(program);
        }
        if let Some(name) = &workload.pyperformance {
            let benchmark = Benchmark::install(name, installer, &self.packages)?;
            packages.extend(benchmark.packages);
            program = benchmark.script;
            options = benchmark.options;
        }
        let has_pycache_prefix =
            self.sides.iter().all(|builds| builds[0].parse_version().get_minor() >= 8);
        let runner = WorkloadRunner {
            interpreter,
            side,
            directory: directory.to_owned(),
            packages,
            program,
            options,
            has_pycache_prefix,
            workload,
        };
        runner.set_up()?;
        Ok(runner)
    }
}
