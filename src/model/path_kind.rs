//! The role of a file in CPython's source tree.

use std::path::Path;

use regex::regex;

pub const C_DIRECTORIES: [&str; 6] =
    ["Include", "Modules", "Objects", "Parser", "Programs", "Python"];

pub fn is_c_source(path: &Path) -> bool {
    C_DIRECTORIES.iter().any(|directory| path.starts_with(directory)) && has_c_extension(path)
}

pub fn is_test_file(path: &Path) -> bool {
    regex!(r"^Lib/(.*/)?(test|tests|idle_test)/").is_match(&path.to_string_lossy())
}

/// Returns the name of the test module that is named after `path`, such as `test_list` for
/// `Objects/listobject.c`. That module may not exist.
pub fn derive_test_module_name(path: &Path) -> Option<String> {
    let path = path.to_string_lossy();
    let captures =
        regex!(r"^(?:Lib/test/test_|Lib/|Modules/|Objects/|Python/)_?(\w+?)(?:module|object)?[./]")
            .captures(&path)?;
    Some(format!("test_{}", &captures[1]))
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PathKind {
    /// Documentation, and CI and editor settings, which no build or test reads.
    Docs,
    Test,
    Library,
    C,
    /// The build system, tools, grammar and other platforms' files.
    Other,
}

pub fn classify_path(path: &Path) -> PathKind {
    let name = path.to_string_lossy();
    let docs_pattern =
        regex!(r"^(Doc/|InternalDocs/|Misc/(NEWS|ACKS)|\.)|\.(rst|md)$|README[^/]*$");
    if is_test_file(path) {
        PathKind::Test
    } else if docs_pattern.is_match(&name) {
        PathKind::Docs
    } else if is_c_source(path) {
        PathKind::C
    } else if name.starts_with("Lib/") && name.ends_with(".py") {
        PathKind::Library
    } else {
        PathKind::Other
    }
}

pub fn has_c_extension(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "c" || extension == "h")
}
