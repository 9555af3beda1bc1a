//! Injects one fault at a time into a real CPython, and asserts that only that fault is reported.

use crate::support::{
    CommandOutput, MIDDLE_RELEASE, NEW_RELEASE, OLD_RELEASE, TestEnvironment,
    create_shared_directory, find_processes,
};

const END_OF_FILE: &str = r"\z";

/// Appends `code` to a file and tests `tests`.
fn run_with_appended_code(release: &str, file: &str, code: &str, tests: &str) -> CommandOutput {
    let environment = TestEnvironment::new();
    environment.write_recipe("fault", &[(file, END_OF_FILE, &format!("\n{code}\n"))]);
    environment
        .run_cpatch(&format!("test --rev {release} --profile debug --patch fault --json {tests}"))
}

/// Makes a function of colorsys run `statement` when one test case calls it.
fn run_with_colorsys_fault(release: &str, statement: &str, options: &str) -> CommandOutput {
    let code = format!(
        "def rgb_to_hls(*rgb, real=rgb_to_hls):\n    import os, sys, time\n    \
         if sys._getframe(1).f_code.co_name == 'test_hls_values':\n        {statement}\n    \
         return real(*rgb)"
    );
    run_with_appended_code(release, "Lib/colorsys.py", &code, &format!("test_colorsys {options}"))
}

fn get_first_failure(output: &CommandOutput) -> serde_json::Value {
    output.parse_json()["findings"][0]["outcome"]["failed"][0].clone()
}

const HLS_VALUES: [&str; 1] = ["regression test_colorsys test_hls_values"];

fn detects_wrong_value(release: &str) {
    let output = run_with_colorsys_fault(release, "return (9, 9, 9)", "").assert_exit_code(1);
    assert_eq!(output.list_findings(), HLS_VALUES);
    let repetitions = &output.parse_json()["findings"][0]["repetitions"][0];
    assert_eq!([&repetitions["rounds"], &repetitions["patched"], &repetitions["base"]], [3, 3, 0]);
}

fn detects_failing_subtest(release: &str) {
    let environment = TestEnvironment::new();
    let added = "\nclass Added(unittest.TestCase):\n    def test_parts(self):\n        for n in range(3):\n            \
                 with self.subTest(n=n):\n                if n == 0: self.skipTest('first')\n                self.assertNotEqual(n, 2)\n";
    environment.write_recipe("fault", &[("Lib/test/test_colorsys.py", END_OF_FILE, added)]);
    let output = environment
        .run_cpatch(&format!(
            "test --rev {release} --profile debug --patch fault --json test_colorsys"
        ))
        .assert_exit_code(1);
    assert_eq!(output.list_findings(), ["regression test_colorsys test_parts"]);
    assert_eq!(get_first_failure(&output)["part"], "(n=2)");
}

fn detects_failing_class_fixture(release: &str) {
    let code = "ColorsysTest.setUpClass = classmethod(lambda cls: 1 / 0)";
    let output = run_with_appended_code(
        release,
        "Lib/test/test_colorsys.py",
        code,
        "test_colorsys -m 'test_hsv*'",
    )
    .assert_exit_code(1);
    assert_eq!(
        output.list_findings(),
        ["regression test_colorsys test_hsv_roundtrip", "regression test_colorsys test_hsv_values"]
    );
    assert_eq!(get_first_failure(&output)["part"], "setUpClass (test.test_colorsys.ColorsysTest)");
}

fn detects_failing_module_teardown(release: &str) {
    let output = run_with_appended_code(
        release,
        "Lib/test/test_colorsys.py",
        "def tearDownModule(): 1 / 0",
        "test_colorsys",
    )
    .assert_exit_code(1);
    assert_eq!(output.list_findings(), ["regression test_colorsys -"]);
    assert_eq!(get_first_failure(&output)["exception"], "ZeroDivisionError");
}

fn detects_import_error(release: &str) {
    let output = run_with_appended_code(
        release,
        "Lib/fractions.py",
        "import no_such_module",
        "test_fractions test_numeric_tower test_colorsys",
    )
    .assert_exit_code(1);
    assert_eq!(
        output.list_findings(),
        ["regression test_fractions -", "regression test_numeric_tower -"]
    );
    assert_eq!(get_first_failure(&output)["message"], "No module named 'no_such_module'");
    assert_eq!(
        output.parse_json()["findings"][0]["group"],
        output.parse_json()["findings"][1]["group"]
    );
}

fn detects_failing_doctest(release: &str) {
    let environment = TestEnvironment::new();
    environment.write_recipe(
        "fault",
        &[("Lib/test/test_unpack.py", r"^    >>> t = \(1, 2, 3\)$", "    >>> t = (1, 2, 4)")],
    );
    let output = environment
        .run_cpatch(&format!(
            "test --rev {release} --profile debug --patch fault --json test_unpack"
        ))
        .assert_exit_code(1);
    assert_eq!(output.list_findings(), ["regression test_unpack doctests"]);
    assert_eq!(get_first_failure(&output)["exception"], "DocTestFailure");
}

fn detects_unexpected_success(release: &str) {
    let code = "unittest.expectedFailure(ColorsysTest.test_hls_values)";
    let output =
        run_with_appended_code(release, "Lib/test/test_colorsys.py", code, "test_colorsys")
            .assert_exit_code(1);
    assert_eq!(output.list_findings(), HLS_VALUES);
    assert_eq!(get_first_failure(&output)["kind"], "unexpected-success");
}

fn assert_crash_is_attributed_to_case(release: &str, statement: &str, message: &str) {
    let baseline_output = TestEnvironment::new()
        .run_cpatch(&format!(
            "test --rev {release} --profile debug --no-patches --json test_colorsys"
        ))
        .assert_exit_code(0);
    let output = run_with_colorsys_fault(release, statement, "").assert_exit_code(1);
    assert_eq!(output.list_findings(), HLS_VALUES);
    assert!(
        get_first_failure(&output)["message"].as_str().unwrap().contains(message),
        "{}",
        output.stdout
    );
    assert_eq!(
        output.parse_json()["cases"],
        baseline_output.parse_json()["cases"],
        "the rest of the module still runs"
    );
}

fn detects_segfault(release: &str) {
    assert_crash_is_attributed_to_case(release, "import ctypes; ctypes.string_at(0)", "SIGSEGV");
}

fn detects_abort(release: &str) {
    assert_crash_is_attributed_to_case(release, "os.abort()", "SIGABRT");
}

fn detects_premature_exit_with_status_zero(release: &str) {
    assert_crash_is_attributed_to_case(release, "os._exit(0)", "exited with status 0");
}

fn detects_crash_at_exit(release: &str) {
    let output = run_with_appended_code(
        release,
        "Lib/colorsys.py",
        "import atexit, os; atexit.register(os.abort)",
        "test_colorsys",
    )
    .assert_exit_code(1);
    assert_eq!(output.list_findings(), ["regression test_colorsys -"]);
}

fn detects_hang_and_kills_detached_child(release: &str) {
    let marker = format!("86{}{}", release.replace('.', ""), std::process::id());
    let statement = format!(
        "import subprocess; subprocess.Popen(['sleep', '{marker}'], start_new_session=True); time.sleep(9999)"
    );
    let output = run_with_colorsys_fault(release, &statement, "--timeout 10").assert_exit_code(1);
    assert_eq!(output.list_findings(), HLS_VALUES);
    assert_eq!(
        [&get_first_failure(&output)["kind"], &get_first_failure(&output)["function"]],
        ["hang", "rgb_to_hls"]
    );
    assert_eq!(find_processes("cmdline", &marker), [].into());
}

fn detects_environment_change(release: &str) {
    let output =
        run_with_colorsys_fault(release, "os.environ['LEFT'] = 'behind'", "").assert_exit_code(1);
    assert_eq!(output.list_findings(), ["regression test_colorsys -"]);
    assert!(
        get_first_failure(&output)["message"]
            .as_str()
            .unwrap()
            .starts_with("os.environ was modified")
    );
}

fn detects_failure_with_control_characters(release: &str) {
    let output = run_with_colorsys_fault(release, r"raise ValueError('\x1b[2J \0 \udc80')", "")
        .assert_exit_code(1);
    assert_eq!(output.list_findings(), HLS_VALUES);
    assert_eq!(get_first_failure(&output)["message"], "\x1b[2J \0 \\udc80");
}

fn detects_newly_skipped_test(release: &str) {
    let output = run_with_colorsys_fault(
        release,
        "import unittest; raise unittest.SkipTest('not today')",
        "",
    )
    .assert_exit_code(1);
    assert_eq!(output.list_findings(), HLS_VALUES);
}

/// The patch also touches the test's file, which must not be accepted as the cause of the skip.
fn detects_extension_load_failure(release: &str) {
    let environment = TestEnvironment::new();
    let broken = if release == NEW_RELEASE {
        "\nextern int gone(void);\nint (*const wanted)(void) = gone;\n"
    } else {
        "\nthis is not C\n"
    };
    environment.write_recipe(
        "fault",
        &[
            ("Modules/_lzmamodule.c", END_OF_FILE, broken),
            ("Lib/test/test_lzma.py", END_OF_FILE, "# A comment.\n"),
        ],
    );
    let output = environment.run_cpatch(&format!(
        "test --rev {release} --profile debug --patch fault --json test_lzma test_colorsys"
    ));
    let output =
        output.assert_exit_code(1).assert_output_contains("these modules did not build: _lzma");
    assert_eq!(output.list_findings(), ["regression test_lzma -"]);
}

fn detects_missing_test_classes(release: &str) {
    let environment = TestEnvironment::new();
    let init = r"^PyInit__decimal\(void\)\n\{\n";
    let failing_init = "PyInit__decimal(void)\n{\n    if (Py_IsInitialized()) return PyErr_Format(PyExc_ImportError, \"no\");\n";
    environment.write_recipe("fault", &[("Modules/_decimal/_decimal.c", init, failing_init)]);
    let output = environment.run_cpatch(&format!("test --rev {release} --profile debug --patch fault --json test_decimal -m test_explicit_empty")).assert_exit_code(1);
    assert_eq!(output.list_findings(), ["regression test_decimal test_explicit_empty"]);
    assert_eq!(
        output.parse_json()["findings"][0]["case"],
        "test.test_decimal.CExplicitConstructionTest.test_explicit_empty"
    );
}

fn detects_order_dependent_failure(release: &str) {
    let code = "used = []\ndef rgb_to_hls(*rgb, real=rgb_to_hls):\n    used.append(1)\n    return real(*rgb)\n\
                def rgb_to_yiq(*rgb, real=rgb_to_yiq):\n    assert not used\n    return real(*rgb)";
    let output =
        run_with_appended_code(release, "Lib/colorsys.py", code, "test_colorsys -m '*_values'")
            .assert_exit_code(1);
    assert_eq!(output.list_findings(), ["regression test_colorsys test_yiq_values"]);
    assert_eq!(output.parse_json()["findings"][0]["repetitions"][1]["setting"], "in-module");
}

fn detects_intermittent_failure(release: &str) {
    let directory = create_shared_directory();
    let path = directory.path().join("counter").display().to_string();
    let statement = format!(
        "if rgb == (0, 0, 0): f = open('{path}', 'a'); f.write('.'); n = f.tell(); f.close(); assert n % 2 == 0"
    );
    assert_eq!(
        run_with_colorsys_fault(release, &statement, "-m test_hls_values")
            .assert_exit_code(1)
            .list_findings(),
        HLS_VALUES
    );
}

fn detects_reference_leak_in_c(release: &str) {
    let environment = TestEnvironment::new();
    let function = r"(?<head>^_statistics__normal_dist_inv_cdf_impl\([^{]*\{\n)";
    environment.write_recipe(
        "fault",
        &[("Modules/_statisticsmodule.c", function, "${head}    (void)PyList_New(0);\n")],
    );
    let output = environment.run_cpatch(&format!("test --rev {release} --patch fault --json --refleak test_statistics -m test_quantiles -i TestQuantiles"));
    let output = output.assert_exit_code(1);
    assert_eq!(output.list_findings(), ["regression test_statistics -"]);
    assert_eq!(get_first_failure(&output)["kind"], "leak");
}

/// The Makefiles before 3.12 do not list this header as a dependency.
fn detects_header_only_change(release: &str) {
    let environment = TestEnvironment::new();
    let edit = (
        "Modules/clinic/_statisticsmodule.c.h",
        r"_impl\(module, p, mu, sigma\)",
        "_impl(module, p, mu + 1, sigma)",
    );
    environment.write_recipe("fault", &[edit]);
    let output = environment.run_cpatch(&format!("test --rev {release} --profile debug --patch fault --json test_statistics -m test_quantiles")).assert_exit_code(1);
    assert_eq!(output.list_findings(), ["regression test_statistics test_quantiles"]);
}

macro_rules! on_every_release {
    ($($fault:ident),+ $(,)?) => {$(
        mod $fault {
            use super::*;

            #[test]
            fn on_3_9() {
                $fault(OLD_RELEASE);
            }

            #[test]
            #[ignore = "long"]
            fn on_3_11() {
                $fault(MIDDLE_RELEASE);
            }

            #[test]
            fn on_3_13() {
                $fault(NEW_RELEASE);
            }
        }
    )+};
}

on_every_release!(
    detects_wrong_value,
    detects_failing_subtest,
    detects_failing_class_fixture,
    detects_failing_module_teardown,
    detects_import_error,
    detects_failing_doctest,
    detects_unexpected_success,
    detects_segfault,
    detects_abort,
    detects_premature_exit_with_status_zero,
    detects_crash_at_exit,
    detects_hang_and_kills_detached_child,
    detects_environment_change,
    detects_additional_unraisable_exception,
    detects_failure_with_control_characters,
    detects_newly_skipped_test,
    detects_extension_load_failure,
    detects_missing_test_classes,
    detects_order_dependent_failure,
    detects_intermittent_failure,
    detects_reference_leak_in_c,
    detects_header_only_change,
);

#[test]
fn a_patch_that_crashes_everything_ends_the_run_early() {
    let code =
        "TestCase.run = lambda self, result: (result.startTest(self), __import__('os').abort())";
    let output = run_with_appended_code(OLD_RELEASE, "Lib/unittest/case.py", code, "")
        .assert_exit_code(1)
        .assert_output_contains("nearly every module crashes or hangs");
    assert!(output.parse_json()["modules_run"].as_u64().unwrap() < 40);
}

#[test]
fn a_patch_that_hangs_everything_ends_the_run_early() {
    let code = "TestCase.run = lambda self, result: (result.startTest(self), time.sleep(9999))\nimport time";
    run_with_appended_code(NEW_RELEASE, "Lib/unittest/case.py", code, "--timeout 10")
        .assert_exit_code(1)
        .assert_output_contains("nearly every module crashes or hangs");
}

#[test]
fn a_patch_that_breaks_regrtest_itself_is_one_finding() {
    let output = run_with_appended_code(
        OLD_RELEASE,
        "Lib/unittest/case.py",
        "raise RuntimeError('no tests today')",
        "",
    )
    .assert_exit_code(1);
    let findings = output.parse_json()["findings"].as_array().unwrap().clone();
    assert!(
        findings.len() > 1
            && findings.iter().all(|finding| finding["group"] == findings[0]["group"])
    );
    assert_eq!(get_first_failure(&output)["message"], "no tests today");
}

#[test]
fn a_failure_that_does_not_recur_is_flaky() {
    let directory = create_shared_directory();
    let statement = format!(
        "f = open('{}', 'a'); f.write('.'); n = f.tell(); f.close(); assert n > 1",
        directory.path().join("counter").display()
    );
    assert_eq!(
        run_with_colorsys_fault(OLD_RELEASE, &statement, "-m test_hls_values")
            .assert_exit_code(0)
            .list_findings(),
        ["flaky test_colorsys test_hls_values"]
    );
}

#[test]
fn a_test_that_the_patch_itself_removes_or_skips_is_advice() {
    let code = "del ColorsysTest.test_hls_values\nColorsysTest.test_hsv_values = unittest.skip('no')(ColorsysTest.test_hsv_values)";
    let output =
        run_with_appended_code(OLD_RELEASE, "Lib/test/test_colorsys.py", code, "test_colorsys")
            .assert_exit_code(0);
    assert_eq!(output.list_findings(), [""; 0]);
    output.assert_output_contains("remove or skip test.test_colorsys.ColorsysTest.test_hsv_values, test.test_colorsys.ColorsysTest.test_hls_values");
}

#[test]
fn a_new_failure_in_a_module_that_already_fails_is_found() {
    let environment = TestEnvironment::new();
    environment.unpack_release(OLD_RELEASE, "base");
    environment.run_shell("printf 'def rgb_to_yiq(*rgb): raise OSError(\"old\")\\ndef rgb_to_hsv(*rgb): raise OSError(\"old\")\\n' >> base/Lib/colorsys.py");
    environment.write_recipe(
        "fault",
        &[(
            "Lib/colorsys.py",
            END_OF_FILE,
            "def rgb_to_hls(*rgb): 1 / 0\ndef rgb_to_hsv(*rgb): raise OSError('new')\n",
        )],
    );
    let arguments = "test --rev base --profile debug --json test_colorsys -m '*_values'";
    assert_eq!(
        environment
            .run_cpatch(&format!("{arguments} --patch fault"))
            .assert_exit_code(1)
            .list_findings(),
        [
            "preexisting test_colorsys test_yiq_values",
            "regression test_colorsys test_hls_values",
            "regression test_colorsys test_hsv_values"
        ]
    );
    let unpatched_output = environment
        .run_cpatch(&format!("{arguments} --no-patches"))
        .assert_exit_code(1)
        .assert_output_contains("no other side");
    assert_eq!(
        unpatched_output.list_findings(),
        ["failed test_colorsys test_hsv_values", "failed test_colorsys test_yiq_values"]
    );

    environment.write_recipe("mend", &[("Lib/colorsys.py", r"^def rgb_to_yiq\(\*rgb\).*\n", "")]);
    let fixed_output =
        environment.run_cpatch(&format!("{arguments} --patch mend")).assert_exit_code(0);
    assert_eq!(
        fixed_output.list_findings(),
        ["fixed test_colorsys test_yiq_values", "preexisting test_colorsys test_hsv_values"]
    );
}

fn detects_additional_unraisable_exception(release: &str) {
    let unraisable =
        |statement| format!("class Dying:\n    def __del__(self): {statement}\nDying()\n");
    let environment = TestEnvironment::new();
    let file = "Lib/test/test_colorsys.py";
    environment.unpack_release(release, "base");
    let base_file = format!("base/{file}");
    environment.write_file(&base_file, environment.read_file(&base_file) + &unraisable("1 / 0"));
    for (code, exit_code, verdict) in [
        ("# A comment.\n".to_owned(), 0, "preexisting"),
        (unraisable("2 / 0"), 1, "regression"),
        (unraisable("{}[0]"), 1, "regression"),
    ] {
        environment.write_recipe("fault", &[(file, END_OF_FILE, &code)]);
        let output = environment
            .run_cpatch("test --rev base --profile debug --patch fault --json test_colorsys");
        assert_eq!(
            output.assert_exit_code(exit_code).list_findings(),
            [format!("{verdict} test_colorsys -")]
        );
    }
}

#[test]
#[ignore = "long"]
fn five_full_suites_with_a_no_op_patch_report_no_regression() {
    let environment = TestEnvironment::new();
    environment
        .write_recipe("harmless", &[("Objects/listobject.c", END_OF_FILE, "\n/* A comment. */\n")]);
    for _ in 0..5 {
        let run = environment
            .run_cpatch(&format!(
                "test --rev {OLD_RELEASE} --profile release --patch harmless --fresh --json"
            ))
            .assert_exit_code(0);
        assert!(run.parse_json()["cases"].as_u64().unwrap() > 30_000);
    }
}
