//! `cpatch patch status`.

use anyhow::Result;
use clap::Args;
use serde_json::json;

use crate::bail_with_code;
use crate::cli::Output;
use crate::cli::options::{OriginOptions, PatchOptions};
use crate::jobs::context::Context;
use crate::model::error::Exit;
use crate::model::patch_status::PatchState;
use crate::model::text::escape_control_characters;
use crate::patch::Patch;
use crate::patch::stack::survey::{create_invalid_status, survey_stack};
use crate::report::patch_table::render_patch_table;
use crate::source::objects::Objects;

#[derive(Args)]
pub struct StatusCommand {
    /// A revision to apply the stack to; repeatable [default: those in cpatch.toml]
    #[arg(long = "rev", value_name = "REV")]
    revisions: Vec<String>,
    #[command(flatten)]
    origin: OriginOptions,
    #[command(flatten)]
    stack: PatchOptions,
}

impl StatusCommand {
    pub(super) fn execute(self, output: Output) -> Result<Exit> {
        let context = Context::open()?;
        let revisions =
            if self.revisions.is_empty() { &context.project.revisions } else { &self.revisions };
        if revisions.is_empty() {
            bail_with_code!(
                BadInput,
                "which revisions? Give --rev once for each, or list `revisions` in cpatch.toml"
            );
        }
        let arguments = self.stack.list_patches(&context.project);
        let mut stack = Vec::new();
        let mut invalid_patches = Vec::new();
        let results = Patch::load_each(&arguments, self.stack.get_fuzz(&context.project));
        for (index, result) in results.into_iter().enumerate() {
            match result {
                Ok(patch) => stack.push(patch),
                Err(invalid) => invalid_patches.push((index, invalid)),
            }
        }
        if stack.is_empty() && !invalid_patches.is_empty() {
            return Err(invalid_patches.swap_remove(0).1.error);
        }
        let database_path = context.objects.get_repository().path();
        let origin = self.origin.to_origin(&context.project);
        let trees = revisions
            .iter()
            .map(|rev| Ok(origin.resolve_revision(&context, rev)?.tree))
            .collect::<Result<Vec<_>>>()?;
        let apply_stack = |tree| {
            let mut statuses = survey_stack(&Objects::open(database_path)?, tree, &stack)?;
            for (index, invalid) in &invalid_patches {
                statuses.insert(*index, create_invalid_status(&invalid.name, &invalid.error));
            }
            anyhow::Ok(statuses)
        };
        let columns = std::thread::scope(|scope| {
            let threads: Vec<_> =
                trees.iter().map(|&tree| scope.spawn(move || apply_stack(tree))).collect();
            threads
                .into_iter()
                .map(|thread| thread.join().expect("a thread panicked"))
                .collect::<Result<Vec<_>>>()
        })?;

        let rows = revisions
            .iter()
            .zip(&columns)
            .map(|(rev, patches)| json!({ "rev": rev, "patches": patches }));
        output.print_result(
            &json!({ "revisions": Vec::from_iter(rows) }),
            escape_control_characters(&render_patch_table(revisions, &columns)),
        )?;
        let list_statuses = || columns.iter().flatten();
        Ok(if list_statuses().any(|status| status.is_invalid) {
            Exit::BadInput
        } else if list_statuses().any(|status| status.state == PatchState::Conflict) {
            Exit::Conflict
        } else {
            Exit::Success
        })
    }
}
