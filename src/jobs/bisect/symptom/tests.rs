//! In these tests an observation is a string with one character for each of the cases `test_0`,
//! `test_1` and so on: `.` passed, `F` failed, `s` skipped, `x` expected failure, `-` absent.

use std::cell::RefCell;

use super::Endpoint::{Bad, Good};
use super::*;
use crate::jobs::bisect::search::find_first_different;

/// Parses `states`, and keeps only the items of `item_filter`.
fn parse_observation(states: &str, item_filter: Option<&BTreeSet<Item>>) -> Observation {
    let mut observation = Observation::new();
    for (index, symbol) in states.chars().enumerate() {
        let state = match symbol {
            '.' => ItemState::Passed,
            'F' => ItemState::Failed { cause: Some("ValueError".to_owned()) },
            's' => ItemState::Skipped,
            'x' => ItemState::ExpectedFailure,
            _ => continue,
        };
        let item = Item { module: "test_module".to_owned(), case: Some(format!("test_{index}")) };
        if item_filter.is_none_or(|items| items.contains(&item)) {
            observation.insert(item, state);
        }
    }
    observation
}

/// One call of the observer.
#[derive(Clone, Copy)]
struct Request {
    endpoint: Endpoint,
    is_isolated: bool,
    /// The number of earlier runs at `endpoint`.
    run_index: usize,
}

/// Returns the symptom, and the numbers of runs at the good and the bad endpoint.
fn find_symptom(
    regressions_only: bool,
    script: impl Fn(Request) -> &'static str,
) -> (Option<Symptom>, [usize; 2]) {
    let run_counts = RefCell::new([0, 0]);
    let observe = |endpoint: Endpoint, item_filter: Option<&BTreeSet<Item>>| {
        let run_count = &mut run_counts.borrow_mut()[endpoint as usize];
        let request =
            Request { endpoint, is_isolated: item_filter.is_some(), run_index: *run_count };
        *run_count += 1;
        Ok(parse_observation(script(request), item_filter))
    };
    (Symptom::find(observe, regressions_only).unwrap(), run_counts.into_inner())
}

fn find_deterministic_symptom(good: &'static str, bad: &'static str) -> Option<Symptom> {
    find_symptom(false, |request| if request.endpoint == Good { good } else { bad }).0
}

/// `test_1` fails in every second run of the bad endpoint.
fn find_intermittent_symptom() -> (Option<Symptom>, [usize; 2]) {
    find_symptom(true, |request| match request.endpoint {
        Bad if request.run_index % 2 == 1 => ".F",
        _ => "..",
    })
}

fn format_changes(symptom: &Symptom) -> Vec<String> {
    let format_state = |state: Option<String>| state.unwrap_or("absent".to_owned());
    let lines = symptom.to_description().items.into_iter().map(|((_, case), good, bad)| {
        format!("{}: {} -> {}", case.unwrap(), format_state(good), format_state(bad))
    });
    lines.collect()
}

/// Asserts that classifying a point makes exactly `runs`, where `None` is an untestable run.
#[track_caller]
fn assert_classification(symptom: &Symptom, runs: &[Option<&str>], expected: Answer) {
    let mut runs = runs.iter();
    let answer = symptom.classify_point(|item_filter| {
        assert_eq!(item_filter.is_some(), symptom.reproduces_in_isolation);
        let states = runs.next().expect("more runs than expected");
        Ok(states.map(|states| parse_observation(states, item_filter)))
    });
    assert_eq!(answer.unwrap(), expected);
    assert_eq!(runs.len(), 0, "fewer runs than expected");
}

#[test]
fn a_deterministic_failure_is_tested_in_isolation() {
    let (symptom, run_counts) =
        find_symptom(true, |request| if request.endpoint == Good { "..F" } else { ".FF" });
    let symptom = symptom.unwrap();
    assert_eq!(format_changes(&symptom), ["test_1: passes -> fails with ValueError"]);
    assert_eq!(symptom.run_count, 1);
    assert!(symptom.reproduces_in_isolation);
    assert_eq!(run_counts, [4, 4]);
}

#[test]
fn an_intermittent_failure_needs_several_runs_of_the_full_module() {
    let (symptom, run_counts) = find_intermittent_symptom();
    let symptom = symptom.unwrap();
    assert_eq!(format_changes(&symptom), ["test_1: passes -> fails with ValueError"]);
    assert_eq!(symptom.run_count, 10);
    assert!(!symptom.reproduces_in_isolation);
    assert_eq!(run_counts, [14, 8]);
}

#[test]
fn the_run_count_grows_as_the_failure_rate_falls() {
    for (failing_run_index, expected_run_count) in [(0, 17), (1, 21), (9, 30)] {
        let (symptom, _) = find_symptom(true, |request| match request.endpoint {
            Bad if request.run_index == failing_run_index => "F",
            _ => ".",
        });
        assert_eq!(symptom.unwrap().run_count, expected_run_count, "{failing_run_index}");
    }
}

#[test]
fn a_failure_that_depends_on_other_cases_is_tested_in_the_full_module() {
    let (symptom, _) = find_symptom(true, |request| match request.endpoint {
        Bad if !request.is_isolated => ".F",
        _ => "..",
    });
    let symptom = symptom.unwrap();
    assert_eq!(format_changes(&symptom), ["test_1: passes -> fails with ValueError"]);
    assert_eq!(symptom.run_count, 1);
    assert!(!symptom.reproduces_in_isolation);
}

#[test]
fn equal_endpoints_have_no_symptom() {
    assert_eq!(find_symptom(false, |_| ".Fs"), (None, [1, MAX_DETECTION_RUN_COUNT]));
}

#[test]
fn a_failure_that_is_intermittent_at_both_endpoints_is_no_symptom() {
    let (symptom, _) =
        find_symptom(true, |request| if request.run_index % 2 == 1 { "F" } else { "." });
    assert_eq!(symptom, None);
}

#[test]
fn a_fix_is_a_symptom_unless_only_regressions_are_searched() {
    let symptom = find_deterministic_symptom("F", ".").unwrap();
    assert_eq!(format_changes(&symptom), ["test_0: fails with ValueError -> passes"]);
    let (symptom, _) =
        find_symptom(true, |request| if request.endpoint == Good { "F" } else { "." });
    assert_eq!(symptom, None);
}

#[test]
fn failures_take_precedence_over_other_changes() {
    let symptom = find_deterministic_symptom("...-", "sx-.").unwrap();
    assert_eq!(
        format_changes(&symptom),
        [
            "test_0: passes -> is skipped",
            "test_1: passes -> is an expected failure",
            "test_2: passes -> absent"
        ]
    );
    let symptom = find_deterministic_symptom("...-", "sx-F").unwrap();
    assert_eq!(format_changes(&symptom), ["test_3: absent -> fails with ValueError"]);
}

#[test]
fn a_deterministic_symptom_must_occur_twice_at_a_point() {
    let symptom = find_deterministic_symptom(".", "F").unwrap();
    assert_classification(&symptom, &[Some(".")], Answer::Same);
    assert_classification(&symptom, &[Some("-")], Answer::Same);
    assert_classification(&symptom, &[Some("F"), Some("F")], Answer::Different);
    assert_classification(&symptom, &[Some("F"), Some("."), Some("F")], Answer::Different);
    assert_classification(&symptom, &[Some("F"), Some("."), Some(".")], Answer::Same);
    assert_classification(&symptom, &[Some("F"), None], Answer::Unknown);
}

#[test]
fn an_intermittent_symptom_must_occur_once_at_a_point() {
    let symptom = find_intermittent_symptom().0.unwrap();
    let mut runs = [Some(".."); 10];
    assert_classification(&symptom, &runs, Answer::Same);
    runs[9] = Some(".F");
    assert_classification(&symptom, &runs, Answer::Different);
}

#[test]
fn the_search_finds_the_culprit_of_each_kind_of_symptom() {
    const STEP_COUNT: usize = 12;
    // Whether a bad point fails, given the index of the run and whether it is isolated.
    type FailureRule = fn(usize, bool) -> bool;
    let rules: [(&str, FailureRule); 3] = [
        ("deterministic", |_, _| true),
        ("intermittent", |run_index, _| run_index % 4 == 3),
        ("dependent on other cases", |_, is_isolated| !is_isolated),
    ];
    for (kind, should_fail) in rules {
        let get_states = |is_bad: bool, run_index, is_isolated| {
            if is_bad && should_fail(run_index, is_isolated) { ".F" } else { ".." }
        };
        let (symptom, _) = find_symptom(true, |request| {
            get_states(request.endpoint == Bad, request.run_index, request.is_isolated)
        });
        let symptom = symptom.unwrap();
        for culprit in 1..=STEP_COUNT {
            let candidates = find_first_different(&[1.0; STEP_COUNT], |point| {
                let mut run_index = 0;
                symptom.classify_point(|item_filter| {
                    let states = get_states(point >= culprit, run_index, item_filter.is_some());
                    run_index += 1;
                    Ok(Some(parse_observation(states, item_filter)))
                })
            });
            assert_eq!(candidates.unwrap(), culprit..=culprit, "{kind}");
        }
    }
}
