//! `cpatch check`.

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Args;
use clap::builder::PossibleValuesParser;
use git2::Oid;

use super::Output;
use super::options::{CompileOptions, KnownOptions, SeedOption};
use crate::bail_with_code;
use crate::config::project::Project;
use crate::jobs::check::change::Change;
use crate::jobs::check::{NAMES, Plan};
use crate::jobs::context::Context;
use crate::jobs::request::CheckRequest;
use crate::jobs::request::arguments::Invocation;
use crate::jobs::session::PatchedRevision;
use crate::model::error::Exit;
use crate::model::event::emit_status;
use crate::model::run::Run;
use crate::model::target::Profile;
use crate::patch::PatchedTree;
use crate::report::{markdown, text};
use crate::source::checkout::{Checkout, MergeBase};
use crate::source::{Source, Sources};
use crate::store::runs;
use crate::sys::files;
use crate::sys::process::{check_interrupt, sleep_poll_interval};

/// The interval at which `--watch` takes a snapshot, in calls of `pause`.
const PAUSES_PER_POLL: usize = 10;

#[derive(Args)]
pub struct CheckCommand {
    /// A CPython checkout, or a directory in one
    #[arg(default_value = ".", value_name = "DIR")]
    directory: PathBuf,
    /// The branch that the change is for [default: the nearest main or maintenance branch]
    #[arg(long, value_name = "REF")]
    base: Option<String>,
    /// Check this commit instead of the working tree
    #[arg(long, value_name = "REF", env = "PRE_COMMIT_TO_REF")]
    commit: Option<String>,
    /// Run only this test module; repeatable
    #[arg(long = "test", value_name = "TEST")]
    modules: Vec<String>,
    /// Skip a check; repeatable
    #[arg(long = "skip", value_name = "CHECK", value_delimiter = ',', value_parser = PossibleValuesParser::new(NAMES))]
    skipped_checks: Vec<String>,
    /// Limit on the estimated duration of the leak check [default: the change's own test modules,
    /// and other modules up to a total of 180]
    #[arg(long, value_name = "SECONDS")]
    leak_budget: Option<f64>,
    /// Stop at the first regression or failed check
    #[arg(long)]
    fail_fast: bool,
    /// Run every selected test, reusing no earlier result
    #[arg(long)]
    fresh: bool,
    /// Check again whenever a file is saved
    #[arg(long, conflicts_with = "commit")]
    watch: bool,
    /// Exit with 0 if nothing has changed, as a hook should
    #[arg(long)]
    allow_empty: bool,
    /// Print Markdown for the pull request
    #[arg(long)]
    markdown: bool,
    /// Make no network request; only a partial clone could need one
    #[arg(long)]
    offline: bool,
    #[command(flatten)]
    seed: SeedOption,
    #[command(flatten)]
    known: KnownOptions,
    #[command(flatten)]
    compile: CompileOptions,
}

/// The base and the changed tree at one point in time.
struct Snapshot {
    base: MergeBase,
    source: Source,
    tree: Oid,
}

/// `cpatch.toml` names the compiler, which runs unconfined, and the known lists. The commits
/// under test may be untrusted, so they must not change the `cpatch.toml` that is in effect.
fn reject_committed_settings(
    context: &Context,
    checkout: &Checkout,
    base_tree: Oid,
    committed_tree: Oid,
) -> Result<()> {
    let Some(file) = &context.project.file else { return Ok(()) };
    let Ok(path) = file.strip_prefix(&checkout.root) else { return Ok(()) };
    if context.objects.find_entry(base_tree, path)?
        != context.objects.find_entry(committed_tree, path)?
    {
        bail_with_code!(
            BadInput,
            "the commits under test change {}, which would configure their own check. \
             Run `cpatch check DIR` from outside the checkout",
            file.display()
        );
    }
    Ok(())
}

impl CheckCommand {
    pub(super) fn execute(self, output: Output) -> Result<Exit> {
        let context = Context::open()?;
        let checkout = Checkout::from_directory(&self.directory)?;
        let mut snapshot = self.take_snapshot(&context, &checkout)?;
        loop {
            let result = runs::record_run(&context.store, Run::new(), |initial_run| {
                self.check_snapshot(&context, &checkout, &snapshot, initial_run, output)
            });
            if !self.watch {
                return result;
            }
            check_interrupt()?;
            if let Err(error) = result {
                emit_status(format!("cpatch: {error:#}"));
            }
            emit_status("watching for changes; Ctrl-C ends");
            let checked_trees = (snapshot.source.tree, snapshot.tree);
            while (snapshot.source.tree, snapshot.tree) == checked_trees {
                (0..PAUSES_PER_POLL).try_for_each(|_| sleep_poll_interval())?;
                // A snapshot can fail during a save or a rebase. The next poll retries it.
                snapshot = self.take_snapshot(&context, &checkout).unwrap_or(snapshot);
            }
        }
    }

    pub(super) fn to_request(&self, project: &Project, checkout_root: &Path) -> CheckRequest {
        CheckRequest {
            checkout: checkout_root.to_owned(),
            base: self.base.clone(),
            commit: self.commit.clone(),
            skipped_checks: self.skipped_checks.clone(),
            offline: self.offline,
            compile: self.compile.to_request(project, Profile::Debug),
            known: self.known.to_request(project),
        }
    }

    fn take_snapshot(&self, context: &Context, checkout: &Checkout) -> Result<Snapshot> {
        let sources = Sources {
            store: &context.store,
            objects: &context.objects,
            repo: None,
            offline: self.offline,
        };
        let head = checkout.resolve_commit_id(self.commit.as_deref().unwrap_or("HEAD"))?;
        let base = checkout.find_merge_base(&head, self.base.as_deref())?;
        let source = checkout.import_commit(&sources, &base.commit)?;
        let committed_tree = checkout.import_commit(&sources, &head)?.tree;
        reject_committed_settings(context, checkout, source.tree, committed_tree)?;
        let tree = match self.commit {
            Some(_) => committed_tree,
            None => checkout.import_working_tree(&sources)?,
        };
        Ok(Snapshot { base, source, tree })
    }

    fn check_snapshot(
        &self,
        context: &Context,
        checkout: &Checkout,
        snapshot: &Snapshot,
        initial_run: Run,
        output: Output,
    ) -> Result<Exit> {
        let Snapshot { base, source, tree } = snapshot;
        let change = Change::from_trees(&context.objects, source.tree, *tree)?;
        let base_description =
            format!("{} at {} ({})", base.name, &base.commit[..10], source.version);
        emit_status(format!("base: {base_description}; changed files: {}", change.files.len()));
        if change.files.is_empty() && !self.allow_empty {
            bail_with_code!(
                NoVerdict,
                "there is nothing to check: nothing has changed since {base_description}"
            );
        }
        let request = self.to_request(&context.project, &checkout.root);
        let mut builder = request.compile.create_builder(context, request.offline)?;
        builder.enables_probes = true;
        builder.allows_stale_files =
            !self.skipped_checks.iter().any(|name| name == "generated-files");
        let revision = PatchedRevision {
            store: &context.store,
            objects: &context.objects,
            rev: base.commit.clone(),
            source: source.clone(),
            patches: Vec::new(),
            patched: PatchedTree::from_base_tree(*tree),
            builder,
        };
        let pinned_request = CheckRequest { known: request.known.pin()?, ..request.clone() };
        let plan = Plan {
            tests: &self.modules,
            skipped: &self.skipped_checks,
            load_known_list: &|match_context| request.known.load_entries(match_context),
            cores: request.compile.get_core_count(),
            seed: self.seed.value,
            fresh: self.fresh,
            fail_fast: self.fail_fast,
            strict: self.known.strict,
            leak_budget: self.leak_budget,
            command: Invocation::Check(&pinned_request).render_command(),
            base: base_description,
        };
        let (run, exit) = plan.execute_checks(&revision, &change, initial_run)?;
        let markdown = markdown::render_run(&run);
        if let Some(run_directory) = &run.directory {
            files::replace_file(&run_directory.join(markdown::SUMMARY_FILE), markdown.as_bytes())?;
        }
        output.print_result(&run, if self.markdown { markdown } else { text::render_run(&run) })?;
        Ok(exit)
    }
}
