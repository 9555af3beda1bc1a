//! CPython's version numbers, and ranges of them.

use std::fmt;
use std::str::FromStr;

use regex::regex;
use serde::{Deserialize, Serialize};

/// Major, minor, micro, level (alpha, beta, candidate, final) and serial.
type VersionParts = [u32; 5];

const PRERELEASE_LEVELS: [&str; 3] = ["a", "b", "rc"];
const FINAL_LEVEL: u32 = 3;

/// Splits `text` into its numeric parts and its local suffix, such as `+dev` or `-acme`. `3.9` has
/// two parts; `3.9.2` and `3.9.0b1` have all five.
fn split_version(text: &str) -> Option<(Vec<u32>, &str)> {
    let captures =
        regex!(r"^([0-9]+)\.([0-9]+)(?:\.([0-9]+)(?:(a|b|rc)([0-9]+))?)?").captures(text)?;
    let parse_group = |group| captures.get(group).and_then(|digits| digits.as_str().parse().ok());
    let mut parts = vec![parse_group(1)?, parse_group(2)?];
    if captures.get(3).is_some() {
        let level = captures
            .get(4)
            .and_then(|level| PRERELEASE_LEVELS.iter().position(|&name| name == level.as_str()));
        parts.extend([
            parse_group(3)?,
            level.map_or(FINAL_LEVEL, |index| index as u32),
            parse_group(5).unwrap_or(0),
        ]);
    }
    Some((parts, &text[captures[0].len()..]))
}

#[derive(Clone, Copy, Debug)]
enum Operator {
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    Equal,
    NotEqual,
}

/// One comparison of a range. Only as many parts of a version as `parts` has are compared.
#[derive(Clone, Debug)]
struct Bound {
    operator: Operator,
    parts: Vec<u32>,
}

impl Bound {
    /// The local suffix is restricted, so that a missing comma between two bounds is an error.
    fn parse(text: &str) -> Option<Self> {
        let captures = regex!(r"^\s*([<>]=?|[=!]=|)\s*(\S+)\s*$").captures(text)?;
        let operator = match &captures[1] {
            "<" => Operator::Less,
            "<=" => Operator::LessOrEqual,
            ">" => Operator::Greater,
            ">=" => Operator::GreaterOrEqual,
            "!=" => Operator::NotEqual,
            _ => Operator::Equal,
        };
        let (parts, suffix) = split_version(&captures[2])?;
        let is_local_suffix = regex!(r"^(\+[\w.+-]*|-[A-Za-z][\w.+-]*)?$").is_match(suffix);
        is_local_suffix.then_some(Self { operator, parts })
    }

    fn is_satisfied_by(&self, version: Version) -> bool {
        let ordering = version.0[..self.parts.len()].cmp(&self.parts);
        match self.operator {
            Operator::Less => ordering.is_lt(),
            Operator::LessOrEqual => ordering.is_le(),
            Operator::Greater => ordering.is_gt(),
            Operator::GreaterOrEqual => ordering.is_ge(),
            Operator::Equal => ordering.is_eq(),
            Operator::NotEqual => ordering.is_ne(),
        }
    }
}

/// A version without its local suffix, which comparisons ignore.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Version(VersionParts);

impl TryFrom<String> for Version {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Version> for String {
    fn from(version: Version) -> Self {
        version.to_string()
    }
}

impl Version {
    /// Returns the release branch, such as `3.9` for 3.9.2.
    pub fn get_branch(self) -> String {
        format!("{}.{}", self.0[0], self.0[1])
    }

    pub fn get_minor(self) -> u32 {
        self.0[1]
    }
}

impl FromStr for Version {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parts = split_version(text).and_then(|(parts, _)| parts.try_into().ok());
        parts.map(Self).ok_or_else(|| format!("`{text}` is not a version such as 3.9.2"))
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let [major, minor, micro, level, serial] = self.0;
        write!(f, "{major}.{minor}.{micro}")?;
        PRERELEASE_LEVELS.get(level as usize).map_or(Ok(()), |level| write!(f, "{level}{serial}"))
    }
}

/// A conjunction of bounds, such as `>=3.8.0a3, <3.13`. `3.9` denotes every version of that branch.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct VersionRange {
    text: String,
    bounds: Vec<Bound>,
}

impl VersionRange {
    pub fn contains(&self, version: Version) -> bool {
        self.bounds.iter().all(|bound| bound.is_satisfied_by(version))
    }
}

impl TryFrom<String> for VersionRange {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match text.split(',').map(Bound::parse).collect() {
            Some(bounds) => Ok(Self { text, bounds }),
            None => Err(format!("`{text}` is not a range of versions such as \">=3.9, <3.11.4\"")),
        }
    }
}

impl fmt::Display for VersionRange {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(&self.text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bound_compares_only_the_parts_that_it_specifies() {
        for (range, version, expected) in [
            ("<3.13", "3.13.0a1", false),
            ("<3.13", "3.12.9", true),
            ("<=3.9", "3.9.18", true),
            (">=3.8.0a3, <3.10", "3.8.0a3+", true),
            (">=3.8.0a3", "3.8.0a2", false),
            (">=3.9.0", "3.9.0rc1", false),
            ("3.9", "3.9.2", true),
            ("==3.9.2", "3.9.18", false),
        ] {
            let parsed = VersionRange::try_from(range.to_owned()).unwrap();
            assert_eq!(parsed.contains(version.parse().unwrap()), expected, "{version} in {range}");
        }
    }

    #[test]
    fn any_local_suffix_is_accepted() {
        for (text, expected) in [
            ("3.15.0rc1+dev", "3.15.0rc1"),
            ("3.12.1+meta.3", "3.12.1"),
            ("3.10.9+cinder", "3.10.9"),
            ("3.13.0-acme", "3.13.0"),
            ("3.13.0acme2", "3.13.0"),
            ("3.11.4.7~corp (internal)", "3.11.4"),
            ("3.8.0a3+", "3.8.0a3"),
        ] {
            assert_eq!(text.parse::<Version>().unwrap().to_string(), expected);
        }
        for text in ["3.9", "3.9+dev", "v3.9.2", "main"] {
            assert!(text.parse::<Version>().is_err(), "{text}");
        }
    }

    #[test]
    fn malformed_ranges_are_rejected() {
        for text in ["", "3", "~3.9", ">=3.9 <3.10", ">=3.9<3.10", "3.9-3.10", "3.9.99999999999"] {
            assert!(VersionRange::try_from(text.to_owned()).is_err(), "{text}");
        }
    }
}
