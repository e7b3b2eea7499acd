//! What to backfill, and how it ended.

use std::sync::Arc;

use crate::records::budget;
use crate::store::Segment;
use crate::{Error, Result};

const MOST_SEGMENTS: u32 = 100_000;

/// How to [`backfill`](crate::Engine::backfill).
#[derive(Clone)]
#[must_use]
pub struct Backfill {
    pub(in crate::admin) segment: Segment,
    pub(in crate::admin) max_units: Option<f64>,
    pub(super) accepts_loss: bool,
    #[cfg(feature = "cli")]
    pub(super) export: Option<String>,
    pub(super) on_progress: Arc<dyn Fn(u64) + Send + Sync>,
    pub(crate) steps: Steps,
    /// Limits a backfill of whatever is incomplete to the views whose flags have these tokens.
    pub(crate) only_flags: Option<Vec<u64>>,
}

/// Which steps a run takes. Where all segments run again and again, each of them would otherwise do the steps
/// that come after the scans.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Steps {
    All,
    Scan,
    /// Those after the scans, for the stages that every segment has scanned.
    Finish,
}

impl Default for Backfill {
    fn default() -> Self {
        Self {
            segment: Segment::WHOLE,
            max_units: None,
            accepts_loss: false,
            #[cfg(feature = "cli")]
            export: None,
            on_progress: Arc::new(|_| {}),
            steps: Steps::All,
            only_flags: None,
        }
    }
}

impl Backfill {
    /// Takes only this segment. Whichever segment ends last finishes the job.
    pub fn segment(mut self, segment: Segment) -> Self {
        self.segment = segment;
        self
    }

    /// Keeps read and write units together under this many a second, on average.
    pub fn max_units(mut self, per_second: f64) -> Self {
        self.max_units = Some(per_second);
        self
    }

    /// Reads a full export in place of the table: a folder, or `s3://BUCKET/PREFIX`.
    #[cfg(feature = "cli")]
    pub fn export(mut self, location: &str) -> Self {
        self.export = Some(location.into());
        self
    }

    /// Lets a view that keeps expired items be live again although it has missed some of them.
    pub fn accept_lost_expiries(mut self) -> Self {
        self.accepts_loss = true;
        self
    }

    /// Is told at the start and after each page how many items or streams are done, in this run and
    /// those that it resumes.
    pub fn on_progress(mut self, tell: impl Fn(u64) + Send + Sync + 'static) -> Self {
        self.on_progress = Arc::new(tell);
        self
    }

    pub(super) fn has_export(&self) -> bool {
        #[cfg(feature = "cli")]
        return self.export.is_some();
        #[cfg(not(feature = "cli"))]
        false
    }

    pub(super) fn check(&self) -> Result<()> {
        let Segment { index, total } = self.segment;
        if index >= total || total > MOST_SEGMENTS {
            return Err(Error::misuse(format_args!("a segment I/N needs 0 <= I < N <= {MOST_SEGMENTS}")));
        }
        self.max_units.map(budget::check).transpose().map(drop)
    }
}

/// How a backfill ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[must_use]
pub enum Backfilled {
    /// The projection is no longer incomplete.
    Complete,
    /// This segment is done, and this many others are not.
    Waiting(u32),
    /// A deployment that lacks the view took changes meanwhile. Replace it, and backfill again.
    Overtaken,
}

impl Backfilled {
    /// The ending of two stages together.
    pub(super) fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::Overtaken, _) | (_, Self::Overtaken) => Self::Overtaken,
            (Self::Waiting(a), Self::Waiting(b)) => Self::Waiting(a.max(b)),
            (Self::Complete, ending) | (ending, Self::Complete) => ending,
        }
    }
}
