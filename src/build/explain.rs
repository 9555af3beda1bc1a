//! Explains a build cache miss.

use anyhow::Result;

use super::{Build, Builder, Inputs, Record};
use crate::model::text::format_truncated_list;
use crate::patch::PatchedTree;
use crate::source::Source;
use crate::store::key::compute_key;

impl Builder<'_> {
    /// Describes how the requested build differs from the most similar cached one. Returns an empty
    /// list on a cache hit.
    pub fn explain_cache_miss(
        &self,
        source: &Source,
        patched: &PatchedTree,
    ) -> Result<Vec<String>> {
        let requested = self.collect_inputs(source, patched)?;
        if let Ok(build) = Build::open(self.store.open_build_entry(&compute_key(&requested))?) {
            if build.cache_entry.is_intact() {
                return Ok(Vec::new());
            }
            return Ok(vec!["its files have been altered since it was built".to_owned()]);
        }
        let mut explanations = Vec::new();
        for summary in self.store.list_builds().into_iter().rev() {
            let record = self.store.open_build_entry(&summary.key)?.load_record::<Record>().filter(
                |record| {
                    record.version == source.version.to_string()
                        && record.inputs.role == requested.role
                },
            );
            if let Some(record) = record {
                explanations.push(self.describe_differences(&record.inputs, &requested));
            }
        }
        let explanations = explanations.into_iter().filter(|reasons| !reasons.is_empty());
        let describe_absence =
            || vec![format!("the store has no such build of {}", source.version)];
        Ok(explanations
            .min_by_key(|reasons| (reasons.len(), reasons.concat().len()))
            .unwrap_or_else(describe_absence))
    }

    fn describe_differences(&self, stored: &Inputs, requested: &Inputs) -> Vec<String> {
        let old = &stored.config;
        let new = &requested.config;
        let mut reasons = Vec::new();
        if old.get_arguments() != new.get_arguments() {
            let old = old.get_arguments().join(" ");
            let new = new.get_arguments().join(" ");
            reasons.push(format!("it is configured with `{new}`, not `{old}`"));
        }
        let changed_components = new
            .machine
            .iter()
            .filter(|(name, fingerprint)| old.machine.get(*name) != Some(fingerprint));
        reasons
            .extend(changed_components.map(|(name, _)| format!("changed on this machine: {name}")));
        if (&stored.autoconf, &stored.regenerations)
            != (&requested.autoconf, &requested.regenerations)
        {
            reasons.push("it regenerates other files, or with another autoconf".to_owned());
        }
        if stored.probes != requested.probes {
            reasons.push("it differs in the probes that record functions".to_owned());
        }
        if stored.tree == requested.tree
            && (stored.is_patched != requested.is_patched
                || stored.generator_plan != requested.generator_plan)
        {
            reasons.push("the same sources were built from another base revision".to_owned());
        }
        if stored.tree != requested.tree {
            let read_changes = || {
                self.objects.compute_changes(Some(stored.tree.parse()?), requested.tree.parse()?)
            };
            let changes = read_changes().unwrap_or_default();
            let names: Vec<_> = changes.keys().map(|path| path.to_string_lossy()).collect();
            reasons.push(format!("its sources differ: {}", format_truncated_list(&names)));
        }
        reasons
    }
}
