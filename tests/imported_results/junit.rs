//! regrtest's JUnit files.

use super::fixture::assert_exit_code;

const PASSED: &str =
    r#"<testcase name="test.test_a.A.test_one" status="run" result="completed" />"#;
const FAILED: &str =
    r#"<testcase name="test.test_b.B.test_two"><failure>AssertionError: no</failure></testcase>"#;

fn format_suite(test_count: usize, failure_count: usize, cases: &str) -> String {
    format!(
        r#"<testsuite tests="{test_count}" errors="0" failures="{failure_count}">{cases}</testsuite>"#
    )
}

fn format_junit(test_count: usize, failure_count: usize, suites: &str) -> String {
    format!(
        r#"<testsuites tests="{test_count}" errors="0" failures="{failure_count}">{suites}</testsuites>"#
    )
}

#[test]
fn an_incomplete_junit_file_gives_no_verdict() {
    let suite = format_suite(1, 0, PASSED);
    let complete = format_junit(1, 0, &(suite.clone() + &format_suite(0, 0, "")));
    assert_exit_code(&[&complete], None, 0);
    let not_run = r#"<testcase name="test.test_a.A.test_two" status="notrun" />"#;
    for incomplete in [
        format_junit(5, 0, &suite),
        format_junit(1, 1, &suite),
        format_junit(2, 0, &format_suite(2, 0, PASSED)),
        format_junit(4, 0, &(suite.clone() + &format_suite(3, 0, ""))),
        format_junit(2, 0, &format_suite(2, 0, &format!("{PASSED}<testcase />"))),
        format_junit(2, 0, &(suite.clone() + &format_suite(1, 0, "<testcase />"))),
        format_junit(2, 0, &format_suite(2, 0, &format!("{PASSED}{not_run}"))),
        format_junit(2, 0, &suite.repeat(2)),
    ] {
        assert_exit_code(&[&incomplete], None, 5);
        assert_exit_code(&[&incomplete], Some(&complete), 5);
    }
}

#[test]
fn a_truncated_junit_file_keeps_its_complete_cases() {
    let passing = format_junit(2, 0, &format_suite(2, 0, &PASSED.repeat(2)));
    let first_case_end = passing.find("/>").unwrap() + 2;
    for length in (first_case_end..passing.len()).step_by(7) {
        assert_exit_code(&[&passing[..length]], Some(&passing), 5);
    }
    let failing = format_junit(2, 1, &(format_suite(1, 1, FAILED) + &format_suite(1, 0, PASSED)));
    assert_exit_code(&[&failing[..failing.len() - 40]], None, 1);
}

#[test]
fn concatenated_junit_files_are_all_read() {
    let first = format_junit(1, 0, &format_suite(1, 0, PASSED));
    let second = format_junit(1, 1, &format_suite(1, 1, FAILED));
    let declaration = "<?xml version=\"1.0\"?>\n";
    assert_exit_code(&[&format!("{declaration}{first}\n{declaration}{second}")], None, 1);
}

#[test]
fn a_junit_rerun_is_complete_as_a_baseline_or_with_its_log() {
    let suite = format_suite(1, 0, PASSED);
    let rerun = format_junit(2, 0, &suite.repeat(2));
    assert_exit_code(&[&format_junit(1, 0, &suite)], Some(&rerun), 0);
    assert_exit_code(&[&rerun, "0:00:00 [1/1] test_a passed\nResult: SUCCESS\n"], None, 0);
}

#[test]
fn a_new_expected_failure_is_a_regression() {
    let expected_failure = PASSED.replace(" />", "><output>AssertionError</output></testcase>");
    let [baseline, patched] =
        [PASSED, &expected_failure].map(|case| format_junit(1, 0, &format_suite(1, 0, case)));
    assert_exit_code(&[&patched], Some(&baseline), 1);
}
