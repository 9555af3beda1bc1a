//! `cpatch triage`.

use std::path::PathBuf;
use std::time::Instant;

use anyhow::Result;
use clap::Args;

use super::Output;
use super::options::KnownOptions;
use crate::jobs::context::Context;
use crate::model::error::Exit;
use crate::model::finding::MatchContext;
use crate::model::run::Run;
use crate::model::target::{Arch, Profile};
use crate::model::version::Version;
use crate::report::text;
use crate::store::runs;
use crate::store::runs::RunDirectory;
use crate::triage::import::{ImportedResults, compare_results};

#[derive(Args)]
pub struct TriageCommand {
    /// regrtest logs or JUnit files of one build; plain, gzip or xz
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The same tests' results without the patch; repeatable
    #[arg(long, value_name = "FILE")]
    baseline: Vec<PathBuf>,
    #[command(flatten)]
    known: KnownOptions,
    /// The version that ran, for the known list's conditions [default: from the log's header]
    #[arg(long, value_name = "VERSION")]
    rev: Option<Version>,
    /// The name of a patch that was applied, for the known list's conditions; repeatable
    #[arg(long = "patch", value_name = "NAME")]
    patches: Vec<String>,
    /// The profile that ran, for the known list's conditions
    #[arg(long)]
    profile: Option<Profile>,
    /// The architecture that ran, for the known list's conditions [default: from the log's header]
    #[arg(long)]
    arch: Option<Arch>,
}

impl TriageCommand {
    pub(super) fn execute(self, output: Output) -> Result<Exit> {
        let context = Context::open()?;
        runs::record_run(&context.store, Run::new(), |initial_run| {
            self.triage_files(&context, initial_run, output)
        })
    }

    fn triage_files(self, context: &Context, initial_run: Run, output: Output) -> Result<Exit> {
        let start_time = Instant::now();
        let results = ImportedResults::read_files(&self.files)?;
        let baseline = (!self.baseline.is_empty())
            .then(|| ImportedResults::read_files(&self.baseline))
            .transpose()?;
        let match_context = MatchContext {
            version: self.rev.or(results.version),
            arch: self.arch.or(results.arch),
            emulated: false,
            profile: self.profile,
            applied_patches: self.patches,
        };
        let known = self.known.to_request(&context.project).load_entries(&match_context)?;

        let (comparisons, conclusion) = compare_results(&results, baseline.as_ref(), &known);

        let run_directory = RunDirectory::from_run(&initial_run)?;
        let seconds = start_time.elapsed().as_secs_f64();
        let mut run = Run {
            has_baseline: baseline.is_some(),
            conclusion,
            seconds,
            match_context: Some(match_context),
            ..initial_run
        };
        let exit = run.finalize(&comparisons, self.known.strict);
        run_directory.save_run(&run)?;
        output.print_result(&run, text::render_run(&run))?;
        Ok(exit)
    }
}
