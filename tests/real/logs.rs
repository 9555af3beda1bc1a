//! `cpatch triage` on the output of real regrtest runs on 3.9 and 3.13.

use crate::support::{NEW_RELEASE, OLD_RELEASE, TestEnvironment, get_script_path};

/// Runs regrtest on the sample modules, into `NAME.log` with faults and `NAME-base.log` without.
fn record_regrtest_logs(environment: &TestEnvironment, release: &str, name: &str, options: &str) {
    let python = environment.build_python(release, "--no-patches");
    let regrtest =
        format!("'{}' -m test --testdir samples --tempdir \"$PWD\" {options}", python.display());
    environment.run_shell(&format!(
        "mkdir -p samples; python3 '{}' samples; ulimit -c 0
         FAULTS=1 {} > {name}.log 2>&1 || true; {} > {name}-base.log 2>&1 || true",
        get_script_path("sample_tests.py").display(),
        regrtest.replace("NAME", name),
        regrtest.replace("NAME", &format!("{name}-base")),
    ));
}

fn assert_every_outcome_is_parsed(release: &str) {
    let environment = TestEnvironment::new();
    record_regrtest_logs(
        &environment,
        release,
        "run",
        "-j2 -v --timeout 8 --fail-env-changed $(ls samples | grep '^test' | sed s/.py//)",
    );
    let mut expected = vec![
        "preexisting test_always test_it",
        "preexisting test_twice test_it",
        "regression test_caseskip test_it",
        "regression test_crash test_it",
        "regression test_environment -",
        "regression test_fails test_it",
        "regression test_fixture -",
        "regression test_hang test_it",
        "regression test_import -",
        "regression test_skips -",
        "regression test_subtest test_it",
        "regression test_twice test_new",
        "regression test_unexpected test_it",
    ];
    let run_triage = |file: &str| {
        environment.run_cpatch(&format!("triage --json {file} --baseline run-base.log"))
    };
    assert_eq!(
        run_triage("run.log").assert_exit_code(1).list_findings(),
        expected,
        "{}",
        environment.read_file("run.log")
    );

    let log = environment.read_file("run.log");
    let decorated: String = log
        .lines()
        .map(|line| format!("2026-01-02T03:04:05.6789012Z \x1b[32m{line}\x1b[0m\r\n"))
        .collect();
    environment.write_file("actions.log", format!("\u{feff}##[group]Run tests\r\n{decorated}"));
    environment.write_file(
        "powershell.log",
        Vec::from_iter(format!("\u{feff}{log}").encode_utf16().flat_map(u16::to_le_bytes)),
    );
    environment.run_shell("gzip -k actions.log");
    for file in ["actions.log", "actions.log.gz", "powershell.log"] {
        assert_eq!(run_triage(file).assert_exit_code(1).list_findings(), expected, "{file}");
    }

    expected.retain(|finding| !finding.contains("skip"));
    let mut failed: Vec<_> = expected
        .iter()
        .map(|finding| format!("failed {}", finding.split_once(' ').unwrap().1))
        .collect();
    failed.sort();
    assert_eq!(
        environment.run_cpatch("triage --json run.log").assert_exit_code(1).list_findings(),
        failed
    );

    // A log truncated at any offset must not exit with 0.
    let base = environment.read_file("run-base.log");
    run_triage("run-base.log").assert_exit_code(0);
    for truncated_length in (0..base.rfind("esult:").unwrap()).step_by(base.len() / 15) {
        environment.write_file("cut.log", &base.as_bytes()[..truncated_length]);
        assert_ne!(run_triage("cut.log").exit_code, 0, "cut at {truncated_length}");
    }
}

fn assert_quiet_logs_and_junit_report_failures(release: &str) {
    let environment = TestEnvironment::new();
    let run_triage = |file: &str, base: &str| {
        environment.run_cpatch(&format!("triage --json {file} --baseline {base}"))
    };
    record_regrtest_logs(
        &environment,
        release,
        "serial",
        "test_fails test_passes test_import test_always",
    );
    let findings = run_triage("serial.log", "serial-base.log").assert_exit_code(1).list_findings();
    assert_eq!(
        findings,
        ["preexisting test_always -", "regression test_fails -", "regression test_import -"]
    );

    // With two failures, a quiet regrtest reports only that multiple errors occurred.
    record_regrtest_logs(&environment, release, "opaque", "test_twice");
    run_triage("opaque.log", "opaque-base.log").assert_exit_code(1);
    run_triage("opaque.log", "opaque.log").assert_exit_code(5);

    // No mode may hide a failure, a crash or a skipped module, or invent one.
    for (index, mode) in ["-q", "-q -j2", "-W", "-W -j2", "-v", "-R 1:1 -v"].iter().enumerate() {
        for module in ["test_subtest", "test_skips", "test_crash"] {
            let name = format!("{module}-{index}");
            let options = format!("{mode} test_passes {module}");
            record_regrtest_logs(&environment, release, &name, &options);
            let (log, baseline) = (format!("{name}.log"), format!("{name}-base.log"));
            let exit_codes = [&log, &baseline].map(|file| run_triage(file, &baseline).exit_code);
            let is_undecidable = mode.contains("-q") && matches!(exit_codes, [1 | 5, 5]);
            let text = environment.read_file(&log);
            assert!(exit_codes == [1, 0] || is_undecidable, "{options}: {exit_codes:?}\n{text}");
        }
    }

    record_regrtest_logs(&environment, release, "rerun", "-j2 -w test_twice test_passes");
    assert!(
        run_triage("rerun.log", "rerun-base.log")
            .assert_exit_code(1)
            .list_findings()
            .contains(&"regression test_twice test_new".to_owned())
    );

    record_regrtest_logs(
        &environment,
        release,
        "junit",
        "--junit-xml \"$PWD/NAME.xml\" test_fails test_always test_subtest test_import test_unexpected test_caseskip",
    );
    let findings = run_triage("junit.xml", "junit-base.xml").assert_exit_code(1).list_findings();
    let modules: Vec<_> =
        findings.iter().map(|finding| finding.rsplit_once(' ').unwrap().0).collect();
    let regressions = ["caseskip", "fails", "import", "subtest", "unexpected"]
        .map(|name| format!("regression test_{name}"));
    assert_eq!(
        (modules[0], &modules[1..]),
        ("preexisting test_always", &regressions.each_ref().map(String::as_str)[..])
    );
    run_triage("junit-base.xml", "junit-base.xml").assert_exit_code(0);
}

#[test]
fn every_outcome_is_parsed_on_3_9() {
    assert_every_outcome_is_parsed(OLD_RELEASE);
}

#[test]
fn every_outcome_is_parsed_on_3_13() {
    assert_every_outcome_is_parsed(NEW_RELEASE);
}

#[test]
fn quiet_logs_and_junit_report_failures_on_3_9() {
    assert_quiet_logs_and_junit_report_failures(OLD_RELEASE);
}

#[test]
fn quiet_logs_and_junit_report_failures_on_3_13() {
    assert_quiet_logs_and_junit_report_failures(NEW_RELEASE);
}

#[test]
fn invalid_input_files_are_rejected() {
    let environment = TestEnvironment::new();
    environment.write_file("notes.txt", "Dear diary\n");
    environment
        .write_file("cut.xml", "<testsuites><testsuite><testcase name=\"test.test_a.A.test_b\"");
    environment.write_file("empty.xml", "<testsuites />");
    environment
        .run_cpatch("triage notes.txt")
        .assert_exit_code(2)
        .assert_output_contains("neither a regrtest log");
    environment.run_cpatch("triage cut.xml").assert_exit_code(2);
    environment.run_cpatch("triage empty.xml").assert_exit_code(5);
}
