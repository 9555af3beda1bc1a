//! Downloads through the machine's own apt mirror, with apt's proxy and credentials.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::model::text::get_last_lines;
use crate::sys::process::Task;
use crate::sys::process::environment::Environment;
use regex::regex;

/// Fetches `path`, which is relative to the root of a Debian mirror.
pub fn download_from_distribution(path: &str, destination: &Path) -> Result<()> {
    let environment = Environment::inherit_all();
    let os_release = fs::read_to_string("/etc/os-release").unwrap_or_default();
    ensure!(regex!(r#"(?m)^ID="?debian"?$"#).is_match(&os_release), "this is not a Debian system");
    let codename = regex!(r#"(?m)^VERSION_CODENAME="?(\w+)"#).captures(&os_release);
    // --no-release-info reads the configured sources, so no `apt-get update` is needed first.
    let mirrors = Task::new("apt-get", &environment)
        .args(["indextargets", "--no-release-info", "--format", "$(REPO_URI)"])
        .arg(format!("Release: {}", &codename.context("no release name in /etc/os-release")?[1]))
        .read_stdout()?
        .unwrap_or_default();
    let mut mirrors: Vec<_> = mirrors.lines().collect();
    mirrors.dedup();

    // Third-party repositories use the same codename, so the first mirror may not be Debian's.
    let mut last_error = "apt has no mirror configured".to_owned();
    for mirror in mirrors {
        let download = Task::new("/usr/lib/apt/apt-helper", &environment)
            .args(["-qq", "-o", "APT::Sandbox::User=root", "download-file"])
            .arg(format!("{}/{path}", mirror.trim_end_matches('/')))
            .arg(destination)
            .run_unlogged(|_| {})?;
        if download.is_success() {
            return Ok(());
        }
        last_error = get_last_lines(&download.output, 2);
    }
    anyhow::bail!(last_error)
}

/// Unpacks the arm64 builds of `packages` and of their dependencies into `sysroot`. apt keeps all
/// its state in `state_directory`, so this needs no privileges and does not modify the system.
pub fn unpack_arm64_packages(
    packages: &[String],
    state_directory: &Path,
    sysroot: &Path,
) -> Result<()> {
    let environment = Environment::inherit_all();
    let archive_directory = state_directory.join("archives");
    fs::create_dir_all(state_directory.join("lists/partial"))?;
    fs::create_dir_all(archive_directory.join("partial"))?;
    fs::write(state_directory.join("status"), "")?;
    let state_directory = state_directory.display();
    // The system's hooks can be cleared only in a configuration file, not with `-o`.
    let config = format!(
        r#"#clear APT::Architectures; #clear APT::Update; #clear DPkg;
        APT::Architecture "arm64"; APT::Architectures {{ "arm64"; }};
        APT::Sandbox::User "root"; APT::Install-Recommends "false";
        Acquire::Languages "none"; Debug::NoLocking "true";
        Dir::State "{state_directory}"; Dir::State::status "{state_directory}/status"; Dir::Cache "{state_directory}";"#
    );
    let config_file = archive_directory.with_file_name("apt.conf");
    fs::write(&config_file, config)?;
    let create_apt_task =
        || Task::new("apt-get", &environment).args(["-qq", "-y", "-c"]).arg(&config_file);
    // Third-party repositories often lack arm64, so a failed update is not an error.
    let update = create_apt_task().arg("update").run_unlogged(|_| {})?;
    let fetch = create_apt_task()
        .args(["install", "--download-only"])
        .args(packages)
        .run_unlogged(|_| {})?;
    ensure!(fetch.is_success(), "{}", get_last_lines(&(update.output + &fetch.output), 6));
    for package in fs::read_dir(&archive_directory)?.flatten().map(|entry| entry.path()) {
        if package.extension().is_some_and(|extension| extension == "deb") {
            let unpack = Task::new("dpkg-deb", &environment).arg("-x").arg(&package).arg(sysroot);
            ensure!(unpack.read_stdout()?.is_some(), "cannot unpack {}", package.display());
        }
    }
    Ok(())
}
