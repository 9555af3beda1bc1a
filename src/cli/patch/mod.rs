//! `cpatch patch`.

mod edit;
mod refresh;
mod status;

use anyhow::Result;
use clap::Subcommand;
use serde_json::json;

use super::Output;
use super::options::SourceOptions;
use crate::config::built_in::list_recipe_names;
use crate::jobs::context::Context;
use crate::model::error::Exit;
use crate::model::event::emit_status;
use crate::patch::recipe::Recipe;
use crate::patch::{Patch, PatchedTree};

#[derive(Subcommand)]
pub enum PatchCommand {
    /// Show the built-in recipes
    List,
    /// Print the diff that a recipe generates for a revision
    Generate {
        /// A built-in recipe, or a recipe directory
        name: String,
        #[command(flatten)]
        source: SourceOptions,
    },
    /// Show whether each patch of a stack applies to each revision, without building
    Status(status::StatusCommand),
    /// Create a scratch checkout with the stack applied, and print its path
    Edit(edit::EditCommand),
    /// Save that checkout's edits as a new patch, or into one of the stack
    Save(edit::SaveCommand),
    /// Rebase a stack onto another revision
    Refresh(refresh::RefreshCommand),
}

impl PatchCommand {
    pub(super) fn execute(self, output: Output) -> Result<Exit> {
        match self {
            Self::List => list_recipes(output).map(|()| Exit::Success),
            Self::Generate { name, source } => {
                generate_diff(&name, &source, output).map(|()| Exit::Success)
            }
            Self::Status(command) => command.execute(output),
            Self::Edit(command) => command.execute(output),
            Self::Save(command) => command.execute(output),
            Self::Refresh(command) => command.execute(output),
        }
    }
}

fn list_recipes(output: Output) -> Result<()> {
    let mut rows = Vec::new();
    let mut text = String::new();
    for name in list_recipe_names() {
        let manifest = Recipe::load_built_in(&name)?.manifest;
        let revisions = manifest.revisions.map(|range| range.to_string());
        text += &format!(
            "{name:<24}{:<20}{}\n",
            revisions.as_deref().unwrap_or("any"),
            manifest.summary
        );
        rows.push(json!({ "name": name, "revisions": revisions, "summary": manifest.summary }));
    }
    output.print_result(&json!({ "recipes": rows }), text)
}

fn generate_diff(name: &str, options: &SourceOptions, output: Output) -> Result<()> {
    let context = Context::open()?;
    let patches = Patch::load_all(&[name.to_owned()], context.project.fuzz)?;
    let rev = options.get_revision(&context.project)?;
    let source = options.origin.to_origin(&context.project).resolve_revision(&context, rev)?;
    let patched = PatchedTree::apply_stack(&context.objects, source.tree, &patches)?;
    patched.ensure_no_conflict()?;
    if patched.tree == source.tree {
        emit_status(format!("{name}: already upstream in {rev}, so the diff is empty"));
    }
    for step in &patched.regenerations {
        if context.objects.has_file(patched.tree, &step.file)? {
            emit_status(format!("after applying this by hand, run `make {}`", step.target));
        }
    }
    let diff = context.objects.format_diff(source.tree, patched.tree)?;
    output.print_result(
        &json!({ "patches": patched.statuses, "diff": String::from_utf8_lossy(&diff) }),
        &diff,
    )
}
