//! A test failure, parsed from Python's output.

use regex::regex;
use serde::{Deserialize, Serialize};

use super::text::get_last_lines;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum FailureKind {
    Exception,
    UnexpectedSuccess,
    Crash,
    Hang,
    Environment,
    Leak,
    /// A log or JUnit file reports a failure without its test case or traceback.
    Unreported,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    pub kind: FailureKind,
    /// The exception type, or a pseudo-type such as `Crash` if no exception was raised.
    pub exception: String,
    /// The function of the innermost stack frame.
    pub function: String,
    pub message: String,
    /// The subtest, fixture, hook or environment item. Empty if the case itself failed.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[serde(rename = "part")]
    pub component: String,
    /// Distinguishes failures that have the same `message`: the exceptions that directly caused
    /// this one, or the value of a changed environment item.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub detail: String,
    pub traceback: String,
}

/// The maximum number of log lines that a failure keeps in place of a traceback.
pub(super) const MAX_LOG_LINES: usize = 60;
const MAX_SUMMARY_CHARACTERS: usize = 160;
/// The `exception` of a failed doctest example.
pub const DOCTEST_EXCEPTION: &str = "DocTestFailure";
/// The `exception` of a report that names no exception type.
pub const UNTYPED_EXCEPTION: &str = "TestFailed";

impl Failure {
    pub fn new(kind: FailureKind, exception: &str, message: &str, traceback: &str) -> Self {
        Self {
            kind,
            exception: exception.to_owned(),
            function: String::new(),
            message: message.trim().to_owned(),
            component: String::new(),
            detail: String::new(),
            traceback: traceback.trim_end().to_owned(),
        }
    }

    /// Parses the traceback in `text`. A doctest report yields one failure per example, so that a
    /// known failure cannot hide a new one.
    pub fn parse(text: &str, component: &str) -> Vec<Self> {
        let mut failures = parse_doctest_failures(text);
        if failures.is_empty() {
            failures.push(parse_exception_chain(text));
        }
        failures
            .into_iter()
            .map(|failure| Self { component: component.to_owned(), ..failure })
            .collect()
    }

    pub fn create_unexpected_success() -> Self {
        Self::new(
            FailureKind::UnexpectedSuccess,
            "UnexpectedSuccess",
            "it is marked as an expected failure",
            "",
        )
    }

    /// Creates a crash or hang failure. `function` comes from the last faulthandler dump in `log`.
    pub fn from_crash_or_hang(kind: FailureKind, description: &str, log: &str) -> Self {
        let dump = log.rfind("Fatal Python error").map(|start| &log[start..]);
        // A failed C assertion is printed directly before the dump.
        let assertion = regex!(r"(?m)^.*\w: (\w+: Assertion .* failed)").captures_iter(log).last();
        let fatal_error =
            dump.and_then(|dump| dump.lines().next()?.strip_prefix("Fatal Python error: "));
        let cause = assertion
            .as_ref()
            .map(|matched| &matched[1])
            .or(fatal_error)
            .filter(|_| kind == FailureKind::Crash);
        let message =
            cause.map_or(description.to_owned(), |cause| format!("{cause} ({description})"));
        let stack =
            dump.map(|dump| dump.split_once("Current thread").map_or(dump, |(_, stack)| stack));
        let frame = stack.and_then(|stack| regex!(r"(?m)^  File .* in (.+)$").captures(stack));
        let excerpt = match dump {
            Some(dump) => dump.lines().take(MAX_LOG_LINES).collect::<Vec<_>>().join("\n"),
            None => get_last_lines(log, MAX_LOG_LINES),
        };
        let exception = if kind == FailureKind::Hang { "Hang" } else { "Crash" };
        let function = frame.map_or(String::new(), |frame| frame[1].to_owned());
        Self { function, ..Self::new(kind, exception, &message, &excerpt) }
    }

    /// Parses the module-level failures that regrtest itself reports in `log`.
    pub fn parse_regrtest_failures(log: &str) -> Vec<Self> {
        let leaks = regex!(r"(?m)^\S+ leaked \[.*\] (.*, sum=-?\d+)$").captures_iter(log);
        let mut failures: Vec<_> =
            leaks.map(|leak| Self::new(FailureKind::Leak, "Leak", &leak[1], &leak[0])).collect();
        if let Some(matched) = regex!(r"(?m)^test \S+ (?:crashed|failed) -- ").find_iter(log).last()
        {
            // The import errors precede this exception, which only summarizes them.
            let is_load_error =
                log[matched.end()..].contains("Exception: errors while loading tests");
            let report =
                if is_load_error { &log[..matched.start()] } else { &log[matched.end()..] };
            let report_end =
                regex!(r"(?m)^(\d+:\d\d:\d\d |\S+ failed( \(.*\))?( in .*)?$|== Tests result)");
            let start = report.find("Traceback (most").filter(|_| is_load_error).unwrap_or(0);
            let report = &report[start..];
            failures.extend(Self::parse(
                &report[..report_end.find(report).map_or(report.len(), |m| m.start())],
                "",
            ));
        }
        failures
    }

    /// Whether this is a leak that `baseline` has too. Counts vary between repetitions, so a leak
    /// has grown only if each repetition leaks more than any of the baseline.
    pub fn is_leak_covered_by(&self, baseline: &Self) -> bool {
        let (Some((unit, counts)), Some((baseline_unit, baseline_counts))) =
            (self.parse_leak(), baseline.parse_leak())
        else {
            return false;
        };
        unit == baseline_unit && counts.iter().min() <= baseline_counts.iter().max()
    }

    /// Returns what leaked, such as `references`, and how much in each repetition.
    fn parse_leak(&self) -> Option<(&str, Vec<i64>)> {
        let text = (self.kind == FailureKind::Leak).then_some(&self.traceback)?;
        let (_, [counts, unit]) = regex!(r"leaked \[(.+)\] (.*), sum=").captures(text)?.extract();
        Some((unit, counts.split(", ").map(|count| count.parse().ok()).collect::<Option<_>>()?))
    }

    /// Formats the failure as `Type: first line of the message`.
    pub fn format_summary(&self) -> String {
        let mut lines = self.message.lines().map(str::trim);
        let line: String =
            lines.next().unwrap_or_default().chars().take(MAX_SUMMARY_CHARACTERS).collect();
        let mut summary = self.exception.clone();
        if !line.is_empty() {
            summary += &format!(": {line}");
        }
        if let Some(cause) =
            self.detail.lines().next().filter(|_| self.kind == FailureKind::Exception)
        {
            summary += &format!(
                " (from {})",
                String::from_iter(cause.chars().take(MAX_SUMMARY_CHARACTERS))
            );
        }
        summary
    }
}

fn parse_doctest_failures(text: &str) -> Vec<Failure> {
    let header =
        regex!(r#"(?m)^(?:[-*]{70}\n)?(File ".*", line \S+|Line \d+), in (.+)\nFailed example:\n"#);
    let headers: Vec<_> = header.captures_iter(text).collect();
    let ends = headers.iter().skip(1).map(|next| next.get_match().start()).chain([text.len()]);
    let create_failure = |(header, end): (&regex::Captures, usize)| {
        let header_end = header.get_match().end();
        let location = header.get(1).expect("group 1 is not optional");
        let failure = Failure::new(
            FailureKind::Exception,
            DOCTEST_EXCEPTION,
            &text[header_end..end],
            &text[location.start()..end],
        );
        Failure { function: header[2].to_owned(), ..failure }
    };
    headers.iter().zip(ends).map(create_failure).collect()
}

/// Parses the last exception of a chain. Its `raise ... from` causes become `detail`.
fn parse_exception_chain(text: &str) -> Failure {
    let separator = regex!(r"(?m)^The above exception was the direct.*\n\n");
    let mut causes: Vec<_> = separator.split(text).collect();
    causes.pop();
    let describe_cause = |cause: &str| {
        // A traceback from another process is quoted in the message of a placeholder exception.
        let start =
            cause.rfind("\nTraceback (most recent call last):").map_or(0, |index| index + 1);
        let cause = parse_exception(cause[start..].trim_end().trim_end_matches('"'));
        format!("{}: {}", cause.exception, cause.message)
    };
    let detail = Vec::from_iter(causes.into_iter().map(describe_cause)).join("\n");
    Failure { detail, ..parse_exception(text) }
}

fn parse_exception(text: &str) -> Failure {
    let chain_separator =
        regex!(r"(?m)^(During handling of the above|The above exception was the direct).*\n\n");
    let mut rest = chain_separator.split(text).last().unwrap_or(text);
    let mut function = "";
    if rest.starts_with("Traceback (most recent call last):") {
        rest = rest.split_once('\n').map_or("", |(_, frames)| frames);
        while rest.starts_with(' ') {
            let (line, remainder) = rest.split_once('\n').unwrap_or((rest, ""));
            if line.starts_with("  File \"") {
                function = line.rsplit_once(", in ").map_or(function, |(_, name)| name);
            }
            rest = remainder;
        }
    }
    // unittest appends captured output to the message. It is not part of the exception.
    let rest = regex!(r"\n\nStd(out|err):\n").split(rest).next().unwrap_or(rest);
    let (exception, message) = match regex!(r"(?s)^([\w.<>]+)(?:: ?(.*)|\n.*|)$").captures(rest) {
        Some(matched) => {
            (matched.get(1).map_or("", |m| m.as_str()), matched.get(2).map_or("", |m| m.as_str()))
        }
        None => (UNTYPED_EXCEPTION, rest),
    };
    Failure {
        function: function.to_owned(),
        ..Failure::new(FailureKind::Exception, exception, message, text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn direct_cause_distinguishes_failures_with_equal_messages() {
        let parse = |error: &str| {
            let text = format!(
                "_RemoteTraceback: \n\"\"\"\nTraceback (most recent call last):\n  \
                 File \"a.py\", line 1, in test_a\n    check()\n{error}\n\"\"\"\n\n\
                 The above exception was the direct cause of the following exception:\n\n\
                 AssertionError: test failed in the subprocess\n"
            );
            Failure::parse(&text, "").remove(0)
        };
        assert_eq!(parse("KeyError: 1").message, "test failed in the subprocess");
        assert_eq!(parse("KeyError: 1").detail, "KeyError: 1");
        assert_eq!(parse("AssertionError: 1 != 2").detail, "AssertionError: 1 != 2");
    }
}
