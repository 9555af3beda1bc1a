//! Known-failure lists.

use crate::support::{OLD_RELEASE, TestEnvironment};

const TEST_ARGUMENTS: &str =
    "test --rev 3.9.2 --profile debug --patch fault --json test_colorsys -m test_yiq_values";

fn create_environment_with_fault(message: &str) -> TestEnvironment {
    let environment = TestEnvironment::new();
    environment.write_recipe(
        "fault",
        &[(
            "Lib/colorsys.py",
            r"\z",
            &format!("def rgb_to_yiq(*rgb): raise OSError(f'{message}')\n"),
        )],
    );
    environment
}

#[test]
fn an_entry_needs_its_signature_and_all_its_conditions_to_match() {
    let environment = create_environment_with_fault("boom");
    for (conditions, verdict) in [
        (
            "signature = 'OSError: boom'\nrevisions = '3.9'\nprofile = ['debug']\npatch = 'fault'\nemulated = false",
            "known",
        ),
        ("signature = 'OSError: bang'", "regression"),
        ("signature = 'boom'\nrevisions = '>=3.10'", "regression"),
        ("signature = 'boom'\nprofile = 'release'", "regression"),
        ("signature = 'boom'\npatch = 'another'", "regression"),
        ("signature = 'boom'\nemulated = true", "regression"),
        (
            if cfg!(target_arch = "x86_64") {
                "signature = 'boom'\narch = 'aarch64'"
            } else {
                "signature = 'boom'\narch = 'x86_64'"
            },
            "regression",
        ),
    ] {
        let list =
            format!("\u{feff}[[known]]\ntest = 'test_yiq_*'\nreason = 'Planted.'\n{conditions}\n");
        environment.write_file("known.toml", list.replace('\n', "\r\n"));
        let output = environment
            .run_cpatch(&format!("{TEST_ARGUMENTS} --known known.toml"))
            .assert_exit_code(i32::from(verdict != "known"));
        assert_eq!(
            output.list_findings(),
            [format!("{verdict} test_colorsys test_yiq_values")],
            "{conditions}"
        );
    }
}

#[test]
fn recording_keeps_comments_and_makes_the_finding_known_until_it_is_stale() {
    let environment = create_environment_with_fault("at {object()} (a+b)\\nsecond line");
    environment.write_file("known.toml", "# Ours.");
    environment.run_cpatch(TEST_ARGUMENTS).assert_exit_code(1);
    environment
        .run_cpatch("known record known.toml --reason 'It is \"fine\".'")
        .assert_exit_code(0)
        .assert_output_contains(": 1");
    environment
        .run_cpatch("known record known.toml --reason again")
        .assert_exit_code(0)
        .assert_output_contains(": 0");
    assert!(environment.read_file("known.toml").starts_with("# Ours.\n"));
    let arguments = format!("{TEST_ARGUMENTS} --known known.toml");
    assert_eq!(
        environment.run_cpatch(&arguments).assert_exit_code(0).list_findings(),
        ["known test_colorsys test_yiq_values"]
    );

    environment.write_recipe("fault", &[("Lib/colorsys.py", r"\z", "# Mended.\n")]);
    assert_eq!(
        environment.run_cpatch(&arguments).assert_exit_code(0).list_findings(),
        ["stale test_colorsys test_yiq_values"]
    );
    environment.run_cpatch(&format!("{arguments} --strict")).assert_exit_code(1);
}

#[test]
fn a_second_doctest_failure_beside_the_known_one_is_a_regression() {
    let environment = TestEnvironment::new();
    // This example is in the same docstring that is known to fail.
    let example = r"(?<start>^The DONT_ACCEPT_TRUE_FOR_1 flag disables.*\n.*\n\n)";
    environment.write_recipe(
        "fault",
        &[("Lib/test/test_doctest.py", example, "${start}    >>> 1 + 1\n    3\n")],
    );
    let output = environment.run_cpatch(&format!("test --rev {OLD_RELEASE} --profile debug --patch docstring-dedent --patch annotation-compaction --patch fault --json test_doctest"));
    let output = output.assert_exit_code(1);
    assert_eq!(output.list_findings(), ["regression test_doctest optionflags"]);
    assert_eq!(
        output.parse_json()["findings"][0]["outcome"]["failed"].as_array().unwrap().len(),
        1
    );
}

#[test]
fn an_invalid_entry_is_rejected_with_its_location_and_a_caret() {
    let environment = TestEnvironment::new();
    for (list, location, expected_message) in [
        ("[[known]]\ntest = 'a'\nresaon = 'b'\n", "known.toml:3:1", "unknown field `resaon`"),
        (
            "[[known]]\ntest = 'a'\nreason = 'b'\nsignature = '(open'\n",
            "known.toml:4:13",
            "unclosed group",
        ),
        ("[[known]]\ntest = 'a'\nsignature = 'b'\n", "known.toml:1:1", "missing field `reason`"),
        ("\n[[known]]\ntest = 'a'\nreason = 'b'\n", "known.toml:2:1", "missing field `signature`"),
        (
            "[[known]]\ntest = 'a'\nreason = 'b'\nsignature = 'c'\narch = 'sparc'\n",
            "known.toml:5:8",
            "x86_64",
        ),
        (
            "[[known]]\ntest = 'a'\nreason = 'b'\nsignature = 'c'\nrevisions = 'new'\n",
            "known.toml:5:13",
            "range of versions",
        ),
    ] {
        environment.write_file("known.toml", list);
        environment
            .run_cpatch(&format!("test --rev {OLD_RELEASE} --known known.toml"))
            .assert_exit_code(2)
            .assert_output_contains(location)
            .assert_output_contains(expected_message)
            .assert_output_contains("^^");
    }
}
