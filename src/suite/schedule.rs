//! The scheduling policy. The suite spends most of its wall time asleep, so jobs are admitted
//! by their CPU utilization and not by a fixed worker count.

use std::time::Duration;

use super::durations::Cost;

/// Cost estimates are imprecise, so cores are slightly oversubscribed to avoid idle time.
pub const OVERSUBSCRIPTION_FACTOR: f64 = 1.4;
const MAX_RUNNING_PER_CORE: usize = 8;
const MAX_PART_COUNT: usize = 8;
/// Shorter parts would spend too much of their time importing the module again.
const MIN_PART_SECONDS: f64 = 8.0;
const MIN_IDLE_TIMEOUT_SECONDS: f64 = 60.0;
const IDLE_TIMEOUT_FACTOR: f64 = 8.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SchedulingMode {
    /// As many concurrent jobs as the CPU capacity allows.
    Oversubscribed,
    /// At most one job for each core, and no tracing.
    OnePerCore,
}

/// Returns the index in `queue` of the first job that fits in the free CPU capacity.
/// `has_idle_cores` means that idle CPU time was just measured, which overrides the estimates.
pub fn find_next_job(
    mut queue: impl Iterator<Item = Cost>,
    running: &[Cost],
    core_count: usize,
    mode: SchedulingMode,
    has_idle_cores: bool,
) -> Option<usize> {
    let free_capacity = if running.len() < core_count {
        f64::INFINITY
    } else if mode == SchedulingMode::OnePerCore
        || running.len() >= core_count * MAX_RUNNING_PER_CORE
    {
        return None;
    } else if has_idle_cores {
        f64::INFINITY
    } else {
        let load: f64 = running.iter().map(|cost| cost.get_utilization()).sum();
        core_count as f64 * OVERSUBSCRIPTION_FACTOR - load
    };
    // Admit a job if half of its utilization fits, so that the mean load reaches
    // `core_count * OVERSUBSCRIPTION_FACTOR` instead of staying below it.
    queue.position(|cost| cost.get_utilization() / 2.0 <= free_capacity)
}

/// Returns the number of parts to split a module into. `cpu_seconds_per_core` is the duration of
/// the run if it were CPU-bound. Only modules with significant sleep time are split, because
/// they would still be running after the CPU work is done.
pub fn compute_part_count(cost: Cost, cpu_seconds_per_core: f64) -> usize {
    let max_part_seconds = (cpu_seconds_per_core / 3.0).max(MIN_PART_SECONDS);
    if cost.sleep_seconds < cost.cpu_seconds / 2.0 {
        1
    } else {
        ((cost.get_wall_seconds() / max_part_seconds).ceil() as usize).clamp(1, MAX_PART_COUNT)
    }
}

/// Short CPU-bound modules get a lower priority than sleeping modules, whose tests are sensitive
/// to latency, and than long modules, which determine when the run ends.
pub fn compute_niceness(cost: Cost, mode: SchedulingMode) -> i32 {
    let is_short_and_cpu_bound =
        cost.get_utilization() > 0.8 && cost.get_wall_seconds() < MIN_PART_SECONDS;
    if mode == SchedulingMode::Oversubscribed && is_short_and_cpu_bound { 5 } else { 0 }
}

/// Returns how long a module may make no progress before it counts as hung. The timeout is
/// doubled for retries, which use `OnePerCore`, so that a slow test is not confirmed as a hang.
pub fn compute_idle_timeout(cost: Cost, mode: SchedulingMode) -> Duration {
    let seconds = (cost.max_event_gap_seconds * IDLE_TIMEOUT_FACTOR).max(MIN_IDLE_TIMEOUT_SECONDS);
    let mode_factor = if mode == SchedulingMode::OnePerCore { 2.0 } else { 1.0 };
    Duration::from_secs_f64(mode_factor * seconds)
}

#[cfg(test)]
mod tests {
    use super::SchedulingMode::{OnePerCore, Oversubscribed};
    use super::*;

    const CPU_BOUND: Cost = Cost::new(10.0, 0.0, 1.0);
    const SLEEP_BOUND: Cost = Cost::new(5.0, 95.0, 1.0);

    #[test]
    fn sleep_bound_job_is_admitted_while_cpu_bound_job_waits() {
        let running = [CPU_BOUND, CPU_BOUND, Cost::new(5.0, 5.0, 1.0)];
        let find_index = |queue: &[Cost], has_idle_cores| {
            find_next_job(queue.iter().copied(), &running, 2, Oversubscribed, has_idle_cores)
        };
        assert_eq!(find_index(&[CPU_BOUND, SLEEP_BOUND], false), Some(1));
        assert_eq!(find_index(&[CPU_BOUND], false), None);
        assert_eq!(find_index(&[CPU_BOUND], true), Some(0));
    }

    #[test]
    fn one_per_core_mode_limits_running_jobs_to_the_core_count() {
        let find_index = |running: &[Cost]| {
            find_next_job([SLEEP_BOUND].into_iter(), running, 2, OnePerCore, false)
        };
        assert_eq!(find_index(&[SLEEP_BOUND]), Some(0));
        assert_eq!(find_index(&[SLEEP_BOUND, SLEEP_BOUND]), None);
    }

    #[test]
    fn only_sleep_bound_modules_that_would_delay_the_run_are_split() {
        assert_eq!(compute_part_count(SLEEP_BOUND, 150.0), 2);
        assert_eq!(compute_part_count(SLEEP_BOUND, 600.0), 1);
        assert_eq!(compute_part_count(Cost::new(100.0, 1.0, 1.0), 10.0), 1);
    }
}
