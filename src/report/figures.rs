//! Renders a measurement for the terminal, and formats its values for the other reports.

use crate::model::measurement::Measurement;
use crate::model::measurement::detail::BreakdownRow;
use crate::model::measurement::metric::{Metric, MetricVerdict};
use crate::model::text::escape_control_characters;

pub const HEADINGS: [&str; 6] = ["metric", "base", "patched", "change", "99% interval", "verdict"];
const MAX_CHANGED_MODULES: usize = 5;
const LISTING_WIDTH: usize = 48;

pub fn format_quantity(value: f64, unit: &str) -> String {
    let (scale, unit) = match (unit, value.abs()) {
        ("s", ..1e-6) => (1e9, "ns"),
        ("s", ..1e-3) => (1e6, "µs"),
        ("s", ..1.0) => (1e3, "ms"),
        ("B", 1e6..) => (1e-6, "MB"),
        ("B", _) => return format!("{value:.0} B"),
        ("count" | "instructions", _) => return format!("{value:.0}"),
        _ => (1.0, unit),
    };
    let value = value * scale;
    let decimals = 3 - (value.abs().log10().floor().clamp(0.0, 3.0) as usize);
    format!("{value:.decimals$} {}", escape_control_characters(unit))
}

/// The cells under [`HEADINGS`].
pub fn format_metric_row(metric: &Metric) -> [String; 6] {
    let format_change = |difference: f64| match metric.base {
        0.0 => format!("{difference:+.3}"),
        base => format!("{:+.2}%", 100.0 * difference / base.abs()),
    };
    let [low, high] = metric.interval;
    let verdict = match metric.verdict {
        MetricVerdict::Lower if metric.unit == "s" && metric.base > 1.5 * metric.patched => {
            format!("lower: {:.1}x as fast", metric.base / metric.patched)
        }
        MetricVerdict::Lower => "lower".to_owned(),
        MetricVerdict::Higher => "HIGHER".to_owned(),
        MetricVerdict::NoDifferenceDetected => "no difference detected".to_owned(),
        MetricVerdict::Inconclusive => {
            format!("inconclusive: builds may vary by {:.1}%", 100.0 * metric.build_noise)
        }
    };
    [
        metric.name.clone(),
        format_quantity(metric.base, &metric.unit),
        format_quantity(metric.patched, &metric.unit),
        format_change(metric.difference),
        if low == high {
            "exact".to_owned()
        } else {
            format!("{} to {}", format_change(low), format_change(high))
        },
        verdict,
    ]
}

/// The warnings and notes that precede the table of metrics.
pub fn list_remarks(measurement: &Measurement) -> impl Iterator<Item = String> {
    let categories = [
        ("THE SIDES BEHAVE DIFFERENTLY", &measurement.differences),
        ("OVER BUDGET", &measurement.budget_violations),
        ("unaccounted for", &measurement.incomplete_reasons),
        ("note", &measurement.warnings),
    ];
    categories
        .into_iter()
        .flat_map(|(label, texts)| texts.iter().map(move |text| format!("{label}: {text}")))
}

/// The value for a module at `side_index` (0 for base, 1 for patched), or "absent".
pub fn format_module_value(pair: &BreakdownRow, side_index: usize, unit: &str) -> String {
    pair.values[side_index].map_or("absent".to_owned(), |value| format_quantity(value, unit))
}

pub fn render_measurement(measurement: &Measurement) -> String {
    let mut lines: Vec<_> = list_remarks(measurement).collect();
    let rows: Vec<_> = measurement
        .metrics
        .iter()
        .map(format_metric_row)
        .chain([HEADINGS.map(str::to_owned)])
        .collect();
    let get_column_width =
        |column: usize| rows.iter().map(|cells| cells[column].chars().count()).max();
    let [name_width, base_width, patched_width, change_width, interval_width] =
        [0, 1, 2, 3, 4].map(|column| get_column_width(column).unwrap_or(0));
    let align_row = |[name, base, patched, change, interval, verdict]: [String; 6]| {
        format!(
            "  {name:name_width$}  {base:>base_width$}  {patched:>patched_width$}  \
             {change:>change_width$}  {interval:interval_width$}  {verdict}"
        )
    };
    if !measurement.metrics.is_empty() {
        lines.push(align_row(HEADINGS.map(str::to_owned)));
    }
    for workload in &measurement.workloads {
        lines.push(workload.clone());
        let metrics = measurement.metrics.iter().filter(|metric| metric.workload == *workload);
        lines.extend(metrics.map(|metric| align_row(format_metric_row(metric))));
        for table in measurement.tables.iter().filter(|table| table.workload == *workload) {
            let largest_changes = table.find_largest_changes(MAX_CHANGED_MODULES);
            if !largest_changes.is_empty() {
                lines.push(format!("  {} moved most in", table.title));
            }
            lines.extend(largest_changes.iter().map(|pair| {
                let [base, patched] =
                    [0, 1].map(|side_index| format_module_value(pair, side_index, &table.unit));
                format!("    {}: {base} -> {patched}", pair.name)
            }));
        }
        for listing in
            measurement.disassemblies.iter().filter(|listing| listing.workload == *workload)
        {
            lines.extend(render_side_by_side(&listing.texts));
        }
        if let Some(text) = measurement.published.get(workload) {
            lines.push(format!("  published: {text}"));
        }
    }
    lines.push(format!("\n{}; {:.1} s", measurement.format_title(), measurement.seconds));
    lines.push(format!("saved, with pyperf files, in {}", measurement.directory.display()));
    escape_control_characters(&lines.join("\n")) + "\n"
}

fn render_side_by_side([base, patched]: &[String; 2]) -> Vec<String> {
    if base == patched {
        return vec!["  the bytecode is the same".to_owned()];
    }
    let [left, right] = [base, patched].map(|text| Vec::from_iter(text.lines()));
    let format_line = |index: usize| {
        let [left, right] = [&left, &right].map(|lines| lines.get(index).copied().unwrap_or(""));
        let separator = if left == right { ' ' } else { '|' };
        format!("  {left:LISTING_WIDTH$.LISTING_WIDTH$} {separator} {right:.LISTING_WIDTH$}")
    };
    (0..left.len().max(right.len())).map(format_line).collect()
}
