//! A temporary working directory with its own store, in which the real binary runs.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use tempfile::TempDir;

pub struct Workspace {
    directory: TempDir,
}

impl Workspace {
    pub fn new() -> Self {
        Self { directory: tempfile::tempdir().unwrap() }
    }

    pub fn get_path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.directory.path().join(name)
    }

    pub fn write_file(&self, name: impl AsRef<Path>, content: impl AsRef<[u8]>) {
        let path = self.get_path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    pub fn read_file(&self, name: impl AsRef<Path>) -> String {
        fs::read_to_string(self.get_path(name)).unwrap()
    }

    pub fn create_command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_cpatch"));
        command.args(shlex::split(arguments).unwrap()).current_dir(&self.directory);
        command.env("CPATCH_HOME", self.get_path("home"));
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    /// Asserts the exit code, and returns stdout.
    #[track_caller]
    pub fn run_cpatch(&self, arguments: &str, expected_code: i32) -> String {
        let output = self.create_command(arguments).output().unwrap();
        assert_exit_code(&output, expected_code);
        String::from_utf8(output.stdout).unwrap()
    }

    /// Asserts exit code 2, with `expected_message` in stderr.
    #[track_caller]
    pub fn assert_rejected(&self, arguments: &str, expected_message: &str) {
        let output = self.create_command(arguments).output().unwrap();
        assert_exit_code(&output, 2);
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert!(stderr.contains(expected_message), "expected `{expected_message}` in: {stderr}");
    }

    /// Copies a run that an earlier release saved, with one regression, into `directory`.
    pub fn copy_released_run(&self, directory: &str) {
        self.write_file(
            format!("{directory}/run.json"),
            include_str!("../released/format-1/run.json"),
        );
        let modules = include_str!("../released/format-1/modules.jsonl");
        self.write_file(format!("{directory}/modules.jsonl"), modules);
    }
}

#[track_caller]
pub fn assert_exit_code(output: &Output, expected_code: i32) {
    assert_eq!(output.status.code(), Some(expected_code), "{output:?}");
}
