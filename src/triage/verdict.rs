//! Decides the verdict of a test from its outcomes. See docs/triage.md.

use std::collections::BTreeSet;

use statrs::distribution::{DiscreteCDF, Hypergeometric};

use crate::model::failure::{Failure, FailureKind};
use crate::model::finding::{RetryCounts, RetryScope, Verdict};
use crate::model::outcome::Outcome;
use crate::model::signature::Signature;

/// The number of rounds that decide the verdict if all of them have the same outcome.
const CONSISTENT_ROUNDS: usize = 3;
/// The number of passing rounds after which a failure counts as not reproduced. A failure with
/// probability 0.5 is missed by all of them about once in a thousand runs.
const NOT_REPRODUCED_ROUNDS: usize = 10;
/// The minimum number of passing rounds that excludes the patch as the cause. A failure with
/// probability 0.5 is missed by all of them less than once in a hundred runs.
const MIN_PASSING_ROUNDS: usize = 7;
/// If [`MIN_PASSING_ROUNDS`] would take longer than this, they are not attempted.
const MAX_PASSING_ROUNDS_SECONDS: f64 = 900.0;
/// The round limit for a failure that is rare, or that also occurs on the baseline.
const DEFAULT_MAX_ROUNDS: usize = 20;
/// The round limit for a failure that recurs only with the patch. It is retried until it is
/// statistically significant.
const MAX_ROUNDS: usize = 100;
/// This time limit and the next reduce the rounds of slow tests, but never below
/// [`CONSISTENT_ROUNDS`].
const NOT_REPRODUCED_SECONDS: f64 = 90.0;
const MAX_RETRY_SECONDS: f64 = 300.0;
const SIGNIFICANCE_LEVEL: f64 = 0.01;

/// The effect of a patch's test edits on a case that no longer runs.
#[derive(Clone, Debug)]
pub enum TestEdit {
    /// The patch removes or skips the case. `failure` is how the original case fails on the patched
    /// code.
    Removes { failure: Option<String> },
    /// The case still exists, and its original version does not pass on the patched code.
    Silences { edited_outcome: Outcome },
    /// The case was removed, and its original module fails to load on the patched code.
    OriginalDoesNotLoad { error: String },
}

#[derive(Clone, Debug)]
pub struct RetryRound {
    pub scope: RetryScope,
    pub patched: Outcome,
    pub base: Option<Outcome>,
    pub seconds: f64,
}

/// All outcomes of one case, or of one module.
#[derive(Clone, Debug, Default)]
pub struct Evidence {
    /// The outcome of the first patched run, without the failures that the known list covers.
    pub first_outcome: Outcome,
    /// Whether the known list covers the entire first outcome.
    pub is_known: bool,
    /// `None` without a baseline.
    pub base: Option<Outcome>,
    /// The baseline's outcome in a run of the full module, if there was one.
    pub baseline_in_module: Option<Outcome>,
    /// With [`TestEdit::Silences`], `first_outcome` and `rounds` are outcomes of the original test.
    pub test_edit: Option<TestEdit>,
    /// The scopes in which the test can be retried, in order. Empty for imported results.
    pub retry_scopes: Vec<RetryScope>,
    pub rounds: Vec<RetryRound>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Decision {
    NoFinding,
    Verdict(Verdict),
    RemovedByPatch,
    Retry(RetryScope),
    /// An outcome that the verdict needs is missing.
    Incomplete,
}

/// Returns the verdict that `evidence` supports, or the scope of the next retry that it needs.
pub fn decide_verdict(evidence: &Evidence) -> Decision {
    let first_outcome = &evidence.first_outcome;
    let is_covered_by = |baseline: &Option<Outcome>| {
        baseline.as_ref().is_some_and(|baseline| {
            is_covered_by_baseline(baseline, first_outcome, MessageMatching::Exact)
        })
    };
    let is_baseline_failure = evidence.baseline_in_module.as_ref().is_some_and(Outcome::is_failure);
    match (first_outcome, &evidence.base) {
        (Outcome::NotRun, _) => return Decision::Incomplete,
        (Outcome::Passed, _) if is_baseline_failure => return decide_fix(evidence),
        (Outcome::Passed | Outcome::Excluded, _) => return Decision::NoFinding,
        (Outcome::Failed(_), _) if evidence.is_known => return Decision::Verdict(Verdict::Known),
        (_, Some(Outcome::NotRun)) => return Decision::Incomplete,
        (Outcome::Failed(_), _)
            if is_covered_by(&evidence.base) && is_covered_by(&evidence.baseline_in_module) =>
        {
            return if first_outcome.has_failure_kind(FailureKind::Unreported) {
                Decision::Incomplete
            } else {
                Decision::Verdict(Verdict::Preexisting)
            };
        }
        (Outcome::Failed(_), _) => {}
        // In the remaining arms the test is skipped, absent or an expected failure. That matters
        // only if its baseline outcome is better.
        (_, None) => return Decision::NoFinding,
        _ if is_covered_by(&evidence.base) => return Decision::NoFinding,
        _ if evidence.is_known => return Decision::Verdict(Verdict::Known),
        _ => match evidence.test_edit {
            Some(TestEdit::Removes { .. }) => return Decision::RemovedByPatch,
            Some(TestEdit::OriginalDoesNotLoad { .. }) => return Decision::Incomplete,
            Some(TestEdit::Silences { .. }) | None => {}
        },
    }

    let confirmed = if evidence.base.is_some() { Verdict::Regression } else { Verdict::Failed };
    for (index, &scope) in evidence.retry_scopes.iter().enumerate() {
        let is_last_scope = index + 1 == evidence.retry_scopes.len();
        let counts = count_retries(evidence, scope);
        match (evaluate_retries(evidence, &counts, is_last_scope), is_last_scope) {
            (RetryResult::Undecided, _) => return Decision::Retry(scope),
            (RetryResult::Confirmed, _) => return Decision::Verdict(confirmed),
            (RetryResult::ConsistentOnBoth, true) if !first_outcome.is_failure() => {
                return Decision::NoFinding;
            }
            (RetryResult::ConsistentOnBoth, true) => {
                return Decision::Verdict(Verdict::Preexisting);
            }
            (RetryResult::IntermittentOnBoth, _) => return Decision::Verdict(Verdict::Flaky),
            (RetryResult::NotReproduced, true) => return decide_unreproduced(evidence, confirmed),
            (RetryResult::NotReproduced | RetryResult::ConsistentOnBoth, false) => {}
        }
    }
    Decision::Verdict(confirmed)
}

/// A failure that new seeds did not reproduce is flaky only with evidence that the patch is not
/// its cause: the same failure on the baseline, or enough passing retries.
fn decide_unreproduced(evidence: &Evidence, confirmed: Verdict) -> Decision {
    let same_seed = count_retries(evidence, RetryScope::SameSeed);
    if has_initial_baseline_failure(evidence) || same_seed.baseline_failure_count > Some(0) {
        return Decision::Verdict(Verdict::Flaky);
    }
    if evidence.first_outcome.has_failure_kind(FailureKind::Crash) {
        return Decision::Verdict(confirmed);
    }
    if same_seed.patched_failure_count == same_seed.round_count {
        return match same_seed.round_count {
            CONSISTENT_ROUNDS.. => Decision::Verdict(confirmed),
            _ => Decision::Retry(RetryScope::SameSeed),
        };
    }
    let scope_counts: Vec<_> =
        evidence.retry_scopes.iter().map(|&scope| count_retries(evidence, scope)).collect();
    let has_enough_passes = same_seed.patched_failure_count == 0
        && scope_counts
            .iter()
            .all(|counts| counts.patched_failure_count * DEFAULT_MAX_ROUNDS <= counts.round_count)
        && scope_counts.last().is_some_and(|counts| counts.round_count >= MIN_PASSING_ROUNDS);
    // A deadlock may need the load of the full suite, which retries do not have.
    let excludes_patch =
        has_enough_passes && !evidence.first_outcome.has_failure_kind(FailureKind::Hang);
    let is_flaky = evidence.base.is_none() || excludes_patch;
    Decision::Verdict(if is_flaky { Verdict::Flaky } else { Verdict::Inconclusive })
}

/// Decides a test that passed with the patch and failed on the baseline. A single baseline failure
/// may be spurious, so it must recur.
fn decide_fix(evidence: &Evidence) -> Decision {
    let Some(&scope) = evidence.retry_scopes.first() else {
        return Decision::Verdict(Verdict::Fixed);
    };
    let counts = count_retries(evidence, scope);
    let is_hang = evidence
        .baseline_in_module
        .as_ref()
        .is_some_and(|outcome| outcome.has_failure_kind(FailureKind::Hang));
    let required_rounds = if is_hang { 1 } else { CONSISTENT_ROUNDS };
    if counts.patched_failure_count > 0 {
        Decision::Verdict(Verdict::Flaky)
    } else if counts.baseline_failure_count < Some(counts.round_count) {
        Decision::NoFinding
    } else if counts.round_count < required_rounds {
        Decision::Retry(scope)
    } else {
        Decision::Verdict(Verdict::Fixed)
    }
}

/// Counts the rounds of `evidence` in `scope`, and their patched and baseline failures.
pub(super) fn count_retries(evidence: &Evidence, scope: RetryScope) -> RetryCounts {
    let rounds: Vec<_> = evidence.rounds.iter().filter(|round| round.scope == scope).collect();
    let matching = select_message_matching(&rounds);
    let counts_as_failure = |outcome: &Outcome| match evidence.first_outcome {
        Outcome::Failed(_) => !matches!(outcome, Outcome::Passed | Outcome::Excluded),
        Outcome::Passed => outcome.is_failure(),
        _ => {
            outcome.is_failure()
                || is_covered_by_baseline(outcome, &evidence.first_outcome, MessageMatching::Exact)
        }
    };
    let has_baseline_failure = |round: &RetryRound| {
        let Some(baseline) = &round.base else { return false };
        let matches_baseline = |patched: &Outcome| {
            counts_as_failure(patched) && is_covered_by_baseline(baseline, patched, matching)
        };
        match evidence.first_outcome {
            Outcome::Passed => baseline.is_failure(),
            _ => {
                matches_baseline(&evidence.first_outcome)
                    || (round.patched.is_failure() && matches_baseline(&round.patched))
            }
        }
    };
    let count_baseline_failures =
        || rounds.iter().filter(|round| has_baseline_failure(round)).count();
    RetryCounts {
        scope,
        round_count: rounds.len(),
        patched_failure_count: rounds
            .iter()
            .filter(|round| counts_as_failure(&round.patched))
            .count(),
        baseline_failure_count: evidence.base.is_some().then(count_baseline_failures),
        seconds: rounds.iter().map(|round| round.seconds).sum(),
    }
}

/// Whether failure messages take part in the comparison of signatures.
#[derive(Clone, Copy)]
enum MessageMatching {
    Exact,
    Ignored,
}

/// Ignores messages if the baseline fails in several `rounds` and never with the same signatures,
/// as happens when a message contains a random value.
fn select_message_matching(rounds: &[&RetryRound]) -> MessageMatching {
    let baseline_signatures: Vec<_> = rounds
        .iter()
        .filter_map(|round| round.base.as_ref().filter(|outcome| outcome.is_failure()))
        .map(Outcome::compute_signatures)
        .collect();
    let distinct_count = BTreeSet::from_iter(&baseline_signatures).len();
    if distinct_count > 1 && distinct_count == baseline_signatures.len() {
        MessageMatching::Ignored
    } else {
        MessageMatching::Exact
    }
}

/// The result of the retries in one scope. `Both` refers to the patched build and the baseline.
enum RetryResult {
    Undecided,
    Confirmed,
    NotReproduced,
    ConsistentOnBoth,
    IntermittentOnBoth,
}

fn evaluate_retries(evidence: &Evidence, counts: &RetryCounts, is_last_scope: bool) -> RetryResult {
    let round_count = counts.round_count;
    let patched_failures = counts.patched_failure_count;
    let baseline_failures = counts.baseline_failure_count.unwrap_or(0);
    let always_fails = patched_failures == round_count;
    // Each retry of a hang takes a full timeout.
    let min_rounds = if evidence.first_outcome.has_failure_kind(FailureKind::Hang) && always_fails {
        1
    } else {
        CONSISTENT_ROUNDS
    };
    let is_patched_only = baseline_failures == 0 && !has_initial_baseline_failure(evidence);
    let is_recurring = is_patched_only && patched_failures * DEFAULT_MAX_ROUNDS > round_count;
    let max_rounds = if is_recurring { MAX_ROUNDS } else { DEFAULT_MAX_ROUNDS };
    // Without a baseline, one recurrence confirms the failure.
    let recurs_without_baseline = counts.baseline_failure_count.is_none() && patched_failures > 0;
    let can_reach_passing_rounds = counts.seconds * MIN_PASSING_ROUNDS as f64
        <= MAX_PASSING_ROUNDS_SECONDS * round_count as f64;
    let needs_passing_rounds = is_last_scope
        && counts.baseline_failure_count.is_some()
        && is_patched_only
        && round_count < MIN_PASSING_ROUNDS
        && can_reach_passing_rounds;
    if (round_count < min_rounds && !recurs_without_baseline)
        || (patched_failures == 0 && needs_passing_rounds)
    {
        RetryResult::Undecided
    } else if recurs_without_baseline
        || (always_fails && is_patched_only)
        || compute_fisher_p_value(patched_failures, baseline_failures, round_count)
            < SIGNIFICANCE_LEVEL
    {
        RetryResult::Confirmed
    } else if always_fails && baseline_failures == round_count {
        RetryResult::ConsistentOnBoth
    } else if baseline_failures > 0 && baseline_failures >= patched_failures {
        RetryResult::IntermittentOnBoth
    } else if patched_failures == 0
        && (round_count >= NOT_REPRODUCED_ROUNDS || counts.seconds > NOT_REPRODUCED_SECONDS)
    {
        RetryResult::NotReproduced
    } else if round_count < max_rounds && counts.seconds <= MAX_RETRY_SECONDS {
        RetryResult::Undecided
    } else if (is_patched_only && 4 * patched_failures >= round_count)
        || (baseline_failures == 0 && always_fails)
    {
        // The test is too slow to retry until significance, and fails too often to be ignored.
        RetryResult::Confirmed
    } else if baseline_failures > 0 {
        RetryResult::IntermittentOnBoth
    } else {
        RetryResult::NotReproduced
    }
}

/// Whether a baseline outcome from before the retries covers the first patched outcome.
fn has_initial_baseline_failure(evidence: &Evidence) -> bool {
    [&evidence.base, &evidence.baseline_in_module].into_iter().flatten().any(|baseline| {
        is_covered_by_baseline(baseline, &evidence.first_outcome, MessageMatching::Exact)
    })
}

/// Fisher's exact test, one-sided: the probability of at least `patched_failures` of all failures
/// occurring on the patched build if it has the same failure rate as the baseline.
fn compute_fisher_p_value(
    patched_failures: usize,
    baseline_failures: usize,
    round_count: usize,
) -> f64 {
    let [patched, baseline, rounds] =
        [patched_failures, baseline_failures, round_count].map(|n| n as u64);
    let distribution = Hypergeometric::new(2 * rounds, patched + baseline, rounds)
        .expect("each side fails at most once a round");
    patched.checked_sub(1).map_or(1.0, |fewer_failures| distribution.sf(fewer_failures))
}

/// Whether `baseline` is no better than `patched` and, if `patched` failed, has all its signatures.
fn is_covered_by_baseline(
    baseline: &Outcome,
    patched: &Outcome,
    matching: MessageMatching,
) -> bool {
    match (patched, baseline) {
        (Outcome::Failed(failures), _) => {
            let baseline_failures = baseline.get_failures();
            let signatures: BTreeSet<_> = baseline_failures
                .iter()
                .map(|failure| create_signature(failure, matching))
                .collect();
            failures.iter().all(|failure| {
                signatures.contains(&create_signature(failure, matching))
                    || (failure.kind == FailureKind::Leak
                        && baseline_failures.iter().any(|other| failure.is_leak_covered_by(other)))
            })
        }
        (Outcome::ExpectedFailure, Outcome::ExpectedFailure) => true,
        (_, Outcome::Passed | Outcome::ExpectedFailure) => false,
        (
            Outcome::Skipped { subtests: patched_count @ 1.., .. },
            Outcome::Skipped { subtests: baseline_count @ 1.., .. },
        ) => patched_count <= baseline_count,
        (_, Outcome::Skipped { subtests, .. }) => *subtests == 0,
        _ => true,
    }
}

fn create_signature(failure: &Failure, matching: MessageMatching) -> Signature {
    let signature = Signature::from_failure(failure);
    match matching {
        MessageMatching::Exact => signature,
        MessageMatching::Ignored => signature.without_message(),
    }
}

#[cfg(test)]
mod tests;
