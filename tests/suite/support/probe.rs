//! A store wrapper that hands each commit to a test's own function, which can delay, fail or split it.

use std::sync::Arc;

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use rowfold::Result;
use rowfold::store::{Address, Commit, Limits, Page, Range, Record, Space, Store, Write};

type Hook = dyn Fn(Arc<dyn Store>, Vec<Write>) -> BoxFuture<'static, Result<Commit>> + Send + Sync;

pub struct Probe {
    store: Arc<dyn Store>,
    limits: Limits,
    commit: Box<Hook>,
}

/// Wraps `store` so that it reports these `limits`, and `commit` is called in place of each commit.
pub fn probe<F: Future<Output = Result<Commit>> + Send + 'static>(
    store: Arc<dyn Store>,
    limits: Limits,
    commit: impl Fn(Arc<dyn Store>, Vec<Write>) -> F + Send + Sync + 'static,
) -> Arc<Probe> {
    Arc::new(Probe { store, limits, commit: Box::new(move |store, writes| Box::pin(commit(store, writes))) })
}

#[async_trait]
impl Store for Probe {
    fn limits(&self) -> Limits {
        self.limits
    }

    async fn provision(&self) -> Result<()> {
        self.store.provision().await
    }

    async fn get(&self, addresses: &[Address]) -> Result<Vec<Option<Arc<Record>>>> {
        self.store.get(addresses).await
    }

    async fn range(&self, range: &Range) -> Result<Vec<(Address, Arc<Record>)>> {
        self.store.range(range).await
    }

    async fn list(
        &self,
        space: Space,
        owner: &str,
        cursor: Option<&str>,
    ) -> Result<Page<(Address, Arc<Record>)>> {
        self.store.list(space, owner, cursor).await
    }

    async fn commit(&self, writes: &[Write]) -> Result<Commit> {
        (self.commit)(self.store.clone(), writes.to_vec()).await
    }
}
