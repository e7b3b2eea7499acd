//! The engine's methods for jobs.

use super::enqueue::{NewJob, is_stored};
use super::worker::{Mode, run_worker};
use super::{WorkOptions, Worked};
use crate::outbox::{JobCounts, JobQueue, JobStatus, WhichJobs};
use crate::records::Pause;
use crate::{Engine, Error, Result, Text};

impl Engine {
    pub(crate) fn job_queue(&self) -> JobQueue<'_> {
        JobQueue(&self.records)
    }

    /// Stores a job for the [workers](Self::work), and gives its id. If the id is yours and has been
    /// used, nothing changes. So give one wherever this call may be repeated.
    pub async fn enqueue(&self, job: NewJob) -> Result<Text> {
        let (env, stamp) = (&self.records.env, self.records.stamp());
        let ((id, writes), mut attempts) = (job.writes(env, stamp)?, env.attempts("a job's id", Pause::Long));
        while !is_stored(&self.records.commit(&writes, stamp.token).await?) {
            attempts.lost().await?;
        }
        self.wake_workers().await;
        Ok(id)
    }

    /// Like [`enqueue`](Self::enqueue), in your transaction, which must be `READ COMMITTED` and in the
    /// database of a Postgres store. After an error it is as it was, and can go on.
    #[cfg(feature = "postgres")]
    pub async fn enqueue_in(
        &self,
        transaction: &tokio_postgres::Transaction<'_>,
        job: NewJob,
    ) -> Result<Text> {
        use crate::store::{PostgresStore, Store};
        let store = PostgresStore::required(&*self.records.store)?;
        let (id, writes) = job.writes(&self.records.env, self.records.stamp())?;
        let commit = |lent| async move { PostgresStore::new(lent).commit(&writes).await };
        if !is_stored(&store.postgres.lend(transaction, commit).await?) {
            return Err(Error::new(crate::ErrorKind::Contended, "lost the race for a job's id"));
        }
        store.postgres.notify_in(transaction, crate::postgres::Topic::Jobs).await?;
        Ok(id)
    }

    /// Runs jobs until `stop` completes, and then lets those that have started finish. Run it on any
    /// number of machines. No error ends it: each is logged and counted.
    pub async fn work(&self, stop: impl Future<Output = ()> + Send) -> Worked {
        run_worker(self, Mode::UntilStopped, &WorkOptions::default(), Vec::new(), Box::pin(stop)).await
    }

    /// Like [`work`](Self::work), for only some kinds of job, or with a grace period. It fails if a kind that is
    /// named has no handler.
    pub async fn work_with(
        &self,
        options: &WorkOptions,
        stop: impl Future<Output = ()> + Send,
    ) -> Result<Worked> {
        options.check(&self.app)?;
        let mode = if options.is_until_idle { Mode::UntilIdle } else { Mode::UntilStopped };
        Ok(run_worker(self, mode, options, Vec::new(), Box::pin(stop)).await)
    }

    /// Like [`work`](Self::work), until no job can start now. Those that are delayed, backing off or with
    /// another worker are not waited for. It also ends after a minute in which every claim has failed.
    pub async fn work_until_idle(&self) -> Worked {
        self.sweep_jobs(std::future::pending()).await
    }

    pub(crate) async fn sweep_jobs(&self, stop: impl Future<Output = ()> + Send) -> Worked {
        run_worker(self, Mode::UntilIdle, &WorkOptions::default(), Vec::new(), Box::pin(stop)).await
    }

    /// Hands over every job that has not been completed. Each row's come in order.
    pub async fn each_job(&self, visit: impl FnMut(JobStatus)) -> Result<()> {
        self.job_queue().list(WhichJobs::All, visit).await
    }

    /// Counts the jobs, which reads them all.
    pub async fn job_counts(&self) -> Result<JobCounts> {
        self.job_queue().count(WhichJobs::All).await
    }

    /// Gives a job that is dead or backing off its attempts back, and makes it due. With no id it does
    /// that for every dead job. Gives how many there were.
    pub async fn retry_jobs(&self, id: Option<&str>) -> Result<u64> {
        let retried = self.job_queue().retry(id).await?;
        self.wake_workers().await;
        match (retried, id) {
            (0, Some(id)) => Err(Error::misuse(format_args!("no job `{id}` is dead or backing off"))),
            (count, _) => Ok(count),
        }
    }

    /// Removes a job for good, which lets the later effects of its row go. A worker that holds it, or
    /// an earlier effect of the same commit, may still deliver it once.
    pub async fn discard_job(&self, id: &str) -> Result<()> {
        match self.job_queue().remove(|job| job.id == id).await? {
            0 => Err(Error::misuse(format_args!("there is no job `{id}`; it may have been completed"))),
            _ => Ok(()),
        }
    }
}
