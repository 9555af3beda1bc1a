//! Builds an interpreter from a source tree, and caches it in the store under a hash of its inputs.

mod cache;
mod ccache;
pub mod compiled_lines;
pub mod config;
pub mod coverage;
pub mod emulation;
mod environment;
pub mod explain;
pub mod generators;
mod ignored_variables;
mod inputs;
mod integrity;
pub mod libraries;
pub mod make;
mod pgo;
mod prepare;
pub mod probes;
mod record;
mod regenerate;
mod shadowing;
mod site_packages;
pub mod stale;
mod units;
mod verify;
pub mod workspace;

use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::Result;
use git2::Oid;

use self::ccache::Ccache;
use self::config::Config;
use self::make::BuildDirectory;
use self::record::BuildOutput;
pub use self::record::{Build, Inputs, Record, Role};
use self::regenerate::RegenerationError;
use crate::model::error::Exit;
use crate::model::event::{Stage, emit_status};
use crate::model::target::Profile;
use crate::model::version::Version;
use crate::patch::PatchedTree;
use crate::source::Source;
use crate::source::objects::Objects;
use crate::store::Store;
use crate::store::build_cache::TREE_DIRECTORY;
use crate::store::key::compute_key;

pub struct Builder<'a> {
    store: &'a Store,
    objects: &'a Objects,
    pub config: Config,
    cores: usize,
    /// Whether test results depend on the builds. If so, nothing that is installed under their
    /// prefix may be importable.
    pub requires_isolation: bool,
    /// Whether the sources are built as they are when regenerating them fails or breaks the build.
    /// Only for a caller that reports stale generated files itself.
    pub allows_stale_files: bool,
    /// Whether builds get [probes] where these are supported.
    pub enables_probes: bool,
    probe_header: PathBuf,
    ccache: Option<Ccache>,
}

impl<'a> Builder<'a> {
    pub fn new(
        store: &'a Store,
        objects: &'a Objects,
        config: Config,
        cores: usize,
    ) -> Result<Self> {
        ignored_variables::report_ignored_variables(&config);
        let ccache = Ccache::set_up(store, config.get_compiler_name())?;
        Ok(Self {
            store,
            objects,
            // All commands share one debug build, whose speed is of no interest.
            enables_probes: config.profile == Profile::Debug,
            probe_header: probes::install_header(store)?,
            config,
            cores,
            requires_isolation: true,
            allows_stale_files: false,
            ccache,
        })
    }

    pub fn build(&self, source: &Source, patched: &PatchedTree) -> Result<Build> {
        self.build_repetition(source, patched, 0)
    }

    /// Each value of `repetition` has a separate cache entry, and so a separate PGO training run.
    pub fn build_repetition(
        &self,
        source: &Source,
        patched: &PatchedTree,
        repetition: usize,
    ) -> Result<Build> {
        let mut inputs = self.collect_inputs(source, patched)?;
        let version = source.version;
        if repetition > 0 {
            inputs.role = Role::Repetition(repetition);
        }
        let build = match self.get_or_compile(inputs.clone(), version) {
            Err(error) if self.allows_stale_files && error.is::<RegenerationError>() => {
                emit_status(format!("{error:#}\nbuilding without regenerating"));
                self.get_or_compile(Inputs { generator_plan: None, ..inputs }, version)?
            }
            result => result?,
        };
        let compiled_tree = build.get_compiled_tree()?;
        if let Some(description) =
            regenerate::describe_stale_files(self, &build.record.inputs, compiled_tree)?
        {
            emit_status(format!("{description}. This build has them regenerated"));
        }
        if self.requires_isolation {
            site_packages::require_hidden_or_empty(&build.record.external_import_paths)?;
        }
        for (recipe, script) in &patched.probes {
            verify::run_probe(&build, recipe, script)?;
        }
        Ok(build)
    }

    fn get_or_compile(&self, inputs: Inputs, version: Version) -> Result<Build> {
        let mut stale_files = None;
        let result = self.get_or_create(inputs, version, |entry, inputs| {
            let tree = regenerate::regenerate_tree(self, inputs, &entry.directory)?;
            stale_files = regenerate::describe_stale_files(self, inputs, tree)?;
            if self.config.profile == Profile::Optimized {
                return pgo::build_optimized(self, entry, inputs, tree, version);
            }
            let directory =
                self.create_build_directory(entry.directory.join(TREE_DIRECTORY), &entry.directory);
            let prepared = prepare::prepare_directory(self, &directory, inputs, tree)?;
            let output = self.compile_directory(&directory, inputs, &[])?;
            Ok(BuildOutput { prepared, output, training: None })
        });
        result.map_err(|error| regenerate::explain_compile_error(error, stale_files))
    }

    /// Runs make with the assignments `variables`, and returns its output.
    fn compile_directory(
        &self,
        directory: &BuildDirectory,
        inputs: &Inputs,
        variables: &[&str],
    ) -> Result<String> {
        let compile = |probe_flags: &str| {
            let cflags = directory.format_cflags(probe_flags);
            let variables = [&[&*cflags], variables].concat();
            directory.compile("compile", &inputs.regenerations, "all", &variables)
        };
        if inputs.probes.is_none() {
            return compile("");
        }
        let probe_flags = probes::format_flags(&self.probe_header);
        probes::with_probes_inserted(&directory.root, || compile(&probe_flags)).inspect_err(
            |error| {
                if !inputs.is_patched && Exit::from_error(error) == Exit::BuildFailed {
                    emit_status("if this revision builds by hand, try CPATCH_PROBES=0");
                }
            },
        )
    }

    /// Copies `build` and updates the copy to `tree` without compiling. `tree` must differ only in
    /// test files.
    pub fn derive_with_tests(&self, build: &Build, version: Version, tree: Oid) -> Result<Build> {
        let role = Role::OtherTests(build.cache_entry.key.clone());
        let inputs = Inputs { tree: tree.to_string(), role, ..build.record.inputs.clone() };
        self.get_or_create(inputs, version, |entry, _| {
            let tree = self
                .objects
                .apply_changes(tree, &regenerate::find_regenerated_files(self, build)?)?;
            let prepared = prepare::derive_from_build(
                self,
                build,
                &entry.directory.join(TREE_DIRECTORY),
                tree,
            )?;
            Ok(BuildOutput { prepared, output: String::new(), training: None })
        })
    }

    /// Whether the build is cached, or can be derived from a cached build with few compilations.
    pub fn is_cheap_to_build(&self, source: &Source, patched: &PatchedTree) -> Result<bool> {
        let inputs = self.collect_inputs(source, patched)?;
        let is_built = Build::open(self.store.open_build_entry(&compute_key(&inputs))?).is_ok();
        if is_built || self.config.profile == Profile::Optimized {
            return Ok(is_built);
        }
        let nearest_build = prepare::find_nearest_build(self, &inputs, patched.tree);
        Ok(nearest_build.is_some_and(|(distance, _)| distance <= stale::MAX_CHEAP_DISTANCE))
    }

    /// Copies `build` into `parent_directory`, for running make targets that modify the sources.
    pub fn copy_build(&self, build: &Build, parent_directory: &Path) -> Result<BuildDirectory<'_>> {
        let directory =
            self.create_build_directory(parent_directory.join(TREE_DIRECTORY), parent_directory);
        let tree = build.get_compiled_tree()?;
        prepare::derive_from_build(self, build, &directory.root, tree)?;
        prepare::write_lookup_digest(&directory, &self.objects.compute_changes(None, tree)?)?;
        // Callers detect the files that differ from `build.tree()` by an mtime later than
        // `sources_written`.
        for path in regenerate::find_regenerated_files(self, build)?.keys() {
            workspace::set_mtime(&directory.root.join(path), SystemTime::now())?;
        }
        Ok(directory)
    }

    /// Runs `make install`. `prefix` must be the prefix that `build` was configured with.
    pub fn install(&self, build: &Build, prefix: &Path) -> Result<()> {
        let _lock = self.store.acquire_lock(&format!("make-{}", build.cache_entry.key))?;
        let mut directory =
            self.create_build_directory(build.root.clone(), &build.cache_entry.directory);
        fs::create_dir_all(prefix)?;
        directory.compiler_environment = directory.compiler_environment.allow_write(prefix);
        directory.make(&Stage::new("install", 1), ["install"])?;
        build.cache_entry.mark_complete(&build.record)
    }
}
