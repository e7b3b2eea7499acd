//! How the pool makes and checks its connections.

use std::sync::Arc;

use deadpool::managed::{Manager, Metrics, RecycleError, RecycleResult};
use tokio_postgres::Client;

use super::settings::Settings;
use crate::{Error, Result};

pub(crate) struct Connector(pub(super) Arc<Settings>);

impl Manager for Connector {
    type Type = Client;
    type Error = Error;

    async fn create(&self) -> Result<Client> {
        self.0.connect(None).await
    }

    async fn recycle(&self, client: &mut Client, _: &Metrics) -> RecycleResult<Error> {
        if client.is_closed() { Err(RecycleError::message("closed")) } else { Ok(()) }
    }
}
