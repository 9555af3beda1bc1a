//! Finds the Python functions that can observe the changes to a source file.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use regex::regex;
use serde::Deserialize;

use super::Impact;
use crate::model::probe::compute_python_slot;
use crate::suite::Target;
use crate::sys::process::Task;
use crate::sys::temp_directory::TempDirectory;

const IMPORT_TIMEOUT: Duration = Duration::from_secs(30);
/// The `first_line` of module-level code.
pub const MODULE_LINE: u32 = 0;
/// These test modules enumerate or document the names of other modules.
const REFLECTIVE_TESTS: [&str; 5] = ["__all__", "pydoc", "inspect", "rlcompleter", "pyclbr"];

/// The output of compare_python.py.
#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum PythonComparison {
    Attributed {
        /// The file and first line of each function in the old tree, and the change that it sees.
        observers: Vec<(PathBuf, u32, String)>,
        /// Whether anything but the bodies of functions changed.
        has_changed_names: bool,
    },
    Unattributable(String),
}

/// `path` differs between `old_root` and `target`. `reference` is a build without patches, whose
/// interpreter can be trusted to parse both versions.
pub fn compute_impact(
    reference: &Target,
    old_root: &Path,
    target: &Target,
    path: &Path,
) -> Result<Impact> {
    let environment = reference.environment.clone().allow_read([old_root, &target.root]);
    let output = Task::new(&reference.python, &environment)
        .args(["-I", "-S", "-c", include_str!("compare_python.py")])
        .args([old_root, &target.root, path])
        .read_stdout()?;
    let comparison = serde_json::from_str(&output.unwrap_or_default());
    let (observers, has_changed_names) =
        match comparison.ok().context("code that cannot be compared")? {
            PythonComparison::Attributed { observers, has_changed_names } => {
                (observers, has_changed_names)
            }
            PythonComparison::Unattributable(change) => bail!(change),
        };
    let mut impact = Impact::default();
    for (file, first_line, change) in observers {
        for slot in list_slots(&file, first_line) {
            impact.changes_by_slot.insert(slot, format!("{change} in {}", path.display()));
        }
    }
    if has_changed_names {
        let module = get_module_name(path).context("a name")?;
        ensure!(has_same_imports(old_root, target, &module)?, "what importing the module does");
        let own_names = module.split('.').map(|name| name.trim_start_matches('_'));
        let fragments = own_names.filter(|name| *name != "test").chain(REFLECTIVE_TESTS);
        let change = format!("a name in {}", path.display());
        impact.changes_by_test_name.extend(fragments.map(|name| (name.to_owned(), change.clone())));
    }
    Ok(impact)
}

/// Lists the slots of the function at `first_line` of `file`, as loaded from there and as frozen.
pub fn list_slots(file: &Path, first_line: u32) -> Vec<u32> {
    let file_name = file.file_name().unwrap_or_default().to_string_lossy().into_owned();
    let frozen_name = get_module_name(file).map(|module| format!("<frozen {module}>"));
    let names = [file_name].into_iter().chain(frozen_name);
    names.map(|name| compute_python_slot(&name, first_line)).collect()
}

/// Returns `http.client` for `Lib/http/client.py`, and `None` outside the library.
fn get_module_name(path: &Path) -> Option<String> {
    let name = path.to_str()?.strip_prefix("Lib/")?.strip_suffix(".py")?;
    Some(name.trim_end_matches("/__init__").replace('/', "."))
}

/// Whether importing `module` succeeds in both builds, prints the same, and loads the same modules.
fn has_same_imports(old_root: &Path, target: &Target, module: &str) -> Result<bool> {
    // Importing these starts a program.
    if regex!(r"__main__|^(antigravity|idlelib\.idle|turtledemo)").is_match(module) {
        return Ok(false);
    }
    let directory = TempDirectory::create_in_tmp()?;
    let environment = target.environment.clone().allow_read([old_root]);
    let script = "import sys; __import__(sys.argv[1]); print(sorted(sys.modules))";
    let import_module = |root: &Path| {
        let python = root.join(target.python.strip_prefix(&target.root)?);
        let output = Task::new(python, &environment)
            .args(["-I", "-S", "-B", "-W", "error", "-c", script, module])
            .with_timeout(IMPORT_TIMEOUT)
            .run_logged(&directory.path().join("import.log"), |_| {})?;
        anyhow::Ok(output.is_success().then_some(output.output))
    };
    let old_output = import_module(old_root)?;
    Ok(old_output.is_some() && old_output == import_module(&target.root)?)
}

#[cfg(test)]
mod tests;
