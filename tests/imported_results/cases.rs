//! The lines that unittest prints for one module.

use super::fixture::{
    assert_exit_code, assert_findings, format_case, format_module, format_report, format_run,
};

/// Formats a run of `test_a`, whose `cases` end with unittest's `verdict`.
fn format_log(cases: &str, case_count: usize, verdict: &str) -> String {
    format_run(&[&format_module("test_a", cases, case_count, verdict)])
}

#[test]
fn output_around_a_status_does_not_hide_it() {
    let baseline = format_log(&format_case("one", "ok"), 1, "OK");
    for output in ["heating...", "look\n", "foo (bar)\n", "doctest (zip) ... 3 tests\n"] {
        let passing = format_log(&format_case("one", &format!("{output}ok\nbroken")), 1, "OK");
        assert_findings(&passing, &baseline, 0, &[]);
        assert_findings(&baseline, &passing, 0, &[]);
        let case = format_case("one", &format!("{output}skipped 'gone'"));
        let skipping = format_log(&case, 1, "OK (skipped=1)");
        assert_findings(&skipping, &passing, 1, &["regression a.T.test_one"]);
    }
    let ambiguous = format_log(&format_case("one", "ok\nskipped 'gone'"), 1, "OK (skipped=1)");
    assert_findings(&ambiguous, &baseline, 5, &[]);
}

#[test]
fn a_new_expected_failure_is_a_regression() {
    let baseline = format_log(&format_case("one", "ok"), 1, "OK");
    let patched =
        format_log(&format_case("one", "expected failure"), 1, "OK (expected failures=1)");
    assert_findings(&patched, &baseline, 1, &["regression a.T.test_one"]);
}

#[test]
fn a_second_skipped_subtest_is_a_regression() {
    let format_skips = |count: usize| {
        let format_subtest = |n| format!("\n  test_one (a.T.test_one) (n={n}) ... skipped 'gone'");
        let case = format_case("one", &String::from_iter((0..count).map(format_subtest)));
        format_log(&case, 1, &format!("OK (skipped={count})"))
    };
    assert_findings(&format_skips(2), &format_skips(1), 1, &["regression a.T.test_one"]);
    assert_findings(&format_skips(1), &format_skips(2), 0, &[]);
}

#[test]
fn a_doctest_file_is_a_case() {
    let name = "/build/README.txt\nDoctest: README.txt";
    let skipped_example = "  /build/README.txt [7]\nDoctest: README.txt ... skipped ''";
    let baseline = format_log(&format!("{name} ... ok\n"), 1, "OK");
    let failure = format!("{name} ... FAIL\n{}", format_report(name, "AssertionError: 2"));
    let failing = format_log(&failure, 1, "FAILED (failures=1)");
    assert_findings(&failing, &baseline, 1, &["regression README_txt"]);
    let skipping = format_log(
        &format!("{name} ... \n{skipped_example}\n{name} ... ok\n"),
        1,
        "OK (skipped=1)",
    );
    assert_findings(&skipping, &baseline, 1, &["regression README_txt"]);
    assert_findings(&baseline, &skipping, 0, &[]);
}

#[test]
fn each_occurrence_of_a_repeated_id_has_its_own_result() {
    let report = format_report("test_one (a.T.test_one)", "AssertionError: 1");
    let format_failures = |second_status, count| {
        let cases = format_case("one", "FAIL") + &format_case("one", second_status);
        format_log(&(cases + &report.repeat(count)), 2, &format!("FAILED (failures={count})"))
    };
    let expected = ["regression a.T.test_one #2", "preexisting a.T.test_one"];
    assert_findings(&format_failures("FAIL", 2), &format_failures("ok", 1), 1, &expected);
}

#[test]
fn lines_that_contradict_the_totals_give_no_verdict() {
    let report = format_report("test_one (a.T.test_one)", "AssertionError: 1");
    let failure = format_case("one", "FAIL") + &report;
    let failing = format_log(&failure, 1, "FAILED (failures=1)");
    assert_exit_code(&[&failing], Some(&failing), 0);
    for log in [
        format_log("", 2, "OK"),
        format_log(&format_case("one", "ok"), 2, "OK"),
        format_log(&failure, 1, "FAILED (failures=1, errors=1)"),
        failing.replace("test_a failed", "test_a failed (2 failures)"),
        failing.replace("test_a failed", "test_a passed").replace("FAILURE", "SUCCESS"),
    ] {
        assert_exit_code(&[&log], Some(&log), 5);
    }
}

fn format_death(status: &str, output: &str) -> String {
    format!("0:00:01 [1/1/1] test_a {status}\n{output}\nResult: FAILURE\n")
}

#[test]
fn a_failure_before_a_preexisting_crash_is_found() {
    let crash = format_case("two", "Fatal Python error: Segmentation fault");
    let [baseline, patched] = ["ok", "FAIL"].map(|status| {
        format_death("crashed (Exit code -11)", &(format_case("one", status) + &crash))
    });
    assert_findings(
        &patched,
        &baseline,
        1,
        &["regression a.T.test_one", "preexisting a.T.test_two"],
    );
    assert_exit_code(&[&patched], Some(&patched), 5);
}

#[test]
fn deaths_differ_by_case_and_by_exit_code() {
    let format_hang = |name| {
        format!("Timeout (0:00:02)!\nThread 0x1:\n  File \"/b/test_a.py\", line 6 in test_{name}\n")
    };
    let status = "worker non-zero exit code (Exit code 1)";
    let verbose_hang = format_case("one", "ok") + &format_case("two", &format_hang("two"));
    for (patched, baseline) in [
        (
            format_death(status, &format_case("one", &format_hang("one"))),
            format_death(status, &verbose_hang),
        ),
        (format_death(status, &format_hang("one")), format_death(status, &format_hang("two"))),
        (format_death(status, ""), format_death(&status.replace('1', "-9 (SIGKILL)"), "")),
    ] {
        assert_exit_code(&[&patched], Some(&baseline), 1);
        assert_exit_code(&[&baseline], Some(&baseline), 0);
    }
}

#[test]
fn a_skipped_module_is_a_regression_unless_it_did_not_import_before() {
    let skipped = "0:00:01 [1/2] test_a skipped\n0:00:01 [2/2] test_b passed\nResult: SUCCESS\n";
    let traceback = "Traceback (most recent call last):\n  File \"FILE\", line 1, in f\nError: x";
    for (output, expected_code) in [
        ("test_a leaked [1, 1] references, sum=2".to_owned(), 1),
        (format!("test test_a failed -- {traceback}"), 1),
        (format!("test test_a crashed -- {}", traceback.replace("FILE", "<frozen importlib>")), 0),
    ] {
        assert_exit_code(&[skipped], Some(&format_death("failed", &output)), expected_code);
    }
}

#[test]
fn a_leak_is_a_regression_only_if_it_grows() {
    let format_leak = |counts: [i32; 3], unit| {
        let sum: i32 = counts.iter().sum();
        format_death(
            "failed (reference leak)",
            &format!("test_a leaked {counts:?} {unit}, sum={sum}"),
        )
    };
    let baseline = format_leak([640, 638, 640], "references");
    for (counts, unit, expected_code) in [
        ([640; 3], "references", 0),
        ([2; 3], "references", 0),
        ([641; 3], "references", 1),
        ([2; 3], "memory blocks", 1),
    ] {
        assert_exit_code(&[&format_leak(counts, unit)], Some(&baseline), expected_code);
    }
}
