//! Turns candidate findings into the findings, warnings and incomplete reasons of a run.

use std::collections::{BTreeMap, BTreeSet};

use super::known::{Entry, KnownList, StaleEntry};
use super::verdict::{Decision, TestEdit};
use super::{CandidateFinding, verdict};
use crate::model::finding::{
    Comparison, Conclusion, Finding, KnownEntryReference, RetryScope, Verdict,
};
use crate::model::outcome::Outcome;
use crate::model::text::format_truncated_list;

impl From<&Entry> for KnownEntryReference {
    fn from(entry: &Entry) -> Self {
        Self {
            reason: entry.reason.clone(),
            link: entry.link.clone(),
            location: entry.location.clone(),
        }
    }
}

/// The names of the cases that are reported in one message, by module and by the message's detail.
#[derive(Default)]
struct CasesByMessage<'a> {
    removed: BTreeMap<(&'a str, &'a Option<String>), Vec<&'a str>>,
    unloadable: BTreeMap<(&'a str, &'a str), Vec<&'a str>>,
    missing: BTreeMap<&'a str, Vec<&'a str>>,
    inconclusive: BTreeMap<&'a str, Vec<&'a str>>,
}

/// Decides each of `candidates`, and adds a finding for each stale entry of `known_list`.
/// `ran_full_modules` is true if no filter excluded cases.
pub fn create_conclusion(
    comparisons: &BTreeMap<String, Comparison>,
    candidates: &[CandidateFinding],
    known_list: &KnownList,
    ran_full_modules: bool,
) -> Conclusion {
    let mut conclusion = Conclusion::default();
    let mut group_numbers = BTreeMap::new();
    let mut cases = CasesByMessage::default();
    for candidate in candidates {
        let module = candidate.module.as_str();
        let name = candidate.case.as_deref().unwrap_or("the module itself");
        let verdict =
            match (verdict::decide_verdict(&candidate.evidence), &candidate.evidence.test_edit) {
                (Decision::NoFinding, _) => continue,
                (Decision::Verdict(verdict), _) => verdict,
                (Decision::RemovedByPatch, Some(TestEdit::Removes { failure })) => {
                    cases.removed.entry((module, failure)).or_default().push(name);
                    continue;
                }
                (_, Some(TestEdit::OriginalDoesNotLoad { error })) => {
                    cases.unloadable.entry((module, error)).or_default().push(name);
                    continue;
                }
                _ => {
                    cases.missing.entry(module).or_default().push(name);
                    continue;
                }
            };
        if verdict == Verdict::Inconclusive {
            cases.inconclusive.entry(module).or_default().push(name);
        }
        let known_entry = candidate
            .matched_entries
            .first()
            .filter(|_| verdict == Verdict::Known)
            .map(|&index| &known_list.entries[index]);
        let group_key = known_entry.map_or(&candidate.group_key, |entry| &entry.reason);
        let next_group = group_numbers.len();
        let group = *group_numbers.entry((verdict, group_key)).or_insert(next_group);
        conclusion.findings.push(create_finding(candidate, verdict, group, known_entry));
    }

    let matched_entries: BTreeSet<_> =
        candidates.iter().flat_map(|candidate| candidate.matched_entries.iter().copied()).collect();
    let complete_results = comparisons
        .iter()
        .filter(|(_, comparison)| comparison.patched.is_complete())
        .map(|(module, comparison)| (module.as_str(), &comparison.patched));
    let stale_entries =
        known_list.find_stale_entries(complete_results, &matched_entries, ran_full_modules);
    for (index, stale_entry) in stale_entries.iter().enumerate() {
        conclusion.findings.push(create_stale_finding(stale_entry, group_numbers.len() + index));
    }
    conclusion.findings.sort_by_key(|finding| (finding.verdict, finding.group));
    cases.add_messages(&mut conclusion);
    conclusion
}

fn create_finding(
    candidate: &CandidateFinding,
    verdict: Verdict,
    group: usize,
    known_entry: Option<&Entry>,
) -> Finding {
    let evidence = &candidate.evidence;
    let baseline_outcome = evidence.baseline_in_module.as_ref().or(evidence.base.as_ref());
    let scopes = evidence.retry_scopes.iter().chain(&[RetryScope::SameSeed]);
    let retry_counts = scopes.map(|&scope| verdict::count_retries(evidence, scope));
    Finding {
        module: candidate.module.clone(),
        case: candidate.case.clone(),
        verdict,
        group,
        outcome: evidence.first_outcome.clone(),
        baseline_outcome: baseline_outcome.filter(|outcome| **outcome != Outcome::NotRun).cloned(),
        repetitions: retry_counts.filter(|counts| counts.round_count > 0).collect(),
        known_entry: known_entry.map(KnownEntryReference::from),
        first_bad_patch: None,
        edited_test_outcome: match &evidence.test_edit {
            Some(TestEdit::Silences { edited_outcome }) => Some(edited_outcome.clone()),
            _ => None,
        },
        seed: candidate.retry_seed.or(candidate.seed),
        reproduce_command: None,
        log: None,
    }
}

fn create_stale_finding(stale_entry: &StaleEntry, group: usize) -> Finding {
    Finding {
        module: stale_entry.module.to_owned(),
        case: stale_entry.case.map(str::to_owned),
        verdict: Verdict::Stale,
        group,
        outcome: Outcome::Passed,
        baseline_outcome: None,
        repetitions: Vec::new(),
        known_entry: Some(stale_entry.entry.into()),
        first_bad_patch: None,
        edited_test_outcome: None,
        seed: None,
        reproduce_command: None,
        log: None,
    }
}

impl CasesByMessage<'_> {
    fn add_messages(self, conclusion: &mut Conclusion) {
        for ((module, failure), cases) in self.removed {
            let mut message = format!(
                "{module}: the patch's own edits to the tests remove or skip {}",
                format_truncated_list(&cases)
            );
            if let Some(failure) = failure {
                message += &format!(", which would now fail with {failure}");
            }
            conclusion.warnings.push(message);
        }
        for ((module, error), cases) in self.unloadable {
            conclusion.incomplete_reasons.push(format!(
                "{module}: these cases no longer exist: {}. The original tests cannot show whether that \
                 is intended, because they do not load on the patched code: {error}. If it is, add them \
                 to a known list with the signature `vanished`",
                format_truncated_list(&cases)
            ));
        }
        for (module, cases) in self.missing {
            conclusion.incomplete_reasons.push(format!(
                "{module}: cannot compare {}: the patched or baseline result is missing",
                format_truncated_list(&cases)
            ));
        }
        for (module, cases) in self.inconclusive {
            conclusion.incomplete_reasons.push(format!(
                "{module}: {} did not pass with the patch, and retries neither confirmed nor \
                 excluded the patch as the cause",
                format_truncated_list(&cases)
            ));
        }
    }
}
