//! The stored metadata of a build: its inputs and its results.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::Result;
use git2::Oid;
use serde::{Deserialize, Serialize};

use super::config::Config;
use super::generators::GeneratorPlan;
use super::prepare::PreparedTree;
use super::units::Units;
use super::{TREE_DIRECTORY, make, units, workspace};
use crate::model::run::TrainingSummary;
use crate::model::version::Version;
use crate::patch::recipe::Regeneration;
use crate::store::build_cache::BuildCacheEntry;
use crate::sys::process::environment::Environment;
use regex::regex;

/// Everything that determines a build. Its serialized form is hashed into the cache key.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Inputs {
    pub tree: String,
    /// Patched code can write to its own tree, so no unpatched build is derived from such a build.
    pub is_patched: bool,
    pub generator_plan: Option<GeneratorPlan>,
    pub config: Config,
    pub role: Role,
    pub regenerations: Vec<Regeneration>,
    /// The version of autoconf, if `configure` must be regenerated.
    pub autoconf: Option<String>,
    /// Identifies the probes, if the build has them.
    pub probes: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    Interpreter,
    /// The instrumented stage of a PGO build, cached for the next PGO build.
    Instrumented,
    /// An additional build of the same sources, to measure the variance between PGO builds.
    Repetition(usize),
    /// A copy of the build with this key, with different test files.
    OtherTests(String),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    pub inputs: Inputs,
    /// The sources on disk: the tree of `inputs`, with its stale generated files regenerated.
    compiled_tree: String,
    /// The site directories and `sys.path` entries outside the tree, whether or not they exist.
    pub(super) external_import_paths: Vec<PathBuf>,
    pub version: String,
    /// The path at which the tree was built, which its generated files contain.
    #[serde(rename = "made_in")]
    pub(super) build_path: PathBuf,
    pub(super) python: PathBuf,
    pub sources_written: SystemTime,
    #[serde(rename = "finished")]
    pub(super) finish_time: SystemTime,
    /// Optional modules that the interpreter cannot import.
    pub missing_modules: Vec<String>,
    /// Modules that failed to compile or import.
    pub broken_modules: Vec<String>,
    /// The first compiler errors, if `broken_modules` is not empty.
    #[serde(rename = "complaints")]
    pub compiler_errors: String,
    pub training: Option<TrainingSummary>,
    pub units: Units,
}

/// The results of compiling a tree, other than its files.
pub(super) struct BuildOutput {
    pub prepared: PreparedTree,
    pub output: String,
    pub training: Option<TrainingSummary>,
}

impl Record {
    pub(super) fn new(
        inputs: Inputs,
        version: Version,
        root: &Path,
        build_output: &BuildOutput,
        finish_time: SystemTime,
    ) -> Result<Self> {
        let broken_modules = make::parse_broken_modules(&build_output.output);
        Ok(Self {
            inputs,
            compiled_tree: build_output.prepared.tree.to_string(),
            external_import_paths: Vec::new(),
            version: version.to_string(),
            build_path: root.to_owned(),
            python: find_python(root)?.strip_prefix(root)?.to_owned(),
            sources_written: build_output.prepared.sources_written,
            units: units::update_units(&build_output.prepared.units, &build_output.output, root),
            finish_time,
            missing_modules: Vec::new(),
            compiler_errors: if broken_modules.is_empty() {
                String::new()
            } else {
                make::extract_errors(&build_output.output)
            },
            broken_modules,
            training: build_output.training.clone(),
        })
    }
}

/// A complete build. It is not evicted from the store while this value exists.
pub struct Build {
    pub cache_entry: BuildCacheEntry,
    pub root: PathBuf,
    pub python: PathBuf,
    pub record: Record,
}

impl Build {
    /// Returns `entry` as the error if it contains no complete build.
    pub fn open(entry: BuildCacheEntry) -> Result<Self, BuildCacheEntry> {
        let root = entry.directory.join(TREE_DIRECTORY);
        match entry.load_record::<Record>() {
            // After the store is moved, the generated files of its trees contain the old path.
            Some(record)
                if root.join(&record.python).is_file()
                    && (record.build_path == root || record.inputs.role == Role::Instrumented) =>
            {
                Ok(Self { python: root.join(&record.python), root, cache_entry: entry, record })
            }
            _ => Err(entry),
        }
    }

    /// Returns the paths of the interpreter and the extension modules that are not copies of
    /// `other`'s.
    pub fn find_rebuilt_binaries(&self, other: &Self) -> Vec<PathBuf> {
        let read_mtime = |build: &Self, path: &Path| {
            build.root.join(path).metadata().and_then(|metadata| metadata.modified()).ok()
        };
        let extensions = workspace::list_files(&self.root, &self.root.join("build"))
            .filter(|path| path.extension().is_some_and(|extension| extension == "so"));
        extensions
            .chain([self.record.python.clone()])
            .filter(|path| read_mtime(self, path) != read_mtime(other, path))
            .collect()
    }

    /// Whether the C file `path` was compiled, directly or through an `#include`.
    pub fn is_compiled(&self, path: &PathBuf) -> bool {
        let is_unit = |source: &PathBuf| self.record.units.contains_key(&*source.to_string_lossy());
        is_unit(path)
            || workspace::find_includers(&self.root, [path].into_iter()).iter().any(is_unit)
    }

    /// A clean, confined environment in which the interpreter can run.
    pub fn create_environment(&self) -> Environment {
        let config = &self.record.inputs.config;
        config
            .confine_environment(Environment::from_allowlist(), &self.record.external_import_paths)
            .allow_write(&self.root)
    }

    pub fn get_compiled_tree(&self) -> Result<Oid> {
        Ok(self.record.compiled_tree.parse()?)
    }

    pub fn get_input_tree(&self) -> Result<Oid> {
        Ok(self.record.inputs.tree.parse()?)
    }
}

/// Reads the executable's suffix from the Makefile. On a case-insensitive file system, `python`
/// would be the `Python` directory.
pub(super) fn find_python(root: &Path) -> Result<PathBuf> {
    let makefile = fs::read_to_string(root.join("Makefile"))?;
    let suffix = regex!(r"(?m)^BUILDEXE=[ \t]*(\S*)")
        .captures(&makefile)
        .map_or(String::new(), |captures| captures[1].to_owned());
    Ok(root.join(format!("python{suffix}")))
}
