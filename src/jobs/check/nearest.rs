//! Selects the test modules that are most closely related to the change.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use anyhow::Result;
use regex::{Regex, regex};

use super::change::{Change, ChangedFile};
use crate::build::workspace::list_files;
use crate::model::path_kind::{PathKind, derive_test_module_name};
use crate::model::test_id::{is_in_package, normalize_module_name};

/// Nearly every test imports `os`. Importers beyond this count run with the rest of the suite.
const MAX_IMPORTER_COUNT: usize = 12;
/// Limits the size of the pattern that finds import statements.
const MAX_IMPORT_NAME_COUNT: usize = 200;

/// The items of `modules` that are named after `file`, or that contain it.
pub fn find_same_name_modules(file: &ChangedFile, modules: &[String]) -> Vec<String> {
    let candidate_names = if file.path.starts_with("Lib/test") {
        let module = normalize_module_name(&file.format_path());
        vec![module.trim_end_matches(".__init__").to_owned()]
    } else if let Some(name) = derive_test_module_name(&file.path) {
        // `Lib/http/cookies.py` has test_http_cookies, and `Lib/urllib/parse.py` has test_urllib.
        let import_name = get_import_name(file).unwrap_or_default();
        vec![format!("test_{}", import_name.replace('.', "_")), name]
    } else {
        Vec::new()
    };
    let find_modules = |name: &String| {
        let is_related =
            |module: &&String| is_in_package(module, name) || is_in_package(name, module);
        Vec::from_iter(modules.iter().filter(is_related).cloned())
    };
    candidate_names.iter().map(find_modules).find(|matches| !matches.is_empty()).unwrap_or_default()
}

/// The name by which Python code imports `file`.
fn get_import_name(file: &ChangedFile) -> Option<String> {
    let path = file.format_path();
    match file.kind {
        PathKind::Library | PathKind::Test => {
            let stem = path.strip_prefix("Lib/")?.strip_suffix(".py")?;
            Some(stem.trim_end_matches("/__init__").replace('/', "."))
        }
        PathKind::C => Some(
            regex!(r"^Modules/(?:clinic/)?(\w+?)(?:module)?[./]").captures(&path)?[1].to_owned(),
        ),
        _ => None,
    }
}

/// A regular expression for the statements and `test.support` calls that import `import_name`.
fn format_import_pattern(import_name: &str) -> String {
    let mut pattern = format!(
        r#"(import (.*, )?|from |import_(fresh_)?module\(['"]){}\b"#,
        regex::escape(import_name)
    );
    if let Some((package, submodule)) = import_name.rsplit_once('.') {
        pattern +=
            &format!(r"|from {} import .*\b{}\b", regex::escape(package), regex::escape(submodule));
    }
    pattern
}

/// The items of `modules`, other than `excluded`, that import a changed file directly. Those with
/// the most imports come first. `root` is the top directory of the patched sources.
pub fn find_importers(
    change: &Change,
    root: &Path,
    modules: &[String],
    excluded: &BTreeSet<String>,
) -> Result<Vec<String>> {
    let import_names = change.files.iter().filter_map(get_import_name).take(MAX_IMPORT_NAME_COUNT);
    let patterns: Vec<_> = import_names.map(|name| format_import_pattern(&name)).collect();
    if patterns.is_empty() {
        return Ok(Vec::new());
    }
    let import_pattern = Regex::new(&patterns.join("|"))?;
    let mut import_counts = BTreeMap::<&String, usize>::new();
    for path in list_files(root, &root.join("Lib/test"))
        .filter(|path| path.extension().is_some_and(|extension| extension == "py"))
    {
        let name = normalize_module_name(&path.to_string_lossy());
        if let Some(module) = modules
            .iter()
            .find(|module| is_in_package(&name, module) && !excluded.contains(*module))
        {
            let content = fs::read(root.join(&path))?;
            *import_counts.entry(module).or_default() +=
                import_pattern.find_iter(&String::from_utf8_lossy(&content)).count();
        }
    }
    let mut importers: Vec<_> = import_counts.into_iter().filter(|(_, count)| *count > 0).collect();
    importers.sort_by_key(|(_, count)| Reverse(*count));
    Ok(importers.into_iter().take(MAX_IMPORTER_COUNT).map(|(module, _)| module.clone()).collect())
}
