//! A server on loopback, for git and for downloads.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use crate::support::{TestEnvironment, get_script_path};

/// Makes cpatch accept the certificate that [`Server::start_git`] creates later.
pub fn trust_server_certificate(environment: TestEnvironment) -> TestEnvironment {
    let certificate = environment.get_path("cert.pem");
    environment.env("GIT_SSL_CAINFO", certificate).env("NO_PROXY", "127.0.0.1")
}

pub struct Server {
    process: Child,
    pub port: String,
}

impl Server {
    /// Serves the repositories in `directory` over HTTPS.
    pub fn start_git(environment: &TestEnvironment, directory: &str) -> Self {
        environment.run_shell(
            "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1 \
             -keyout key.pem -out cert.pem 2>&1; cat key.pem cert.pem > both.pem",
        );
        Self::start(environment, &[directory, "both.pem"])
    }

    pub fn start(environment: &TestEnvironment, args: &[&str]) -> Self {
        let mut command = Command::new("python3");
        command
            .arg(get_script_path("serve.py"))
            .args(args.iter().map(|name| environment.get_path(name)));
        let mut process = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let port = BufReader::new(process.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        Self { process, port }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}
