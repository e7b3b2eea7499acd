//! One run of a backfill.

use super::options::Backfill;
use super::stages::Backfiller;
use crate::Result;
use crate::records::budget;
use crate::stage::{Batch, Filling, Pipeline};

/// How many parts of its segment one machine scans at once.
pub(super) const SCANS: u32 = 4;

pub(super) struct Run<'a> {
    pub parts: Backfiller<'a>,
    pub options: &'a Backfill,
    /// The stages that it fills.
    pub filling: &'a [Filling<'a>],
    /// How many items or streams the scans that have ended have read.
    pub done: u64,
}

impl Run<'_> {
    /// It may postpone the rows of windows.
    pub fn pipeline(&self) -> Pipeline<'_> {
        Pipeline { filling: self.filling, ..self.parts.pipeline }
    }

    pub async fn commit(&self, batch: Batch) -> Result<()> {
        self.pipeline().apply(batch, None).await.into_result()?;
        budget::wait().await;
        Ok(())
    }
}
