//! Decides which of CPython's source generators read something that the patches change.

use std::path::{Path, PathBuf};

use anyhow::Result;
use git2::Oid;
use regex::Regex;
use serde::{Deserialize, Serialize};

use crate::source::objects::Objects;
use regex::regex;

const CLINIC: &str = "clinic";
const GLOBAL_OBJECTS: &str = "regen-global-objects";

/// Each make target, with a pattern that matches its inputs and its implementation on any branch. A
/// generator is listed after those whose output it reads.
const GENERATORS: [(&str, &str); 17] = [
    ("regen-token", r"Grammar/Tokens|Tools/[a-z]+/generate_token\.py"),
    ("regen-grammar", r"Grammar/(Grammar|Tokens)|Parser/pgen/.*\.py|Parser/pgen(main)?\.c"),
    ("regen-symbol", r"Grammar/Grammar|Parser/pgen/.*\.py|Tools/[a-z]+/generate_symbol_py\.py"),
    ("regen-pegen-metaparser", r"Tools/peg_generator/pegen/.*\.(py|gram)"),
    ("regen-pegen", r"Grammar/(python\.gram|Tokens)|Tools/peg_generator/pegen/.*\.(py|gram)"),
    (
        "regen-keyword",
        r"Grammar/(python\.gram|Grammar|Tokens)|(Parser/pgen|Tools/peg_generator/pegen)/.*\.py",
    ),
    ("regen-ast", r"Parser/(Python\.asdl|asdl\.py|asdl_c\.py)"),
    ("regen-opcode", r"Lib/opcode\.py|Tools/[a-z]+/generate_opcode_h\.py"),
    ("regen-opcode-targets", r"Lib/opcode\.py|Python/makeopcodetargets\.py"),
    (
        "regen-cases",
        r"Python/bytecodes\.c|Modules/_testinternalcapi/[a-z_]*bytecodes\.c|Tools/cases_generator/.*\.py",
    ),
    ("regen-optimizer-cases", r"Python/optimizer_bytecodes\.c"),
    ("regen-typeslots", r"Include/typeslots\.h|Objects/typeslots\.py"),
    ("regen-slots", r"Python/slots\.toml|Tools/[a-z]+/generate_slots\.py"),
    ("regen-sre", r"Lib/re/_constants\.py|Tools/[a-z]+/generate_sre_constants\.py"),
    (CLINIC, r"Tools/clinic/.*\.py"),
    (GLOBAL_OBJECTS, r"Tools/[a-z]+/generate_global_objects\.py"),
    ("regen-frozen", r"Tools/[a-z]+/freeze_modules\.py"),
];

/// One run of a generator.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Generator {
    MakeTarget(String),
    /// Argument Clinic on these files alone, which is faster than `make clinic`.
    ClinicFiles(Vec<PathBuf>),
}

impl Generator {
    /// The make target with which a user gets the same result.
    pub fn get_make_target(&self) -> &str {
        match self {
            Self::MakeTarget(target) => target,
            Self::ClinicFiles(_) => CLINIC,
        }
    }
}

/// The generators to run before a patched tree is compiled.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GeneratorPlan {
    /// The unpatched tree. Changes that the generators also make in this tree are not caused by the
    /// patches.
    pub base_tree: String,
    pub generators: Vec<Generator>,
}

impl GeneratorPlan {
    /// Returns `None` if no generator's input differs between `base_tree` and `tree`.
    pub fn from_trees(objects: &Objects, base_tree: Oid, tree: Oid) -> Result<Option<Self>> {
        let read_text = |tree, path: &PathBuf| {
            let content = objects.read_file(tree, path)?.unwrap_or_default();
            anyhow::Ok(String::from_utf8_lossy(&content).into_owned())
        };
        let changes = objects.compute_changes(Some(base_tree), tree)?;
        if changes.is_empty() {
            return Ok(None);
        }
        let mut clinic_files = Vec::new();
        for (path, entry) in &changes {
            // The C files under Lib are test data, which test_clinic checks itself.
            if entry.is_some()
                && !path.starts_with("Lib")
                && regex!(r"\.(c|cpp|h)$").is_match(&path.to_string_lossy())
                && has_new_clinic_input(&read_text(base_tree, path)?, &read_text(tree, path)?)
            {
                clinic_files.push(path.clone());
            }
        }
        let changed_paths: Vec<_> = changes.keys().map(|path| path.to_string_lossy()).collect();
        let makefile = read_text(tree, &"Makefile.pre.in".into())?;
        let generators = select_generators(&changed_paths.join("\n"), clinic_files, &makefile)?;
        if generators.is_empty() {
            return Ok(None);
        }
        Ok(Some(Self { base_tree: base_tree.to_string(), generators }))
    }
}

/// Whether `path` is C that is never compiled itself: `make regen-cases` turns it into headers.
pub fn is_bytecode_definition(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().ends_with(b"bytecodes.c"))
}

pub fn has_make_target(makefile: &str, target: &str) -> bool {
    makefile.contains(&format!("\n{target}:"))
}

/// `changed_paths` has one path on each line.
fn select_generators(
    changed_paths: &str,
    clinic_files: Vec<PathBuf>,
    makefile: &str,
) -> Result<Vec<Generator>> {
    let mut generators: Vec<Generator> = Vec::new();
    for (target, input_pattern) in GENERATORS {
        let has_changed_input =
            Regex::new(&format!("(?m)^(?:{input_pattern})$"))?.is_match(changed_paths);
        let is_selected = match target {
            // From 3.12, Clinic's output names the identifiers that this target defines.
            GLOBAL_OBJECTS if regex!(r"\nregen-global-objects:.*clinic").is_match(makefile) => {
                has_changed_input
                    || generators.iter().any(|generator| generator.get_make_target() == CLINIC)
            }
            // From 3.13, this target reads bytecodes.c instead, as a part of regen-cases.
            "regen-opcode-targets" => has_changed_input && makefile.contains("makeopcodetargets"),
            _ => has_changed_input,
        };
        if is_selected && has_make_target(makefile, target) {
            generators.push(Generator::MakeTarget(target.to_owned()));
        } else if target == CLINIC && !clinic_files.is_empty() {
            generators.push(Generator::ClinicFiles(clinic_files.clone()));
        }
    }
    Ok(generators)
}

fn has_new_clinic_input(old_text: &str, new_text: &str) -> bool {
    let block = regex!(r"(?ms)^/\*\[(?:clinic|python) input\].*?(?:start generated code\]\*/|\z)");
    let old_blocks = block.find_iter(old_text).map(|block_match| block_match.as_str());
    let new_blocks: Vec<_> =
        block.find_iter(new_text).map(|block_match| block_match.as_str()).collect();
    !new_blocks.is_empty() && !old_blocks.eq(new_blocks)
}

#[cfg(test)]
mod tests {
    use super::*;

    const OLD_MAKEFILE: &str = "\nclinic:\nregen-token:\nregen-grammar:\nregen-pegen:\n\
        regen-keyword:\nregen-ast:\nregen-opcode:\nregen-opcode-targets:\n\tmakeopcodetargets.py\n";
    const NEW_MAKEFILE: &str = "\nclinic:\nregen-token:\nregen-pegen:\nregen-keyword:\n\
        regen-cases:\nregen-opcode-targets:\nregen-optimizer-cases:\nregen-global-objects: clinic\n";

    fn select_targets(changed_path: &str, clinic_files: &[&str], makefile: &str) -> String {
        let clinic_files = clinic_files.iter().map(PathBuf::from).collect();
        let generators = select_generators(changed_path, clinic_files, makefile).unwrap();
        Vec::from_iter(generators.iter().map(Generator::get_make_target)).join(" ")
    }

    #[test]
    fn a_changed_input_selects_the_targets_that_the_revision_has() {
        for (path, makefile, expected) in [
            ("Grammar/python.gram", OLD_MAKEFILE, "regen-pegen regen-keyword"),
            ("Grammar/Tokens", OLD_MAKEFILE, "regen-token regen-grammar regen-pegen regen-keyword"),
            ("Grammar/Tokens", NEW_MAKEFILE, "regen-token regen-pegen regen-keyword"),
            ("Parser/asdl_c.py", OLD_MAKEFILE, "regen-ast"),
            ("Lib/opcode.py", OLD_MAKEFILE, "regen-opcode regen-opcode-targets"),
            ("Lib/opcode.py", NEW_MAKEFILE, ""),
            ("Python/bytecodes.c", NEW_MAKEFILE, "regen-cases"),
            ("Python/optimizer_bytecodes.c", NEW_MAKEFILE, "regen-optimizer-cases"),
            ("Tools/cases_generator/stack.py", NEW_MAKEFILE, "regen-cases"),
            ("Tools/cases_generator/README.md", NEW_MAKEFILE, ""),
            ("Tools/clinic/libclinic/app.py", NEW_MAKEFILE, "clinic regen-global-objects"),
            ("Python/compile.c", NEW_MAKEFILE, ""),
        ] {
            assert_eq!(select_targets(path, &[], makefile), expected, "{path}");
        }
    }

    #[test]
    fn clinic_input_selects_the_global_objects_where_its_output_uses_them() {
        assert_eq!(select_targets("a.c", &["a.c"], OLD_MAKEFILE), "clinic");
        assert_eq!(select_targets("a.c", &["a.c"], NEW_MAKEFILE), "clinic regen-global-objects");
    }

    #[test]
    fn only_an_edit_inside_an_input_block_is_new_clinic_input() {
        let text = "/*[clinic input]\nm.f\n  x: int = 1\n[clinic start generated code]*/\nbody\n";
        assert!(has_new_clinic_input(text, &text.replace("= 1", "= 2")));
        assert!(has_new_clinic_input(text, &text.repeat(2)));
        assert!(has_new_clinic_input("", text));
        assert!(!has_new_clinic_input(text, &text.replace("body", "other body")));
        assert!(!has_new_clinic_input(text, "body\n"));
    }
}
