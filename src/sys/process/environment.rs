//! The environment variables and file access of child processes. Builds and tests get an allowlist,
//! because an inherited `PYTHONPATH`, `CFLAGS` or `FORCE_COLOR` changes their results.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use super::sandbox::Sandbox;
use crate::sys::platform;

/// Variables that locate the toolchain or identify the user.
const ALLOWED_VARIABLES: [&str; 6] =
    ["PATH", "USER", "LOGNAME", "SDKROOT", "DEVELOPER_DIR", "PKG_CONFIG_PATH"];

#[derive(Clone)]
pub struct Environment {
    variables: BTreeMap<OsString, OsString>,
    /// `None` for a trusted command, which has the user's own access.
    pub(super) sandbox: Option<Sandbox>,
}

impl Environment {
    pub fn from_allowlist() -> Self {
        let is_allowed =
            |(name, _): &(OsString, _)| ALLOWED_VARIABLES.iter().any(|allowed| name == allowed);
        Self { variables: std::env::vars_os().filter(is_allowed).collect(), sandbox: None }
            .with_variable("LANG", platform::LOCALE)
            .with_variable("TERM", "xterm")
    }

    /// The user's full environment, for tools that need their proxy settings and credentials.
    pub fn inherit_all() -> Self {
        Self { variables: std::env::vars_os().collect(), sandbox: None }
    }

    /// Confines the command, and lets it read `paths` even in the home directory.
    pub fn allow_read(mut self, paths: impl IntoIterator<Item = impl Into<PathBuf>>) -> Self {
        self.sandbox.get_or_insert_default().readable.extend(paths.into_iter().map(Into::into));
        self
    }

    /// Confines the command, and lets it read and write `path`.
    pub fn allow_write(mut self, path: impl Into<PathBuf>) -> Self {
        self.sandbox.get_or_insert_default().writable.insert(path.into());
        self
    }

    /// Confines the command, and gives it a `/tmp` of its own where that is possible.
    pub fn with_private_tmp(mut self) -> Self {
        self.sandbox.get_or_insert_default().uses_private_tmp = true;
        self
    }

    /// Confines the command, and denies it read access to `paths`.
    pub fn deny_read(mut self, paths: impl IntoIterator<Item = impl Into<PathBuf>>) -> Self {
        self.sandbox.get_or_insert_default().hidden.extend(paths.into_iter().map(Into::into));
        self
    }

    pub fn with_variable(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.variables.insert(name.into(), value.as_ref().to_owned());
        self
    }

    pub fn with_optional_variable(self, name: &str, value: Option<impl AsRef<OsStr>>) -> Self {
        match value {
            Some(value) => self.with_variable(name, value),
            None => self,
        }
    }

    pub fn without_variables(mut self, names: &[&str]) -> Self {
        self.variables.retain(|name, _| !names.iter().any(|removed| name == removed));
        self
    }

    pub fn prepend_to_path(self, directory: &Path) -> Self {
        let mut path = directory.as_os_str().to_owned();
        path.push(":");
        path.push(self.get_search_path());
        self.with_variable("PATH", path)
    }

    pub fn get_variables(&self) -> &BTreeMap<OsString, OsString> {
        &self.variables
    }

    /// Searches this environment's `PATH` for the executable `program`. An absolute path is only
    /// checked; a relative path with a slash is searched for in `PATH` like a plain name.
    pub fn find_program(&self, program: &str) -> Option<PathBuf> {
        which::which_in_global(program, Some(self.get_search_path())).ok()?.next()
    }

    pub(super) fn get_search_path(&self) -> &OsStr {
        self.get_variable("PATH").unwrap_or(OsStr::new("/usr/bin:/bin"))
    }

    pub fn get_variable(&self, name: &str) -> Option<&OsStr> {
        self.variables.get(OsStr::new(name)).map(OsString::as_os_str)
    }
}
