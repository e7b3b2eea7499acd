//! Tells idle workers of new jobs, where the store can do that. They poll all the same.

use std::convert::Infallible;

use tokio::sync::watch;

use crate::Engine;
#[cfg(feature = "postgres")]
use crate::{postgres::Topic, store::PostgresStore};

impl Engine {
    pub(super) async fn wake_workers(&self) {
        #[cfg(feature = "postgres")]
        if let Some(store) = PostgresStore::of(self.own_store()) {
            store.postgres.notify(Topic::Jobs).await;
        }
    }

    #[cfg_attr(not(feature = "postgres"), expect(unused_variables))]
    pub(super) async fn listen_for_jobs(&self, woken: &watch::Sender<()>) -> Infallible {
        #[cfg(feature = "postgres")]
        if let Some(store) = PostgresStore::of(self.own_store()) {
            return Box::pin(store.postgres.listen(Topic::Jobs, woken)).await;
        }
        std::future::pending().await
    }
}
