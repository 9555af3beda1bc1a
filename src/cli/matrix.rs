//! `cpatch matrix`.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use serde_json::json;

use super::Output;
use super::options::OriginOptions;
use super::report::ReportOptions;
use crate::bail_with_code;
use crate::config::matrix::Matrix;
use crate::config::project::resolve_source_path;
use crate::jobs::context::Context;
use crate::jobs::matrix::CellRunner;
use crate::model::error::Exit;
use crate::model::saved::SavedResult;
use crate::report::merge::MergedReport;
use crate::report::text;
use crate::store::runs;

#[derive(Args)]
#[command(mut_group("ReportOptions", |reports| reports.requires("running")))]
pub struct MatrixCommand {
    /// [default: ci/matrix.toml or matrix.toml, else what cpatch.toml lists, else the built-in one]
    #[arg(long)]
    file: Option<PathBuf>,
    /// Use this revision instead of the file's; repeatable
    #[arg(long = "rev", value_name = "REV")]
    revisions: Vec<String>,
    /// Run this cell. Without it or --all, the cells are printed as JSON for GitHub Actions
    #[arg(long, value_name = "ID", group = "running")]
    cell: Option<String>,
    /// Run every cell here, except those that already have a verdict, and report on them
    #[arg(long, group = "running")]
    all: bool,
    /// Each cell saves its run in a subdirectory of this directory
    #[arg(long = "out", value_name = "DIR", default_value = "cpatch-results")]
    output_directory: PathBuf,
    /// Run every cell and every test, reusing no earlier result
    #[arg(long)]
    fresh: bool,
    /// The number of cores to use [default: all]
    #[arg(long, short, value_name = "N")]
    jobs: Option<NonZeroUsize>,
    #[command(flatten)]
    origin: OriginOptions,
    #[command(flatten)]
    reports: ReportOptions,
}

impl MatrixCommand {
    pub(super) fn execute(self, output: Output) -> Result<i32> {
        let context = Context::open()?;
        let matrix = Matrix::load(self.file.as_deref(), &context.project)?;
        let mut input_files = matrix.list_input_files();
        input_files.extend(self.file.clone());
        self.reports.check_outputs(&input_files)?;
        let current_directory = std::env::current_dir()?;
        let revisions =
            self.revisions.iter().map(|rev| resolve_source_path(&current_directory, rev));
        let cells = matrix.list_cells(&Vec::from_iter(revisions))?;
        let runner = CellRunner {
            context: &context,
            matrix: &matrix,
            cells: &cells,
            origin: self.origin.to_origin(&context.project),
            core_limit: self.jobs,
            fresh: self.fresh,
            output_directory: &self.output_directory,
        };
        if self.all {
            let merged =
                MergedReport::from_saved(runs::load_saved_items(&runner.run_all_cells()?)?);
            return self.reports.write_and_print(&merged, output);
        }
        let Some(id) = &self.cell else {
            let plan = json!({ "include": cells });
            output.print_result(&plan, format!("{plan}\n"))?;
            return Ok(Exit::Success as i32);
        };
        let Some(cell) = cells.iter().find(|cell| cell.id == *id) else {
            let ids = runner.list_cell_ids().join("\n  ");
            bail_with_code!(BadInput, "the matrix has no cell {id}. It has:\n  {ids}");
        };
        let run = runner.run_cell(cell)?;
        // The report of a single cell must not list the other cells as missing.
        let mut reported_run = Box::new(run.clone());
        if let Some(facts) = &mut reported_run.cell {
            facts.planned_cell_ids.clear();
        }
        self.reports
            .write_reports(&MergedReport::from_saved(vec![SavedResult::Run(reported_run)]))?;
        output.print_result(&run, text::render_run(&run))?;
        Ok(run.exit_code.unwrap_or(Exit::NoVerdict as i32))
    }
}
