//! Lists the test modules of a build.

use std::time::Duration;

use anyhow::Result;
use regex::regex;

use super::Target;
use crate::model::test_id::normalize_module_name;
use crate::sys::files;
use crate::sys::process::Task;
use crate::sys::temp_directory::TempDirectory;

/// Returns the modules that regrtest would run with `options`, or `None` if it cannot list them.
/// Newer versions list the submodules of some packages separately.
pub fn list_modules(target: &Target, options: &[&str]) -> Result<Option<Vec<String>>> {
    let cache_file_name = format!("modules{}.json", options.concat());
    let cache_file =
        target.metadata_directory.as_ref().map(|directory| directory.join(cache_file_name));
    if let Some(modules) = cache_file.as_deref().and_then(files::load_json) {
        return Ok(Some(modules));
    }
    let scratch = TempDirectory::create_in_tmp()?;
    let listing =
        Task::new(&target.python, &target.environment.clone().allow_write(scratch.path()))
            .args(["-m", "test", "--list-tests", "--tempdir"])
            .arg(scratch.path())
            .args(options)
            .with_working_directory(scratch.path())
            .with_timeout(Duration::from_secs(60))
            .run_unlogged(|_| {})?;
    let names = listing.output.lines().filter(|line| regex!(r"^test[\w.]+$").is_match(line));
    let modules: Vec<_> = names.map(normalize_module_name).collect();
    if !listing.is_success() || modules.is_empty() {
        return Ok(None);
    }
    if let Some(cache_file) = cache_file {
        files::save_json(&cache_file, &modules)?;
    }
    Ok(Some(modules))
}

/// Whether `target` has a source file for `module`. regrtest can run more modules than it lists.
pub fn has_module(target: &Target, module: &str) -> bool {
    let path = target.root.join("Lib/test").join(module.replace('.', "/"));
    regex!(r"^\w+(\.\w+)*$").is_match(module)
        && (path.with_extension("py").is_file() || path.join("__init__.py").is_file())
}
