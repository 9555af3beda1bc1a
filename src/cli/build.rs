//! `cpatch build` and `cpatch run`.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context as _, Result};
use clap::Args;
use regex::regex;

use super::Output;
use super::options::BuildOptions;
use crate::bail_with_code;
use crate::jobs::context::Context;
use crate::jobs::session::PatchedRevision;
use crate::model::error::Exit;
use crate::model::target::Profile;
use crate::sys::platform;
use crate::sys::process::supervisor::{EMULATE_SUBCOMMAND, EMULATOR_VARIABLE};

#[derive(Args)]
pub struct BuildCommand {
    #[command(flatten)]
    options: BuildOptions,
    /// Also install into this directory
    #[arg(long, value_name = "DIR")]
    prefix: Option<PathBuf>,
}

impl BuildCommand {
    pub(super) fn execute(mut self, output: Output) -> Result<Exit> {
        let context = Context::open()?;
        let prefix = self.prefix.map(std::path::absolute).transpose()?;
        if let Some(prefix) = &prefix {
            if !regex!(r"^[\w/.+@=,~-]+$").is_match(&prefix.to_string_lossy()) {
                bail_with_code!(
                    BadInput,
                    "CPython's Makefile cannot install into {}, which has a space or a special \
                     character in it. Choose a --prefix without them",
                    prefix.display()
                );
            }
            self.options.compile.configure_args.push(format!("--prefix={}", prefix.display()));
        }
        let mut revision = prepare_revision(&context, &self.options)?;
        revision.builder.enables_probes &= prefix.is_none();
        let (build, mut facts) = revision.build()?;
        if let Some(prefix) = prefix {
            revision.builder.install(&build, &prefix)?;
            facts.python =
                prefix.join(format!("bin/python{}", revision.source.version.get_branch()));
        }
        output.print_result(&facts, format!("{}\n", facts.python.display()))?;
        Ok(Exit::Success)
    }
}

#[derive(Args)]
pub struct RunCommand {
    #[command(flatten)]
    options: BuildOptions,
    /// The interpreter's arguments
    #[arg(last = true)]
    args: Vec<OsString>,
}

impl RunCommand {
    pub(super) fn execute(self) -> Result<Exit> {
        let context = Context::open()?;
        let revision = prepare_revision(&context, &self.options)?;
        let (build, _) = revision.build()?;
        build.cache_entry.keep_lock_across_exec()?;
        let mut python = Command::new(&build.python);
        if let Some(emulator) = &build.record.inputs.config.emulator {
            python = Command::new(platform::get_current_executable()?);
            python
                .args([EMULATE_SUBCOMMAND, "--"])
                .arg(&build.python)
                .env(EMULATOR_VARIABLE, emulator);
        }
        // Either variable would make the interpreter load another build's library or bytecode.
        let error = python
            .args(self.args)
            .env_remove("PYTHONHOME")
            .env_remove("PYTHONPYCACHEPREFIX")
            .exec();
        Err(error).with_context(|| format!("cannot run {}", build.python.display()))
    }
}

fn prepare_revision<'a>(
    context: &'a Context,
    options: &BuildOptions,
) -> Result<PatchedRevision<'a>> {
    let request = options.to_request(&context.project, Profile::Optimized)?;
    let mut revision = request.prepare_revision(context)?;
    revision.builder.requires_isolation = false;
    Ok(revision)
}
