//! `cpatch known`.

use std::path::PathBuf;

use anyhow::Result;
use clap::Subcommand;
use serde_json::json;

use super::Output;
use crate::bail_with_code;
use crate::jobs::context::Context;
use crate::jobs::known::record_failures;
use crate::model::error::Exit;

#[derive(Subcommand)]
pub enum KnownCommand {
    /// Add the regressions and unknown failures of this project's last run to a list
    Record {
        /// The list, which is created if it does not exist [default: the first in cpatch.toml]
        file: Option<PathBuf>,
        /// Why these failures are acceptable
        #[arg(long)]
        reason: String,
        /// A link to more information
        #[arg(long, value_name = "URL")]
        link: Option<String>,
    },
}

impl KnownCommand {
    pub(super) fn execute(self, output: Output) -> Result<Exit> {
        let Self::Record { file, reason, link } = self;
        let context = Context::open()?;
        let Some(file) = file.or(context.project.known.first().cloned()) else {
            bail_with_code!(BadInput, "which list? Name a file, or set `known` in cpatch.toml");
        };
        let file = std::path::absolute(&file)?;
        let entry_count = record_failures(&context.store, &file, &reason, link.as_deref())?;
        output.print_result(
            &json!({ "file": file, "added": entry_count }),
            format!("entries added to {}: {entry_count}\n", file.display()),
        )?;
        Ok(Exit::Success)
    }
}
