//! Retries candidate findings on both builds, without other load, until each has a verdict.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;

use super::ComparisonRun;
use crate::model::case_selection::CaseSelection;
use crate::model::event::Stage;
use crate::model::finding::RetryScope;
use crate::model::outcome::{ModuleResult, Outcome};
use crate::results::ResultCache;
use crate::suite::job::{Job, Report};
use crate::suite::runner::generate_seed;
use crate::suite::{Target, modules};
use crate::triage::CandidateFinding;
use crate::triage::verdict::{Decision, RetryRound, TestEdit, decide_verdict};

/// How many candidates are retried to represent a group with a common cause.
const REPRESENTATIVE_COUNT: usize = 3;
/// How many groups are retried at a time. Once one is confirmed, the groups that have not started
/// get their verdict from the first outcome alone.
const MAX_ACTIVE_GROUPS: usize = 20;
/// Candidates whose retry takes longer are deferred, so that they may not need a retry at all.
const SLOW_RETRY_SECONDS: f64 = 45.0;

/// A job without its target.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct JobSpec {
    pub module: String,
    pub selection: CaseSelection,
    pub seed: Option<u32>,
}

/// The state of the suite pass that retries need.
pub(super) struct RetryContext<'a, 't> {
    /// The number of parts that each module was split into.
    pub part_counts: &'a BTreeMap<String, usize>,
    /// The patched interpreter with the baseline's tests, on which silenced failures are retried.
    pub original_tests: Option<&'a Target>,
    pub cache: &'a mut ResultCache<'t>,
}

/// The index of a candidate, and the scope in which to retry it.
type Retry = (usize, RetryScope);

impl ComparisonRun<'_> {
    pub(super) fn retry_candidates(
        &self,
        candidates: &mut [CandidateFinding],
        context: &mut RetryContext,
    ) -> Result<()> {
        let mut stage = None;
        loop {
            let retries = select_retries(candidates, |candidate| self.is_slow_to_retry(candidate));
            if retries.is_empty() {
                return Ok(());
            }
            let stage = stage.get_or_insert_with(|| Stage::new("repeat suspects", 3));
            stage.set_message(&format!("{} remaining", retries.len()));
            self.run_round(candidates, &retries, context)?;
            stage.advance(1);
        }
    }

    fn is_slow_to_retry(&self, candidate: &CandidateFinding) -> bool {
        let cost = self.runner.durations.get_cost(&candidate.module);
        if candidate.evidence.retry_scopes.first() == Some(&RetryScope::InModule) {
            return cost.get_wall_seconds() > SLOW_RETRY_SECONDS;
        }
        let max_case_seconds = cost.max_event_gap_seconds.min(cost.get_wall_seconds());
        candidate.case.is_some() && max_case_seconds > SLOW_RETRY_SECONDS
    }

    /// Runs `retries` once on both builds, with one new seed.
    fn run_round(
        &self,
        candidates: &mut [CandidateFinding],
        retries: &[Retry],
        context: &mut RetryContext,
    ) -> Result<()> {
        let isolated_candidates: Vec<_> = retries
            .iter()
            .filter(|(_, scope)| *scope == RetryScope::Isolated)
            .map(|(index, _)| &candidates[*index])
            .collect();
        let isolated_selections = select_candidate_cases(&isolated_candidates);
        let round_seed = generate_seed();
        let create_request = |&(index, scope): &Retry| {
            let candidate = &candidates[index];
            let part_count =
                context.part_counts.get(&candidate.module).map_or(1, |count| *count.max(&1));
            let selection = match (scope, &candidate.case) {
                (RetryScope::Isolated, _) => isolated_selections[&candidate.module].clone(),
                (_, Some(case)) => CaseSelection::find_partition(case, part_count),
                (_, None) => CaseSelection::All,
            };
            let seed =
                if scope == RetryScope::SameSeed { candidate.seed } else { Some(round_seed) };
            let is_silenced =
                matches!(candidate.evidence.test_edit, Some(TestEdit::Silences { .. }));
            let target = context.original_tests.filter(|_| is_silenced).unwrap_or(self.patched);
            (target, JobSpec { module: candidate.module.clone(), selection, seed })
        };
        let patched_requests: Vec<_> = retries.iter().map(create_request).collect();
        let mut requests = Vec::new();
        for (target, spec) in &patched_requests {
            requests.push((*target, spec.clone()));
            if let Some(base) = self.base {
                requests.push((base, spec.clone()));
            }
        }
        let reports = self.run_isolated_jobs(&requests)?;

        for (&(index, scope), (patched, spec)) in retries.iter().zip(patched_requests) {
            let candidate = &mut candidates[index];
            let get_report = |target: &Target| &reports[&(target.key.clone(), spec.clone())];
            let get_outcome = |target| {
                let case = candidate.case.as_deref();
                let outcome = get_report(target).result.get_outcome(case);
                let known_match = self.known.match_outcome(&candidate.module, case, outcome);
                if known_match.is_fully_known && outcome.is_failure() {
                    Outcome::Excluded
                } else {
                    known_match.remaining_outcome
                }
            };
            let round = RetryRound {
                scope,
                patched: get_outcome(patched),
                base: self.base.map(get_outcome),
                seconds: get_report(patched).timing.cost.get_wall_seconds(),
            };
            if round.patched.is_failure() {
                candidate.retry_seed = Some(get_report(patched).seed);
            }
            candidate.evidence.rounds.push(round);
        }
        for ((target_key, spec), report) in &reports {
            if *target_key == self.patched.key {
                context.cache.record_failures(self.patched, &spec.module, report)?;
            }
        }
        Ok(())
    }

    /// Runs each distinct request once, at most one for each core. Returns the reports by the
    /// target's key and the spec.
    pub(super) fn run_isolated_jobs(
        &self,
        requests: &[(&Target, JobSpec)],
    ) -> Result<BTreeMap<(String, JobSpec), Report>> {
        let mut jobs = Vec::new();
        let mut reports = BTreeMap::new();
        for (target, spec) in requests {
            let absent_report = Report {
                result: ModuleResult::from_module_outcome(Outcome::Absent),
                ..Report::default()
            };
            let is_new =
                reports.insert((target.key.clone(), spec.clone()), absent_report).is_none();
            if is_new && modules::has_module(target, &spec.module) {
                let JobSpec { module, selection, seed } = spec.clone();
                jobs.push(Job { target, module, selection, seed });
            }
        }
        for (Job { target, module, selection, seed }, report) in
            self.runner.run_one_per_core(jobs)?
        {
            reports.insert((target.key.clone(), JobSpec { module, selection, seed }), report);
        }
        Ok(reports)
    }
}

/// Returns, for each module, a selection of only the cases of `candidates`.
pub(super) fn select_candidate_cases(
    candidates: &[&CandidateFinding],
) -> BTreeMap<String, CaseSelection> {
    let mut cases_by_module = BTreeMap::<_, BTreeSet<_>>::new();
    for candidate in candidates {
        cases_by_module.entry(candidate.module.clone()).or_default().extend(candidate.case.clone());
    }
    cases_by_module
        .into_iter()
        .map(|(module, cases)| (module, CaseSelection::Only(cases)))
        .collect()
}

/// Selects the retries of the next round. Clears the retry scopes of the candidates that a
/// confirmed finding makes unnecessary to retry.
fn select_retries(
    candidates: &mut [CandidateFinding],
    is_slow: impl Fn(&CandidateFinding) -> bool,
) -> Vec<Retry> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for (index, candidate) in candidates.iter().enumerate() {
        groups
            .entry(candidate.group_key.clone())
            .or_default()
            .push((index, decide_verdict(&candidate.evidence)));
    }
    let is_confirmed = |(_, decision): &(usize, Decision)| match decision {
        Decision::Verdict(verdict) => verdict.is_blocking(false),
        _ => false,
    };
    let is_any_confirmed = groups.values().flatten().any(is_confirmed);
    let mut retries = Vec::new();
    let mut deferred_retries = Vec::new();
    let mut active_group_count = 0;
    for members in groups.values() {
        let get_rounds = |index: usize| &candidates[index].evidence.rounds;
        let pending = members.iter().filter_map(|(index, decision)| match decision {
            Decision::Retry(scope) => Some((*index, *scope)),
            _ => None,
        });
        let (started, unstarted): (Vec<_>, Vec<_>) =
            pending.partition(|(index, _)| !get_rounds(*index).is_empty());
        let is_group_started = members.iter().any(|(index, _)| !get_rounds(*index).is_empty());
        // If a representative passed on retry, or was resolved as not a regression, retry every
        // other member of its group.
        let has_passed_on_retry = members.iter().any(|(index, _)| {
            get_rounds(*index).iter().any(|round| round.patched == Outcome::Passed)
        });
        let needs_all_members = is_group_started && (started.is_empty() || has_passed_on_retry);
        if !started.is_empty() || (!is_group_started && !unstarted.is_empty()) {
            active_group_count += 1;
        }
        retries.extend(started);
        if members.iter().any(is_confirmed) || (is_any_confirmed && !is_group_started) {
            for (index, _) in unstarted {
                candidates[index].evidence.retry_scopes.clear();
            }
        } else if needs_all_members {
            retries.extend(unstarted);
        } else if !is_group_started && active_group_count <= MAX_ACTIVE_GROUPS {
            let (slow, fast): (Vec<_>, Vec<_>) =
                unstarted.into_iter().partition(|(index, _)| is_slow(&candidates[*index]));
            if fast.is_empty() {
                deferred_retries.extend(select_representatives(&slow));
            } else {
                retries.extend(select_representatives(&fast));
            }
        }
    }
    if retries.is_empty() { deferred_retries } else { retries }
}

/// Samples `members` at even intervals, so that a group that spans modules is retried in several.
fn select_representatives(members: &[Retry]) -> impl Iterator<Item = Retry> {
    members.iter().copied().step_by(members.len().div_ceil(REPRESENTATIVE_COUNT).max(1))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::failure::Failure;
    use crate::model::finding::Comparison;
    use crate::triage::known::KnownList;

    fn create_candidates(module: &str, message: &str, case_count: usize) -> Vec<CandidateFinding> {
        let create_result = |outcome: Outcome| ModuleResult {
            module: Outcome::Passed,
            cases: (0..case_count).map(|index| (format!("case{index}"), outcome.clone())).collect(),
        };
        let comparison = Comparison {
            patched: create_result(Outcome::Failed(Failure::parse(message, ""))),
            base: Some(create_result(Outcome::Passed)),
            ..Comparison::default()
        };
        comparison.find_candidates(module, &KnownList::default(), true)
    }

    /// Returns the round counts of six fast candidates with a common cause, and of one slow one.
    fn count_rounds(fast_fails_on_retry: bool) -> Vec<usize> {
        let mut candidates = create_candidates("fast", "A: a", 6);
        candidates.extend(create_candidates("slow", "B: b", 1));
        while let retries @ [_, ..] =
            &select_retries(&mut candidates, |candidate| candidate.module == "slow")[..]
        {
            for &(index, scope) in retries {
                let CandidateFinding { module, evidence, .. } = &mut candidates[index];
                let is_failing = fast_fails_on_retry || module == "slow";
                let patched =
                    if is_failing { evidence.first_outcome.clone() } else { Outcome::Passed };
                evidence.rounds.push(RetryRound {
                    scope,
                    patched,
                    base: Some(Outcome::Passed),
                    seconds: 0.1,
                });
            }
        }
        candidates.iter().map(|candidate| candidate.evidence.rounds.len()).collect()
    }

    #[test]
    fn confirmed_representatives_make_other_retries_unnecessary() {
        assert_eq!(count_rounds(true), [3, 0, 3, 0, 3, 0, 0]);
    }

    #[test]
    fn flaky_representative_causes_all_group_members_to_be_retried() {
        assert_eq!(count_rounds(false), [21, 21, 21, 21, 21, 21, 3]);
    }
}
