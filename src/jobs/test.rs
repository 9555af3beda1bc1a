//! Runs a test request: selects the modules and the shard, compares both builds, and attributes
//! regressions to patches.

use std::collections::BTreeSet;

use anyhow::Result;

use super::bisect::blame;
use super::check::change::Change;
use super::comparison::selection::check_resources;
use super::context::Context;
use super::coverage::{CoverageLimits, CoveragePlan};
use super::request::arguments::Invocation;
use super::request::{SuiteRequest, TestRequest};
use super::session::{Batch, PatchedRevision, TestSession};
use crate::bail_with_code;
use crate::model::error::Exit;
use crate::model::finding::{MatchContext, Verdict};
use crate::model::run::{Run, ShardMetadata};
use crate::store::key::compute_key;
use crate::store::{Store, runs};
use crate::suite::durations;
use crate::suite::durations::Cost;

/// Applies the patches, and validates the known lists and resources before any build starts.
pub fn prepare_revision<'a>(
    context: &'a Context,
    request: &TestRequest,
) -> Result<PatchedRevision<'a>> {
    let mut revision = request.build.prepare_revision(context)?;
    revision.builder.enables_probes = true;
    request.suite.known.load_entries(&MatchContext::default())?;
    check_resources(&context.objects, revision.patched.tree, &request.suite.cases.resources)?;
    Ok(revision)
}

/// `revision` is the result of [`prepare_revision`] for `request`.
pub fn run_tests(
    request: &TestRequest,
    revision: &PatchedRevision,
    initial_run: Run,
) -> Result<(Run, Exit)> {
    let TestRequest { build, suite } = request;
    // In a rerun every module failed before, so none needs priority.
    let likely_failures =
        if suite.is_rerun { Vec::new() } else { list_likely_failures(revision.store) };
    let pinned_request = TestRequest { build: build.pin(&revision.source)?, suite: suite.pin()? };
    let invocation = Invocation::Test(&pinned_request);

    let initial_run = Run { arguments: invocation.render_arguments(), ..initial_run };
    let mut session = TestSession::start(revision, initial_run)?;
    let modules = select_modules(&mut session, suite)?;
    let known = suite.known.load_entries(&session.facts.create_match_context())?;
    let batch = Batch {
        modules: &modules,
        settings: suite.create_settings(build.compile.get_core_count(), &known),
        known: &known,
        likely_failures: &likely_failures,
        command_accepts_cases: true,
        fresh: suite.fresh,
        fail_fast: suite.fail_fast,
        command: invocation.render_command(),
    };
    session.run_batch(&batch)?;
    for pattern in &suite.cases.match_patterns {
        if !session.iterate_cases().any(|(case, _)| pattern.matches(case)) {
            let reason = format!("the pattern `{}` matched no case", pattern.text);
            session.run.conclusion.incomplete_reasons.push(reason);
        }
    }
    session.report_uncompiled_lines()?;
    if suite.coverage {
        let PatchedRevision { objects, source, patched, .. } = revision;
        let plan = CoveragePlan {
            change: &Change::from_trees(objects, source.tree, patched.tree)?,
            batches: &[(&batch.settings, &modules)],
            limits: CoverageLimits::UNLIMITED,
            fresh: suite.fresh,
        };
        if let Err(reason) = plan.add_coverage(&mut session)? {
            session.run.conclusion.warnings.push(format!("there is no line coverage: {reason}"));
        }
    }
    blame::attribute_regressions(&mut session, &batch.settings, &pinned_request)?;
    session.finish(suite.known.strict)
}

/// Returns the modules to run. If `suite` has a shard, records it in the session's run.
fn select_modules(session: &mut TestSession, suite: &SuiteRequest) -> Result<Vec<String>> {
    let modules = session.select_modules(&suite.modules, &suite.excluded_modules)?;
    let Some(shard) = suite.shard else { return Ok(modules) };
    let costs = durations::load_bundled_costs(session.revision.source.version);
    let patterns = (&suite.cases.match_patterns, &suite.cases.ignore_patterns);
    let partition_key = compute_key(&(&modules, &costs, patterns, &suite.cases.resources));
    session.run.shard = Some(ShardMetadata { shard, partition_key });
    let modules =
        shard.select_modules(&modules, |name| costs.get(name).copied().unwrap_or(Cost::UNKNOWN));
    if modules.is_empty() {
        bail_with_code!(NoVerdict, "nothing ran: there are too few modules for shard {shard}");
    }
    Ok(modules)
}

/// Only `cpatch test` and matrix cells save `arguments`.
fn find_last_test_run(store: &Store) -> Result<Option<Run>> {
    runs::find_latest_run(store, |run| !run.arguments.is_empty())
}

/// Returns the modules that had a finding in the previous test run.
fn list_likely_failures(store: &Store) -> Vec<String> {
    let Ok(Some(last_run)) = find_last_test_run(store) else { return Vec::new() };
    let findings = last_run.conclusion.findings.into_iter();
    findings.filter(|finding| finding.verdict != Verdict::Stale).map(|f| f.module).collect()
}

/// What `--failed` takes from the previous test run.
pub struct Rerun {
    /// Complete modules are rerun, because a case may fail only after other cases of its module.
    pub modules: Vec<String>,
    pub saved_arguments: Vec<String>,
}

pub fn plan_rerun(store: &Store) -> Result<Rerun> {
    let Some(last_run) = find_last_test_run(store)? else {
        bail_with_code!(BadInput, "--failed needs an earlier `cpatch test`, and none has finished")
    };
    let findings = last_run.conclusion.findings.into_iter();
    let failures = findings.filter(|finding| finding.verdict.is_blocking(false));
    let modules = BTreeSet::from_iter(failures.map(|finding| finding.module));
    if modules.is_empty() {
        bail_with_code!(
            NoVerdict,
            "nothing ran: the last run had no regression and no unknown failure"
        );
    }
    Ok(Rerun { modules: Vec::from_iter(modules), saved_arguments: last_run.arguments })
}
