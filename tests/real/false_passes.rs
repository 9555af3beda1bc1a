//! Faults that a passing result could hide: edited tests, a broken harness, stored results, seeds.

use crate::support::{
    CommandOutput, NEW_RELEASE, OLD_RELEASE, TestEnvironment, create_unique_text,
};

const END_OF_FILE: &str = r"\z";
const TESTS: &str = "Lib/test/test_colorsys.py";
/// Makes `test_yiq_values` and `test_yiq_roundtrip` fail.
const BREAK_YIQ: (&str, &str, &str) =
    ("Lib/colorsys.py", END_OF_FILE, "def rgb_to_yiq(r, g, b): return 9, 9, 9\n");
const YIQ_REGRESSIONS: [&str; 2] =
    ["regression test_colorsys test_yiq_roundtrip", "regression test_colorsys test_yiq_values"];

fn run_with_edits(release: &str, edits: &[(&str, &str, &str)], selection: &str) -> CommandOutput {
    let environment = TestEnvironment::new();
    environment.write_recipe("edits", edits);
    environment.run_cpatch(&format!(
        "test --rev {release} --profile debug --patch edits --json {selection}"
    ))
}

#[test]
fn an_edit_that_silences_a_failure_is_a_regression_with_that_failure() {
    let decorate = |decorator| {
        format!(
            "for name in 'test_yiq_values', 'test_yiq_roundtrip':\n    \
             setattr(ColorsysTest, name, {decorator}(getattr(ColorsysTest, name)))\n"
        )
    };
    let module_skip = "raise unittest.SkipTest('later')\n".to_owned();
    for edit in
        [decorate("unittest.skip('later')"), decorate("unittest.expectedFailure"), module_skip]
    {
        let output =
            run_with_edits(OLD_RELEASE, &[BREAK_YIQ, (TESTS, END_OF_FILE, &edit)], "test_colorsys")
                .assert_exit_code(1);
        assert_eq!(output.list_findings(), YIQ_REGRESSIONS, "{edit}");
        let finding = &output.parse_json()["findings"][0];
        assert_eq!(finding["outcome"]["failed"][0]["exception"], "AssertionError");
        assert!(!finding["silenced_as"].is_null());
    }
}

#[test]
fn removed_cases_are_named_where_the_original_tests_do_not_import() {
    let edits = [
        ("Lib/textwrap.py", END_OF_FILE, "del indent\n"),
        ("Lib/test/test_textwrap.py", r"dedent, indent, shorten", "dedent, shorten"),
        ("Lib/test/test_textwrap.py", END_OF_FILE, "del IndentTestCase\n"),
    ];
    let output = run_with_edits(OLD_RELEASE, &edits, "test_textwrap").assert_exit_code(5);
    output
        .assert_output_contains("IndentTestCase.test_indent")
        .assert_output_contains("ImportError: cannot import name 'indent'");

    let skip = "def shorten(*args, **options): raise __import__('unittest').SkipTest('no')\n";
    let edits = [&edits[..], &[("Lib/textwrap.py", END_OF_FILE, skip)]].concat();
    let output = run_with_edits(OLD_RELEASE, &edits, "test_textwrap -m test_empty_string")
        .assert_exit_code(1);
    assert_eq!(output.list_findings(), ["regression test_textwrap test_empty_string"]);
}

#[test]
fn a_harness_that_hides_failures_gives_no_verdict() {
    let case = "Lib/unittest/case.py";
    let result = "Lib/unittest/result.py";
    let save_env = "Lib/test/libregrtest/save_env.py";
    for (release, file, code, misreported) in [
        (OLD_RELEASE, case, "TestCase._callTestMethod = lambda self, method: None", "fails in"),
        (
            NEW_RELEASE,
            result,
            "TestResult.addError = lambda s, test, _: s.addSuccess(test)",
            "an error",
        ),
        (
            NEW_RELEASE,
            result,
            "TestResult.addSkip = lambda s, test, _: s.addSuccess(test)",
            "skips by",
        ),
        (NEW_RELEASE, case, "TestCase.assertAlmostEqual = lambda *_: None", "assertAlmostEqual"),
        (OLD_RELEASE, save_env, "saved_test_environment.resources = ()", "alters the environment"),
    ] {
        let output =
            run_with_edits(release, &[(file, END_OF_FILE, &format!("{code}\n"))], "test_colorsys");
        output
            .assert_exit_code(5)
            .assert_output_contains("no longer reports failures")
            .assert_output_contains(misreported);
    }
}

#[test]
fn a_cached_baseline_skip_is_invalidated_when_its_condition_changes() {
    let environment = TestEnvironment::new();
    let tools = environment.write_file("tools/README", "").with_file_name("");
    let environment =
        environment.env("PATH", format!("{}:{}", tools.display(), std::env::var("PATH").unwrap()));
    environment.build_python(OLD_RELEASE, "--no-patches");
    environment.unpack_release(OLD_RELEASE, "base");
    let case = "import shutil\nclass Added(unittest.TestCase):\n    \
                @unittest.skipUnless(shutil.which('rare-tool'), 'no tool')\n    \
                def test_tool(self): pass\n";
    environment.write_file(
        &format!("base/{TESTS}"),
        environment.read_file(&format!("base/{TESTS}")) + case,
    );
    environment
        .write_recipe("fault", &[("Lib/shutil.py", END_OF_FILE, "def which(name): return None\n")]);
    let arguments = "test --rev base --profile debug --patch fault --json test_colorsys";
    environment.run_cpatch(arguments).assert_exit_code(0);
    environment.run_shell("touch tools/rare-tool; chmod +x tools/rare-tool");
    assert_eq!(
        environment.run_cpatch(arguments).assert_exit_code(1).list_findings(),
        ["regression test_colorsys test_tool"]
    );
}

#[test]
fn a_failure_that_depends_on_the_hash_seed_overrides_a_stored_pass() {
    let environment = TestEnvironment::new();
    let code = format!(
        "def iskeyword(name, real=iskeyword): return real(name) and hash('v') % 2  # {}\n",
        create_unique_text()
    );
    // regrtest itself uses `keyword`, so the fault goes into the test's view of it.
    let code = format!("iskeyword = keyword.iskeyword\n{code}keyword.iskeyword = iskeyword\n");
    environment.write_recipe("fault", &[("Lib/test/test_keyword.py", END_OF_FILE, &code)]);
    let arguments =
        format!("test --rev {OLD_RELEASE} --profile debug --patch fault --json test_keyword");
    let python = environment.build_python(OLD_RELEASE, "--patch fault");
    let find_seed = |remainder: &str| {
        let probe =
            |seed: &u32| format!("PYTHONHASHSEED={seed} {python:?} -c \"print(hash('v') % 2)\"");
        (1..).find(|seed| environment.run_shell(&probe(seed)) == remainder).unwrap()
    };
    let passing = format!("{arguments} --seed {}", find_seed("1"));
    environment.run_cpatch(&passing).assert_exit_code(0);
    assert_eq!(
        environment.run_cpatch(&passing).assert_exit_code(0).parse_json()["modules_reused"],
        1
    );
    environment
        .run_cpatch(&format!("{arguments} --fresh --seed {}", find_seed("0")))
        .assert_exit_code(1);
    assert_eq!(
        environment.run_cpatch(&passing).assert_exit_code(0).parse_json()["modules_reused"],
        0
    );

    // Without --seed, the first run takes the failing seed and each repetition draws another.
    let finding =
        environment.run_cpatch(&arguments).assert_exit_code(1).parse_json()["findings"][0].clone();
    let repetitions = &finding["repetitions"][0];
    assert!(repetitions["rounds"] == 3 || repetitions["patched"] != repetitions["rounds"]);
    let reproduce = finding["reproduce"].as_str().unwrap().strip_prefix("cpatch ").unwrap();
    assert!(reproduce.contains("--seed="), "{reproduce}");
    environment
        .run_cpatch(reproduce)
        .assert_exit_code(1)
        .assert_output_contains("3 of 3 runs patched");
}

#[test]
fn both_sides_get_the_same_seed_for_random() {
    let environment = TestEnvironment::new();
    environment.build_python(NEW_RELEASE, "--no-patches");
    environment.unpack_release(NEW_RELEASE, "base");
    let case = "import random\nclass Added(unittest.TestCase):\n    \
                def test_random(self): self.fail(random.getrandbits(60))\n";
    environment.write_file(
        &format!("base/{TESTS}"),
        environment.read_file(&format!("base/{TESTS}")) + case,
    );
    environment.write_recipe("comment", &[("Lib/colorsys.py", END_OF_FILE, "# A comment.\n")]);
    let arguments = "test --rev base --profile debug --patch comment --json --fresh test_colorsys";
    let finding =
        environment.run_cpatch(arguments).assert_exit_code(0).parse_json()["findings"][0].clone();
    let get_message = |side: &str| finding[side]["failed"][0]["message"].clone();
    assert!(get_message("outcome").is_string());
    assert_eq!(get_message("outcome"), get_message("unpatched"));
}

#[test]
fn a_second_change_to_an_altered_environment_is_a_regression() {
    let format_test_case = |name: &str, statement: &str| {
        format!("import os, sys\nColorsysTest.{name} = lambda self: {statement}\n")
    };
    let format_setenv = |name: &str| format!("os.environ.update({name}='1')");
    for release in [OLD_RELEASE, NEW_RELEASE] {
        let environment = TestEnvironment::new();
        environment.build_python(release, "--no-patches");
        environment.unpack_release(release, "base");
        let first = format_test_case("test_first", &format_setenv("FIRST"))
            + &format_test_case("test_path", "sys.path.append('/a/b')");
        environment.write_file(
            &format!("base/{TESTS}"),
            environment.read_file(&format!("base/{TESTS}")) + &first,
        );
        for (statement, exit_code, verdict) in [
            (format_setenv("FIRST"), 0, "preexisting"),
            (format_setenv("SECOND"), 1, "regression"),
            ("sys.path.append('/c/d')".to_owned(), 1, "regression"),
        ] {
            environment.write_recipe(
                "fault",
                &[(TESTS, END_OF_FILE, &format_test_case("test_second", &statement))],
            );
            let output = environment
                .run_cpatch("test --rev base --profile debug --patch fault --json test_colorsys");
            assert_eq!(
                output.assert_exit_code(exit_code).list_findings(),
                [format!("{verdict} test_colorsys -")]
            );
        }
    }
}
