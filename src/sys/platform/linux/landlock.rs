//! Enforces a [`Sandbox`] with Landlock, which needs neither privileges nor a user namespace.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use landlock::{
    ABI, Access, AccessFs, CompatLevel, Compatible, Ruleset, RulesetAttr, RulesetCreatedAttr,
    path_beneath_rules,
};

use super::hidden_paths::cover_hidden_paths;
use super::private_tmp::{TMP, mount_private_tmp};
use crate::sys::process::sandbox::Sandbox;

/// The first version that lets a file be renamed into another directory.
const REQUIRED_ABI: ABI = ABI::V2;
/// Adds truncation (3) and connections to Unix sockets (9), on kernels that can restrict them.
const PREFERRED_ABI: ABI = ABI::V9;
/// `/dev/shm` holds POSIX semaphores and shared memory.
const WRITABLE_DEVICES: [&str; 9] = [
    "/dev/full",
    "/dev/null",
    "/dev/ptmx",
    "/dev/pts",
    "/dev/random",
    "/dev/shm",
    "/dev/tty",
    "/dev/urandom",
    "/dev/zero",
];

fn create_ruleset() -> Result<landlock::RulesetCreated> {
    let required = Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(AccessFs::from_all(REQUIRED_ABI))?;
    let preferred = required.set_compatibility(CompatLevel::BestEffort);
    Ok(preferred.handle_access(AccessFs::from_all(PREFERRED_ABI))?.create()?)
}

pub fn check_sandbox_support() -> Result<()> {
    create_ruleset().map(drop)
}

/// Restricts the calling thread, and the threads and processes that it starts afterwards.
pub fn enter_sandbox(sandbox: &Sandbox) -> Result<()> {
    let has_private_tmp = sandbox.uses_private_tmp && mount_private_tmp(&sandbox.writable)?;
    let is_root_listable = has_private_tmp && !sandbox.needs_hidden_links;
    if is_root_listable {
        cover_hidden_paths(sandbox)?;
    }
    if has_private_tmp {
        // The working directory is still on the mount that is now covered.
        _ = std::env::current_dir().map(std::env::set_current_dir);
    }
    // No right to read: that would extend to a home directory below /tmp.
    let tmp_rules = path_beneath_rules(
        has_private_tmp.then_some(TMP),
        AccessFs::from_write(REQUIRED_ABI) | AccessFs::Truncate,
    );
    let roots = sandbox.readable.iter().map(PathBuf::as_path).chain([Path::new("/")]);
    let readable = roots.flat_map(|root| list_visible_paths(root, &sandbox.hidden));
    let all_access = AccessFs::from_all(PREFERRED_ABI);
    create_ruleset()?
        .add_rules(path_beneath_rules(readable, AccessFs::from_read(PREFERRED_ABI)))?
        .add_rules(path_beneath_rules(WRITABLE_DEVICES, all_access))?
        .add_rules(path_beneath_rules(&sandbox.writable, all_access))?
        .add_rules(tmp_rules)?
        .add_rules(path_beneath_rules(is_root_listable.then_some("/"), AccessFs::ReadDir))?
        .restrict_self()?;
    Ok(())
}

/// Landlock can only allow. So this covers `path` less `hidden` with the largest subtrees.
fn list_visible_paths(path: &Path, hidden: &BTreeSet<PathBuf>) -> Vec<PathBuf> {
    if hidden.contains(path) {
        return Vec::new();
    }
    if !hidden.iter().any(|descendant| descendant.starts_with(path)) {
        return vec![path.to_owned()];
    }
    // A rule for a symbolic link would apply to its target, which may be hidden.
    let entries = fs::read_dir(path).into_iter().flatten().flatten();
    let entries = entries.filter(|entry| entry.file_type().is_ok_and(|kind| !kind.is_symlink()));
    entries.flat_map(|entry| list_visible_paths(&entry.path(), hidden)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_directory_is_split_around_a_hidden_path_without_following_links() {
        let directory = tempfile::tempdir().unwrap();
        let prefix = directory.path();
        for name in ["bin", "lib/gcc", "lib/site-packages"] {
            fs::create_dir_all(prefix.join(name)).unwrap();
        }
        std::os::unix::fs::symlink("lib", prefix.join("lib64")).unwrap();
        let mut subtrees = list_visible_paths(prefix, &[prefix.join("lib/site-packages")].into());
        subtrees.sort();
        assert_eq!(subtrees, [prefix.join("bin"), prefix.join("lib/gcc")]);
    }
}
