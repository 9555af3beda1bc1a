//! Limits on how much a metric may increase.

use regex::regex;
use serde::Deserialize;

use super::metric::Metric;
use crate::model::case_selection::Glob;

/// `WORKLOAD/METRIC=PERCENT%`, with wildcards in the names.
#[derive(Clone, Deserialize)]
#[serde(try_from = "String")]
pub struct Budget {
    text: String,
    workload: Glob,
    metric: Glob,
    percent: f64,
}

#[derive(Debug, PartialEq)]
pub enum BudgetViolation {
    Exceeded(String),
    /// The budget could not be verified, so the measurement cannot exit with 0.
    Inconclusive(String),
}

impl Budget {
    pub fn matches_workload(&self, workload: &str) -> bool {
        self.workload.matches_full_text(workload)
    }

    pub fn find_violations(&self, metrics: &[Metric]) -> Vec<BudgetViolation> {
        let Self { text, percent, .. } = self;
        let matching_metrics: Vec<_> = metrics
            .iter()
            .filter(|metric| {
                self.matches_workload(&metric.workload)
                    && self.metric.matches_full_text(&metric.name)
            })
            .collect();
        if matching_metrics.is_empty() {
            return vec![BudgetViolation::Inconclusive(format!(
                "the budget `{text}` matches no metric"
            ))];
        }
        let check_metric = |metric: &Metric| {
            let allowed_difference = metric.base.abs() * percent / 100.0;
            let change_percent = 100.0 * metric.difference / metric.base;
            let change =
                format!("{}/{} changed by {change_percent:+.2}%", metric.workload, metric.name);
            // A negative budget requires a decrease, so an unchanged metric certainly violates it.
            let is_certain = metric.interval[0] > allowed_difference
                && (metric.significant || allowed_difference < 0.0);
            (metric.difference > allowed_difference).then(|| if is_certain {
                BudgetViolation::Exceeded(format!("{change}, and its budget is {percent}%"))
            } else {
                BudgetViolation::Inconclusive(format!(
                    "{change}, which is over its budget of {percent}% but may be chance; add --rounds or --builds"
                ))
            })
        };
        matching_metrics.into_iter().filter_map(check_metric).collect()
    }
}

impl TryFrom<String> for Budget {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let captures =
            regex!(r"^\s*([^/]+?)\s*/\s*(.+?)\s*<?=\s*([-+]?[0-9]+(?:\.[0-9]+)?)\s*%\s*$")
                .captures(&text);
        let Some((_, [workload, metric, percent])) = captures.map(|captures| captures.extract())
        else {
            return Err(format!("`{text}` is not a budget such as `startup/time=2%`"));
        };
        let (workload, metric) = (workload.parse()?, metric.parse()?);
        let percent = percent.parse().map_err(|_| format!("`{percent}` is not a number"))?;
        Ok(Self { text, workload, metric, percent })
    }
}

impl std::str::FromStr for Budget {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.to_owned().try_into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::measurement::metric::{MetricSample, SamplingDesign};

    #[test]
    fn only_a_metric_within_its_budget_passes() {
        let find_violations = |budget: &str, patched: &[f64]| {
            let samples = [vec![100.0; patched.len()], patched.to_vec()];
            let design =
                SamplingDesign { build_count: 1, is_trained_separately: false, resolution: 0.0 };
            let metric = Metric::from_samples(
                "size",
                &MetricSample::new("pyc total", "B", 0.0),
                samples,
                design,
            );
            budget.parse::<Budget>().unwrap().find_violations(&[metric])
        };
        assert_eq!(find_violations("size/pyc total=0%", &[100.0]), []);
        assert_eq!(find_violations("*/pyc* <= 2 %", &[102.0]), []);
        assert!(matches!(
            find_violations("size/*=0%", &[100.5])[..],
            [BudgetViolation::Exceeded(_)]
        ));
        assert!(matches!(
            find_violations("size/*=-1%", &[100.0])[..],
            [BudgetViolation::Exceeded(_)]
        ));
        assert!(matches!(
            find_violations("size/*=2%", &[99.0, 109.0])[..],
            [BudgetViolation::Inconclusive(_)]
        ));
        assert!(matches!(
            find_violations("size/pyx=0%", &[90.0])[..],
            [BudgetViolation::Inconclusive(_)]
        ));
        assert!("size/pyc=2".parse::<Budget>().is_err());
    }
}
