//! Determines which outputs of an existing build a change to the sources invalidates.
//!
//! CPython's Makefile and setup.py omit many dependencies, including Argument Clinic's headers. So
//! make is trusted only with the dependency of an object on its `.c` file, and this module computes
//! the rest.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use crate::model::path_kind::is_c_source;
use crate::source::objects::Changes;
use regex::regex;

/// The work that a changed file requires, in ascending order of cost.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Effect {
    /// Nothing is compiled from the file, or make tracks the dependency.
    None,
    /// The file and every file that includes it must be recompiled.
    Compile,
    /// Everything must be built again.
    Rebuild,
    /// configure must run again too.
    Configure,
}

pub fn get_path_effect(path: &Path) -> Effect {
    let path = path.to_string_lossy();
    let build_script_pattern = regex!(
        r"(?x)^(Lib/(distutils/|sysconfig)|Tools/(build|jit)/
        |Tools/scripts/(deepfreeze|umarshal|freeze_modules|generate_global_objects))"
    );
    let unused_file_pattern = regex!(
        r"(?x)^(Lib|Doc|InternalDocs|Tools|Grammar|Misc/NEWS\.d|\.[^/]+)/
        |^(Android|Apple|iOS|PC|PCbuild|Platforms)/
        |^Modules/(_decimal/tests|_xxtestfuzz/(dictionaries|[^/]+_corpus))/
        # Only generators read these, and their output is among the changes.
        |^(Parser/(Python\.asdl|asdl\.py|asdl_c\.py)|Python/slots\.toml)$
        |^(\.[^/]+|LICENSE)$|/(COPYING|README|refresh\.sh)$|\.(rst|md|txt|gv|png)$"
    );
    // Documentation, linter settings and maintenance scripts beside the build's own scripts.
    let is_maintenance_file = regex!(
        r"(?x)^Lib/distutils/tests/|^Tools/.*(\.md|/mypy\.ini|/\.[^/]+)$
        |^Tools/build/(check_warnings|compute-changes|generate_(levenshtein_examples|sbom)
            |parse_html5_entities|regen-configure|smelly|stable_abi|verify_ensurepip_wheels)\."
    )
    .is_match(&path);
    let configure_input_pattern = regex!(
        r"^(configure(\.ac)?|aclocal\.m4|config\.(guess|sub)|install-sh|Misc/.*\.c|Modules/(Setup.*|makesetup)|.*\.in)$"
    );
    if build_script_pattern.is_match(&path) && !is_maintenance_file {
        Effect::Rebuild
    } else if unused_file_pattern.is_match(&path) {
        Effect::None
    } else if configure_input_pattern.is_match(&path) {
        Effect::Configure
    } else if is_c_source(Path::new(&*path)) {
        Effect::Compile
    } else if path.starts_with("Misc/") || path.starts_with("Mac/") {
        Effect::None
    } else {
        Effect::Rebuild
    }
}

/// Holds the templates that the JIT's stencils are compiled from.
pub const JIT_DIRECTORY: &str = "Tools/jit";

/// Whether the JIT's build script writes `path`, which is relative to the tree.
pub fn is_jit_output(path: &Path) -> bool {
    regex!(r"^(jit_(stencils|unwind_info)[^/]*\.h|jit_shim[^/]*\.o|\.jit-stamp)$")
        .is_match(&path.to_string_lossy())
}

pub fn get_max_effect(changes: &Changes) -> Effect {
    let effects = changes.iter().map(|(path, entry)| match get_path_effect(path) {
        // The object of a deleted file would remain, and could still be linked.
        Effect::Compile if entry.is_none() => Effect::Rebuild,
        effect => effect,
    });
    effects.max().unwrap_or(Effect::None)
}

/// The [`compute_distance`] of about ten changed C files.
pub const MAX_CHEAP_DISTANCE: usize = 10_999;

/// Estimates the cost of an incremental build with `changes`. Returns `None` if a full rebuild is
/// required.
pub fn compute_distance(changes: &Changes) -> Option<usize> {
    let get_weight = |path: &PathBuf| match get_path_effect(path) {
        Effect::Compile if path.starts_with("Include") => 100_000,
        Effect::Compile => 1000,
        _ => 1,
    };
    (get_max_effect(changes) <= Effect::Compile).then(|| changes.keys().map(get_weight).sum())
}

/// Returns the `.c` files in `sources` that include one of `changed`, directly or transitively.
/// Only file names are compared, which can cause false positives but no false negatives.
pub fn search_includers<'a>(
    changed: impl Iterator<Item = &'a PathBuf>,
    sources: impl Iterator<Item = (PathBuf, String)>,
) -> BTreeSet<PathBuf> {
    let mut included_by: HashMap<String, Vec<PathBuf>> = HashMap::new();
    for (path, text) in sources {
        for include in
            regex!(r#"include[ \t(]*["<](?:[^">\n]*/)?([^">/\n]+)[">]"#).captures_iter(&text)
        {
            included_by.entry(include[1].to_owned()).or_default().push(path.clone());
        }
    }
    let mut pending: Vec<_> = changed.cloned().collect();
    let mut visited = BTreeSet::new();
    while let Some(path) = pending.pop() {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let direct_includers = included_by.remove(&*name).unwrap_or_default();
        pending.extend(
            direct_includers.into_iter().filter(|includer| visited.insert(includer.clone())),
        );
    }
    visited.retain(|path| path.extension().is_some_and(|extension| extension == "c"));
    visited
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unclassified_file_requires_a_full_rebuild() {
        for (path, expected) in [
            ("Lib/tarfile.py", Effect::None),
            ("Lib/test/setup.cfg.in", Effect::None),
            ("Misc/NEWS.d/next/Library/entry.rst", Effect::None),
            ("Objects/clinic/listobject.c.h", Effect::Compile),
            ("Lib/distutils/unixccompiler.py", Effect::Rebuild),
            ("Lib/sysconfig/__init__.py", Effect::Rebuild),
            ("Tools/build/deepfreeze.py", Effect::Rebuild),
            ("Platforms/emscripten/web_example/index.html", Effect::None),
            ("Platforms/Apple/iOS/Resources/Info.plist.in", Effect::None),
            ("Misc/stable_abi.toml", Effect::None),
            ("Misc/sbom.spdx.json", Effect::None),
            ("Mac/BuildScript/build-installer.py", Effect::None),
            ("Tools/build/stable_abi.py", Effect::None),
            ("Tools/build/.warningignore_ubuntu", Effect::None),
            ("Tools/cases_generator/stack.py", Effect::None),
            ("Parser/Python.asdl", Effect::None),
            ("Modules/_xxtestfuzz/fuzz_json_loads_corpus/pass1.json", Effect::None),
            ("Modules/getpath.py", Effect::Rebuild),
            ("Tools/jit/README.md", Effect::None),
            ("Tools/jit/template.c", Effect::Rebuild),
            ("Tools/build/generate-build-details.py", Effect::Rebuild),
            ("Misc/python.pc.in", Effect::Configure),
            ("setup.py", Effect::Rebuild),
            ("Python/asm_trampoline.S", Effect::Rebuild),
            ("Modules/config.c.in", Effect::Configure),
            ("Modules/Setup", Effect::Configure),
            ("Misc/platform_triplet.c", Effect::Configure),
        ] {
            assert_eq!(get_path_effect(Path::new(path)), expected, "{path}");
        }
    }

    #[test]
    fn includes_are_followed_through_other_headers() {
        let sources = [
            ("Objects/list.c", "#include \"clinic/list.c.h\"\n"),
            ("Objects/clinic/list.c.h", "#  include <deep/inner.h>\n"),
            ("Objects/dict.c", "#include \"other.h\"\n"),
        ];
        let sources = sources.into_iter().map(|(path, text)| (path.into(), text.into()));
        let includers = search_includers([PathBuf::from("Include/deep/inner.h")].iter(), sources);
        assert_eq!(Vec::from_iter(includers), [PathBuf::from("Objects/list.c")]);
    }
}
