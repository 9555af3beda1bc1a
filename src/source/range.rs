//! The commits that `bisect --good --bad` searches.

use anyhow::Result;

use super::{Sources, commit, git, remote};
use crate::bail_with_code;

pub struct CommitRange {
    /// The id and subject of the good commit, then of each first parent up to the bad commit.
    pub commits: Vec<(String, String)>,
    /// The good commit is not on the bad commit's first-parent line. `commits[1]` is then the last
    /// commit of that line that both have as an ancestor.
    pub has_merge_base: bool,
}

pub fn list_commits(sources: &Sources, repo: &str, good: &str, bad: &str) -> Result<CommitRange> {
    let good_id = resolve_commit_id(sources, good)?;
    let bad_id = resolve_commit_id(sources, bad)?;
    let git_task = match commit::find_clone(repo) {
        Some(clone) => git::create_read_only_task(clone),
        None => remote::open_history(sources, repo, [&good_id, &bad_id])?,
    };
    let log = git_task
        .args(["log", "--no-show-signature", "--first-parent", "--reverse", "--format=%H,%P,%s"])
        .args([&format!("{good_id}..{bad_id}"), "--"])
        .read_stdout()?;
    match parse_log(&good_id, &log.unwrap_or_default()) {
        Some(range) => Ok(range),
        None => bail_with_code!(
            BadInput,
            "no history leads from {good} to {bad}. --good must be the older one, and a shallow \
             clone must reach back to their merge base"
        ),
    }
}

fn resolve_commit_id(sources: &Sources, rev: &str) -> Result<String> {
    match sources.resolve_revision(rev)?.commit {
        Some(id) => Ok(id),
        None => bail_with_code!(
            BadInput,
            "`{rev}` is not a commit; for a release, give its tag, such as v3.13.5"
        ),
    }
}

/// Parses lines of `id,parents,subject`, oldest first. Returns `None` if there is no commit, or
/// if the oldest has no parent, which means that the two histories do not meet.
fn parse_log(good_id: &str, log: &str) -> Option<CommitRange> {
    let first_parent = log.split(',').nth(1)?.split_whitespace().next()?;
    let has_merge_base = first_parent != good_id;
    let mut commits = vec![(good_id.to_owned(), "(--good)".to_owned())];
    if has_merge_base {
        commits.push((first_parent.to_owned(), "(merge base)".to_owned()));
    }
    for line in log.lines() {
        let (id, rest) = line.split_once(',')?;
        let (_parents, subject) = rest.split_once(',')?;
        commits.push((id.to_owned(), subject.to_owned()));
    }
    Some(CommitRange { commits, has_merge_base })
}
