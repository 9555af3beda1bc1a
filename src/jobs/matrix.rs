//! Runs the cells of a matrix, and reuses the saved verdict of a cell whose inputs are unchanged.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::context::Context;
use super::request::{
    BuildRequest, CompileRequest, KnownListRequest, Origin, SuiteRequest, TestRequest,
};
use super::session::PatchedRevision;
use super::test;
use crate::config::matrix::{Cell, Matrix};
use crate::model::error::Exit;
use crate::model::event::emit_status;
use crate::model::run::{CellMetadata, Run};
use crate::model::saved;
use crate::store::key::{SOURCE_HASH, compute_key};
use crate::store::runs;
use crate::sys::files;
use crate::sys::process::check_interrupt;

pub struct CellRunner<'a> {
    pub context: &'a Context,
    pub matrix: &'a Matrix,
    pub cells: &'a [Cell],
    pub origin: Origin,
    pub core_limit: Option<NonZeroUsize>,
    /// Disables the reuse of cell verdicts and of test results.
    pub fresh: bool,
    /// Each cell saves its run in the subdirectory named after its id.
    pub output_directory: &'a Path,
}

impl CellRunner<'_> {
    /// Runs every cell that has no current verdict. Returns the run directories of all cells.
    pub fn run_all_cells(&self) -> Result<Vec<PathBuf>> {
        for cell in self.cells {
            self.run_or_reuse_cell(cell, !self.fresh)?;
        }
        Ok(self.cells.iter().map(|cell| self.output_directory.join(&cell.id)).collect())
    }

    pub fn run_cell(&self, cell: &Cell) -> Result<Run> {
        self.run_or_reuse_cell(cell, false)
    }

    pub fn list_cell_ids(&self) -> Vec<String> {
        self.cells.iter().map(|cell| cell.id.clone()).collect()
    }

    /// An error of the cell, other than an interrupt, is returned as the result of its run.
    fn run_or_reuse_cell(&self, cell: &Cell, may_reuse_verdict: bool) -> Result<Run> {
        emit_status(format!("== {}", cell.id));
        let request = self.create_request(cell);
        let revision = test::prepare_revision(self.context, &request);
        let cell_ids = self.list_cell_ids();
        let input_key = match &revision {
            Ok(revision) => compute_input_key(&request, revision, &cell_ids),
            Err(_) => String::new(),
        };
        let run_directory = std::path::absolute(self.output_directory.join(&cell.id))?;
        if may_reuse_verdict && let Some(run) = load_finished_run(&run_directory, &input_key) {
            emit_status("it has its verdict already");
            return Ok(run);
        }
        let facts = CellMetadata {
            id: cell.id.clone(),
            row_label: cell.format_row_label(),
            arch: cell.arch,
            planned_cell_ids: cell_ids,
            input_key,
        };
        let initial_run = Run { cell: Some(facts), directory: Some(run_directory), ..Run::new() };
        let result = runs::record_run(&self.context.store, initial_run.clone(), |initial_run| {
            test::run_tests(&request, &revision?, initial_run)
        });
        check_interrupt()?;
        Ok(result.map_or_else(|error| initial_run.with_error(&error), |(run, _)| run))
    }

    fn create_request(&self, cell: &Cell) -> TestRequest {
        let project = &self.context.project;
        let inputs = self.matrix.resolve_cell_inputs(cell);
        let compile = CompileRequest {
            profile: cell.profile,
            arch: Some(cell.arch),
            cc: None,
            configure_args: project.configure_args.clone(),
            core_limit: self.core_limit,
        };
        let known = KnownListRequest {
            lists: inputs.known_lists,
            project_lists: project.known.clone(),
            strict: false,
        };
        TestRequest {
            build: BuildRequest {
                rev: inputs.revision,
                origin: self.origin.clone(),
                patches: inputs.patches,
                fuzz: project.fuzz,
                compile,
            },
            suite: SuiteRequest {
                modules: inputs.modules,
                shard: Some(cell.shard).filter(|shard| shard.count > 1),
                known,
                fresh: self.fresh,
                ..SuiteRequest::default()
            },
        }
    }
}

/// Hashes everything that a cell's saved run depends on. The origin, the core limit and `fresh`
/// are excluded, because they do not affect the verdict.
fn compute_input_key(
    request: &TestRequest,
    revision: &PatchedRevision,
    cell_ids: &[String],
) -> String {
    let TestRequest { build, suite } = request;
    let trees = [revision.source.tree, revision.patched.tree].map(|tree| tree.to_string());
    let known_lists = Vec::from_iter(suite.known.list_files().map(|file| std::fs::read(file).ok()));
    let contents = (trees, &revision.builder.config, known_lists);
    let names = (&build.rev, &build.patches, &suite.known.lists);
    compute_key(&(SOURCE_HASH, contents, names, &suite.modules, suite.shard, cell_ids))
}

/// Returns the run in `run_directory`, if it has a verdict and was made from the same inputs.
fn load_finished_run(run_directory: &Path, input_key: &str) -> Option<Run> {
    let run = files::load_json::<Run>(&run_directory.join(saved::RUN_FILE_NAME))?;
    let verdict_codes = [Exit::Success, Exit::Regression].map(|exit| Some(exit as i32));
    let is_current = run.cell.as_ref().is_some_and(|cell| cell.input_key == input_key);
    (is_current && verdict_codes.contains(&run.exit_code)).then_some(run)
}
