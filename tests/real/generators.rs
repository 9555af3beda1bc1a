//! Patches that edit a generator's input and leave its output stale.

use crate::support::{OLD_RELEASE, TestEnvironment};

const DEBUG_OPTIONS: &str = "--rev 3.9.2 --profile debug";

#[test]
fn a_grammar_edit_is_regenerated_and_tested() {
    let environment = TestEnvironment::new();
    environment.build_python(OLD_RELEASE, "--no-patches");
    let edit = ("Grammar/python.gram", "illegal target for annotation", "edited message");
    environment.write_recipe("grammar", &[edit]);
    // The second run finds the build in the store, and must report the stale file too.
    for _ in 0..2 {
        environment
            .run_cpatch(&format!("run {DEBUG_OPTIONS} --patch grammar -- -c 'f(): int'"))
            .assert_exit_code(1)
            .assert_output_contains("SyntaxError: edited message")
            .assert_output_contains(
                "files stale: Parser/pegen/parse.c. Run `make regen-pegen regen-keyword`",
            );
    }
}

#[test]
fn clinic_input_is_regenerated_and_input_that_it_rejects_is_no_verdict() {
    let environment = TestEnvironment::new();
    environment.build_python(OLD_RELEASE, "--no-patches");
    let file = "Modules/_queuemodule.c";
    environment.write_recipe(
        "default",
        &[(
            file,
            r"    block: bool = True\n    timeout: object = None\n\nPut",
            "    block: bool = False\n    timeout: object = None\n\nPut",
        )],
    );
    let script = "import _queue; print(_queue.SimpleQueue.put.__text_signature__)";
    environment
        .run_cpatch(&format!("run {DEBUG_OPTIONS} --patch default -- -c '{script}'"))
        .assert_exit_code(0)
        .assert_output_contains("block=False")
        .assert_output_contains("Modules/clinic/_queuemodule.c.h");
    environment.write_recipe(
        "invalid",
        &[(file, r"timeout: object = None\n\nPut", "timeout: unknown = None\n\nPut")],
    );
    environment
        .run_cpatch(&format!("test {DEBUG_OPTIONS} --patch invalid test_queue"))
        .assert_exit_code(5)
        .assert_output_contains("`make clinic`, which fails on the patched sources");
}

#[test]
fn a_grammar_edit_that_breaks_the_build_once_regenerated_is_no_verdict() {
    let environment = TestEnvironment::new();
    environment.build_python(OLD_RELEASE, "--no-patches");
    environment.write_recipe(
        "grammar",
        &[("Grammar/python.gram", r"_Py_Break\(EXTRA\)", "undeclared_name")],
    );
    environment
        .run_cpatch(&format!("test {DEBUG_OPTIONS} --patch grammar test_grammar"))
        .assert_exit_code(5)
        .assert_output_contains("files stale: Parser/pegen/parse.c")
        .assert_output_contains("undeclared_name");
}
