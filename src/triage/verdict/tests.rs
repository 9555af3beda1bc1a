use super::*;
use crate::model::failure::Failure;

const PASS: Outcome = Outcome::Passed;

fn create_failure(kind: FailureKind, message: &str) -> Outcome {
    Outcome::Failed(vec![Failure::new(kind, "AssertionError", message, "")])
}

fn create_exception(message: &str) -> Outcome {
    create_failure(FailureKind::Exception, message)
}

fn create_evidence(first: Outcome, base: Option<Outcome>) -> Evidence {
    let baseline_in_module = base.clone().filter(Outcome::is_failure);
    Evidence {
        first_outcome: first,
        base,
        baseline_in_module,
        retry_scopes: vec![RetryScope::Isolated, RetryScope::InModule],
        ..Evidence::default()
    }
}

/// Adds rounds until the evidence is decided, and returns the decision and the round count.
/// `run_round` returns the patched and baseline outcomes of a round.
fn retry_until_decided(
    mut evidence: Evidence,
    seconds: f64,
    mut run_round: impl FnMut(RetryScope, usize) -> (Outcome, Outcome),
) -> (Decision, usize) {
    while let Decision::Retry(scope) = decide_verdict(&evidence) {
        let (patched, base) = run_round(scope, evidence.rounds.len());
        evidence.rounds.push(RetryRound {
            scope,
            patched,
            base: evidence.base.as_ref().map(|_| base),
            seconds,
        });
        assert!(evidence.rounds.len() <= 2 * MAX_ROUNDS);
    }
    (decide_verdict(&evidence), evidence.rounds.len())
}

fn decide_consistent_outcomes(first: Outcome, base: Outcome) -> Decision {
    retry_until_decided(create_evidence(first.clone(), Some(base.clone())), 0.1, |_, _| {
        (first.clone(), base.clone())
    })
    .0
}

#[test]
fn consistent_outcomes_get_the_documented_verdicts() {
    let skip_subtests = |subtests| Outcome::Skipped { reason: "no".into(), subtests };
    let regression = Decision::Verdict(Verdict::Regression);
    for (patched, base, expected) in [
        (PASS, PASS, Decision::NoFinding),
        (create_exception("a"), PASS, regression),
        (create_exception("a"), create_exception("a"), Decision::Verdict(Verdict::Preexisting)),
        (create_exception("a"), create_exception("b"), regression),
        (create_exception("a"), Outcome::Absent, regression),
        (create_exception("a"), Outcome::skipped("no"), regression),
        (Outcome::skipped("no"), PASS, regression),
        (Outcome::Absent, PASS, regression),
        (skip_subtests(2), skip_subtests(1), regression),
        (Outcome::skipped("no"), skip_subtests(1), regression),
        (skip_subtests(1), skip_subtests(1), Decision::NoFinding),
        (Outcome::skipped("no"), Outcome::skipped("other"), Decision::NoFinding),
        (Outcome::skipped("no"), Outcome::Absent, Decision::NoFinding),
        (Outcome::ExpectedFailure, PASS, regression),
        (Outcome::ExpectedFailure, Outcome::ExpectedFailure, Decision::NoFinding),
        (Outcome::skipped("no"), Outcome::ExpectedFailure, regression),
        (PASS, Outcome::ExpectedFailure, Decision::NoFinding),
        (PASS, create_exception("a"), Decision::Verdict(Verdict::Fixed)),
        (Outcome::NotRun, PASS, Decision::Incomplete),
        (Outcome::skipped("no"), Outcome::NotRun, Decision::Incomplete),
        (
            create_failure(FailureKind::Unreported, "a"),
            create_failure(FailureKind::Unreported, "a"),
            Decision::Incomplete,
        ),
    ] {
        assert_eq!(
            decide_consistent_outcomes(patched.clone(), base.clone()),
            expected,
            "{patched:?} against {base:?}"
        );
    }
}

#[test]
fn a_second_failure_in_a_failing_case_is_a_regression() {
    let mut merged = create_exception("a");
    merged.merge_outcome(create_exception("b"));
    assert_eq!(
        decide_consistent_outcomes(merged.clone(), create_exception("a")),
        Decision::Verdict(Verdict::Regression)
    );
    assert_eq!(
        decide_consistent_outcomes(create_exception("a"), merged),
        Decision::Verdict(Verdict::Preexisting)
    );
}

#[test]
fn consistent_failure_needs_three_rounds_and_hang_needs_one() {
    let count_rounds = |first: Outcome| {
        retry_until_decided(create_evidence(first.clone(), Some(PASS)), 0.1, |_, _| {
            (first.clone(), PASS)
        })
        .1
    };
    assert_eq!(
        (count_rounds(create_exception("a")), count_rounds(create_failure(FailureKind::Hang, "a"))),
        (3, 1)
    );
}

#[test]
fn failure_only_in_module_scope_is_a_regression() {
    let run_round =
        |scope, _| (if scope == RetryScope::InModule { create_exception("a") } else { PASS }, PASS);
    assert_eq!(
        retry_until_decided(create_evidence(create_exception("a"), Some(PASS)), 0.1, run_round).0,
        Decision::Verdict(Verdict::Regression)
    );
}

#[test]
fn isolated_baseline_failure_does_not_cover_failure_in_module() {
    let evidence = Evidence {
        baseline_in_module: Some(PASS),
        ..create_evidence(create_exception("a"), Some(create_exception("a")))
    };
    let run_round = |scope, _| {
        (
            create_exception("a"),
            if scope == RetryScope::Isolated { create_exception("a") } else { PASS },
        )
    };
    assert_eq!(
        retry_until_decided(evidence, 0.1, run_round).0,
        Decision::Verdict(Verdict::Regression)
    );
}

#[test]
fn unreproduced_failure_is_flaky_but_unreproduced_crash_is_a_regression() {
    let decide_single_failure =
        |first| retry_until_decided(create_evidence(first, Some(PASS)), 0.1, |_, _| (PASS, PASS)).0;
    assert_eq!(decide_single_failure(create_exception("a")), Decision::Verdict(Verdict::Flaky));
    assert_eq!(
        decide_single_failure(create_failure(FailureKind::Crash, "a")),
        Decision::Verdict(Verdict::Regression)
    );
}

#[test]
fn random_messages_are_ignored_in_signatures() {
    let run_round = |_, round| {
        (create_exception(&format!("patched {round}")), create_exception(&format!("base {round}")))
    };
    assert_eq!(
        retry_until_decided(
            create_evidence(create_exception("x"), Some(create_exception("y"))),
            0.1,
            run_round
        )
        .0,
        Decision::Verdict(Verdict::Preexisting)
    );
}

#[test]
fn slow_test_is_flaky_only_after_enough_passing_rounds() {
    let retry_passing_test = |seconds| {
        retry_until_decided(create_evidence(create_exception("a"), Some(PASS)), seconds, |_, _| {
            (PASS, PASS)
        })
    };
    assert_eq!(
        retry_passing_test(100.0),
        (Decision::Verdict(Verdict::Flaky), 3 + MIN_PASSING_ROUNDS + 1)
    );
    assert_eq!(retry_passing_test(200.0), (Decision::Verdict(Verdict::Inconclusive), 3 + 3 + 1));
}

#[test]
fn a_slow_test_that_passes_three_retries_and_fails_the_fourth_is_not_flaky() {
    let run_round = |_, round| (if round == 6 { create_exception("a") } else { PASS }, PASS);
    let (decision, _) =
        retry_until_decided(create_evidence(create_exception("a"), Some(PASS)), 50.0, run_round);
    assert_eq!(decision, Decision::Verdict(Verdict::Inconclusive));
}

#[test]
fn hang_is_flaky_only_if_the_baseline_also_hangs() {
    let hang = create_failure(FailureKind::Hang, "a");
    let not_reproduced =
        retry_until_decided(create_evidence(hang.clone(), Some(PASS)), 0.1, |_, _| (PASS, PASS));
    assert_eq!(not_reproduced.0, Decision::Verdict(Verdict::Inconclusive));
    let hang_once_on_baseline = |_, round| (PASS, if round == 2 { hang.clone() } else { PASS });
    let (decision, _) =
        retry_until_decided(create_evidence(hang.clone(), Some(PASS)), 0.1, hang_once_on_baseline);
    assert_eq!(decision, Decision::Verdict(Verdict::Flaky));
}

#[test]
fn seed_dependent_failure_is_a_regression_unless_the_baseline_also_fails() {
    for (baseline, expected) in
        [(PASS, Verdict::Regression), (create_exception("a"), Verdict::Flaky)]
    {
        let run_round = |scope, _| match scope {
            RetryScope::SameSeed => (create_exception("a"), baseline.clone()),
            _ => (PASS, PASS),
        };
        assert_eq!(
            retry_until_decided(create_evidence(create_exception("a"), Some(PASS)), 0.1, run_round)
                .0,
            Decision::Verdict(expected)
        );
    }
}

#[test]
fn recurring_failure_without_baseline_is_failed() {
    let run_round = |_, round| (if round == 4 { create_exception("a") } else { PASS }, PASS);
    assert_eq!(
        retry_until_decided(create_evidence(create_exception("a"), None), 0.1, run_round).0,
        Decision::Verdict(Verdict::Failed)
    );
    assert_eq!(decide_verdict(&create_evidence(Outcome::skipped("no"), None)), Decision::NoFinding);
}

/// Simulates 500 tests that failed in their first patched run and have the given failure rates, and
/// returns how many are reported as regressions.
fn count_regressions(patched_rate: f64, base_rate: f64) -> usize {
    let mut state = 1_u64;
    let mut sample_outcome = move |rate: f64| {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        if ((state >> 33) as f64) < rate * f64::from(1_u32 << 31) {
            create_failure(FailureKind::Exception, "")
        } else {
            PASS
        }
    };
    let mut run_trial = || {
        retry_until_decided(
            create_evidence(create_exception(""), Some(sample_outcome(base_rate))),
            0.1,
            |_, _| (sample_outcome(patched_rate), sample_outcome(base_rate)),
        )
        .0
    };
    (0..500).filter(|_| run_trial() == Decision::Verdict(Verdict::Regression)).count()
}

#[test]
fn intermittent_regressions_are_detected_with_few_false_positives() {
    assert!(count_regressions(0.5, 0.0) >= 499);
    assert!(count_regressions(0.25, 0.0) >= 485);
    for rate in [0.05, 0.1, 0.25, 0.5] {
        let false_positive_count = count_regressions(rate, rate);
        assert!(false_positive_count <= 12, "{false_positive_count} of 500 at {rate}");
    }
}

#[test]
fn two_failures_in_twenty_rounds_are_not_significant() {
    let run_round = |_, round| {
        (
            if round % 10 == 3 { create_exception("a") } else { PASS },
            if round == 31 { create_exception("a") } else { PASS },
        )
    };
    assert_eq!(
        retry_until_decided(create_evidence(create_exception("a"), Some(PASS)), 0.1, run_round),
        (Decision::Verdict(Verdict::Flaky), 32)
    );
}

#[test]
fn one_recurrence_confirms_a_failure_without_baseline() {
    let run_round = |_, round| (if round == 1 { create_exception("a") } else { PASS }, PASS);
    assert_eq!(
        retry_until_decided(create_evidence(create_exception("a"), None), 0.1, run_round),
        (Decision::Verdict(Verdict::Failed), 2)
    );
}

#[test]
fn fixed_verdict_requires_the_baseline_failure_to_recur() {
    let retry_with = |round: (Outcome, Outcome)| {
        retry_until_decided(create_evidence(PASS, Some(create_exception("a"))), 0.1, |_, _| {
            round.clone()
        })
    };
    assert_eq!(retry_with((PASS, create_exception("a"))), (Decision::Verdict(Verdict::Fixed), 3));
    assert_eq!(retry_with((PASS, PASS)), (Decision::NoFinding, 1));
    assert_eq!(
        retry_with((create_exception("a"), create_exception("a"))),
        (Decision::Verdict(Verdict::Flaky), 1)
    );
}

#[test]
fn single_baseline_hang_does_not_cover_a_consistent_patched_hang() {
    let hang = create_failure(FailureKind::Hang, "a");
    let evidence = Evidence {
        baseline_in_module: Some(hang.clone()),
        ..create_evidence(hang.clone(), Some(PASS))
    };
    assert_eq!(
        retry_until_decided(evidence, 120.0, |_, _| (hang.clone(), PASS)).0,
        Decision::Verdict(Verdict::Regression)
    );
}

#[test]
fn fisher_p_values_match_the_exact_fractions() {
    for (patched, baseline, rounds, expected) in [
        (3, 0, 3, 1.0 / 20.0),
        (3, 1, 4, 17.0 / 70.0),
        (0, 2, 5, 1.0),
        (5, 5, 5, 1.0),
        (2, 0, 20, 19.0 / 78.0),
    ] {
        let p_value = compute_fisher_p_value(patched, baseline, rounds);
        assert!(
            (p_value - expected).abs() < 1e-9,
            "{patched} and {baseline} of {rounds}: {p_value}"
        );
    }
}
