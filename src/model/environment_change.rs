//! Parses a module's environment changes from regrtest's warnings and the driver's detail lines.

use std::collections::BTreeMap;

use regex::regex;

use super::failure::{Failure, FailureKind, MAX_LOG_LINES};
use super::signature::mask_volatile_values;
use super::text::get_last_lines;

/// Equal changes are counted up to this number. Larger counts vary from run to run.
const MAX_OCCURRENCES: usize = 10;
const UNRAISABLE: &str = "Unraisable exception";

/// Returns one failure per change, so that a change which the baseline has cannot hide another.
pub fn parse_environment_changes(log: &str) -> Vec<Failure> {
    // Threads print the first two alternatives, so other output may follow on the same line.
    let warning_pattern = regex!(
        r"^(?:Unraisable exception|Uncaught thread exception: \w+|.*(?:was modified|uncollectable|cleanup|reap|leaked).*)"
    );
    let warnings = log.split("Warning -- ").skip(1).filter_map(|rest| warning_pattern.find(rest));
    let details = regex!(r"cpatch-change\t(.*?)\t(.*?)\t(.*)").captures_iter(log);
    let details: Vec<[&str; 3]> = details.map(|matched| matched.extract().1).collect();

    let mut changes = Vec::new();
    let mut detailed_subjects = Vec::new();
    for warning in warnings.map(|matched| matched.as_str()) {
        let subject = warning.split(" was modified").next().unwrap_or(warning);
        if detailed_subjects.contains(&subject) {
            continue;
        }
        let matching = details.iter().filter(|[detail_subject, ..]| *detail_subject == subject);
        let previous_count = changes.len();
        changes.extend(matching.map(|&[_, item, value]| (warning, item, value)));
        if changes.len() > previous_count {
            detailed_subjects.push(subject);
        } else {
            changes.push((warning, "", ""));
        }
    }
    if changes.is_empty() {
        changes.push(("the module altered the execution environment", "", ""));
    }
    changes.sort_by_key(|&(warning, ..)| (warning != UNRAISABLE, warning));

    let excerpt = log.find("Warning -- ").map_or(log, |start| &log[start..]);
    let excerpt = excerpt.split("\n== Tests result").next().unwrap_or(excerpt);
    let excerpt =
        get_last_lines(&regex!(r"cpatch-change\t.*\n").replace_all(excerpt, ""), MAX_LOG_LINES);
    let create_failure = |(warning, item, value): (&str, &str, &str)| Failure {
        component: item.to_owned(),
        detail: value.to_owned(),
        ..Failure::new(FailureKind::Environment, "EnvironmentChanged", warning, &excerpt)
    };
    number_duplicates(changes.into_iter().map(create_failure))
}

/// Returns one failure for each of `file_names`, which a module leaked in its `TMPDIR`.
pub fn describe_leaked_temp_files(file_names: &[String]) -> Vec<Failure> {
    let message = "temporary files were left behind";
    let failure = Failure::new(
        FailureKind::Environment,
        "EnvironmentChanged",
        message,
        &file_names.join(", "),
    );
    number_duplicates(std::iter::repeat_n(failure, file_names.len()))
}

/// Appends ` #2` to the `component` of the second of two equal changes, and so on, because
/// signatures are compared as sets.
fn number_duplicates(failures: impl Iterator<Item = Failure>) -> Vec<Failure> {
    let mut counts = BTreeMap::<_, usize>::new();
    let mut numbered = Vec::new();
    for mut failure in failures {
        let count = counts
            .entry((
                mask_volatile_values(&failure.message),
                mask_volatile_values(&failure.component),
            ))
            .or_default();
        *count += 1;
        if *count > 1 {
            failure.component = format!("{} #{count}", failure.component).trim_start().to_owned();
        }
        if *count <= MAX_OCCURRENCES {
            numbered.push(failure);
        }
    }
    numbered
}

#[cfg(test)]
mod tests {
    use super::*;

    fn summarize(log: &str) -> Vec<String> {
        let failures = parse_environment_changes(log).into_iter();
        failures
            .map(|failure| [failure.message, failure.component, failure.detail].join("|"))
            .collect()
    }

    #[test]
    fn warnings_are_separated_where_threads_printed_on_one_line() {
        let log = "Warning -- Unraisable exception    self.close()\n\
                   Warning -- Unraisable exceptionWarning -- Uncaught thread exception: KeyError  File\n\
                   \x20 File \"a.py\"Warning -- os.environ was modified by test_a\n\
                   Warning --   Before: {}\n";
        assert_eq!(
            summarize(log),
            [
                "Unraisable exception||",
                "Unraisable exception|#2|",
                "Uncaught thread exception: KeyError||",
                "os.environ was modified by test_a||"
            ]
        );
    }

    #[test]
    fn each_changed_item_is_a_failure_even_if_masking_makes_two_equal() {
        let log = "cpatch-change\tos.environ\t+'A'\t'1'\ncpatch-change\tos.environ\t+'B'\t'2'\n\
                   Warning -- os.environ was modified by test_a\n\
                   cpatch-change\tsys.path\t+'/a/b'\t\ncpatch-change\tsys.path\t+'/c/d'\t\n\
                   Warning -- sys.path was modified by test_a\n";
        assert_eq!(
            summarize(log),
            [
                "os.environ was modified by test_a|+'A'|'1'",
                "os.environ was modified by test_a|+'B'|'2'",
                "sys.path was modified by test_a|+'/a/b'|",
                "sys.path was modified by test_a|+'/c/d' #2|"
            ]
        );
    }
}
