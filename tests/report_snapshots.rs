//! Snapshots of each rendering of `cpatch report`, on fixed saved runs. These tests build nothing.
//!
//! After an intended change, run them with `INSTA_UPDATE=always` and review the diff.

use std::fs;
use std::path::Path;
use std::process::Command;

const TESTS_DIRECTORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests");
const SHARDS: [&str; 3] =
    ["snapshots/runs/shard-1.json", "snapshots/runs/shard-2.json", "snapshots/runs/shard-3.json"];

/// Renders `inputs`, which are relative to [`TESTS_DIRECTORY`], and compares each format with the
/// snapshot `{name}_{format}`.
#[track_caller]
fn assert_report_snapshots(name: &str, inputs: &[&str], expected_code: i32) {
    let directory = tempfile::tempdir().unwrap();
    let output = Command::new(env!("CARGO_BIN_EXE_cpatch"))
        .args(["report", "--markdown", "report.md", "--junit", "report.xml", "--github"])
        .args(inputs.iter().map(|input| Path::new(TESTS_DIRECTORY).join(input)))
        .current_dir(&directory)
        .env_clear()
        .env("CPATCH_HOME", directory.path().join("home"))
        .output()
        .unwrap();
    assert_eq!(output.status.code(), Some(expected_code), "{output:?}");
    let read_output = |file_name| fs::read_to_string(directory.path().join(file_name)).unwrap();
    for (format, rendering) in [
        ("text", String::from_utf8(output.stdout).unwrap()),
        ("markdown", read_output("report.md")),
        ("junit", read_output("report.xml")),
        ("annotations", String::from_utf8(output.stderr).unwrap()),
    ] {
        insta::with_settings!({ omit_expression => true, prepend_module_to_snapshot => false }, {
            insta::assert_snapshot!(format!("{name}_{format}"), rendering);
        });
    }
}

#[test]
fn a_run_with_findings_of_several_verdicts() {
    assert_report_snapshots("findings", &["released/format-1/stack.run.json"], 1);
}

#[test]
fn a_run_with_a_failed_check() {
    assert_report_snapshots("failed_check", &["released/format-1/check.run.json"], 1);
}

#[test]
fn a_measurement() {
    assert_report_snapshots("measurement", &["released/format-1/startup.measurement.json"], 0);
}

#[test]
fn a_complete_set_of_shards_passes() {
    assert_report_snapshots("all_shards", &SHARDS, 0);
}

#[test]
fn passing_shards_with_one_missing_have_no_verdict() {
    assert_report_snapshots("missing_shard", &[SHARDS[0], SHARDS[2]], 5);
}

#[test]
fn a_matrix_with_a_regression_and_a_missing_cell() {
    let cells = ["snapshots/runs/cell-x86_64.json", "snapshots/runs/cell-aarch64.json"];
    assert_report_snapshots("matrix", &cells, 1);
}
