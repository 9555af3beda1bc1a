//! Reports changed code that was not compiled or not executed, which passing tests do not verify.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use regex::regex;

use super::change::{Change, ChangedFile};
use super::nearest::find_same_name_modules;
use crate::build::compiled_lines::FileCompilation;
use crate::jobs::session::TestSession;
use crate::model::path_kind::PathKind;
use crate::model::text::format_truncated_list;

/// A test module that opens this file iterates over the entire library without testing it.
pub const SENTINEL_FILE: &str = "Lib/antigravity.py";
/// This test module only imports the library modules that have no tests.
const IMPORT_ONLY_MODULE: &str = "test_sundry";

/// Whether `module` opens library files without testing them.
pub fn imports_entire_library(session: &TestSession, module: &str) -> bool {
    module == IMPORT_ONLY_MODULE
        || session
            .used_files
            .get(module)
            .is_some_and(|used_files| used_files.contains(SENTINEL_FILE))
}

/// The Python files that `makefile` freezes into the interpreter, which then need not open them.
fn list_frozen_sources(makefile: &str) -> BTreeSet<&str> {
    // The first alternative is the rule for a header; the second is the recipe used up to 3.10.
    let rules = regex!(
        r"(?m)(?:^Python/frozen_modules/\S+\.h:|/_freeze_importlib\S* \S+)[\s\\]+(?:\$\(srcdir\)/)?(\S+\.py)\b"
    );
    rules.captures_iter(makefile).map(|rule| rule.extract::<1>().1[0]).collect()
}

/// Adds a note to the run for each changed source file that was not fully exercised. If none was
/// exercised, the run has no verdict.
pub fn report_unexercised_files(
    session: &mut TestSession,
    change: &Change,
    compilations: &BTreeMap<PathBuf, FileCompilation>,
    all_modules: &[String],
) -> Result<()> {
    let is_source = |file: &&ChangedFile| {
        let has_source_extension = regex!(r"\.(py|c|h|cpp|m|S)$").is_match(&file.format_path());
        !file.is_deleted
            && file.kind != PathKind::Docs
            && has_source_extension
            && (file.kind != PathKind::Test || !change.has_code())
    };
    let makefile = fs::read_to_string(session.build.root.join("Makefile"))?;
    let frozen_sources = list_frozen_sources(&makefile);
    let mut notes = Vec::new();
    let mut any_exercised = false;
    let mut all_exercised = true;
    for file in change.files.iter().filter(is_source) {
        let name = file.format_path();
        let compilation = compilations.get(&file.path);
        if let Some(description) = compilation.and_then(FileCompilation::describe_uncompiled) {
            notes.push(format!("{name} {description}"));
        }
        if compilation.is_some_and(|compilation| !compilation.is_compiled()) {
            all_exercised = false;
        } else if let Some(reason) =
            explain_unused(session, file, frozen_sources.contains(&*name), all_modules)
        {
            notes.push(format!("{name} {reason}"));
            all_exercised = false;
        } else if !compilation.is_some_and(|compilation| compilation.is_comment_only) {
            any_exercised = true;
        }
    }
    let conclusion = &mut session.run.conclusion;
    conclusion.warnings.extend(notes.iter().map(|note| format!("not tried: {note}")));
    // A change to the build, to data, to comments or by deletion is exercised by any build and test.
    if !any_exercised && !all_exercised {
        conclusion.incomplete_reasons.push("none of the changed code was exercised".to_owned());
    }
    Ok(())
}

/// Why no test exercised `file`; `None` if one did.
fn explain_unused(
    session: &TestSession,
    file: &ChangedFile,
    is_frozen: bool,
    all_modules: &[String],
) -> Option<String> {
    let build = &session.build;
    let name = file.format_path();
    let has_executed_tests = |module: &String| {
        session.comparisons.get(module).is_some_and(|comparison| {
            comparison.patched.iter_outcomes().any(|(case, outcome)| {
                outcome.is_failure() || (case.is_some() && outcome.was_executed())
            })
        })
    };
    let is_python = name.ends_with(".py");
    if !is_python && !build.is_compiled(&file.path) {
        return Some("was not compiled on this machine".to_owned());
    }
    let mut own_modules = find_same_name_modules(file, all_modules);
    own_modules.retain(|module| session.comparisons.contains_key(module));
    if !own_modules.is_empty() && !own_modules.iter().any(has_executed_tests) {
        let names = format_truncated_list(&own_modules);
        return Some(format!("has tests that were all skipped ({names})"));
    }

    let uses_file = |module: &String| match session.used_files.get(module) {
        _ if is_frozen || name == "setup.py" => true,
        Some(used_files) if is_python => used_files.contains(&name),
        Some(used_files) => used_files
            .iter()
            .any(|path| path.ends_with(".so") || build.root.join(path) == build.python),
        // Without a trace, the file's own test modules are assumed to use it.
        None => own_modules.contains(module) || !is_python,
    };
    let relevant_modules = session.comparisons.keys().filter(|module| {
        own_modules.contains(module)
            || !imports_entire_library(session, module)
            || file.path.starts_with("Tools")
    });
    let is_used = relevant_modules.filter(|module| has_executed_tests(module)).any(uses_file);
    (!is_used).then(|| "was not used by any test that ran".to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frozen_sources_come_from_the_rules_of_the_makefile() {
        let makefile = "Python/frozen_modules/builtins.h: Lib/_pybuiltins.py $(DEPS)\n\
                        Python/frozen_modules/pkg.h: Lib/pkg/__init__.py $(DEPS)\n\
                        other.h: Lib/other.py\n\
                        regen-importlib: Programs/_freeze_importlib\n\
                        \t./Programs/_freeze_importlib zipimport \\\n\t    $(srcdir)/Lib/zipimport.py\n";
        assert_eq!(
            Vec::from_iter(list_frozen_sources(makefile)),
            ["Lib/_pybuiltins.py", "Lib/pkg/__init__.py", "Lib/zipimport.py"]
        );
    }
}
