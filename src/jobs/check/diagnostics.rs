//! Compares a tool's diagnostics on the base and on the patched tree.

use regex::regex;

use crate::model::signature::mask_volatile_values;

/// The lines of `patched_lines` that `base_lines` does not have, ignoring line and column numbers.
/// A line that occurs more often than on the base is new as many times as it exceeds that count.
pub fn find_new_diagnostics(base_lines: &[String], patched_lines: &[String]) -> Vec<String> {
    let normalize_line =
        |line: &String| mask_volatile_values(&regex!(r":\d+(:\d+)?:").replace_all(line, ":"));
    let mut unmatched: Vec<_> = base_lines.iter().map(normalize_line).collect();
    let mut new_lines = Vec::new();
    for line in patched_lines {
        let normalized = normalize_line(line);
        match unmatched.iter().position(|base_line| *base_line == normalized) {
            Some(index) => _ = unmatched.swap_remove(index),
            None => new_lines.push(line.clone()),
        }
    }
    new_lines
}
