//! Determines how the two endpoints of a bisection differ, and whether a point between them shows
//! that difference. Runs are made through a callback, so this module builds nothing.

#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::oracle::{Item, ItemState, Observation};
use super::search::Answer;

/// Repetitions at each endpoint, to distinguish a deterministic difference from an intermittent one.
const ENDPOINT_REPETITION_COUNT: usize = 3;
/// The bad endpoint is run until it differs, at most this often and for [`DETECTION_TIMEOUT`].
const MAX_DETECTION_RUN_COUNT: usize = 10;
const DETECTION_TIMEOUT: Duration = Duration::from_secs(60);
/// The accepted probability that a bad point never shows an intermittent symptom.
const FALSE_NEGATIVE_PROBABILITY: f64 = 0.01;
const MIN_INTERMITTENT_RUN_COUNT: f64 = 10.0;
const MAX_INTERMITTENT_RUN_COUNT: f64 = 30.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Endpoint {
    Good,
    Bad,
}

/// The states of an item at the two endpoints. A state is `None` where the item does not exist.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct StateChange {
    item: Item,
    good_state: Option<ItemState>,
    bad_state: Option<ItemState>,
}

impl StateChange {
    fn involves_failure(&self) -> bool {
        self.good_state.iter().chain(&self.bad_state).any(ItemState::is_failure)
    }
}

/// The difference between the two endpoints.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Symptom {
    changes: Vec<StateChange>,
    /// How many runs without the symptom make a point good. It is 1 for a deterministic symptom.
    run_count: usize,
    /// Whether the items show the symptom when the other cases of their modules do not run.
    reproduces_in_isolation: bool,
}

/// A module and, optionally, one of its cases.
type ItemName = (String, Option<String>);

/// A symptom as text, for display.
pub struct SymptomDescription {
    /// Each item, with its state at the good endpoint and at the bad one; `None` where it does
    /// not exist.
    pub items: Vec<(ItemName, Option<String>, Option<String>)>,
    /// How many runs without the symptom make a point good.
    pub run_count: usize,
}

impl Symptom {
    /// Runs both endpoints until they differ, or often enough to conclude that they do not.
    /// `observe` makes one run, which its second argument may restrict to some items.
    pub fn find(
        observe: impl Fn(Endpoint, Option<&BTreeSet<Item>>) -> Result<Observation>,
        regressions_only: bool,
    ) -> Result<Option<Self>> {
        let compare_runs = |good_runs: &[Observation], bad_runs: &[Observation]| {
            Self::from_observations(good_runs, bad_runs, regressions_only)
        };
        let repeat_run = |endpoint, run_count, item_filter| {
            (0..run_count).map(|_| observe(endpoint, item_filter)).collect::<Result<Vec<_>>>()
        };

        let start_time = Instant::now();
        let mut good_runs = vec![observe(Endpoint::Good, None)?];
        let mut bad_runs = vec![observe(Endpoint::Bad, None)?];
        while compare_runs(&good_runs, &bad_runs).is_none()
            && bad_runs.len() < MAX_DETECTION_RUN_COUNT
            && start_time.elapsed() < DETECTION_TIMEOUT
        {
            bad_runs.push(observe(Endpoint::Bad, None)?);
        }
        let Some(initial_symptom) = compare_runs(&good_runs, &bad_runs) else { return Ok(None) };

        let items = initial_symptom.list_items();
        let isolated_symptom = compare_runs(
            &repeat_run(Endpoint::Good, ENDPOINT_REPETITION_COUNT, Some(&items))?,
            &repeat_run(Endpoint::Bad, ENDPOINT_REPETITION_COUNT, Some(&items))?,
        );
        if let Some(symptom) = isolated_symptom
            && symptom.run_count == 1
            && bad_runs.len() == 1
        {
            return Ok(Some(Self { reproduces_in_isolation: true, ..symptom }));
        }

        // The symptom is intermittent, or depends on other cases. The good endpoint is repeated
        // too, because an intermittent failure that also occurs there is no difference.
        bad_runs.extend(repeat_run(Endpoint::Bad, ENDPOINT_REPETITION_COUNT, None)?);
        let good_run_count = compare_runs(&good_runs, &bad_runs)
            .map_or(0, |symptom| symptom.run_count.max(ENDPOINT_REPETITION_COUNT));
        good_runs.extend(repeat_run(Endpoint::Good, good_run_count, None)?);
        Ok(compare_runs(&good_runs, &bad_runs))
    }

    /// Selects the items that have one state in all `good_runs` and another in any of `bad_runs`.
    fn from_observations(
        good_runs: &[Observation],
        bad_runs: &[Observation],
        regressions_only: bool,
    ) -> Option<Self> {
        let find_change = |item: &Item| {
            let good_state = good_runs[0].get(item);
            let mut bad_states = bad_runs.iter().map(|run| run.get(item));
            let bad_state = bad_states.find(|&state| is_different(good_state, state))?;
            let is_deterministic = good_runs.iter().all(|run| run.get(item) == good_state);
            let is_ignored_fix = regressions_only && bad_state == Some(&ItemState::Passed);
            (is_deterministic && !is_ignored_fix).then(|| StateChange {
                item: item.clone(),
                good_state: good_state.cloned(),
                bad_state: bad_state.cloned(),
            })
        };
        let items: BTreeSet<_> =
            good_runs.iter().chain(bad_runs).flat_map(|run| run.keys()).collect();
        let mut changes: Vec<_> = items.into_iter().filter_map(find_change).collect();
        // Tests are added and removed for unrelated reasons, so failures take precedence.
        if changes.iter().any(StateChange::involves_failure) {
            changes.retain(StateChange::involves_failure);
        }
        let mut symptom = Self { changes, run_count: 1, reproduces_in_isolation: false };
        let occurrence_count = bad_runs.iter().filter(|run| symptom.occurs_in(run)).count();
        if occurrence_count == 0 {
            return None;
        }
        if occurrence_count < bad_runs.len() {
            let rate = occurrence_count as f64 / bad_runs.len() as f64;
            let run_count = (FALSE_NEGATIVE_PROBABILITY.ln() / (1.0 - rate).ln()).ceil();
            symptom.run_count =
                run_count.clamp(MIN_INTERMITTENT_RUN_COUNT, MAX_INTERMITTENT_RUN_COUNT) as usize;
        }
        Some(symptom)
    }

    /// Runs one point until it is known to be good or bad. `observe` makes one run, restricted to
    /// the items of its argument if there are any, and returns `None` if the point is untestable.
    pub fn classify_point(
        &self,
        mut observe: impl FnMut(Option<&BTreeSet<Item>>) -> Result<Option<Observation>>,
    ) -> Result<Answer> {
        let item_filter = self.reproduces_in_isolation.then(|| self.list_items());
        // One occurrence may be caused by the machine, so a deterministic symptom must occur twice.
        let required_count = if self.run_count == 1 { 2 } else { 1 };
        let mut occurrence_count = 0;
        let mut clean_count = 0;
        while occurrence_count < required_count && clean_count < self.run_count + occurrence_count {
            match observe(item_filter.as_ref())? {
                Some(observation) if self.occurs_in(&observation) => occurrence_count += 1,
                Some(_) => clean_count += 1,
                None => return Ok(Answer::Unknown),
            }
        }
        Ok(if occurrence_count == required_count { Answer::Different } else { Answer::Same })
    }

    pub fn to_description(&self) -> SymptomDescription {
        let format_state = |state: &Option<ItemState>| state.as_ref().map(ItemState::to_string);
        let items = self.changes.iter().map(|StateChange { item, good_state, bad_state }| {
            let name = (item.module.clone(), item.case.clone());
            (name, format_state(good_state), format_state(bad_state))
        });
        SymptomDescription { items: items.collect(), run_count: self.run_count }
    }

    fn occurs_in(&self, observation: &Observation) -> bool {
        self.changes.iter().any(|change| {
            let state = observation.get(&change.item);
            // A missing item is the symptom only if it is also missing at the bad endpoint.
            is_different(change.good_state.as_ref(), state)
                && (state.is_some() || change.bad_state.is_none())
        })
    }

    fn list_items(&self) -> BTreeSet<Item> {
        self.changes.iter().map(|change| change.item.clone()).collect()
    }
}

/// An item that does not exist at the good endpoint is a difference only if it fails.
fn is_different(good_state: Option<&ItemState>, state: Option<&ItemState>) -> bool {
    good_state != state && (good_state.is_some() || state.is_some_and(ItemState::is_failure))
}
