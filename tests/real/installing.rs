//! The installed binary runs `cpatch test` without access to its source checkout.

use std::os::unix::process::CommandExt;
use std::process::Command;

use crate::support::{CommandOutput, TestEnvironment};

const REPOSITORY_ROOT: &str = env!("CARGO_MANIFEST_DIR");
const TEST_ARGUMENTS: &str = "test --rev 3.9.2 --profile debug --json test_bool test_doctest";

/// Installs cpatch into `environment`, then removes `sources` so that it cannot be read.
/// Returns a command that runs the installed binary with `TEST_ARGUMENTS`.
fn install_cpatch(environment: &TestEnvironment, sources: &str, source_options: &str) -> Command {
    let target = env!("CARGO_TARGET_TMPDIR");
    environment.run_shell(&format!(
        "cargo install --quiet --debug --locked --root . --target-dir '{target}' {source_options}; rm -rf {sources}"
    ));
    environment.create_program_command(
        &[environment.get_path("bin/cpatch").to_str().unwrap()],
        TEST_ARGUMENTS,
    )
}

fn assert_test_command_succeeds(command: &mut Command) {
    let findings = CommandOutput::capture(command).assert_exit_code(0).list_findings();
    assert!(
        !findings.is_empty()
            && findings.iter().all(|finding| finding.starts_with("known test_doctest"))
    );
}

#[test]
#[ignore = "long"]
fn installs_from_the_crate() {
    let environment = TestEnvironment::new();
    environment.run_shell(&format!(
        "cargo package --quiet --no-verify --allow-dirty --manifest-path '{REPOSITORY_ROOT}/Cargo.toml' --target-dir made
         mkdir crate; tar -xf made/package/*.crate -C crate --strip-components 1"
    ));
    assert_test_command_succeeds(&mut install_cpatch(&environment, "crate", "--path crate"));
}

#[test]
#[ignore = "long"]
fn installs_from_git_and_runs_unprivileged_with_an_empty_store() {
    let environment = TestEnvironment::new();
    environment.run_shell(&format!(
        "git clone --quiet '{REPOSITORY_ROOT}' clone; mkdir -m 777 home; chmod 755 ."
    ));
    let mut cpatch = install_cpatch(&environment, "clone", "--git \"file://$PWD/clone\"");
    if environment.run_shell("id -u") == "0" {
        const NOBODY: u32 = 65534;
        cpatch.uid(NOBODY).gid(NOBODY);
    }
    cpatch
        .current_dir(environment.get_path("home"))
        .env("HOME", environment.get_path("home"))
        .env("PATH", "/usr/bin:/bin");
    assert_test_command_succeeds(cpatch.env_remove("XDG_CACHE_HOME").env_remove("XDG_STATE_HOME"));
}
