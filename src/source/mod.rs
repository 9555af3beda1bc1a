//! Resolves a `--rev` value to a tree in the store.

pub mod checkout;
mod commit;
mod export;
pub mod extract;
mod git;
mod import;
mod index;
pub mod objects;
mod range;
mod release;
mod remote;
mod tarball;
mod working_tree;

use std::path::Path;

use anyhow::Result;
use git2::Oid;

pub use self::export::export_checkout;
use self::objects::Objects;
pub use self::range::CommitRange;
use crate::bail_with_code;
use crate::config::pins;
use crate::config::pins::Pin;
use crate::model::credentials::strip_credentials;
use crate::model::version::Version;
use crate::store::Store;
use crate::sys::files;
use regex::regex;

const UPSTREAM_URL: &str = "https://github.com/python/cpython.git";

#[derive(Clone, Debug)]
pub struct Source {
    pub tree: Oid,
    pub version: Version,
    pub commit: Option<String>,
}

impl Source {
    /// Formats the version, and the abbreviated commit id if there is one.
    pub fn format_name(&self) -> String {
        let commit =
            self.commit.as_ref().map_or(String::new(), |commit| format!(" at {commit:.10}"));
        format!("{}{commit}", self.version)
    }
}

#[derive(Clone, Copy)]
pub struct Sources<'a> {
    pub store: &'a Store,
    pub objects: &'a Objects,
    /// The `--repo` value; `None` for the upstream repository.
    pub repo: Option<&'a str>,
    pub offline: bool,
}

impl Sources<'_> {
    pub fn resolve_revision(&self, rev: &str) -> Result<Source> {
        let path = Path::new(rev);
        // With --repo, `main` is the branch even if a directory has that name.
        let is_path = path.exists() && (self.repo.is_none() || rev.contains('/') || rev == ".");
        let import_from_git =
            |rev| commit::import_commit(self, self.repo.unwrap_or(UPSTREAM_URL), rev);
        let (tree, commit) = match pins::find_pin(rev)? {
            Some(Pin::Release(release)) => (release::import_release(self, rev, &release)?, None),
            Some(Pin::Commit { commit }) => {
                import_from_git(&commit).map(|(tree, id)| (tree, Some(id)))?
            }
            None if path.is_file() => (tarball::import_archive(self, path)?, None),
            None if is_path => (working_tree::import_directory(self, path)?, None),
            None if regex!(r"^(\.{0,2}/|~)|\.(tar|tgz|txz|gz|xz)$").is_match(rev) => {
                let rev = strip_credentials(rev);
                bail_with_code!(BadInput, "--rev {rev}: there is no such file or directory")
            }
            None => import_from_git(rev).map(|(tree, id)| (tree, Some(id)))?,
        };
        let header = self.objects.read_file(tree, "Include/patchlevel.h")?.unwrap_or_default();
        let header = String::from_utf8_lossy(&header);
        let version = regex!(r#"#\s*define\s+PY_VERSION\s+"([^"]+)""#).captures(&header);
        match version.and_then(|captures| captures[1].parse().ok()) {
            Some(version) if self.objects.has_file(tree, "configure")? => {
                Ok(Source { tree, version, commit })
            }
            _ => Err(create_not_cpython_error(rev)),
        }
    }

    pub fn list_commits(&self, good: &str, bad: &str) -> Result<CommitRange> {
        range::list_commits(self, self.repo.unwrap_or(UPSTREAM_URL), good, bad)
    }

    /// Returns the tree cached under `key`, calling `import` on a cache miss.
    fn get_or_import_tree(&self, key: &str, import: impl FnOnce() -> Result<Oid>) -> Result<Oid> {
        let record_file = self.store.get_cache_path("sources").join(key);
        let load_cached_tree = || {
            let tree: Oid = files::load_json::<String>(&record_file)?.parse().ok()?;
            self.objects.get_repository().find_tree(tree).is_ok().then_some(tree)
        };
        if let Some(tree) = load_cached_tree() {
            return Ok(tree);
        }
        let _lock = self.store.acquire_lock("sources")?;
        let tree = load_cached_tree().map_or_else(import, Ok)?;
        files::save_json(&record_file, &tree.to_string())?;
        Ok(tree)
    }
}

fn create_not_cpython_error(rev: &str) -> anyhow::Error {
    crate::model::error::Exit::BadInput.to_error(format!(
        "{rev} is not a CPython source tree: it needs `configure` and a version in \
         Include/patchlevel.h. Give the root directory of a checkout, a release archive, or a pin ({})",
        pins::format_pin_names()
    ))
}

/// Returns a `--repo` value that is safe to store or print: credentials are removed from a URL.
pub fn format_repo(repo: &str) -> String {
    match commit::find_clone(repo) {
        Some(_) => repo.to_owned(),
        None => strip_credentials(repo),
    }
}

/// Prevents the user's git configuration, such as `autocrlf` and diff settings, from affecting the
/// store's repository.
pub fn ignore_git_configuration() -> Result<()> {
    use git2::ConfigLevel::{Global, System, XDG};
    for level in [System, XDG, Global] {
        // SAFETY: this runs before anything else uses libgit2.
        unsafe { git2::opts::set_search_path(level, "")? };
    }
    Ok(())
}

/// Removes all the store's sources if any object cannot be read. Returns whether they were removed.
pub fn discard_if_damaged() -> Result<bool> {
    let store = Store::open()?;
    let _lock = store.acquire_lock("sources")?;
    let objects_directory = store.get_cache_path("objects");
    let records_directory = store.get_cache_path("sources");
    let verify_objects = || -> Result<()> {
        let objects = Objects::open(&objects_directory)?;
        let odb = objects.get_repository().odb()?;
        let mut ids = Vec::new();
        odb.foreach(|id| {
            ids.push(*id);
            true
        })?;
        for record in std::fs::read_dir(&records_directory).into_iter().flatten().flatten() {
            let Some(tree) = files::load_json::<String>(&record.path()) else { continue };
            let files = objects.compute_changes(None, tree.parse()?)?.into_values().flatten();
            ids.extend(files.map(|file| file.blob));
        }
        Ok(ids.into_iter().try_for_each(|id| odb.read(id).map(drop))?)
    };
    // If no source was imported, fetching again cannot repair anything.
    let is_damaged = records_directory.exists() && verify_objects().is_err();
    if is_damaged {
        files::remove_directory(&records_directory)?;
        files::remove_directory(&objects_directory)?;
    }
    Ok(is_damaged)
}
