//! Effects, jobs and sinks.

pub mod effects;
mod sinks;
mod workers;

use std::sync::{Arc, Mutex};

use rowfold::jobs::{Attempt, Handler, Job, JobState};
use rowfold::store::{MemoryStore, PostgresStore, SqliteStore, Store};
use rowfold::{App, BoxError, Effect, Engine};
use serde::{Deserialize, Serialize};

use crate::support::cluster::Cluster;
use crate::support::dynamo::Dynamo;

#[derive(Serialize, Deserialize)]
pub struct Mail(pub String);

impl Effect for Mail {
    const KIND: &str = "mail";
}

/// Keeps every mail that it is handed. It fails on `bounce`, and panics on `burn`.
#[derive(Clone, Default)]
struct Postbox(Arc<Mutex<Vec<Job>>>);

impl Handler for Postbox {
    type Effect = Mail;

    async fn handle(&self, Mail(text): Mail, attempt: &Attempt<'_>) -> Result<(), BoxError> {
        self.0.lock().unwrap().push(attempt.job().clone());
        match &*text {
            "bounce" => Err("no such address".into()),
            "burn" => panic!("it burned"),
            _ => Ok(()),
        }
    }
}

impl Postbox {
    fn app(&self) -> App {
        App::new().handler(self.clone())
    }

    fn take(&self) -> Vec<Job> {
        std::mem::take(&mut self.0.lock().unwrap())
    }

    fn texts(&self) -> Vec<String> {
        self.take().iter().map(|job| job.data.as_str().unwrap().into()).collect()
    }
}

pub async fn on_every_store(test: impl AsyncFn(Arc<dyn Store>)) {
    let (folder, cluster) = (tempfile::tempdir().unwrap(), Cluster::start());
    let stores: [Arc<dyn Store>; 4] = [
        Arc::new(MemoryStore::new()),
        Arc::new(SqliteStore::open(folder.path().join("jobs.db")).unwrap()),
        Dynamo::start().store().await,
        Arc::new(PostgresStore::new(cluster.postgres())),
    ];
    for store in stores {
        store.provision().await.unwrap();
        Box::pin(test(store)).await;
    }
}

async fn jobs(engine: &Engine) -> Vec<(JobState, Job)> {
    let mut all = Vec::new();
    engine.each_job(|status| all.push((status.state, status.job))).await.unwrap();
    all
}
