//! A signal in any phase terminates cpatch and its descendants.
//! Each test keeps one phase running until the signal arrives.

use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::process::Stdio;
use std::time::{Duration, Instant};

use crate::support::{
    OLD_RELEASE, TestEnvironment, create_unique_text, find_processes, wait_until,
};

const DEBUG_OPTIONS: &str = "--rev 3.9.2 --profile debug";
const EXIT_TIMEOUT: Duration = Duration::from_secs(5);
/// Python that starts a child outside its process group, and blocks indefinitely.
const BLOCKING_CODE: &str =
    "import subprocess; subprocess.run(['sleep', '9999'], start_new_session=True)\n";

/// Sends each signal once `phase` has begun and a descendant's command line has `process_marker`.
fn assert_signals_terminate_all_processes(
    environment: TestEnvironment,
    arguments: &str,
    phase: &str,
    process_marker: &str,
) {
    // Every descendant inherits PATH, which distinguishes it from other tests' processes.
    let path_marker = environment.get_path("mark").display().to_string();
    let environment =
        environment.env("PATH", format!("{}:{path_marker}", std::env::var("PATH").unwrap()));
    let find_descendants = || find_processes("environ", &path_marker);
    for (signal, code) in [("INT", Some(130)), ("TERM", Some(130)), ("KILL", None)] {
        environment.run_shell("rm -f seen");
        let mut command = environment.create_command(arguments);
        let mut cpatch = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
        let mut progress = BufReader::new(cpatch.stderr.take().unwrap()).lines();
        assert!(progress.any(|line| line.unwrap().starts_with(phase)), "no phase `{phase}`");
        wait_until(process_marker, || {
            !find_descendants().is_disjoint(&find_processes("cmdline", process_marker))
        });

        environment.run_shell(&format!("kill -s {signal} {}", cpatch.id()));
        let signal_time = Instant::now();
        assert_eq!(cpatch.wait().unwrap().code(), code, "{signal} in {phase}");
        wait_until("the last process's end", || {
            find_descendants().is_empty() || signal_time.elapsed() > EXIT_TIMEOUT
        });
        assert_eq!(find_descendants(), [].into(), "{signal} in {phase}");
    }
}

fn create_environment_with_edit(
    file: &str,
    text: impl Fn(&TestEnvironment) -> String,
) -> TestEnvironment {
    let environment = TestEnvironment::new();
    environment.build_python(OLD_RELEASE, "--no-patches");
    environment.write_recipe("edit", &[(file, r"\z", &text(&environment))]);
    environment
}

#[test]
fn signal_terminates_fetch() {
    let unresponsive_server = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", unresponsive_server.local_addr().unwrap());
    let create_environment = || TestEnvironment::with_empty_store().env("NO_PROXY", "127.0.0.1");
    assert_signals_terminate_all_processes(
        create_environment().env("CPATCH_RELEASES_URL", &url),
        "build --rev 3.9.2",
        "fetch",
        "cpatch",
    );
    let commit = "1".repeat(40);
    let arguments = format!("build --rev {commit} --repo {url}/cpython.git");
    assert_signals_terminate_all_processes(
        create_environment(),
        &arguments,
        "fetch",
        "git-remote-http",
    );
}

#[test]
fn signal_terminates_configure() {
    let arguments =
        format!("build {DEBUG_OPTIONS} --no-patches --configure-arg ac_cv_never_finished=yes");
    assert_signals_terminate_all_processes(
        TestEnvironment::new(),
        &arguments,
        "configure",
        "./configure",
    );
}

#[test]
fn signal_terminates_compilation() {
    let environment = create_environment_with_edit("Objects/boolobject.c", |environment| {
        environment.run_shell("mkfifo endless.h");
        format!("#include {:?}\n", environment.get_path("endless.h"))
    });
    assert_signals_terminate_all_processes(
        environment,
        &format!("build {DEBUG_OPTIONS} --patch edit"),
        "compile",
        "boolobject.c",
    );
}

#[test]
fn signal_terminates_test_run() {
    let environment = create_environment_with_edit("Lib/colorsys.py", |_| BLOCKING_CODE.to_owned());
    assert_signals_terminate_all_processes(
        environment,
        &format!("test {DEBUG_OPTIONS} --patch edit test_colorsys"),
        "test",
        "9999",
    );
}

#[test]
fn signal_terminates_retry() {
    let environment = create_environment_with_edit("Lib/test/test_colorsys.py", |environment| {
        format!(
            "class Added(unittest.TestCase):\n    def test_it(self):\n        try: open({:?}, 'x').close()\n        \
             except FileExistsError: {BLOCKING_CODE}        self.fail()\n",
            environment.get_path("seen")
        )
    });
    let directory = environment.get_path("");
    let environment = environment.env("CPATCH_ALLOW_WRITE", directory);
    let arguments = format!("test {DEBUG_OPTIONS} --patch edit --fresh test_colorsys");
    assert_signals_terminate_all_processes(environment, &arguments, "repeat suspects", "9999");
}

#[test]
fn signal_terminates_measurement() {
    let environment = TestEnvironment::new();
    environment.write_file("stuck.py", BLOCKING_CODE);
    assert_signals_terminate_all_processes(
        environment,
        &format!("measure {DEBUG_OPTIONS} --workload stuck.py"),
        "measure",
        "9999",
    );
}

#[test]
#[ignore = "long"]
fn signal_terminates_pgo_training() {
    let environment =
        create_environment_with_edit("Lib/test/test_array.py", |_| BLOCKING_CODE.to_owned());
    let arguments = "build --rev 3.9.2 --configure-arg 'OPT=-O1 -DNDEBUG' --patch edit";
    assert_signals_terminate_all_processes(environment, arguments, "train", "9999");
}

#[test]
fn a_killed_run_resumes_from_cached_results() {
    let environment = TestEnvironment::new();
    let wait = format!(
        "import os, time\nwhile not os.path.exists({:?}): time.sleep(0.1)\n",
        environment.get_path("go")
    );
    let unique_comment = format!("# {}\n", create_unique_text());
    environment.write_recipe(
        "edit",
        &[("Lib/colorsys.py", r"\z", &unique_comment), ("Lib/test/test_bool.py", r"\z", &wait)],
    );
    let arguments = format!("test {DEBUG_OPTIONS} --patch edit --json test_colorsys test_bool");
    let mut child = environment
        .create_command(&arguments)
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    wait_until("a result", || {
        environment
            .run_shell("cat state/cpatch/runs/*/modules.jsonl 2>&1 || true")
            .contains("test_colorsys")
    });
    child.kill().unwrap();
    child.wait().unwrap();

    environment.write_file("go", "");
    let resumed_output = environment.run_cpatch(&arguments).assert_exit_code(0);
    assert!(!resumed_output.stderr.contains("compile ..."));
    assert_eq!(
        ["modules_reused", "modules_run"].map(|key| resumed_output.parse_json()[key].clone()),
        [1, 1]
    );
}
