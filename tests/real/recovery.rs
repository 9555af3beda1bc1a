//! Recovery from store corruption, SIGKILL and a full disk.

use std::process::Stdio;
use std::time::Duration;

use crate::support::{
    OLD_RELEASE, TestEnvironment, create_unique_text, find_processes, wait_until,
};

const DEBUG_OPTIONS: &str = "--rev 3.9.2 --profile debug";

fn create_environment_with_fault() -> TestEnvironment {
    let environment = TestEnvironment::new();
    let fault = format!("del rgb_to_yiq  # {}\n", create_unique_text());
    environment.write_recipe("fault", &[("Lib/colorsys.py", r"\z", &fault)]);
    environment
}

#[test]
fn a_corrupt_build_is_reported_and_rebuilt() {
    let environment = create_environment_with_fault();
    let explain = format!("cache explain {DEBUG_OPTIONS} --patch fault");
    environment.build_python(OLD_RELEASE, "--no-patches");
    environment
        .run_cpatch(&explain)
        .assert_exit_code(0)
        .assert_output_contains("its sources differ")
        .assert_output_contains("Lib/colorsys.py");
    let root = environment.build_python(OLD_RELEASE, "--patch fault").with_file_name("");
    environment.run_cpatch(&explain).assert_exit_code(0).assert_output_contains("is in the store");
    for damage in ["sed -i '$d' Lib/colorsys.py", ": > python", "rm build/lib.*/math.*.so"] {
        environment.run_shell(&format!("cd '{}'; {damage}", root.display()));
        environment.run_cpatch(&explain).assert_exit_code(0).assert_output_contains("altered");
        let output =
            environment.run_cpatch(&format!("test {DEBUG_OPTIONS} --patch fault test_colorsys"));
        output
            .assert_exit_code(1)
            .assert_output_contains("is made again")
            .assert_output_contains("no attribute 'rgb_to_yiq'");
    }
}

#[test]
fn a_compiler_change_invalidates_the_build() {
    let environment = TestEnvironment::new();
    environment.build_python(OLD_RELEASE, "--no-patches");
    environment.run_shell("mkdir bin; printf '#!/bin/sh\\nexec %s \"$@\"\\n' \"$(command -v gcc)\" > bin/gcc; chmod +x bin/gcc");
    let path =
        format!("{}:{}", environment.get_path("bin").display(), std::env::var("PATH").unwrap());
    let output = environment
        .env("PATH", path)
        .run_cpatch(&format!("cache explain {DEBUG_OPTIONS} --no-patches"));
    output.assert_exit_code(0).assert_output_contains("changed on this machine: compiler");
}

#[test]
fn corrupt_source_objects_are_reimported() {
    let environment = TestEnvironment::with_empty_store();
    environment.unpack_release(OLD_RELEASE, "cpython");
    environment.run_shell("cd cpython; tar cf ../small.tar configure Include Python/compile.c");
    let arguments = "patch generate docstring-dedent --rev small.tar";
    let diff = environment.run_cpatch(arguments).assert_exit_code(0).stdout;
    let blob = environment.run_shell("git hash-object cpython/Python/compile.c");
    let file =
        environment.get_store_path().join(format!("objects/objects/{}/{}", &blob[..2], &blob[2..]));
    for damage in ["truncate -s 100", "rm"] {
        environment.run_shell(&format!("chmod u+w '{0}'; {damage} '{0}'", file.display()));
        assert_eq!(
            environment
                .run_cpatch(arguments)
                .assert_exit_code(0)
                .assert_output_contains("were damaged")
                .stdout,
            diff
        );
    }
}

#[test]
fn a_full_disk_gives_no_verdict() {
    let environment = TestEnvironment::with_empty_store();
    environment.unpack_release(OLD_RELEASE, "cpython");
    let mount_small_tmpfs = "mkdir -p cache; mount -t tmpfs -o size=60m none cache; exec \"$@\"";
    let output = environment.run_cpatch_with_wrapper(
        &["unshare", "-Urm", "sh", "-ec", mount_small_tmpfs, "sh"],
        "build --rev cpython --profile debug",
    );
    output.assert_exit_code(5).assert_output_contains("No space left");
}

#[test]
fn prune_keeps_locked_builds_and_unrecognized_directories() {
    let environment = TestEnvironment::with_empty_store();
    let store = cpatch::store::Store::open_at(
        environment.get_store_path().parent().unwrap(),
        environment.directory.path(),
    )
    .unwrap();
    let [used, idle] = ["0", "1"].map(|digit| store.open_build_entry(&digit.repeat(20)).unwrap());
    let directories = [
        used.directory.clone(),
        idle.directory.clone(),
        store.get_builds_directory().join("notes"),
    ];
    for directory in &directories {
        std::fs::create_dir_all(directory).unwrap();
        std::fs::write(directory.join("file"), "content").unwrap();
    }
    drop(idle);
    environment
        .run_cpatch("cache prune")
        .assert_exit_code(0)
        .assert_output_contains("builds removed: 1");
    assert_eq!(directories.map(|directory| directory.exists()), [true, false, true]);
}

#[test]
fn least_recently_used_results_are_evicted_when_the_store_is_unlocked() {
    let environment = TestEnvironment::with_empty_store().env("CPATCH_STORE_GB", "0.00001");
    let directories = ["0".repeat(20), "1".repeat(20), "notes".to_owned()];
    let files = directories.map(|name| {
        environment.write_file(&format!("cache/cpatch/v1/results/{name}/file"), [0; 600])
    });
    environment.run_shell(&format!("touch -d yesterday {:?} {:?}", files[1], files[2]));
    let trim_and_check_files = || {
        environment.run_shell("rm -f cache/cpatch/v1/trimmed");
        environment.run_cpatch("cache list").assert_exit_code(0);
        files.each_ref().map(|file| file.exists())
    };
    let open_store = cpatch::store::Store::open_at(
        environment.get_store_path().parent().unwrap(),
        environment.directory.path(),
    )
    .unwrap();
    assert_eq!(trim_and_check_files(), [true, true, true]);
    drop(open_store);
    assert_eq!(trim_and_check_files(), [true, false, true]);
}

/// Each iteration has new sources, so the kill can occur in any phase from copying to reporting.
fn assert_recovers_after_kills(kill_count: u64) {
    for iteration in 1..=kill_count {
        let environment = create_environment_with_fault();
        environment.build_python(OLD_RELEASE, "--no-patches");
        let arguments =
            format!("test {DEBUG_OPTIONS} --patch fault --json test_colorsys test_keyword");
        let mut child = environment
            .create_command(&arguments)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        std::thread::sleep(Duration::from_millis(iteration * 2_654_435_761 % 6000));
        child.kill().unwrap();
        child.wait().unwrap();
        let supervisor = format!("--parent={}\0", child.id());
        let next_output = environment.run_cpatch(&arguments).assert_exit_code(1);
        let expected =
            ["roundtrip", "values"].map(|case| format!("regression test_colorsys test_yiq_{case}"));
        assert_eq!(next_output.list_findings(), expected, "round {iteration}");
        wait_until("the supervisors' end", || find_processes("cmdline", &supervisor).is_empty());
    }
}

#[test]
fn the_next_run_recovers_after_a_kill() {
    assert_recovers_after_kills(3);
}

#[test]
#[ignore = "long"]
fn the_next_run_recovers_after_kills_at_thirty_delays() {
    assert_recovers_after_kills(30);
}
