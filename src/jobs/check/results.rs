//! The results that a run of `check` accumulates.

use std::collections::BTreeMap;

use anyhow::Result;

use super::name::CheckName;
use crate::model::check::{CheckResult, CheckStatus};
use crate::model::event::emit_status;
use crate::model::run::Run;

pub struct CheckResults<'a> {
    completed: BTreeMap<CheckName, CheckResult>,
    /// The values of `--skip`.
    skipped: &'a [String],
}

impl<'a> CheckResults<'a> {
    pub fn new(skipped: &'a [String]) -> Self {
        Self { completed: BTreeMap::new(), skipped }
    }

    /// Calls `execute` unless the user skipped `name`. A failure is reported immediately.
    pub fn run_check(
        &mut self,
        name: CheckName,
        execute: impl FnOnce() -> Result<CheckResult>,
    ) -> Result<()> {
        let is_skipped = self.skipped.iter().any(|skipped| skipped == name.as_str());
        let check =
            if is_skipped { name.create_check().mark_not_run("--skip") } else { execute()? };
        if check.status == CheckStatus::Failed {
            let first_detail = check.details.first().map_or("", String::as_str);
            emit_status(format!("failed: {}: {first_detail}", name.as_str()));
        }
        self.completed.insert(name, check);
        Ok(())
    }

    pub fn list_passed_names(&self) -> Vec<&str> {
        let passed = self.completed.iter().filter(|(_, check)| check.status == CheckStatus::Passed);
        passed.map(|(name, _)| name.as_str()).collect()
    }

    pub fn has_failure(&self) -> bool {
        self.completed.values().any(|check| check.status == CheckStatus::Failed)
    }

    /// Stores all checks in `run`. Those that were never reached get `not_run_reason`.
    pub fn store_in_run(mut self, run: &mut Run, not_run_reason: &str) {
        for name in CheckName::ALL {
            self.completed
                .entry(name)
                .or_insert_with(|| name.create_check().mark_not_run(not_run_reason));
        }
        for check in self.completed.values().filter(|check| check.is_inconclusive) {
            run.conclusion.incomplete_reasons.push(format!(
                "the check {} has no result: {}; {}",
                check.name,
                check.reason.as_deref().unwrap_or_default(),
                check.fix.as_deref().unwrap_or_default()
            ));
        }
        run.checks = self.completed.into_values().collect();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::jobs::check::name::NAMES;

    #[test]
    fn every_check_is_stored_in_the_order_of_the_report() {
        let skipped = ["ruff".to_owned()];
        let mut results = CheckResults::new(&skipped);
        for name in [CheckName::Refleaks, CheckName::Ruff, CheckName::News] {
            results.run_check(name, || Ok(name.create_check().mark_passed())).unwrap();
        }
        assert_eq!(results.list_passed_names(), ["news", "refleaks"]);
        let mut run = Run::new();
        results.store_in_run(&mut run, "not reached");
        assert_eq!(Vec::from_iter(run.checks.iter().map(|check| check.name.as_str())), NAMES);
        let reasons = Vec::from_iter(run.checks[..3].iter().map(|check| check.reason.as_deref()));
        assert_eq!(reasons, [None, Some("not reached"), Some("--skip")]);
    }
}
