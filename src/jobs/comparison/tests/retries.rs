use std::sync::atomic::{AtomicBool, Ordering};

use super::*;
use crate::model::finding::RetryScope;

/// Returns the scope, round count, and patched and baseline failure counts of the first finding.
fn list_retry_counts(output: &RunOutput) -> Vec<(RetryScope, usize, usize, Option<usize>)> {
    let repetitions = output.conclusion.findings[0].repetitions.iter();
    repetitions
        .map(|counts| {
            (
                counts.scope,
                counts.round_count,
                counts.patched_failure_count,
                counts.baseline_failure_count,
            )
        })
        .collect()
}

#[test]
fn consistent_failure_is_a_regression_after_three_rounds() {
    let fixture = Fixture::new();
    let patched = fixture.create_build("patched", &[("Lib/alpha.py", "bug")]);
    let output = fixture.run_comparison(&patched);

    assert_eq!(output.list_verdicts(), [Verdict::Regression]);
    assert_eq!(output.conclusion.findings[0].case.as_deref(), Some(VARIABLE_CASE));
    assert_eq!(list_retry_counts(&output), [(RetryScope::Isolated, 3, 3, Some(0))]);
    assert_eq!(
        output.list_selections(&patched, "test_alpha")[1..],
        vec![select_variable_case(); 3]
    );
    assert_eq!(output.list_selections(&patched, "test_beta"), [CaseSelection::All]);
}

#[test]
fn each_round_uses_one_new_seed_on_both_builds() {
    let fixture = Fixture::new();
    let patched = fixture.create_build("patched", &[("Lib/alpha.py", "bug")]);
    let output = fixture.run_comparison(&patched);

    let seeds = output.list_seeds(&patched, "test_alpha");
    assert_eq!(BTreeSet::from_iter(&seeds).len(), 4, "{seeds:?}");
    assert_eq!(output.list_seeds(&fixture.base, "test_alpha"), seeds);
    assert_eq!(output.conclusion.findings[0].seed, seeds.last().copied());
}

#[test]
fn failure_that_does_not_recur_in_any_scope_is_flaky() {
    let fixture = Fixture::new();
    let patched = fixture.create_build("patched", &[("Lib/alpha.py", "edit")]);
    let has_failed = AtomicBool::new(false);
    let output = fixture.run_with_script(&patched, move |job| {
        if job.module == "test_alpha" && !has_failed.swap(true, Ordering::SeqCst) {
            return create_result(create_failed_outcome(FailureKind::Exception));
        }
        compute_module_result(job)
    });

    assert_eq!(output.list_verdicts(), [Verdict::Flaky]);
    let expected_counts = [
        (RetryScope::Isolated, 10, 0, Some(0)),
        (RetryScope::InModule, 10, 0, Some(0)),
        (RetryScope::SameSeed, 1, 0, Some(0)),
    ];
    assert_eq!(list_retry_counts(&output), expected_counts);
    let seeds = output.list_seeds(&patched, "test_alpha");
    assert_eq!(seeds.first(), seeds.last());
}

#[test]
fn failure_silenced_by_a_skip_is_retried_with_the_original_tests() {
    let mut fixture = Fixture::new();
    let library_edit = ("Lib/alpha.py", "bug");
    let patched =
        fixture.create_build("patched", &[library_edit, ("Lib/test/test_alpha.py", "skip")]);
    let original_tests = fixture.create_build("original_tests", &[library_edit]);
    fixture.original_tests = Some(original_tests.clone());
    let output = fixture.run_comparison(&patched);

    assert_eq!(output.list_verdicts(), [Verdict::Regression]);
    let finding = &output.conclusion.findings[0];
    assert_eq!(finding.outcome, create_failed_outcome(FailureKind::Exception));
    assert_eq!(finding.edited_test_outcome, Some(Outcome::skipped("disabled")));
    assert_eq!(output.list_selections(&patched, "test_alpha"), [CaseSelection::All]);
    // One job classifies the edit, and three are retries.
    assert_eq!(
        output.list_selections(&original_tests, "test_alpha"),
        vec![select_variable_case(); 4]
    );
}

#[test]
fn harness_fault_makes_every_run_incomplete() {
    let fixture = Fixture::new();
    let patched = fixture.create_build("patched", &[]);
    // The second run would skip the harness check if the faulty result had been cached.
    for _ in 0..2 {
        let output = fixture.run_with_script(&patched, |job| {
            if job.module != harness_check::MODULE {
                return compute_module_result(job);
            }
            let mut result = create_harness_result(Outcome::Passed);
            // A result with a module-level failure is cacheable only if a case failed too.
            let failure = create_failed_outcome(FailureKind::Exception);
            result.cases.insert("Outcomes.test_fails_in_a_subtest".to_owned(), failure);
            result
        });
        assert_eq!(output.list_verdicts(), []);
        let [message] = &output.conclusion.incomplete_reasons[..] else {
            panic!("expected one message, got {:?}", output.conclusion.incomplete_reasons)
        };
        assert!(message.ends_with("misreports a test that fails with an error"), "{message}");
    }
}
