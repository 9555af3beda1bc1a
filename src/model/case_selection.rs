//! Selects the test cases of a module that a run executes.

use std::collections::BTreeSet;
use std::hash::Hasher;

use regex::{Regex, regex};
use serde::{Deserialize, Serialize, Serializer};

use super::test_id::{get_class_name, list_matchable_names};

/// A pattern in the syntax of regrtest's `-m`: a glob that matches a test's full id or one of its
/// dot-separated components.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct Glob {
    pub text: String,
    /// `None` for a pattern without wildcards, which is the common case and is not compiled.
    regex: Option<Regex>,
}

impl Glob {
    pub fn matches(&self, name: &str) -> bool {
        list_matchable_names(name).any(|candidate| self.matches_full_text(candidate))
    }

    pub fn is_literal(&self) -> bool {
        self.regex.is_none()
    }

    pub fn matches_full_text(&self, text: &str) -> bool {
        self.text == text || self.regex.as_ref().is_some_and(|regex| regex.is_match(text))
    }
}

impl TryFrom<String> for Glob {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        if text.is_empty() {
            return Err("a test pattern cannot be empty".to_owned());
        }
        let tokens = regex!(r"(?s)\[!?[^\]\[\\]+\]|.").find_iter(&text);
        let translated = tokens.map(|token| match token.as_str() {
            "*" => ".*".to_owned(),
            "?" => ".".to_owned(),
            class if class.starts_with('[') && class.len() > 1 => class.replacen("[!", "[^", 1),
            other => regex::escape(other),
        });
        let mut regex = None;
        if text.contains(['*', '?', '[']) {
            let compiled = Regex::new(&format!("^(?s:{})$", translated.collect::<String>()));
            regex = Some(compiled.map_err(|_| format!("`{text}` is not a valid pattern"))?);
        }
        Ok(Self { text, regex })
    }
}

impl std::str::FromStr for Glob {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.to_owned().try_into()
    }
}

impl Serialize for Glob {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.text.serialize(serializer)
    }
}

/// The user's case filter. It applies to the baseline, the patched build and every retry.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct CaseFilter {
    #[serde(rename = "matching")]
    pub include_patterns: Vec<Glob>,
    #[serde(rename = "ignoring")]
    pub exclude_patterns: Vec<Glob>,
}

impl CaseFilter {
    pub fn accepts_case(&self, name: &str) -> bool {
        let matches_any = |globs: &[Glob]| globs.iter().any(|glob| glob.matches(name));
        (self.include_patterns.is_empty() || matches_any(&self.include_patterns))
            && !matches_any(&self.exclude_patterns)
    }

    pub fn is_empty(&self) -> bool {
        self.include_patterns.is_empty() && self.exclude_patterns.is_empty()
    }
}

/// The subset of the cases accepted by the filter that one job runs.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum CaseSelection {
    All,
    /// One of `count` partitions. Classes are assigned by the hash of their name, so each case is
    /// in exactly one partition regardless of the order of the cases.
    Partition {
        index: usize,
        count: usize,
    },
    Only(BTreeSet<String>),
    Except(BTreeSet<String>),
}

impl CaseSelection {
    /// Returns the partition, out of `count`, that contains the case `name`.
    pub fn find_partition(name: &str, count: usize) -> Self {
        if count == 1 {
            return Self::All;
        }
        let mut hasher = std::hash::DefaultHasher::new();
        hasher.write(get_class_name(name).as_bytes());
        Self::Partition { index: (hasher.finish() % count as u64) as usize, count }
    }

    pub fn contains_case(&self, name: &str) -> bool {
        match self {
            Self::All => true,
            Self::Partition { count, .. } => *self == Self::find_partition(name, *count),
            Self::Only(names) => names.contains(name),
            Self::Except(names) => !names.contains(name),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn glob_matches_full_id_or_one_component() {
        let name = "test.test_bool.BoolTest.test_math #2";
        for (pattern, expected) in [
            ("test_math", true),
            ("BoolTest", true),
            ("test_ma?h", true),
            ("test_[lm]ath", true),
            ("test_[!m]ath", false),
            ("test.test_bool.BoolTest.*", true),
            ("test.test_bool.BoolTest", false),
            ("math", false),
            ("test.test_bool.BoolTest.test_math", true),
            ("test.test_bool.BoolTest.test_math #3", false),
        ] {
            assert_eq!(pattern.parse::<Glob>().unwrap().matches(name), expected, "{pattern}");
        }
    }

    #[test]
    fn partitions_are_disjoint_and_do_not_split_classes() {
        for count in 2..9 {
            for class in 0..50 {
                let find_partitions = |case: &str| -> Vec<_> {
                    let name = format!("test.test_x.Class{class}.{case}");
                    (0..count)
                        .filter(|&index| {
                            CaseSelection::Partition { index, count }.contains_case(&name)
                        })
                        .collect()
                };
                assert_eq!(find_partitions("test_a").len(), 1);
                assert_eq!(find_partitions("test_a"), find_partitions("test_b #2"));
            }
        }
    }
}
