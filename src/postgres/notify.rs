//! Wakes idle workers with `NOTIFY`. A notice may be lost, so whoever listens polls too.

use std::convert::Infallible;
use std::time::Duration;

use tokio::sync::{mpsc, watch};
use tokio_postgres::Transaction;

use super::{Postgres, arguments, sort};
use crate::Result;

const BETWEEN_CONNECTIONS: Duration = Duration::from_secs(2);

/// What there is more of.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Topic {
    Events,
    Jobs,
}

impl Postgres {
    /// A channel's name is shared by the whole database, and holds at most 63 bytes.
    fn channel(&self, topic: Topic) -> String {
        format!("rowfold_{:016x}", self.lock_for(&format!("{topic:?}")))
    }

    /// Call this after the commit. Transactions that notify commit one at a time, across the whole cluster, so this
    /// is one of its own, which writes nothing.
    pub(crate) async fn notify(&self, topic: Topic) {
        if self.settings().notifies
            && self.lender.is_none()
            && let Err(error) = self.query("SELECT pg_notify($1, '')", arguments![self.channel(topic)]).await
        {
            tracing::debug!(%error, "idle workers were not woken");
        }
    }

    /// For a transaction whose commit is the caller's. One that has notified cannot be prepared, so this does
    /// nothing where the server allows that.
    pub(crate) async fn notify_in(&self, transaction: &Transaction<'_>, topic: Topic) -> Result<()> {
        if !self.settings().notifies {
            return Ok(());
        }
        let channel = self.channel(topic);
        let sql = format!(
            "SELECT pg_notify('{channel}', '') WHERE current_setting('max_prepared_transactions') = '0'"
        );
        transaction.batch_execute(&sql).await.map_err(sort)
    }

    /// Marks `woken` as changed for each notice, and whenever it has begun to listen, since earlier ones are lost.
    pub(crate) async fn listen(&self, topic: Topic, woken: &watch::Sender<()>) -> Infallible {
        if !self.settings().notifies {
            return std::future::pending().await;
        }
        loop {
            if let Err(error) = self.listen_until_closed(topic, woken).await {
                tracing::debug!(%error, "not listening; polling goes on");
            }
            tokio::time::sleep(BETWEEN_CONNECTIONS).await;
        }
    }

    async fn listen_until_closed(&self, topic: Topic, woken: &watch::Sender<()>) -> Result<()> {
        let (sender, mut notices) = mpsc::channel(1);
        let client = self.settings().connect(Some(sender)).await?;
        client.batch_execute(&format!("LISTEN {}", self.channel(topic))).await.map_err(sort)?;
        woken.send_replace(());
        while notices.recv().await.is_some() {
            woken.send_replace(());
        }
        Ok(())
    }
}
