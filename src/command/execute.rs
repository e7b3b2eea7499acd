//! The loop behind every command: load, preprocess, look for its receipt, check, decide, commit.

use std::time::Duration;

use super::aggregate::variant_of;
use super::plan::{self, Marks, Seen, Streams, evolve, refusable};
use super::receipt::{Kept, Receipt};
use super::sourced::not_visible;
use super::writer::Writer;
use super::{Aggregate, AggregateSpec, CommandCounts, Executed, Loaded, Request, check_id, stream_of};
use crate::engine::views::digest;
use crate::journal::Append;
use crate::projection::{guarded, kind_flaw};
use crate::value::{from_value, to_value};
use crate::{Engine, Error, ErrorKind, Event, Item, Result, StreamId};

/// How often a command is decided on again.
const MOST_CONFLICTS: u32 = 10;
/// How often a decision that still stands is sent again, after losing the race for a head that it
/// does not depend on.
const MOST_RACES: u32 = 100;
/// How often it is sent again after a failure that leaves the outcome unknown.
const MOST_DOUBTS: u32 = 5;
const FIRST_BACKOFF: Duration = Duration::from_millis(5);
const LONGEST_BACKOFF: Duration = Duration::from_millis(250);

/// Reads and writes the streams of one aggregate.
pub(super) struct Keeper<'a, A> {
    pub engine: &'a Engine,
    pub aggregate: &'a A,
    pub spec: AggregateSpec,
}

/// One call of `execute`.
struct Call<'a, A: Aggregate> {
    keeper: &'a Keeper<'a, A>,
    writer: Writer<'a>,
    stream: StreamId,
    request: Request<A::Command>,
    name: &'static str,
    marks: Marks,
    digests: Vec<u8>,
    token: u64,
    streams: Streams<A::State>,
    /// The events that were last decided on, which have no versions yet.
    decided: Option<Vec<Event>>,
    conflicts: u32,
    doubts: u32,
}

impl Engine {
    /// Runs a command, and appends its events once.
    ///
    /// The error is [`Refused`](ErrorKind::Refused) if the aggregate declines it,
    /// [`WrongVersion`](ErrorKind::WrongVersion) if a pinned version is stale, and
    /// [`Contended`](ErrorKind::Contended) after ten conflicts. After [`Unavailable`](ErrorKind::Unavailable),
    /// or if this future is dropped, it may have been committed: send it again with the same [id](Request::id).
    pub async fn execute<A: Aggregate>(
        &self,
        aggregate: &A,
        request: Request<A::Command>,
    ) -> Result<Executed<A::State>> {
        let keeper = Keeper::new(self, aggregate)?;
        let executed = Box::pin(keeper.execute(request, Writer::Alone(self))).await?;
        match keeper.spec.outbox {
            Some(_) => self.spread_news(None).await,
            None => self.fold_after_command(&executed.events).await,
        }
        Ok(executed)
    }

    /// The state of the aggregate's stream with this id. One that has no events is in its initial state.
    pub async fn load<A: Aggregate>(&self, aggregate: &A, stream_id: &str) -> Result<Loaded<A::State>> {
        let keeper = Keeper::new(self, aggregate)?;
        Ok(Box::pin(keeper.load(&stream_of(&keeper.spec.kind, stream_id)?, None)).await?.loaded)
    }
}

impl<'a, A: Aggregate> Keeper<'a, A> {
    pub fn new(engine: &'a Engine, aggregate: &'a A) -> Result<Self> {
        let spec = aggregate.spec();
        spec.outbox
            .as_deref()
            .and_then(kind_flaw)
            .map_or(Ok(Self { engine, aggregate, spec }), |flaw| Err(Error::misuse(flaw)))
    }

    pub fn initial(&self) -> Result<Seen<A::State>> {
        guarded("initial", || Ok(Seen::new(self.aggregate.initial(), 0)))
    }

    async fn load(&self, stream: &StreamId, known: Option<Seen<A::State>>) -> Result<Seen<A::State>> {
        if self.spec.outbox.is_some() {
            self.fetch(stream).await
        } else {
            self.replay(stream, known, u64::MAX).await
        }
    }

    pub async fn execute(
        &self,
        request: Request<A::Command>,
        writer: Writer<'_>,
    ) -> Result<Executed<A::State>> {
        if request.is_rebase && request.pinned.is_some() {
            return Err(Error::misuse("a rebase asserts no version; drop `rebase` or `expect_version`"));
        }
        let (stream, id) = (stream_of(&self.spec.kind, &request.stream_id)?, request.id.clone());
        let id = id.unwrap_or_else(|| self.engine.new_id());
        check_id("a command", &id)?;
        let forms = [to_value(&request.command)?].into_iter().chain(request.as_sent.clone());
        let mut call = Call {
            keeper: self,
            writer,
            name: variant_of(&request.command)?.map_or("command", |(name, _)| name),
            marks: Marks::new(&stream, id, request.trace.clone()),
            digests: forms.flat_map(|form| digest(&Item::new().with("", form))).collect(),
            token: self.engine.stamp().token.0,
            stream,
            request,
            streams: Streams::default(),
            decided: None,
            conflicts: 0,
            doubts: 0,
        };
        match call.run().await {
            // A commit that got no answer may still land, so no other error may claim that nothing did.
            Err(error) if call.doubts > 0 && error.kind() == ErrorKind::Contended => {
                Err(Error::unavailable(error))
            }
            result => result,
        }
    }
}

impl<A: Aggregate> Call<'_, A> {
    fn count(&self, add: impl FnOnce(&mut CommandCounts)) {
        self.keeper.engine.count_command(&self.keeper.spec.kind, self.name, add);
    }

    async fn run(&mut self) -> Result<Executed<A::State>> {
        let (aggregate, mut tries) = (self.keeper.aggregate, 0);
        loop {
            let moved = self.load().await?;
            let Loaded { state, version } = &self.streams[0].loaded;
            let command =
                refusable("preprocess", || aggregate.preprocess(state, self.request.command.clone()));
            // After the load, or a repeat might be judged by a state that its first time has changed.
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
                None => plan::decide(aggregate, (&self.stream, &self.streams), &command?, &self.marks.trace)?,
            };
            let error = match self.commit(&decided).await {
                Err(error) if error.is_transient() || error.kind() == ErrorKind::WrongVersion => error,
                result => return result,
            };
            self.doubts += u32::from(error.kind() == ErrorKind::Unavailable);
            // Within a transaction the outcome is no mystery, but it may have left half an append.
            if self.doubts > MOST_DOUBTS || (error.is_transient() && self.keeper.engine.is_in_transaction) {
                return Err(error);
            }
            self.decided = Some(decided);
            self.back_off(tries).await;
            tries += 1;
        }
    }

    /// Gives a stream that has moved since the last load.
    async fn load(&mut self) -> Result<Option<StreamId>> {
        let (keeper, mut before, mut moved) = (self.keeper, std::mem::take(&mut self.streams), None);
        let others = guarded("loads", || Ok(keeper.aggregate.loads(&self.request.command)))?;
        for id in [self.stream.id()].into_iter().chain(others.iter().map(String::as_str)).collect::<Vec<_>>()
        {
            let stream = stream_of(&keeper.spec.kind, id)?;
            if !self.streams.contains_key(&stream) {
                let known = before.swap_remove(&stream);
                let version = known.as_ref().map(|known| known.loaded.version);
                let seen = keeper.load(&stream, known).await?;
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
            let (engine, longest) =
                (self.keeper.engine, (FIRST_BACKOFF * (1 << tries.min(6))).min(LONGEST_BACKOFF));
            let slept =
                engine.sleep(Duration::from_micros(engine.random(0..=longest.as_micros() as u64))).await;
            self.count(|counts| counts.backed_off += slept);
        }
    }

    /// The result of the command, if it has been committed.
    async fn recall(&self) -> Result<Option<Executed<A::State>>> {
        let (keeper, engine, key) = (self.keeper, self.keeper.engine, &self.marks.key);
        let bytes = match keeper.spec.outbox {
            Some(_) => keeper.stored_receipt(key).await?,
            None => engine.retry(|| async { engine.journal()?.receipt(key).await }).await?,
        };
        let Some(Receipt { digests, call, version, result, .. }) =
            bytes.as_deref().map(Receipt::read).transpose()?
        else {
            return Ok(None);
        };
        if !digests.chunks(16).any(|first| self.digests.chunks(16).any(|ours| ours == first)) {
            let message =
                format_args!("the id `{}` has been used for another command", self.marks.command_id);
            return Err(Error::new(ErrorKind::Refused, message));
        }
        let (state, events) = match result {
            Kept::Whole(state, events) => (from_value(&state)?, events),
            Kept::Places(places) => {
                let read = || async {
                    let known = Some(self.streams[0].clone()).filter(|known| known.loaded.version <= version);
                    let then = keeper.replay(&self.stream, known, version).await?.loaded;
                    let state = (then.version == version).then_some(then.state).ok_or_else(not_visible)?;
                    Ok((state, keeper.events_at(&places).await?))
                };
                engine.retry(read).await?
            }
        };
        let is_duplicate = call != self.token;
        self.count(|counts| counts.duplicates += u64::from(is_duplicate));
        Ok(Some(Executed { state, version, events, is_duplicate }))
    }

    async fn commit(&self, decided: &[Event]) -> Result<Executed<A::State>> {
        let (keeper, engine, outbox) = (self.keeper, self.keeper.engine, self.keeper.spec.outbox.as_ref());
        let is_written = |stream: &StreamId| decided.iter().any(|event| event.stream == *stream);
        // The versions are those of the load, never of a later read.
        let mut asserted = self.streams.clone();
        asserted.retain(|stream, _| !self.request.is_rebase || is_written(stream));
        let mut counts: indexmap::IndexMap<_, _> =
            asserted.iter().map(|(stream, seen)| (stream.clone(), seen.loaded.version)).collect();
        for Event { stream, .. } in decided {
            if !counts.contains_key(stream) {
                let count = match outbox {
                    Some(_) => {
                        asserted.entry(stream.clone()).or_insert(keeper.fetch(stream).await?).loaded.version
                    }
                    None => keeper.count(stream).await?,
                };
                counts.insert(stream.clone(), count);
            }
        }
        let unchanged = counts.iter().filter(|(stream, _)| !is_written(stream));
        let unchanged: Vec<_> =
            unchanged.map(|(stream, count)| (stream.clone(), keeper.version_after(*count))).collect();
        let events = self.marks.place(&engine.app, decided, counts, engine.now());
        let Loaded { state, version } =
            evolve((keeper.aggregate, &engine.app), &self.stream, self.streams[0].loaded.clone(), &events)?;
        // With no events and no id that could come again, there is nothing to commit.
        if !events.is_empty() || self.request.id.is_some() {
            let result = match outbox {
                Some(_) => Kept::Whole(to_value(&state)?, events.clone()),
                None => {
                    Kept::Places(events.iter().map(|event| (event.stream.clone(), event.version)).collect())
                }
            };
            let at = engine.now().as_millisecond();
            let body =
                Receipt { digests: self.digests.clone(), at, call: self.token, version, result }.to_bytes();
            let receipt = (&*self.marks.key, &body[..]);
            match outbox {
                Some(job_kind) => keeper.swap(asserted, &events, receipt, job_kind).await?,
                None => {
                    self.writer
                        .commit(&Append { events: &events, unchanged: &unchanged, receipt: Some(receipt) })
                        .await?
                }
            }
        }
        Ok(Executed { state, version, events, is_duplicate: false })
    }
}
