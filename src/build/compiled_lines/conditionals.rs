//! Assigns the changed lines of a C file to the `#if` branches that contain them.

use std::collections::BTreeSet;

use anyhow::Result;
use git2::{DiffOptions, Patch};

use regex::regex;

/// In ascending order of significance.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum LineKind {
    /// A comment or a blank line.
    Comment,
    /// `#if`, `#else`, `#endif` and their variants.
    Conditional,
    Code,
}

struct Line {
    kind: LineKind,
    /// The index of the innermost branch. For a conditional directive, that of the branch that
    /// encloses its `#if` group.
    branch: usize,
    /// The branch of a line inserted after this one.
    next_branch: usize,
}

/// Branch 0 is the file itself.
struct BranchMap {
    lines: Vec<Line>,
    /// The enclosing branch of each branch.
    parents: Vec<usize>,
}

impl BranchMap {
    fn parse(content: &[u8]) -> Self {
        let text = String::from_utf8_lossy(content);
        let tokens = regex!(r#"(?s)/\*.*?\*/|//[^\n]*|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'"#);
        let text = tokens.replace_all(&text, |token: &regex::Captures| {
            if token[0].starts_with('/') {
                "\n".repeat(token[0].matches('\n').count())
            } else {
                token[0].to_owned()
            }
        });
        let mut map = Self { lines: Vec::new(), parents: vec![0] };
        let mut current_branch = 0;
        let mut is_continuation = false;
        for line in text.lines() {
            let mut kind = if line.trim().is_empty() { LineKind::Comment } else { LineKind::Code };
            let mut branch = current_branch;
            let directive = regex!(r"^\s*#\s*(if|ifn?def|elif|elifn?def|else|endif)\b");
            if is_continuation && let Some(previous) = map.lines.last() {
                kind = previous.kind;
                branch = previous.branch;
            } else if line.contains('#')
                && let Some(captures) = directive.captures(line)
            {
                kind = LineKind::Conditional;
                if !captures[1].starts_with("if") {
                    branch = map.parents[current_branch];
                }
                current_branch = branch;
                if &captures[1] != "endif" {
                    current_branch = map.parents.len();
                    map.parents.push(branch);
                }
            }
            is_continuation = line.trim_end().ends_with('\\');
            map.lines.push(Line { kind, branch, next_branch: current_branch });
        }
        map
    }

    fn get_line(&self, line_number: usize) -> Option<&Line> {
        self.lines.get(line_number.checked_sub(1)?)
    }
}

pub struct ChangedLines {
    map: BranchMap,
    /// The number and the branch of each changed line of the most significant kind that changed.
    /// So a compiled comment or `#ifdef` does not make uncompiled code count as compiled.
    changed: Vec<(usize, usize)>,
    active_branches: BTreeSet<usize>,
    pub is_comment_only: bool,
}

impl ChangedLines {
    pub fn from_contents(old_content: &[u8], new_content: &[u8]) -> Result<Self> {
        let old_map = BranchMap::parse(old_content);
        let map = BranchMap::parse(new_content);
        let mut options = DiffOptions::new();
        options.context_lines(0).force_text(true);
        let patch = Patch::from_buffers(old_content, None, new_content, None, Some(&mut options))?;
        let mut candidates = Vec::new();
        for index in 0..patch.num_hunks() {
            let (hunk, _) = patch.hunk(index)?;
            let new_start = hunk.new_start() as usize;
            let mut added_kind = None;
            for line_number in new_start..new_start + hunk.new_lines() as usize {
                if let Some(line) = map.get_line(line_number) {
                    candidates.push((line.kind, line_number, line.branch));
                    added_kind = added_kind.max(Some(line.kind));
                }
            }
            let old_start = hunk.old_start() as usize;
            let deleted_lines = old_start..old_start + hunk.old_lines() as usize;
            let deleted_kind = deleted_lines
                .filter_map(|line_number| Some(old_map.get_line(line_number)?.kind))
                .max();
            if let Some(kind) = deleted_kind.filter(|_| deleted_kind > added_kind) {
                let branch = map.get_line(new_start).map_or(0, |line| line.next_branch);
                candidates.push((kind, new_start.max(1), branch));
            }
        }
        let top_kind = candidates.iter().map(|(kind, ..)| *kind).max().unwrap_or(LineKind::Comment);
        candidates.retain(|(kind, ..)| *kind == top_kind);
        Ok(Self {
            map,
            changed: candidates
                .into_iter()
                .map(|(_, line_number, branch)| (line_number, branch))
                .collect(),
            active_branches: BTreeSet::new(),
            is_comment_only: top_kind == LineKind::Comment,
        })
    }

    /// Records that the preprocessor read this file, and output its lines `line_numbers`.
    pub fn mark_active(&mut self, line_numbers: &[usize]) {
        self.active_branches.insert(0);
        for line in line_numbers.iter().filter_map(|line_number| self.map.get_line(*line_number)) {
            let mut branch = line.branch;
            while self.active_branches.insert(branch) {
                branch = self.map.parents[branch];
            }
        }
    }

    /// The numbers of the changed lines in active branches, and of those in inactive branches.
    pub fn partition_by_activity(&self) -> (Vec<usize>, Vec<usize>) {
        let select_lines = |is_active: bool| {
            let lines = self
                .changed
                .iter()
                .filter(|(_, branch)| self.active_branches.contains(branch) == is_active);
            lines.map(|(line_number, _)| *line_number).collect()
        };
        (select_lines(true), select_lines(false))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn classify(old: &str, new: &str, output_lines: &[usize]) -> (Vec<usize>, Vec<usize>) {
        let mut lines = ChangedLines::from_contents(old.as_bytes(), new.as_bytes()).unwrap();
        lines.mark_active(output_lines);
        lines.partition_by_activity()
    }

    #[test]
    fn a_line_is_compiled_if_its_branch_has_output() {
        let new = "#if A\na;\n#elif B\n#define M \\\n  1\n# ifdef C\nc;\n# endif\n#else\nd;\n#endif\ne;\n";
        assert_eq!(classify("", new, &[4]), (vec![4, 5, 12], vec![2, 7, 10]));
    }

    #[test]
    fn comments_and_directives_do_not_count_beside_code() {
        let new = "a;\n\n/* Windows:\n#endif */\n#if A && \\\n    B\nb;\n#endif // A\n";
        assert_eq!(classify("a;\n", new, &[1, 3, 4]), (vec![], vec![7]));
        assert_eq!(classify("a;\n", "a;\n// Note.\n", &[1]), (vec![2], vec![]));
        assert_eq!(classify("a;\n", "#if 0\na;\n#endif\n", &[]), (vec![1, 3], vec![]));
    }

    #[test]
    fn a_comment_delimiter_in_a_string_starts_no_comment() {
        assert_eq!(
            classify("", "\"/*\";\n#if A\na;\n#endif\n\"*/\";\n", &[1, 5]),
            (vec![1, 5], vec![3])
        );
    }

    #[test]
    fn a_deletion_belongs_to_the_branch_that_held_it() {
        let old = "#if A\na;\nb;\n#endif\nc;\n";
        assert_eq!(classify(old, "#if A\nb;\n#endif\nc;\n", &[4]), (vec![], vec![1]));
        assert_eq!(classify(old, "#if A\na;\nb;\n#endif\n", &[]), (vec![4], vec![]));
    }
}
