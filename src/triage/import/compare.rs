//! Compares imported results with their baseline, run by run.

use std::collections::BTreeMap;

use indexmap::IndexMap;

use super::{CaseListing, ImportedModule, ImportedResults, Totals};
use crate::model::failure::{Failure, FailureKind};
use crate::model::finding::{Comparison, Conclusion, Verdict};
use crate::model::outcome::{ModuleResult, Outcome};
use crate::model::text::format_truncated_list;
use crate::triage::known::KnownList;
use crate::triage::verdict::{Decision, decide_verdict};
use crate::triage::{CandidateFinding, create_conclusion};

/// A run of a module with the patch, and the corresponding run of the baseline.
struct RunPair<'a> {
    module: &'a str,
    patched: ImportedModule,
    baseline: Option<ImportedModule>,
}

/// Returns the comparison of each module, in which its runs are merged, and the conclusion.
pub fn compare_results(
    results: &ImportedResults,
    baseline: Option<&ImportedResults>,
    known_list: &KnownList,
) -> (BTreeMap<String, Comparison>, Conclusion) {
    let pairs = pair_runs(results, baseline);
    let mut comparisons: BTreeMap<String, Comparison> = BTreeMap::new();
    let mut candidates = Vec::new();
    for pair in &pairs {
        let comparison = create_comparison(pair);
        candidates.extend(comparison.find_candidates(pair.module, known_list, false));
        match comparisons.get_mut(pair.module) {
            Some(merged) => merged.patched.merge_result(comparison.patched),
            None => _ = comparisons.insert(pair.module.to_owned(), comparison),
        }
    }
    let candidates = select_most_severe(candidates);
    let mut conclusion = create_conclusion(&comparisons, &candidates, known_list, true);
    conclusion.warnings.extend_from_slice(&results.warnings);
    let reasons = &mut conclusion.incomplete_reasons;
    reasons.extend(describe_omitted_failures(results));
    reasons.extend_from_slice(&results.incomplete_reasons);
    if let Some(baseline) = baseline {
        reasons.extend_from_slice(&baseline.incomplete_reasons);
        reasons.extend(describe_missing_runs(results, baseline));
        reasons.extend(pairs.iter().filter_map(describe_unnamed_skips));
        reasons.extend(compare_totals(results, baseline, &pairs));
    } else {
        conclusion.warnings.push(
            "there is no --baseline to compare with: a failure that is not known fails the run"
                .to_owned(),
        );
    }
    let mut outcomes =
        results.modules.values().flatten().flat_map(|run| run.result.iter_outcomes());
    if !outcomes.any(|(_, outcome)| outcome.was_executed()) {
        let reason = if results.is_quiet {
            "the log names no test; run regrtest without -q"
        } else {
            "no test ran"
        };
        conclusion.incomplete_reasons.push(reason.to_owned());
    }
    (comparisons, conclusion)
}

fn pair_runs<'a>(
    results: &'a ImportedResults,
    baseline: Option<&'a ImportedResults>,
) -> Vec<RunPair<'a>> {
    let baseline_only_modules = baseline
        .into_iter()
        .flat_map(|baseline| baseline.modules.keys())
        .filter(|module| !results.lacks_modules && !results.modules.contains_key(*module));
    let mut pairs = Vec::new();
    for module in results.modules.keys().chain(baseline_only_modules) {
        let patched_runs = list_runs(results, module);
        let baseline_runs = baseline.map(|baseline| list_runs(baseline, module));
        let run_count = patched_runs.len();
        for (index, patched) in patched_runs.into_iter().enumerate() {
            let baseline = baseline_runs.as_deref().map(|runs| match runs {
                _ if runs.len() == run_count => runs[index].clone(),
                [.., last] if runs.iter().all(|run| run.result.is_successful()) => last.clone(),
                [only] => only.clone(),
                _ => create_unlisted_run(Outcome::NotRun),
            });
            pairs.push(RunPair { module, patched, baseline });
        }
    }
    pairs
}

fn list_runs(results: &ImportedResults, module: &str) -> Vec<ImportedModule> {
    results.modules.get(module).cloned().unwrap_or_else(|| {
        vec![create_unlisted_run(match (results.lacks_modules, results.is_quiet) {
            (true, _) => Outcome::NotRun,
            (false, true) => Outcome::Passed,
            (false, false) => Outcome::Absent,
        })]
    })
}

fn create_unlisted_run(outcome: Outcome) -> ImportedModule {
    ImportedModule::new(ModuleResult::from_module_outcome(outcome), CaseListing::FailuresOnly)
}

fn create_comparison(pair: &RunPair) -> Comparison {
    let mut patched = pair.patched.result.clone();
    let baseline = pair.baseline.as_ref().map(|baseline| {
        let baseline_result = complete_baseline(baseline, &pair.patched);
        add_unlisted_cases(&mut patched, pair.patched.listing, &baseline_result);
        baseline_result
    });
    Comparison {
        patched,
        base: baseline.clone(),
        baseline_full_result: baseline,
        is_partial: pair.patched.listing != CaseListing::Complete,
        seed: None,
    }
}

/// Returns the result of `baseline`, with `NotRun` wherever its file cannot show the outcome that
/// corresponds to one of `patched`.
fn complete_baseline(baseline: &ImportedModule, patched: &ImportedModule) -> ModuleResult {
    let is_unreported = |outcome: &Outcome| outcome.has_failure_kind(FailureKind::Unreported);
    let lost_its_reports =
        patched.listing == CaseListing::Damaged && is_unreported(&patched.result.module);
    // An unreported failure may be any of the other side's failures.
    if (is_unreported(&baseline.result.module) && !patched.result.is_successful())
        || (lost_its_reports && !baseline.result.is_successful())
    {
        return ModuleResult::from_module_outcome(Outcome::NotRun);
    }
    let mut result = baseline.result.clone();
    // A module that loaded ran its cases, whatever failed afterwards.
    let is_import_error = |failure: &Failure| {
        failure.kind == FailureKind::Exception && failure.traceback.contains("<frozen importlib")
    };
    if matches!(patched.result.module, Outcome::Skipped { .. } | Outcome::Absent)
        && result.module.get_failures().iter().any(|failure| !is_import_error(failure))
    {
        result.module = Outcome::Passed;
    }
    let omits_passing_cases =
        baseline.listing != CaseListing::Complete && result.module == Outcome::Passed;
    let may_lack_cases = baseline.listing == CaseListing::EndedByCrash
        || (baseline.listing == CaseListing::Damaged && !result.is_successful());
    for (case, outcome) in patched.result.cases.iter().filter(|(_, o)| **o != Outcome::Passed) {
        let is_unknown = match result.cases.get(case) {
            Some(baseline_outcome) => {
                baseline_outcome.is_failure()
                    && (is_unreported(baseline_outcome) || is_unreported(outcome))
            }
            None => may_lack_cases && !outcome.is_crash_or_hang(),
        };
        if is_unknown {
            result.cases.insert(case.clone(), Outcome::NotRun);
        } else if outcome.is_failure() && omits_passing_cases {
            result.cases.entry(case.clone()).or_insert(Outcome::Passed);
        }
    }
    result
}

/// Adds the cases of `baseline` that a passing module does not list, where their outcome matters.
fn add_unlisted_cases(patched: &mut ModuleResult, listing: CaseListing, baseline: &ModuleResult) {
    if patched.module != Outcome::Passed || !patched.is_successful() {
        return;
    }
    for (case, baseline_outcome) in &baseline.cases {
        let outcome = match listing {
            CaseListing::FailuresOnly if baseline_outcome.is_failure() => Outcome::Passed,
            CaseListing::Damaged if baseline_outcome.was_executed() => Outcome::NotRun,
            _ => continue,
        };
        patched.cases.entry(case.clone()).or_insert(outcome);
    }
}

/// Keeps one of the candidates that several runs give for the same test.
fn select_most_severe(candidates: Vec<CandidateFinding>) -> Vec<CandidateFinding> {
    let get_severity = |candidate: &CandidateFinding| match decide_verdict(&candidate.evidence) {
        Decision::Verdict(Verdict::Regression | Verdict::Failed) => 4,
        Decision::Incomplete => 3,
        Decision::Verdict(Verdict::Known) => 2,
        Decision::Verdict(Verdict::Preexisting) => 1,
        _ => 0,
    };
    let mut selected: IndexMap<_, CandidateFinding> = IndexMap::new();
    for candidate in candidates {
        let key = (candidate.module.clone(), candidate.case.clone());
        if selected.get(&key).is_none_or(|other| get_severity(other) < get_severity(&candidate)) {
            selected.insert(key, candidate);
        }
    }
    selected.into_values().collect()
}

/// Describes the failures that only a log would show. They matter for the patched side only:
/// one that the baseline omits cannot hide a regression.
fn describe_omitted_failures(results: &ImportedResults) -> Option<String> {
    (!results.has_log() && !results.unexplained_reruns.is_empty()).then(|| {
        format!(
            "{} ran again although no case failed. JUnit files omit changed environments and \
             reference leaks; pass the regrtest log as well",
            format_truncated_list(&Vec::from_iter(&results.unexplained_reruns))
        )
    })
}

fn describe_missing_runs(results: &ImportedResults, baseline: &ImportedResults) -> Option<String> {
    let has_fewer_runs = |(module, runs): &(&String, &Vec<ImportedModule>)| {
        baseline.modules.get(*module).is_some_and(|baseline_runs| runs.len() < baseline_runs.len())
    };
    let modules: Vec<_> = results.modules.iter().filter(has_fewer_runs).map(|(m, _)| m).collect();
    (!modules.is_empty() && !results.lacks_modules).then(|| {
        format!("the baseline has more runs of {} than the log", format_truncated_list(&modules))
    })
}

fn describe_unnamed_skips(RunPair { module, patched, baseline }: &RunPair) -> Option<String> {
    let baseline = baseline.as_ref().filter(|baseline| baseline.counts.is_some())?;
    // A fixture that is newly skipped is reported as the cases that no longer run.
    let has_same_cases = baseline.result.cases.keys().all(|c| patched.result.cases.contains_key(c));
    let count = patched.unnamed_skip_count.saturating_sub(baseline.unnamed_skip_count);
    (count > 0 && has_same_cases).then(|| {
        format!(
            "{module} has {count} more skips than in the baseline, and the log does not name them"
        )
    })
}

/// Compares regrtest's totals, which are all that a log without `-v` says about skipped and removed
/// cases.
fn compare_totals(
    results: &ImportedResults,
    baseline: &ImportedResults,
    pairs: &[RunPair],
) -> Option<String> {
    if results.totals.len() != baseline.totals.len()
        || results.lacks_modules
        || baseline.lacks_modules
    {
        return None;
    }
    let (mut patched_totals, mut baseline_totals) = (Totals::default(), Totals::default());
    for (patched, baseline) in results.totals.iter().zip(&baseline.totals) {
        add_totals(&mut patched_totals, (*patched)?);
        add_totals(&mut baseline_totals, (*baseline)?);
    }
    let is_quiet = results.is_quiet || baseline.is_quiet;
    let (mut has_unlisted_cases, mut has_lost_module) = (is_quiet, false);
    for RunPair { patched, baseline, .. } in pairs {
        let baseline = baseline.as_ref()?;
        let is_unlisted = |run: &ImportedModule| {
            run.listing == CaseListing::FailuresOnly && run.result.module.was_executed()
        };
        if is_unlisted(patched) || is_unlisted(baseline) {
            has_unlisted_cases = true;
        } else {
            patched_totals.cases =
                patched_totals.cases.subtract(patched.counts.unwrap_or_default());
            baseline_totals.cases =
                baseline_totals.cases.subtract(baseline.counts.unwrap_or_default());
        }
        // Such a module has a finding, which explains why fewer cases ran.
        has_lost_module |= baseline.result.module == Outcome::Passed
            && (patched.result.module != Outcome::Passed
                || (patched.listing == CaseListing::EndedByCrash
                    && baseline.listing != CaseListing::EndedByCrash));
    }
    let fewer_count = baseline_totals.cases.run.saturating_sub(patched_totals.cases.run);
    let skip_count = patched_totals.cases.skipped.saturating_sub(baseline_totals.cases.skipped);
    let difference = if !has_unlisted_cases {
        return None;
    } else if is_quiet
        && patched_totals.unsuccessful_module_count > baseline_totals.unsuccessful_module_count
    {
        "more modules failed or were skipped".to_owned()
    } else if skip_count > 0 {
        format!("{skip_count} more cases were skipped")
    } else if fewer_count > 0 && !has_lost_module {
        format!("{fewer_count} fewer cases ran")
    } else {
        return None;
    };
    Some(format!("{difference} than in the baseline; run regrtest with -v to see which"))
}

fn add_totals(sum: &mut Totals, totals: Totals) {
    sum.cases.run += totals.cases.run;
    sum.cases.skipped += totals.cases.skipped;
    sum.unsuccessful_module_count += totals.unsuccessful_module_count;
}
