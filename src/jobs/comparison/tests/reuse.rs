use super::*;

#[test]
fn unchanged_modules_are_reused_by_another_build() {
    let fixture = Fixture::new();
    let first_output = fixture.run_comparison(&fixture.create_build("first", &[]));
    assert_eq!(first_output.results.reused_count, 0);

    let output =
        fixture.run_comparison(&fixture.create_build("second", &[("Lib/unused.py", "edit")]));
    assert_eq!(output.results.reused_count, 2);
    assert!(output.jobs.is_empty(), "{:?}", output.jobs);
    assert_eq!(output.results.comparisons["test_alpha"].patched, create_result(Outcome::Passed));
    assert!(
        output.conclusion.incomplete_reasons.is_empty(),
        "{:?}",
        output.conclusion.incomplete_reasons
    );
}

#[test]
fn changed_dependency_reruns_only_the_dependent_module() {
    let fixture = Fixture::new();
    fixture.run_comparison(&fixture.create_build("first", &[]));

    let patched = fixture.create_build("second", &[("Lib/alpha.py", "edit")]);
    let output = fixture.run_comparison(&patched);
    assert_eq!(output.list_selections(&patched, "test_alpha"), [CaseSelection::All]);
    assert_eq!(output.list_selections(&patched, "test_beta"), []);
    assert_eq!(output.results.run_reasons["test_alpha"], "Lib/alpha.py changed");
}

#[test]
fn only_the_failing_cases_of_a_cached_result_rerun() {
    let fixture = Fixture::new();
    let patched = fixture.create_build("patched", &[("Lib/alpha.py", "bug")]);
    fixture.run_comparison(&patched);

    let output = fixture.run_comparison(&patched);
    // One job rechecks the cached failure, and three are retries.
    assert_eq!(output.list_selections(&patched, "test_alpha"), vec![select_variable_case(); 4]);
    assert_eq!(output.list_verdicts(), [Verdict::Regression]);
    assert_eq!(
        output.results.comparisons["test_alpha"].patched.cases[PASSING_CASE],
        Outcome::Passed
    );
}

#[test]
fn cached_failure_that_does_not_reproduce_reruns_the_full_module() {
    let fixture = Fixture::new();
    let patched = fixture.create_build("patched", &[("Lib/alpha.py", "bug")]);
    fixture.run_comparison(&patched);

    let output = fixture.run_with_script(&patched, |_| create_result(Outcome::Passed));
    let expected_selections = [select_variable_case(), CaseSelection::All];
    assert_eq!(output.list_selections(&patched, "test_alpha"), expected_selections);
}

#[test]
fn cached_baseline_is_invalidated_only_by_its_dependencies() {
    let mut fixture = Fixture::new();
    let patched = fixture.create_build("patched", &[("Lib/alpha.py", "edit")]);
    let mut count_baseline_jobs = |key, edits: &[(&str, &str)]| {
        fixture.base = fixture.create_build(key, edits);
        fixture.run_comparison(&patched).iter_jobs(&fixture.base, "test_alpha").count()
    };
    assert_eq!(count_baseline_jobs("first_base", &[]), 1);
    assert_eq!(count_baseline_jobs("second_base", &[("Lib/beta.py", "upstream edit")]), 0);
    assert_eq!(count_baseline_jobs("third_base", &[("Lib/alpha.py", "upstream edit")]), 1);
}

#[test]
fn recorded_failure_overrides_a_cached_pass() {
    let mut fixture = Fixture::new();
    let patched = fixture.create_build("patched", &[("Lib/alpha.py", "edit")]);
    fixture.run_comparison(&patched);
    // A result with a crash is not cached, so the cached pass remains.
    fixture.fresh = true;
    let crashing_output = fixture.run_with_script(&patched, |job| {
        if job.target.key == "patched" && job.module == "test_alpha" {
            return create_result(create_failed_outcome(FailureKind::Crash));
        }
        compute_module_result(job)
    });
    fixture.fresh = false;

    let output = fixture.run_comparison(&patched);
    let expected_reason = format!("{VARIABLE_CASE} failed in an earlier run of the same code");
    assert_eq!(output.results.run_reasons["test_alpha"], expected_reason);
    assert_eq!(output.list_selections(&patched, "test_alpha"), [CaseSelection::All]);
    assert_eq!(output.results.reused_count, 1);
    let failing_seed = crashing_output.conclusion.findings[0].seed.unwrap();
    assert_eq!(output.list_seeds(&patched, "test_alpha"), [failing_seed]);
}

#[test]
fn preexisting_failure_reruns_only_if_the_patch_reaches_its_module() {
    let mut fixture = Fixture::new();
    let failing_test = ("Lib/test/test_alpha.py", "edit");
    let fail_in_alpha = |job: &Job| match &*job.module {
        "test_alpha" => create_result(create_failed_outcome(FailureKind::Exception)),
        _ => compute_module_result(job),
    };
    fixture.base = fixture.create_build("failing_base", &[failing_test]);
    let count_jobs = |key, edit| {
        let patched = fixture.create_build(key, &[failing_test, edit]);
        let output = fixture.run_with_script(&patched, fail_in_alpha);
        assert_eq!(output.list_verdicts(), [Verdict::Preexisting]);
        output.jobs.iter().filter(|job| job.module == "test_alpha").count()
    };
    assert_ne!(count_jobs("first", ("Lib/beta.py", "first edit")), 0);
    assert_eq!(count_jobs("second", ("Lib/beta.py", "second edit")), 0);
    for _ in 0..2 {
        assert_ne!(count_jobs("third", ("Lib/alpha.py", "edit")), 0);
    }
}
