//! Each top-level module of `src/` imports only the layers before it. See docs/architecture.md.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use regex::regex;

const LAYERS: [&str; 13] = [
    "model", "config", "sys", "store", "source", "patch", "triage", "suite", "build", "results",
    "jobs", "report", "cli",
];

/// The layers that `source` names. `depth` is the number of modules between it and the crate root.
fn find_imported_layers(source: &str, depth: usize) -> BTreeSet<&'static str> {
    let mut names = BTreeSet::new();
    for path in regex!(r"\b(crate::|(?:super::)+)(\w+|\{[^;]*)").captures_iter(source) {
        let (_, [prefix, rest]) = path.extract();
        if prefix == "crate::" || prefix.matches("super").count() >= depth {
            names.extend(
                regex!(r"(?:^|[{,]\s*)(\w+)")
                    .captures_iter(rest)
                    .map(|name| name.extract::<1>().1[0]),
            );
        }
    }
    LAYERS.into_iter().filter(|layer| names.contains(layer)).collect()
}

fn is_import_allowed(importer: &str, imported: &str) -> bool {
    let get_index = |name| LAYERS.iter().position(|layer| *layer == name).expect(name);
    match importer {
        "report" => ["model", "report"].contains(&imported),
        _ => get_index(imported) <= get_index(importer),
    }
}

#[test]
fn imports_are_found_in_every_form() {
    let source =
        "use crate::{cli, jobs::x};\nuse super::super::build;\nuse super::store;\ncrate::sys::f()";
    assert_eq!(find_imported_layers(source, 2), ["build", "cli", "jobs", "sys"].into());
}

#[test]
fn no_layer_imports_a_later_one_and_only_cli_draws() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut violations = Vec::new();
    for entry in walkdir::WalkDir::new(&root).min_depth(2) {
        let file = entry.unwrap().into_path();
        if file.extension().is_none_or(|extension| extension != "rs") {
            continue;
        }
        let path = file.strip_prefix(&root).unwrap();
        let layer = path.iter().next().unwrap().to_str().unwrap();
        let depth = path.iter().count() - usize::from(path.ends_with("mod.rs"));
        let source = fs::read_to_string(&file).unwrap();
        for imported in find_imported_layers(&source, depth) {
            if !is_import_allowed(layer, imported) {
                violations.push(format!("{} imports {imported}", path.display()));
            }
        }
        if layer != "cli"
            && regex!(r"indicatif|\be?print(ln)?!|io::std(out|err)\(").is_match(&source)
        {
            violations.push(format!("{} writes to the terminal", path.display()));
        }
    }
    assert_eq!(violations, [""; 0]);
}

#[test]
fn every_top_level_module_is_a_layer() {
    let modules = regex!(r"mod (\w+);").captures_iter(include_str!("../src/lib.rs"));
    let modules = BTreeSet::from_iter(modules.map(|found| found.extract::<1>().1[0]));
    assert_eq!(modules, LAYERS.into());
}
