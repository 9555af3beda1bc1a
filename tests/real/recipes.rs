//! The built-in patches, and recipes in general.

use std::fs;

use crate::support::{MIDDLE_RELEASE, NEW_RELEASE, OLD_RELEASE, TestEnvironment, get_script_path};

const DEDENT: &str = "--patch docstring-dedent";
const ANNOTATIONS: &str = "--patch annotation-compaction";

fn assert_docstrings_match_upstream(release: &str, patches: &str) {
    let environment = TestEnvironment::new();
    let patched_python = environment.build_python(release, patches);
    let reference_python = environment.build_python(NEW_RELEASE, "--no-patches");
    let library = patched_python.with_file_name("Lib");
    let script = get_script_path("docstrings.py");
    let [patched_python, reference_python, library, script] =
        [patched_python, reference_python, library, script]
            .map(|path| format!("'{}'", path.display()));
    environment.run_shell(&format!("python3 {script} collect {library} > all.json"));
    environment.run_shell(&format!("{patched_python} {script} compile all.json > ours & {reference_python} {script} compile all.json > oracle; wait $!"));
    assert_eq!(environment.run_shell("diff ours oracle | head"), "");
    let changed_count: usize =
        environment.run_shell("grep -c '^[0-9]* True' ours").parse().unwrap();
    assert!(changed_count > 5000, "only {changed_count} docstrings were changed by dedenting");
}

#[test]
fn docstrings_match_upstream_on_3_9() {
    assert_docstrings_match_upstream(OLD_RELEASE, "");
}

#[test]
#[ignore = "long"]
fn docstrings_match_upstream_on_3_11() {
    assert_docstrings_match_upstream(MIDDLE_RELEASE, DEDENT);
}

/// Runs `modules` under `regrtest -R`, and asserts that the patched files compile without warnings.
fn assert_tests_pass_without_leaks(release: &str, patches: &str, modules: &[&str]) {
    let environment = TestEnvironment::new();
    let python = environment.build_python(release, patches);
    for module in modules {
        fs::copy(
            get_script_path(&format!("{module}.py")),
            environment.get_path(&format!("{module}.py")),
        )
        .unwrap();
    }
    let output = environment.run_shell(&format!(
        "'{}' -m test -R 3:3 --testdir . --tempdir \"$PWD\" {} 2>&1",
        python.display(),
        modules.join(" ")
    ));
    assert!(output.contains("SUCCESS") && !output.contains("skipped"), "{output}");
    let log = fs::read_to_string(python.parent().unwrap().with_file_name("build.log")).unwrap();
    let patched_files = ["Python/compile.c", "Python/ceval.c", "Objects/funcobject.c"];
    let warnings: Vec<_> = log
        .lines()
        .filter(|line| {
            line.contains("warning") && patched_files.iter().any(|file| line.starts_with(file))
        })
        .collect();
    assert_eq!(warnings, [""; 0]);
}

#[test]
fn both_patches_pass_their_tests_without_leaks() {
    assert_tests_pass_without_leaks(OLD_RELEASE, "", &["test_dedent", "test_annotations"]);
}

#[test]
#[ignore = "long"]
fn each_patch_works_alone() {
    assert_tests_pass_without_leaks(OLD_RELEASE, DEDENT, &["test_dedent"]);
    assert_tests_pass_without_leaks(OLD_RELEASE, ANNOTATIONS, &["test_annotations"]);
    assert_tests_pass_without_leaks(MIDDLE_RELEASE, DEDENT, &["test_dedent"]);
}

#[test]
fn the_order_of_the_patches_makes_no_difference() {
    let environment = TestEnvironment::new();
    assert_eq!(
        environment.build_python(OLD_RELEASE, &format!("{ANNOTATIONS} {DEDENT}")),
        environment.build_python(OLD_RELEASE, "")
    );
}

#[test]
fn generated_diffs_apply_with_git_and_patch_and_give_the_same_build() {
    let environment = TestEnvironment::new();
    for name in ["docstring-dedent", "annotation-compaction"] {
        environment.write_file(
            &format!("{name}.diff"),
            environment
                .run_cpatch(&format!("patch generate {name} --rev {OLD_RELEASE}"))
                .assert_exit_code(0)
                .stdout,
        );
    }
    environment.unpack_release(OLD_RELEASE, "by-git");
    environment.run_shell("cp -r by-git by-patch; for diff in *.diff; do patch -sp1 --no-backup-if-mismatch -d by-patch < $diff; git -C by-git apply ../$diff; done");
    let python = environment.build_python(OLD_RELEASE, "");
    let tree = environment.build_tree(OLD_RELEASE, "");
    assert_eq!(environment.build_tree("by-git", "--no-patches"), tree);
    assert_eq!(environment.build_tree("by-patch", "--no-patches"), tree);
    assert_eq!(
        environment.build_python(
            OLD_RELEASE,
            "--patch docstring-dedent.diff --patch annotation-compaction.diff"
        ),
        python
    );
}

#[test]
fn upstream_patches_are_reported_and_the_build_succeeds() {
    let output = TestEnvironment::new()
        .run_cpatch(&format!("build --rev {NEW_RELEASE} --profile debug --json"))
        .assert_exit_code(0)
        .assert_output_contains("already upstream");
    assert_eq!(
        [&output.parse_json()["patches"][0]["state"], &output.parse_json()["patches"][1]["state"]],
        ["upstream", "upstream"]
    );
}

#[test]
fn an_unmatched_anchor_is_reported() {
    let environment = TestEnvironment::new();
    environment.unpack_release(OLD_RELEASE, "moved");
    environment.run_shell(
        "sed -i 's/_PyAST_GetDocString(body)/_PyAST_GetDocString( body )/' moved/Python/compile.c",
    );
    let output = environment.run_cpatch("build --rev moved --json").assert_exit_code(3);
    assert_eq!(output.parse_json()["patches"][0]["state"], "conflict");
    output
        .assert_output_contains("recipe:   docstring-dedent")
        .assert_output_contains("Python/compile.c")
        .assert_output_contains("function: compiler_function")
        .assert_output_contains(r"_PyAST_GetDocString\(body\)");
}

#[test]
fn a_probe_that_fails_fails_the_build() {
    let environment = TestEnvironment::new();
    environment.write_recipe("idle", &[("Doc/about.rst", r"\z", "More.\n")]);
    environment.write_file("idle/probe.py", "assert False, 'no effect'");
    environment
        .run_cpatch(&format!("build --rev {OLD_RELEASE} --profile debug --patch idle"))
        .assert_exit_code(4)
        .assert_output_contains("not in effect")
        .assert_output_contains("no effect");
}

#[test]
fn a_manifest_error_is_reported_with_its_location() {
    let environment = TestEnvironment::new();
    environment.write_file(
        "bad/recipe.toml",
        "summary = 'x'\nprobe = 'p.py'\n[[edit]]\nfile = 'a'\npatern = 'b'\n",
    );
    environment
        .run_cpatch(&format!("patch generate bad --rev {OLD_RELEASE}"))
        .assert_exit_code(2)
        .assert_output_contains("bad/recipe.toml:5:1")
        .assert_output_contains("^^^^^^");
}

#[test]
fn failures_caused_by_built_in_patches_are_known_failures() {
    let tests = "test_doctest test_zipimport_support test_dis test_grammar";
    let output = TestEnvironment::new()
        .run_cpatch(&format!("test --rev {OLD_RELEASE} --profile debug --strict --json {tests}"))
        .assert_exit_code(0);
    assert!(output.list_findings().iter().any(|finding| finding.starts_with("known test_doctest")));
}
