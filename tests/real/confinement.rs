//! Patched code cannot reach the home directory, or write outside its own directories.

use crate::support::{OLD_RELEASE, TestEnvironment, create_unique_text};

const END_OF_FILE: &str = r"\z";

/// Creates an environment whose `HOME` is `home`, which contains the file `private`.
fn create_environment() -> TestEnvironment {
    let environment = TestEnvironment::new();
    let home = environment.write_file("home/private", "private").with_file_name("");
    environment.env("HOME", home)
}

/// Python that raises unless reading the home directory and writing to `unwritable` are denied.
fn create_access_check(environment: &TestEnvironment, unwritable: &[std::path::PathBuf]) -> String {
    let home = environment.get_path("home");
    format!(
        "import errno, os, tempfile  # {}\n\
         def assert_denied(function, *args):\n    \
             try: function(*args)\n    \
             except OSError as error:\n        \
             if error.errno in (errno.EACCES, errno.EROFS, errno.ENOENT): return\n    \
             raise AssertionError('allowed: %r' % (args,))\n\
         assert_denied(open, {home:?} + '/private')\n\
         assert_denied(lambda: os.listdir({home:?}) or open({home:?} + '/private'))\n\
         for path in {unwritable:?} + [{home:?} + '/new']: assert_denied(open, path, 'a')\n\
         tempfile.TemporaryFile().close()\n",
        create_unique_text()
    )
}

#[test]
fn tests_cannot_reach_the_home_directory_or_the_unpatched_build() {
    let environment = create_environment();
    let base_library = environment.build_python(OLD_RELEASE, "--no-patches").with_file_name("Lib");
    let unwritable = [
        base_library.join("os.py"),
        environment.get_store_path().join("new"),
        environment.get_path("new"),
    ];
    let code = create_access_check(&environment, &unwritable);
    environment.write_recipe("access", &[("Lib/test/test_colorsys.py", END_OF_FILE, &code)]);
    environment
        .run_cpatch(&format!(
            "test --rev {OLD_RELEASE} --profile debug --patch access test_colorsys"
        ))
        .assert_exit_code(0);
    assert!(!environment.get_path("home/new").exists());
}

#[test]
fn make_cannot_reach_the_home_directory_but_run_can() {
    let environment = create_environment();
    // setup.py, which make runs on the new interpreter, imports this module.
    let private_file = environment.get_path("home/private");
    let code = format!(
        "import os, sys\nif 'MAKELEVEL' in os.environ:  # {}\n    \
         try: text = open({private_file:?}).read()\n    \
         except PermissionError: text = 'denied'\n    \
         open('access.txt', 'w').write(text)\n",
        create_unique_text()
    );
    environment.write_recipe("access", &[("Lib/glob.py", END_OF_FILE, &code)]);
    let python = environment.build_python(OLD_RELEASE, "--patch access");
    assert_eq!(std::fs::read_to_string(python.with_file_name("access.txt")).unwrap(), "denied");
    let script = format!("-c 'print(open({private_file:?}).read())'");
    let arguments = format!("run --rev {OLD_RELEASE} --profile debug --patch access -- {script}");
    assert_eq!(environment.run_cpatch(&arguments).assert_exit_code(0).stdout, "private\n");
}

#[test]
fn a_workload_in_the_home_directory_can_read_only_itself() {
    let environment = create_environment();
    environment.write_file(
        "home/workload.py",
        create_access_check(&environment, &[environment.get_path("new")]),
    );
    let python = environment.build_python(OLD_RELEASE, "--no-patches");
    let arguments =
        format!("measure --pythons {python:?} {python:?} --workload home/workload.py --rounds 8");
    environment.run_cpatch(&arguments).assert_exit_code(0);
}

#[test]
fn the_user_can_grant_access_or_switch_confinement_off() {
    let environment = create_environment();
    let private_file = environment.get_path("home/private");
    let code = format!("open({private_file:?}).close()  # {}\n", create_unique_text());
    environment.write_recipe("access", &[("Lib/test/test_colorsys.py", END_OF_FILE, &code)]);
    let arguments =
        format!("test --rev {OLD_RELEASE} --profile debug --patch access --fresh test_colorsys");
    environment.run_cpatch(&arguments).assert_exit_code(1).assert_output_contains("home/private");
    environment
        .run_cpatch_with_wrapper(&["env", "CPATCH_CONFINE=0"], &arguments)
        .assert_exit_code(0);
    environment
        .run_cpatch_with_wrapper(
            &["env", &format!("CPATCH_ALLOW_READ={}", private_file.display())],
            &arguments,
        )
        .assert_exit_code(0);
}

#[test]
fn tests_can_list_the_root_and_read_the_c_source_of_a_reused_object() {
    let environment = create_environment();
    let comment = format!("# {}\n", create_unique_text());
    environment.write_recipe("comment", &[("Lib/colorsys.py", END_OF_FILE, &comment)]);
    let output = environment.run_cpatch(&format!(
        "test --rev {OLD_RELEASE} --profile debug --patch comment --json \
         test_os test_pyexpat -m Pep383Tests -m HandlerExceptionTest"
    ));
    assert_eq!(output.assert_exit_code(0).list_findings(), Vec::<String>::new());
}

#[test]
fn tests_that_ignore_tmpdir_get_a_private_tmp() {
    let environment = TestEnvironment::new();
    let file = format!("/tmp/{}.map", environment.directory.path().file_name().unwrap().display());
    let code = format!("with open({file:?}, 'w+') as file: file.read()\n");
    environment.write_recipe("access", &[("Lib/test/test_colorsys.py", END_OF_FILE, &code)]);
    environment
        .run_cpatch(&format!(
            "test --rev {OLD_RELEASE} --profile debug --patch access test_colorsys"
        ))
        .assert_exit_code(0);
    assert!(!std::path::Path::new(&file).exists());
}
