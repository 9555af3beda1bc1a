//! The names of the checks, as `--skip` accepts them and reports show them.

use crate::model::check::CheckResult;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum CheckName {
    News,
    Whitespace,
    Ruff,
    SphinxLint,
    Warnings,
    GeneratedFiles,
    Configure,
    Smelly,
    LimitedAbi,
    CGlobals,
    Refleaks,
    MagicNumber,
    TestsNeedChange,
    Coverage,
}

/// The name of each check, in the order of the report.
pub const NAMES: [&str; CheckName::ALL.len()] = {
    let mut names = [""; CheckName::ALL.len()];
    let mut index = 0;
    while index < names.len() {
        names[index] = CheckName::ALL[index].as_str();
        index += 1;
    }
    names
};

impl CheckName {
    /// In the order of declaration, which is the order of the report.
    pub const ALL: [Self; 14] = [
        Self::News,
        Self::Whitespace,
        Self::Ruff,
        Self::SphinxLint,
        Self::Warnings,
        Self::GeneratedFiles,
        Self::Configure,
        Self::Smelly,
        Self::LimitedAbi,
        Self::CGlobals,
        Self::Refleaks,
        Self::MagicNumber,
        Self::TestsNeedChange,
        Self::Coverage,
    ];

    pub const fn as_str(self) -> &'static str {
        match self {
            Self::News => "news",
            Self::Whitespace => "whitespace",
            Self::Ruff => "ruff",
            Self::SphinxLint => "sphinx-lint",
            Self::Warnings => "warnings",
            Self::GeneratedFiles => "generated-files",
            Self::Configure => "configure",
            Self::Smelly => "smelly",
            Self::LimitedAbi => "check-limited-abi",
            Self::CGlobals => "check-c-globals",
            Self::Refleaks => "refleaks",
            Self::MagicNumber => "magic-number",
            Self::TestsNeedChange => "tests-need-change",
            Self::Coverage => "coverage",
        }
    }

    /// A check with this name that has not run yet.
    pub fn create_check(self) -> CheckResult {
        CheckResult::new(self.as_str())
    }
}
