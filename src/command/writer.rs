//! Where a command's events are committed.

#[cfg(feature = "postgres")]
use tokio_postgres::Transaction;

use crate::journal::Append;
#[cfg(feature = "postgres")]
use crate::lanes::Lanes;
use crate::records::Upstream;
use crate::{Engine, Result};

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

    pub async fn commit(self, append: &Append<'_>) -> Result<()> {
        match self {
            Self::Journal(upstream) => upstream.journal()?.commit(append).await,
            #[cfg(feature = "postgres")]
            Self::Lanes(lanes) => Box::pin(lanes.commit(append)).await.map(drop),
            #[cfg(feature = "postgres")]
            Self::Transaction(lanes, transaction) => {
                Box::pin(lanes.append_inside(transaction, append)).await.map(drop)
            }
        }
    }
}
