//! An edit reruns the modules that entered a function that it changes, and no others.
//! The store is shared and keeps few results of a module, so each test has modules of its own.

use serde_json::{Value, json};

use crate::support::{NEW_RELEASE, OLD_RELEASE, TestEnvironment, create_unique_text};

/// An edit, its exit code, and the modules that it reruns, each with a part of its reason.
type Case<'a> = ((&'a str, &'a str, &'a str), i32, &'a [(&'a str, &'a str)]);

/// Caches the baseline's results of `modules`, then tests each of `cases`.
/// `STAMP` in an edit makes its build new.
fn assert_selections(release: &str, modules: &str, cases: &[Case]) {
    let environment = TestEnvironment::new();
    let arguments = format!("test --rev {release} --profile debug --json {modules}");
    for &((file, pattern, text), exit_code, expected_reasons) in cases {
        // A reason refers to the most recently used result.
        environment.run_cpatch(&format!("{arguments} --no-patches")).assert_exit_code(0);
        let text = text.replace("STAMP", &create_unique_text());
        environment.write_recipe("edit", &[(file, pattern, &text)]);
        let output = environment.run_cpatch(&format!("{arguments} --patch edit"));
        let run = output.assert_exit_code(exit_code).parse_json();
        let reasons = run["ran_because"].as_object().unwrap();
        let is_expected = |((name, reason), (module, part)): ((&String, &Value), &(&str, &str))| {
            name == module && reason.as_str().unwrap().contains(part)
        };
        assert!(
            reasons.len() == expected_reasons.len()
                && reasons.iter().zip(expected_reasons).all(is_expected),
            "{file}: {text}: {reasons:?}"
        );
    }
}

#[test]
fn python_edits_select_by_function_and_by_name() {
    let all_modules = [("test_longexp", "tempfile.py"), ("test_netrc", "tempfile.py")];
    assert_selections(
        OLD_RELEASE,
        "test_longexp test_netrc",
        &[
            (("Lib/netrc.py", r"\A", "# STAMP\n"), 0, &[]),
            (("Lib/tempfile.py", "No usable temporary filename", "STAMP"), 0, &[]),
            (
                ("Lib/netrc.py", r"self\.macros = \{\}", "self.macros = 'STAMP'"),
                1,
                &[("test_netrc", "__init__() in Lib/netrc.py")],
            ),
            (("Lib/netrc.py", r"\z", "stamp_value = 'STAMP'\n"), 0, &[("test_netrc", "a name")]),
            (("Lib/tempfile.py", r"\z", "repr('STAMP')\n"), 0, &all_modules),
        ],
    );
}

#[test]
fn c_edits_select_by_machine_code() {
    for release in [OLD_RELEASE, NEW_RELEASE] {
        assert_selections(
            release,
            "test_range test_syslog",
            &[
                (("Objects/rangeobject.c", r"\A", "// STAMP\n"), 0, &[]),
                (
                    (
                        "Objects/rangeobject.c",
                        r#"ValueError, "%R is not in range""#,
                        r#"KeyError, "STAMP""#,
                    ),
                    1,
                    &[("test_range", "range_index() in python")],
                ),
                (
                    (
                        "Modules/syslogmodule.c",
                        r"  closelog\(\);",
                        r#"  closelog(); unsetenv("STAMP");"#,
                    ),
                    0,
                    &[("test_syslog", "syslog_closelog")],
                ),
            ],
        );
    }
}

#[test]
fn an_edit_to_a_frozen_module_selects_by_function() {
    assert_selections(
        NEW_RELEASE,
        "test_longexp test_posixpath",
        &[(
            ("Lib/posixpath.py", r"ValueError\('commonpath\(\) arg is an empty", "KeyError('STAMP"),
            1,
            &[("test_posixpath", "commonpath() in Lib/posixpath.py")],
        )],
    );
}

#[test]
fn a_function_that_only_an_isolated_subprocess_enters_is_recorded() {
    let environment = TestEnvironment::new();
    let test = "class Child(unittest.TestCase):\n    def test_it(self):\n        \
                import subprocess, sys\n        \
                code = 'import nturl2path; nturl2path.url2pathname(\"a\")'\n        \
                subprocess.run([sys.executable, '-I', '-c', code], env={}, check=True)\n";
    environment.write_recipe("child", &[("Lib/test/test_opcodes.py", r"\z", test)]);
    let arguments =
        format!("test --rev {OLD_RELEASE} --profile debug --json test_opcodes --patch child");
    environment.run_cpatch(&arguments).assert_exit_code(0);
    for (comment, exit_code, reused_count) in [("# Windows itself uses", 1, 0), ("# becomes", 0, 1)]
    {
        let fault = format!("assert not {:?}\n    {comment}", create_unique_text());
        environment.write_recipe("fault", &[("Lib/nturl2path.py", comment, &fault)]);
        let output = environment.run_cpatch(&format!("{arguments} --patch fault"));
        assert_eq!(output.assert_exit_code(exit_code).parse_json()["modules_reused"], reused_count);
    }
}

#[test]
fn a_new_module_selects_only_the_tests_that_can_import_it() {
    for release in [OLD_RELEASE, NEW_RELEASE] {
        let environment = TestEnvironment::new();
        let arguments = format!("test --rev {release} --profile debug --json test_eof test_cmath");
        environment.run_cpatch(&format!("{arguments} --no-patches")).assert_exit_code(0);
        let format_diff = |path| {
            let line = format!("raise KeyError({:?})", create_unique_text());
            format!("--- /dev/null\n+++ b/{path}\n@@ -0,0 +1 @@\n+{line}\n")
        };
        let unused_files = ["Lib/unused_module.py", "Lib/test/test_unused_module.py"];
        environment.write_file("unused.diff", unused_files.map(format_diff).concat());
        let output = environment.run_cpatch(&format!("{arguments} --patch unused.diff"));
        assert_eq!(output.assert_exit_code(0).parse_json()["ran_because"], json!({}));

        environment.write_file("used.diff", format_diff("Lib/cmath.py"));
        let output = environment.run_cpatch(&format!("{arguments} --patch used.diff"));
        assert_eq!(output.assert_exit_code(1).list_findings(), ["regression test_cmath -"]);
    }
}
