//! The effect and the handler that the job tests share.

use std::sync::{Arc, Mutex};

use rowfold::jobs::{Attempt, Handler, Job, JobState};
use rowfold::{App, BoxError, Effect, Engine};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub struct Mail(pub String);

impl Effect for Mail {
    const KIND: &str = "mail";
}

/// Keeps every mail that it is handed. It fails on `bounce`, and panics on `burn`.
#[derive(Clone, Default)]
pub struct Postbox(Arc<Mutex<Vec<Job>>>);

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
    pub fn app(&self) -> App {
        App::new().handler(self.clone())
    }

    /// The mails that were handled since the last call of this or of [`Self::texts`].
    pub fn take(&self) -> Vec<Job> {
        std::mem::take(&mut self.0.lock().unwrap())
    }

    pub fn texts(&self) -> Vec<String> {
        self.take().iter().map(|job| job.data.as_str().unwrap().into()).collect()
    }
}

pub async fn all_jobs(engine: &Engine) -> Vec<(JobState, Job)> {
    let mut all = Vec::new();
    engine.each_job(|status| all.push((status.state, status.job))).await.unwrap();
    all
}
