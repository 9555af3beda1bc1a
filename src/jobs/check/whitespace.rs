//! The `whitespace` check.

use regex::regex;

use super::change::{Change, ChangedFile};
use super::name::CheckName;
use crate::model::check::CheckResult;

/// Checks only added lines, so that existing errors are not attributed to the change.
pub fn check_whitespace(change: &Change) -> CheckResult {
    let is_source = |file: &&ChangedFile| {
        let path = file.format_path();
        // Test data may be malformed on purpose, and bundled libraries follow their own rules.
        regex!(r"\.(py|c|h|rst)$").is_match(&path)
            && !regex!(r"^Lib/test/.*data/|^Modules/(expat|_hacl|_decimal/libmpdec)/")
                .is_match(&path)
    };
    let mut problems = Vec::new();
    for (file, text) in
        change.files.iter().filter(is_source).filter_map(|file| Some((file, file.text.as_ref()?)))
    {
        let lines: Vec<_> = text.split_inclusive('\n').collect();
        for (line_number, line) in file
            .added_lines
            .iter()
            .filter_map(|&line_number| Some((line_number, *lines.get(line_number - 1)?)))
        {
            let error = match line.strip_suffix('\n') {
                None => "no newline at the end of the file",
                Some(line) if line.ends_with('\r') => "a CRLF line ending",
                Some(line) if line.ends_with([' ', '\t']) => "trailing whitespace",
                Some(line)
                    if line.trim_start_matches(' ').starts_with('\t')
                        && !file.format_path().ends_with(".rst") =>
                {
                    "a tab in the indentation"
                }
                Some("") if line_number == lines.len() => "a blank line at the end of the file",
                Some(_) => continue,
            };
            problems.push(format!("{}:{line_number}: {error}", file.format_path()));
        }
    }
    CheckName::Whitespace.create_check().mark_failed_if_any(
        problems,
        "correct those lines; `pre-commit run` or `make patchcheck` can correct most",
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_whitespace_error_has_its_line_number() {
        let change = Change::from_new_files(&[
            ("Lib/a.py", "fine\nend \n\ttab\ndos\r\nlast"),
            ("Lib/test/tokenizedata/b.py", "odd \n"),
        ]);
        assert_eq!(
            check_whitespace(&change).details,
            [
                "Lib/a.py:2: trailing whitespace",
                "Lib/a.py:3: a tab in the indentation",
                "Lib/a.py:4: a CRLF line ending",
                "Lib/a.py:5: no newline at the end of the file"
            ]
        );
    }
}
