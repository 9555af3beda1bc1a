//! `cpatch measure`.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::Result;
use clap::{Args, value_parser};
use serde_json::json;

use super::Output;
use super::options::BuildOptions;
use super::report::ReportOptions;
use crate::bail_with_code;
use crate::build::Build;
use crate::jobs::context::Context;
use crate::jobs::measure::interpreter::Interpreter;
use crate::jobs::measure::packages::Packages;
use crate::jobs::measure::workload::{Instrument, Workload};
use crate::jobs::measure::{Plan, packages};
use crate::model::error::Exit;
use crate::model::event::take_timeline;
use crate::model::measurement::Measurement;
use crate::model::measurement::budget::Budget;
use crate::model::measurement::stats::MIN_SAMPLES_FOR_RANK_TEST;
use crate::model::patch_status;
use crate::model::run::FORMAT_VERSION;
use crate::model::saved::SavedResult;
use crate::model::target::{Arch, Profile};
use crate::model::text::format_truncated_list;
use crate::patch::PatchedTree;
use crate::report::figures;
use crate::report::merge::MergedReport;
use crate::store::runs;

#[derive(Args)]
pub struct MeasureCommand {
    #[command(flatten)]
    build: BuildOptions,
    /// Compare --rev with this revision. No patch is applied then, unless --patch is given
    #[arg(long, value_name = "REV")]
    base: Option<String>,
    /// Compare two existing interpreters
    #[arg(long, num_args = 2, value_names = ["BASE", "OTHER"], action = clap::ArgAction::Set)]
    #[arg(conflicts_with_all = ["rev", "base", "patches", "builds", "profile"])]
    pythons: Vec<PathBuf>,
    /// A shipped workload, `all`, a .py or .toml file, pyperformance:NAME or pyc:PACKAGE; repeatable
    /// [default: the fast ones of --list]
    #[arg(long = "workload", value_name = "NAME|FILE")]
    workloads: Vec<String>,
    /// List the shipped workloads
    #[arg(long)]
    list: bool,
    /// A pinned package that the workloads need, or a requirements file; repeatable
    #[arg(short = 'r', long = "requirement", value_name = "NAME==VERSION|FILE")]
    requirements: Vec<String>,
    /// Use these instruments too, on every workload that runs a program
    #[arg(long = "with", value_name = "INSTRUMENTS", value_delimiter = ',')]
    instruments: Vec<Instrument>,
    /// The number of processes per interpreter for each timing
    #[arg(long, default_value_t = 20, value_parser = value_parser!(u16).range(MIN_SAMPLES_FOR_RANK_TEST as i64..=500))]
    rounds: u16,
    /// Build each side this many times, to distinguish a small difference from PGO variance
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u16).range(1..=8))]
    builds: u16,
    /// Fail if a metric grows by more, as in `startup/time=2%`; repeatable
    #[arg(long = "budget", value_name = "WORKLOAD/METRIC=N%")]
    budgets: Vec<Budget>,
    /// Save the measurement and its pyperf files here [default: with the saved runs]
    #[arg(long = "out", value_name = "DIR")]
    output_directory: Option<PathBuf>,
    #[command(flatten)]
    reports: ReportOptions,
}

impl MeasureCommand {
    pub(super) fn execute(mut self, output: Output) -> Result<Exit> {
        if self.list {
            return list_workloads(output);
        }
        let context = Context::open()?;
        let workloads = self.load_workloads()?;
        let arguments =
            self.workloads.iter().chain(&self.requirements).chain(&self.build.stack.patches);
        let mut input_files = Vec::from_iter(arguments.map(PathBuf::from));
        input_files.extend(workloads.iter().filter_map(|workload| workload.script.clone()));
        self.reports.check_outputs(&input_files)?;
        // A project budget applies only if its workload is selected.
        let is_applicable = |budget: &&Budget| {
            self.workloads.is_empty()
                || workloads.iter().any(|workload| budget.matches_workload(&workload.name))
        };
        let budgets = Vec::from_iter(
            context.project.budgets.iter().filter(is_applicable).chain(&self.budgets).cloned(),
        );
        let output_directory = self
            .output_directory
            .clone()
            .map_or_else(|| runs::generate_directory_path(&context.store, "measurements"), Ok)?;
        let mut measurement = Measurement {
            format: FORMAT_VERSION,
            directory: output_directory,
            ..Measurement::default()
        };

        // The store does not evict these builds until they are dropped.
        let builds = if self.pythons.is_empty() {
            self.build_sides(&context, &mut measurement)?
        } else {
            Default::default()
        };
        let [base, patched] = [0, 1].map(|side| -> Result<Vec<_>> {
            let interpreters = builds[side].iter().map(Interpreter::from_build);
            interpreters
                .chain(self.pythons.get(side).map(|path| Interpreter::from_path(path)))
                .collect()
        });
        let sides = [base?, patched?];
        measurement.base_python = sides[0][0].python.clone();
        measurement.python = sides[1][0].python.clone();
        if !self.pythons.is_empty() {
            measurement.side_labels =
                sides.each_ref().map(|builds| format!("Python {}", builds[0].version));
        }
        if measurement.base_python == measurement.python {
            measurement
                .add_warning("both sides are the same interpreter, so any difference is noise");
        }

        let packages =
            Packages { store: &context.store, offline: self.build.source.origin.offline };
        let start_time = Instant::now();
        let plan =
            Plan { sides, rounds: self.rounds.into(), instruments: &self.instruments, packages };
        plan.measure_workloads(&workloads, &mut measurement)?;
        measurement.seconds = start_time.elapsed().as_secs_f64();
        measurement.timeline = take_timeline();
        let exit = measurement.finalize(&budgets);
        crate::jobs::measure::save_measurement(&measurement)?;
        self.reports.write_reports(&MergedReport::from_saved(vec![SavedResult::Measurement(
            Box::new(measurement.clone()),
        )]))?;
        output.print_result(&measurement, figures::render_measurement(&measurement)).map(|()| exit)
    }

    fn load_workloads(&self) -> Result<Vec<Workload>> {
        let mut workloads = Workload::load_builtin()?;
        let selects_all = self.workloads.iter().any(|name| name == "all");
        workloads.retain(|workload| selects_all || (self.workloads.is_empty() && workload.default));
        for argument in self.workloads.iter().filter(|name| *name != "all") {
            workloads.push(Workload::load(argument)?);
        }
        let mut names = BTreeSet::new();
        if let Some(duplicate) = workloads.iter().find(|workload| !names.insert(&workload.name)) {
            bail_with_code!(BadInput, "two workloads are named {}", duplicate.name);
        }
        for argument in &self.requirements {
            let pins = match PathBuf::from(argument) {
                file if file.is_file() => packages::read_requirements(&file)?,
                _ => packages::require_pins([argument], "--requirement")
                    .map(|()| vec![argument.clone()])?,
            };
            for workload in &mut workloads {
                workload.requirements.extend_from_slice(&pins);
            }
        }
        Ok(workloads)
    }

    fn build_sides(
        &mut self,
        context: &Context,
        measurement: &mut Measurement,
    ) -> Result<[Vec<Build>; 2]> {
        if self.build.compile.arch.is_some_and(|arch| arch != Arch::NATIVE) {
            bail_with_code!(
                BadInput,
                "measurements under emulation are not representative; run on a machine of that --arch"
            );
        }
        self.build.stack.no_patches |= self.base.is_some() && self.build.stack.patches.is_empty();
        let request = self.build.to_request(&context.project, Profile::Optimized)?;
        let revision = request.prepare_revision(context)?;
        let builder = &revision.builder;
        let profile = builder.config.profile;
        if self.builds > 1 && profile != Profile::Optimized {
            bail_with_code!(
                BadInput,
                "--builds needs --profile optimized: other profiles build deterministically"
            );
        }
        let base_source = self
            .base
            .as_ref()
            .map(|rev| request.origin.resolve_revision(context, rev))
            .transpose()?;
        let base_source = base_source.as_ref().unwrap_or(&revision.source);
        let unpatched = PatchedTree::from_base_tree(base_source.tree);
        let base = revision.build_baseline(base_source)?;
        let mut builds = [vec![base], vec![revision.build()?.0]];
        for repetition in 1..self.builds.into() {
            builds[0].push(builder.build_repetition(base_source, &unpatched, repetition)?);
            builds[1].push(builder.build_repetition(
                &revision.source,
                &revision.patched,
                repetition,
            )?);
        }
        measurement.patches = revision.patched.statuses.clone();
        let patch_names =
            format_truncated_list(&patch_status::list_applied_names(&measurement.patches));
        let mut patched_label = revision.source.format_name();
        if !patch_names.is_empty() {
            patched_label += &format!(" + {patch_names}");
        }
        let base_label = format!("{}, {}", base_source.format_name(), profile.as_str());
        measurement.side_labels = [base_label, patched_label];
        Ok(builds)
    }
}

fn list_workloads(output: Output) -> Result<Exit> {
    let mut rows = Vec::new();
    let mut text = String::new();
    for Workload { name, summary, default, .. } in Workload::load_builtin()? {
        text +=
            &format!("{name:<20} {summary}{}\n", if default { "" } else { " (not by default)" });
        rows.push(json!({ "name": name, "summary": summary, "default": default }));
    }
    output.print_result(&json!({ "workloads": rows }), text).map(|()| Exit::Success)
}
