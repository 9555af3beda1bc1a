//! The jobs of one run: splits them into parts, and merges the parts' reports.

use std::collections::{HashMap, VecDeque};

use super::durations::Cost;
use super::job::{Job, Report};
use crate::model::case_selection::CaseSelection;

/// One part of a job. A job that is not split has a single part.
pub struct JobPart<'t> {
    pub job_id: usize,
    pub job: Job<'t>,
    pub cost: Cost,
}

/// A job with parts that are queued or running.
struct PendingJob<'t> {
    job: Job<'t>,
    part_count: usize,
    unfinished_count: usize,
    /// The merged reports of the finished parts.
    report: Option<Report>,
}

#[derive(Default)]
pub struct JobQueue<'t> {
    queued_parts: VecDeque<JobPart<'t>>,
    pending_jobs: HashMap<usize, PendingJob<'t>>,
    next_job_id: usize,
}

impl<'t> JobQueue<'t> {
    /// Splits `job`, whose total cost is `cost`, and queues its parts ahead of all others.
    pub fn prepend_job(&mut self, job: Job<'t>, cost: Cost, part_count: usize) {
        let job_id = self.next_job_id;
        self.next_job_id += 1;
        let part_cost = Cost {
            cpu_seconds: cost.cpu_seconds / part_count as f64,
            sleep_seconds: cost.sleep_seconds / part_count as f64,
            ..cost
        };
        for index in (0..part_count).rev() {
            let mut part = JobPart { job_id, job: job.clone(), cost: part_cost };
            if part_count > 1 {
                part.job.selection = CaseSelection::Partition { index, count: part_count };
            }
            self.queued_parts.push_front(part);
        }
        let pending = PendingJob { job, part_count, unfinished_count: part_count, report: None };
        self.pending_jobs.insert(job_id, pending);
    }

    pub fn iter_costs(&self) -> impl Iterator<Item = Cost> {
        self.queued_parts.iter().map(|part| part.cost)
    }

    pub fn remove_part(&mut self, index: usize) -> JobPart<'t> {
        self.queued_parts.remove(index).expect("index must be within the queue")
    }

    /// Records the `report` of one part. After the last part, returns the job and its full report.
    pub fn finish_part(&mut self, job_id: usize, report: Report) -> Option<(Job<'t>, Report)> {
        let pending = self.pending_jobs.get_mut(&job_id)?;
        match &mut pending.report {
            Some(merged_report) => merged_report.merge_report(report),
            None => pending.report = Some(report),
        }
        pending.unfinished_count -= 1;
        if pending.unfinished_count > 0 {
            return None;
        }
        let PendingJob { job, part_count, report, .. } = self.pending_jobs.remove(&job_id)?;
        Some((job, Report { part_count, ..report? }))
    }
}
