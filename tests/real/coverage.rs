//! `test --coverage` and `check` list the changed lines that ran, and those that did not.

use serde_json::json;

use crate::checking::{ADD_NEWS_ENTRY, create_checkout, run_check, run_in_checkout};
use crate::support::{NEW_RELEASE, OLD_RELEASE, TestEnvironment};

const PYTHON_CODE: &str = r#"def describe(value):
    """A docstring."""
    # A comment.
    if value == 1:
        return ('one'
                'unit')
    elif value == 2:
        try:
            return 'two'
        except KeyError:
            return None
    else:
        raise ValueError(value)
"#;
const C_CODE: &str = r#"int puts(const char *text);
static int describe(int value) {
    if (value == 1) {
        return puts(
            "one");
    }
#ifdef NEVER_DEFINED
    value++;
#endif
    return 2;
}
"#;
/// Line 5 of `PYTHON_CODE` runs only in a subprocess.
const TEST_CODE: &str = r#"class Added(unittest.TestCase):
    def test_it(self):
        import _statistics, subprocess, sys, colorsys
        colorsys.describe(2)
        code = 'import colorsys; colorsys.describe(1)'
        subprocess.run([sys.executable, '-I', '-c', code], env={}, check=True)
"#;

#[test]
fn changed_lines_are_classified_in_python_and_c() {
    for release in [OLD_RELEASE, NEW_RELEASE] {
        let environment = TestEnvironment::new();
        let c_file = "Modules/_statisticsmodule.c";
        environment.write_recipe(
            "edit",
            &[
                ("Lib/colorsys.py", r"\A", PYTHON_CODE),
                (c_file, r"\A", C_CODE),
                (c_file, "return PyModuleDef_Init", "describe(0); return PyModuleDef_Init"),
                ("Lib/test/test_colorsys.py", r"\z", TEST_CODE),
            ],
        );
        let arguments = format!("test --rev {release} --coverage --patch edit test_colorsys");
        let run = environment.run_cpatch(&format!("{arguments} --json"));
        let mut coverage = run.assert_exit_code(0).parse_json()["coverage"].clone();
        // The number of the line with the call depends on the release.
        assert!(coverage[1]["executed"].as_array_mut().unwrap().pop().unwrap().as_u64() > Some(99));
        let expected_coverage = json!([
            {"file": "Lib/colorsys.py", "executed": [1, 4, 5, 6, 7, 8, 9], "missed": [10, 11, 13]},
            {"file": c_file, "executed": [2, 3, 10], "missed": [4, 5]},
        ]);
        assert_eq!(coverage, expected_coverage, "{release}");

        let message = "no test ran Lib/colorsys.py:10-11, 13";
        environment.run_cpatch(&arguments).assert_exit_code(0).assert_output_contains(message);
        environment
            .run_cpatch("report --html page.html --github")
            .assert_exit_code(0)
            .assert_output_contains("::notice file=Lib/colorsys.py,line=10,");
        assert!(environment.read_file("page.html").contains(message));
    }
}

#[test]
fn a_missed_line_does_not_fail_check() {
    let environment = create_checkout(NEW_RELEASE);
    let edit = r"sed -i '1i def unused():\n    return 1\n' Lib/colorsys.py";
    run_in_checkout(&environment, &format!("{ADD_NEWS_ENTRY}; {edit}"));
    let run = run_check(&environment, "--test test_colorsys").assert_exit_code(0).parse_json();
    assert_eq!(
        run["coverage"],
        json!([{"file": "Lib/colorsys.py", "executed": [1], "missed": [2]}])
    );
}
