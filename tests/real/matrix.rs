//! Shards, the matrix, and the workflows that drive them.

use cpatch::model::target::Arch;

use crate::support::{OLD_RELEASE, TestEnvironment, get_script_path, get_tools_python};

const TESTS: &str = "test_bool test_colorsys test_keyword";

fn create_environment_with_matrix(extra_settings: &str) -> TestEnvironment {
    let environment = TestEnvironment::new();
    let arch = Arch::NATIVE.as_str();
    environment.write_recipe("project/ci/fault", &[("Lib/colorsys.py", r"\z", "del rgb_to_yiq\n")]);
    let tests = TESTS.replace(' ', "', '");
    let matrix = format!(
        "revisions = '{OLD_RELEASE}'\nprofiles = 'debug'\narchitectures = '{arch}'\ntests = ['{tests}']\n{extra_settings}"
    );
    environment.write_file("project/ci/matrix.toml", matrix);
    environment
}

#[test]
fn shards_partition_the_cases_and_a_merged_report_requires_all_shards() {
    let environment = TestEnvironment::new();
    let arguments = format!("test --rev {OLD_RELEASE} --profile debug --no-patches --json {TESTS}");
    for index in 1..=2 {
        environment.write_file(
            &format!("{index}.json"),
            environment
                .run_cpatch(&format!("{arguments} --shard {index}/2"))
                .assert_exit_code(0)
                .stdout,
        );
    }
    let merged =
        environment.run_cpatch("report 1.json 2.json --json").assert_exit_code(0).parse_json();
    assert_eq!(
        merged["cells"][0]["cases"],
        environment.run_cpatch(&arguments).assert_exit_code(0).parse_json()["cases"]
    );

    environment
        .run_cpatch("report 1.json")
        .assert_exit_code(5)
        .assert_output_contains("shard missing: 2/2");
    environment
        .run_cpatch("report 1.json 2.json 3.json")
        .assert_exit_code(5)
        .assert_output_contains("no saved run at 3.json");
    environment.write_file("cut.json", &environment.read_file("2.json")[..300]);
    environment
        .run_cpatch("report 1.json cut.json")
        .assert_exit_code(5)
        .assert_output_contains("cut.json is cut off");
    environment.write_file(
        "unfinished.json",
        environment.read_file("2.json").replace("\"exit_code\": 0", "\"exit_code\": null"),
    );
    environment
        .run_cpatch("report 1.json unfinished.json")
        .assert_exit_code(5)
        .assert_output_contains("cut off before its end");
    environment.write_file(
        "other.json",
        environment.run_cpatch(&format!("{arguments} test_abc --shard 2/2")).stdout,
    );
    environment.run_cpatch("report 1.json other.json").assert_exit_code(5);
    environment
        .run_cpatch(&format!("{arguments} --shard 4/4"))
        .assert_exit_code(5)
        .assert_output_contains("too few modules");
}

#[test]
fn a_local_matrix_resumes_and_reruns_cells_whose_patch_changed() {
    let environment = create_environment_with_matrix(
        "[patch_sets]\nnone = []\nbad = ['fault']\nlost = ['nosuch.diff']\n",
    );
    let arguments = "matrix --file project/ci/matrix.toml --all";
    let first = environment
        .run_cpatch(arguments)
        .assert_exit_code(1)
        .assert_output_contains("nosuch.diff")
        .assert_output_contains("+ bad, debug");
    assert!(!first.stderr.contains("verdict already"));
    assert_eq!(
        environment
            .run_cpatch(arguments)
            .assert_exit_code(1)
            .stderr
            .matches("verdict already")
            .count(),
        2
    );
    environment.write_recipe("project/ci/fault", &[("Lib/colorsys.py", r"\z", "# Mended.\n")]);
    assert_eq!(
        environment
            .run_cpatch(arguments)
            .assert_exit_code(2)
            .stderr
            .matches("verdict already")
            .count(),
        1
    );
}

#[test]
fn one_cell_renders_a_report_of_its_own() {
    let environment = create_environment_with_matrix("[patch_sets]\nnone = []\nbad = ['fault']\n");
    let cell = format!("{OLD_RELEASE}-none-debug-{}", Arch::NATIVE.as_str());
    let arguments = "matrix --file project/ci/matrix.toml --junit cell.xml --markdown cell.md";
    environment.run_cpatch(&format!("{arguments} --cell {cell}")).assert_exit_code(0);
    assert!(environment.read_file("cell.md").starts_with("## cpatch: No unknown failures"));
    assert!(environment.read_file("cell.xml").contains("BoolTest.test_math"));
    environment.run_cpatch(arguments).assert_exit_code(2).assert_output_contains("--cell");
}

#[test]
fn the_plan_omits_excluded_cells_and_rejects_an_unmatched_exclusion() {
    let environment = TestEnvironment::with_empty_store();
    let plan = environment.run_cpatch("matrix").assert_exit_code(0).parse_json();
    let cells = plan["include"].as_array().unwrap();
    assert_eq!(cells.len(), 8);
    assert_eq!(cells.iter().filter(|cell| cell["runner"] == "ubuntu-24.04-arm").count(), 4);
    environment.write_file(
        "matrix.toml",
        "revisions = ['a/b', 'c']\n[[exclude]]\nrevision = 'a/b'\narch = 'arm64'\n",
    );
    let plan = environment.run_cpatch("matrix").assert_exit_code(0).parse_json();
    let ids =
        Vec::from_iter(plan["include"].as_array().unwrap().iter().map(|cell| cell["id"].clone()));
    assert_eq!(
        ids,
        ["a_b-patches-release-x86_64", "c-patches-release-x86_64", "c-patches-release-aarch64"]
    );
    environment.write_file("matrix.toml", "revisions = 'c'\n[[exclude]]\nrevision = 'd'\n");
    environment
        .run_cpatch("matrix")
        .assert_exit_code(2)
        .assert_output_contains("matrix.toml:2")
        .assert_output_contains("excludes no cell");
}

/// Runs `workflow` locally without `dropped_artifact`, and returns each job's result in order.
fn run_workflow(
    environment: &TestEnvironment,
    workflow: &str,
    dropped_artifact: &str,
) -> Vec<String> {
    environment.build_python(OLD_RELEASE, "--no-patches");
    let results = environment.run_shell(&format!(
        "rm -rf jobs artifacts; {} '{}' '{}' '{workflow}' project '{}' '{}' {dropped_artifact} 2> log",
        get_tools_python(),
        get_script_path("run_workflow.py").display(),
        env!("CARGO_MANIFEST_DIR"),
        env!("CARGO_BIN_EXE_cpatch"),
        environment.get_store_path().parent().unwrap().display(),
    ));
    results.lines().map(|line| line.rsplit(' ').next().unwrap().to_owned()).collect()
}

#[test]
fn the_matrix_workflow_passes_only_with_results_from_every_cell() {
    let workflow = concat!(env!("CARGO_MANIFEST_DIR"), "/.github/workflows/matrix.yml");
    let environment = create_environment_with_matrix("shards = 2\n[patch_sets]\nnone = []\n");
    assert_eq!(
        run_workflow(&environment, workflow, ""),
        ["passed"; 4],
        "{}",
        environment.read_file("log")
    );
    assert!(
        environment
            .read_file("jobs/report/summary.md")
            .starts_with("## cpatch: No unknown failures")
    );
    assert!(environment.read_file("artifacts/report/junit.xml").contains("BoolTest.test_math"));

    let dropped_artifact = format!("cell-{OLD_RELEASE}-none-debug-{}-2of2", Arch::NATIVE.as_str());
    assert_eq!(
        run_workflow(&environment, workflow, &dropped_artifact),
        ["passed", "passed", "passed", "failed"]
    );
    assert!(environment.read_file("log").contains("::error title=No verdict::the cell"));
}

#[test]
fn the_action_fails_its_job_and_annotates_the_failing_line() {
    let environment = create_environment_with_matrix("");
    let workflow = format!(
        "jobs:\n  test:\n    steps:\n    - uses: actions/checkout@v7\n    - uses: .github/actions/cpatch\n      \
         with: {{rev: {OLD_RELEASE}, profile: debug, patches: ci/fault, tests: '{TESTS}'}}\n"
    );
    environment.write_file("workflow.yml", workflow);
    assert_eq!(run_workflow(&environment, "workflow.yml", ""), ["failed"]);
    let log = environment.read_file("log");
    assert!(log.contains("\n::error file=Lib/test/test_colorsys.py,line="), "{log}");
    assert!(
        environment.read_file("artifacts/cpatch-default-X64/index.html").contains("del rgb_to_yiq")
    );
}
