//! Which files a command that runs patched code may access. docs/confinement.md has the policy.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::bail_with_code;
use crate::sys::platform;
use crate::sys::user_file::resolve_parent;

/// With the value `0`, commands run unconfined.
const ENABLE_VARIABLE: &str = "CPATCH_CONFINE";
const READABLE_VARIABLE: &str = "CPATCH_ALLOW_READ";
const WRITABLE_VARIABLE: &str = "CPATCH_ALLOW_WRITE";

/// Everything outside `hidden` can be read. A path stands for all that is below it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Sandbox {
    pub hidden: BTreeSet<PathBuf>,
    /// Readable even below a hidden path, but for any hidden paths below these.
    pub readable: BTreeSet<PathBuf>,
    /// Readable and writable, even below a hidden path.
    pub writable: BTreeSet<PathBuf>,
    /// Whether the command gets a writable `/tmp` of its own, where mount namespaces are allowed.
    pub uses_private_tmp: bool,
    /// Whether an allowed path or a directory of `PATH` is reached through a symbolic link that is
    /// in a hidden directory.
    pub needs_hidden_links: bool,
}

pub fn is_enabled() -> bool {
    std::env::var_os(ENABLE_VARIABLE).is_none_or(|value| value != "0")
}

impl Sandbox {
    /// Adds the home directory and the user's exceptions, and resolves symbolic links.
    /// Paths that do not exist are dropped.
    pub(super) fn resolve(&self) -> Result<Self> {
        if let Err(error) = platform::check_sandbox_support() {
            bail_with_code!(
                NoVerdict,
                "cannot confine patched code, which needs Landlock (Linux 5.19): {error}. \
                 If you trust the code, set {ENABLE_VARIABLE}=0 to run it with your own access"
            );
        }
        let extend = |paths: &BTreeSet<PathBuf>, additions: Vec<PathBuf>| {
            Vec::from_iter(paths.iter().cloned().chain(additions))
        };
        let canonicalize = |paths: &[PathBuf]| {
            BTreeSet::from_iter(paths.iter().filter_map(|path| path.canonicalize().ok()))
        };
        let exceptions = read_path_list(READABLE_VARIABLE);
        let hidden = &canonicalize(&extend(&self.hidden, find_home_directories()))
            - &canonicalize(&exceptions);
        let readable = extend(&self.readable, exceptions);
        let writable = extend(&self.writable, read_path_list(WRITABLE_VARIABLE));
        let is_hidden_link = |path: &Path| {
            path.is_symlink()
                && resolve_parent(path).is_ok_and(|link| hidden.iter().any(|h| link.starts_with(h)))
        };
        let needs_hidden_links = [&readable, &writable, &read_path_list("PATH")]
            .into_iter()
            .flatten()
            .any(|path| path.ancestors().any(is_hidden_link));
        Ok(Self {
            readable: canonicalize(&readable),
            writable: canonicalize(&writable),
            hidden,
            uses_private_tmp: self.uses_private_tmp,
            needs_hidden_links,
        })
    }

    /// Whether a resolved sandbox permits reading `path`.
    pub(super) fn can_read(&self, path: &Path) -> bool {
        let path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        let contains_path = |parent: &PathBuf| path.starts_with(parent);
        !self.hidden.iter().any(contains_path)
            || self.readable.iter().chain(&self.writable).any(contains_path)
    }
}

fn read_path_list(variable: &str) -> Vec<PathBuf> {
    std::env::var_os(variable).iter().flat_map(std::env::split_paths).collect()
}

/// `$HOME` and the password database's entry, which differ under `sudo` and in containers.
fn find_home_directories() -> Vec<PathBuf> {
    let account = nix::unistd::User::from_uid(nix::unistd::Uid::effective()).ok().flatten();
    let directories = std::env::home_dir().into_iter().chain(account.map(|user| user.dir));
    let canonical = directories.filter_map(|directory| directory.canonicalize().ok());
    // A user without a home directory is often given `/`.
    canonical.filter(|directory| directory.parent().is_some()).collect()
}

/// Whether reading all of `directory` would expose a home directory, or its `.local`.
pub fn contains_private_files(directory: &Path) -> bool {
    let directory = directory.canonicalize().unwrap_or_else(|_| directory.to_owned());
    find_home_directories().iter().any(|home| home.join(".local").starts_with(&directory))
}

/// The directory of `file`, where it finds its modules and data, or only `file` if that
/// directory holds the user's private files.
pub fn find_readable_parent(file: &Path) -> PathBuf {
    let file = std::path::absolute(file).unwrap_or_else(|_| file.to_owned());
    match file.parent() {
        Some(directory) if !contains_private_files(directory) => directory.to_owned(),
        _ => file,
    }
}

/// What must be readable for the installed `program` to run: its prefix, such as `~/.pyenv`, or
/// only the prefix's program and library directories if it holds the user's private files.
pub fn find_installation_paths(program: &Path) -> Vec<PathBuf> {
    let mut paths = Vec::new();
    for executable in [Ok(program.to_owned()), program.canonicalize()].into_iter().flatten() {
        let directory = find_readable_parent(&executable);
        match directory.parent() {
            Some(prefix) if !contains_private_files(prefix) => paths.push(prefix.to_owned()),
            Some(prefix) => {
                paths.extend(["include", "lib", "lib64", "libexec"].map(|name| prefix.join(name)));
            }
            None => {}
        }
        paths.push(directory);
    }
    paths
}
