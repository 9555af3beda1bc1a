//! The geometry of the page's charts, in percent of their width and height.

use crate::model::event::StageSpan;
use crate::model::measurement::detail::HeapProfile;
use crate::model::measurement::metric::{Metric, MetricVerdict};
use crate::report::figures::format_quantity;

/// A stage on the timeline.
pub struct TimelineBar {
    pub label: String,
    pub left: f64,
    pub width: f64,
}

pub fn build_timeline(spans: &[StageSpan]) -> Vec<TimelineBar> {
    let total_seconds = spans.iter().map(|span| span.start + span.seconds).fold(1e-3, f64::max);
    let build_bar = |span: &StageSpan| TimelineBar {
        label: format!("{}, {:.1} s", span.name, span.seconds),
        left: 100.0 * span.start / total_seconds,
        width: 100.0 * span.seconds / total_seconds,
    };
    spans.iter().map(build_bar).filter(|bar| bar.width >= 0.2).collect()
}

/// A change and its confidence interval, on a square-root axis from -100% to +100%.
pub struct ErrorBar {
    pub low: f64,
    pub middle: f64,
    pub high: f64,
    /// Half the width of the band of build-to-build noise.
    pub noise_half_width: f64,
    pub css_class: &'static str,
}

impl ErrorBar {
    pub fn from_metric(metric: &Metric) -> Self {
        let get_offset = |fraction: f64| 48.0 * fraction.signum() * fraction.abs().min(1.0).sqrt();
        let get_position =
            |change: f64| 50.0 + get_offset(change / metric.base.abs().max(f64::MIN_POSITIVE));
        Self {
            low: get_position(metric.interval[0]),
            middle: get_position(metric.difference),
            high: get_position(metric.interval[1]),
            noise_half_width: get_offset(metric.build_noise),
            css_class: match metric.verdict {
                MetricVerdict::Lower => "good",
                MetricVerdict::Higher => "bad",
                _ => "plain",
            },
        }
    }
}

pub struct HeapChart {
    pub workload: String,
    /// For base and patched: the name, the peak heap size, and the SVG `points` attribute.
    pub lines: [(&'static str, String, String); 2],
}

impl HeapChart {
    pub fn from_curve(curve: &HeapProfile) -> Self {
        let find_maximum = |points: &[[f64; 2]], axis: usize| {
            points.iter().map(|point| point[axis]).fold(1.0, f64::max)
        };
        let [max_time, max_bytes] = [0, 1].map(|axis| find_maximum(&curve.points.concat(), axis));
        let build_line = |(side_index, name): (usize, _)| {
            let points = curve.points[side_index].iter().map(|[time, bytes]| {
                format!("{:.2},{:.2} ", 100.0 * time / max_time, 100.0 - 98.0 * bytes / max_bytes)
            });
            (
                name,
                format_quantity(find_maximum(&curve.points[side_index], 1), "B"),
                points.collect(),
            )
        };
        Self {
            workload: curve.workload.clone(),
            lines: [(0, "base"), (1, "patched")].map(build_line),
        }
    }
}
