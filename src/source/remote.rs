//! Resolves and fetches commits from a git server into the store.

use anyhow::Result;
use git2::Oid;

use super::commit::{create_unknown_revision_error, require_network};
use super::objects::Objects;
use super::{Sources, git};
use crate::model::credentials::strip_credentials;
use crate::store::key::compute_key;
use crate::sys::files;
use crate::sys::process::Task;
use regex::regex;

/// Returns the tree and the full id of the commit that `rev` names on the server at `url`.
pub fn import_commit(sources: &Sources, url: &str, rev: &str) -> Result<(Oid, String)> {
    let id = if regex!("^[0-9a-fA-F]{40}$").is_match(rev) {
        rev.to_lowercase()
    } else {
        resolve_name(sources, url, rev)?
    };
    let tree = sources.get_or_import_tree(&id, || {
        require_network(sources, rev)?;
        let refspec = format!("+{id}:refs/fetched/{id}");
        // Old servers serve only commits that a branch or a tag points at.
        if !fetch_objects(sources, url, "--depth=1", &[refspec])?
            && resolve_in_history(sources, url, &id)?.is_some()
        {
            let refspecs =
                ["heads", "tags"].map(|kind| format!("+refs/{kind}/*:refs/all/{kind}/*"));
            fetch_objects(sources, url, "--depth=2147483647", &refspecs)?;
        }
        let object = sources.objects.get_repository().revparse_single(&id);
        let commit = object.and_then(|object| object.peel_to_commit());
        Ok(commit.map_err(|_| create_unknown_revision_error(url, rev))?.tree_id())
    })?;
    Ok((tree, id))
}

/// Fetches into the store's object database. The caller holds the `sources` lock.
fn fetch_objects(sources: &Sources, url: &str, depth: &str, refspecs: &[String]) -> Result<bool> {
    git::fetch_refs(sources.objects.get_repository().path(), url, &[depth], refspecs)
}

/// Names are resolved on every run, since branches move. Offline, the last result is used.
fn resolve_name(sources: &Sources, url: &str, rev: &str) -> Result<String> {
    let cache_file =
        sources.store.get_cache_path("names").join(compute_key(&(strip_credentials(url), rev)));
    if let Some(id) = files::load_json(&cache_file).filter(|_| sources.offline) {
        return Ok(id);
    }
    require_network(sources, rev)?;
    let git_directory = sources.objects.get_repository().path();
    let id = match git::find_branch_or_tag(git_directory, url, rev)? {
        Some(id) => Some(id),
        None if regex!("^[0-9a-fA-F]{4,}$|[~^]").is_match(rev) => {
            resolve_in_history(sources, url, rev)?
        }
        None if may_be_other_ref(rev) => {
            // `fetch` asks the server for this ref alone, where `ls-remote` would list all refs.
            let _lock = sources.store.acquire_lock("sources")?;
            let local_ref = format!("refs/named/{}", compute_key(&rev));
            if fetch_objects(sources, url, "--depth=1", &[format!("+{rev}:{local_ref}")])? {
                git::find_commit_id(git::create_store_task(git_directory), &local_ref)?
            } else {
                None
            }
        }
        None => None,
    };
    let id = id.ok_or_else(|| create_unknown_revision_error(url, rev))?;
    files::save_json(&cache_file, &id)?;
    Ok(id)
}

/// Whether `name` can be a ref outside `refs/heads` and `refs/tags`, such as `pull/1/head`.
fn may_be_other_ref(name: &str) -> bool {
    name == "HEAD"
        || (name.contains('/') && git2::Reference::is_valid_name(&format!("refs/{name}")))
}

/// Returns a git command for a repository that has the ancestors of `commit_ids`, without their
/// trees.
pub fn open_history(sources: &Sources, url: &str, commit_ids: [&str; 2]) -> Result<Task> {
    let name = get_history_name(url);
    let directory = sources.store.get_cache_path(&name);
    let _lock = sources.store.acquire_lock(&name)?;
    if !sources.offline {
        fetch_branches_and_tags(sources, url)?;
        for id in commit_ids {
            // A pull request's commits are on no branch.
            if git::find_commit_id(git::create_store_task(&directory), id)?.is_none() {
                git::fetch_commits_only(&directory, url, &[format!("+{id}:refs/fetched/{id}")])?;
            }
        }
    }
    Ok(git::create_store_task(&directory))
}

/// Resolves a `rev` that needs history: an abbreviated id, or an expression such as `main~2`.
fn resolve_in_history(sources: &Sources, url: &str, rev: &str) -> Result<Option<String>> {
    let name = get_history_name(url);
    let directory = sources.store.get_cache_path(&name);
    let _lock = sources.store.acquire_lock(&name)?;
    fetch_branches_and_tags(sources, url)?;
    let (ref_name, ancestry) = rev.split_at(rev.find(['~', '^']).unwrap_or(rev.len()));
    if !may_be_other_ref(ref_name) {
        return git::find_commit_id(git::create_store_task(&directory), rev);
    }
    let local_ref = format!("refs/named/{}", compute_key(&ref_name));
    if !git::fetch_commits_only(&directory, url, &[format!("+{ref_name}:{local_ref}")])? {
        return Ok(None);
    }
    git::find_commit_id(git::create_store_task(&directory), &format!("{local_ref}{ancestry}"))
}

/// The caller holds the history repository's lock.
fn fetch_branches_and_tags(sources: &Sources, url: &str) -> Result<()> {
    let directory = sources.store.get_cache_path(get_history_name(url));
    Objects::open(&directory)?;
    let refspecs = ["heads", "tags"].map(|kind| format!("+refs/{kind}/*:refs/{kind}/*"));
    git::fetch_commits_only(&directory, url, &refspecs).map(drop)
}

fn get_history_name(url: &str) -> String {
    format!("history-{}", compute_key(&strip_credentials(url)))
}
