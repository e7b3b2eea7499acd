//! Unversioned events: facts from outside, which no aggregate decides on.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::aggregate::unplaced;
use super::plan::Marks;
use super::writer::Writer;
use super::{Executed, stream_of};
use crate::journal::Append;
use crate::{Engine, Error, ErrorKind, Result, Trace};

impl Engine {
    /// Appends an event that belongs to no aggregate, as the only one of the stream `<kind>#<id>`. So the
    /// id makes a repeat harmless, and folds take it exactly once. The event is an enum, as an aggregate's is.
    ///
    /// Another event under the same id is [refused](ErrorKind::Refused).
    pub async fn record_fact<E: Serialize + DeserializeOwned + Sync>(
        &self,
        kind: &str,
        id: &str,
        event: &E,
        trace: Trace,
    ) -> Result<Executed<()>> {
        let (stream, journal, first) = (stream_of(kind, id)?, self.journal()?, self.app.layout.first_version);
        let unplaced = [unplaced(stream.clone(), event)?];
        let mut events =
            Marks::new(&stream, id.into(), trace).place(&self.app, &unplaced, Default::default(), self.now());
        events[0].id = Some(id.into());
        let append = Append::new(&events);
        let mut tries = 0;
        let commit = || {
            tries += 1;
            Writer::Alone(self).commit(&append)
        };
        let is_duplicate = match self.retry(commit).await {
            Err(error) if error.kind() == ErrorKind::WrongVersion => {
                let read = || async {
                    journal
                        .read(&stream, first..=first, 1)
                        .await?
                        .pop()
                        .ok_or_else(super::sourced::not_visible)
                };
                let (stored, ours) = (self.retry(read).await?, &events[0]);
                let lifted = self.app.shapes.lift(&stored)?;
                if !stored.is_erased && (&lifted.event_type, &lifted.data) != (&ours.event_type, &ours.data) {
                    return Err(Error::new(
                        ErrorKind::Refused,
                        format_args!("`{stream}` holds another event"),
                    ));
                }
                // It is our own if only the reply was lost.
                std::mem::replace(&mut events, vec![stored]) != events || tries == 1
            }
            Err(error) if error.is_transient() => return Err(Error::unavailable(error)),
            result => result.map(|()| false)?,
        };
        self.count_command(kind, "fact", |counts| counts.duplicates += u64::from(is_duplicate));
        self.fold_after_command(&events).await;
        Ok(Executed { state: (), version: 1, events, is_duplicate })
    }
}
