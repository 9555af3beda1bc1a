//! Runs the compilers through ccache, if it is installed.

use std::os::unix::fs::symlink;
use std::path::PathBuf;

use anyhow::Result;

use crate::store::key::compute_key;
use crate::store::{Store, read_gigabytes_variable};
use crate::sys::process::environment::Environment;

const DEFAULT_LIMIT_GB: f64 = 2.0;
/// A lower limit turns ccache off. ccache itself would take 0 to mean unlimited.
const MIN_LIMIT_GB: f64 = 0.001;

pub struct Ccache {
    /// Symlinks to ccache with the compilers' names, so that CPython still records plain `gcc`, and
    /// compilers that tests start use ccache too.
    shim_directory: PathBuf,
    cache_directory: PathBuf,
    limit_gb: f64,
}

/// Disables any ccache that the user's `PATH` or `--cc` selects, so that it only runs the compiler.
pub fn disable_ccache(environment: Environment) -> Environment {
    // With CCACHE_CONFIGPATH set, ccache reads no other configuration file, not even the system's.
    environment.with_variable("CCACHE_DISABLE", "1").with_variable("CCACHE_CONFIGPATH", "/dev/null")
}

impl Ccache {
    /// Returns `None` if ccache is not installed or is turned off.
    pub fn set_up(store: &Store, compiler_name: &str) -> Result<Option<Self>> {
        let environment = Environment::from_allowlist();
        let Some(ccache) = environment.find_program("ccache") else { return Ok(None) };
        let limit_gb = read_gigabytes_variable("CPATCH_CCACHE_GB", DEFAULT_LIMIT_GB)?;
        if limit_gb < MIN_LIMIT_GB {
            return Ok(None);
        }
        let mut compiler_names = vec![compiler_name, "gcc", "g++", "cc", "c++"];
        compiler_names
            .retain(|name| !name.contains('/') && environment.find_program(name).is_some());
        let shim_directory = store
            .get_make_safe_path("shims")
            .join(compute_key(&(ccache.to_string_lossy(), &compiler_names)));
        let cache_directory = store.get_cache_path("ccache");
        std::fs::create_dir_all(&shim_directory)?;
        std::fs::create_dir_all(&cache_directory)?;
        for name in compiler_names {
            match symlink(&ccache, shim_directory.join(name)) {
                Err(error) if error.kind() == std::io::ErrorKind::AlreadyExists => {}
                other => other?,
            }
        }
        Ok(Some(Self { shim_directory, cache_directory, limit_gb }))
    }

    pub fn wrap_environment(&self, environment: Environment) -> Environment {
        disable_ccache(environment)
            .without_variables(&["CCACHE_DISABLE"])
            .prepend_to_path(&self.shim_directory)
            .allow_read([&self.shim_directory])
            .allow_write(&self.cache_directory)
            .with_variable("CCACHE_DIR", &self.cache_directory)
            .with_variable("CCACHE_TEMPDIR", self.cache_directory.join("tmp"))
            .with_variable("CCACHE_MAXSIZE", format!("{}G", self.limit_gb))
            // Each build has a different directory, which must not be part of ccache's hash.
            .with_variable("CCACHE_NOHASHDIR", "1")
    }
}
