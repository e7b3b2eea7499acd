//! One line of CloudWatch's embedded metric format for each batch or sweep.

use std::io::Write;
use std::sync::{Mutex, PoisonError};

use serde_json::{Value, json};

use crate::Report;
use crate::jobs::{JobCounts, Worked};
use crate::store::Units;

pub(super) struct Metrics {
    function_name: String,
    /// The store's total at the last line.
    consumed: Mutex<Units>,
}

impl Metrics {
    pub fn new(function_name: &str, consumed: Units) -> Self {
        Self { function_name: function_name.into(), consumed: consumed.into() }
    }

    pub fn print(&self, report: &Report, consumed: Units, now: jiff::Timestamp) {
        let before =
            std::mem::replace(&mut *self.consumed.lock().unwrap_or_else(PoisonError::into_inner), consumed);
        let counts = report.counts();
        let mut metrics: Vec<(&str, &str, Value)> = vec![
            ("Applied", "Count", counts.applied.into()),
            ("Duplicate", "Count", counts.duplicate.into()),
            ("Rejected", "Count", counts.rejected.into()),
            ("Parked", "Count", counts.parked.into()),
            ("Failed", "Count", counts.failed.into()),
            ("Conflicts", "Count", counts.conflicts.into()),
            ("GapReads", "Count", counts.gap_reads.into()),
            ("ReadUnits", "Count", (consumed.read - before.read).into()),
            ("WriteUnits", "Count", (consumed.write - before.write).into()),
        ];
        metrics.extend(report.lag(now).map(|lag| ("Lag", "Milliseconds", lag.into())));
        self.write(metrics, now);
    }

    pub fn print_sweep(&self, worked: Option<Worked>, counts: JobCounts, now: jiff::Timestamp) {
        let mut metrics = vec![
            ("DeadJobs", "Count", counts.dead.into()),
            ("JobsOverdue", "Seconds", counts.overdue.as_secs().into()),
        ];
        if let Some(Worked { done, failed, claim_errors, .. }) = worked {
            let counted = [("JobsSwept", done), ("JobFailures", failed), ("ClaimErrors", claim_errors)];
            metrics.extend(counted.map(|(name, count)| (name, "Count", count.into())));
        }
        self.write(metrics, now);
    }

    fn write(&self, metrics: Vec<(&str, &str, Value)>, now: jiff::Timestamp) {
        let declared: Vec<_> =
            metrics.iter().map(|(name, unit, _)| json!({ "Name": name, "Unit": unit })).collect();
        // Every distinct dimension value is billed, so the function's name is the only one.
        let directive =
            json!({ "Namespace": "rowfold", "Dimensions": [["FunctionName"]], "Metrics": declared });
        let mut line = json!({
            "_aws": { "Timestamp": now.as_millisecond(), "CloudWatchMetrics": [directive] },
            "FunctionName": self.function_name,
        });
        metrics.into_iter().for_each(|(name, _, value)| line[name] = value);
        // Metrics are not worth failing a committed batch for.
        let _ = std::io::stdout().write_all(format!("{line}\n").as_bytes());
    }
}
