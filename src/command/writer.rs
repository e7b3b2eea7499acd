//! Where a command's events are committed.

#[cfg(feature = "postgres")]
use tokio_postgres::Transaction;

use crate::journal::{Append, Place};
#[cfg(feature = "postgres")]
use crate::lanes::Lanes;
use crate::records::Upstream;
use crate::{Engine, Event, Result};

#[derive(Clone, Copy)]
pub(super) enum Writer<'a> {
    Journal(&'a Upstream),
    /// A Postgres journal, together with its inline projections.
    #[cfg(feature = "postgres")]
    Lanes(Lanes<'a>),
    /// Likewise, in the caller's transaction.
    #[cfg(feature = "postgres")]
    Transaction(Lanes<'a>, &'a Transaction<'a>),
}

impl<'a> Writer<'a> {
    /// The writer for commands that commit on their own.
    pub fn of(engine: &'a Engine) -> Self {
        #[cfg(feature = "postgres")]
        if let Ok(lanes) = engine.lanes() {
            return Self::Lanes(lanes);
        }
        Self::Journal(&engine.upstream)
    }

    pub async fn commit(self, append: &Append<'_>) -> Result<Option<Place>> {
        let place = match self {
            Self::Journal(upstream) => upstream.journal()?.commit(append).await.map(|()| None)?,
            #[cfg(feature = "postgres")]
            Self::Lanes(lanes) => Some(Box::pin(lanes.commit(append)).await?),
            #[cfg(feature = "postgres")]
            Self::Transaction(lanes, transaction) => {
                Some(Box::pin(lanes.append_for_caller(transaction, append)).await?)
            }
        };
        Ok(place.filter(|_| !append.events.is_empty()))
    }
}

/// What [`Writer::commit`] gave for events that were committed before.
#[cfg_attr(not(feature = "postgres"), expect(unused_variables))]
pub(super) async fn place_of(upstream: &Upstream, events: &[Event]) -> Result<Option<Place>> {
    #[cfg(feature = "postgres")]
    if let Some(journal) =
        (upstream.journal()? as &dyn std::any::Any).downcast_ref::<crate::journal::PostgresJournal>()
        && !events.is_empty()
    {
        return upstream.env.retry(|| journal.place_of(events)).await.map(Some);
    }
    Ok(None)
}
