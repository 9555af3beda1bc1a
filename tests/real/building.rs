//! Builds and the build cache.

use std::fs;

use crate::support::{
    CommandOutput, NEW_RELEASE, OLD_RELEASE, TestEnvironment, create_unique_text,
};

const DEBUG_OPTIONS: &str = "--rev 3.9.2 --profile debug";

#[test]
fn a_patched_build_compiles_only_what_changed_and_uses_its_own_tree() {
    let environment = TestEnvironment::new();
    environment.build_python(OLD_RELEASE, "--no-patches");
    let docstring = format!("Patched {}", create_unique_text());
    environment.write_recipe("edit", &[("Objects/boolobject.c", r"bool\(x\) -> bool", &docstring)]);
    let python = environment.build_python(OLD_RELEASE, "--patch edit");
    let root = python.parent().unwrap();
    let log = fs::read_to_string(root.with_file_name("build.log")).unwrap();
    assert!((1..8).contains(&log.matches(" -c ").count()), "{log}");
    let script = "import os, sysconfig; print(bool.__doc__, os.__file__, sysconfig.get_config_var('abs_srcdir'))";
    let output = environment
        .run_cpatch(&format!("run {DEBUG_OPTIONS} --patch edit -- -c \"{script}\""))
        .assert_exit_code(0);
    output
        .assert_output_contains(&docstring)
        .assert_output_contains(&format!("{0}/Lib/os.py {0}\n", root.display()));
}

#[test]
fn run_propagates_the_exit_code() {
    TestEnvironment::new()
        .run_cpatch(&format!("run {DEBUG_OPTIONS} -- -c 'raise SystemExit(42)'"))
        .assert_exit_code(42);
}

#[test]
fn bytecode_is_recompiled_by_the_patched_compiler() {
    let environment = TestEnvironment::new();
    let probe = "-- -c 'import colorsys, ftplib, zipimport; print([\"\\n    \" in f.__doc__ for f in (ftplib.FTP.login, ftplib.FTP.abort, zipimport.zipimporter.get_data) if f.__doc__.count(\"\\n\") > 1])'";
    let environment = environment.env("PYTHONDONTWRITEBYTECODE", "");
    environment
        .run_cpatch(&format!("run {DEBUG_OPTIONS} --no-patches {probe}"))
        .assert_exit_code(0)
        .assert_output_contains("[True, True]");
    environment
        .run_cpatch(&format!("run {DEBUG_OPTIONS} {probe}"))
        .assert_exit_code(0)
        .assert_output_contains("[False, False]");
}

#[test]
fn a_compile_error_is_shown_briefly_and_the_failed_build_is_never_used() {
    let environment = TestEnvironment::new();
    environment.write_recipe(
        "typo",
        &[("Objects/boolobject.c", r"\z", "int broken(void) { return undeclared_name; }\n")],
    );
    for _ in 0..2 {
        let output = environment
            .run_cpatch(&format!("build {DEBUG_OPTIONS} --patch typo"))
            .assert_exit_code(4)
            .assert_output_contains("undeclared_name")
            .assert_output_contains("build.log");
        assert!(output.stderr.lines().count() < 30, "{}", output.stderr);
    }
}

#[test]
fn a_baseline_build_failure_gives_no_verdict() {
    let environment = TestEnvironment::new();
    environment.build_python(OLD_RELEASE, "--no-patches");
    environment.unpack_release(OLD_RELEASE, "broken");
    environment.run_shell("echo 'not C' >> broken/Objects/boolobject.c");
    environment
        .run_cpatch("test --rev broken --profile debug test_bool")
        .assert_exit_code(5)
        .assert_output_contains("the unpatched revision does not build");
}

#[test]
fn a_missing_compiler_is_named() {
    let environment = TestEnvironment::new();
    environment
        .run_cpatch(&format!("build {DEBUG_OPTIONS} --cc no-such-cc"))
        .assert_exit_code(5)
        .assert_output_contains("no-such-cc");
    environment
        .env("PATH", "/nonexistent")
        .run_cpatch(&format!("build {DEBUG_OPTIONS}"))
        .assert_exit_code(5)
        .assert_output_contains("build-essential");
}

#[test]
fn build_variables_in_the_environment_are_ignored() {
    let python = TestEnvironment::new().build_python(OLD_RELEASE, "");
    let conflicting_variables = [
        ("CFLAGS", "-nonsense"),
        ("MAKEFLAGS", "-n"),
        ("PYTHONHOME", "/nowhere"),
        ("FORCE_COLOR", "1"),
        ("CC", "false"),
    ];
    let environment = conflicting_variables
        .iter()
        .fold(TestEnvironment::new(), |environment, (name, value)| environment.env(name, value));
    assert_eq!(environment.build_python(OLD_RELEASE, ""), python);
    environment.run_cpatch(&format!("test {DEBUG_OPTIONS} --fresh test_bool"))
        .assert_exit_code(0)
        .assert_output_contains("CFLAGS in the environment is ignored; to use it, pass --configure-arg 'CFLAGS=-nonsense'")
        .assert_output_contains("CC in the environment is ignored; to use it, pass --cc false");
}

#[test]
fn concurrent_processes_share_one_build() {
    let environment = TestEnvironment::new();
    environment.write_recipe(
        "edit",
        &[("Lib/colorsys.py", r"\z", &format!("# {}\n", create_unique_text()))],
    );
    let build = || {
        environment.run_cpatch(&format!("build {DEBUG_OPTIONS} --patch edit")).assert_exit_code(0)
    };
    let runs: Vec<CommandOutput> = std::thread::scope(|scope| {
        [(); 4].map(|()| scope.spawn(build)).map(|run| run.join().unwrap())
    })
    .into();
    assert!(runs.iter().all(|run| run.stdout == runs[0].stdout));
    assert_eq!(runs.iter().filter(|run| run.stderr.contains("compile ...")).count(), 1);
}

fn build_optimized(options: &str) -> serde_json::Value {
    let output = TestEnvironment::new()
        .run_cpatch(&format!("build --json {options}"))
        .assert_exit_code(0)
        .parse_json();
    assert!(output["training"]["cases_passed"].as_u64().unwrap() > 1000, "{output}");
    output
}

#[test]
#[ignore = "long"]
fn build_and_test_succeed_with_default_options() {
    build_optimized("--rev 3.9.2");
    let output = TestEnvironment::new().run_cpatch("test --rev 3.9.2 --json").assert_exit_code(0);
    assert!(output.list_findings().iter().any(|finding| finding.starts_with("known test_doctest")));
}

#[test]
#[ignore = "long"]
fn pgo_training_runs_on_3_13() {
    build_optimized("--rev 3.13.5 --configure-arg 'OPT=-O1 -DNDEBUG'");
}

#[test]
#[ignore = "long"]
fn with_clang_a_training_failure_is_named_and_no_training_at_all_fails_the_build() {
    let build = "build --rev 3.9.2 --cc clang --configure-arg 'OPT=-O1 -DNDEBUG' --patch";
    let environment = TestEnvironment::new();
    environment.write_recipe(
        "one",
        &[(
            "Lib/test/test_array.py",
            r"\z",
            "class Added(unittest.TestCase):\n    def test_added(self): 1 / 0\n",
        )],
    );
    environment
        .run_cpatch(&format!("{build} one"))
        .assert_exit_code(0)
        .assert_output_contains("Added.test_added: ZeroDivisionError");
    environment.write_recipe(
        "all",
        &[(
            "Lib/unittest/case.py",
            r"\z",
            "TestCase.run = lambda *args: __import__('os').abort()\n",
        )],
    );
    environment
        .run_cpatch(&format!("{build} all"))
        .assert_exit_code(4)
        .assert_output_contains("produced no profile");
}

#[test]
#[ignore = "long"]
fn configure_arguments_and_a_prefix_take_effect() {
    let environment = TestEnvironment::new();
    let options = "--profile debug --configure-arg --disable-gil --configure-arg --enable-shared --configure-arg --with-lto --configure-arg OPT=-O0 --configure-arg py_cv_module__lzma=n/a --prefix installed";
    let python = environment
        .run_cpatch(&format!("build --rev {NEW_RELEASE} {options}"))
        .assert_exit_code(0)
        .assert_output_contains("_lzma is missing; it needs liblzma-dev")
        .stdout;
    let build_properties = environment.run_shell(&format!(
        "{} -c 'import sys, ssl; print(sys._is_gil_enabled(), sys.prefix)'",
        python.trim()
    ));
    assert_eq!(build_properties, format!("False {}", environment.get_path("installed").display()));
}

#[test]
fn a_failed_extension_is_rebuilt_after_a_fix() {
    let environment = TestEnvironment::new();
    let unique_comment = format!("/* {} */\n", create_unique_text());
    for (text, code) in [("not C\n", 1), ("", 0)] {
        let edits = [
            ("Modules/syslogmodule.c", r"\z", &*format!("{unique_comment}{text}")),
            ("Modules/spwdmodule.c", r"\z", &unique_comment),
        ];
        environment.write_recipe("edit", &edits);
        environment
            .run_cpatch(&format!("run {DEBUG_OPTIONS} --patch edit -- -c 'import syslog'"))
            .assert_exit_code(code);
    }
}

#[test]
fn a_ccache_limit_of_zero_turns_ccache_off() {
    let environment = TestEnvironment::new().env("CPATCH_CCACHE_GB", "0");
    TestEnvironment::new().build_python(OLD_RELEASE, "--no-patches");
    environment.write_recipe(
        "edit",
        &[("Objects/boolobject.c", r"\z", &format!("/* {} */\n", create_unique_text()))],
    );
    let python = environment.build_python(OLD_RELEASE, "--patch edit");
    let log = fs::read_to_string(python.parent().unwrap().with_file_name("build.log")).unwrap();
    // cpatch passes the first option only without ccache, and the second only with it.
    assert!(log.contains("-fmacro-prefix-map") && !log.contains(" -MD "), "{log}");
}

#[test]
fn a_header_that_shadows_another_is_compiled_in() {
    let environment = TestEnvironment::new();
    environment.build_python(OLD_RELEASE, "--no-patches");
    // Objects/boolobject.c includes Include/longintrepr.h, and looks in its own directory first.
    let diff = "--- /dev/null\n+++ b/Objects/longintrepr.h\n@@ -0,0 +1 @@\n+#error new header\n";
    environment.write_file("shadow.diff", diff);
    environment
        .run_cpatch(&format!("build {DEBUG_OPTIONS} --patch shadow.diff"))
        .assert_exit_code(4)
        .assert_output_contains("#error new header");
}
