//! The `news` check: validates NEWS entries as blurb and the revision's pre-commit hooks do.

use std::path::Path;

use anyhow::Result;
use regex::regex;

use super::change::{Change, ChangedFile};
use super::name::CheckName;
use super::precommit;
use super::precommit::Hook;
use crate::model::check::CheckResult;
use crate::model::path_kind::PathKind;
use crate::source::objects::Objects;

const NEXT_DIRECTORY: &str = "Misc/NEWS.d/next/";
/// The directory names that blurb writes. It also reads them with spaces for underscores.
const SECTIONS: [&str; 17] = [
    "Security",
    "Core_and_Builtins",
    "Library",
    "Documentation",
    "Tests",
    "Build",
    "Windows",
    "macOS",
    "iOS",
    "Android",
    "FreeBSD",
    "WASI",
    "Emscripten",
    "Unsupported_platforms",
    "IDLE",
    "Tools-Demos",
    "C_API",
];
/// blurb's `lowest_possible_gh_issue_number`.
const MIN_GITHUB_ISSUE: u64 = 32426;

/// Where a revision keeps its NEWS entries.
#[derive(Default)]
pub struct Layout {
    /// The subdirectories of [`NEXT_DIRECTORY`] on the base. A release archive has none.
    directories: Vec<String>,
    /// The `language: fail` hooks, which reject every path that they match.
    rejecting_hooks: Vec<Hook>,
}

impl Layout {
    pub fn load(objects: &Objects, change: &Change) -> Result<Self> {
        let repository = objects.get_repository();
        let mut directories = Vec::new();
        let next_path = Path::new(NEXT_DIRECTORY.trim_end_matches('/'));
        if let Ok(entry) = repository.find_tree(change.base)?.get_path(next_path) {
            for child in &repository.find_tree(entry.id())? {
                directories.push(String::from_utf8_lossy(child.name_bytes()).into_owned());
            }
        }
        let mut rejecting_hooks = precommit::load_hooks(objects, change.tree)?;
        rejecting_hooks.retain(|hook| hook.get_field("language") == Some("fail"));
        Ok(Self { directories, rejecting_hooks })
    }

    fn has_directory(&self, name: &str) -> bool {
        self.directories.iter().any(|directory| directory == name)
    }

    /// The directory that this revision uses for `section`, an item of [`SECTIONS`].
    fn get_directory(&self, section: &str) -> String {
        let with_spaces = section.replace('_', " ");
        let uses_spaces = self.has_directory(&with_spaces) && !self.has_directory(section);
        if uses_spaces { with_spaces } else { section.to_owned() }
    }

    /// Why this revision rejects `path` as the name of a new entry.
    fn find_path_error(&self, path: &str) -> Result<Option<String>> {
        for hook in &self.rejecting_hooks {
            if hook.applies_to(path)? {
                let message = hook.get_field("entry").unwrap_or_default();
                return Ok(Some(format!("the pre-commit hook {} fails: {message}", hook.id)));
            }
        }
        let Some((directory, file_name)) = split_entry_path(path) else {
            if is_release_file(path) {
                return Ok(None);
            }
            return Ok(Some(format!("an entry belongs in a subdirectory of {NEXT_DIRECTORY}")));
        };
        let section = directory.replace(' ', "_");
        let is_mixed = directory.contains(' ') && directory.contains('_');
        if is_mixed || !SECTIONS.contains(&section.as_str()) {
            let expected = SECTIONS.map(|section| self.get_directory(section)).join(", ");
            return Ok(Some(format!("`{directory}` is not one of the sections: {expected}")));
        }
        if !self.has_directory(directory) && self.has_directory(&section) {
            return Ok(Some(format!("this revision uses {NEXT_DIRECTORY}{section}/")));
        }
        Ok(find_file_name_error(file_name))
    }
}

/// The section directory and the file name of an unreleased entry.
fn split_entry_path(path: &str) -> Option<(&str, &str)> {
    path.strip_prefix(NEXT_DIRECTORY)?.split_once('/')
}

fn is_release_file(path: &str) -> bool {
    regex!(r"^Misc/NEWS\.d/\d[\w.]*\.rst$").is_match(path)
}

fn find_file_name_error(file_name: &str) -> Option<String> {
    let pattern =
        regex!(r"^\d{4}-\d\d-\d\d(?:-\d\d-\d\d-\d\d)?\.(gh-issue|bpo)-(\d+)\.[\w-]+\.rst$");
    let Some(captures) = pattern.captures(file_name) else {
        return Some("the name must be like 2026-01-31-12-00-00.gh-issue-123456.AbC_de.rst".into());
    };
    let is_too_low = captures[2].parse::<u64>().is_ok_and(|number| number < MIN_GITHUB_ISSUE);
    if &captures[1] == "gh-issue" && is_too_low {
        return Some(format!(
            "blurb rejects the GitHub issue number {}; the minimum is {MIN_GITHUB_ISSUE}",
            &captures[2]
        ));
    }
    None
}

/// Why blurb rejects `text` as the content of an unreleased entry.
fn find_body_error(text: &str) -> Option<String> {
    // blurb reads the blank lines, comments and `.. key: value` lines before the body as metadata.
    let is_metadata = |line: &&str| regex!(r"^($|#|\.\..*:)").is_match(line);
    let body = Vec::from_iter(text.lines().map(str::trim_end).skip_while(is_metadata));
    let Some(first_line) = body.first() else { return Some("the entry is empty".to_owned()) };
    if let Some(prefix) = regex!(r"(?i)^(- |Issue #|bpo-|gh-|\.\.)").find(first_line) {
        return Some(format!("blurb rejects a body that starts with `{}`", prefix.as_str()));
    }
    if body.contains(&"..") {
        return Some("blurb rejects a `..` line, which starts a second entry".to_owned());
    }
    None
}

/// The section for the first changed file that needs an entry.
fn suggest_section(change: &Change) -> Option<&'static str> {
    let needs_entry = |file: &&ChangedFile| {
        !matches!(file.kind, PathKind::Docs | PathKind::Test)
            && !regex!(r"^Modules/(_test|_xxtest|xx)").is_match(&file.format_path())
    };
    Some(match change.files.iter().find(needs_entry)? {
        file if file.path.starts_with("Include") => "C_API",
        file if file.path.starts_with("Lib") || file.path.starts_with("Modules") => "Library",
        file if file.kind == PathKind::C => "Core_and_Builtins",
        _ => "Build",
    })
}

pub fn check_entries(change: &Change, layout: &Layout) -> Result<CheckResult> {
    let check = CheckName::News.create_check();
    let is_entry = |file: &&ChangedFile| {
        file.path.starts_with("Misc/NEWS.d")
            && !file.is_deleted
            && !file.path.ends_with("README.rst")
    };
    let entries = Vec::from_iter(change.files.iter().filter(is_entry));
    let mut section = suggest_section(change);
    let mut errors = Vec::new();
    for entry in &entries {
        let path = entry.format_path();
        let mut error = if entry.is_new { layout.find_path_error(&path)? } else { None };
        if error.is_none() && !is_release_file(&path) {
            error = find_body_error(entry.text.as_deref().unwrap_or_default());
        }
        let Some(error) = error else { continue };
        errors.push(format!("{path}: {error}"));
        // The author's choice of section takes precedence over the suggestion.
        if let Some((directory, _)) = split_entry_path(&path) {
            section =
                SECTIONS.into_iter().find(|name| *name == directory.replace(' ', "_")).or(section);
        }
    }
    let directory = section.map_or("<section>".to_owned(), |section| layout.get_directory(section));
    let fix = format!(
        "write the entry as {NEXT_DIRECTORY}{directory}/<date>.gh-issue-<number>.<nonce>.rst; `blurb add` generates a name"
    );
    Ok(if !entries.is_empty() {
        check.mark_failed_if_any(errors, fix)
    } else if section.is_none() {
        check.mark_not_run("a change to docs and tests alone needs no entry")
    } else {
        check.mark_failed(
            vec!["the change has no NEWS entry".to_owned()],
            format!("{fix}. For a change that users cannot notice, pass --skip news"),
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::jobs::check::precommit;
    use crate::model::check::CheckStatus;

    const FILE_NAME: &str = "2026-01-31-12-00-00.gh-issue-32426.AbC_-e.rst";

    fn check_entry(layout: &Layout, path: &str, text: &str) -> CheckResult {
        let path = format!("{NEXT_DIRECTORY}{path}");
        let change = Change::from_new_files(&[("Lib/os.py", "x\n"), (&path, text)]);
        check_entries(&change, layout).unwrap()
    }

    fn create_layout(directory: &str) -> Layout {
        Layout { directories: vec![directory.to_owned()], ..Layout::default() }
    }

    #[test]
    fn names_and_bodies_follow_the_rules_of_blurb() {
        let get_status = |path: &str, text| check_entry(&Layout::default(), path, text).status;
        for (path, expected) in [
            (format!("Library/{FILE_NAME}"), CheckStatus::Passed),
            (format!("Core_and_Builtins/{FILE_NAME}"), CheckStatus::Passed),
            (format!("Core and Builtins/{FILE_NAME}"), CheckStatus::Passed),
            (format!("Android/{FILE_NAME}"), CheckStatus::Passed),
            ("Library/2020-01-31.bpo-1.AbC.rst".to_owned(), CheckStatus::Passed),
            ("Library/2026-01-31.gh-issue-32425.AbC.rst".to_owned(), CheckStatus::Failed),
            (format!("Core and_Builtins/{FILE_NAME}"), CheckStatus::Failed),
            (format!("Libary/{FILE_NAME}"), CheckStatus::Failed),
            ("Library/fix.rst".to_owned(), CheckStatus::Failed),
            (FILE_NAME.to_owned(), CheckStatus::Failed),
        ] {
            assert_eq!(get_status(&path, "Fix.\n"), expected, "{path}");
        }
        let path = format!("Library/{FILE_NAME}");
        for text in [
            "\n",
            "# Fix.\n",
            "gh-1: Fix.\n",
            "\nGH-1\n",
            "bpo-1\n",
            "- Fix.\n",
            "Issue #1\n",
            "A.\n..\nB.\n",
        ] {
            assert_eq!(get_status(&path, text), CheckStatus::Failed, "{text:?}");
        }
        assert_eq!(get_status(&path, "Revert\ngh-1.\n"), CheckStatus::Passed);
    }

    #[test]
    fn spaces_are_rejected_by_the_layout_or_by_a_hook() {
        let path = format!("C API/{FILE_NAME}");
        assert_eq!(
            check_entry(&create_layout("C API"), &path, "Fix.\n").status,
            CheckStatus::Passed
        );
        let config =
            "- id: no-space\n  language: fail\n  entry: Move it\n  files: next/C API/20.*.rst\n";
        let with_hook =
            Layout { rejecting_hooks: precommit::parse_hooks(config), ..Layout::default() };
        for layout in [create_layout("C_API"), with_hook] {
            let check = check_entry(&layout, &path, "Fix.\n");
            assert_eq!(check.status, CheckStatus::Failed);
            assert!(check.fix.unwrap().contains("next/C_API/"));
        }
    }

    #[test]
    fn a_missing_entry_is_requested_in_the_directory_of_the_revision() {
        let change = Change::from_new_files(&[("Python/ceval.c", "x\n")]);
        for directory in ["Core and Builtins", "Core_and_Builtins"] {
            let check = check_entries(&change, &create_layout(directory)).unwrap();
            assert_eq!(check.status, CheckStatus::Failed);
            assert!(check.fix.unwrap().contains(&format!("next/{directory}/")));
        }
        let tests_only = Change::from_new_files(&[
            ("Lib/test/test_os.py", "x\n"),
            ("Modules/_testcapimodule.c", "x\n"),
        ]);
        assert_eq!(
            check_entries(&tests_only, &Layout::default()).unwrap().status,
            CheckStatus::NotRun
        );
    }
}
