//! Installs a workload's requirements with each interpreter, and caches them in the store.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::interpreter::Interpreter;
use crate::bail_with_code;
use crate::build::workspace::read_mtime;
use crate::config::document::Document;
use crate::model::credentials::redact_credentials;
use crate::model::event::Stage;
use crate::model::text::get_last_lines;
use crate::store::Store;
use crate::store::key::compute_key;
use crate::sys::files;
use crate::sys::process::Task;
use crate::sys::process::environment::Environment;
use crate::sys::process::sandbox::contains_private_files;
use regex::regex;

pub struct Packages<'a> {
    pub store: &'a Store,
    pub offline: bool,
}

/// Rejects a requirement without an exact version, which could resolve differently between sides or
/// runs. `location` is the prefix of the error message.
pub fn require_pins<'a>(
    requirements: impl IntoIterator<Item = &'a String>,
    location: &str,
) -> Result<()> {
    let pin_pattern = regex!(r"^\s*\w[\w.-]*\s*(\[[\w, -]*\])?\s*===?\s*[\w.!+-]+\s*(;.*)?$");
    match requirements.into_iter().find(|requirement| !pin_pattern.is_match(requirement)) {
        Some(unpinned) => {
            bail_with_code!(
                BadInput,
                "{location}: pin `{unpinned}` to one version, as in `name==1.2`"
            )
        }
        None => Ok(()),
    }
}

/// Returns the lines of a requirements file, without comments and hashes.
pub fn read_requirements(file: &Path) -> Result<Vec<String>> {
    let document = Document::read(file)?;
    let text = document.text.replace("\\\n", " ");
    let text = regex!(r"(?m)(^|[ \t])(#.*|--hash[= ]\S+)").replace_all(&text, "");
    let lines: Vec<_> =
        text.lines().map(str::trim).filter(|line| !line.is_empty()).map(str::to_owned).collect();
    require_pins(&lines, &document.name)?;
    Ok(lines)
}

impl Packages<'_> {
    /// Returns a directory for `PYTHONPATH`. Its path has the same length for every interpreter.
    pub fn install_requirements(
        &self,
        interpreter: &Interpreter,
        requirements: &[String],
    ) -> Result<PathBuf> {
        let key =
            compute_key(&(&interpreter.python, read_mtime(&interpreter.python), requirements));
        self.get_or_create(&key, &requirements.join(", "), |directory| {
            let target = format!("--target={}", directory.display());
            self.run_pip(interpreter, directory, &["install", &target], requirements)
        })
    }

    /// Downloads and unpacks the source distribution of `requirement`. Returns its root directory.
    pub fn fetch_sdist(&self, interpreter: &Interpreter, requirement: &String) -> Result<PathBuf> {
        let get_only_entry = |directory: &Path| {
            anyhow::Ok(
                fs::read_dir(directory)?
                    .next()
                    .context("the source distribution is empty")??
                    .path(),
            )
        };
        let cached_directory =
            self.get_or_create(&compute_key(requirement), requirement, |directory| {
                let scratch = self.store.create_temp_directory()?;
                let downloads = scratch.path().join("downloads");
                let name = regex!(r"[\w.-]+").find(requirement);
                let no_binary_option =
                    format!("--no-binary={}", name.map_or(":all:", |name| name.as_str()));
                let destination = format!("--dest={}", downloads.display());
                let options = ["download", "--no-deps", &no_binary_option, &destination];
                self.run_pip(
                    interpreter,
                    scratch.path(),
                    &options,
                    std::slice::from_ref(requirement),
                )?;
                let archive =
                    flate2::read::GzDecoder::new(File::open(get_only_entry(&downloads)?)?);
                Ok(tar::Archive::new(archive).unpack(directory)?)
            })?;
        get_only_entry(&cached_directory)
    }

    fn get_or_create(
        &self,
        key: &str,
        description: &str,
        populate: impl FnOnce(&Path) -> Result<()>,
    ) -> Result<PathBuf> {
        let directory = self.store.get_make_safe_path("packages").join(key);
        self.store.get_or_create(&format!("packages-{key}"), &directory, || {
            if self.offline {
                bail_with_code!(
                    NoVerdict,
                    "{description} is not in the store yet. Run once without --offline"
                );
            }
            let _stage = Stage::new("fetch packages", 1);
            files::remove_directory(&directory)?;
            fs::create_dir_all(&directory)?;
            populate(&directory)
        })?;
        Ok(directory)
    }

    /// Runs pip in a temporary virtual environment, with the user's index, proxy and certificates.
    fn run_pip(
        &self,
        interpreter: &Interpreter,
        output_directory: &Path,
        options: &[&str],
        requirements: &[String],
    ) -> Result<()> {
        let scratch = self.store.create_temp_directory()?;
        let environment = create_pip_environment()
            .allow_read(&interpreter.installation_paths)
            .allow_write(scratch.path())
            .allow_write(output_directory);
        let venv_task =
            Task::new(&interpreter.python, &environment).args(["-m", "venv"]).arg(scratch.path());
        // A cached wheel could hold C code that was compiled against the other side's headers.
        let pip_task = Task::new(scratch.path().join("bin/python"), &environment)
            .args(["-m", "pip", "--no-cache-dir", "--disable-pip-version-check"])
            .args(options)
            .arg("--")
            .args(requirements);
        for task in [venv_task, pip_task] {
            let finished = task.with_working_directory(scratch.path()).run_unlogged(|_| {})?;
            if !finished.is_success() {
                let error_output = redact_credentials(&get_last_lines(&finished.output, 8));
                bail_with_code!(
                    NoVerdict,
                    "cannot get {}:\n{error_output}",
                    requirements.join(", ")
                );
            }
        }
        Ok(())
    }
}

/// pip runs on the patched interpreter, so it gets only the user's settings for reaching an index.
fn create_pip_environment() -> Environment {
    let pip_setting = regex!(
        r"(?i)^(PIP_\w+|\w+_PROXY|SSL_CERT_(FILE|DIR)|(REQUESTS|CURL)_CA_BUNDLE|HOME|XDG_CONFIG_HOME)$"
    );
    let mut environment = Environment::from_allowlist();
    for (name, value) in std::env::vars_os() {
        let name = name.to_string_lossy();
        if pip_setting.is_match(&name) && name != "PIP_USER" {
            environment = environment.with_variable(&name, &value);
            // Such as PIP_CERT, PIP_CONFIG_FILE or PIP_FIND_LINKS.
            if !regex!("HOME$").is_match(&name) && !contains_private_files(value.as_ref()) {
                environment = environment.allow_read([value]);
            }
        }
    }
    let home = std::env::home_dir().unwrap_or_default();
    let config_home =
        environment.get_variable("XDG_CONFIG_HOME").map_or(home.join(".config"), PathBuf::from);
    environment.allow_read([home.join(".pip"), config_home.join("pip")])
}

/// Returns the name and version of each package that is installed in `directories`.
pub fn list_installed_packages(directories: &[PathBuf]) -> std::collections::BTreeSet<String> {
    let files = directories
        .iter()
        .flat_map(|directory| fs::read_dir(directory).into_iter().flatten().flatten());
    let parse_release = |file: fs::DirEntry| {
        let name = file.file_name().to_string_lossy().to_lowercase();
        Some(
            regex!(r"^([^-]+-[^-]+?)(?:-py.*)?\.(?:dist|egg)-info$").captures(&name)?[1].to_owned(),
        )
    };
    files.filter_map(parse_release).collect()
}
