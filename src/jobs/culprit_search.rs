//! Runs a bisect request: builds the search range of a patch stack or of commits, and keys the
//! saved state from which an interrupted search resumes.

use anyhow::Result;

use super::bisect::oracle::Predicate;
use super::bisect::{Bisection, Culprit, SearchRange};
use super::comparison::selection::check_resources;
use super::context::Context;
use super::request::{
    BisectRequest, BisectTarget, BuildRequest, CommitRangeRequest, CompileRequest,
};
use crate::bail_with_code;
use crate::build::Builder;
use crate::model::finding::MatchContext;
use crate::model::test_id::normalize_module_name;
use crate::patch::{Patch, PatchedTree};
use crate::source::CommitRange;
use crate::store::key::{SOURCE_HASH, compute_key};
use crate::triage::known::KnownList;

pub struct CulpritReport {
    pub culprit: Culprit,
    /// For each index of the search range: the patch's name, or the commit's id and title.
    pub labels: Vec<String>,
    /// For each index of the search range: the patch's name, or the commit's id.
    pub ids: Vec<String>,
}

pub fn find_culprit(context: &Context, request: &BisectRequest) -> Result<CulpritReport> {
    let modules = request.modules.iter().map(|name| normalize_module_name(name)).collect();
    let search = CulpritSearch { context, request, modules };
    match &request.target {
        BisectTarget::Stack(build) => search.search_stack(build),
        BisectTarget::Commits(commits) => search.search_commits(commits),
    }
}

struct CulpritSearch<'a> {
    context: &'a Context,
    request: &'a BisectRequest,
    /// The request's modules, with normalized names.
    modules: Vec<String>,
}

impl CulpritSearch<'_> {
    fn search_stack(&self, build: &BuildRequest) -> Result<CulpritReport> {
        let mut revision = build.prepare_revision(self.context)?;
        revision.builder.enables_probes = true;
        let range = SearchRange::from_stack(&revision, &self.modules)?;
        let tree_ids = (0..range.names.len()).map(|index| get_tree_id(&range, index));
        let range_key = compute_key(&tree_ids.collect::<Result<Vec<_>>>()?);
        let culprit = self.run_bisection(&build.compile, &revision.builder, &range, &range_key)?;
        Ok(CulpritReport { culprit, labels: range.names.clone(), ids: range.names.clone() })
    }

    fn search_commits(&self, request: &CommitRangeRequest) -> Result<CulpritReport> {
        let CommitRangeRequest { good, bad, origin, patches, fuzz, compile } = request;
        let context = self.context;
        let mut builder = compile.create_builder(context, origin.offline)?;
        builder.enables_probes = true;
        let patches = Patch::load_all(patches, *fuzz)?;
        let CommitRange { commits, has_merge_base } =
            origin.open_sources(context).list_commits(good, bad)?;
        let ids = Vec::from_iter(commits.iter().map(|(id, _)| id.clone()));
        let labels = Vec::from_iter(commits.iter().map(|(id, title)| format!("{id} {title}")));
        let load_sources = |index: usize| {
            let source = origin.resolve_revision(context, &commits[index].0)?;
            let patched = PatchedTree::apply_stack(&context.objects, source.tree, &patches)?;
            Ok(patched.ensure_no_conflict().is_ok().then_some((source, patched)))
        };
        let range = SearchRange {
            names: labels.clone(),
            prior_weights: vec![1.0; commits.len() - 1],
            load_sources: Box::new(load_sources),
            fast_path: None,
            apply_subset: None,
        };
        let range_key = compute_key(&(&commits, get_tree_id(&range, 0)?));
        let culprit = self.run_bisection(compile, &builder, &range, &range_key)?;
        if has_merge_base && culprit.candidates == (1..=1) {
            let merge_base = &ids[1];
            bail_with_code!(
                NoVerdict,
                "the merge base of {good} and {bad} already has the result of {bad}, so the change \
                 is in the history of {good}. Search it with --good {merge_base} --bad {good}"
            );
        }
        Ok(CulpritReport { culprit, labels, ids })
    }

    /// `range_key` identifies the sources of `range`.
    fn run_bisection(
        &self,
        compile: &CompileRequest,
        builder: &Builder,
        range: &SearchRange,
        range_key: &str,
    ) -> Result<Culprit> {
        if range.prior_weights.is_empty() {
            bail_with_code!(
                BadInput,
                "there is nothing to search: give --patch, or a --bad that comes after --good"
            );
        }
        let predicate = self.create_predicate(range, compile.get_core_count())?;
        let BisectRequest { target, modules, cases, command } = self.request;
        // With SOURCE_HASH, another version of cpatch does not resume from this one's results.
        let state_key =
            compute_key(&(SOURCE_HASH, range_key, modules, cases, command, &builder.config));
        let store = &self.context.store;
        let bisection = Bisection {
            store,
            builder,
            range,
            predicate: &predicate,
            regressions_only: matches!(target, BisectTarget::Stack(_)),
            cheap_only: false,
            state_file: Some(store.get_state_path("searches").join(state_key)),
        };
        match bisection.find_culprit()? {
            Some(culprit) => Ok(culprit),
            None => bail_with_code!(
                NoVerdict,
                "there is nothing to find: no existing test has a stable result at the good end \
                 and a different result at the bad end"
            ),
        }
    }

    fn create_predicate(&self, range: &SearchRange, core_count: usize) -> Result<Predicate> {
        let BisectRequest { cases, command, .. } = self.request;
        if let Some(command) = command {
            return Ok(Predicate::Command(command.clone()));
        }
        if let Some((_, good)) = (range.load_sources)(0)? {
            check_resources(&self.context.objects, good.tree, &cases.resources)?;
        }
        let known = KnownList::load(&self.context.project.known, &MatchContext::default())?;
        let settings = cases.create_settings(core_count, &known);
        Ok(Predicate::Tests { modules: self.modules.clone(), settings })
    }
}

/// Returns the id of the patched tree at `index`, or `None` if the patches do not apply there.
fn get_tree_id(range: &SearchRange, index: usize) -> Result<Option<String>> {
    Ok((range.load_sources)(index)?.map(|(_, patched)| patched.tree.to_string()))
}
