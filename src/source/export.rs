//! Creates an editable git checkout that does not depend on the store.

use std::fs;
use std::path::Path;

use anyhow::{Result, bail};
use git2::{Oid, Repository, RepositoryInitOptions, Signature};

use super::commit::copy_tree;
use super::extract;
use super::objects::Objects;

/// Commits `committed_tree` in `directory`, and updates the files there from `current_tree` to
/// `working_tree`. Returns the commit's id.
pub fn export_checkout(
    objects: &Objects,
    directory: &Path,
    current_tree: Option<Oid>,
    committed_tree: Oid,
    working_tree: Oid,
) -> Result<String> {
    let checkout_objects = Objects::from(Repository::init_opts(
        directory,
        RepositoryInitOptions::new().external_template(false),
    )?);
    let repo = checkout_objects.get_repository();
    fs::create_dir_all(repo.path().join("info"))?;
    fs::write(repo.path().join("info/attributes"), "* -text\n")?;
    fs::write(repo.path().join("info/exclude"), include_str!("build-products.gitignore"))?;
    copy_tree(objects, &checkout_objects, committed_tree, || {
        bail!("objects are missing from the store; run the command again")
    })?;
    extract::write_changes(
        objects,
        directory,
        &objects.compute_changes(current_tree, working_tree)?,
    )?;

    let tree = repo.find_tree(committed_tree)?;
    let author = Signature::now("cpatch", "cpatch@localhost")?;
    let parent = repo.head().ok().and_then(|head| head.peel_to_commit().ok());
    let commit = repo.commit(
        Some("HEAD"),
        &author,
        &author,
        "The patches so far",
        &tree,
        &Vec::from_iter(&parent),
    )?;
    let mut index = repo.index()?;
    index.read_tree(&tree)?;
    index.write()?;
    Ok(commit.to_string())
}
