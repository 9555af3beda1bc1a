//! Failure signatures, which decide whether two failures are the same.

use std::sync::LazyLock;

use regex::Regex;

use super::failure::Failure;
use super::outcome::Outcome;

/// Patterns for values that vary between runs and builds, each with its placeholder. The first
/// matches paths.
static MASKS: LazyLock<Vec<(Regex, &str)>> = LazyLock::new(|| {
    [
        (r#"(^|[\s'"(\[=:,])/[^\s'"/:,()\]]+/[^\s'":,()\]]*"#, "$1<path>"),
        (
            r"(@test|cpatch|test_python(?:_worker)?|pymp|psm)[-_][\w-]+|\btmp[a-z0-9_]{8}\b",
            "<temporary>",
        ),
        (r"\b(line |\.(?:py|c|h):|<path>:)\d+", "$1<line>"),
        (r"\b0x[0-9a-fA-F]{5,}\b", "<address>"),
        (
            r#"(?i)((?:127\.0\.0\.1|0\.0\.0\.0|localhost|::1?)['"\]]?(?::|, ?)|\bport[ =:]+)\d+"#,
            "$1<port>",
        ),
        (
            r"(?i)\b(pid[ =:]*|process |fd=|Thread-|Process-|Task-|started |stopped |daemon )\d+",
            "$1<id>",
        ),
        (r"\b\d+(?:\.\d+)?(?:e-?\d+)? ?(?:ms|us|s|secs?|seconds?)\b", "<time>"),
        // A measured duration has many decimal digits, whereas the limit that it is compared with
        // has few.
        (r"\d+\.\d{5,}(?:e-?\d+)?( not (?:less|greater) than)", "<time>$1"),
        (r"( not (?:less|greater) than (?:or equal to )?)\d+\.\d{5,}(?:e-?\d+)?", "$1<time>"),
    ]
    .into_iter()
    .map(|(pattern, placeholder)| (Regex::new(pattern).expect("a valid pattern"), placeholder))
    .collect()
});

pub fn mask_volatile_values(text: &str) -> String {
    MASKS.iter().fold(text.to_owned(), |text, (pattern, placeholder)| {
        pattern.replace_all(&text, *placeholder).into_owned()
    })
}

pub fn mask_paths(text: &str) -> String {
    MASKS[0].0.replace_all(text, MASKS[0].1).into_owned()
}

/// Returns the masked `message`, followed by the masked `detail` if there is one.
pub fn mask_message(failure: &Failure) -> String {
    mask_volatile_values(format!("{}\n{}", failure.message, failure.detail).trim_end())
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Signature {
    exception: String,
    function: String,
    /// A second failing subtest is a new failure, even if its message equals that of the first.
    component: String,
    message: String,
}

impl Signature {
    pub fn from_failure(failure: &Failure) -> Self {
        Self {
            exception: failure.exception.clone(),
            function: failure.function.clone(),
            component: mask_volatile_values(&failure.component),
            message: mask_message(failure),
        }
    }

    pub fn without_message(self) -> Self {
        Self { message: String::new(), ..self }
    }
}

/// Returns the key by which findings are grouped for retries and reports. It omits the function,
/// because one broken import fails in every function that uses it.
pub fn compute_group_key(module: &str, outcome: &Outcome) -> String {
    match outcome {
        Outcome::Failed(failures) => failures
            .first()
            .map_or(String::new(), |first| format!("{}: {}", first.exception, mask_message(first))),
        Outcome::Skipped { reason, .. } => format!("skipped: {}", mask_volatile_values(reason)),
        Outcome::ExpectedFailure => format!("expected failure in {module}"),
        Outcome::Passed => format!("passes in {module}"),
        _ => format!("vanished from {module}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn volatile_values_are_masked() {
        for (left, right) in [
            ("No such file: '/tmp/a/x.py'", "No such file: '/var/b/y.py'"),
            ("<object at 0x7f3a10> is not None", "<object at 0x55e9c0de> is not None"),
            ("cannot reach ('127.0.0.1', 41873)", "cannot reach ('127.0.0.1', 35001)"),
            ("https://localhost:4431/x", "https://localhost:50000/x"),
            ("took 1.52 s", "took 0.3 s"),
            ("0.3120551109 not less than 0.25", "1.0020001 not less than 0.25"),
            ("bad record (_ssl.c:1123), line 7", "bad record (_ssl.c:1130), line 9"),
            ("'@test_412_tmpæ' exists", "'@test_97_tmpæ' exists"),
        ] {
            assert_eq!(mask_volatile_values(left), mask_volatile_values(right));
        }
    }

    #[test]
    fn deterministic_values_are_not_masked() {
        for (left, right) in [
            ("1 != 2", "1 != 3"),
            ("0.30000000000000004 != 0.3", "0.29999999999999993 != 0.3"),
            ("0x10 != 0x11", "0x10 != 0x12"),
            ("3 not less than 2", "4 not less than 2"),
            ("1/2/3 is no date", "4/5/6 is no date"),
            ("[Errno 2] gone", "[Errno 13] gone"),
        ] {
            assert_ne!(mask_volatile_values(left), mask_volatile_values(right));
        }
    }
}
