//! The command line. Each command parses its options, runs a job and prints the result.

mod bisect;
mod build;
mod cache;
mod check;
mod doctor;
mod init;
mod known;
mod matrix;
mod measure;
mod options;
mod patch;
mod report;
mod terminal;
mod test;
#[cfg(test)]
mod tests;
mod triage;

use std::io::{ErrorKind, Write};

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};
use serde::Serialize;

use crate::model::credentials::redact_credentials;
use crate::model::error::Exit;
use crate::model::event;
use crate::model::patch_status::PatchConflict;
use crate::sys::process;
use crate::sys::process::supervisor;

const EXAMPLES: &str = "\
Examples:
  cpatch check                                    in a CPython checkout, before a pull request
  cpatch build --rev 3.9.2                        both built-in patches, with PGO
  cpatch test --rev 3.13.5 --patch fix.diff       what did fix.diff break?
  cpatch test --rev main --repo ~/cpython --patch fix.diff --profile debug test_os
  cpatch measure --rev 3.9.2 --patch docstring-dedent     did it pay?
  cpatch matrix --all --html report.html
  cpatch triage ci.log --baseline main.log

Exit codes: 0 nothing wrong, 1 a regression, 2 bad input, 3 a patch does not apply,
4 the build failed, 5 no verdict, 130 interrupted";

/// Patch, build and test CPython, and learn exactly what the patch broke.
#[derive(Parser)]
#[command(name = "cpatch", version, after_help = EXAMPLES)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Print one JSON document on stdout
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Check out, patch and build; print the interpreter's path
    Build(build::BuildCommand),
    /// Build, then run the interpreter
    Run(build::RunCommand),
    /// Build, run the regression tests, and report what the patches broke
    Test(test::TestCommand),
    /// Check a CPython checkout before opening a pull request
    Check(check::CheckCommand),
    /// Compare size, memory and speed with and without the patches
    Measure(measure::MeasureCommand),
    /// Print a matrix of revisions, patches and architectures for GitHub Actions, or run its cells
    Matrix(matrix::MatrixCommand),
    /// Merge saved runs, and render them as text, Markdown, JUnit XML or HTML
    Report(report::ReportCommand),
    /// Triage regrtest logs or JUnit files that were produced elsewhere
    Triage(triage::TriageCommand),
    /// Find the patch of a stack, or the commit, at which a result changes
    Bisect(bisect::BisectCommand),
    /// Create and maintain patches
    #[command(subcommand)]
    Patch(patch::PatchCommand),
    /// Maintain a known-failure list
    #[command(subcommand)]
    Known(known::KnownCommand),
    /// Write a cpatch.toml and a GitHub workflow for the patches in this directory
    Init(init::InitCommand),
    /// List, explain and prune the store
    Cache(cache::CacheCommand),
    /// List the tools and libraries that this machine lacks, and how to install them
    Doctor,
    /// Print completions for a shell
    Completions { shell: clap_complete::Shell },
    /// Print the manual page
    Man,
    #[command(name = supervisor::EMULATE_SUBCOMMAND, hide = true)]
    Emulate {
        #[arg(last = true, required = true)]
        command: Vec<std::ffi::OsString>,
    },
    #[command(name = supervisor::SUBCOMMAND, hide = true)]
    Supervise(supervisor::Arguments),
}

/// Prints a command's result on stdout, as text or as JSON.
#[derive(Clone, Copy)]
struct Output {
    json: bool,
}

impl Output {
    fn print_result(self, document: &impl Serialize, text: impl AsRef<[u8]>) -> Result<()> {
        let json = self
            .json
            .then(|| serde_json::to_string_pretty(document))
            .transpose()?
            .map(|json| json + "\n");
        match std::io::stdout().write_all(json.as_ref().map_or(text.as_ref(), String::as_bytes)) {
            // The reader closed the pipe. The exit code must still report the verdict.
            Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
            other => Ok(other?),
        }
    }
}

/// Returns the exit code.
pub fn main() -> i32 {
    let Cli { command, json } = Cli::parse();
    let output = Output { json };
    event::install_sink(terminal::Terminal::default());
    let retry_after_repair = |error: anyhow::Error| {
        if !error.is::<git2::Error>() || !crate::source::discard_if_damaged().unwrap_or(false) {
            return Err(error);
        }
        event::emit_status("the store's sources were damaged, and are fetched again");
        dispatch_command(Cli::parse().command, output)
    };
    dispatch_command(command, output).or_else(retry_after_repair).unwrap_or_else(|error| {
        let error = process::check_interrupt().err().unwrap_or(error);
        let exit_code = Exit::from_error(&error) as i32;
        let message = redact_credentials(&format!("{error:#}"));
        event::emit_status(format!("cpatch: {message}"));
        let patches = error.downcast_ref::<PatchConflict>().map(|conflict| &conflict.0);
        _ = output.print_result(
            &serde_json::json!({ "error": message, "exit_code": exit_code, "patches": patches }),
            "",
        );
        exit_code
    })
}

fn dispatch_command(command: Command, output: Output) -> Result<i32> {
    if !matches!(command, Command::Supervise(_) | Command::Emulate { .. }) {
        process::install_interrupt_handler()?;
        crate::source::ignore_git_configuration()?;
    }
    let result = match command {
        Command::Supervise(arguments) => return supervisor::supervise_command(&arguments),
        Command::Emulate { command } => return supervisor::exec_emulated(&command),
        Command::Matrix(command) => return command.execute(output),
        Command::Report(command) => return command.execute(output),
        Command::Measure(command) => command.execute(output),
        Command::Doctor => doctor::execute(output),
        Command::Completions { shell } => print_generated_text(output, |text| {
            clap_complete::generate(shell, &mut Cli::command(), "cpatch", text);
            Ok(())
        }),
        Command::Man => print_generated_text(output, render_manual),
        Command::Build(command) => command.execute(output),
        Command::Run(command) => command.execute(),
        Command::Test(command) => command.execute(output),
        Command::Check(command) => command.execute(output),
        Command::Triage(command) => command.execute(output),
        Command::Bisect(command) => command.execute(output),
        Command::Patch(command) => command.execute(output),
        Command::Known(command) => command.execute(output),
        Command::Init(command) => command.execute(output),
        Command::Cache(command) => command.execute(output),
    };
    Ok(result? as i32)
}

fn print_generated_text(
    output: Output,
    generate: impl FnOnce(&mut Vec<u8>) -> std::io::Result<()>,
) -> Result<Exit> {
    let mut text = Vec::new();
    generate(&mut text)?;
    output.print_result(&String::from_utf8_lossy(&text), &text).map(|()| Exit::Success)
}

/// Renders the manual page, with one section for the options of each subcommand.
fn render_manual(page: &mut Vec<u8>) -> std::io::Result<()> {
    let mut cli = Cli::command().disable_help_subcommand(true);
    cli.build();
    clap_mangen::Man::new(cli.clone()).render(page)?;
    let mut pending: Vec<_> =
        cli.get_subcommands().filter(|command| !command.is_hide_set()).collect();
    while !pending.is_empty() {
        let command = pending.remove(0);
        pending.splice(..0, command.get_subcommands());
        let mut section = Vec::new();
        clap_mangen::Man::new(command.clone()).render_options_section(&mut section)?;
        let title =
            format!(".SH \"{}\"", command.get_bin_name().unwrap_or_default().to_uppercase());
        page.extend(String::from_utf8_lossy(&section).replace(".SH OPTIONS", &title).bytes());
    }
    Ok(())
}
