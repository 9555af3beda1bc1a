//! Collects the inputs of a build, from which its cache key is computed.

use std::collections::BTreeSet;

use anyhow::Result;

use super::generators::GeneratorPlan;
use super::{Builder, Inputs, Role, probes};
use crate::bail_with_code;
use crate::patch::PatchedTree;
use crate::patch::recipe::Regeneration;
use crate::source::Source;
use crate::sys::process::Task;
use crate::sys::process::environment::Environment;

/// The make target and path of each tracked file that contains bytecode. Any patch may change the
/// bytecode compiler, so these are always regenerated.
const FROZEN_FILES: [(&str, &str); 2] = [
    ("regen-importlib", "Python/importlib.h"),
    ("regen-test-frozenmain", "Programs/test_frozenmain.h"),
];

impl Builder<'_> {
    pub(super) fn collect_inputs(&self, source: &Source, patched: &PatchedTree) -> Result<Inputs> {
        let frozen_steps = FROZEN_FILES
            .map(|(target, file)| Regeneration { target: target.into(), file: file.into() });
        let mut regenerations = Vec::new();
        let mut seen_steps = BTreeSet::new();
        // Recipes' regeneration steps run first, because frozen bytecode may depend on their
        // output.
        for step in patched
            .regenerations
            .iter()
            .filter(|step| !frozen_steps.contains(step))
            .chain(&frozen_steps)
        {
            if seen_steps.insert(step) && self.objects.has_file(patched.tree, &step.file)? {
                regenerations.push(step.clone());
            }
        }
        let is_changed = |file| {
            anyhow::Ok(
                self.objects.find_entry(source.tree, file)?
                    != self.objects.find_entry(patched.tree, file)?,
            )
        };
        let autoconf = (is_changed("configure.ac")? && !is_changed("configure")?)
            .then(read_autoconf_version)
            .transpose()?;
        // Both trees are checked, so that a patched build has probes only if its baseline does.
        let has_probes = self.enables_probes
            && probes::supports_config(&self.config)
            && [source.tree, patched.tree]
                .into_iter()
                .all(|tree| probes::supports_tree(self.objects, tree));
        Ok(Inputs {
            tree: patched.tree.to_string(),
            is_patched: patched.tree != source.tree,
            generator_plan: GeneratorPlan::from_trees(self.objects, source.tree, patched.tree)?,
            config: self.config.clone(),
            role: Role::Interpreter,
            regenerations,
            autoconf,
            probes: has_probes.then(probes::compute_probe_key),
        })
    }
}

fn read_autoconf_version() -> Result<String> {
    let environment = Environment::from_allowlist();
    if environment.find_program("autoconf").is_none() {
        bail_with_code!(
            NoVerdict,
            "the patches change configure.ac but not configure, so the build needs autoconf. Install `autoconf`"
        );
    }
    let stdout =
        Task::new("autoconf", &environment).arg("--version").read_stdout()?.unwrap_or_default();
    Ok(stdout.lines().next().unwrap_or_default().to_owned())
}
