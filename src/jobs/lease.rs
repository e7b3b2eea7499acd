//! One outbox batch in one worker's hands: claimed, run job by job, renewed, and deleted or put back.
//!
//! Every write is conditioned on the batch's token, and is given up when the lease runs out.

use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep_until, timeout};

use super::handler::{Attempt, Checkpoint, lease_lost};
use super::shared::Shared;
use super::{Job, millis};
use crate::outbox::StoredBatch;
use crate::projection::panicked;
use crate::records::Pause;
use crate::store::Record;
use crate::{BoxError, Engine, Error, ErrorKind, Result, Value};

const LONGEST_ERROR: usize = 1000;

pub(super) struct Lease<'a> {
    engine: &'a Engine,
    shared: &'a Shared<'a>,
    stored: StoredBatch,
    holder: u64,
    /// When the lease ends, by the last write that is known to have been made. `None` before the claim.
    until: Option<i64>,
    renew_at: Instant,
    /// How many jobs have been done since that write.
    unsaved: usize,
}

/// How an attempt ended, with the lease still held.
enum Ending {
    Done,
    Failed(BoxError),
    /// The worker is stopping, and waits no longer.
    GivenUp,
}

impl<'a> Lease<'a> {
    pub fn new(engine: &'a Engine, shared: &'a Shared<'a>, stored: StoredBatch) -> Self {
        let holder = shared.records.stamp().token.0;
        Self { engine, shared, stored, holder, until: None, renew_at: Instant::now(), unsaved: 0 }
    }

    /// Gives whether the batch is finished. An error is a claim that failed.
    pub async fn run(mut self, may_start: impl Fn(&Job) -> bool) -> Result<bool> {
        match self.run_jobs(may_start).await {
            Err(error) if self.until.is_some() => {
                tracing::warn!(%error, "a job will run again");
                self.shared.worked().lost += 1;
                Ok(false)
            }
            // Another worker was quicker.
            Err(error) if error.kind() == ErrorKind::LeaseLost => Ok(false),
            result => result,
        }
    }

    async fn run_jobs(&mut self, may_start: impl Fn(&Job) -> bool) -> Result<bool> {
        let mut was_critical = false;
        while let Some(job) = self.stored.batch.jobs.front_mut() {
            if !may_start(job) {
                return if self.until.is_some() { self.release().await.map(|()| false) } else { Ok(false) };
            }
            if job.attempts >= job.max_attempts {
                return self
                    .fail("its last attempt did not finish within its lease".into())
                    .await
                    .map(|()| false);
            }
            job.attempts += 1;
            let job = job.clone();
            // Rewriting a long batch after every job would cost its length squared. Around a retry or a
            // last attempt it is always rewritten, so that a job which kills its worker is the one blamed.
            let is_critical = job.attempts > 1 || job.attempts == job.max_attempts;
            let is_behind = self.unsaved > self.stored.batch.jobs.len() / 8;
            if is_critical || was_critical || is_behind || self.is_due_for_renewal() {
                self.renew().await?;
            }
            was_critical = is_critical;
            match self.attempt(job).await? {
                Ending::Done => {}
                Ending::Failed(error) => return self.fail(error).await.map(|()| false),
                Ending::GivenUp => return self.give_back().await.map(|()| false),
            }
            self.stored.batch.jobs.pop_front();
            self.unsaved += 1;
        }
        self.save().await.map(|()| true)
    }

    fn now(&self) -> i64 {
        self.shared.records.env.now().as_millisecond()
    }

    fn has_run_out(&self) -> bool {
        self.until.is_some_and(|until| self.now() >= until)
    }

    fn is_due_for_renewal(&self) -> bool {
        Instant::now() >= self.renew_at || self.has_run_out()
    }

    /// Runs the handler beside the renewals. Its end waits for a write that is under way.
    async fn attempt(&mut self, job: Job) -> Result<Ending> {
        let (engine, mut gives_up) = (self.engine, self.shared.gives_up.subscribe());
        let Some(handler) = engine.app.handler_for(&job.kind) else {
            return Ok(Ending::Failed(format!("this program has no handler for `{}`", job.kind).into()));
        };
        let ((checkpoints, requests), (is_held, lost)) =
            (mpsc::unbounded_channel(), oneshot::channel::<()>());
        let handle = async move {
            let attempt = Attempt { job, engine, checkpoints };
            tokio::select! {
                biased;
                outcome = AssertUnwindSafe(handler.deliver(&attempt)).catch_unwind() => {
                    let outcome = outcome.unwrap_or_else(|panic| Err(panicked("handle", &*panic).to_string().into()));
                    Ok(outcome.map_or_else(Ending::Failed, |()| Ending::Done))
                }
                _ = lost => Err(lease_lost()),
                _ = gives_up.wait_for(|gives_up| *gives_up) => Ok(Ending::GivenUp),
            }
        };
        let keep = async {
            self.keep(requests).await;
            drop(is_held);
        };
        tokio::join!(biased; handle, keep).0
    }

    /// Ends with the attempt, or with the lease.
    async fn keep(&mut self, mut requests: mpsc::UnboundedReceiver<Checkpoint>) {
        loop {
            let saved = tokio::select! {
                biased;
                request = requests.recv() => {
                    let Some((progress, reply)) = request else { return };
                    let saved = self.checkpoint(progress).await;
                    // The handler may have stopped waiting.
                    let _ = reply.send(saved.clone());
                    saved
                }
                () = sleep_until(self.renew_at) => self.renew().await,
            };
            if saved.is_err_and(|error| error.kind() == ErrorKind::LeaseLost) {
                return;
            }
        }
    }

    async fn checkpoint(&mut self, progress: Value) -> Result<()> {
        let mut batch = self.stored.batch.clone();
        batch.jobs.iter_mut().take(1).for_each(|job| job.checkpoint = Some(progress.clone()));
        // A checkpoint that would make the batch too large is refused, and the last one stays.
        batch.create(self.shared.records.stamp())?;
        self.stored.batch = batch;
        self.renew().await
    }

    /// The first renewal is the claim.
    async fn renew(&mut self) -> Result<()> {
        let lease = self.engine.job_options.lease;
        let until = Some(self.now() + millis(lease));
        (self.stored.batch.leased_until, self.stored.batch.holder) = (until, Some(self.holder));
        self.renew_at = Instant::now() + lease / 3;
        self.save().await?;
        self.until = until;
        if self.has_run_out() { Err(lease_lost()) } else { Ok(()) }
    }

    async fn release(&mut self) -> Result<()> {
        (self.stored.batch.leased_until, self.stored.batch.holder) = (None, None);
        self.save().await
    }

    /// The job is not to blame for the stop, so it keeps its attempt.
    async fn give_back(&mut self) -> Result<()> {
        if let Some(job) = self.stored.batch.jobs.front_mut() {
            tracing::warn!(
                job = &*job.id,
                kind = &*job.kind,
                "a job outlasted the grace period, and is given back"
            );
            job.attempts = job.attempts.saturating_sub(1);
        }
        self.release().await?;
        self.shared.worked().given_back += 1;
        Ok(())
    }

    async fn fail(&mut self, error: BoxError) -> Result<()> {
        let (engine, now, batch) = (self.engine, self.now(), &mut self.stored.batch);
        let Some(job) = batch.jobs.front_mut() else { return Ok(()) };
        let mut text = error.to_string();
        text.truncate(text.floor_char_boundary(LONGEST_ERROR));
        let is_dead = job.attempts >= job.max_attempts || error.downcast_ref().is_some_and(Error::is_poison);
        tracing::warn!(
            job = &*job.id,
            kind = &*job.kind,
            attempts = job.attempts,
            is_dead,
            error = text,
            "a job failed"
        );
        let longest = millis(backoff(engine.job_options.backoff, job.attempts)).cast_unsigned();
        let wait = if is_dead { 0 } else { engine.records.env.random(longest / 2..=longest).cast_signed() };
        (job.error, batch.is_dead) = (Some(text), is_dead);
        batch.start_at(now + wait);
        self.release().await?;
        let mut worked = self.shared.worked();
        worked.failed += 1;
        worked.dead += u64::from(is_dead);
        Ok(())
    }

    /// Stores the batch as it now is, or deletes it if it is empty.
    async fn save(&mut self) -> Result<()> {
        let Some(until) = self.until else { return self.write().await };
        let left = Duration::from_millis((until - self.now()).try_into().unwrap_or(0));
        timeout(left, self.write()).await.unwrap_or_else(|_| Err(lease_lost()))
    }

    async fn write(&mut self) -> Result<()> {
        let mut attempts = self.shared.records.env.attempts("a job", Pause::Short);
        loop {
            if self.has_run_out() {
                return Err(lease_lost());
            }
            let (stamp, is_empty) = (self.shared.records.stamp(), self.stored.batch.jobs.is_empty());
            let writes = if is_empty { vec![self.stored.delete()] } else { self.stored.update(stamp)? };
            let leaves_its_address = is_empty || self.stored.batch.address() != self.stored.address;
            if !self.shared.commit(writes).await? {
                // The write may have been made even so. What is there now tells.
                match self.shared.read(self.stored.address.clone()).await? {
                    None if leaves_its_address => {}
                    Some(found) if found.token == stamp.token => {}
                    Some(found) if self.is_still_ours(&found) => {
                        self.stored.token = Some(found.token);
                        attempts.lost_without_first_pause().await?;
                        continue;
                    }
                    _ => return Err(lease_lost()),
                }
            }
            self.stored.token = Some(stamp.token);
            self.shared.worked().done += std::mem::take(&mut self.unsaved) as u64;
            return Ok(());
        }
    }

    /// Whether the record is untouched, or has an earlier write of ours whose reply was lost. Anything else
    /// is another worker's or an administrator's, and writing over it would deliver jobs twice or out of
    /// order.
    fn is_still_ours(&self, found: &Record) -> bool {
        Some(found.token) == self.stored.token || found.meta.count("holder") == Some(self.holder)
    }
}

fn backoff((first, longest): (Duration, Duration), attempts: u32) -> Duration {
    first.saturating_mul(2_u32.saturating_pow(attempts.saturating_sub(1))).min(longest)
}
