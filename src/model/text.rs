//! Formatting that every layer needs for its messages.

use regex::regex;

/// Joins the first five `names`, followed by the number of omitted ones.
pub fn format_truncated_list(names: &[impl AsRef<str>]) -> String {
    const MAX_LISTED_NAMES: usize = 5;
    let listed: Vec<_> = names.iter().take(MAX_LISTED_NAMES).map(AsRef::as_ref).collect();
    match names.len() - listed.len() {
        0 => listed.join(", "),
        omitted_count => format!("{} and {omitted_count} more", listed.join(", ")),
    }
}

/// Formats ascending `numbers` as `1-3, 7`.
pub fn format_ranges(numbers: &[usize]) -> String {
    let format_range = |range: &[usize]| match range {
        [first, .., last] => format!("{first}-{last}"),
        _ => range[0].to_string(),
    };
    Vec::from_iter(numbers.chunk_by(|left, right| left + 1 == *right).map(format_range)).join(", ")
}

/// Formats `words` as a quoted shell command, for display only. No shell executes it.
pub fn format_shell_command(words: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let quote = |word: &str| {
        let word = word.replace('\0', "");
        shlex::try_quote(&word).expect("NUL was removed").into_owned()
    };
    words.into_iter().map(|word| quote(word.as_ref())).collect::<Vec<_>>().join(" ")
}

/// Returns the last `count` lines of `output`.
pub fn get_last_lines(output: &str, count: usize) -> String {
    let lines: Vec<_> = output.trim_end().lines().collect();
    lines[lines.len().saturating_sub(count)..].join("\n")
}

/// Escapes the characters with which a test's output could control the terminal, make an XML file
/// invalid, or be parsed as a GitHub Actions workflow command.
pub fn escape_control_characters(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        let is_special = character.is_control() || matches!(character, '\u{fffe}' | '\u{ffff}');
        if is_special && !matches!(character, '\n' | '\t') {
            escaped.extend(character.escape_default());
        } else {
            escaped.push(character);
        }
    }
    if escaped.contains("::") {
        escaped = regex!(r"(?m)^(\s*)::").replace_all(&escaped, r"$1\::").into_owned();
    }
    escaped.replace("##[", r"##\[")
}

/// Removes the path of the build directory from `text`, because it is specific to one machine, and
/// escapes control characters.
pub fn strip_build_paths(text: &str) -> String {
    let build_directory = regex!(r"/[\w/.+@~-]*/builds/[0-9a-f]{20}/cpython\b/?");
    escape_control_characters(&build_directory.replace_all(text, ""))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn consecutive_numbers_are_formatted_as_a_range() {
        assert_eq!(format_ranges(&[1, 2, 3, 7, 9, 10]), "1-3, 7, 9-10");
    }
}
