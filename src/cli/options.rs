//! The options that several commands share, and their conversion to parts of a request.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::Result;
use clap::Args;

use crate::bail_with_code;
use crate::config::project::Project;
use crate::jobs::request::{BuildRequest, CaseRequest, CompileRequest, KnownListRequest, Origin};
use crate::model::case_selection::Glob;
use crate::model::target::{Arch, Profile};

#[derive(Args)]
pub struct OriginOptions {
    /// The repository to fetch commits from [default: upstream CPython]
    #[arg(long, value_name = "URL|DIR")]
    pub repo: Option<String>,
    /// Make no network request
    #[arg(long)]
    pub offline: bool,
}

impl OriginOptions {
    pub fn to_origin(&self, project: &Project) -> Origin {
        Origin::new(self.repo.as_deref(), self.offline, project)
    }
}

#[derive(Args)]
pub struct SourceOptions {
    /// A pin (3.9.2), commit, tag, branch, pull/N/head, release archive or checkout directory
    #[arg(long)]
    pub rev: Option<String>,
    #[command(flatten)]
    pub origin: OriginOptions,
}

impl SourceOptions {
    pub fn get_revision<'a>(&'a self, project: &'a Project) -> Result<&'a str> {
        match self.rev.as_ref().or(project.revisions.first()) {
            Some(rev) => Ok(rev),
            None => bail_with_code!(
                BadInput,
                "which revision? Give --rev, as in `--rev 3.13.5`, or list `revisions` in cpatch.toml"
            ),
        }
    }
}

#[derive(Args)]
pub struct PatchOptions {
    /// A built-in recipe, a recipe directory, a diff, an mbox, a quilt series or a directory of
    /// diffs; repeat to stack them
    /// [default: the list in cpatch.toml, else both built-in patches]
    #[arg(long = "patch", value_name = "PATCH")]
    pub patches: Vec<String>,
    /// Apply no patch
    #[arg(long, conflicts_with = "patches")]
    pub no_patches: bool,
    /// Let a hunk ignore up to N lines of context at each end, as GNU patch does with 2
    /// [default: `fuzz` in cpatch.toml, else 0]
    #[arg(long, value_name = "N")]
    fuzz: Option<usize>,
}

impl PatchOptions {
    fn is_specified(&self) -> bool {
        self.no_patches || !self.patches.is_empty()
    }

    pub fn get_fuzz(&self, project: &Project) -> usize {
        self.fuzz.unwrap_or(project.fuzz)
    }

    pub fn list_patches(&self, project: &Project) -> Vec<String> {
        if self.is_specified() { self.patches.clone() } else { project.list_default_patches() }
    }
}

#[derive(Args)]
pub struct CompileOptions {
    /// [default: optimized; for check and bisect, debug]
    #[arg(long)]
    pub profile: Option<Profile>,
    /// The C compiler, such as clang
    #[arg(long)]
    pub cc: Option<String>,
    /// An additional argument for configure, such as --with-lto or CFLAGS=-O1; repeatable
    #[arg(long = "configure-arg", value_name = "ARG", allow_hyphen_values = true)]
    pub configure_args: Vec<String>,
    /// aarch64 is emulated on an x86-64 machine [default: this machine's]
    #[arg(long)]
    pub arch: Option<Arch>,
    /// The number of cores to use [default: all]
    #[arg(long, short, value_name = "N")]
    pub jobs: Option<usize>,
}

impl CompileOptions {
    pub fn to_request(&self, project: &Project, default_profile: Profile) -> CompileRequest {
        let project_args =
            project.configure_args.iter().filter(|arg| !self.configure_args.contains(arg));
        CompileRequest {
            profile: self.profile.or(project.profile).unwrap_or(default_profile),
            arch: self.arch,
            cc: self.cc.clone(),
            configure_args: project_args.chain(&self.configure_args).cloned().collect(),
            core_limit: self.jobs.and_then(NonZeroUsize::new),
        }
    }
}

#[derive(Args)]
pub struct BuildOptions {
    #[command(flatten)]
    pub source: SourceOptions,
    #[command(flatten)]
    pub stack: PatchOptions,
    #[command(flatten)]
    pub compile: CompileOptions,
}

impl BuildOptions {
    pub fn to_request(&self, project: &Project, default_profile: Profile) -> Result<BuildRequest> {
        Ok(BuildRequest {
            rev: self.source.get_revision(project)?.to_owned(),
            origin: self.source.origin.to_origin(project),
            patches: self.stack.list_patches(project),
            fuzz: self.stack.get_fuzz(project),
            compile: self.compile.to_request(project, default_profile),
        })
    }

    /// Takes the revision, and every option that `self` does not set, from `saved`.
    pub fn inherit_options(&mut self, saved: Self) {
        let Self { source, stack, compile } = self;
        source.rev = saved.source.rev;
        source.origin.repo = source.origin.repo.take().or(saved.source.origin.repo);
        source.origin.offline |= saved.source.origin.offline;
        if !stack.is_specified() {
            *stack = PatchOptions { fuzz: stack.fuzz.or(saved.stack.fuzz), ..saved.stack };
        }
        compile.profile = compile.profile.or(saved.compile.profile);
        compile.arch = compile.arch.or(saved.compile.arch);
        compile.cc = compile.cc.take().or(saved.compile.cc);
        compile.configure_args.splice(..0, saved.compile.configure_args);
    }
}

#[derive(Args)]
pub struct CaseOptions {
    /// Run only the cases that match this glob; repeatable
    #[arg(short = 'm', long = "match", value_name = "PATTERN")]
    pub match_patterns: Vec<Glob>,
    /// Enable regrtest's resources, as in `cpu,largefile` or `all,-network,-urlfetch`
    #[arg(short = 'u', long = "use", value_name = "RESOURCES")]
    #[arg(value_delimiter = ',', allow_hyphen_values = true)]
    pub resources: Vec<String>,
}

impl CaseOptions {
    pub fn into_request(self, ignore_patterns: Vec<Glob>) -> CaseRequest {
        let Self { match_patterns, resources } = self;
        CaseRequest { match_patterns, ignore_patterns, resources }
    }
}

#[derive(Args)]
pub struct SeedOption {
    /// The seed for hash() and random in every test and retry [default: random]
    #[arg(long = "seed", value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub value: Option<u32>,
}

#[derive(Args)]
pub struct KnownOptions {
    /// A known-failure list, in addition to the built-in one; repeatable
    #[arg(long = "known", value_name = "FILE")]
    pub lists: Vec<PathBuf>,
    /// Fail on known-list entries that no longer fail
    #[arg(long)]
    pub strict: bool,
}

impl KnownOptions {
    pub fn to_request(&self, project: &Project) -> KnownListRequest {
        KnownListRequest {
            lists: self.lists.clone(),
            project_lists: project.known.clone(),
            strict: self.strict,
        }
    }
}
