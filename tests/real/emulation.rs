//! aarch64 on an x86-64 machine.

use crate::support::{OLD_RELEASE, TestEnvironment};

const AARCH64_OPTIONS: &str = "--arch aarch64 --profile release --configure-arg OPT=-O0";

#[test]
fn an_emulated_build_has_its_libraries_spawns_itself_and_is_compared_with_an_emulated_base() {
    let environment = TestEnvironment::new();
    let child = "import ctypes, platform, ssl, zlib; print(platform.machine())";
    let spawn = format!(
        "import subprocess, sys; subprocess.run([sys.executable, '-c', '{child}'], env={{}})"
    );
    let output = environment.run_cpatch(&format!(
        "run --rev {OLD_RELEASE} {AARCH64_OPTIONS} --no-patches -- -c \"{spawn}\""
    ));
    output.assert_exit_code(0).assert_output_contains("aarch64\n");

    let fault = "import os\nif os.uname().machine == 'aarch64': del rgb_to_yiq\n";
    environment.write_recipe("arm-only", &[("Lib/colorsys.py", r"\z", fault)]);
    let arguments = format!(
        "test --rev {OLD_RELEASE} --patch arm-only --json test_colorsys -m test_yiq_values"
    );
    environment.run_cpatch(&format!("{arguments} --profile debug")).assert_exit_code(0);
    let run = environment
        .run_cpatch(&format!("{arguments} {AARCH64_OPTIONS}"))
        .assert_exit_code(1)
        .parse_json();
    assert_eq!((&run["arch"], &run["emulated"]), (&"aarch64".into(), &true.into()));
    let base = environment.run_shell(&format!("od -An -j18 -N1 -tu1 {}", run["unpatched_python"]));
    assert_eq!(base, "183", "the ELF number of aarch64");
    environment
        .run_cpatch("test --failed")
        .assert_exit_code(1)
        .assert_output_contains("; emulated")
        .assert_output_contains("--arch aarch64");

    let unaffected = format!("test --rev {OLD_RELEASE} {AARCH64_OPTIONS} --json test_keyword");
    environment.run_cpatch(&format!("{unaffected} --no-patches")).assert_exit_code(0);
    let second_output =
        environment.run_cpatch(&format!("{unaffected} --patch arm-only")).assert_exit_code(0);
    assert_eq!(second_output.parse_json()["modules_reused"], 1);
}

#[test]
fn missing_emulation_packages_are_reported() {
    let environment = TestEnvironment::new().env("PATH", "/nonexistent");
    environment
        .run_cpatch(&format!("build --rev {OLD_RELEASE} {AARCH64_OPTIONS}"))
        .assert_exit_code(5)
        .assert_output_contains("qemu-user-static");
}

#[test]
#[ignore = "long"]
fn pgo_trains_under_the_emulator() {
    let environment = TestEnvironment::new();
    let reduce_training_tests = "PGO_TESTS[:] = ['test_array', 'test_struct', 'test_json']\n";
    environment
        .write_recipe("brief", &[("Lib/test/libregrtest/pgo.py", r"\z", reduce_training_tests)]);
    let options = "--arch aarch64 --configure-arg 'OPT=-O1 -DNDEBUG' --patch brief";
    let build_result = environment
        .run_cpatch(&format!("build --json --rev {OLD_RELEASE} {options}"))
        .assert_exit_code(0)
        .parse_json();
    assert!(build_result["training"]["cases_passed"].as_u64().unwrap() > 500, "{build_result}");
}
