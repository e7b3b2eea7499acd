//! The loop behind every batch: plan, read, pack, commit, and go round again after a lost race.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use futures_util::StreamExt;

use super::committer::Committer;
use super::contention::Ticket;
use super::hold;
use super::pack::{cluster, pack, remove_steps};
use super::read_set::{Basis, ReadId, ReadSet};
use super::work::{Draft, Observer, Obstacle, Progress, Step, Work};
use crate::records::{Pause, SMALL_COMMIT, check_limits, key_pace};
use crate::store::{Action, Commit, Found, Limits, Token, Write};
use crate::{Error, ErrorKind, Result};

/// How many items are planned at once just after an obstacle. Planning all that are left after each one would
/// cost the square of the batch.
const PLANNED_AFTER_OBSTACLE: usize = 16;
const BETWEEN_LOOKS_AT_A_HOLD: Duration = Duration::from_millis(250);

impl Committer {
    /// Runs until all the work is settled, or the work asks to stop. After an error, or if this future is
    /// dropped, what was committed has been reported, and the rest is for [`Work::abandon`].
    pub async fn drive(
        &self,
        work: &mut impl Work,
        reads: &mut ReadSet,
        progress: &mut Progress,
        observer: &dyn Observer,
    ) -> Result<()> {
        let limits = self.records.limits();
        let mut driver = Driver {
            committer: self,
            observer,
            limits,
            work,
            progress,
            reads,
            most_steps: usize::MAX,
            most_planned: usize::MAX,
            stalls: 0,
            ticket: None,
        };
        let result = driver.run().await;
        driver.leave_the_queue().await;
        result
    }
}

struct Driver<'a, W> {
    committer: &'a Committer,
    observer: &'a dyn Observer,
    limits: Limits,
    work: &'a mut W,
    progress: &'a mut Progress,
    reads: &'a mut ReadSet,
    /// The most steps in one commit. It shrinks to find a step that the store refuses.
    most_steps: usize,
    /// The most items in one plan.
    most_planned: usize,
    stalls: u32,
    /// Our place in the queue for a hot row.
    ticket: Option<Ticket<'a>>,
}

struct Transaction<O> {
    steps: Vec<usize>,
    /// The first writes go to these records of the read set. The others are extra writes.
    changed: Vec<ReadId>,
    writes: Vec<Write>,
    token: Token,
    has_failure: bool,
    /// Whether a smaller one can take its place, if the store lacks the capacity for it.
    can_shrink: bool,
    outcomes: O,
}

impl<O> Transaction<O> {
    fn must_shrink(&self, limits: Limits) -> bool {
        self.can_shrink && self.writes.len() > limits.commit_writes
    }
}

/// Whether the steps that are left can still be taken as they were planned.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Remainder {
    Stands,
    Stale,
}

impl<W: Work> Driver<'_, W> {
    async fn run(&mut self) -> Result<()> {
        loop {
            self.guess_from_cache();
            let most = self.most_planned.min(self.committer.records.env.pace.inputs());
            let steps = self.work.plan(most, self.reads, self.progress);
            if self.reads.has_wanted() {
                self.read_wanted().await?;
            } else if !steps.is_empty() {
                self.most_planned = self.most_planned.saturating_mul(2);
                self.take(&steps).await?;
            } else if !self.work.fetch(self.reads, self.progress).await? {
                return Ok(());
            }
        }
    }

    fn guess_from_cache(&mut self) {
        let (cache, end) = (self.committer.cache(), self.reads.len());
        for id in std::mem::replace(&mut self.reads.looked_up, end) as ReadId..end as ReadId {
            if self.reads[id].basis != Basis::Fresh
                && let Some(record) = cache.get(&self.reads[id].address)
            {
                self.reads.set(id, Some(record), Basis::Guess);
            }
        }
    }

    /// A store that is short of capacity gives only some. The plan is then made again for fewer inputs, so
    /// that those are committed in the time that there is.
    async fn read_wanted(&mut self) -> Result<Remainder> {
        let wanted = std::mem::take(&mut self.reads.wanted);
        if wanted.is_empty() {
            return Ok(Remainder::Stands);
        }
        let addresses: Vec<_> = wanted.iter().map(|id| self.reads[*id].address.clone()).collect();
        let answers = self.committer.records.get_some(&addresses).await?;
        let is_partial = answers.len() < wanted.len();
        if is_partial {
            wanted.iter().for_each(|id| self.reads.forget(*id));
        }
        for (index, record) in answers {
            self.reads.set(wanted[index], record, Basis::Fresh);
        }
        Ok(if is_partial { Remainder::Stale } else { Remainder::Stands })
    }

    /// Commits the steps of one plan, round by round, for as long as it stands.
    async fn take(&mut self, steps: &[Step<W::Task>]) -> Result<()> {
        self.guess_from_cache();
        if key_pace::is_in_debt() {
            self.leave_the_queue().await;
            key_pace::pay_debt().await;
        }
        self.queue_if_hot(steps).await;
        steps.iter().flat_map(|step| &step.reads).for_each(|id| self.reads.require(*id));
        if self.read_wanted().await? == Remainder::Stale || self.waited_for_an_audit(steps).await {
            return Ok(());
        }
        let mut waiting: Vec<_> = (0..steps.len()).collect();
        if !W::IS_ORDERED && self.limits.single_writes_are_cheaper {
            cluster(steps, &mut waiting, self.reads.len());
        }
        while !waiting.is_empty() {
            let (mut transactions, mut remainder) = (Vec::new(), Remainder::Stands);
            let mut limits = self.committer.records.paced_limits();
            limits.commit_writes = limits.commit_writes.saturating_sub(self.work.usual_extra_writes());
            for group in pack(steps, &waiting, self.reads.len(), limits, W::IS_ORDERED) {
                match self.prepare(steps, group) {
                    Some(transaction) => transactions.push(transaction),
                    None => remainder = Remainder::Stale,
                }
            }
            remove_steps(
                &mut waiting,
                transactions.iter().flat_map(|transaction| &transaction.steps),
                steps.len(),
            );
            if self.commit_round(steps, transactions).await? == Remainder::Stale
                || remainder == Remainder::Stale
                || key_pace::is_in_debt()
            {
                break;
            }
        }
        self.read_wanted().await.map(drop)
    }

    /// Queues behind other workers if one of the rows has been contended of late. They have then changed the
    /// rows, so those are read anew.
    async fn queue_if_hot(&mut self, steps: &[Step<W::Task>]) {
        let rows = || steps.iter().flat_map(|step| step.reads.iter().skip(1).copied());
        if self.ticket.is_none()
            && self.work.takes_turns(steps)
            && let Some(hottest) =
                self.committer.contention.hottest(rows().map(|row| &self.reads[row].address))
        {
            self.ticket = Some(Ticket::wait(&self.committer.records, hottest).await);
            rows().for_each(|row| self.reads.forget(row));
        }
    }

    async fn leave_the_queue(&mut self) {
        if let Some(ticket) = self.ticket.take() {
            ticket.leave(&self.committer.contention).await;
        }
    }

    /// Pauses if an audit holds one of the rows. Those are then read anew. Inside a caller's transaction nothing may
    /// wait, since the audit may be waiting for that.
    async fn waited_for_an_audit(&mut self, steps: &[Step<W::Task>]) -> bool {
        let env = &self.committer.records.env;
        let is_held =
            |id: &ReadId| self.reads[*id].record().is_some_and(|row| hold::is_held(row, || env.now()));
        let held = Vec::from_iter(steps.iter().flat_map(|step| &step.reads).copied().filter(is_held));
        if held.is_empty() || env.is_in_transaction {
            return false;
        }
        env.sleep(BETWEEN_LOOKS_AT_A_HOLD).await;
        held.into_iter().for_each(|id| self.reads.forget(id));
        true
    }

    /// The transaction for as many of a group's first steps as can be committed. `None` if the plan has to
    /// change first.
    fn prepare(
        &mut self,
        steps: &[Step<W::Task>],
        mut group: Vec<usize>,
    ) -> Option<Transaction<W::Outcomes>> {
        group.truncate(self.most_steps);
        loop {
            let members: Vec<_> = group.iter().map(|step| &steps[*step]).collect();
            let drafted = self.draft(&members);
            // A failure may come from a wrong guess, and no condition would catch that.
            let has_failure = !drafted.as_ref().is_ok_and(|transaction| !transaction.has_failure);
            if has_failure && !self.confirm_all(&members) {
                return None;
            }
            match drafted {
                Ok(transaction) => return Some(Transaction { steps: group, ..transaction }),
                Err(Obstacle::Failed(_)) if group.len() > 1 => group.truncate(group.len() / 2),
                Err(Obstacle::Failed(error)) => {
                    self.blocked(members[0], error);
                    return None;
                }
                Err(Obstacle::NeedsFetch(need)) => {
                    self.work.needs_fetch(need);
                    return None;
                }
            }
        }
    }

    fn blocked(&mut self, step: &Step<W::Task>, error: Error) {
        if error.kind() == ErrorKind::TooLarge
            && self.work.can_split(step, self.reads, self.committer.records.stamp())
        {
            self.work.split(&step.task);
        } else {
            self.work.blocked(&step.task, error, self.progress);
        }
        // Ordered work must see all its steps, to put them in the order of their arrival.
        if !W::IS_ORDERED {
            self.most_planned = PLANNED_AFTER_OBSTACLE;
        }
    }

    /// Whether all that these steps read is fresh. Whatever is not will be read.
    fn confirm_all(&mut self, steps: &[&Step<W::Task>]) -> bool {
        steps.iter().flat_map(|step| &step.reads).filter(|id| !self.reads.confirm(**id)).count() == 0
    }

    fn draft(&self, steps: &[&Step<W::Task>]) -> Result<Transaction<W::Outcomes>, Obstacle<W::Need>> {
        let stamp = self.committer.records.stamp();
        let Draft { changes, extra_writes, has_failure, outcomes } =
            self.work.draft(steps, self.reads, stamp)?;
        let changed = changes.iter().map(|(id, _)| *id).collect();
        let conditional = changes.into_iter().map(|(id, action)| self.reads.conditional(id, action));
        let writes: Vec<_> = conditional.chain(extra_writes).collect();
        check_limits(
            &writes,
            if steps.len() > 1 { self.committer.records.paced_limits() } else { self.limits },
        )?;
        let can_shrink = steps.len() > 1
            || (writes.len() > SMALL_COMMIT && self.work.can_split(steps[0], self.reads, stamp));
        Ok(Transaction {
            steps: Vec::new(),
            changed,
            writes,
            token: stamp.token,
            has_failure,
            can_shrink,
            outcomes,
        })
    }

    /// Sends transactions that share no record, all at once.
    async fn commit_round(
        &mut self,
        steps: &[Step<W::Task>],
        transactions: Vec<Transaction<W::Outcomes>>,
    ) -> Result<Remainder> {
        let (records, must_stop) = (&self.committer.records, &AtomicBool::new(false));
        let send = |transaction: Transaction<W::Outcomes>| async move {
            // It may have been drafted before the store began to throttle.
            if must_stop.load(Relaxed) || transaction.must_shrink(records.paced_limits()) {
                return (transaction, None);
            }
            let result = records
                .commit_or_shrink(&transaction.writes, transaction.token, transaction.can_shrink)
                .await;
            (transaction, result.transpose())
        };
        let mut results = records.side_by_side(transactions.into_iter().map(send));
        let (mut remainder, mut outage, mut raced, mut has_won) =
            (Remainder::Stands, None, Vec::new(), false);
        while let Some((transaction, result)) = results.next().await {
            if transaction.has_failure || result != Some(Ok(Commit::Done)) {
                remainder = Remainder::Stale;
            }
            match result {
                None => self.was_not_sent(steps, &transaction),
                Some(Ok(Commit::Done)) => {
                    has_won = true;
                    self.won(transaction);
                }
                Some(Ok(Commit::Conflict(found))) => {
                    let lost = self.lost(steps, &transaction, found);
                    // With no real race, a guess was wrong. The others are then likely to be, and each would
                    // be billed.
                    must_stop.fetch_or(lost.is_empty(), Relaxed);
                    raced.extend(lost);
                }
                Some(Err(error)) if error.is_poison() => self.refused(steps, &transaction, error),
                Some(Err(error)) => {
                    // Every further commit would only wait out its retries.
                    must_stop.store(true, Relaxed);
                    outage = Some(error);
                }
            }
        }
        outage.map_or(Ok(()), Err)?;
        match remainder {
            Remainder::Stands => self.most_steps = self.most_steps.saturating_mul(2),
            Remainder::Stale => self.reads.forget_guesses(),
        }
        self.stalls = if has_won { 0 } else { self.stalls + u32::from(!raced.is_empty()) };
        self.back_off(&raced).await.map(|()| remainder)
    }

    /// Several steps are packed anew, within the lower limits. One alone would come back just as large, and a
    /// table whose capacity never covers it would be blocked for good.
    fn was_not_sent(&mut self, steps: &[Step<W::Task>], transaction: &Transaction<W::Outcomes>) {
        if let [step] = transaction.steps[..]
            && transaction.must_shrink(self.committer.records.paced_limits())
        {
            self.work.split(&steps[step].task);
        }
    }

    fn won(&mut self, transaction: Transaction<W::Outcomes>) {
        let Transaction { changed, writes, outcomes, .. } = transaction;
        self.observer.written(&writes[changed.len()..]);
        let mut cache = self.committer.cache();
        for (id, write) in changed.into_iter().zip(writes) {
            self.observer.changed(&write, self.reads[id].record());
            let record = match write.action {
                Action::Put(record) => Some(record),
                Action::Delete => None,
                Action::Check => self.reads[id].record.clone(),
            };
            cache.set(write.address, record.as_ref());
            self.reads.set(id, record, Basis::Fresh);
        }
        drop(cache);
        self.work.committed(outcomes, self.progress);
    }

    /// Takes in what the store found. Gives the records that lost a real race, as opposed to being badly
    /// guessed.
    fn lost(
        &mut self,
        steps: &[Step<W::Task>],
        transaction: &Transaction<W::Outcomes>,
        found: Vec<(usize, Found)>,
    ) -> Vec<ReadId> {
        self.progress.report.counts.conflicts += 1;
        self.work.lost();
        let in_read_set = |(index, found): (usize, Found)| Some((*transaction.changed.get(index)?, found));
        let mut found: Vec<_> = found.into_iter().filter_map(in_read_set).collect();
        if found.is_empty() {
            found = transaction.changed.iter().map(|id| (*id, Found::Unknown)).collect();
        }
        let mut raced = Vec::new();
        for (id, found) in found {
            let address = self.reads[id].address.clone();
            if self.reads[id].basis == Basis::Fresh {
                raced.push(id);
            }
            // Workers meet on an entry only by chance, and scores for entries would crowd out those for rows.
            let is_an_entry = transaction.steps.iter().any(|step| steps[*step].reads.first() == Some(&id));
            if transaction.writes.len() > 1 && !is_an_entry {
                self.committer.contention.raise(&address, self.limits);
            }
            self.committer.cache().set(address, None);
            match found {
                Found::Record(record) => self.reads.set(id, Some(record), Basis::Fresh),
                Found::Unknown => self.reads.forget(id),
            }
        }
        raced
    }

    /// The store itself refused a commit, which a row that does not fit one of its indexes can cause.
    fn refused(&mut self, steps: &[Step<W::Task>], transaction: &Transaction<W::Outcomes>, error: Error) {
        match transaction.steps[..] {
            // A guess may be what made the row unfit, so the step is tried again after a read.
            [step] if steps[step].reads.iter().any(|id| self.reads[*id].basis == Basis::Guess) => {}
            [step] => self.blocked(&steps[step], error),
            _ => self.most_steps = transaction.steps.len() / 2,
        }
    }

    async fn back_off(&mut self, raced: &[ReadId]) -> Result<()> {
        let Some(first) = raced.first() else { return Ok(()) };
        let most = self.committer.records.env.effort.conflict_retries;
        if self.stalls > most {
            let address = &self.reads[*first].address;
            let message = format_args!("lost the race for `{address}` {} times in a row", most.max(1));
            return Err(Error::new(ErrorKind::Contended, message));
        }
        // The first retry uses the record that came back with the conflict. After a pause that is stale.
        if self.stalls > 1 {
            self.committer.records.env.back_off(self.stalls, Pause::Long).await;
            raced.iter().for_each(|id| self.reads.forget(*id));
        }
        Ok(())
    }
}
