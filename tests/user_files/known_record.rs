//! `known record`.

use serde_json::{Value, json};

use super::workspace::{Workspace, assert_exit_code};

const RUN_FILE: &str = "home/runs/1/run.json";
const FAILING_LOG: &str = "0:00:01 [1/1/1] test_os failed\n\n== Tests result: FAILURE ==\n\n\
                           1 test failed:\n    test_os\n\nTotal duration: 1 sec\nTests result: FAILURE\n";

#[test]
fn an_entry_has_every_condition_of_the_run() {
    let workspace = Workspace::new();
    workspace.copy_released_run("home/runs/1");
    let mut run: Value = serde_json::from_str(&workspace.read_file(RUN_FILE)).unwrap();
    run["patches"] = json!([
        { "name": "a.diff", "state": "applied" },
        { "name": "b.diff", "state": "upstream" },
        { "name": "c.diff", "state": "applied" },
    ]);
    workspace.write_file(RUN_FILE, run.to_string());
    workspace.run_cpatch("known record known.toml --reason why", 0);
    let conditions = "revisions = \"3.9.2\"\narch = \"x86_64\"\nemulated = false\n\
                      profile = \"release\"\npatch = [\"a.diff\", \"c.diff\"]\n";
    let list = workspace.read_file("known.toml");
    assert!(list.ends_with(conditions), "{list}");
    assert!(workspace.run_cpatch("known record known.toml --reason why", 0).ends_with(": 0\n"));
}

#[test]
fn the_run_of_another_project_is_not_recorded() {
    let workspace = Workspace::new();
    for name in ["one/cpatch.toml", "one/sub/empty", "two/cpatch.toml"] {
        workspace.write_file(name, "");
    }
    workspace.write_file("one/log", FAILING_LOG);
    let run_in_directory = |directory, arguments| {
        workspace
            .create_command(arguments)
            .current_dir(workspace.get_path(directory))
            .output()
            .unwrap()
    };
    assert_exit_code(&run_in_directory("one", "triage log"), 1);
    assert_exit_code(&run_in_directory("two", "known record known.toml --reason why"), 2);
    assert_exit_code(&run_in_directory("two", "report"), 5);
    assert_exit_code(&run_in_directory("one/sub", "known record known.toml --reason why"), 0);
    assert!(workspace.read_file("one/sub/known.toml").contains("test_os"));
}

#[test]
fn concurrent_records_from_different_stores_are_all_saved() {
    let workspace = Workspace::new();
    let mut commands = Vec::new();
    for index in 0..6 {
        let file = format!("home{index}/runs/1/run.json");
        workspace.copy_released_run(&format!("home{index}/runs/1"));
        workspace.write_file(
            &file,
            workspace.read_file(&file).replace("yiq_values", &format!("case{index}")),
        );
        let mut command = workspace.create_command("known record known.toml --reason why");
        command.env("CPATCH_HOME", workspace.get_path(format!("home{index}")));
        commands.push(command);
    }
    let children: Vec<_> = commands.iter_mut().map(|command| command.spawn().unwrap()).collect();
    for child in children {
        assert_exit_code(&child.wait_with_output().unwrap(), 0);
    }
    assert_eq!(workspace.read_file("known.toml").matches("[[known]]").count(), 6);
}
