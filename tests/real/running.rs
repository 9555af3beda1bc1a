//! Test selection in `cpatch test`, and the environment in which tests run.

use crate::support::{NEW_RELEASE, OLD_RELEASE, TestEnvironment};

fn run_unpatched(release: &str, options: &str) -> crate::support::CommandOutput {
    TestEnvironment::new()
        .run_cpatch(&format!("test --rev {release} --profile debug --no-patches --json {options}"))
}

#[test]
fn an_empty_selection_never_passes() {
    for release in [OLD_RELEASE, NEW_RELEASE] {
        run_unpatched(release, "test_nosuch")
            .assert_exit_code(5)
            .assert_output_contains("no test module");
        run_unpatched(release, "test_bool -m nosuch")
            .assert_exit_code(5)
            .assert_output_contains("matched no case");
        run_unpatched(release, "test_bool -m test_math -m nosuch")
            .assert_exit_code(5)
            .assert_output_contains("`nosuch` matched no case");
        run_unpatched(release, "test_winreg")
            .assert_exit_code(5)
            .assert_output_contains("no test case ran");
        run_unpatched(release, "test_bool -x test_bool").assert_exit_code(5);
        run_unpatched(release, "test_bool -u nosuch")
            .assert_exit_code(2)
            .assert_output_contains("largefile");
    }
}

#[test]
fn tests_are_named_and_filtered_as_in_regrtest() {
    let count_cases = |options: &str| {
        run_unpatched(NEW_RELEASE, options).assert_exit_code(0).parse_json()["cases"]
            .as_u64()
            .unwrap()
    };
    assert_eq!(count_cases("Lib/test/test_bool.py -m test_math"), 1);
    assert_eq!(
        count_cases("test.test_bool -i test_math") + 1,
        count_cases("test_bool test_colorsys -x test_colorsys")
    );
    assert!(
        run_unpatched(NEW_RELEASE, "test_future_stmt --fresh").assert_exit_code(0).parse_json()["modules_run"]
            .as_u64()
            .unwrap()
            > 2
    );
}

#[test]
fn resources_enable_tests() {
    let environment = TestEnvironment::new();
    let added = "from test import support\n@support.requires_resource('cpu')\nclass Heavy(unittest.TestCase):\n    def test_it(self): 1 / 0\n";
    environment.write_recipe("heavy", &[("Lib/test/test_colorsys.py", r"\z", added)]);
    let arguments = format!("test --rev {OLD_RELEASE} --profile debug --patch heavy test_colorsys");
    environment.run_cpatch(&arguments).assert_exit_code(0);
    environment
        .run_cpatch(&format!("{arguments} -u all,-network,-urlfetch"))
        .assert_exit_code(1)
        .assert_output_contains("Heavy.test_it");
}

#[test]
fn the_vsock_tests_do_not_run_even_when_asked_for() {
    let output = run_unpatched(OLD_RELEASE, "test_socket -m '*VSOCK*'")
        .assert_exit_code(5)
        .assert_output_contains("no test case ran");
    assert_eq!(output.parse_json()["cases"], 0);
}

#[test]
fn tests_get_only_loopback_a_private_home_and_default_signal_handlers() {
    let environment = TestEnvironment::new().env("SECRET_TOKEN", "x");
    let checks = format!(
        "import os, signal, socket\nclass Surroundings(unittest.TestCase):\n    def test_all(self):\n        \
         self.assertEqual([name for _, name in socket.if_nameindex() if not name.endswith('0') or name == 'eth0'], ['lo'])\n        \
         socket.create_server(('127.0.0.1', 0)).close()\n        \
         self.assertEqual(os.listdir(os.environ['HOME']), [])\n        \
         self.assertLess(len(os.environ['TMPDIR']), 30)\n        \
         self.assertNotIn('SECRET_TOKEN', os.environ)\n        \
         self.assertEqual(os.getuid(), {})\n        \
         self.assertIs(signal.getsignal(signal.SIGINT), signal.default_int_handler)\n        \
         self.assertEqual(signal.getsignal(signal.SIGHUP), signal.SIG_DFL)\n",
        environment.run_shell("id -u")
    );
    environment.write_recipe("look", &[("Lib/test/test_colorsys.py", r"\z", &checks)]);
    let arguments = format!(
        "test --rev {OLD_RELEASE} --profile debug --patch look --fresh test_colorsys -m Surroundings"
    );
    let signal_ignoring_wrapper = ["sh", "-c", "trap '' INT HUP; exec \"$@\"", "sh"];
    environment
        .run_cpatch_with_wrapper(&signal_ignoring_wrapper, &arguments)
        .assert_exit_code(0)
        .assert_output_contains("1 case,");
}

#[test]
fn failed_reruns_the_last_findings_and_each_finding_reproduces() {
    let environment = TestEnvironment::new();
    environment.write_recipe(
        "fault",
        &[("Lib/colorsys.py", r"\z", "def rgb_to_yiq(*rgb): raise ValueError('\\x1b[2J')\n")],
    );
    let first = environment
        .run_cpatch(&format!(
            "test --rev {OLD_RELEASE} --profile debug --patch fault --json test_colorsys test_bool"
        ))
        .assert_exit_code(1);
    let rerun = environment.run_cpatch("test --failed --json").assert_exit_code(1);
    assert_eq!(
        (rerun.list_findings(), rerun.parse_json()["modules_run"].as_u64()),
        (first.list_findings(), Some(1))
    );

    let command =
        first.parse_json()["findings"][0]["reproduce"].as_str().unwrap().replacen("cpatch ", "", 1);
    let output = environment
        .run_cpatch(&command)
        .assert_exit_code(1)
        .assert_output_contains("1 case,")
        .assert_output_contains("in rgb_to_yiq")
        .assert_output_contains(r"ValueError: \u{1b}[2J");
    assert!(!output.stdout.contains('\x1b') && !output.stderr.contains('\x1b'));
}

#[test]
fn fail_fast_runs_affected_modules_first_and_stops_at_the_first_regression() {
    let environment = TestEnvironment::new();
    environment.write_recipe("fault", &[("Lib/colorsys.py", r"\z", "del rgb_to_yiq\n")]);
    let output = environment
        .run_cpatch(&format!(
            "test --rev {OLD_RELEASE} --profile debug --patch fault --fail-fast --fresh --json"
        ))
        .assert_exit_code(1)
        .assert_output_contains("ended early");
    assert!(output.parse_json()["modules_run"].as_u64().unwrap() < 50);
}

#[test]
fn an_edit_to_an_uncompiled_file_is_reported() {
    let environment = TestEnvironment::new();
    let run_tests = |file, text| {
        environment.write_recipe("idle", &[(file, r"\z", text)]);
        environment.run_cpatch(&format!(
            "test --rev {NEW_RELEASE} --profile debug --patch idle test_keyword"
        ))
    };
    run_tests("PC/winreg.c", "int more;\n")
        .assert_exit_code(5)
        .assert_output_contains("PC/winreg.c was not compiled");
    run_tests("Python/bytecodes.c", "// More.\n").assert_exit_code(0);
}
