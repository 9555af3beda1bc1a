//! Queries an interpreter to be measured for its version and installation paths.

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::Deserialize;

use super::workload_runner::EXAMINE_SCRIPT;
use crate::bail_with_code;
use crate::build::Build;
use crate::model::text::get_last_lines;
use crate::model::version::Version;
use crate::sys::process::Task;
use crate::sys::process::environment::Environment;
use crate::sys::process::sandbox::{contains_private_files, find_installation_paths};

#[derive(Deserialize)]
pub struct Interpreter {
    /// `sys.executable`, which differs from the path that the user gave if that is a shim.
    pub python: PathBuf,
    pub version: String,
    /// Whether it was built with PGO.
    pub uses_pgo: bool,
    /// The paths that it must be able to read when it is confined.
    pub installation_paths: Vec<PathBuf>,
}

impl Interpreter {
    /// A build runs patched code, so it is always confined, and the paths that it reports are
    /// ignored.
    pub fn from_build(build: &Build) -> Result<Self> {
        let interpreter = Self::query_properties(&build.python, &build.create_environment())?;
        let mut installation_paths =
            build.record.inputs.config.find_toolchain_paths(&Environment::from_allowlist());
        installation_paths.push(build.root.clone());
        Ok(Self { python: build.python.clone(), installation_paths, ..interpreter })
    }

    /// An interpreter that the user named. A shim such as pyenv's needs the user's variables.
    pub fn from_path(python: &Path) -> Result<Self> {
        let mut interpreter = Self::query_properties(python, &Environment::inherit_all())?;
        interpreter.installation_paths.retain(|path| !contains_private_files(path));
        interpreter.installation_paths.extend(find_installation_paths(&interpreter.python));
        Ok(interpreter)
    }

    fn query_properties(python: &Path, environment: &Environment) -> Result<Self> {
        let task = Task::new(python, environment).args([
            "-IB",
            "-c",
            EXAMINE_SCRIPT,
            "describe_interpreter",
        ]);
        let finished = task.run_unlogged(|_| {})?;
        match serde_json::from_str::<Self>(&get_last_lines(&finished.output, 1)) {
            Ok(interpreter) if interpreter.version.parse::<Version>().is_ok() => Ok(interpreter),
            _ => bail_with_code!(
                BadInput,
                "{} is not a working CPython 3.6 or later:\n{}",
                python.display(),
                get_last_lines(&finished.output, 3)
            ),
        }
    }

    pub fn parse_version(&self) -> Version {
        self.version.parse().expect("`query_properties` validated the version")
    }
}
