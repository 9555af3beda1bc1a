//! Simulates a full suite run on various core counts, from recorded durations:
//! `cargo run --example simulate ci/durations/3.9.json`.

use std::collections::{BTreeMap, VecDeque};

use anyhow::Context;
use cpatch::suite::durations::Cost;
use cpatch::suite::schedule;
use cpatch::suite::schedule::SchedulingMode;

const STEP_SECONDS: f64 = 0.01;

/// Returns the wall seconds that `queue` takes. Jobs share the cores evenly, and sleep uses no CPU.
/// `find_next_job` receives the queued and running jobs, and returns the queue index to start.
fn simulate_run(
    mut queue: VecDeque<Cost>,
    core_count: usize,
    find_next_job: impl Fn(&VecDeque<Cost>, &[Cost]) -> Option<usize>,
) -> f64 {
    let mut running = Vec::<Cost>::new();
    let mut remaining_fractions = Vec::new();
    let mut elapsed_seconds = 0.0;
    while !(queue.is_empty() && running.is_empty()) {
        while let Some(cost) = find_next_job(&queue, &running).and_then(|index| queue.remove(index))
        {
            running.push(cost);
            remaining_fractions.push(1.0);
        }
        let contention_factor = find_contention_factor(&running, core_count);
        for index in (0..running.len()).rev() {
            remaining_fractions[index] -=
                STEP_SECONDS * compute_progress_rate(running[index], contention_factor);
            if remaining_fractions[index] <= 0.0 {
                running.remove(index);
                remaining_fractions.remove(index);
            }
        }
        elapsed_seconds += STEP_SECONDS;
    }
    elapsed_seconds
}

/// Returns the fraction of a job that completes in one second.
fn compute_progress_rate(cost: Cost, contention_factor: f64) -> f64 {
    1.0 / (cost.cpu_seconds * contention_factor + cost.sleep_seconds).max(STEP_SECONDS)
}

/// Returns the smallest slowdown of CPU work at which the load of `running` fits in `core_count`.
fn find_contention_factor(running: &[Cost], core_count: usize) -> f64 {
    let is_within_capacity = |factor: &f64| {
        let loads =
            running.iter().map(|cost| cost.cpu_seconds * compute_progress_rate(*cost, *factor));
        loads.sum::<f64>() <= core_count as f64 + 1e-9
    };
    let mut factors = (0..).map(|exponent| 1.01_f64.powi(exponent));
    factors.find(is_within_capacity).expect("the load tends to zero as the factor grows")
}

fn main() -> anyhow::Result<()> {
    let file = std::env::args().nth(1).context("usage: simulate DURATIONS_FILE")?;
    let costs: BTreeMap<String, Cost> = serde_json::from_slice(&std::fs::read(file)?)?;
    println!("| cores | regrtest -j0 | cpatch | floor |\n|---|---|---|---|");
    for core_count in [2, 4, 16, 64] {
        let cpu_seconds_per_core =
            costs.values().map(|cost| cost.cpu_seconds).sum::<f64>() / core_count as f64;
        // regrtest runs the modules in name order, with two more workers than cores.
        let costs_by_name = costs.values().copied().collect();
        let regrtest_seconds = simulate_run(costs_by_name, core_count, |_, running| {
            (running.len() < core_count + 2).then_some(0)
        });

        let mut longest_first: Vec<_> = costs.values().copied().collect();
        longest_first
            .sort_by(|left, right| right.get_wall_seconds().total_cmp(&left.get_wall_seconds()));
        let parts = longest_first.into_iter().flat_map(|cost| {
            let part_count = schedule::compute_part_count(cost, cpu_seconds_per_core);
            // A part cannot be shorter than its longest case.
            let min_sleep_seconds = cost.max_event_gap_seconds.min(cost.sleep_seconds);
            let sleep_seconds = (cost.sleep_seconds / part_count as f64).max(min_sleep_seconds);
            vec![Cost::new(cost.cpu_seconds / part_count as f64, sleep_seconds, 0.0); part_count]
        });
        let cpatch_seconds = simulate_run(parts.collect(), core_count, |queue, running| {
            let mode = SchedulingMode::Oversubscribed;
            schedule::find_next_job(queue.iter().copied(), running, core_count, mode, false)
        });
        println!(
            "| {core_count} | {regrtest_seconds:.0} | {cpatch_seconds:.0} | {:.0} |",
            cpu_seconds_per_core
        );
    }
    Ok(())
}
