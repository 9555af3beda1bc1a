//! Finds the files that can change what an unchanged `#include` resolves to.
//!
//! make and ccache know only the headers that a compilation opened, so neither notices a new one
//! of the same name earlier on the search path. Names are compared without their directories,
//! which can cause false positives but no false negatives.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use super::stale::Effect;
use super::{stale, workspace};
use crate::source::objects::Changes;
use crate::store::key::compute_key;
use regex::regex;

/// Every entry below the compiler's include directories.
pub fn list_system_headers(include_directories: &[PathBuf]) -> BTreeSet<PathBuf> {
    let entries = include_directories.iter().flat_map(WalkDir::new).flatten();
    entries.map(|entry| entry.path().to_owned()).collect()
}

/// The sources that share their name with another source, a generated header or one of `others`.
pub fn find_ambiguous_paths<'a>(
    sources: &'a Changes,
    others: &BTreeSet<PathBuf>,
) -> BTreeSet<&'a PathBuf> {
    let other_names: HashSet<_> = others.iter().filter_map(|path| path.file_name()).collect();
    let mut paths_by_name: HashMap<&OsStr, Vec<&PathBuf>> = HashMap::new();
    for path in sources.keys().filter(|path| stale::get_path_effect(path) > Effect::None) {
        paths_by_name.entry(path.file_name().unwrap_or_default()).or_default().push(path);
    }
    let generated_header =
        regex!(r"(^|/)(pyconfig|pydtrace_probes|jit_[^/]*|frozen_modules/[^/]*)\.h$|\.[gp]ch$");
    let mut ambiguous_paths = BTreeSet::new();
    for (name, paths) in paths_by_name {
        if paths.len() > 1
            || other_names.contains(name)
            || generated_header.is_match(&paths[0].to_string_lossy())
        {
            ambiguous_paths.extend(paths);
        }
    }
    ambiguous_paths
}

/// Returns a digest that is equal for two trees only if each `#include` resolves to the same path
/// in both. A new header with a unique name does not change it, and so invalidates no cached
/// object.
pub fn compute_lookup_digest(
    root: &Path,
    sources: &Changes,
    include_directories: &[PathBuf],
) -> String {
    let mut other_headers = list_system_headers(include_directories);
    let system_digest =
        compute_key(&Vec::from_iter(other_headers.iter().map(|path| path.to_string_lossy())));
    let has_include_pattern = regex!(r#"__has_include(?:_next)?\s*\(\s*["<]([^">\n]+)"#);
    for (_, text) in workspace::read_c_files(root) {
        other_headers
            .extend(has_include_pattern.captures_iter(&text).map(|captures| captures[1].into()));
    }
    let ambiguous_paths = find_ambiguous_paths(sources, &other_headers);
    compute_key(&(
        system_digest,
        Vec::from_iter(ambiguous_paths.iter().map(|path| path.to_string_lossy())),
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_header_that_can_shadow_another_changes_the_digest() {
        let root = tempfile::tempdir().unwrap();
        let system = tempfile::tempdir().unwrap();
        std::fs::create_dir(root.path().join("Modules")).unwrap();
        std::fs::write(root.path().join("Modules/a.c"), "#if __has_include(\"optional.h\")\n")
            .unwrap();
        std::fs::write(system.path().join("features.h"), "").unwrap();
        let compute_digest = |added_path: &str| {
            let paths = ["Include/Python.h", "Modules/a.c", added_path];
            let sources = paths.into_iter().map(|path| (path.into(), None)).collect();
            compute_lookup_digest(root.path(), &sources, &[system.path().to_owned()])
        };
        let original_digest = compute_digest("README.rst");
        for (added_path, expected) in [
            ("Modules/Python.h", true),
            ("Include/features.h", true),
            ("features.h", true),
            ("Include/pyconfig.h", true),
            ("Modules/optional.h", true),
            ("Modules/clinic/a.c.h", false),
            ("PC/pyconfig.h", false),
        ] {
            assert_eq!(compute_digest(added_path) != original_digest, expected, "{added_path}");
        }
        std::fs::write(system.path().join("zlib.h"), "").unwrap();
        assert_ne!(compute_digest("README.rst"), original_digest);
    }
}
