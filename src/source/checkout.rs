//! Read-only access to a contributor's checkout: its root, its merge base and its content.

use std::path::{Path, PathBuf};

use anyhow::Result;
use git2::Oid;

use super::{Source, Sources, git};
use crate::bail_with_code;
use regex::regex;

pub struct Checkout {
    pub root: PathBuf,
}

pub struct MergeBase {
    /// The branch that the change is compared with.
    pub name: String,
    pub commit: String,
}

impl Checkout {
    pub fn from_directory(directory: &Path) -> Result<Self> {
        match git::create_read_only_task(directory)
            .args(["rev-parse", "--show-toplevel"])
            .read_stdout()?
        {
            Some(root) => Ok(Self { root: root.into() }),
            None => bail_with_code!(
                BadInput,
                "{} is not in a git checkout. Run this in a clone of CPython, or name one",
                directory.display()
            ),
        }
    }

    fn read_git_output(&self, args: &[&str]) -> Result<Option<String>> {
        git::create_read_only_task(&self.root).args(args).read_stdout()
    }

    pub fn resolve_commit_id(&self, rev: &str) -> Result<String> {
        match git::find_commit_id(git::create_read_only_task(&self.root), rev)?
            .filter(|_| !rev.starts_with('-'))
        {
            Some(id) => Ok(id),
            None => bail_with_code!(BadInput, "`{rev}` names no commit in {}", self.root.display()),
        }
    }

    /// The merge base of `head` with `requested_base`, or by default with the branch that `head`
    /// will be merged into.
    pub fn find_merge_base(&self, head: &str, requested_base: Option<&str>) -> Result<MergeBase> {
        let branch_groups = match requested_base {
            Some(name) => vec![vec![self.resolve_commit_id(name).map(|_| name.to_owned())?]],
            None => self.list_target_branches()?,
        };
        for branches in branch_groups {
            let mut bases = Vec::new();
            for name in branches {
                let Some(commit) = self.read_git_output(&["merge-base", head, &name])? else {
                    continue;
                };
                let commits_ahead =
                    self.read_git_output(&["rev-list", "--count", &format!("{commit}..{head}")])?;
                bases.push((
                    commits_ahead.and_then(|count| count.parse::<usize>().ok()),
                    MergeBase { name, commit },
                ));
            }
            // Choose the nearest base: a backport is a few commits ahead of its maintenance branch,
            // and thousands ahead of main.
            if let Some((_, base)) =
                bases.into_iter().min_by_key(|(commits_ahead, _)| *commits_ahead)
            {
                return Ok(base);
            }
        }
        // A root commit is its own base, since it has no ancestor.
        let has_parents = self
            .read_git_output(&["cat-file", "commit", head])?
            .is_none_or(|commit| commit.contains("\nparent "));
        if requested_base.is_none() && !has_parents {
            return Ok(MergeBase { name: "HEAD".to_owned(), commit: head.to_owned() });
        }
        bail_with_code!(
            BadInput,
            "cannot tell what this change is based on: no {} shares history with it. Give --base, or fetch more history",
            requested_base.unwrap_or("upstream/main, origin/main or maintenance branch")
        )
    }

    /// The main and maintenance branches, grouped by remote. CPython's own repository comes first,
    /// because a fork's main may already contain the commits to be checked. Local branches come
    /// last.
    fn list_target_branches(&self) -> Result<Vec<Vec<String>>> {
        let urls = self
            .read_git_output(&["config", "--get-regexp", r"^remote\..*\.url$"])?
            .unwrap_or_default();
        let upstream_remotes =
            regex!(r"(?mi)^remote\.(.+)\.url .*[:/]python/cpython(\.git)?/?$").captures_iter(&urls);
        let mut ref_prefixes: Vec<_> =
            upstream_remotes.map(|captures| format!("refs/remotes/{}", &captures[1])).collect();
        ref_prefixes.extend(
            ["refs/remotes/upstream", "refs/remotes/origin", "refs/heads"].map(str::to_owned),
        );
        let current_branch = self.read_git_output(&["symbolic-ref", "--quiet", "HEAD"])?;
        let list_branches = |prefix: &String| {
            let refs = self
                .read_git_output(&["for-each-ref", "--format=%(refname)", prefix])?
                .unwrap_or_default();
            let is_target = |name: &&str| {
                regex!(r"^/(main|master|3\.\d+)$").is_match(&name[prefix.len()..])
                    && Some(*name) != current_branch.as_deref()
            };
            // Reversed, so that main is preferred to a maintenance branch at the same distance.
            Ok(refs
                .lines()
                .rev()
                .filter(is_target)
                .filter_map(|name| Some(name.splitn(3, '/').nth(2)?.to_owned()))
                .collect())
        };
        ref_prefixes.iter().map(list_branches).collect()
    }

    pub fn import_commit(&self, sources: &Sources, commit: &str) -> Result<Source> {
        Sources { repo: Some(&self.root.to_string_lossy()), ..*sources }.resolve_revision(commit)
    }

    /// Imports the working tree as git would commit it.
    pub fn import_working_tree(&self, sources: &Sources) -> Result<Oid> {
        Ok(Sources { repo: None, ..*sources }.resolve_revision(&self.root.to_string_lossy())?.tree)
    }
}
