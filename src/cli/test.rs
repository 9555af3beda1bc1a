//! `cpatch test`.

use anyhow::Result;
use clap::Parser;

use super::Output;
use super::options::{BuildOptions, CaseOptions, KnownOptions, SeedOption};
use crate::bail_with_code;
use crate::config::project::Project;
use crate::jobs::context::Context;
use crate::jobs::request::{SuiteRequest, TestRequest};
use crate::jobs::test::{Rerun, plan_rerun, prepare_revision, run_tests};
use crate::model::case_selection::Glob;
use crate::model::error::Exit;
use crate::model::run::Run;
use crate::model::shard::Shard;
use crate::model::target::Profile;
use crate::report::text;
use crate::store::runs;

#[derive(Parser)]
pub struct TestCommand {
    #[command(flatten)]
    build: BuildOptions,
    /// Test modules, such as test_os [default: all]
    #[arg(value_name = "TEST")]
    modules: Vec<String>,
    /// Rerun the modules of the last run's regressions; without --rev, with that run's options
    #[arg(long, conflicts_with = "modules")]
    failed: bool,
    #[command(flatten)]
    cases: CaseOptions,
    /// Exclude the cases that match this glob; repeatable
    #[arg(short = 'i', long = "ignore", value_name = "PATTERN")]
    ignore_patterns: Vec<Glob>,
    /// Exclude these modules
    #[arg(short = 'x', long = "exclude", value_name = "TEST", num_args = 1..)]
    excluded_modules: Vec<String>,
    /// Run only the I-th of N shards of the suite, which have about equal durations
    #[arg(long, value_name = "I/N")]
    shard: Option<Shard>,
    /// Detect reference leaks (regrtest's -R 3:3); implies --profile debug
    #[arg(long)]
    refleak: bool,
    /// List the changed lines that no test ran [default --profile: debug]
    #[arg(long)]
    coverage: bool,
    /// Stop at the first confirmed regression
    #[arg(long)]
    fail_fast: bool,
    /// Run every selected test, reusing no earlier result
    #[arg(long)]
    fresh: bool,
    /// Report a hang after this long without progress [default: from recorded durations]
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u64).range(1..))]
    timeout: Option<u64>,
    #[command(flatten)]
    seed: SeedOption,
    #[command(flatten)]
    known: KnownOptions,
}

impl TestCommand {
    pub(super) fn execute(mut self, output: Output) -> Result<Exit> {
        let context = Context::open()?;
        let (run, exit) = runs::record_run(&context.store, Run::new(), |initial_run| {
            if self.failed {
                self.apply_rerun(plan_rerun(&context.store)?)?;
            }
            let request = self.into_request(&context.project)?;
            run_tests(&request, &prepare_revision(&context, &request)?, initial_run)
        })?;
        output.print_result(&run, text::render_run(&run))?;
        Ok(exit)
    }

    pub(super) fn into_request(mut self, project: &Project) -> Result<TestRequest> {
        if self.refleak
            && *self.build.compile.profile.get_or_insert(Profile::Debug) != Profile::Debug
        {
            bail_with_code!(
                BadInput,
                "--refleak needs --profile debug: only that build counts references"
            );
        }
        if self.coverage
            && *self.build.compile.profile.get_or_insert(Profile::Debug) == Profile::Optimized
        {
            bail_with_code!(BadInput, "--coverage needs --profile debug or release");
        }
        let suite = SuiteRequest {
            modules: self.modules,
            excluded_modules: self.excluded_modules,
            cases: self.cases.into_request(self.ignore_patterns),
            shard: self.shard,
            refleak: self.refleak,
            timeout_seconds: self.timeout,
            seed: self.seed.value,
            known: self.known.to_request(project),
            fresh: self.fresh,
            fail_fast: self.fail_fast,
            coverage: self.coverage,
            is_rerun: self.failed,
        };
        Ok(TestRequest { build: self.build.to_request(project, Profile::Optimized)?, suite })
    }

    /// Selects the modules of `rerun`. Without `--rev`, also inherits its saved options.
    pub(super) fn apply_rerun(&mut self, rerun: Rerun) -> Result<()> {
        self.modules = rerun.modules;
        if self.build.source.rev.is_some() {
            return Ok(());
        }
        let arguments = ["test".to_owned()].into_iter().chain(rerun.saved_arguments);
        let saved = Self::try_parse_from(arguments)?;
        self.build.inherit_options(saved.build);
        self.cases.resources.splice(..0, saved.cases.resources);
        self.refleak |= saved.refleak;
        self.timeout = self.timeout.or(saved.timeout);
        self.known.lists.extend(saved.known.lists);
        Ok(())
    }
}
