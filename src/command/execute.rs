//! The loop behind every command: load, preprocess, look for its receipt, check, look up, decide, commit.

use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures_util::FutureExt;
use indexmap::IndexMap;
use tracing::Instrument;

use super::aggregate::variant_of;
use super::plan::{self, Decided, Provenance, Streams, evolve, refusable};
use super::repository::Repository;
use super::sourced::not_visible;
use super::writer::{Writer, place_of};
use super::{Aggregate, CommandCounts, Concurrency, Executed, Loaded, Lookups, Request, check_id, stream_of};
use crate::journal::Append;
use crate::ledger::{Kept, Receipt};
use crate::projection::{guarded, panicked};
use crate::value::{digest, from_value, to_value};
use crate::{Error, ErrorKind, Event, Item, Result, StreamId};

/// How often a command is decided on again.
const MOST_CONFLICTS: u32 = 10;
/// How often a decision that still stands is sent again, after losing the race for a head that it
/// does not depend on.
const MOST_RACES: u32 = 100;
/// How often it is sent again after a failure that leaves the outcome unknown.
const MOST_UNANSWERED: u32 = 5;
const FIRST_BACKOFF: Duration = Duration::from_millis(5);
const LONGEST_BACKOFF: Duration = Duration::from_millis(250);

/// One call of `execute`.
struct Call<'a, A: Aggregate> {
    repository: &'a Repository<'a, A>,
    writer: Writer<'a>,
    stream: StreamId,
    request: Request<A::Command>,
    name: &'static str,
    provenance: Provenance,
    /// See [`Receipt::digests`].
    digests: Vec<u8>,
    /// Tells this call from others that send the same command.
    token: u64,
    streams: Streams<A::State>,
    /// The last decision.
    decided: Option<Decided>,
    conflicts: u32,
    /// How many commits got no answer.
    unanswered: u32,
}

impl<A: Aggregate> Repository<'_, A> {
    pub async fn execute(
        &self,
        mut request: Request<A::Command>,
        writer: Writer<'_>,
    ) -> Result<Executed<A::State>> {
        if request.is_rebase && request.pinned.is_some() {
            return Err(Error::misuse("a rebase asserts no version; drop `rebase` or `expect_version`"));
        }
        match self.concurrency(&request.command)? {
            _ if request.pinned.is_some() => {}
            Concurrency::Pinned => {
                return Err(Error::input("this command needs the version that it was made for; pin one"));
            }
            Concurrency::Rebase => request.is_rebase = true,
            Concurrency::Optimistic => {}
        }
        let (stream, id) = (stream_of(&self.spec.kind, &request.stream_id)?, request.id.clone());
        let id = id.unwrap_or_else(|| self.records.env.new_id());
        check_id("a command", &id)?;
        let forms = [to_value(&request.command)?].into_iter().chain(request.as_sent.clone());
        let mut call = Call {
            repository: self,
            writer,
            name: variant_of(&request.command)?.map_or("command", |(name, _)| name),
            provenance: Provenance::new(&stream, id, request.trace.clone()),
            digests: forms.flat_map(|form| digest(&Item::new().with("", form))).collect(),
            token: self.records.stamp().token.0,
            stream,
            request,
            streams: Streams::default(),
            decided: None,
            conflicts: 0,
            unanswered: 0,
        };
        let span = tracing::info_span!(
            "command",
            aggregate = &*self.spec.kind,
            command = call.name,
            stream = %call.stream,
            id = &*call.provenance.command_id,
            correlation_id = call.provenance.trace.correlation_id.as_deref(),
        );
        match call.run().instrument(span).await {
            // A commit that got no answer may still land, so no other error may claim that nothing did.
            Err(error) if call.unanswered > 0 && error.kind() == ErrorKind::Contended => {
                Err(Error::unavailable(error))
            }
            result => result,
        }
    }

    pub fn concurrency(&self, command: &A::Command) -> Result<Concurrency> {
        guarded("concurrency", || Ok(self.aggregate.concurrency(command)))
    }
}

impl<A: Aggregate> Call<'_, A> {
    fn count(&self, add: impl FnOnce(&mut CommandCounts)) {
        self.repository.counters.count(&self.repository.spec.kind, self.name, add);
    }

    async fn run(&mut self) -> Result<Executed<A::State>> {
        let (aggregate, mut tries) = (self.repository.aggregate, 0);
        loop {
            let moved = self.load().await?;
            let Loaded { state, version } = &self.streams[0].loaded;
            let command =
                refusable("preprocess", || aggregate.preprocess(state, self.request.command.clone()));
            // The receipt is looked for after the load. Otherwise the first call could commit in between, and
            // its repeat be judged by the state that it made.
            if (tries > 0 || self.request.id.is_some())
                && let Some(first) = self.recall().await?
            {
                return Ok(first);
            }
            if let Some(pinned) = self.request.pinned.filter(|pinned| pinned != version) {
                let message = format_args!("`{}` is at version {version}, not {pinned}", self.stream);
                return Err(Error::new(ErrorKind::WrongVersion, message));
            }
            if tries > 0 {
                self.allow_retry(moved, tries)?;
            }
            let decided = match self.decided.take() {
                Some(decided) => decided,
                None => self.decide(&command?).await?,
            };
            let error = match self.commit(&decided).await {
                Err(error) if error.is_transient() || error.kind() == ErrorKind::WrongVersion => error,
                result => return result,
            };
            self.unanswered += u32::from(error.kind() == ErrorKind::Unavailable);
            // In the caller's transaction a failed append may have been half made, so it is not tried again.
            if self.unanswered > MOST_UNANSWERED
                || (error.is_transient() && self.repository.records.env.is_in_transaction)
            {
                return Err(error);
            }
            self.decided = Some(decided);
            self.back_off(tries).await;
            tries += 1;
        }
    }

    async fn decide(&self, command: &A::Command) -> Result<Decided> {
        let (repository, state, mut lookups) =
            (self.repository, &self.streams[0].loaded.state, Lookups::default());
        refusable("invariants", || repository.aggregate.invariants(state, command))?;
        let look_up = async { repository.aggregate.look_up(state, command, &mut lookups).await };
        let looked_up =
            AssertUnwindSafe(look_up).catch_unwind().await.map_err(|panic| panicked("look_up", &*panic))?;
        looked_up.map_err(|error| Error::unavailable(format_args!("a lookup failed: {error}")))?;
        plan::decide(
            repository.rules(),
            (&self.stream, &self.streams),
            (command, &lookups),
            &self.provenance.trace,
        )
    }

    /// Gives a stream that has moved since the last load.
    async fn load(&mut self) -> Result<Option<StreamId>> {
        let (repository, mut before, mut moved) = (self.repository, std::mem::take(&mut self.streams), None);
        let others = guarded("loads", || Ok(repository.aggregate.loads(&self.request.command)))?;
        for id in [self.stream.id()].into_iter().chain(others.iter().map(String::as_str)).collect::<Vec<_>>()
        {
            let stream = stream_of(&repository.spec.kind, id)?;
            if !self.streams.contains_key(&stream) {
                let known = before.swap_remove(&stream);
                let version = known.as_ref().map(|known| known.loaded.version);
                let seen = repository.load(&stream, known).await?;
                // The decision may hold what has been forgotten.
                if seen.forgotten_at > version {
                    self.decided = None;
                }
                moved = moved.or((version != Some(seen.loaded.version)).then(|| stream.clone()));
                self.streams.insert(stream, seen);
            }
        }
        Ok(moved)
    }

    /// Drops the decision if it rested on a stream that has moved.
    fn allow_retry(&mut self, moved: Option<StreamId>, tries: u32) -> Result<()> {
        if moved.is_some() && !self.request.is_rebase {
            (self.decided, self.conflicts) = (None, self.conflicts + 1);
        }
        let (stream, command) = (moved.as_ref().unwrap_or(&self.stream), self.name);
        if self.conflicts > MOST_CONFLICTS || tries > MOST_RACES {
            self.count(|counts| counts.exhausted += 1);
            tracing::warn!(%stream, command, tries, "a command ran out of retries");
            return Err(Error::new(
                ErrorKind::Contended,
                format_args!("other commands kept changing `{stream}`; try again"),
            ));
        }
        tracing::info!(%stream, command, tries, "a command is tried again");
        self.count(|counts| counts.retries += 1);
        Ok(())
    }

    /// With full jitter. There is no wait before a load that will most likely end the call.
    async fn back_off(&self, tries: u32) {
        if (self.conflicts < MOST_CONFLICTS || tries > self.conflicts)
            && (tries > 0 || self.request.pinned.is_none())
        {
            let (env, longest) =
                (&self.repository.records.env, (FIRST_BACKOFF * (1 << tries.min(6))).min(LONGEST_BACKOFF));
            let slept = env.sleep(Duration::from_micros(env.random(0..=longest.as_micros() as u64))).await;
            self.count(|counts| counts.backed_off += slept);
        }
    }

    /// The result of the command, if it has been committed.
    async fn recall(&self) -> Result<Option<Executed<A::State>>> {
        let (repository, env, key) = (self.repository, &self.repository.records.env, &self.provenance.key);
        let bytes = match repository.spec.outbox {
            Some(_) => repository.stored_receipt(key).await?,
            None => env.retry(|| async { repository.upstream.journal()?.receipt(key).await }).await?,
        };
        let Some(Receipt { digests, call, version, result, .. }) =
            bytes.as_deref().map(Receipt::read).transpose()?
        else {
            return Ok(None);
        };
        if !digests.chunks(16).any(|first| self.digests.chunks(16).any(|ours| ours == first)) {
            let message =
                format_args!("the id `{}` has been used for another command", self.provenance.command_id);
            return Err(Error::new(ErrorKind::Refused, message));
        }
        let (state, events) = match result {
            Kept::Erased => (repository.initial()?.loaded.state, Vec::new()),
            Kept::Whole(state, events) => (from_value(&state)?, events),
            Kept::Places(places) => {
                let read = || async {
                    let known = Some(self.streams[0].clone()).filter(|known| known.loaded.version <= version);
                    let then = repository.replay(&self.stream, known, version).await?.loaded;
                    let state = (then.version == version).then_some(then.state).ok_or_else(not_visible)?;
                    Ok((state, repository.events_at(&places).await?))
                };
                env.retry(read).await?
            }
        };
        let place = if repository.spec.is_state_stored() {
            None
        } else {
            place_of(repository.upstream, &events).await?
        };
        let is_duplicate = call != self.token;
        self.count(|counts| counts.duplicates += u64::from(is_duplicate));
        Ok(Some(Executed { state, version, events, is_duplicate, place }))
    }

    async fn commit(&self, Decided { events: decided, deletes }: &Decided) -> Result<Executed<A::State>> {
        let (repository, is_written) =
            (self.repository, |stream: &StreamId| decided.iter().any(|event| event.stream == *stream));
        // The versions are those of the load, never of a later read. A rebase asserts none that it does not
        // write, but for a state that goes into its receipt: that may have been forgotten since.
        let mut asserted = self.streams.clone();
        let is_kept = |stream: &StreamId| repository.spec.is_state_stored() && *stream == self.stream;
        asserted.retain(|stream, _| !self.request.is_rebase || is_written(stream) || is_kept(stream));
        let counts = self.event_counts(decided, &mut asserted).await?;
        let unchanged = counts.iter().filter(|(stream, _)| !is_written(stream));
        let unchanged: Vec<_> = unchanged
            .map(|(stream, count)| (stream.clone(), repository.reader().version_after(*count)))
            .collect();
        let events = self.provenance.place(repository.app, decided, counts, repository.records.env.now());
        let before = self.streams[0].loaded.clone();
        let mut after = evolve(repository.rules(), &self.stream, before, &events)?;
        if *deletes {
            after = Loaded { state: repository.initial()?.loaded.state, version: after.version + 1 };
        }
        let mut place = None;
        // With no change, and no id that could come again, there is nothing to commit.
        if !events.is_empty() || *deletes || self.request.id.is_some() {
            let (key, receipt) = (&*self.provenance.key, self.receipt(&after, &events)?);
            if let Some(job_kind) = &repository.spec.outbox {
                let deleted = deletes.then_some(&self.stream);
                repository.swap(asserted, (&events, deleted), (key, &receipt), job_kind).await?;
            } else {
                let append = Append {
                    events: &events,
                    unchanged: &unchanged,
                    receipt: Some((key, &receipt.to_bytes())),
                };
                place = self.writer.commit(&append).await?;
            }
        }
        Ok(Executed { state: after.state, version: after.version, events, is_duplicate: false, place })
    }

    /// How many events each stream has that is asserted or written. Those that were not loaded are read now,
    /// and if they are state-stored, asserted too.
    async fn event_counts(
        &self,
        decided: &[Event],
        asserted: &mut Streams<A::State>,
    ) -> Result<IndexMap<StreamId, u64>> {
        let mut counts: IndexMap<_, _> =
            asserted.iter().map(|(stream, seen)| (stream.clone(), seen.loaded.version)).collect();
        for Event { stream, .. } in decided {
            if counts.contains_key(stream) {
                continue;
            }
            let count = if self.repository.spec.is_state_stored() {
                asserted.entry(stream.clone()).or_insert(self.repository.fetch(stream).await?).loaded.version
            } else {
                self.repository.reader().count(stream).await?
            };
            counts.insert(stream.clone(), count);
        }
        Ok(counts)
    }

    fn receipt(&self, after: &Loaded<A::State>, events: &[Event]) -> Result<Receipt> {
        let result = if self.repository.spec.is_state_stored() {
            Kept::Whole(to_value(&after.state)?, events.into())
        } else {
            Kept::Places(events.iter().map(|event| (event.stream.clone(), event.version)).collect())
        };
        let at = self.repository.records.env.now().as_millisecond();
        let stream = self.repository.spec.is_state_stored().then(|| self.stream.clone());
        Ok(Receipt {
            digests: self.digests.clone(),
            at,
            stream,
            call: self.token,
            version: after.version,
            result,
        })
    }
}
