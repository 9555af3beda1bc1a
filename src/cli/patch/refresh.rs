//! `cpatch patch refresh`.

use anyhow::Result;
use clap::Args;
use serde_json::json;

use crate::bail_with_code;
use crate::cli::Output;
use crate::cli::options::{PatchOptions, SourceOptions};
use crate::jobs::context::Context;
use crate::jobs::request::pin_patches;
use crate::model::error::Exit;
use crate::model::text::escape_control_characters;
use crate::patch::stack::refresh::{
    ConflictPolicy, PatchRebaseStatus, RebaseResult, Refresh, RefreshReport,
};
use crate::source::Sources;

#[derive(Args)]
#[command(group(clap::ArgGroup::new("action").args(["onto", "resume", "skip", "abort"])))]
pub struct RefreshCommand {
    #[command(flatten)]
    source: SourceOptions,
    #[command(flatten)]
    stack: PatchOptions,
    /// The revision to rebase the stack onto [default: --rev, which makes every hunk exact]
    #[arg(long, value_name = "REV")]
    onto: Option<String>,
    /// Continue after the conflict is resolved
    #[arg(long = "continue")]
    resume: bool,
    /// Continue without the patch that conflicts
    #[arg(long)]
    skip: bool,
    /// Abort, and discard the resolutions made so far
    #[arg(long)]
    abort: bool,
    /// Skip every patch that conflicts, instead of stopping
    #[arg(long)]
    skip_conflicts: bool,
    /// Report the result for each patch, and change no file
    #[arg(long, conflicts_with_all = ["skip_conflicts", "resume", "skip", "abort"])]
    dry_run: bool,
}

impl RefreshCommand {
    pub(super) fn execute(self, output: Output) -> Result<Exit> {
        let context = Context::open()?;
        let origin = self.source.origin.to_origin(&context.project);
        let _lock = context.store.acquire_lock("refresh")?;
        let pending = Refresh::load_pending(&context.store);
        // --abort also discards a refresh whose record is unreadable.
        if self.abort && !matches!(pending, Ok(None)) {
            Refresh::abort(&context.store)?;
            output.print_result(&json!({ "aborted": true }), "the patches are as they were\n")?;
            return Ok(Exit::Success);
        }
        let is_new = !(self.resume || self.skip || self.abort);
        let mut refresh = match (is_new, pending?) {
            (true, Some(_)) if !self.dry_run => {
                bail_with_code!(
                    BadInput,
                    "a refresh is waiting in {}; finish it with --continue, --skip or --abort",
                    Refresh::get_checkout_path(&context.store).display()
                )
            }
            (true, _) => {
                let rev = self.source.get_revision(&context.project)?;
                let onto = self.onto.as_deref().unwrap_or(rev);
                let (rev, repo) = origin.pin_revision(&context, rev)?;
                let (onto, onto_repo) = origin.pin_revision(&context, onto)?;
                let patches = pin_patches(&self.stack.list_patches(&context.project));
                Refresh::new(
                    rev,
                    onto,
                    repo.or(onto_repo),
                    patches,
                    self.stack.get_fuzz(&context.project),
                )
            }
            (false, None) => bail_with_code!(BadInput, "no refresh is waiting"),
            (false, Some(pending)) => pending,
        };
        let repo = refresh.repo.clone();
        let sources = Sources {
            repo: self.source.origin.repo.as_deref().or(repo.as_deref()),
            ..origin.open_sources(&context)
        };
        refresh.resolve_pending_conflict(&sources, self.skip)?;
        let on_conflict = match (self.dry_run, self.skip_conflicts) {
            (true, _) => ConflictPolicy::DryRun,
            (_, true) => ConflictPolicy::Skip,
            _ => ConflictPolicy::Stop,
        };
        let progress = refresh.run(&sources, on_conflict)?;
        output.print_result(&progress, escape_control_characters(&format_progress(&progress)))?;
        Ok(if progress.patches.iter().any(|step| step.result == RebaseResult::Conflict) {
            Exit::Conflict
        } else {
            Exit::Success
        })
    }
}

fn format_progress(progress: &RefreshReport) -> String {
    let format_step = |step: &PatchRebaseStatus| {
        let label = match step.result {
            RebaseResult::Unchanged => "unchanged",
            RebaseResult::Refreshed => "refreshed",
            RebaseResult::Resolved => "resolved",
            RebaseResult::Upstream => "upstream",
            RebaseResult::Skipped => "left out",
            RebaseResult::Conflict => "CONFLICT",
        };
        let files = Vec::from_iter(step.files.iter().map(|file| file.to_string_lossy())).join(", ");
        format!("{label:<10} {}{}{files}", step.name, if files.is_empty() { "" } else { ": " })
    };
    let mut lines: Vec<_> = progress.patches.iter().map(format_step).collect();
    lines.push(match (&progress.checkout, &progress.backup) {
        (Some(checkout), _) => format!("\nResolve the markers in {}\nThen run `cpatch patch refresh --continue`, or --skip or --abort. No patch file has changed yet.", checkout.display()),
        (_, Some(backup)) => format!("\nfiles rewritten: {}; the old ones are in {}", progress.written.len(), backup.display()),
        _ => "\nno file was changed".to_owned(),
    });
    if progress.backup.is_some()
        && progress
            .patches
            .iter()
            .any(|step| matches!(step.result, RebaseResult::Upstream | RebaseResult::Skipped))
    {
        lines.push("Patches that are upstream or left out were removed from their series, directory or mailbox; remove any other manually.".to_owned());
    }
    lines.join("\n") + "\n"
}
