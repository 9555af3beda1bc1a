//! Drives the binary. All tests share one store, so each real CPython is built once.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::Value;
use tempfile::TempDir;

const CPATCH: &str = env!("CARGO_BIN_EXE_cpatch");
/// Confined code under test may write here, to count its runs or to signal the test.
const SHARED_DIRECTORY: &str = env!("CARGO_TARGET_TMPDIR");
pub const OLD_RELEASE: &str = "3.9.2";
pub const MIDDLE_RELEASE: &str = "3.11.2";
pub const NEW_RELEASE: &str = "3.13.5";

/// A temporary working directory with its own state directory for saved runs.
pub struct TestEnvironment {
    pub directory: TempDir,
    cache: PathBuf,
    variables: Vec<(String, String)>,
}

pub struct CommandOutput {
    pub exit_code: i32,
    pub stdout: String,
    pub stderr: String,
}

fn get_shared_cache_path() -> PathBuf {
    // Not under target/: the checkout's path may contain a space, which CPython's Makefile rejects.
    std::env::var_os("CPATCH_TEST_CACHE").map_or("/var/tmp/cpatch-test-cache".into(), PathBuf::from)
}

impl TestEnvironment {
    pub fn new() -> Self {
        Self {
            directory: TempDir::new().unwrap(),
            cache: get_shared_cache_path(),
            variables: Vec::new(),
        }
    }

    pub fn with_empty_store() -> Self {
        let directory = TempDir::new().unwrap();
        Self { cache: directory.path().join("cache"), directory, variables: Vec::new() }
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.variables.push((name.to_owned(), value.as_ref().to_str().unwrap().to_owned()));
        self
    }

    pub fn get_path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    pub fn get_store_path(&self) -> PathBuf {
        self.cache.join("cpatch/v1")
    }

    pub fn write_file(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        fs::create_dir_all(self.get_path(name).parent().unwrap()).unwrap();
        fs::write(self.get_path(name), content).unwrap();
        self.get_path(name)
    }

    pub fn read_file(&self, name: &str) -> String {
        fs::read_to_string(self.get_path(name)).unwrap()
    }

    /// Creates a cpatch command. `arguments` is split by shell quoting rules.
    pub fn create_command(&self, arguments: &str) -> Command {
        self.create_program_command(&[CPATCH], arguments)
    }

    /// Creates a command from `program` (an executable and its leading arguments) and `arguments`.
    pub fn create_program_command(&self, program: &[&str], arguments: &str) -> Command {
        let mut command = Command::new(program[0]);
        command.args(&program[1..]).args(shlex::split(arguments).unwrap());
        command.current_dir(self.directory.path()).env_remove("CPATCH_HOME");
        command.env("XDG_CACHE_HOME", &self.cache).env("XDG_STATE_HOME", self.get_path("state"));
        command.env("CPATCH_ALLOW_WRITE", SHARED_DIRECTORY);
        command.envs(self.variables.iter().cloned());
        command
    }

    pub fn run_cpatch(&self, arguments: &str) -> CommandOutput {
        CommandOutput::capture(&mut self.create_command(arguments))
    }

    /// Runs cpatch through the command prefix `wrapper`, such as `nice` or `sh -c '...' sh`.
    pub fn run_cpatch_with_wrapper(&self, wrapper: &[&str], arguments: &str) -> CommandOutput {
        CommandOutput::capture(
            &mut self.create_program_command(&[wrapper, &[CPATCH]].concat(), arguments),
        )
    }

    /// Runs `script` in the working directory, asserts success, and returns its trimmed stdout.
    pub fn run_shell(&self, script: &str) -> String {
        let mut command = Command::new("sh");
        command.args(["-ec", script]).current_dir(self.directory.path());
        for role in ["AUTHOR", "COMMITTER"] {
            command
                .env(format!("GIT_{role}_NAME"), "test")
                .env(format!("GIT_{role}_EMAIL"), "test@example.com");
        }
        CommandOutput::capture(command.env("GIT_CONFIG_GLOBAL", "/dev/null"))
            .assert_exit_code(0)
            .stdout
            .trim()
            .to_owned()
    }

    /// Writes a recipe of `(file, pattern, replacement)` edits, to be given as `--patch NAME`.
    pub fn write_recipe(&self, name: &str, edits: &[(&str, &str, &str)]) {
        let mut manifest = "summary = 'For a test'\nprobe = 'probe.py'\n".to_owned();
        for &(file, pattern, text) in edits {
            manifest +=
                &format!("[[edit]]\n{}", toml::toml! { file = file pattern = pattern text = text });
        }
        self.write_file(&format!("{name}/recipe.toml"), manifest);
        self.write_file(&format!("{name}/probe.py"), "");
    }

    /// Builds `release` with the debug profile and returns the interpreter's path.
    pub fn build_python(&self, release: &str, patches: &str) -> PathBuf {
        self.run_cpatch(&format!("build --rev {release} --profile debug {patches}"))
            .assert_exit_code(0)
            .stdout
            .trim()
            .into()
    }

    /// Builds like [`Self::build_python`], and returns the id of the source tree. A build of patches
    /// is never shared with a build of the same tree without patches.
    pub fn build_tree(&self, release: &str, patches: &str) -> String {
        let python = self.build_python(release, patches);
        let record = std::fs::read(python.with_file_name("../record.json")).unwrap();
        let record: serde_json::Value = serde_json::from_slice(&record).unwrap();
        record["inputs"]["tree"].as_str().unwrap().to_owned()
    }

    /// Extracts the sources of `release` into the directory `name`.
    pub fn unpack_release(&self, release: &str, name: &str) {
        let shared = Self::new();
        shared
            .run_cpatch(&format!("patch generate docstring-dedent --rev {release}"))
            .assert_exit_code(0);
        let store = cpatch::store::Store::open_at(
            &get_shared_cache_path().join("cpatch"),
            shared.directory.path(),
        )
        .unwrap();
        let objects =
            cpatch::source::objects::Objects::open(&store.get_cache_path("objects")).unwrap();
        let sources =
            cpatch::source::Sources { store: &store, objects: &objects, repo: None, offline: true };
        let tree = sources.resolve_revision(release).unwrap().tree;
        let database = store.get_cache_path("objects");
        self.run_shell(&format!(
            "mkdir -p '{name}'; git --git-dir '{}' archive {tree} | tar -xC '{name}'",
            database.display()
        ));
    }
}

impl CommandOutput {
    pub fn capture(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self {
            exit_code: output.status.code().unwrap_or(-1),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }

    #[track_caller]
    pub fn assert_exit_code(self, expected_code: i32) -> Self {
        let stdout_prefix: String = self.stdout.chars().take(6000).collect();
        assert_eq!(
            self.exit_code, expected_code,
            "stdout:\n{stdout_prefix}\nstderr:\n{}",
            self.stderr
        );
        self
    }

    #[track_caller]
    pub fn assert_output_contains(self, expected_text: &str) -> Self {
        assert!(
            self.stdout.contains(expected_text) || self.stderr.contains(expected_text),
            "expected `{expected_text}` in\n{}\n{}",
            self.stdout,
            self.stderr
        );
        self
    }

    pub fn parse_json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap()
    }

    /// Returns sorted `verdict module case` lines, where `case` is the last component of the id.
    pub fn list_findings(&self) -> Vec<String> {
        let format_finding = |finding: &Value| {
            let case =
                finding["case"].as_str().map_or("-", |case| case.rsplit('.').next().unwrap());
            format!(
                "{} {} {case}",
                finding["verdict"].as_str().unwrap(),
                finding["module"].as_str().unwrap()
            )
        };
        let mut lines: Vec<_> =
            self.parse_json()["findings"].as_array().unwrap().iter().map(format_finding).collect();
        lines.sort();
        lines
    }
}

/// A temporary directory that confined code under test can write to.
pub fn create_shared_directory() -> TempDir {
    TempDir::new_in(SHARED_DIRECTORY).unwrap()
}

/// Returns a timestamp string, which forces a cache miss when added to a source file.
pub fn create_unique_text() -> String {
    format!("{:?}", std::time::SystemTime::now())
}

/// Returns the interpreter of the virtual environment that ci/python-tools creates.
pub fn get_tools_python() -> String {
    format!("{}/python", std::env::var("CPATCH_TEST_TOOLS").expect("ci/test sets this"))
}

pub fn get_script_path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/scripts").join(name)
}

/// Returns a checksum of the names, modes and contents of all files under `directory`.
pub fn compute_digest(environment: &TestEnvironment, directory: &str) -> String {
    environment.run_shell(&format!("cd '{directory}'; (find . -printf '%p %m %y\\n' | sort; find . -type f -print0 | sort -z | xargs -0 cksum) | cksum"))
}

/// Returns the PIDs whose `/proc/PID/{file}` (`cmdline` or `environ`) contains `marker`.
pub fn find_processes(file: &str, marker: &str) -> BTreeSet<OsString> {
    let has_marker = |process: &fs::DirEntry| {
        fs::read(process.path().join(file))
            .is_ok_and(|text| String::from_utf8_lossy(&text).contains(marker))
    };
    fs::read_dir("/proc")
        .unwrap()
        .flatten()
        .filter(has_marker)
        .map(|process| process.file_name())
        .collect()
}

pub fn wait_until(description: &str, condition: impl Fn() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(
            started.elapsed() < Duration::from_secs(900),
            "timed out waiting for {description}"
        );
        std::thread::sleep(Duration::from_millis(50));
    }
}
