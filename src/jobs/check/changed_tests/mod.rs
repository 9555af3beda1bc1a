//! Finds the test cases that a change adds or edits, and reports those that did not run.

mod outline;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use anyhow::Result;
use regex::regex;

use self::outline::{Function, Outline};
use super::change::Change;
use super::nearest::find_same_name_modules;
use crate::jobs::session::TestSession;
use crate::model::finding::Comparison;
use crate::model::outcome::Outcome;
use crate::model::path_kind::PathKind;
use crate::model::test_id::get_case_id;
use crate::source::objects::Objects;

/// A changed Python file of the test suite.
pub struct TestFile {
    /// Its dotted name, as case ids start with it.
    module: String,
    /// The regrtest modules that are named after it or contain it.
    pub owners: Vec<String>,
    old: Outline,
    new: Outline,
}

/// `all_modules` are the regrtest modules of either side.
pub fn load_test_files(
    objects: &Objects,
    change: &Change,
    all_modules: &[String],
) -> Result<Vec<TestFile>> {
    let mut files = Vec::new();
    for file in change.filter_by_kind(PathKind::Test) {
        let path = file.format_path();
        let Some(module) = path.strip_prefix("Lib/").and_then(|path| path.strip_suffix(".py"))
        else {
            continue;
        };
        // Data directories hold sample tests that are inputs to other tests.
        let Some(text) = file.text.as_ref().filter(|_| !path.contains("data/")) else { continue };
        let old_content = objects.read_file(change.base, &file.path)?.unwrap_or_default();
        files.push(TestFile {
            module: module.trim_end_matches("/__init__").replace('/', "."),
            owners: find_same_name_modules(file, all_modules),
            old: Outline::parse(&String::from_utf8_lossy(&old_content)),
            new: Outline::parse(text),
        });
    }
    Ok(files)
}

/// A case of the patched side, with its id split as `module.class.method`.
struct Case<'a> {
    name: &'a str,
    module: &'a str,
    class: &'a str,
    method: &'a str,
    outcome: &'a Outcome,
    /// Whether the base listed its cases, and this is not among them.
    is_new: bool,
}

fn list_cases(comparisons: &BTreeMap<String, Comparison>) -> Vec<Case<'_>> {
    let mut cases = Vec::new();
    for comparison in comparisons.values() {
        let base = comparison.base.as_ref().filter(|base| !base.cases.is_empty());
        for (name, outcome) in &comparison.patched.cases {
            let mut parts = get_case_id(name).rsplitn(3, '.');
            let method = parts.next().unwrap_or_default();
            let class = parts.next().unwrap_or_default();
            let module = parts.next().unwrap_or_default();
            let is_new = base.is_some_and(|base| !base.cases.contains_key(name));
            cases.push(Case { name, module, class, method, outcome, is_new });
        }
    }
    cases
}

impl TestFile {
    /// The new and edited functions that are tests, or that look like tests and have no caller.
    fn list_changed_tests(&self) -> impl Iterator<Item = &Function> {
        self.new.functions.iter().filter(|function| {
            let is_same = |old: &Function| old.class == function.class && old.code == function.code;
            !self.old.functions.iter().any(is_same)
                && (function.name.starts_with("test") || self.is_misnamed_test(function))
                && function.name != "test_main"
        })
    }

    /// Whether regrtest ignores this file, unless a test module imports or executes it.
    fn is_support_module(&self) -> bool {
        !regex!(r"\.test_\w+$").is_match(&self.module)
    }

    /// Whether another test may run this file in a subprocess, where its cases are not observed.
    fn is_existing_script(&self) -> bool {
        self.is_support_module() && self.old.is_referenced("__main__")
    }

    fn is_misnamed_test(&self, function: &Function) -> bool {
        // Other files call the helpers of a support module, and may call those that already exist.
        !self.is_support_module()
            && !self.old.functions.iter().any(|old| old.name == function.name)
            && !regex!(r"(?i)^(_|(async)?(setUp|tearDown)|assert)").is_match(&function.name)
            && function.code.contains(&format!("def {}(self):", function.name))
            && function.code.contains("self.assert")
            && !self.new.is_referenced(&function.name)
    }

    pub fn list_changed_test_names(&self) -> impl Iterator<Item = &str> {
        self.list_changed_tests().map(|function| function.name.as_str())
    }

    /// Some packages load their tests under a shorter name than the importable one.
    fn has_module_name(&self, module: &str) -> bool {
        self.module
            .strip_suffix(module)
            .is_some_and(|prefix| prefix.is_empty() || prefix.ends_with('.'))
    }

    /// The cases of `class` and of its subclasses; with `method`, those that run that method.
    fn find_cases<'a>(
        &self,
        class: &str,
        method: Option<&str>,
        cases: &'a [Case<'a>],
        read_module: &dyn Fn(&str) -> String,
    ) -> Vec<&'a Case<'a>> {
        let mut class_names = BTreeSet::from([class.to_owned()]);
        class_names.extend(self.new.find_subclasses(&class_names, false, method));
        // `Frozen_X`, `X_Fast` and `WithThreadsX` are created at run time from `X` or `_X`.
        let is_generated_from_class = |generated: &str| {
            class_names.iter().any(|name| generated.contains(name.trim_start_matches('_')))
        };
        let mut importers = BTreeMap::new();
        let mut matches = Vec::new();
        let mut generated = Vec::new();
        for case in cases.iter().filter(|case| method.is_none_or(|method| case.method == method)) {
            let is_match = if !self.has_module_name(case.module) {
                if method.is_none() {
                    continue;
                }
                let importer = importers
                    .entry(case.module)
                    .or_insert_with(|| Outline::parse(&read_module(case.module)));
                if importer.find_class(case.class).is_some() {
                    importer.find_subclasses(&class_names, true, method).contains(case.class)
                } else {
                    self.is_support_module() && is_generated_from_class(case.class)
                }
            } else if self.new.find_class(case.class).is_some() {
                class_names.contains(case.class)
            } else {
                generated.push(case);
                is_generated_from_class(case.class)
            };
            if is_match {
                matches.push(case);
            }
        }
        if matches.is_empty() && method.is_some() { generated } else { matches }
    }

    /// Why no case of this file was collected, if that has a cause outside the test's definition.
    fn explain_missing_cases(
        &self,
        comparisons: &BTreeMap<String, Comparison>,
        cases: &[Case],
    ) -> Option<String> {
        if cases.iter().any(|case| self.has_module_name(case.module)) {
            return None;
        }
        // unittest's discovery represents a skipped submodule by one case.
        let placeholder = format!("unittest.loader.ModuleSkipped.{}", self.module);
        if let Some(case) = cases.iter().find(|case| case.name == placeholder) {
            return describe_omission(case.outcome);
        }
        let owner = self.owners.first()?;
        match comparisons.get(owner).map(|comparison| &comparison.patched.module) {
            None => Some(format!("not run ({owner} is not selected)")),
            Some(Outcome::Failed(_)) => Some(format!("not run ({owner} failed to load)")),
            Some(outcome) => describe_omission(outcome),
        }
    }
}

/// Why all or part of a test with `outcome` did not run.
fn describe_omission(outcome: &Outcome) -> Option<String> {
    match outcome {
        Outcome::Skipped { reason, subtests: 0 } => Some(format!("skipped ({reason})")),
        Outcome::Skipped { reason, .. } => Some(format!("with skipped subtests ({reason})")),
        Outcome::Excluded => Some("not run (the known list forbids it)".to_owned()),
        _ if outcome.was_executed() => None,
        _ => Some("not run".to_owned()),
    }
}

#[derive(Debug, Default)]
struct TestExecution {
    /// The names of the new or changed tests that did not run, by reason.
    omitted: BTreeMap<String, BTreeSet<String>>,
    /// Whether the change has new or changed tests, and none of them ran.
    none_ran: bool,
}

/// `read_module` returns the patched source of a module, given its dotted name.
fn summarize_execution(
    files: &[TestFile],
    comparisons: &BTreeMap<String, Comparison>,
    read_module: &dyn Fn(&str) -> String,
) -> TestExecution {
    let cases = list_cases(comparisons);
    let mut changed_cases = Vec::new();
    let mut cases_with_changed_setup = Vec::new();
    let mut execution = TestExecution::default();
    for file in files {
        let missing_reason = file.explain_missing_cases(comparisons, &cases);
        for function in file.list_changed_tests() {
            let name = [Some(&file.module), function.class.as_ref(), Some(&function.name)];
            let name = Vec::from_iter(name.into_iter().flatten().map(String::as_str)).join(".");
            let matches = match &function.class {
                _ if function.is_unreachable => Vec::new(),
                Some(class) => file.find_cases(class, Some(&function.name), &cases, read_module),
                // The doctest of a module-level function.
                None => cases.iter().filter(|case| case.name == name).collect(),
            };
            let is_helper = file.new.is_referenced(&function.name) && missing_reason.is_none();
            if matches.is_empty() && !is_helper && !file.is_existing_script() {
                let reason = missing_reason.as_deref().unwrap_or(if file.is_support_module() {
                    "not collected by any module that ran"
                } else {
                    "never collected by regrtest"
                });
                execution.omitted.entry(reason.to_owned()).or_default().insert(name);
            }
            changed_cases.extend(matches);
        }
        for class in &file.new.classes {
            let find_class_cases = || file.find_cases(&class.name, None, &cases, read_module);
            match file.old.find_class(&class.name) {
                None => changed_cases.extend(find_class_cases()),
                Some(old) if old.setup_code != class.setup_code => {
                    cases_with_changed_setup.extend(find_class_cases())
                }
                Some(_) => {}
            }
        }
        changed_cases
            .extend(cases.iter().filter(|case| case.is_new && file.has_module_name(case.module)));
    }
    // An old case that ran with an edited `setUp` does not compensate for a new one that did not.
    let has_changed_tests = !changed_cases.is_empty() || !execution.omitted.is_empty();
    let deciding_cases = if has_changed_tests { &changed_cases } else { &cases_with_changed_setup };
    let any_ran = deciding_cases.iter().any(|case| case.outcome.was_executed());
    for case in changed_cases.iter().chain(&cases_with_changed_setup) {
        if let Some(reason) = describe_omission(case.outcome) {
            execution.omitted.entry(reason).or_default().insert(case.name.to_owned());
        }
    }
    execution.none_ran = !any_ran && !execution.omitted.is_empty();
    execution
}

/// Names each new or changed test that did not run. If none ran, the run has no verdict.
pub fn report_omitted_tests(session: &mut TestSession, test_files: &[TestFile]) {
    let read_module = |module: &str| {
        let path = session.build.root.join("Lib").join(module.replace('.', "/"));
        let content =
            fs::read(path.with_extension("py")).or_else(|_| fs::read(path.join("__init__.py")));
        String::from_utf8_lossy(&content.unwrap_or_default()).into_owned()
    };
    let execution = summarize_execution(test_files, &session.comparisons, &read_module);
    let conclusion = &mut session.run.conclusion;
    for (reason, names) in execution.omitted {
        let names = Vec::from_iter(names).join(", ");
        conclusion.warnings.push(format!("new or changed tests {reason}: {names}"));
    }
    if execution.none_ran {
        conclusion
            .incomplete_reasons
            .push("none of the change's new or changed tests ran".to_owned());
    }
}
