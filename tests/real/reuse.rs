//! A cached result is reused if and only if none of its dependencies has changed.
//! The store is shared and keeps few results of a module, so each test has modules of its own.

use std::fs::File;
use std::io::Read;

use crate::support::{OLD_RELEASE, TestEnvironment, create_shared_directory, create_unique_text};

#[test]
fn repeated_edits_do_not_evict_the_baseline_result() {
    let environment = TestEnvironment::new();
    let arguments = format!("test --rev {OLD_RELEASE} --profile debug --json test_getopt");
    environment.run_cpatch(&format!("{arguments} --no-patches")).assert_exit_code(0);
    let runs = ["Lib/getopt.py"; 4].into_iter().chain(["Doc/about.rst"]).map(|file| {
        environment
            .write_recipe("edit", &[(file, r"\z", &format!("repr({:?})\n", create_unique_text()))]);
        environment
            .run_cpatch(&format!("{arguments} --patch edit"))
            .assert_exit_code(0)
            .parse_json()["modules_run"]
            .clone()
    });
    assert_eq!(Vec::from_iter(runs), [1, 1, 1, 1, 0]);
}

#[test]
fn files_read_or_probed_by_a_subprocess_are_dependencies() {
    let environment = TestEnvironment::new();
    let test = format!(
        "class Child(unittest.TestCase):\n    def test_it(self):\n        import subprocess, sys\n        \
         code = 'import this, os; assert not os.path.exists(\"{}\")'\n        \
         subprocess.run([sys.executable, '-I', '-c', code], env={{}}, check=True, capture_output=True)\n",
        environment.get_path("flag").display()
    );
    environment.write_recipe("child", &[("Lib/test/test_pow.py", r"\z", &test)]);
    environment.write_recipe("fault", &[("Lib/this.py", r"\z", "1 / 0\n")]);
    let arguments =
        format!("test --rev {OLD_RELEASE} --profile debug --json test_pow --patch child");
    environment.run_cpatch(&arguments).assert_exit_code(0);
    assert_eq!(
        environment.run_cpatch(&arguments).assert_exit_code(0).parse_json()["modules_reused"],
        1
    );
    assert_eq!(
        environment.run_cpatch(&format!("{arguments} --fresh")).assert_exit_code(0).parse_json()["modules_reused"],
        0
    );
    environment.run_cpatch(&format!("{arguments} --patch fault")).assert_exit_code(1);
    environment
        .run_cpatch("cache why test_pow")
        .assert_exit_code(0)
        .assert_output_contains("Lib/this.py (the statement at line");
    environment.write_file("flag", "");
    environment.run_cpatch(&arguments).assert_exit_code(1);
}

/// A passing case that counts its runs, and a failing one. FIFO content is not a cache dependency.
fn create_counting_cases(
    environment: &TestEnvironment,
    failing_statement: &str,
) -> (String, impl FnOnce() -> usize + use<>) {
    let directory = create_shared_directory();
    let fifo_path = directory.path().join("count");
    environment.run_shell(&format!("mkfifo {fifo_path:?}"));
    let mut fifo = File::options().read(true).write(true).open(&fifo_path).unwrap();
    let tests = format!(
        "import os\nclass Added(unittest.TestCase):\n    \
         def test_passes(self): out = os.open({:?}, os.O_RDWR); os.write(out, b'.'); os.close(out)\n    \
         def test_fails(self): {failing_statement}  # {}\n",
        fifo_path,
        create_unique_text(),
    );
    let count_runs = move || {
        drop(directory);
        fifo.read(&mut [0; 64]).unwrap()
    };
    (tests, count_runs)
}

#[test]
fn only_the_failing_cases_of_an_unchanged_module_run_again() {
    let environment = TestEnvironment::new();
    let (tests, count_passing_runs) = create_counting_cases(&environment, "1 / 0");
    environment.write_recipe("added", &[("Lib/test/test_unary.py", r"\z", &tests)]);
    let arguments =
        format!("test --rev {OLD_RELEASE} --profile debug --json test_unary --patch added");
    let first = environment.run_cpatch(&arguments).assert_exit_code(1);
    let second = environment.run_cpatch(&arguments).assert_exit_code(1);
    assert_eq!(second.list_findings(), ["regression test_unary test_fails"]);
    assert_eq!(first.parse_json()["cases"], second.parse_json()["cases"]);
    assert_eq!(count_passing_runs(), 1);
}

#[test]
fn failing_cases_suffice_on_both_sides_where_they_change_the_environment() {
    let environment = TestEnvironment::new();
    let (tests, count_passing_runs) =
        create_counting_cases(&environment, "os.environ['LEFT'] = 'behind'; 1 / 0");
    environment.build_python(OLD_RELEASE, "--no-patches");
    environment.unpack_release(OLD_RELEASE, "base");
    let file = "base/Lib/test/test_augassign.py";
    environment.write_file(file, environment.read_file(file) + &tests);
    environment.write_recipe("prose", &[("Doc/about.rst", r"\z", "More.\n")]);
    for _ in 0..2 {
        let output = environment
            .run_cpatch("test --rev base --profile debug --json test_augassign --patch prose");
        assert_eq!(
            output.assert_exit_code(0).list_findings(),
            ["preexisting test_augassign -", "preexisting test_augassign test_fails"]
        );
    }
    assert_eq!(count_passing_runs(), 1);
}

#[test]
fn the_working_directory_of_a_nested_regrtest_is_not_a_dependency() {
    let environment = TestEnvironment::new();
    let test = format!(
        "import os, sys\nbuild = os.path.dirname(sys.executable) + '/build'\n\
         os.listdir(build); os.path.exists(build + '/test_python_1æ/file')  # {}\n",
        create_unique_text()
    );
    environment.write_recipe("look", &[("Lib/test/test_isinstance.py", r"\z", &test)]);
    let arguments =
        format!("test --rev {OLD_RELEASE} --profile debug --json test_isinstance --patch look");
    let python = environment.run_cpatch(&arguments).assert_exit_code(0).parse_json()["python"]
        .as_str()
        .unwrap()
        .to_owned();
    environment
        .write_file(&format!("{}build/test_python_1æ/file", python.trim_end_matches("python")), "");
    assert_eq!(
        environment.run_cpatch(&arguments).assert_exit_code(0).parse_json()["modules_reused"],
        1
    );
}
