//! Changes for which `cpatch check` must not exit with 0, although no ordinary test run fails.

use crate::checking::{
    ADD_NEWS_ENTRY, create_checkout, get_check_result, list_checks_with_status, run_check,
    run_in_checkout,
};
use crate::support::{NEW_RELEASE, OLD_RELEASE};

const SKIP_MAKE_TARGETS: &str = "--skip generated-files,smelly,check-limited-abi,check-c-globals";

#[test]
fn a_crash_that_needs_repetition_fails_the_leak_check() {
    let environment = create_checkout(OLD_RELEASE);
    // An ordinary run of test_bisect passes a negative `lo` to each function once.
    let abort_later = r"static int call_count; if (++call_count > 4) abort();";
    run_in_checkout(
        &environment,
        &format!(
            "{ADD_NEWS_ENTRY}; sed -i '/lo must be non-negative/a {{ {abort_later} }}' Modules/_bisectmodule.c"
        ),
    );
    let options = format!("--test test_bisect --test test_colorsys {SKIP_MAKE_TARGETS}");
    let output = run_check(&environment, &options).assert_exit_code(1);
    assert!(output.list_findings().is_empty(), "{}", output.stdout);
    assert_eq!(list_checks_with_status(&output, "failed"), ["refleaks"]);
    output.assert_output_contains("test_negative_lo fails under -R 3:3: Crash");

    let output = run_check(&environment, &format!("{options} --leak-budget 0")).assert_exit_code(5);
    assert_eq!(get_check_result(&output, "refleaks")["status"], "not-run");
    output.assert_output_contains("raise --leak-budget").assert_output_contains("--skip refleaks");
}

#[test]
fn lines_in_an_inactive_branch_are_not_exercised() {
    // setup.py compiles this module in the old release, and the Makefile does in the new one.
    for release in [OLD_RELEASE, NEW_RELEASE] {
        let environment = create_checkout(release);
        let source = "Modules/_bisectmodule.c";
        let line_count: usize =
            run_in_checkout(&environment, &format!("wc -l < {source}")).parse().unwrap();
        let expected = format!("{source} was not compiled at changed line {}:", line_count + 3);
        let options = format!("--test test_bisect {SKIP_MAKE_TARGETS},refleaks");
        run_in_checkout(
            &environment,
            &format!(
                r"{ADD_NEWS_ENTRY}; printf '/* Note. */\n#ifdef NDEBUG\nsyntax error\n#endif\n' >> {source}"
            ),
        );
        run_check(&environment, &options).assert_exit_code(5).assert_output_contains(&expected);
        run_in_checkout(
            &environment,
            &format!(r"printf '#ifdef Py_DEBUG\ntypedef int added;\n#endif\n' >> {source}"),
        );
        run_check(&environment, &options).assert_exit_code(0).assert_output_contains(&expected);
    }
}

#[test]
fn new_tests_that_do_not_run_are_named() {
    let environment = create_checkout(NEW_RELEASE);
    run_in_checkout(
        &environment,
        &format!(
            "{ADD_NEWS_ENTRY}; echo 'ONE = 1' >> Lib/colorsys.py; cat >> Lib/test/test_colorsys.py <<END
class Skipped(unittest.TestCase):
    def setUp(self):
        self.skipTest('no palette')
    def test_skipped(self):
        self.fail()
class Uncollected:
    def test_hsv_values(self):
        self.fail()
END
            printf 'import unittest\\nraise unittest.SkipTest(\"no screen\")\\nclass New(unittest.TestCase):\\n    def test_new(self): pass\\n' > Lib/test/test_added.py"
        ),
    );
    run_check(&environment, "--test test_colorsys --test test_added")
        .assert_exit_code(5)
        .assert_output_contains("skipped (no palette): test.test_colorsys.Skipped.test_skipped")
        .assert_output_contains(
            "never collected by regrtest: test.test_colorsys.Uncollected.test_hsv_values",
        )
        .assert_output_contains("skipped (no screen): test.test_added.New.test_new")
        .assert_output_contains("none of the change's new or changed tests ran");
}

#[test]
fn a_linter_without_a_result_gives_no_verdict_unless_skipped() {
    let environment = create_checkout(NEW_RELEASE);
    run_in_checkout(&environment, "echo More. >> Doc/about.rst");
    environment.run_shell(
        "mkdir bin; for tool in git gcc make; do ln -s \"$(command -v $tool)\" bin; done",
    );
    let search_path = environment.get_path("bin");
    let environment = environment.env("PATH", search_path);
    let output = run_check(&environment, "").assert_exit_code(5);
    assert_eq!(get_check_result(&output, "sphinx-lint")["status"], "not-run");
    let unaccounted = output.parse_json()["unaccounted"].to_string();
    assert!(
        unaccounted.contains("`pip install sphinx-lint`, or pass --skip sphinx-lint"),
        "{unaccounted}"
    );
    run_check(&environment, "--skip sphinx-lint").assert_exit_code(0);
    environment.write_file("bin/sphinx-lint", "#!/bin/sh\necho broken installation; exit 1\n");
    environment.run_shell("chmod +x bin/sphinx-lint");
    run_check(&environment, "").assert_exit_code(5).assert_output_contains("broken installation");
}

#[test]
fn formatting_is_checked_where_the_revision_runs_ruff_format() {
    let environment = create_checkout(NEW_RELEASE);
    run_in_checkout(
        &environment,
        "echo 'VALUES = [1,\n          2]' > Doc/tools/extensions/added.py",
    );
    run_check(&environment, "")
        .assert_exit_code(1)
        .assert_output_contains("added.py:1: `ruff format` would reformat");
    run_in_checkout(&environment, "echo 'VALUES = [1, 2]' > Doc/tools/extensions/added.py");
    assert_eq!(
        get_check_result(&run_check(&environment, "").assert_exit_code(0), "ruff")["status"],
        "passed"
    );
}
