//! Compares two interpreters on workloads: size, memory and speed, each with a confidence interval.

mod behaviour;
mod instruments;
pub mod interpreter;
pub mod packages;
mod plan;
mod pyperf;
mod sampler;
mod side;
mod valgrind;
pub mod workload;
mod workload_runner;

use anyhow::Result;

pub use self::plan::Plan;
use crate::model::measurement::Measurement;
use crate::model::saved;
use crate::sys::files;

/// Writes the measurement and its pyperf files into its directory.
pub fn save_measurement(measurement: &Measurement) -> Result<()> {
    pyperf::write_results(&measurement.metrics, &measurement.directory)?;
    files::save_json(&measurement.directory.join(saved::MEASUREMENT_FILE_NAME), measurement)
}
