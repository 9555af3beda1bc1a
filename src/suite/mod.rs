//! Runs CPython's regression tests on a build, and yields an outcome for every case.

pub mod durations;
pub mod executor;
pub mod harness_check;
mod idle_monitor;
pub mod job;
pub mod modules;
mod process_executor;
mod queue;
pub mod runner;
pub mod schedule;
#[cfg(test)]
pub mod scripted_executor;
pub mod shard;
mod transcript;
mod worker;

use std::path::PathBuf;
use std::time::Duration;

use crate::model::case_selection::{CaseFilter, Glob};
use crate::model::version::Version;
use crate::store::key::{SOURCE_HASH, compute_key};
use crate::sys::process::environment::Environment;
use crate::sys::process::sandbox;
use crate::sys::process::supervisor::Confinement;

/// An interpreter in its build tree.
#[derive(Clone)]
pub struct Target {
    /// Uniquely identifies the build.
    pub key: String,
    pub python: PathBuf,
    pub root: PathBuf,
    /// Where metadata about this build, such as its module list, may be cached.
    pub metadata_directory: Option<PathBuf>,
    pub version: Version,
    pub environment: Environment,
    /// The kind of build. Durations are recorded separately for each.
    pub build_variant: String,
    /// The expected CPU time relative to a release build.
    pub slowdown: f64,
    /// The lower bound of the idle timeouts that are derived from recorded durations.
    pub min_idle_timeout: Duration,
    /// Whether this build's regrtest fails a module that leaves temporary files.
    pub fails_on_leaked_temp_files: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Settings {
    pub cores: usize,
    /// In the syntax of regrtest's `-u` option.
    pub resources: Vec<String>,
    pub refleak: bool,
    /// Run regrtest with `--pgo`, as PGO training does.
    pub training: bool,
    pub filter: CaseFilter,
    /// Cases that never run, even if `filter` admits them.
    pub forbidden: Vec<Glob>,
    /// Overrides the idle timeouts that are derived from recorded durations.
    pub timeout: Option<Duration>,
    /// Record file dependencies, if the machine supports tracing.
    pub traced: bool,
    /// The seed of `hash()` and `random` for every job. If `None`, seeds are random.
    pub seed: Option<u32>,
}

const NETWORK_RESOURCES: [&str; 2] = ["network", "urlfetch"];

impl Settings {
    pub fn needs_network(&self) -> bool {
        NETWORK_RESOURCES.iter().any(|resource| self.is_resource_enabled(resource))
    }

    fn is_resource_enabled(&self, resource: &str) -> bool {
        self.resources.iter().fold(false, |is_enabled, entry| match entry.as_str() {
            "all" => true,
            "none" => false,
            entry if entry.trim_start_matches('-') == resource => !entry.starts_with('-'),
            _ => is_enabled,
        })
    }

    /// Whether durations measured with these settings apply to a run with default settings.
    fn has_representative_durations(&self) -> bool {
        self.resources.is_empty() && !self.refleak && self.filter.is_empty()
    }

    /// Recorded durations exclude the slow tests that `resources` enable.
    fn get_timeout_factor(&self) -> f64 {
        if self.resources.is_empty() { 1.0 } else { 10.0 }
    }

    fn build_regrtest_args(&self, module: &str, seed: u32) -> Vec<String> {
        let mut args = vec![if self.training { "--pgo" } else { "--fail-env-changed" }.to_owned()];
        if !self.resources.is_empty() {
            args.push(format!("--use={}", self.resources.join(",")));
        }
        if self.refleak {
            args.push("--huntrleaks=3:3".to_owned());
        }
        args.push(format!("--randseed={seed}"));
        args.push(format!("test.{module}"));
        args
    }

    /// Hashes everything that a result depends on, other than files.
    pub fn compute_context_key(&self, target: &Target, confinement: Confinement) -> String {
        let user = (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
        let kernel = rustix::system::uname().release().to_string_lossy().into_owned();
        let machine = (
            user,
            kernel,
            confinement.isolated,
            Vec::from_iter(target.environment.get_variables()),
        );
        let options = (&self.resources, self.refleak, &self.filter, &self.forbidden, self.timeout);
        let build = (target.version.get_branch(), &target.build_variant);
        compute_key(&(SOURCE_HASH, build, machine, options, self.seed, sandbox::is_enabled()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn network_is_needed_only_if_a_network_resource_is_enabled() {
        for (resources, expected) in [
            ("cpu", false),
            ("network", true),
            ("all,-network", true),
            ("all,-network,-urlfetch", false),
            ("urlfetch,none,cpu", false),
        ] {
            let resources = resources.split(',').map(str::to_owned).collect();
            let settings = Settings { resources, ..Settings::default() };
            assert_eq!(settings.needs_network(), expected, "{:?}", settings.resources);
        }
    }
}
