//! Logs with prefixes, gaps, several runs, or only totals.

use std::io::Write;

use super::fixture::{
    assert_exit_code, assert_findings, format_case, format_module, format_report, format_run,
    run_triage,
};

fn format_passing_module(module: &str) -> String {
    format_module(module, &format_case("one", "ok"), 1, "OK")
}

fn format_skipping_module(module: &str) -> String {
    format_module(module, &format_case("one", "skipped 'gone'"), 1, "OK (skipped=1)")
}

fn format_failing_module(module: &str) -> String {
    let report = format_report("test_one (a.T.test_one)", "AssertionError: 1");
    format_module(module, &(format_case("one", "FAIL") + &report), 1, "FAILED (failures=1)")
}

/// Returns a patched log with two regressions and a preexisting failure, and its baseline.
fn format_log_pair() -> [String; 2] {
    let old_failure = format_failing_module("test_a");
    [
        [&old_failure, &format_failing_module("test_b"), &format_skipping_module("test_c")],
        [&old_failure, &format_passing_module("test_b"), &format_passing_module("test_c")],
    ]
    .map(|modules| format_run(&modules.map(String::as_str)))
}

const PAIR_FINDINGS: [&str; 3] =
    ["regression a.T.test_one", "regression a.T.test_one", "preexisting a.T.test_one"];

#[test]
fn any_line_prefix_is_removed() {
    let [patched, baseline] = format_log_pair();
    let prefixes: [fn(usize) -> String; _] = [
        |n| format!("#7 {}.4 ", 95 + n),
        |_| "python3> ".to_owned(),
        |_| "| ".to_owned(),
        |_| "    ".to_owned(),
        |n| format!("[{:>4}s] ", 80 * n),
        |n| format!("12:{n:02}:00  "),
        |n| format!("2026-01-02T03:04:{n:02}.6Z {} F ", ["stdout", "stderr"][n % 2]),
        |n| format!("Tests / build\tRun tests\t\u{feff}2026-01-02T03:04:{n:02}.6Z "),
        |n| format!("\x1b_bk;t={n}\x07DEBUG util.py:{n}:  "),
    ];
    for format_prefix in prefixes {
        let lines = patched.lines().enumerate();
        let lines = lines.map(|(n, line)| (format_prefix(n) + line).trim_end().to_owned() + "\n");
        let log = format!("Step 1/2: make test\n{}exit status 2\n", String::from_iter(lines));
        assert_findings(&log, &baseline, 1, &PAIR_FINDINGS);
    }
}

#[test]
fn any_line_ending_is_read() {
    let [patched, baseline] = format_log_pair();
    for ending in ["\r", "\r\n", "\r\r\n"] {
        assert_findings(&patched.replace('\n', ending), &baseline, 1, &PAIR_FINDINGS);
    }
}

#[test]
fn the_automake_format_of_ptest_is_read() {
    let status = regex::Regex::new(r"(?m)^(.*) \.\.\. (ok|FAIL|skipped)(.*)").unwrap();
    let [patched, baseline] = format_log_pair().map(|log| {
        let convert = |line: &regex::Captures| {
            let keyword = line[2].replace("ok", "PASS").replace("skipped", "SKIP");
            format!("{keyword}: {}{}", &line[1], &line[3])
        };
        status.replace_all(&log, convert).into_owned()
    });
    assert_findings(&patched, &baseline, 1, &PAIR_FINDINGS);
}

#[test]
fn no_gap_hides_a_regression_or_invents_one() {
    let passing = ["test_a", "test_b", "test_c"].map(format_passing_module);
    let baseline = format_run(&passing.each_ref().map(String::as_str));
    let patched = format_run(&[&passing[0], &format_skipping_module("test_b"), &passing[2]]);
    let remove_lines = |log: &str, start: usize, count: usize| {
        let lines = log.split_inclusive('\n').enumerate();
        String::from_iter(lines.filter(|(n, _)| !(start..start + count).contains(n)).map(|l| l.1))
    };
    for count in [1, 3, 8] {
        for start in 0..baseline.lines().count() {
            let gapped_baseline = remove_lines(&baseline, start, count);
            for (log, other, forbidden_code) in [
                (&remove_lines(&patched, start, count), &baseline, 0),
                (&patched, &gapped_baseline, 0),
                (&gapped_baseline, &baseline, 1),
            ] {
                let run = run_triage(&[log], Some(other));
                assert_ne!(run["exit_code"], forbidden_code, "{log}\n{other}");
            }
        }
    }
}

#[test]
fn runs_are_compared_with_the_corresponding_run() {
    let passing = format_run(&[&format_passing_module("test_a")]);
    let failing = format_run(&[&format_failing_module("test_a")]);
    let baseline = failing.clone() + &passing;
    assert_findings(&baseline, &baseline, 0, &["preexisting a.T.test_one"]);
    assert_findings(&failing.repeat(2), &baseline, 1, &["regression a.T.test_one"]);
    assert_findings(&(passing.clone() + &failing), &baseline, 1, &["regression a.T.test_one"]);
    assert_exit_code(&[&passing], Some(&baseline), 5);

    let other_shard = format_run(&[&format_passing_module("test_b")]);
    let shards = other_shard.clone() + &failing;
    assert_findings(&shards, &(failing + &other_shard), 0, &["preexisting a.T.test_one"]);
}

#[test]
fn a_later_run_does_not_hide_a_failure_in_pgo_training() {
    let start = "0:00:00 Run 2 tests sequentially\n0:00:00 [1/2] test_a\n0:00:01 [2/2] test_b\n";
    let second_run = format_run(&[&format_passing_module("test_b")]);
    let baseline = format!("{start}Result: SUCCESS\n{second_run}");
    for end in ["Fatal Python error: Aborted\n", "test_b failed (1 error)\nResult: FAILURE\n"] {
        assert_findings(&format!("{start}{end}{second_run}"), &baseline, 1, &["regression test_b"]);
    }
}

#[test]
fn the_runs_that_test_regrtest_prints_are_not_results() {
    let nested_run = format_run(&[&format_failing_module("test_regrtest_noop")]);
    let case = format!("test_x (test.test_regrtest.T.test_x) ... \n{nested_run}ok\n");
    let module = format_module("test_regrtest", &case, 1, "OK");
    for modules in
        [[&module, &format_passing_module("test_b")], [&format_passing_module("test_b"), &module]]
    {
        let log = format_run(&modules.map(String::as_str));
        let run = run_triage(&[&log], None);
        assert_eq!((&run["exit_code"], &run["cases"]), (&0.into(), &2.into()), "{run:#}");
    }
}

#[test]
fn totals_reveal_skips_that_the_log_does_not_name() {
    let format_totals = |progress: &str, cases: &str, modules: &str| {
        format!(
            "0:00:00 Run 2 tests sequentially\n{progress}\n\
             1 test altered the execution environment:\n    test_a\n\n\
             Total tests: {cases}\nTotal test files: run=2/2 env_changed=1 {modules}\nResult: SUCCESS\n"
        )
    };
    for progress in ["0:00:00 [1/2] test_a\n0:00:00 [2/2] test_b", ""] {
        let baseline = format_totals(progress, "run=1,200 skipped=3", "");
        for (cases, expected_code) in
            [("run=1,201 skipped=2", 0), ("run=1,200 skipped=4", 5), ("run=1,199 skipped=3", 5)]
        {
            assert_exit_code(
                &[&format_totals(progress, cases, "")],
                Some(&baseline),
                expected_code,
            );
        }
    }
    let quiet_baseline = format_totals("", "run=5", "");
    assert_exit_code(&[&format_totals("", "run=5", "skipped=1")], Some(&quiet_baseline), 5);
}

#[test]
fn xz_is_read_and_zip_and_oversized_files_are_rejected() {
    let directory = tempfile::tempdir().unwrap();
    let create_file = |name| std::fs::File::create(directory.path().join(name)).unwrap();
    let mut encoder = liblzma::write::XzEncoder::new(create_file("xz"), 1);
    encoder.write_all(format_log_pair()[0].as_bytes()).unwrap();
    encoder.finish().unwrap();
    create_file("zip").write_all(b"PK\x03\x04").unwrap();
    create_file("sparse").set_len(3 << 30).unwrap();
    for (name, expected) in
        [("xz", "FAILED"), ("zip", "it is a zip archive"), ("sparse", "its size is over the limit")]
    {
        let command =
            duct::cmd!(env!("CARGO_BIN_EXE_cpatch"), "triage", name).dir(directory.path());
        let output = command.env("CPATCH_HOME", directory.path()).stderr_to_stdout().unchecked();
        let output = output.read().unwrap();
        assert!(output.contains(expected), "{output}");
    }
}

fn format_env_changed_log(reasons: &[&str]) -> String {
    let reasons = String::from_iter(reasons.iter().map(|reason| format!("        {reason}\n")));
    format!(
        "== CPython 3.16.0a0+acme.2 (main) [GCC]\n\
         0:00:00 [1/2/1] test_a failed (env changed)\n\
         Warning -- os.environ was modified by test_a\n\
         0:00:00 [2/2/1] test_b passed\n\n\
         1 test altered the execution environment (env changed):\n    test_a:\n{reasons}\n\
         Result: ENV CHANGED\n"
    )
}

#[test]
fn reasons_in_the_summary_are_not_modules() {
    let baseline = "0:00:00 [1/2] test_a passed\n0:00:00 [2/2] test_b passed\nResult: SUCCESS\n";
    let run = run_triage(&[&format_env_changed_log(&["os.environ was modified"])], Some(baseline));
    assert_eq!(run["findings"].as_array().unwrap().len(), 1, "{run:#}");
    assert_eq!(run["findings"][0]["module"], "test_a");
    assert_eq!(run["findings"][0]["verdict"], "regression");
}

#[test]
fn a_new_reason_is_a_regression() {
    let baseline = format_env_changed_log(&["os.environ was modified"]);
    let patched = format_env_changed_log(&["os.environ was modified", "left behind file 'x'"]);
    assert_exit_code(&[&baseline], Some(&baseline), 0);
    assert_exit_code(&[&patched], Some(&baseline), 1);
}
