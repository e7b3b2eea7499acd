//! One line of CloudWatch's embedded metric format for each batch, sweep or task.

use std::io::Write;
use std::sync::{Mutex, PoisonError};

use serde_json::{Value, json};

use crate::history::Audit;
use crate::jobs::{JobCounts, Worked};
use crate::store::Units;
use crate::{Report, Result};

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
        let counts = report.counts();
        let mut metrics: Vec<(&str, &str, Value)> = vec![
            ("Applied", "Count", counts.applied.into()),
            ("Duplicate", "Count", counts.duplicate.into()),
            ("Rejected", "Count", counts.rejected.into()),
            ("Parked", "Count", counts.parked.into()),
            ("Failed", "Count", counts.failed.into()),
            ("Conflicts", "Count", counts.conflicts.into()),
            ("HotRowWaits", "Count", counts.hot_row_waits.into()),
            ("GapReads", "Count", counts.gap_reads.into()),
        ];
        metrics.extend(self.units_since_the_last_line(consumed));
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

    pub fn print_task(
        &self,
        is_audit: bool,
        outcome: &Result<Option<Audit>>,
        consumed: Units,
        now: jiff::Timestamp,
    ) {
        let failures = if is_audit { "AuditFailures" } else { "BackfillFailures" };
        let mut metrics = vec![(failures, "Count", u64::from(outcome.is_err()).into())];
        if let Ok(Some(audit)) = outcome {
            metrics.push(("Drift", "Count", (audit.drifted + audit.behind).into()));
        }
        metrics.extend(self.units_since_the_last_line(consumed));
        self.write(metrics, now);
    }

    fn units_since_the_last_line(&self, consumed: Units) -> [(&'static str, &'static str, Value); 2] {
        let before =
            std::mem::replace(&mut *self.consumed.lock().unwrap_or_else(PoisonError::into_inner), consumed);
        [
            ("ReadUnits", "Count", (consumed.read - before.read).into()),
            ("WriteUnits", "Count", (consumed.write - before.write).into()),
        ]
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
