//! How far each lane has got. A fold's cursor is in its store, so the two are lost or kept together.
//! A script's is in the journal's database, where its own tables are.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Lane, Lanes};
use crate::journal::{Journal, Place};
use crate::postgres::Postgres;
use crate::records::{Pause, Records, format};
use crate::registry::{fold_cursor, script_cursor};
use crate::store::{Address, Commit, Expect, PostgresStore, Token, Write};
use crate::{Error, ErrorKind, Result};

/// For what no notice tells of: a cursor that moves, or an unrelated transaction that stops holding events back.
pub(super) const LONGEST_PAUSE: Duration = Duration::from_millis(50);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Cursor {
    /// The last event that is done.
    pub place: Place,
    /// The advisory lock that the lane's active worker holds. It tells this store from others.
    pub lock: i64,
    /// Why the next event fails.
    pub halted: Option<String>,
    /// An inline script has a cursor only to say so.
    pub is_inline: bool,
    /// The record's, as it was read.
    #[serde(skip)]
    token: Option<Token>,
}

fn address(lane: Lane<'_>) -> Address {
    match lane {
        Lane::Fold(_, name) => fold_cursor(name),
        Lane::Script(script) => script_cursor(script.name()),
    }
}

impl Lanes<'_> {
    /// The records with a lane's cursor. `postgres` may be inside a transaction, so nothing here sleeps.
    fn cursor_records(&self, lane: Lane<'_>, postgres: &Postgres) -> Records {
        match lane {
            Lane::Fold(..) => {
                Records { store: self.engine.records.store.clone(), ..self.script_records(postgres) }
            }
            Lane::Script(_) => self.script_records(postgres),
        }
    }

    pub(super) fn script_records(&self, postgres: &Postgres) -> Records {
        let env = Arc::new(self.engine.records.env.in_transaction());
        Records { store: Arc::new(PostgresStore::new(postgres.clone())), env }
    }

    pub(super) async fn cursor(&self, lane: Lane<'_>) -> Result<Cursor> {
        let address = address(lane);
        let Some(record) = self.cursor_records(lane, &self.journal.postgres).get_one(&address).await? else {
            return Ok(Cursor::default());
        };
        Ok(Cursor { token: Some(record.token), ..format::decode(&address, &record)? })
    }

    /// Gives the cursor as it is now stored, or `None` if somebody else has moved it since it was read.
    pub(super) async fn save(
        &self,
        lane: Lane<'_>,
        postgres: &Postgres,
        mut cursor: Cursor,
    ) -> Result<Option<Cursor>> {
        let stamp = self.engine.records.stamp();
        if cursor.token.is_none() {
            cursor.lock = stamp.token.0.cast_signed();
        }
        let expect = cursor.token.replace(stamp.token).map_or(Expect::Absent, Expect::Token);
        let write = Write::put(address(lane), expect, format::encode(stamp, "cursors", &cursor)?);
        Ok((self.cursor_records(lane, postgres).commit(&[write], stamp.token).await? == Commit::Done)
            .then_some(cursor))
    }

    /// Moves a cursor back to this place, if it is beyond it, and makes it if there is none.
    pub(super) async fn settle_cursor(&self, lane: Lane<'_>, back_to: Option<Place>) -> Result<Cursor> {
        let mut attempts = self.engine.records.env.attempts("the cursor", Pause::Long);
        loop {
            let cursor = self.cursor(lane).await?;
            let is_inline = self.is_inline(lane);
            if cursor.token.is_some() && cursor.is_inline != is_inline {
                return Err(Error::misuse(format_args!(
                    "the script `{}` has changed between inline and not, so it would miss or repeat events; give it a new name",
                    lane.name()
                )));
            }
            let starts_now = cursor.token.is_none() && lane.starts_now();
            let place = if starts_now { self.journal.end().await? } else { cursor.place };
            let place = back_to.map_or(place, |back| back.min(place));
            if cursor.token.is_some() && place == cursor.place {
                return Ok(cursor);
            }
            if let Some(saved) = self
                .save(lane, &self.journal.postgres, Cursor { place, is_inline, halted: None, ..cursor })
                .await?
            {
                return Ok(saved);
            }
            attempts.lost().await?;
        }
    }

    /// Makes the cursors of new scripts that start now. Left to their first follower, those would lie past the
    /// events that this engine appends meanwhile.
    pub(crate) async fn mark_starts(&self) -> Result<()> {
        for lane in self.followed().into_iter().filter(|lane| lane.starts_now()) {
            self.engine.records.env.retry(|| self.journal.provision()).await?;
            self.settle_cursor(lane, None).await?;
        }
        Ok(())
    }

    /// Waits until a projection has taken everything through a place that an append gave.
    pub async fn wait_for(&self, name: &str, place: Place, patience: Duration) -> Result<()> {
        let Some(lane) = self.lane(name)? else { return Ok(()) };
        let reached = async {
            let mut pause = Duration::from_millis(1);
            while self.cursor(lane).await?.place < place {
                tokio::time::sleep(pause).await;
                pause = (pause * 2).min(LONGEST_PAUSE);
            }
            Ok(())
        };
        let late = |_| {
            Error::new(
                ErrorKind::Deadline,
                format_args!(
                    "`{name}` has not reached position {} yet; if `follow` is running, `status` says why",
                    place.position
                ),
            )
        };
        tokio::time::timeout(patience, reached).await.map_err(late)?
    }
}
