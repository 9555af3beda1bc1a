//! Creates the confined environments in which a build is compiled and tested.

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::make::BuildDirectory;
use super::{Build, Builder, emulation};
use crate::model::target::Profile;
use crate::model::version::Version;
use crate::suite::Target;
use crate::sys::process::environment::Environment;

impl Builder<'_> {
    pub fn get_test_target(&self, build: &Build, version: Version) -> Target {
        self.create_target(
            &build.cache_entry.key,
            &build.root,
            build.python.clone(),
            version,
            self.config.profile.as_str(),
            &build.record.external_import_paths,
        )
    }

    pub(super) fn create_target(
        &self,
        key: &str,
        root: &Path,
        python: PathBuf,
        version: Version,
        variant: &str,
        hidden_paths: &[PathBuf],
    ) -> Target {
        let is_emulated = self.config.emulator.is_some();
        Target {
            key: key.to_owned(),
            python,
            root: root.to_owned(),
            metadata_directory: Some(root.with_file_name("notes")),
            version,
            environment: self.create_compiler_environment(hidden_paths).allow_write(root),
            build_variant: format!("{variant}{}", if is_emulated { "-emulated" } else { "" }),
            slowdown: if self.config.profile == Profile::Debug { 3.0 } else { 1.0 }
                * if is_emulated { emulation::SLOWDOWN_FACTOR } else { 1.0 },
            min_idle_timeout: if is_emulated {
                emulation::MIN_IDLE_TIMEOUT
            } else {
                Duration::ZERO
            },
            fails_on_leaked_temp_files: root.join("Lib/test/libregrtest/run_workers.py").exists(),
        }
    }

    /// Returns a clean, confined environment that runs the compiler through ccache, if it is
    /// enabled.
    fn create_compiler_environment(&self, hidden_paths: &[PathBuf]) -> Environment {
        let environment =
            self.config.confine_environment(Environment::from_allowlist(), hidden_paths);
        let environment = environment.allow_read([&self.probe_header]);
        match &self.ccache {
            Some(ccache) => ccache.wrap_environment(environment),
            None => environment,
        }
    }

    pub(super) fn create_build_directory(
        &self,
        root: PathBuf,
        log_directory: &Path,
    ) -> BuildDirectory<'_> {
        let lookup_digest_file = log_directory.join("header-lookup");
        let adapt_environment = |environment: Environment| {
            let environment = environment.allow_write(&root);
            let is_shared =
                self.config.configure_args.iter().any(|arg| arg.starts_with("--enable-shared"));
            // Without this rpath, the interpreter would load the system's libpython of the same
            // version.
            if is_shared {
                environment.with_variable("LD_RUN_PATH", "$ORIGIN:$ORIGIN/..:$ORIGIN/../lib")
            } else {
                environment
            }
        };
        BuildDirectory {
            log: log_directory.join("build.log"),
            config: &self.config,
            cores: self.cores,
            environment: adapt_environment(
                self.config.confine_for_build(Environment::from_allowlist()),
            ),
            compiler_environment: adapt_environment(
                self.create_compiler_environment(&[])
                    .with_variable("CCACHE_BASEDIR", &root)
                    .with_variable("CCACHE_DEPEND", "1")
                    .with_variable("CCACHE_EXTRAFILES", &lookup_digest_file)
                    .allow_read([&lookup_digest_file]),
            ),
            lookup_digest_file,
            root,
        }
    }
}
