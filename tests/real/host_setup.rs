//! First-use commands, and unusual but supported host configurations.

use std::process::Stdio;

use crate::support::{OLD_RELEASE, TestEnvironment};

#[test]
fn doctor_lists_missing_dependencies_and_their_packages() {
    TestEnvironment::new()
        .run_cpatch("doctor")
        .assert_exit_code(0)
        .assert_output_contains("libssl, ")
        .assert_output_contains("can build CPython");
    let output = TestEnvironment::new()
        .env("PATH", "/nonexistent")
        .run_cpatch("doctor")
        .assert_exit_code(5)
        .assert_output_contains("MISSING: make");
    output
        .assert_output_contains("apt-get install build-essential make")
        .assert_output_contains("dnf install gcc make")
        .assert_output_contains("openssl-devel");
}

#[test]
fn completions_and_the_man_page_include_subcommands() {
    let environment = TestEnvironment::new();
    environment.write_file(
        "completions",
        environment
            .run_cpatch("completions bash")
            .assert_exit_code(0)
            .assert_output_contains("--workload")
            .stdout,
    );
    environment.run_shell("bash -n completions");
    environment
        .run_cpatch("man")
        .assert_exit_code(0)
        .assert_output_contains(".SH \"CPATCH PATCH REFRESH\"")
        .assert_output_contains(r"\-\-shard");
}

#[test]
fn a_closed_stdout_pipe_exits_without_an_error() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let environment = TestEnvironment::new();
    let output =
        environment.create_command("man").stdout(writer).stderr(Stdio::piped()).output().unwrap();
    assert_eq!((output.status.code(), &output.stderr[..]), (Some(0), &b""[..]));
}

#[test]
#[cfg(target_os = "linux")]
fn no_color_disables_color_on_a_terminal() {
    let terminal_wrapper = ["sh", "-c", "script -qec \"'$0' $*\" /dev/null"];
    for arguments in ["--help", "test --nosuch"] {
        let has_color = |setting| {
            let environment = TestEnvironment::new().env("TERM", "xterm").env("NO_COLOR", setting);
            environment
                .run_cpatch_with_wrapper(&terminal_wrapper, arguments)
                .assert_output_contains("Usage:")
                .stdout
                .contains('\x1b')
        };
        assert_eq!(["", "1"].map(has_color), [true, false], "{arguments}");
    }
}

#[test]
fn a_store_path_with_special_characters_works_with_home_unset() {
    let environment = TestEnvironment::new();
    environment.build_python(OLD_RELEASE, "--no-patches");
    let home = environment.get_path(&format!("my störe: {}", "long ".repeat(30)));
    // Sharing the sources and ccache leaves only configure to wait for.
    let shared_store = environment.get_store_path();
    let private_store = home.join("store/v1");
    std::fs::create_dir_all(&private_store).unwrap();
    for part in ["ccache", "objects", "sources"] {
        std::os::unix::fs::symlink(shared_store.join(part), private_store.join(part)).unwrap();
    }
    let environment = environment.env("CPATCH_HOME", &home);
    let arguments = format!(
        "test --rev {OLD_RELEASE} --profile debug --no-patches --json test_colorsys test_sysconfig"
    );
    let run = environment
        .run_cpatch_with_wrapper(&["env", "-u", "HOME"], &arguments)
        .assert_exit_code(0)
        .parse_json();
    assert!(run["folder"].as_str().unwrap().starts_with(home.to_str().unwrap()));
    let fallback_directory =
        std::path::Path::new(run["python"].as_str().unwrap()).ancestors().nth(4).unwrap();
    environment
        .run_cpatch("cache prune")
        .assert_exit_code(0)
        .assert_output_contains("builds removed: 1");
    std::fs::remove_dir_all(fallback_directory).unwrap();
}

#[test]
fn all_but_emulation_works_where_namespaces_are_forbidden() {
    let environment = TestEnvironment::new();
    environment.build_python(OLD_RELEASE, "--no-patches");
    let disable_namespaces = "for kind in user net; do echo 0 > /proc/sys/user/max_${kind}_namespaces; done; exec \"$@\"";
    let wrapper = ["unshare", "-Urn", "sh", "-ec", disable_namespaces, "sh"];
    let arguments =
        format!("test --rev {OLD_RELEASE} --profile debug --no-patches --fresh test_keyword");
    environment
        .run_cpatch_with_wrapper(&wrapper, &arguments)
        .assert_exit_code(0)
        .assert_output_contains("allows no network namespace");
    environment
        .run_cpatch_with_wrapper(&wrapper, "doctor")
        .assert_exit_code(0)
        .assert_output_contains("missing: network namespaces");
}
