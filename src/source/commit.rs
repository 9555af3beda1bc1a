//! Commits, tags and branches, from the user's own clone or, through `remote`, from a server.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use git2::{ObjectType, Odb, Oid, Repository};

use super::import::{NewFile, write_blobs};
use super::objects::{Entry, Objects};
use super::{Sources, git, remote};
use crate::bail_with_code;
use crate::config::pins;
use crate::model::credentials::strip_credentials;
use crate::model::error::Exit;
use crate::model::event::Stage;
use regex::regex;

/// Returns the tree and the commit's full id.
pub fn import_commit(sources: &Sources, repo: &str, rev: &str) -> Result<(Oid, String)> {
    if rev.is_empty() || rev.starts_with('-') || rev.contains(['*', '?', '[', ':']) {
        return Err(create_unknown_revision_error(repo, &strip_credentials(rev)));
    }
    if let Some(clone) = find_clone(repo) {
        import_from_clone(sources, clone, rev)
    } else if repo.contains(':') && !repo.starts_with("file://") {
        remote::import_commit(sources, repo, rev)
    } else {
        let repo = strip_credentials(repo);
        bail_with_code!(
            BadInput,
            "--repo {repo}: there is no such directory; give a clone or a URL"
        )
    }
}

/// Returns the directory that `repo` names, if it is not the address of a server.
pub fn find_clone(repo: &str) -> Option<&Path> {
    Some(Path::new(repo.strip_prefix("file://").unwrap_or(repo))).filter(|clone| clone.is_dir())
}

pub fn create_unknown_revision_error(repo: &str, rev: &str) -> anyhow::Error {
    let pull_request = regex!(r"^(?:refs/)?(pull/\d+/\w+)").captures(rev);
    let advice = match pull_request.filter(|_| find_clone(repo).is_some()) {
        Some(captures) => format!(
            "A clone has no pull request refs until you run `git fetch REMOTE {0}:refs/{0}` in it",
            &captures[1]
        ),
        None => "Check the spelling, or name another --repo".to_owned(),
    };
    Exit::BadInput.to_error(format!(
        "unknown revision `{rev}`: it is not a file, a directory or a pin ({}), and it names no \
         single commit, tag or branch of {}. {advice}",
        pins::format_pin_names(),
        super::format_repo(repo)
    ))
}

pub fn require_network(sources: &Sources, rev: &str) -> Result<()> {
    if sources.offline {
        bail_with_code!(
            BadInput,
            "`{rev}` is not a file, a directory or a pin ({}), and it is not in the store. \
             Run without --offline, or give a clone that has it as --repo",
            pins::format_pin_names()
        );
    }
    Ok(())
}

fn import_from_clone(sources: &Sources, clone: &Path, rev: &str) -> Result<(Oid, String)> {
    let clone_objects = open_clone_objects(clone)?;
    // As with `git switch`, a branch that exists only on a remote also matches.
    let candidate_names = ["", "upstream/", "origin/"].map(|remote| format!("{remote}{rev}"));
    let mut ids = candidate_names
        .iter()
        .map(|rev| git::find_commit_id(git::create_read_only_task(clone), rev));
    let id = ids
        .find_map(Result::transpose)
        .ok_or_else(|| create_unknown_revision_error(&clone.to_string_lossy(), rev))??;

    let tree = sources.get_or_import_tree(&id, || {
        let tree = clone_objects.get_repository().find_commit(id.parse()?)?.tree_id();
        copy_tree(&clone_objects, sources.objects, tree, || {
            find_promisor_url(sources, clone, rev)
        })?;
        Ok(tree)
    })?;
    Ok((tree, id))
}

/// Opens the object database of `clone` for reading.
pub fn open_clone_objects(clone: &Path) -> Result<Objects> {
    let command = git::create_read_only_task(clone).args(["rev-parse", "--git-path", "objects"]);
    let Some(directory) = command.read_stdout()? else {
        bail_with_code!(BadInput, "--repo {}: git cannot read a repository there", clone.display());
    };
    let odb = Odb::new()?;
    odb.add_disk_alternate(clone.join(directory).to_str().context("the path is not UTF-8")?)?;
    Ok(Objects::from(Repository::from_odb(odb)?))
}

/// Returns the URL of the server that has the objects that the partial clone `clone` lacks.
/// `rev` is used in error messages.
pub fn find_promisor_url(sources: &Sources, clone: &Path, rev: &str) -> Result<String> {
    if sources.offline {
        bail_with_code!(
            BadInput,
            "{} lacks files of {rev}. Run without --offline",
            clone.display()
        );
    }
    let read_config =
        |args: &[&str]| git::create_read_only_task(clone).arg("config").args(args).read_stdout();
    let setting = read_config(&["--get-regexp", r"^remote\..*\.promisor$"])?.unwrap_or_default();
    let url_key = setting.split_once(".promisor").map(|(remote, _)| format!("{remote}.url"));
    read_config(&[&url_key.unwrap_or_default()])?
        .with_context(|| format!("{} lacks files of {rev}; run `git fsck`", clone.display()))
}

/// Copies `tree` recursively from `source` to `destination`. Objects that a partial clone lacks are
/// fetched from its server into `destination`, so the clone is not modified.
pub fn copy_tree(
    source: &Objects,
    destination: &Objects,
    tree: Oid,
    get_server_url: impl Fn() -> Result<String>,
) -> Result<()> {
    let source_odb = source.get_repository().odb()?;
    let destination_odb = destination.get_repository().odb()?;
    let mut pending_trees = vec![tree];
    while let Some(tree_id) = pending_trees.pop() {
        match source_odb.read(tree_id) {
            Ok(object) => _ = destination_odb.write(ObjectType::Tree, object.data())?,
            Err(_) if destination_odb.exists(tree_id) => {}
            Err(_) => {
                _ = git::fetch_by_id(
                    destination.get_repository().path(),
                    &get_server_url()?,
                    &[tree_id.to_string()],
                )?
            }
        }
        let copied_tree = destination.get_repository().find_tree(tree_id)?;
        let subtrees = copied_tree.iter().filter(|entry| entry.kind() == Some(ObjectType::Tree));
        pending_trees.extend(subtrees.map(|entry| entry.id()));
    }

    let files = destination
        .compute_changes(None, tree)?
        .into_iter()
        .filter_map(|(path, entry)| Some((path, entry?)));
    copy_blobs(source, destination, files.collect(), get_server_url)
}

/// Copies the blobs of `files` from `source` to `destination`, and fetches those that both lack.
pub fn copy_blobs(
    source: &Objects,
    destination: &Objects,
    mut files: Vec<(PathBuf, Entry)>,
    get_server_url: impl Fn() -> Result<String>,
) -> Result<()> {
    /// Keeps a command line well below the system's limit.
    const BATCH_SIZE: usize = 2000;
    let source_odb = source.get_repository().odb()?;
    let destination_odb = destination.get_repository().odb()?;
    files.retain(|(_, entry)| !destination_odb.exists(entry.blob));
    let (local_files, missing_files): (Vec<_>, Vec<_>) =
        files.into_iter().partition(|(_, entry)| source_odb.exists(entry.blob));
    let missing_ids = Vec::from_iter(missing_files.iter().map(|(_, entry)| entry.blob.to_string()));
    for batch in missing_ids.chunks(BATCH_SIZE) {
        let is_fetched =
            git::fetch_by_id(destination.get_repository().path(), &get_server_url()?, batch)?;
        anyhow::ensure!(is_fetched, "the clone's server lacks files that the clone needs");
    }
    let stage = Stage::new("copy files", local_files.len() as u64);
    let new_files = local_files.into_iter().map(|(path, entry)| {
        stage.advance(1);
        Ok(NewFile { path, mode: entry.mode, content: source.read_blob(entry.blob)? })
    });
    write_blobs(destination, new_files).map(drop)
}
