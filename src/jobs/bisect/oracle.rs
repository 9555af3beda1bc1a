//! Runs the tests or the command of a bisection on one build.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fmt;
use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::bail_with_code;
use crate::model::case_selection::CaseSelection;
use crate::model::outcome::Outcome;
use crate::model::signature::compute_group_key;
use crate::model::text::get_last_lines;
use crate::store::Store;
use crate::suite::job::Job;
use crate::suite::runner::Runner;
use crate::suite::{Settings, Target, modules};
use crate::sys::process::environment::Environment;
use crate::sys::process::supervisor::EMULATOR_VARIABLE;
use crate::sys::process::{Task, Termination};

/// The exit status with which a command marks a build as untestable, as for `git bisect run`.
const SKIP_EXIT_STATUS: i32 = 125;
const COMMAND_TIMEOUT: Duration = Duration::from_secs(3600);
/// The `module` of the only item that a command produces. It is printed in the result.
const COMMAND_ITEM_NAME: &str = "the command";

/// A test case, a test module or the user's command.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Item {
    pub module: String,
    pub case: Option<String>,
}

/// The result of an item in one run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ItemState {
    Passed,
    Skipped,
    ExpectedFailure,
    /// `cause` is the first line of a test's failure signature. A command has none.
    Failed {
        cause: Option<String>,
    },
}

impl ItemState {
    /// `None` if the test did not run.
    fn from_outcome(module: &str, outcome: &Outcome) -> Option<Self> {
        Some(match outcome {
            Outcome::Passed => Self::Passed,
            Outcome::NotRun | Outcome::Excluded => return None,
            Outcome::Skipped { .. } => Self::Skipped,
            Outcome::ExpectedFailure => Self::ExpectedFailure,
            _ => {
                let signature = compute_group_key(module, outcome);
                Self::Failed {
                    cause: Some(signature.lines().next().unwrap_or_default().to_owned()),
                }
            }
        })
    }

    pub fn is_failure(&self) -> bool {
        matches!(self, Self::Failed { .. })
    }
}

/// Completes a sentence that starts with "it".
impl fmt::Display for ItemState {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Passed => write!(formatter, "passes"),
            Self::Skipped => write!(formatter, "is skipped"),
            Self::ExpectedFailure => write!(formatter, "is an expected failure"),
            Self::Failed { cause: None } => write!(formatter, "fails"),
            Self::Failed { cause: Some(cause) } => write!(formatter, "fails with {cause}"),
        }
    }
}

/// The state of each item in one run. An item that does not exist or did not run has no entry.
pub type Observation = BTreeMap<Item, ItemState>;

pub enum Predicate {
    Tests {
        modules: Vec<String>,
        settings: Settings,
    },
    /// The shell command of `--run`.
    Command(String),
}

impl Predicate {
    /// Runs the tests or the command once. `item_filter` restricts the tests to its items.
    /// Returns `None` if the command exits with [`SKIP_EXIT_STATUS`].
    pub(super) fn observe_build(
        &self,
        store: &Store,
        target: &Target,
        item_filter: Option<&BTreeSet<Item>>,
    ) -> Result<Option<Observation>> {
        match self {
            Self::Command(command) => run_command(command, target),
            Self::Tests { modules, settings } => {
                run_tests(store, target, modules, settings, item_filter).map(Some)
            }
        }
    }
}

fn run_command(command: &str, target: &Target) -> Result<Option<Observation>> {
    let environment = Environment::inherit_all()
        .without_variables(&["PYTHONHOME"])
        .prepend_to_path(&target.root)
        .with_optional_variable(
            EMULATOR_VARIABLE,
            target.environment.get_variables().get(OsStr::new(EMULATOR_VARIABLE)),
        )
        .with_variable("CPATCH_PYTHON", &target.python);
    let task = Task::new("sh", &environment).args(["-c", command]);
    let finished = task.with_timeout(COMMAND_TIMEOUT).run_unlogged(|_| {})?;
    let state = match finished.termination {
        Termination::Exited(0) => ItemState::Passed,
        Termination::Exited(SKIP_EXIT_STATUS) => return Ok(None),
        Termination::Exited(126 | 127) => {
            bail_with_code!(
                BadInput,
                "the --run command cannot be started:\n{}",
                get_last_lines(&finished.output, 5)
            )
        }
        _ => ItemState::Failed { cause: None },
    };
    let item = Item { module: COMMAND_ITEM_NAME.to_owned(), case: None };
    Ok(Some(Observation::from([(item, state)])))
}

/// The cases of `module` that `item_filter` selects; `None` if it has no item of that module.
fn select_cases(module: &str, item_filter: Option<&BTreeSet<Item>>) -> Option<CaseSelection> {
    let Some(items) = item_filter else { return Some(CaseSelection::All) };
    let items = Vec::from_iter(items.iter().filter(|item| item.module == module));
    if items.is_empty() {
        return None;
    }
    // An item without a case is the module itself, so all of its cases must run.
    let cases = items.iter().map(|item| item.case.clone()).collect::<Option<_>>();
    Some(cases.map_or(CaseSelection::All, CaseSelection::Only))
}

fn run_tests(
    store: &Store,
    target: &Target,
    module_names: &[String],
    settings: &Settings,
    item_filter: Option<&BTreeSet<Item>>,
) -> Result<Observation> {
    let mut jobs = Vec::new();
    for module in module_names {
        if let Some(selection) = select_cases(module, item_filter)
            && modules::has_module(target, module)
        {
            jobs.push(Job::new(target, module, selection));
        }
    }
    let mut observation = Observation::new();
    for (job, report) in Runner::new(store, target, settings.clone())?.run_one_per_core(jobs)? {
        for (case, outcome) in report.result.iter_outcomes() {
            if let Some(state) = ItemState::from_outcome(&job.module, outcome) {
                let item = Item { module: job.module.clone(), case: case.map(str::to_owned) };
                observation.insert(item, state);
            }
        }
    }
    Ok(observation)
}
