//! Parses a regrtest log of any version, serial or parallel, as captured from a terminal or a build
//! system. This module splits the log into runs.

mod cases;
mod execution;
mod line;
mod prefix;
mod run;
mod section;

use std::borrow::Cow;
use std::io::{BufRead, ErrorKind, Read};

use anyhow::{Result, ensure};
use clap::ValueEnum;

use self::line::Line;
use self::prefix::{LinePrefix, strip_control_sequences};
use self::run::RunParser;
use super::ImportedResults;
use crate::model::target::Arch;

/// A longer line is split into several.
const MAX_LINE_BYTES: u64 = 1 << 20;

pub fn parse(mut text: impl BufRead) -> Result<ImportedResults> {
    let mut parser = LogParser::default();
    let mut line = Vec::new();
    loop {
        line.clear();
        match text.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line) {
            Ok(0) => break,
            // A truncated compressed stream is treated as a truncated log.
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => break,
            result => _ = result?,
        }
        // Validation alone is much faster than the lossy conversion.
        let text = str::from_utf8(&line).map_or_else(|_| String::from_utf8_lossy(&line), Cow::from);
        for line in text.trim_end().split('\r') {
            parser.parse_line(&strip_control_sequences(line));
        }
    }
    parser.finish_run();
    ensure!(
        parser.results.has_log(),
        "it is neither a regrtest log nor a JUnit file: it has no progress line and no result line"
    );
    Ok(parser.results)
}

#[derive(Default)]
struct LogParser {
    results: ImportedResults,
    prefix: LinePrefix,
    run: RunParser,
    /// Whether the lines belong to a run that test_regrtest started and printed.
    is_in_nested_run: bool,
}

impl LogParser {
    fn parse_line(&mut self, text: &str) {
        if !self.run.is_in_progress() {
            self.prefix.learn_from(text);
        }
        let text = self.prefix.strip_from(text).trim_end();
        let line = Line::parse(text);
        if self.run.is_in_module("test_regrtest") && self.track_nested_run(&line, text) {
            if let Some(execution) = self.run.get_current_execution() {
                execution.append_output(text);
            }
            return;
        }
        if self.run.is_ended_by(&line) {
            self.finish_run();
        }
        match line {
            Line::Version(version) => {
                self.results.version = self.results.version.or(version.parse().ok());
            }
            Line::Platform(arch) => self.results.arch = Arch::from_str(arch, false).ok(),
            _ => self.run.parse_line(line, text),
        }
    }

    /// Updates `is_in_nested_run`, and returns whether `line` belongs to such a run.
    fn track_nested_run(&mut self, line: &Line, text: &str) -> bool {
        match line {
            Line::Version(_) | Line::RandomSeed | Line::Start => self.is_in_nested_run = true,
            Line::Progress(progress) => {
                self.is_in_nested_run = progress.module.contains("test_regrtest_");
            }
            Line::FinalResult(_) => return std::mem::take(&mut self.is_in_nested_run),
            _ => self.is_in_nested_run &= !text.contains("(test.test_regrtest."),
        }
        self.is_in_nested_run
    }

    fn finish_run(&mut self) {
        let run = std::mem::take(&mut self.run);
        if !run.is_empty() {
            self.results.append_run(run.finish());
        }
    }
}
