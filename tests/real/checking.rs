//! `cpatch check` on git checkouts of real releases.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use serde_json::Value;

use crate::support::{CommandOutput, MIDDLE_RELEASE, NEW_RELEASE, TestEnvironment, compute_digest};

pub const ADD_NEWS_ENTRY: &str = "mkdir -p Misc/NEWS.d/next/Library; echo 'Mend it.' > Misc/NEWS.d/next/Library/2026-01-31-12-00-00.gh-issue-123456.AbC_de.rst";
const CHECKOUT: &str = "my cpython";

/// A clone with an `upstream/main`, a feature branch, and artifacts of an in-tree build.
pub fn create_checkout(release: &str) -> TestEnvironment {
    let tools = std::env::var("CPATCH_TEST_TOOLS").expect("ci/test sets this");
    let environment =
        TestEnvironment::new().env("PATH", format!("{}:{tools}", std::env::var("PATH").unwrap()));
    environment.unpack_release(release, CHECKOUT);
    run_in_checkout(&environment, "git init -qb main; git config core.compression 0; git config gc.auto 0; git add -Af; git commit -qm base
                 git update-ref refs/remotes/upstream/main HEAD; git switch -qc fix; touch Makefile Python/ceval.o");
    environment
}

pub fn run_in_checkout(environment: &TestEnvironment, script: &str) -> String {
    environment.run_shell(&format!("cd '{CHECKOUT}'; {script}"))
}

pub fn run_check(environment: &TestEnvironment, options: &str) -> CommandOutput {
    let before = compute_digest(environment, CHECKOUT);
    let output = environment.run_cpatch(&format!("check '{CHECKOUT}/Lib' --json {options}"));
    assert_eq!(compute_digest(environment, CHECKOUT), before, "the checkout was written to");
    output
}

pub fn get_check_result(output: &CommandOutput, name: &str) -> Value {
    output.parse_json()["checks"]
        .as_array()
        .unwrap()
        .iter()
        .find(|check| check["name"] == name)
        .unwrap()
        .clone()
}

pub fn list_checks_with_status(output: &CommandOutput, status: &str) -> Vec<String> {
    let checks = output.parse_json()["checks"].as_array().unwrap().clone();
    checks
        .iter()
        .filter(|check| check["status"] == status)
        .map(|check| check["name"].as_str().unwrap().to_owned())
        .collect()
}

fn assert_faults_fail_and_clean_change_passes(release: &str) {
    let environment = create_checkout(release);
    // One fault is committed, one is staged, and the rest are unstaged.
    run_in_checkout(
        &environment,
        r#"
        echo 'def rgb_to_yiq(r, g, b): return 0, 0, 0' >> Lib/colorsys.py; git commit -qam bug
        c=Modules/_bisectmodule.c
        sed -i 's/^    Py_ssize_t mid;/&\n    (void)PyList_New(0);/' $c; git add $c
        sed -i 's/^Return the index where to insert/Return where to insert/' $c
        printf 'static int never_used(void) { return 1; }\n' >> $c
        printf '__attribute__((visibility("default"))) int unprefixed(void) { return 1; } \n' >> $c"#,
    );
    let output =
        run_check(&environment, "--test test_colorsys --test test_bisect --skip check-c-globals")
            .assert_exit_code(1)
            .assert_output_contains("base: upstream/main");
    assert_eq!(
        list_checks_with_status(&output, "failed"),
        ["news", "whitespace", "warnings", "generated-files", "smelly", "refleaks"],
        "{}",
        output.stdout
    );
    assert!(
        output.list_findings().contains(&"regression test_colorsys test_yiq_values".to_owned())
    );
    for (name, expected_text) in [
        ("warnings", "never_used"),
        ("generated-files", "clinic/_bisectmodule.c.h"),
        ("smelly", "unprefixed"),
        ("refleaks", "test_bisect leaked"),
    ] {
        assert!(
            get_check_result(&output, name)["details"].to_string().contains(expected_text),
            "{}",
            get_check_result(&output, name)
        );
    }

    // The offered patch makes the generated files current.
    let fix = get_check_result(&output, "generated-files")["fix"]
        .as_str()
        .unwrap()
        .split_once(": ")
        .unwrap()
        .1
        .to_owned();
    run_in_checkout(
        &environment,
        &format!(
            "{fix}; sed -i '/PyList_New\\|never_used\\|unprefixed/d' Modules/_bisectmodule.c; git checkout -q main -- Lib; {ADD_NEWS_ENTRY}"
        ),
    );
    let output = run_check(&environment, "--test test_bisect --skip refleaks,check-c-globals")
        .assert_exit_code(0);
    assert_eq!(
        list_checks_with_status(&output, "passed"),
        [
            "news",
            "whitespace",
            "sphinx-lint",
            "warnings",
            "generated-files",
            "smelly",
            "check-limited-abi",
            "coverage"
        ]
    );
}

#[test]
fn faults_are_named_on_3_13() {
    assert_faults_fail_and_clean_change_passes(NEW_RELEASE);
}

#[test]
#[ignore = "long"]
fn faults_are_named_on_3_11() {
    assert_faults_fail_and_clean_change_passes(MIDDLE_RELEASE);
}

#[test]
#[ignore = "long"]
fn a_mutable_global_is_named() {
    let environment = create_checkout(NEW_RELEASE);
    run_in_checkout(
        &environment,
        &format!("{ADD_NEWS_ENTRY}; echo 'int _Py_counter = 1;' >> Objects/boolobject.c"),
    );
    let output = run_check(&environment, "--test test_bool --skip refleaks,generated-files")
        .assert_exit_code(1);
    assert_eq!(list_checks_with_status(&output, "failed"), ["check-c-globals"]);
    assert!(
        get_check_result(&output, "check-c-globals")["details"][0]
            .to_string()
            .contains("_Py_counter")
    );
}

#[test]
#[ignore = "long"]
fn new_bytecode_under_the_old_magic_number_gets_advice() {
    let environment = create_checkout(NEW_RELEASE);
    run_in_checkout(
        &environment,
        &format!(
            "{ADD_NEWS_ENTRY}; sed -i 's/^#define MAX_STR_SIZE .*/#define MAX_STR_SIZE 0/' Python/ast_opt.c"
        ),
    );
    let skipped = "refleaks,generated-files,smelly,check-limited-abi,check-c-globals";
    run_check(&environment, &format!("--test test_bool --skip {skipped}"))
        .assert_exit_code(0)
        .assert_output_contains("the magic number has not");
}

#[test]
fn unexercised_code_gives_no_verdict() {
    let environment = create_checkout(NEW_RELEASE);
    run_in_checkout(
        &environment,
        &format!(
            "{ADD_NEWS_ENTRY}; echo '/* More. */' >> PC/winreg.c; echo '# More.' >> Lib/asyncio/windows_utils.py"
        ),
    );
    // test___all__ opens every module, and tests none.
    let options =
        "--test test_colorsys --test test_winreg --test test___all__ --skip generated-files";
    run_check(&environment, options)
        .assert_exit_code(5)
        .assert_output_contains("PC/winreg.c was not compiled")
        .assert_output_contains("Lib/asyncio/windows_utils.py was not used");
    run_in_checkout(&environment, "echo '# More.' >> Lib/colorsys.py");
    run_check(&environment, options)
        .assert_exit_code(0)
        .assert_output_contains("PC/winreg.c was not compiled");
}

#[test]
fn a_new_test_that_passes_without_the_change_gets_advice() {
    let environment = create_checkout(NEW_RELEASE);
    let test = |body: &str| {
        format!(
            "git checkout -q Lib/test; printf 'class New(unittest.TestCase):\\n    def test_new(self):\\n        {body}\\n' >> Lib/test/test_colorsys.py"
        )
    };
    run_in_checkout(
        &environment,
        &format!(
            "{ADD_NEWS_ENTRY}; echo 'ONE = 1' >> Lib/colorsys.py; {}",
            test("colorsys.ONE_THIRD")
        ),
    );
    run_check(&environment, "--test test_colorsys")
        .assert_exit_code(0)
        .assert_output_contains("pass without the change");
    run_in_checkout(&environment, &test("colorsys.ONE"));
    let output = run_check(&environment, "--test test_colorsys").assert_exit_code(0);
    assert_eq!(
        [
            &get_check_result(&output, "tests-need-change")["status"],
            &get_check_result(&output, "tests-need-change")["advice"]
        ],
        [&Value::from("passed"), &Value::Null]
    );
}

#[test]
fn the_base_is_found_and_the_hook_checks_what_is_pushed() {
    let environment = create_checkout(NEW_RELEASE);
    run_check(&environment, "").assert_exit_code(5).assert_output_contains("nothing has changed");
    run_in_checkout(&environment, "echo Old. >> README.rst; git commit -qam maintenance; git update-ref refs/remotes/upstream/3.13 HEAD
                 echo 'Trailing. ' >> Doc/about.rst; git commit -qam docs; git update-ref refs/remotes/origin/main HEAD
                 git worktree add -q ../linked; git checkout -q HEAD~1 -- Doc; echo More. >> Doc/about.rst");
    let output = run_check(&environment, "")
        .assert_exit_code(0)
        .assert_output_contains("base: upstream/3.13")
        .assert_output_contains("changed files: 1");
    assert_eq!(output.parse_json()["modules_run"], 0, "docs need no build");
    run_check(&environment, "--base main")
        .assert_exit_code(0)
        .assert_output_contains("changed files: 2");
    environment
        .run_cpatch("check linked --markdown")
        .assert_exit_code(1)
        .assert_output_contains("| whitespace | FAILED | `Doc/about.rst:");

    let binary = std::path::Path::new(env!("CARGO_BIN_EXE_cpatch")).parent().unwrap().display();
    let hook = concat!(env!("CARGO_MANIFEST_DIR"), "/ci/pre-push");
    let push = format!("PATH='{binary}':$PATH CPATCH_HOME=../home git push -q --dry-run ../fork");
    let push_output = run_in_checkout(
        &environment,
        &format!(
            "git init -q --bare ../fork; mkdir -p .git/hooks; cp '{hook}' .git/hooks; {push} fix 2>&1 || echo refused; {push} main 2>/dev/null >&2 && echo allowed"
        ),
    );
    assert!(
        push_output.contains("trailing whitespace") && push_output.ends_with("refused\nallowed"),
        "{push_output}"
    );

    run_in_checkout(
        &environment,
        "git branch -qD main; git for-each-ref --format='delete %(refname)' refs/remotes | git update-ref --stdin",
    );
    run_check(&environment, "").assert_exit_code(2).assert_output_contains("Give --base");
    environment
        .run_cpatch("check .")
        .assert_exit_code(2)
        .assert_output_contains("not in a git checkout");
}

#[test]
fn watch_reruns_when_a_file_changes() {
    let environment = create_checkout(NEW_RELEASE);
    run_in_checkout(&environment, "echo 'Trailing. ' >> Doc/about.rst");
    let mut watcher = environment
        .create_command(&format!("check '{CHECKOUT}' --watch --skip sphinx-lint"))
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(watcher.stdout.take().unwrap()).lines().map(Result::unwrap);
    let mut read_verdict =
        || lines.find(|line| line.starts_with("FAILED (") || line.starts_with("No regressions"));
    let first = read_verdict();
    run_in_checkout(&environment, "sed -i 's/Trailing. $/Mended./' Doc/about.rst");
    let second = read_verdict();
    watcher.kill().unwrap();
    watcher.wait().unwrap();
    assert_eq!(
        [first.unwrap(), second.unwrap()],
        ["FAILED (1 failed check)", "No regressions found"]
    );
}

#[test]
fn linters_use_the_settings_of_the_checkout_and_blame_only_the_change() {
    let environment = create_checkout(NEW_RELEASE);
    // Release archives lack the file that the per-directory ruff settings extend.
    run_in_checkout(&environment, "touch .ruff.toml; echo 'Old `role`.' >> Doc/about.rst; git add -A .ruff.toml Doc; git commit -qm old
                 git update-ref refs/remotes/upstream/main HEAD; echo 'Fine.' >> Doc/about.rst");
    assert_eq!(
        get_check_result(&run_check(&environment, "").assert_exit_code(0), "sphinx-lint")["status"],
        "passed"
    );
    run_in_checkout(
        &environment,
        "echo 'New `role`.' >> Doc/bugs.rst; echo 'import os' > Doc/tools/extensions/added.py",
    );
    let output = run_check(&environment, "").assert_exit_code(1);
    assert_eq!(list_checks_with_status(&output, "failed"), ["ruff", "sphinx-lint"]);
    assert_eq!(get_check_result(&output, "sphinx-lint")["details"].as_array().unwrap().len(), 1);
    output.assert_output_contains("F401").assert_output_contains("Doc/bugs.rst");
}

#[test]
#[ignore = "long"]
fn a_stale_configure_is_offered_as_a_patch() {
    let environment = create_checkout(NEW_RELEASE);
    run_in_checkout(
        &environment,
        &format!(
            "{ADD_NEWS_ENTRY}; sed -i 's/^AC_OUTPUT$/AC_CHECK_FUNCS([from_the_change])\\n&/' configure.ac"
        ),
    );
    let output =
        run_check(&environment, "--test test_bool --skip generated-files").assert_exit_code(1);
    assert_eq!(list_checks_with_status(&output, "failed"), ["configure"]);
    assert_eq!(
        get_check_result(&output, "configure")["details"],
        serde_json::json!(["configure is out of date", "pyconfig.h.in is out of date"])
    );
    assert!(
        output.parse_json()["autoconf"].as_str().unwrap().contains("Autoconf"),
        "the build ran it too"
    );
}

#[test]
fn files_that_git_checks_out_with_crlf_are_no_change() {
    let environment = create_checkout(NEW_RELEASE);
    run_in_checkout(
        &environment,
        "echo '*.bat text eol=crlf' > .gitattributes; git add .gitattributes
                 git add --renormalize .; git commit -qm endings
                 git update-ref refs/remotes/upstream/main HEAD; echo More. >> Doc/about.rst",
    );
    assert!(
        run_in_checkout(&environment, "git ls-files --eol PCbuild/build.bat")
            .starts_with("i/lf    w/crlf")
    );
    run_check(&environment, "").assert_exit_code(0).assert_output_contains("changed files: 1");
}
