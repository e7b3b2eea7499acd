//! Facts: events from outside, which no aggregate decides on. Each is the only event of its stream.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Executed;
use super::aggregate::unplaced;
use super::plan::Provenance;
use super::sourced::not_visible;
use super::writer::{Writer, place_of};
use crate::journal::Append;
use crate::records::Upstream;
use crate::{App, Error, ErrorKind, Event, Result, StreamId, Trace};

pub(super) struct Facts<'a> {
    pub app: &'a App,
    pub upstream: &'a Upstream,
    pub writer: Writer<'a>,
}

impl Facts<'_> {
    pub async fn record<E: Serialize + DeserializeOwned + Sync>(
        &self,
        stream: StreamId,
        event: &E,
        trace: Trace,
    ) -> Result<Executed<()>> {
        self.upstream.journal()?;
        let (env, unplaced) = (&self.upstream.env, [unplaced(stream.clone(), event)?]);
        let mut events = Provenance::new(&stream, stream.id().into(), trace).place(
            self.app,
            &unplaced,
            Default::default(),
            env.now(),
        );
        events[0].id = Some(stream.id().into());
        self.app.check_aggregates_read(&events[0])?;
        let (append, mut tries) = (Append::new(&events), 0);
        let commit = || {
            tries += 1;
            self.writer.commit(&append)
        };
        let (is_duplicate, place) = match env.retry(commit).await {
            Ok(place) => (false, place),
            Err(error) if error.kind() == ErrorKind::WrongVersion => {
                let stored = self.same_as_stored(&events[0]).await?;
                // After a retry, an event that is equal in every field is our own, whose reply was lost.
                let is_our_own = tries > 1 && stored == events[0];
                events = vec![stored];
                (!is_our_own, place_of(self.upstream, &events).await?)
            }
            Err(error) if error.is_transient() => return Err(Error::unavailable(error)),
            Err(error) => return Err(error),
        };
        Ok(Executed { state: (), version: 1, events, is_duplicate, place })
    }

    /// The event that the stream already has. It is refused if that says something else.
    async fn same_as_stored(&self, ours: &Event) -> Result<Event> {
        let (journal, Event { stream, version, .. }) = (self.upstream.journal()?, ours);
        let read =
            || async { journal.read(stream, *version..=*version, 1).await?.pop().ok_or_else(not_visible) };
        let stored = self.upstream.env.retry(read).await?;
        let lifted = self.app.shapes.lift(&stored)?;
        if !stored.is_erased && (&lifted.event_type, &lifted.data) != (&ours.event_type, &ours.data) {
            return Err(Error::new(ErrorKind::Refused, format_args!("`{stream}` holds another event")));
        }
        Ok(stored)
    }
}
