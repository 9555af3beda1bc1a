//! Runs the `git` program, which supports the user's credentials, proxies and partial clones.

use std::path::Path;

use anyhow::{Context, Result};
use walkdir::WalkDir;

use crate::bail_with_code;
use crate::model::credentials::{redact_output, strip_credentials};
use crate::model::error::Exit;
use crate::model::event::Stage;
use crate::model::text::get_last_lines;
use crate::sys::process::Task;
use crate::sys::process::environment::Environment;
use regex::regex;

/// Git sets these for its hooks; they would point every command at the hook's repository.
const REPOSITORY_VARIABLES: [&str; 8] = [
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_COMMON_DIR",
    "GIT_OBJECT_DIRECTORY",
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
    "GIT_NAMESPACE",
    "GIT_PREFIX",
];

fn create_git_task() -> Task {
    let environment = Environment::inherit_all()
        .without_variables(&REPOSITORY_VARIABLES)
        .with_variable("GIT_TERMINAL_PROMPT", "0")
        .with_variable("GIT_NO_LAZY_FETCH", "1")
        .with_variable("LC_ALL", "C");
    let settings =
        ["core.hooksPath=/dev/null", "core.fsmonitor=false", "gc.auto=0", "maintenance.auto=false"];
    Task::new("git", &environment).args(settings.iter().flat_map(|setting| ["-c", setting]))
}

/// A git command for a repository that must not be modified: it takes no locks and fetches no
/// missing objects.
pub fn create_read_only_task(directory: &Path) -> Task {
    create_git_task()
        .args(["--no-optional-locks", "-c", "protocol.allow=never", "-C"])
        .arg(directory)
}

/// A git command for one of the store's repositories.
pub fn create_store_task(directory: &Path) -> Task {
    // A reflog entry would record the URL of a fetch.
    create_git_task().args(["-c", "core.logAllRefUpdates=false", "--git-dir"]).arg(directory)
}

/// The full id of the commit that `rev` names, if it names exactly one.
pub fn find_commit_id(git_task: Task, rev: &str) -> Result<Option<String>> {
    git_task.args(["rev-parse", "--verify", "--quiet", &format!("{rev}^{{commit}}")]).read_stdout()
}

/// Runs an `ls-files` command for the working tree at `root`, and returns its records.
pub fn list_files(ls_files: Task, root: &Path) -> Result<Vec<Vec<u8>>> {
    let output = ls_files.arg("-z").capture_output()?;
    if !output.status.success() {
        let stderr = String::from_utf8_lossy(&output.stderr);
        bail_with_code!(
            BadInput,
            "git cannot list the files of {}: {}",
            root.display(),
            stderr.trim()
        );
    }
    let records = output.stdout.split(|&byte| byte == 0).filter(|record| !record.is_empty());
    Ok(records.map(<[u8]>::to_vec).collect())
}

/// Fetches `refspecs` into the store's repository `git_dir`, whose store lock the caller holds.
/// Returns whether the server has them.
pub fn fetch_refs(
    git_dir: &Path,
    url: &str,
    options: &[&str],
    refspecs: &[String],
) -> Result<bool> {
    run_fetch(git_dir, url, &[], options, refspecs)
}

/// Like [`fetch_refs`], for commits without their trees.
pub fn fetch_commits_only(git_dir: &Path, url: &str, refspecs: &[String]) -> Result<bool> {
    run_fetch(git_dir, url, &[], &["--filter=tree:0"], refspecs)
}

/// Like [`fetch_refs`], for the trees or blobs that a partial clone lacks.
pub fn fetch_by_id(git_dir: &Path, url: &str, object_ids: &[String]) -> Result<bool> {
    run_fetch(git_dir, url, &["-c", "fetch.negotiationAlgorithm=noop"], &[], object_ids)
}

fn run_fetch(
    git_dir: &Path,
    url: &str,
    settings: &[&str],
    options: &[&str],
    refspecs: &[String],
) -> Result<bool> {
    remove_stale_locks(git_dir)?;
    let stage = Stage::new("fetch", 100);
    // The remote is defined for this command only. Given a URL and a filter, git would write the
    // URL to the repository's configuration.
    let command = create_store_task(git_dir)
        .args(settings)
        .args(["-c", &format!("remote.origin.url={url}")])
        .args(["fetch", "--progress", "--no-tags", "--no-write-fetch-head"])
        .args(options)
        .args(["--", "origin"])
        .args(refspecs);
    let result = command.run_unlogged(|line| {
        let percentages = regex!(r"Receiving objects: +(\d+)%").captures_iter(line);
        if let Some(percent) = percentages.last().and_then(|captures| captures[1].parse().ok()) {
            stage.set_position(percent);
        }
    })?;
    let missing_ref_pattern =
        regex!("not our ref|unadvertised object|find remote ref|no such remote ref");
    if !result.is_success() && !missing_ref_pattern.is_match(&result.output) {
        return Err(create_fetch_error(url, &result.output));
    }
    Ok(result.is_success())
}

/// Removes the lock files that a killed git left in `git_dir`, such as `shallow.lock`.
/// The caller's store lock guarantees that no running git owns them.
fn remove_stale_locks(git_dir: &Path) -> Result<()> {
    let top_level = WalkDir::new(git_dir).max_depth(1).into_iter();
    for entry in top_level.chain(WalkDir::new(git_dir.join("refs"))).flatten() {
        let path = entry.path();
        if entry.file_type().is_file()
            && path.extension().is_some_and(|extension| extension == "lock")
        {
            std::fs::remove_file(path)
                .with_context(|| format!("cannot remove {}", path.display()))?;
        }
    }
    Ok(())
}

/// Returns the commit that the server's tag or branch `name` points at. As in git, a tag has precedence.
pub fn find_branch_or_tag(git_dir: &Path, url: &str, name: &str) -> Result<Option<String>> {
    let mut patterns = Vec::new();
    for prefix in ["", "refs/", "refs/tags/", "refs/heads/"] {
        patterns.push(format!("{prefix}{name}^{{}}"));
        patterns.push(format!("{prefix}{name}"));
    }
    // Patterns are applied by the client. Only `--heads` and `--tags` limit what the server sends,
    // which on GitHub would include a ref for every pull request.
    let command = create_store_task(git_dir)
        .args(["ls-remote", "--heads", "--tags", "--", url])
        .args(&patterns);
    let listing = command.run_unlogged(|_| {})?;
    if !listing.is_success() {
        return Err(create_fetch_error(url, &listing.output));
    }
    let refs: Vec<_> = listing.output.lines().filter_map(|line| line.split_once('\t')).collect();
    let matching_ref =
        patterns.iter().find_map(|pattern| refs.iter().find(|(_, name)| name == pattern));
    Ok(matching_ref.map(|(id, _)| id.to_string()))
}

fn create_fetch_error(url: &str, output: &str) -> anyhow::Error {
    Exit::NoVerdict.to_error(format!(
        "cannot fetch from {}:\n{}\nCheck the address and the network, or give a clone as --repo",
        strip_credentials(url),
        get_last_lines(&redact_output(&output.replace('\r', "\n"), &[url]), 4)
    ))
}
