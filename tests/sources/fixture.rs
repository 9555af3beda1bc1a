//! A temporary directory with a store and a miniature CPython repository named `origin`.

use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;

const CREATE_ORIGIN: &str = r#"
git init -qb main origin; cd origin
git config uploadpack.allowFilter true; git config uploadpack.allowAnySHA1InWant true
mkdir Include Lib Doc
echo '#define PY_VERSION "3.15.0rc1+dev"' > Include/patchlevel.h
echo '#!/bin/sh' > configure; chmod +x configure
printf 'a = 1\nb = 2\n' > Lib/module.py; echo 'Text' > Doc/index.rst
printf 'committed\r\nwith CRLF\r\n' > Lib/crlf.txt; printf '\0binary\r\n' > Lib/data.bin
git add -A; git commit -qm start; git tag start
"#;

pub struct Fixture {
    directory: TempDir,
    server: Option<Child>,
}

pub struct CommandOutput {
    pub exit_code: i32,
    pub stdout: String,
    /// stdout followed by stderr.
    pub text: String,
}

impl Fixture {
    pub fn new() -> Self {
        let fixture = Self { directory: TempDir::new().unwrap(), server: None };
        fixture.run_shell(CREATE_ORIGIN);
        fixture
    }

    pub fn get_path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    /// Serves the repositories over HTTPS on loopback, and returns the URL of `origin`.
    pub fn start_server(&mut self) -> String {
        self.run_shell(
            "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -keyout key.pem -out cert.pem \
             -addext subjectAltName=IP:127.0.0.1; cat key.pem cert.pem > both.pem",
        );
        let mut command = Command::new("python3");
        command.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/scripts/serve.py"));
        command.arg(self.directory.path()).arg(self.get_path("both.pem"));
        command.stdout(Stdio::piped()).stderr(Stdio::null());
        let server = self.server.insert(command.spawn().unwrap());
        let port = BufReader::new(server.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        format!("https://127.0.0.1:{port}/origin/.git")
    }

    /// Runs `script`, in which `cpatch` is the binary under test.
    pub fn try_shell(&self, script: &str) -> CommandOutput {
        let mut command = Command::new("sh");
        command.args(["-ec", &format!("cpatch() {{ \"$CPATCH\" \"$@\"; }}\n{script}")]);
        command.current_dir(self.directory.path()).env("CPATCH", env!("CARGO_BIN_EXE_cpatch"));
        command.env("CPATCH_HOME", self.get_path("home"));
        command.env("GIT_CONFIG_GLOBAL", self.get_path("gitconfig"));
        command.env("GIT_SSL_CAINFO", self.get_path("cert.pem"));
        command.env("NO_PROXY", "127.0.0.1").env("no_proxy", "127.0.0.1");
        for role in ["AUTHOR", "COMMITTER"] {
            command.env(format!("GIT_{role}_NAME"), "test");
            command.env(format!("GIT_{role}_EMAIL"), "test@example.com");
        }
        let output = command.output().unwrap();
        let stdout = String::from_utf8_lossy(&output.stdout).trim().to_owned();
        let text = format!("{stdout}\n{}", String::from_utf8_lossy(&output.stderr));
        CommandOutput { exit_code: output.status.code().unwrap(), stdout, text }
    }

    /// Runs `script`, asserts that it succeeds, and returns its trimmed stdout.
    #[track_caller]
    pub fn run_shell(&self, script: &str) -> String {
        let output = self.try_shell(script);
        assert_eq!(output.exit_code, 0, "{script}\n{}", output.text);
        output.stdout
    }

    /// Returns the id of the tree that cpatch imports for `source_options`.
    #[track_caller]
    pub fn import_tree(&self, source_options: &str) -> String {
        let checkout = self.run_shell(&format!("cpatch patch edit --no-patches {source_options}"));
        self.run_shell(&format!("git -C '{checkout}' rev-parse HEAD^{{tree}}"))
    }

    /// Returns the id of the tree of `rev` in `origin`.
    pub fn get_tree(&self, rev: &str) -> String {
        self.run_shell(&format!("git -C origin rev-parse {rev}^{{tree}}"))
    }
}

impl Drop for Fixture {
    fn drop(&mut self) {
        if let Some(server) = &mut self.server {
            server.kill().unwrap();
            server.wait().unwrap();
        }
    }
}
