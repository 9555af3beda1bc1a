//! The sequence of source trees that a bisection searches.

use std::path::Path;

use anyhow::Result;

use super::causes::PatchSet;
use super::fast_path::FastPath;
use crate::build::stale::{Effect, get_path_effect};
use crate::jobs::session::PatchedRevision;
use crate::model::patch_status::PatchState;
use crate::model::path_kind::derive_test_module_name;
use crate::model::target::Profile;
use crate::patch::PatchedTree;
use crate::source::Source;

/// A sequence of points, from the good endpoint to the bad one. Each step is a patch or a commit.
pub struct SearchRange<'a> {
    /// The name of the step that leads to each point. The first is the name of the good endpoint.
    pub names: Vec<String>,
    /// For each step, the relative likelihood that it is the culprit.
    pub prior_weights: Vec<f64>,
    /// Returns the sources of a point, or `None` if the patches do not apply there.
    pub load_sources: Box<LoadSources<'a>>,
    pub fast_path: Option<(Source, FastPath)>,
    /// For a stack: applies only the given patches. Returns `None` if one of them does not apply.
    pub apply_subset: Option<Box<ApplySubset<'a>>>,
}

type ApplySubset<'a> = dyn Fn(&PatchSet) -> Option<(Source, PatchedTree)> + 'a;
type LoadSources<'a> = dyn Fn(usize) -> Result<Option<(Source, PatchedTree)>> + 'a;

impl<'a> SearchRange<'a> {
    /// Point `n` has the first `n` patches of the stack applied, ignoring those that change nothing.
    pub fn from_stack(revision: &'a PatchedRevision, modules: &[String]) -> Result<Self> {
        let objects = revision.objects;
        let mut prefixes = vec![PatchedTree::from_base_tree(revision.source.tree)];
        let mut names = vec![revision.rev.clone()];
        let mut weights = Vec::new();
        let mut effective_patches = Vec::new();
        for (index, patch) in revision.patches.iter().enumerate() {
            let before = &prefixes[prefixes.len() - 1];
            let mut after = before.clone();
            after.apply_patch(objects, &revision.patches, index)?;
            let changes = objects.compute_changes(Some(before.tree), after.tree)?;
            if !changes.is_empty() {
                let file_weights = changes.keys().map(|path| estimate_weight(path, modules));
                weights.push(file_weights.fold(0.0, f64::max));
                names.push(patch.name().to_owned());
                prefixes.push(after);
                effective_patches.push(patch);
            }
        }
        // With PGO every build is long, so the fast path saves nothing.
        let fast_search = match revision.builder.config.profile {
            Profile::Optimized => None,
            _ => FastPath::from_prefixes(objects, &prefixes)?,
        };
        let load_prefix = Box::new(move |point: usize| {
            Ok(Some((revision.source.clone(), prefixes[point].clone())))
        });
        let apply_subset = Box::new(move |subset: &PatchSet| {
            let mut patched = PatchedTree::from_base_tree(revision.source.tree);
            for point in subset {
                if patched
                    .apply_patch(objects, std::slice::from_ref(effective_patches[point - 1]), 0)
                    .ok()?
                    != PatchState::Applied
                {
                    return None;
                }
            }
            Some((revision.source.clone(), patched))
        });
        Ok(Self {
            names,
            prior_weights: weights,
            load_sources: load_prefix,
            fast_path: fast_search.map(|search| (revision.source.clone(), search)),
            apply_subset: Some(apply_subset),
        })
    }
}

/// The relative likelihood that a change to `path` breaks one of `modules`.
fn estimate_weight(path: &Path, modules: &[String]) -> f64 {
    let is_tested =
        |name: String| modules.iter().any(|module| module.split('.').next() == Some(&name));
    match get_path_effect(path) {
        _ if derive_test_module_name(path).is_some_and(is_tested) => 100.0,
        Effect::None if !path.starts_with("Lib") || path.starts_with("Lib/test") => 0.1,
        Effect::None => 1.0,
        _ => 2.0,
    }
}
