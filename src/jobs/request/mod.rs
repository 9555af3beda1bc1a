//! The serializable description of a run: its source, patches, build options and suite options.
//!
//! A request has the defaults of `cpatch.toml` resolved. Its revision and paths start as the user
//! wrote them, because reports and error messages quote them. The `pin` methods return an
//! equivalent request with a commit id and absolute paths, which is valid in any directory and is
//! the form to save or to render with [`arguments`].

pub mod arguments;
mod resolve;

use std::num::NonZeroUsize;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::config::project::Project;
use crate::model::case_selection::Glob;
use crate::model::shard::Shard;
use crate::model::target::{Arch, Profile};
use crate::source::format_repo;

pub use resolve::pin_patches;

/// Where commits are fetched from.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Origin {
    /// `None` is upstream CPython. A URL may contain credentials until the request is pinned.
    pub repo: Option<String>,
    pub offline: bool,
}

impl Origin {
    pub fn new(repo: Option<&str>, offline: bool, project: &Project) -> Self {
        let repo = match (repo, project.repo.as_deref()) {
            // A saved command has the URL without the credentials that cpatch.toml supplies.
            (Some(given), Some(configured)) if given == format_repo(configured) => Some(configured),
            (given, configured) => given.or(configured),
        };
        Self { repo: repo.map(str::to_owned), offline }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CompileRequest {
    pub profile: Profile,
    /// `None` is the architecture of the host.
    pub arch: Option<Arch>,
    pub cc: Option<String>,
    pub configure_args: Vec<String>,
    /// `None` uses all cores.
    pub core_limit: Option<NonZeroUsize>,
}

impl CompileRequest {
    pub fn get_core_count(&self) -> usize {
        self.core_limit.or(std::thread::available_parallelism().ok()).map_or(1, usize::from)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BuildRequest {
    pub rev: String,
    pub origin: Origin,
    /// Paths and names of built-in recipes, in the order in which they apply.
    pub patches: Vec<String>,
    /// The number of context lines at each end of a hunk that need not match.
    pub fuzz: usize,
    pub compile: CompileRequest,
}

/// Selects the cases of a module.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct CaseRequest {
    pub match_patterns: Vec<Glob>,
    pub ignore_patterns: Vec<Glob>,
    /// The values of regrtest's `-u`.
    pub resources: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct KnownListRequest {
    pub lists: Vec<PathBuf>,
    /// The lists of `cpatch.toml`. They are not rendered as arguments, because a command loads
    /// them in addition to its `--known` lists.
    pub project_lists: Vec<PathBuf>,
    /// Whether a stale entry fails the run.
    pub strict: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SuiteRequest {
    /// Empty selects all modules.
    pub modules: Vec<String>,
    pub excluded_modules: Vec<String>,
    pub cases: CaseRequest,
    pub shard: Option<Shard>,
    pub refleak: bool,
    pub timeout_seconds: Option<u64>,
    pub seed: Option<u32>,
    pub known: KnownListRequest,
    /// Disables the reuse of cached results.
    pub fresh: bool,
    pub fail_fast: bool,
    /// Whether to find the changed lines that no test ran.
    pub coverage: bool,
    /// Whether `modules` are the failed modules of the previous run.
    pub is_rerun: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TestRequest {
    pub build: BuildRequest,
    pub suite: SuiteRequest,
}

/// The options of `cpatch check` that a command needs in order to reproduce a finding.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CheckRequest {
    /// The absolute path of the checkout's root.
    pub checkout: PathBuf,
    pub base: Option<String>,
    /// `None` checks the working tree.
    pub commit: Option<String>,
    pub skipped_checks: Vec<String>,
    pub offline: bool,
    pub compile: CompileRequest,
    pub known: KnownListRequest,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BisectRequest {
    pub target: BisectTarget,
    pub modules: Vec<String>,
    pub cases: CaseRequest,
    /// A shell command that classifies each build, instead of `modules`.
    pub command: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum BisectTarget {
    Stack(BuildRequest),
    Commits(CommitRangeRequest),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CommitRangeRequest {
    pub good: String,
    pub bad: String,
    pub origin: Origin,
    /// Applied to every commit.
    pub patches: Vec<String>,
    /// The number of context lines at each end of a hunk that need not match.
    pub fuzz: usize,
    pub compile: CompileRequest,
}
