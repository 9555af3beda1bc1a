//! Resolves the parts of a request to sources, patches, a builder, settings and known lists.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;

use super::{BuildRequest, CaseRequest, CompileRequest, KnownListRequest, Origin, SuiteRequest};
use crate::bail_with_code;
use crate::build::config::Config;
use crate::build::emulation::Emulation;
use crate::build::{Builder, emulation};
use crate::config::project::resolve_source_path;
use crate::jobs::context::Context;
use crate::jobs::session::PatchedRevision;
use crate::model::case_selection::CaseFilter;
use crate::model::event::emit_status;
use crate::model::finding::MatchContext;
use crate::model::patch_status::PatchState;
use crate::model::target::Arch;
use crate::patch::{Patch, PatchedTree};
use crate::source::{Source, Sources, format_repo};
use crate::suite::Settings;
use crate::sys::process::environment::Environment;
use crate::triage::known::KnownList;

impl Origin {
    pub fn open_sources<'a>(&'a self, context: &'a Context) -> Sources<'a> {
        let Context { store, objects, .. } = context;
        Sources { store, objects, repo: self.repo.as_deref(), offline: self.offline }
    }

    pub fn resolve_revision(&self, context: &Context, rev: &str) -> Result<Source> {
        self.open_sources(context).resolve_revision(rev)
    }

    /// Returns the `--rev` and `--repo` that identify the same sources later, in any directory.
    pub fn pin_revision(&self, context: &Context, rev: &str) -> Result<(String, Option<String>)> {
        self.pin_source(rev, &self.resolve_revision(context, rev)?)
    }

    fn pin_source(&self, rev: &str, source: &Source) -> Result<(String, Option<String>)> {
        let current_directory = std::env::current_dir()?;
        let resolve_path = |name| resolve_source_path(&current_directory, name);
        Ok(match &source.commit {
            Some(commit) => {
                (commit.clone(), self.repo.as_deref().map(|repo| format_repo(&resolve_path(repo))))
            }
            None => (resolve_path(rev), None),
        })
    }
}

/// Makes the paths among `patches` absolute.
pub fn pin_patches(patches: &[String]) -> Vec<String> {
    patches.iter().cloned().map(Patch::resolve_argument).collect()
}

impl CompileRequest {
    pub fn create_builder<'a>(&self, context: &'a Context, offline: bool) -> Result<Builder<'a>> {
        let Self { profile, cc, configure_args, .. } = self;
        let arch = self.arch.unwrap_or(Arch::NATIVE);
        let overrides_compiler =
            cc.is_some() || configure_args.iter().any(|argument| argument.starts_with("CC="));
        if arch != Arch::NATIVE && overrides_compiler {
            bail_with_code!(BadInput, "an emulated build always uses {}", emulation::COMPILER);
        }
        let config = match Emulation::for_arch(arch, &context.store, offline)? {
            Some(emulation) => Config::detect_emulated(*profile, emulation, configure_args)?,
            None => Config::detect(
                *profile,
                cc.as_deref(),
                configure_args,
                &Environment::from_allowlist(),
            )?,
        };
        Builder::new(&context.store, &context.objects, config, self.get_core_count())
    }
}

impl BuildRequest {
    /// Resolves the revision and applies the patches. Invalid input fails here, before any build.
    pub fn prepare_revision<'a>(&self, context: &'a Context) -> Result<PatchedRevision<'a>> {
        let patches = Patch::load_all(&self.patches, self.fuzz)?;
        let builder = self.compile.create_builder(context, self.origin.offline)?;
        let source = self.origin.resolve_revision(context, &self.rev)?;
        let patched = PatchedTree::apply_stack(&context.objects, source.tree, &patches)?;
        patched.ensure_no_conflict()?;
        emit_patch_notes(&patched, &self.rev);
        Ok(PatchedRevision {
            store: &context.store,
            objects: &context.objects,
            rev: self.rev.clone(),
            source,
            patches,
            patched,
            builder,
        })
    }

    /// `source` is what `self.rev` resolved to.
    pub fn pin(&self, source: &Source) -> Result<Self> {
        let (rev, repo) = self.origin.pin_source(&self.rev, source)?;
        Ok(Self {
            rev,
            origin: Origin { repo, ..self.origin },
            patches: pin_patches(&self.patches),
            fuzz: self.fuzz,
            compile: self.compile.clone(),
        })
    }
}

fn emit_patch_notes(patched: &PatchedTree, rev: &str) {
    for status in &patched.statuses {
        let name = &status.name;
        if status.state == PatchState::Upstream {
            emit_status(format!("{name}: already upstream in {rev}, so there is nothing to apply"));
        }
        match &status.notes[..] {
            [] => {}
            [note] => emit_status(format!("{name}: {note}")),
            [first, rest @ ..] => {
                emit_status(format!("{name}: {first} (and {} more; see --json)", rest.len()));
            }
        }
    }
}

impl CaseRequest {
    pub fn create_settings(&self, core_count: usize, known: &KnownList) -> Settings {
        Settings {
            cores: core_count,
            resources: self.resources.iter().map(|name| name.trim().to_lowercase()).collect(),
            filter: CaseFilter {
                include_patterns: self.match_patterns.clone(),
                exclude_patterns: self.ignore_patterns.clone(),
            },
            forbidden: known.list_excluded_patterns(),
            ..Settings::default()
        }
    }
}

impl SuiteRequest {
    pub fn create_settings(&self, core_count: usize, known: &KnownList) -> Settings {
        Settings {
            refleak: self.refleak,
            timeout: self.timeout_seconds.map(Duration::from_secs),
            traced: !self.fresh,
            seed: self.seed,
            ..self.cases.create_settings(core_count, known)
        }
    }

    pub fn pin(&self) -> Result<Self> {
        Ok(Self { known: self.known.pin()?, ..self.clone() })
    }
}

impl KnownListRequest {
    pub fn list_files(&self) -> impl Iterator<Item = &PathBuf> {
        self.lists.iter().chain(&self.project_lists)
    }

    pub fn load_entries(&self, match_context: &MatchContext) -> Result<KnownList> {
        let mut files = Vec::from_iter(self.list_files());
        files.dedup_by_key(|file| file.canonicalize().ok());
        KnownList::load(&files, match_context)
    }

    pub fn pin(&self) -> Result<Self> {
        let lists = self.lists.iter().map(std::path::absolute).collect::<Result<_, _>>()?;
        Ok(Self { lists, ..self.clone() })
    }
}
