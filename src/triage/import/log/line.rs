//! Classifies the lines that regrtest's main process prints.

use regex::regex;

use crate::model::test_id::normalize_module_name;
use crate::triage::import::{CaseCounts, parse_count};

/// The status that regrtest reports for a module, in order of increasing severity.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum ModuleStatus {
    #[default]
    Unfinished,
    Passed,
    Skipped,
    /// Old regrtest reports this even if the cause is a failing fixture.
    NoTestsRun,
    Omitted,
    EnvironmentChanged,
    Failed,
    Crashed,
    TimedOut,
}

impl ModuleStatus {
    pub fn parse(text: &str) -> Option<Self> {
        let prefixes: [(&[&str], _); _] = [
            (&["passed"], Self::Passed),
            (&["run no", "ran no"], Self::NoTestsRun),
            (&["skipped"], Self::Skipped),
            (&["omitted", "interrupted"], Self::Omitted),
            (&["failed (env changed", "altered", "env changed"], Self::EnvironmentChanged),
            (&["failed"], Self::Failed),
            (&["crashed", "worker", "process crashed"], Self::Crashed),
            (&["timed out"], Self::TimedOut),
        ];
        let has_prefix = |prefixes: &[&str]| prefixes.iter().any(|prefix| text.starts_with(prefix));
        prefixes.into_iter().find(|(prefixes, _)| has_prefix(prefixes)).map(|(_, status)| status)
    }
}

/// A line such as `[ 12/400/1] test_os failed (2 errors)`.
pub struct Progress<'a> {
    pub index: usize,
    /// With `--forever` this is the number of failures, or `None` before the first.
    pub module_count: Option<usize>,
    pub module: String,
    /// Empty if a serial run starts the module.
    pub status_text: &'a str,
    /// The previous module of a serial run, with its status.
    pub previous_text: &'a str,
}

pub enum Line<'a> {
    Version(&'a str),
    Platform(&'a str),
    RandomSeed,
    /// `Run 5 tests in parallel`.
    Start,
    Progress(Progress<'a>),
    /// `Re-running test_os in verbose mode`. The line that announces all reruns has no module.
    Rerun(Option<String>),
    SummaryHeader,
    /// `2 tests failed:`, which the names of the modules follow.
    Listing {
        count: usize,
        status: ModuleStatus,
    },
    /// `398 tests OK.`
    PassedCount,
    CaseTotals(CaseCounts),
    /// `Total test files:`. `failed_count` includes environment changes.
    ModuleTotals {
        failed_count: usize,
        skipped_count: usize,
    },
    FinalResult(&'a str),
    Other,
}

impl<'a> Line<'a> {
    pub fn parse(line: &'a str) -> Self {
        if let Some(progress) = line.contains("] ").then(|| parse_progress(line)).flatten() {
            return Self::Progress(progress);
        }
        if !matches!(line.as_bytes().first(), Some(b'0'..=b'9' | b'=' | b'A' | b'R' | b'T' | b'U'))
        {
            return Self::Other;
        }
        let log_header = regex!(r"^(?:\d+:\d\d:\d\d )?(?:load avg: [\d.]+ )?(?:mem: [\d.]+ \w+ )?");
        let line = &line[log_header.find(line).map_or(0, |header| header.end())..];
        let get_group = |pattern: &regex::Regex| Some(pattern.captures(line)?.get(1)?.as_str());
        if let Some(version) = get_group(regex!(r"^== CPython (\d\S*)")) {
            Self::Version(version)
        } else if line.starts_with("== Tests result") {
            Self::SummaryHeader
        } else if let Some(arch) = get_group(regex!(r"^== \S*-(x86_64|aarch64|arm64)\b")) {
            Self::Platform(arch)
        } else if regex!(r"^Using random seed:? \S+$").is_match(line) {
            Self::RandomSeed
        } else if regex!(r"^Run (\d+ )?tests? (sequentially|in parallel)").is_match(line) {
            Self::Start
        } else if let Some(name) =
            get_group(regex!(r"^Re-running (?:test ')?([\w.]+).* in verbose mode"))
        {
            Self::Rerun(name.starts_with("test").then(|| normalize_module_name(name)))
        } else if let Some(captures) = regex!(r"^(\d+) tests? (.*):$").captures(line)
            && let Some(status) = ModuleStatus::parse(&captures[2])
        {
            Self::Listing { count: parse_count(&captures[1]), status }
        } else if regex!(r"^(All )?\d+ tests? OK\.$").is_match(line) {
            Self::PassedCount
        } else if line.starts_with("Total tests: ") {
            Self::CaseTotals(CaseCounts {
                run: sum_fields(line, &["run"]),
                skipped: sum_fields(line, &["skipped"]),
            })
        } else if line.starts_with("Total test files: ") {
            Self::ModuleTotals {
                failed_count: sum_fields(line, &["failed", "env_changed"]),
                skipped_count: sum_fields(line, &["skipped", "resource_denied", "run_no_tests"]),
            }
        } else {
            let final_result = regex!(
                r"^(?:Tests result|Result): ((?:SUCCESS|FAILURE|ENV CH|NO TEST|INTERRUPTED|WORKER BUG).*)"
            );
            get_group(final_result).map_or(Self::Other, Self::FinalResult)
        }
    }
}

fn parse_progress(line: &str) -> Option<Progress<'_>> {
    // Output without a final newline can precede the line, which only its timestamp then identifies.
    let pattern = regex!(
        r"(?:^|\d:\d\d:\d\d )(?:load avg: [\d.]+ )?(?:mem: [\d.]+ \w+ )?\[ *(\d+)(?:/(\d+))?(?:/\d+)?\] ([\w.]+)(.*)$"
    );
    let captures = pattern.captures(line)?;
    let is_at_start = regex!(r"^\d*$").is_match(&line[..captures.get_match().start()]);
    let has_timestamp = captures[0].as_bytes()[0].is_ascii_digit();
    let module = normalize_module_name(&captures[3]);
    if !(module.starts_with("test") || (has_timestamp && is_at_start)) {
        return None;
    }
    let rest = captures.get(4)?.as_str();
    let (status_text, previous_text) = rest.split_once(" -- ").unwrap_or((rest, ""));
    Some(Progress {
        index: parse_count(&captures[1]),
        module_count: captures.get(2).map(|count| parse_count(count.as_str())),
        module,
        status_text: status_text.trim(),
        previous_text: if previous_text.starts_with("running") { "" } else { previous_text },
    })
}

/// Returns the sum of the `name=1,234` fields of `line` that have one of `names`.
pub fn sum_fields(line: &str, names: &[&str]) -> usize {
    regex!(r"((?:expected |unexpected )?\w+)=(\d+(?:,\d{3})*)")
        .captures_iter(line)
        .filter(|field| names.contains(&&field[1]))
        .map(|field| parse_count(&field[2].replace(',', "")))
        .sum()
}
