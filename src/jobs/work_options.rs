//! Which jobs one worker takes, and how it stops.

use std::time::Duration;

use super::Job;
use crate::{App, Error, Result, Text};

/// For [`Engine::work_with`](crate::Engine::work_with). By default a worker takes every job, and a stop waits for
/// those that have started.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct WorkOptions {
    kinds: Vec<Text>,
    is_only_handled: bool,
    pub(super) grace: Option<Duration>,
    pub(super) is_until_idle: bool,
}

impl WorkOptions {
    /// Takes jobs of this kind, and of any other that is named so. The rest are left untouched.
    pub fn kind(mut self, kind: &str) -> Self {
        self.kinds.push(kind.into());
        self
    }

    /// Leaves the jobs untouched for which the app has no handler and no sink.
    pub fn only_handled(self) -> Self {
        Self { is_only_handled: true, ..self }
    }

    /// A job that is still running this long after the stop is given back. Its handler's future is dropped, and the
    /// attempt does not count.
    pub fn grace(self, grace: Duration) -> Self {
        Self { grace: Some(grace), ..self }
    }

    /// Also ends once none of its jobs can start, as [`work_until_idle`](crate::Engine::work_until_idle) does.
    pub fn until_idle(self) -> Self {
        Self { is_until_idle: true, ..self }
    }

    pub(super) fn check(&self, app: &App) -> Result<()> {
        match self.kinds.iter().find(|kind| app.handler_for(kind).is_none()) {
            Some(kind) => Err(Error::misuse(format_args!("this program has no handler for `{kind}`"))),
            None => Ok(()),
        }
    }

    pub(super) fn takes(&self, job: &Job, app: &App) -> bool {
        (self.kinds.is_empty() || self.kinds.contains(&job.kind))
            && (!self.is_only_handled || app.handler_for(&job.kind).is_some())
    }
}
