//! The results of one module on the baseline build, and the cases that still have to run there.
//!
//! The baseline never runs the full suite. It lists each module's cases, which reveals those that
//! the patch removed, and runs only the cases that did not pass on the patched build.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::Dependencies;
use crate::model::case_selection::CaseSelection;
use crate::model::outcome::{ModuleResult, Outcome};

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Baseline {
    /// Every case of the module, with outcomes for those that were selected to run.
    pub selected_result: Option<ModuleResult>,
    /// The result of a run of the full module.
    pub full_result: Option<ModuleResult>,
    /// A selection runs at most once, so that a case that never runs cannot cause an infinite loop.
    #[serde(skip)]
    has_run_selection: bool,
    /// `full_result` is from the current run, not from the cache.
    #[serde(skip)]
    has_run_full_module: bool,
    #[serde(skip)]
    pub dependencies: Dependencies,
    /// At least one job was not traced, so `dependencies` is incomplete.
    #[serde(skip)]
    pub is_untraced: bool,
}

impl Baseline {
    pub fn from_full_result(result: ModuleResult) -> Self {
        Self {
            selected_result: Some(result.clone()),
            full_result: Some(result),
            has_run_selection: true,
            has_run_full_module: true,
            ..Self::default()
        }
    }

    /// Returns the cases to run next on the baseline, or `None` if `patched` can be compared.
    /// In `patched`, known failures must be marked as excluded. `is_partial` means that it does
    /// not list every case.
    pub fn get_next_selection(
        &self,
        patched: &ModuleResult,
        is_partial: bool,
    ) -> Option<CaseSelection> {
        let lists_all_cases = patched.is_loaded() && !is_partial;
        let needs_baseline = |case: &str| match patched.cases.get(case) {
            Some(outcome) => matches!(
                outcome,
                Outcome::Failed(_) | Outcome::Skipped { .. } | Outcome::ExpectedFailure
            ),
            None => lists_all_cases,
        };
        let Some(baseline) = &self.selected_result else {
            return Some(if lists_all_cases {
                CaseSelection::Except(filter_case_names(patched, |case| !needs_baseline(case)))
            } else {
                CaseSelection::Only(filter_case_names(patched, needs_baseline))
            });
        };
        let missing_cases = filter_case_names(baseline, |case| {
            needs_baseline(case) && baseline.cases[case] == Outcome::NotRun
        });
        if !missing_cases.is_empty() && !self.has_run_selection {
            return Some(CaseSelection::Only(missing_cases));
        }
        // A baseline failure in isolation does not show that a failure is preexisting, because the
        // case may depend on other cases of its module.
        let fails_on_both_builds = patched.cases.iter().any(|(case, outcome)| {
            outcome.is_failure() && baseline.get_outcome(Some(case)).is_failure()
        });
        let is_module_failed_or_skipped = lists_all_cases
            && matches!(patched.module, Outcome::Failed(_) | Outcome::Skipped { .. });
        // A cached environment change is valid only if rerunning the failing cases reproduced it.
        let has_valid_full_result = self.full_result.as_ref().is_some_and(|full_result| {
            self.has_run_full_module
                || !full_result.module.is_failure()
                || full_result.module.has_same_signatures(&baseline.module)
        });
        (!has_valid_full_result && (fails_on_both_builds || is_module_failed_or_skipped))
            .then_some(CaseSelection::All)
    }

    pub fn add_result(&mut self, selection: &CaseSelection, result: ModuleResult) {
        if *selection == CaseSelection::All {
            self.full_result = Some(result);
            self.has_run_full_module = true;
            return;
        }
        self.has_run_selection = true;
        // If the module fails to load, a full run would have the same result.
        if self.full_result.is_none() && !result.is_loaded() {
            self.full_result = Some(result.clone());
        }
        match &mut self.selected_result {
            Some(selected_result) => selected_result.merge_result(result),
            None => self.selected_result = Some(result),
        }
    }

    /// Removes the failures, because each run must reproduce a baseline failure itself.
    pub fn into_cacheable(mut self) -> Self {
        for result in [&mut self.selected_result, &mut self.full_result] {
            result.take_if(|result| !result.can_rerun_failures_only());
        }
        let outcomes = self.selected_result.iter_mut().flat_map(ModuleResult::iter_outcomes_mut);
        for (case, outcome) in outcomes.filter(|(_, outcome)| outcome.is_failure()) {
            *outcome = if case.is_some() { Outcome::NotRun } else { Outcome::Passed };
        }
        Self { has_run_selection: false, has_run_full_module: false, ..self }
    }
}

fn filter_case_names(result: &ModuleResult, predicate: impl Fn(&str) -> bool) -> BTreeSet<String> {
    result.cases.keys().filter(|case| predicate(case)).cloned().collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::failure::{Failure, FailureKind};

    #[test]
    fn cached_environment_change_is_valid_only_if_reproduced() {
        let create_failure = |kind| Outcome::Failed(vec![Failure::new(kind, "Error", "", "")]);
        let create_result = |module| ModuleResult {
            module,
            cases: [("case".to_owned(), create_failure(FailureKind::Exception))].into(),
        };
        let with_change = create_result(create_failure(FailureKind::Environment));
        let without_change = create_result(Outcome::Passed);
        for (rerun_result, expected_selection) in
            [(with_change.clone(), None), (without_change, Some(CaseSelection::All))]
        {
            let mut baseline = Baseline::from_full_result(with_change.clone()).into_cacheable();
            let selection = baseline.get_next_selection(&with_change, false).unwrap();
            assert_eq!(selection, CaseSelection::Only(with_change.list_failing_cases()));
            baseline.add_result(&selection, rerun_result);
            assert_eq!(baseline.get_next_selection(&with_change, false), expected_selection);
        }
    }
}
