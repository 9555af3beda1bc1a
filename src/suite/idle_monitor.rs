//! Detects idle cores, which mean that the running jobs use less CPU than was estimated.

use std::time::{Duration, Instant};

use crate::sys::platform;

pub const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// The mean number of idle cores above which another job is admitted.
const IDLE_CORE_THRESHOLD: f64 = 0.2;

pub struct IdleMonitor {
    core_count: usize,
    sample_time: Instant,
    /// The machine's cumulative idle time at `sample_time`.
    idle_seconds: Option<f64>,
}

impl IdleMonitor {
    pub fn new(core_count: usize) -> Self {
        Self {
            core_count,
            sample_time: Instant::now(),
            idle_seconds: platform::read_idle_seconds(core_count),
        }
    }

    /// Returns `true` at most once in each [`POLL_INTERVAL`], so that the load of a newly
    /// admitted job is measured before another one is admitted.
    pub fn poll_idle_cores(&mut self) -> bool {
        let elapsed = self.sample_time.elapsed();
        if elapsed < POLL_INTERVAL {
            return false;
        }
        let previous_sample = std::mem::replace(self, Self::new(self.core_count));
        previous_sample.idle_seconds.zip(self.idle_seconds).is_some_and(|(previous, current)| {
            current - previous > IDLE_CORE_THRESHOLD * elapsed.as_secs_f64()
        })
    }
}
