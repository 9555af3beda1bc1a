//! `cpatch patch edit` and `cpatch patch save`.

use std::path::PathBuf;

use anyhow::{Context as _, Result};
use clap::Args;
use serde_json::json;

use crate::bail_with_code;
use crate::cli::Output;
use crate::cli::options::{PatchOptions, SourceOptions};
use crate::jobs::context::Context;
use crate::jobs::request::pin_patches;
use crate::model::error::Exit;
use crate::model::event::emit_status;
use crate::patch::stack::edit::{EditCheckout, PatchMetadata};
use crate::source::Sources;
use crate::sys::process::Task;
use crate::sys::process::environment::Environment;

#[derive(Args)]
pub struct EditCommand {
    #[command(flatten)]
    source: SourceOptions,
    #[command(flatten)]
    stack: PatchOptions,
    /// List the existing checkouts, and which have unsaved edits
    #[arg(long)]
    list: bool,
}

impl EditCommand {
    pub(super) fn execute(self, output: Output) -> Result<Exit> {
        let context = Context::open()?;
        let origin = self.source.origin.to_origin(&context.project);
        let sources = origin.open_sources(&context);
        if self.list {
            let mut rows = Vec::new();
            let mut text = String::new();
            for edit in EditCheckout::load_all(&context.store)? {
                let has_unsaved_edits = edit
                    .resolve_saved_and_current_trees(&sources)
                    .map(|(saved, current)| saved != current)?;
                text += &format!(
                    "{}  {}  {}\n",
                    edit.checkout.display(),
                    if has_unsaved_edits { "unsaved" } else { "saved" },
                    edit.rev
                );
                rows.push(json!({ "checkout": edit.checkout, "unsaved": has_unsaved_edits, "rev": edit.rev, "patches": edit.patches }));
            }
            return output.print_result(&json!({ "edits": rows }), text).map(|()| Exit::Success);
        }
        let _lock = EditCheckout::lock_all(&context.store)?;
        let (rev, repo) =
            origin.pin_revision(&context, self.source.get_revision(&context.project)?)?;
        let patches = pin_patches(&self.stack.list_patches(&context.project));
        let (edit, has_unsaved_edits) = EditCheckout::open(
            &sources,
            rev,
            repo,
            patches,
            self.stack.get_fuzz(&context.project),
        )?;
        emit_status(if has_unsaved_edits {
            "this checkout holds unsaved edits, so it is not reset"
        } else {
            "edit there, then run `cpatch patch save FILE`"
        });
        output.print_result(
            &json!({ "checkout": edit.checkout, "unsaved": has_unsaved_edits }),
            format!("{}\n", edit.checkout.display()),
        )?;
        Ok(Exit::Success)
    }
}

#[derive(Args)]
pub struct SaveCommand {
    /// A patch of the stack to amend with the edits, or a new file for a new patch on top
    file: PathBuf,
    /// The description of a new patch
    #[arg(long, short)]
    message: Option<String>,
    /// The checkout [default: the current directory, else the only one with unsaved edits]
    #[arg(long, value_name = "DIR")]
    from: Option<PathBuf>,
    /// Make no network request
    #[arg(long)]
    offline: bool,
}

impl SaveCommand {
    pub(super) fn execute(self, output: Output) -> Result<Exit> {
        let context = Context::open()?;
        let sources = Sources {
            store: &context.store,
            objects: &context.objects,
            repo: None,
            offline: self.offline,
        };
        let _lock = EditCheckout::lock_all(&context.store)?;
        let directory = self.from.clone().unwrap_or(".".into()).canonicalize().unwrap_or_default();
        let (mut edits, other_edits): (Vec<_>, Vec<_>) = EditCheckout::load_all(&context.store)?
            .into_iter()
            .partition(|edit| directory.starts_with(&edit.checkout));
        if edits.is_empty() && self.from.is_none() {
            for edit in other_edits {
                let (saved, current) =
                    edit.resolve_saved_and_current_trees(&sources).with_context(|| {
                        format!(
                            "cannot read {}; name another checkout with --from",
                            edit.checkout.display()
                        )
                    })?;
                if saved != current {
                    edits.push(edit);
                }
            }
        }
        let edit = match <[EditCheckout; 1]>::try_from(edits) {
            Ok([edit]) => edit,
            Err(edits) if edits.is_empty() => bail_with_code!(
                BadInput,
                "there is nothing to save: no checkout of `cpatch patch edit` has new edits"
            ),
            Err(_) => bail_with_code!(
                BadInput,
                "several checkouts have unsaved edits; choose with --from (see `cpatch patch edit --list`)"
            ),
        };
        let read_git_config = |name| {
            Task::new("git", &Environment::inherit_all())
                .args(["config", name])
                .read_stdout()
                .ok()
                .flatten()
        };
        let author = read_git_config("user.name")
            .zip(read_git_config("user.email"))
            .map(|(name, email)| format!("{name} <{email}>"));
        let repo = edit.repo.clone();
        let written_files = edit.save(
            &Sources { repo: repo.as_deref(), ..sources },
            &self.file,
            &PatchMetadata { author, message: self.message },
        )?;
        output.print_result(
            &json!({ "written": written_files }),
            String::from_iter(
                written_files.iter().map(|file| format!("wrote {}\n", file.display())),
            ),
        )?;
        Ok(Exit::Success)
    }
}
