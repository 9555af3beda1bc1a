//! The names of test modules and test cases.

use std::collections::HashMap;

/// Returns `test_os` for `test.test_os`, `test_os.py` or `Lib/test/test_os.py`.
pub fn normalize_module_name(name: &str) -> String {
    let name = name.rsplit_once("Lib/test/").map_or(name, |(_, relative_path)| relative_path);
    let name = name.trim_end_matches('/').trim_end_matches(".py").replace('/', ".");
    name.strip_prefix("test.").unwrap_or(&name).to_owned()
}

/// Whether `module` is `name` or belongs to the package `name`.
pub fn is_in_package(module: &str, name: &str) -> bool {
    module.strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

/// Assigns unique names to the cases of one module. An id can repeat, for example where a class
/// runs against both a C and a Python implementation.
#[derive(Clone, Debug, Default)]
pub struct CaseIdCounter {
    occurrences: HashMap<String, usize>,
}

impl CaseIdCounter {
    /// Counts one occurrence of `id`, and returns its case name: `id`, then `id #2`, and so on.
    pub fn assign_name(&mut self, id: &str) -> String {
        let occurrence = self.occurrences.entry(id.to_owned()).or_default();
        *occurrence += 1;
        format_case_name(id, *occurrence)
    }

    /// Restarts the numbering, for a rerun of the same cases.
    pub fn clear(&mut self) {
        self.occurrences.clear();
    }
}

/// Returns `id` for the first `occurrence`, `id #2` for the second, and so on.
fn format_case_name(id: &str, occurrence: usize) -> String {
    if occurrence == 1 { id.to_owned() } else { format!("{id} #{occurrence}") }
}

/// Returns the case `name` without its occurrence number.
pub fn get_case_id(name: &str) -> &str {
    name.rsplit_once(" #")
        .filter(|(_, number)| number.parse::<usize>().is_ok())
        .map_or(name, |(id, _)| id)
}

/// Lists the strings that a pattern can match a test by: `name`, its id and each component of the
/// id.
pub fn list_matchable_names(name: &str) -> impl Iterator<Item = &str> {
    let id = get_case_id(name);
    [name, id].into_iter().chain(id.split('.'))
}

pub fn get_class_name(name: &str) -> &str {
    get_case_id(name).rsplit_once('.').map_or(name, |(class, _)| class)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn repeated_ids_are_numbered_until_the_counter_is_cleared() {
        let mut counter = CaseIdCounter::default();
        let names = ["T.test_a", "T.test_b", "T.test_a"].map(|id| counter.assign_name(id));
        assert_eq!(names, ["T.test_a", "T.test_b", "T.test_a #2"]);
        assert_eq!(get_case_id(&names[2]), "T.test_a");
        counter.clear();
        assert_eq!(counter.assign_name("T.test_a"), "T.test_a");
    }
}
