//! Resolves the module names and validates the resources that the user gave for a run.

use std::collections::BTreeSet;

use anyhow::Result;
use git2::Oid;
use regex::regex;

use crate::bail_with_code;
use crate::model::test_id::{is_in_package, normalize_module_name};
use crate::source::objects::Objects;
use crate::suite::{Target, modules};

/// Returns the modules that match `names`, or all if it is empty, less those in `excluded_names`.
/// Modules of all `targets` are included, so that one which the patch removes is detected.
pub fn select_modules(
    targets: &[&Target],
    names: &[String],
    excluded_names: &[String],
) -> Result<Vec<String>> {
    let mut listed_modules = BTreeSet::new();
    for target in targets {
        listed_modules.extend(modules::list_modules(target, &[])?.unwrap_or_default());
    }
    let mut selected_modules = if names.is_empty() {
        listed_modules.clone()
    } else {
        BTreeSet::from_iter(expand_names(names, &listed_modules, targets)?)
    };
    for module in expand_names(excluded_names, &listed_modules, targets)? {
        if !selected_modules.remove(&module)
            && selected_modules.iter().any(|package| is_in_package(&module, package))
        {
            bail_with_code!(
                BadInput,
                "this revision runs {module} only as part of its package; exclude it with -i"
            );
        }
    }
    if selected_modules.is_empty() {
        let cause = if listed_modules.is_empty() {
            "regrtest cannot list its tests"
        } else {
            "every module was excluded"
        };
        bail_with_code!(NoVerdict, "nothing ran: {cause}");
    }
    Ok(selected_modules.into_iter().collect())
}

/// Replaces each package name with its modules in `listed_modules`.
fn expand_names(
    names: &[String],
    listed_modules: &BTreeSet<String>,
    targets: &[&Target],
) -> Result<Vec<String>> {
    let mut expanded_modules = Vec::new();
    for name in names {
        let name = normalize_module_name(name);
        let matches: Vec<_> =
            listed_modules.iter().filter(|module| is_in_package(module, &name)).cloned().collect();
        if !matches.is_empty() {
            expanded_modules.extend(matches);
        } else if targets.iter().any(|target| modules::has_module(target, &name)) {
            expanded_modules.push(name);
        } else {
            let hint = format_hint(&name, listed_modules);
            bail_with_code!(NoVerdict, "nothing ran: there is no test module `{name}`. {hint}");
        }
    }
    Ok(expanded_modules)
}

fn format_hint(unknown_name: &str, listed_modules: &BTreeSet<String>) -> String {
    let prefixed_name = format!("test_{unknown_name}");
    let is_similar =
        |module: &&String| is_in_package(unknown_name, module) || **module == prefixed_name;
    match listed_modules.iter().find(is_similar) {
        Some(module) if is_in_package(unknown_name, module) => format!(
            "For a class or a case, use `{module} -m {}`",
            unknown_name.rsplit('.').next().unwrap_or(unknown_name)
        ),
        Some(module) => format!("Did you mean {module}?"),
        None => "Modules are named as in Lib/test, like test_os".to_owned(),
    }
}

/// Fails if regrtest in `tree` does not define one of `resources`. Otherwise a misspelled
/// resource would fail every module identically on the baseline and patched builds.
pub fn check_resources(objects: &Objects, tree: Oid, resources: &[String]) -> Result<()> {
    if resources.is_empty() {
        return Ok(());
    }
    let mut source = String::new();
    for file in ["cmdline.py", "utils.py"] {
        let content = objects.read_file(tree, format!("Lib/test/libregrtest/{file}"))?;
        source += &String::from_utf8_lossy(&content.unwrap_or_default());
    }
    let definitions =
        regex!(r"(?m)^(?:ALL_RESOURCES|RESOURCE_NAMES) = [^(]*\(([^)]*)\)").captures_iter(&source);
    let mut valid_names = vec!["all", "none"];
    for tuple in definitions.filter_map(|definition| definition.get(1)) {
        valid_names.extend(regex!(r"\w+").find_iter(tuple.as_str()).map(|name| name.as_str()));
    }
    for resource in resources {
        let name = resource.trim().trim_start_matches('-').to_lowercase();
        if !valid_names.contains(&name.as_str()) {
            bail_with_code!(
                BadInput,
                "this revision has no resource `{resource}`; it has {}",
                valid_names.join(", ")
            );
        }
    }
    Ok(())
}
