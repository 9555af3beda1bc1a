//! `cpatch cache`.

use anyhow::Result;
use clap::{Args, Subcommand};
use serde_json::json;

use super::Output;
use super::options::BuildOptions;
use crate::bail_with_code;
use crate::build::{Record, Role};
use crate::jobs::context::Context;
use crate::model::error::Exit;
use crate::model::target::Profile;
use crate::model::test_id::{is_in_package, normalize_module_name};
use crate::model::text::escape_control_characters;
use crate::store::{Store, runs};

const BYTES_PER_MEGABYTE: u64 = 1_000_000;

#[derive(Args)]
pub struct CacheCommand {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(Subcommand)]
enum Action {
    /// Show the builds, least recently used first (the default)
    List,
    /// Remove builds that are not in use, least recently used first
    Prune {
        /// Stop once the rest fit in this many gigabytes
        #[arg(long = "keep", value_name = "GB", default_value_t = 0.0)]
        keep_gigabytes: f64,
    },
    /// Explain why a build is not in the store, without building it
    Explain(Box<BuildOptions>),
    /// Explain why modules ran in the last `cpatch test`, instead of being reused
    Why {
        /// [default: all that ran]
        #[arg(value_name = "TEST")]
        modules: Vec<String>,
    },
}

impl CacheCommand {
    pub(super) fn execute(self, output: Output) -> Result<Exit> {
        let store = Store::open()?;
        match self.action.unwrap_or(Action::List) {
            Action::List => list_builds(&store, output),
            Action::Prune { keep_gigabytes } => {
                let removed = store.evict_builds((keep_gigabytes * 1e9) as u64)?;
                let bytes: u64 = removed.iter().map(|entry| entry.bytes).sum();
                let text = format!(
                    "builds removed: {}, {} MB\n",
                    removed.len(),
                    bytes / BYTES_PER_MEGABYTE
                );
                output.print_result(&json!({ "removed": removed.len(), "bytes": bytes }), text)
            }
            Action::Explain(options) => explain_build(&options, output),
            Action::Why { modules } => explain_module_runs(&store, &modules, output),
        }?;
        Ok(Exit::Success)
    }
}

fn list_builds(store: &Store, output: Output) -> Result<()> {
    let mut rows = Vec::new();
    let mut text = String::new();
    let mut total_bytes = 0;
    for summary in store.list_builds() {
        let entry = store.open_build_entry(&summary.key)?;
        let record = entry.load_record::<Record>();
        let description = record.as_ref().map_or("unfinished".to_owned(), describe_build);
        text += &format!(
            "{} {:>5} MB  {}\n",
            summary.key,
            summary.bytes / BYTES_PER_MEGABYTE,
            description.trim_end()
        );
        rows.push(json!({ "folder": entry.directory, "bytes": summary.bytes, "inputs": record.map(|record| record.inputs) }));
        total_bytes += summary.bytes;
    }
    text += &format!(
        "{} MB of {} MB in {}\n",
        total_bytes / BYTES_PER_MEGABYTE,
        Store::get_size_limit()? / BYTES_PER_MEGABYTE,
        store.get_builds_directory().display()
    );
    output.print_result(&json!({ "builds": rows }), text)
}

fn describe_build(Record { version, inputs, .. }: &Record) -> String {
    let config = &inputs.config;
    let kind =
        if inputs.role == Role::Instrumented { "instrumented" } else { config.profile.as_str() };
    let options = if config.emulator.is_some() {
        "(emulated)".to_owned()
    } else {
        config.configure_args.join(" ")
    };
    format!("{version} {kind} {} {options}", config.get_compiler_name())
}

fn explain_build(options: &BuildOptions, output: Output) -> Result<()> {
    let context = Context::open()?;
    let request = options.to_request(&context.project, Profile::Optimized)?;
    let revision = request.prepare_revision(&context)?;
    let reasons = revision.builder.explain_cache_miss(&revision.source, &revision.patched)?;
    let text = if reasons.is_empty() {
        "this build is in the store\n".to_owned()
    } else {
        format!("this build is not in the store:\n  {}\n", reasons.join("\n  "))
    };
    output.print_result(
        &json!({ "stored": reasons.is_empty(), "reasons": reasons }),
        escape_control_characters(&text),
    )
}

fn explain_module_runs(store: &Store, modules: &[String], output: Output) -> Result<()> {
    let Some(run) = runs::find_latest_run(store, |run| run.build.is_some())? else {
        bail_with_code!(BadInput, "no `cpatch test` has finished yet");
    };
    let mut reasons = run.cache_miss_reasons;
    let names: Vec<_> = modules.iter().map(|name| normalize_module_name(name)).collect();
    reasons.retain(|module, _| {
        names.is_empty() || names.iter().any(|name| is_in_package(module, name))
    });
    let mut text: String =
        reasons.iter().map(|(module, reason)| format!("{module} ran because {reason}\n")).collect();
    for name in
        names.iter().filter(|name| !reasons.keys().any(|module| is_in_package(module, name)))
    {
        text += &format!("{name} did not run: it was reused, or not selected\n");
    }
    output.print_result(&json!({ "ran_because": reasons }), text)
}
