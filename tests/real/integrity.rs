//! Files from outside a build's sources, which must not change a test's result.

use std::fs;

use crate::support::{OLD_RELEASE, TestEnvironment, create_unique_text};

const DEBUG_OPTIONS: &str = "--rev 3.9.2 --profile debug";

/// Writes the recipe `name`, which makes colorsys import a module that the recipe does not add.
fn write_incomplete_recipe(environment: &TestEnvironment, name: &str) {
    let import = format!("import _forgotten  # {}\n", create_unique_text());
    environment.write_recipe(name, &[("Lib/colorsys.py", r"\z", &import)]);
}

#[test]
fn a_file_added_to_a_stored_build_is_neither_used_nor_copied() {
    let environment = TestEnvironment::new();
    environment.build_python(OLD_RELEASE, "--no-patches");
    write_incomplete_recipe(&environment, "first");
    let added_file =
        environment.build_python(OLD_RELEASE, "--patch first").with_file_name("Lib/_forgotten.py");
    fs::write(&added_file, "").unwrap();

    write_incomplete_recipe(&environment, "second");
    assert!(
        !environment
            .build_python(OLD_RELEASE, "--patch second")
            .with_file_name("Lib/_forgotten.py")
            .exists()
    );

    let output = environment
        .run_cpatch(&format!("test {DEBUG_OPTIONS} --patch first test_colorsys"))
        .assert_exit_code(1);
    assert!(!output.stderr.contains("compile ..."), "{}", output.stderr);
    output
        .assert_output_contains("removed files that were added")
        .assert_output_contains("No module named '_forgotten'");
}

#[test]
fn a_package_under_the_prefix_is_hidden_from_tests() {
    let environment = TestEnvironment::new();
    environment.build_python(OLD_RELEASE, "--no-patches");
    // Adding a prefix to site.py has the effect of --prefix, without a full build.
    let prefix = environment.get_path("prefix");
    let prefixes = format!("PREFIXES = [{prefix:?}, ");
    environment.write_recipe("prefix", &[("Lib/site.py", r"^PREFIXES = \[", &prefixes)]);
    write_incomplete_recipe(&environment, "incomplete");
    let options = format!("{DEBUG_OPTIONS} --patch prefix --patch incomplete");
    environment.run_cpatch(&format!("build {options}")).assert_exit_code(0);
    environment.write_file("prefix/lib/python3.9/site-packages/_forgotten.py", "");

    environment.run_cpatch(&format!("run {options} -- -c 'import colorsys'")).assert_exit_code(0);
    let test_command = format!("test {options} test_colorsys");
    environment
        .run_cpatch(&test_command)
        .assert_exit_code(1)
        .assert_output_contains("No module named '_forgotten'");
    let environment = environment.env("CPATCH_CONFINE", "0");
    environment
        .run_cpatch(&test_command)
        .assert_exit_code(5)
        .assert_output_contains("site-packages, which is not empty");
}

#[test]
fn an_unpatched_build_is_not_derived_from_a_patched_one() {
    let environment = TestEnvironment::new();
    environment.build_python(OLD_RELEASE, "--no-patches");
    // The build runs site.py, which here writes a file into the tree.
    let statement = format!("open('side-effect', 'w').close()  # {}\n", create_unique_text());
    environment.write_recipe("writer", &[("Lib/site.py", r"\z", &statement)]);
    let patched_python = environment.build_python(OLD_RELEASE, "--patch writer");
    assert!(patched_python.with_file_name("side-effect").exists());
    // No stored build is nearer to this revision than the patched one, or more recent.
    environment.unpack_release(OLD_RELEASE, "revision");
    environment.run_shell(&format!("echo '# {}' >> revision/Lib/site.py", create_unique_text()));
    assert!(
        !environment
            .build_python("revision", "--no-patches")
            .with_file_name("side-effect")
            .exists()
    );
}
