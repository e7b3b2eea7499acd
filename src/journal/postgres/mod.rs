mod eras;
mod event;
mod order;
mod restore;

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use async_trait::async_trait;
pub use order::Blocker;
use tokio::sync::OnceCell;

use super::{Append, Head, Journal, Place, receipt_is_taken, wrong_version};
use crate::postgres::{Postgres, Topic, arguments, escape, field, only, unescape};
use crate::projection::Shapes;
use crate::store::{Page, PostgresStore, Store};
use crate::{App, Error, Event, Result, StreamId};

const PAGE: usize = 1000;

/// A key of a partitioned table must hold its era, so `rowfold_streams` is what keeps versions unique.
const TABLES: &str = r#"
    CREATE TABLE {s}.rowfold_eras (era bigint PRIMARY KEY, shapes jsonb NOT NULL);
    CREATE TABLE {s}.rowfold_streams (stream text COLLATE "C" PRIMARY KEY, version bigint NOT NULL, turn bigint NOT NULL) WITH (fillfactor = 70);
    CREATE TABLE {s}.rowfold_receipts (key text COLLATE "C" PRIMARY KEY, body bytea NOT NULL, at timestamptz NOT NULL DEFAULT now());
    CREATE SEQUENCE {s}.rowfold_positions CACHE 1;
    CREATE TABLE {s}.rowfold_events (
        era bigint NOT NULL, turn bigint NOT NULL, position bigint NOT NULL, appended_at timestamptz NOT NULL,
        stream text COLLATE "C" NOT NULL, version bigint NOT NULL, type text NOT NULL, schema_version bigint NOT NULL,
        data jsonb NOT NULL, meta jsonb, at timestamptz, id text, command_id text, cause_id text, correlation_id text,
        is_erased boolean NOT NULL, exact bytea,
        PRIMARY KEY (stream, version, era)
    ) PARTITION BY LIST (era);
    CREATE INDEX ON {s}.rowfold_events (turn, position);
    CREATE FUNCTION {s}.rowfold_refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        RAISE EXCEPTION 'the journal has a newer era than this deployment''s event shapes, so it can only read; deploy the newer code';
    END $$;
    CREATE TABLE {s}.rowfold_journal (format integer NOT NULL, shift bigint NOT NULL, cluster bigint NOT NULL);
    INSERT INTO {s}.rowfold_journal SELECT 1, 0, system_identifier FROM pg_control_system()"#;

/// Moves the streams' heads, in one order so that appends do not deadlock. With a count of 0 it only
/// locks one. Without the `LIMIT` the planner expects a thousand times the rows, and compiles each append with its JIT.
const MOVE_HEADS: &str = "
    WITH now AS MATERIALIZED (
        SELECT pg_current_xact_id()::text::bigint + shift AS turn, {is_restored} AS is_restored FROM {s}.rowfold_journal LIMIT 1
    )
    INSERT INTO {s}.rowfold_streams AS head
    SELECT stream, $3 + count, CASE count WHEN 0 THEN 0 ELSE now.turn END
    FROM unnest($1, $2) AS moved (stream, count), now ORDER BY stream
    ON CONFLICT (stream) DO UPDATE SET version = head.version + excluded.version - $3, turn = greatest(head.turn, excluded.turn)
    RETURNING stream, version, turn, (SELECT is_restored FROM now)";

/// If the same command is under way elsewhere, this waits for it.
const ADD_RECEIPT: &str =
    "INSERT INTO {s}.rowfold_receipts VALUES ($1, $2) ON CONFLICT DO NOTHING RETURNING 1";

/// Arguments 1 to 13 are the events, and 15 has their turns. A join to the heads would be quadratic.
const ADD_EVENTS: &str = "
    WITH added AS (
        INSERT INTO {s}.rowfold_events
        SELECT $14, ($15)[n], nextval($16::regclass), clock_timestamp(), {fields} FROM {events} ORDER BY n
        RETURNING turn, position
    )
    SELECT turn, position FROM added ORDER BY turn DESC, position DESC LIMIT 1";

const REWRITE: &str = "
    UPDATE {s}.rowfold_events AS old
    SET (type, schema_version, data, meta, at, id, command_id, cause_id, correlation_id, is_erased, exact) =
        (new.type, new.schema_version, new.data::jsonb, new.meta::jsonb, new.at, new.id, new.command_id, new.cause_id,
         new.correlation_id, new.is_erased, new.exact)
    FROM {events} WHERE (old.stream, old.version) = (new.stream, new.version)";

/// A journal in one schema of a Postgres database, which it can share with a store.
#[derive(Clone)]
pub struct PostgresJournal {
    pub(crate) postgres: Postgres,
    first_version: u64,
    shapes: Arc<Shapes>,
    has_inline: bool,
    has_scripts: bool,
    /// The era that this deployment's shapes belong to.
    era: Arc<OnceCell<i64>>,
    format_checked: Arc<OnceCell<()>>,
    pub(crate) inline_checked: Arc<OnceCell<()>>,
}

impl PostgresJournal {
    /// A journal for an app's [shapes](crate::Shapes). Reading needs nothing more.
    /// [`provision`](Journal::provision), or else the first append, finds their era or mints it.
    pub fn new(postgres: Postgres, app: &App) -> Self {
        Self {
            postgres,
            first_version: app.layout.first_version,
            shapes: app.shapes.clone(),
            has_inline: !app.inline.is_empty(),
            has_scripts: !app.scripts.is_empty(),
            era: Arc::default(),
            format_checked: Arc::default(),
            inline_checked: Arc::default(),
        }
    }

    /// Like [`new`](Self::new), and then [`provision`](Journal::provision).
    pub async fn open(postgres: Postgres, app: &App) -> Result<Self> {
        let journal = Self::new(postgres, app);
        journal.provision().await.map(|()| journal)
    }

    pub(crate) fn beside(&self, lent: &Postgres) -> Self {
        Self { postgres: self.postgres.beside(lent), ..self.clone() }
    }

    pub(crate) async fn era(&self) -> Result<i64> {
        let settle = || async {
            if self.has_scripts {
                // For their cursors.
                PostgresStore::new(self.postgres.clone()).provision().await?;
            }
            let mut session = self.postgres.provision("rowfold_journal", TABLES).await?;
            let era = eras::settle(&mut session, self.postgres.schema(), &self.shapes).await?;
            session.commit().await.map(|()| era)
        };
        self.era.get_or_try_init(settle).await.copied()
    }

    async fn check_format(&self) -> Result<()> {
        let check = || async { eras::check_format(&self.postgres.query(eras::FORMAT, Vec::new()).await?) };
        self.format_checked.get_or_try_init(check).await.copied()
    }

    /// Gives the place that a reader has to reach to have seen them all.
    pub(crate) async fn append_placed(
        &self,
        append @ Append { events, receipt, .. }: &Append<'_>,
    ) -> Result<Place> {
        let heads = append.heads(self.first_version)?;
        events.iter().try_for_each(|event| self.shapes.check_writable(event))?;
        if heads.is_empty() && receipt.is_none() {
            return Ok(Place::default());
        }
        let name = |stream: &StreamId| escape(&stream.to_text());
        let (streams, counts): (Vec<_>, Vec<i64>) =
            heads.iter().map(|head| (name(head.stream), head.added.cast_signed())).collect();
        let (era, before_first) = (self.era().await?, self.first_version.cast_signed() - 1);

        let mut session = self.postgres.begin().await?;
        let sql = MOVE_HEADS.replace("{is_restored}", restore::IS_RESTORED);
        let rows = session.query(&sql, arguments![streams, counts, before_first]).await?;
        let read = |row| Ok((field::<&str>(row, 0)?, (field::<i64>(row, 1)?, field::<i64>(row, 2)?)));
        let moved = rows.iter().map(read).collect::<Result<HashMap<_, _>>>()?;
        let head_of = |stream| moved.get(name(stream).as_str()).copied().unwrap_or_default();
        let unfit =
            heads.iter().find(|head| head.next + head.added != (head_of(head.stream).0 + 1).cast_unsigned());
        if rows.first().map_or(Ok(false), |row| field(row, 3))? {
            return session.roll_back().await.and(Err(restore::restored()));
        } else if let Some(Head { stream, next, .. }) = unfit {
            return session.roll_back().await.and(Err(wrong_version(stream, *next)));
        }
        // After the heads, which a transaction that sends the same command may hold already.
        if let Some((key, body)) = receipt
            && session.query(ADD_RECEIPT, arguments![escape(key), body.to_vec()]).await?.is_empty()
        {
            return session.roll_back().await.and(Err(receipt_is_taken()));
        }
        if events.is_empty() {
            return session.commit().await.map(|()| Place::default());
        }

        let turns: Vec<_> = events.iter().map(|event| head_of(&event.stream).1).collect();
        let sequence = format!("\"{}\".rowfold_positions", self.postgres.schema().replace('"', "\"\""));
        let mut arguments = event::to_arrays(events);
        arguments.extend(arguments![era, turns, sequence]);
        let sql = ADD_EVENTS.replace("{fields}", event::TO_TABLE).replace("{events}", event::UNNEST);
        let rows = session.query(&sql, arguments).await?;
        let place = Place { turn: field(only(&rows)?, 0)?, position: field(only(&rows)?, 1)? };
        session.commit().await.map(|()| place)
    }
}

#[async_trait]
impl Journal for PostgresJournal {
    async fn provision(&self) -> Result<()> {
        self.era().await.map(drop)
    }

    async fn read(
        &self,
        stream: &StreamId,
        versions: RangeInclusive<u64>,
        limit: usize,
    ) -> Result<Vec<Event>> {
        self.check_format().await?;
        let sql = format!(
            "{} WHERE stream = $1 AND version BETWEEN $2 AND $3 ORDER BY version LIMIT $4",
            event::SELECT
        );
        let [from, to, limit] =
            [*versions.start(), *versions.end(), limit as u64].map(|n| i64::try_from(n).unwrap_or(i64::MAX));
        let rows = self.postgres.query(&sql, arguments![escape(&stream.to_text()), from, to, limit]).await?;
        rows.iter().map(|row| Ok(event::decode(row)?.1)).collect()
    }

    async fn last_version(&self, stream: &StreamId) -> Result<Option<u64>> {
        let sql = "SELECT version FROM {s}.rowfold_streams WHERE stream = $1 AND turn > 0";
        let rows = self.postgres.query(sql, arguments![escape(&stream.to_text())]).await?;
        rows.first().map(|row| field(row, 0).map(i64::cast_unsigned)).transpose()
    }

    async fn receipt(&self, key: &str) -> Result<Option<Vec<u8>>> {
        let sql = "SELECT body FROM {s}.rowfold_receipts WHERE key = $1";
        self.postgres.query(sql, arguments![escape(key)]).await?.first().map(|row| field(row, 0)).transpose()
    }

    async fn commit(&self, append: &Append<'_>) -> Result<()> {
        if self.has_inline {
            return Err(Error::misuse(
                "the app has inline projections, which this would pass by; append with `Engine::lanes`",
            ));
        }
        self.append_placed(append).await?;
        self.postgres.notify(Topic::Events).await;
        Ok(())
    }

    async fn rewrite(&self, events: &[Event]) -> Result<()> {
        let newer = self
            .postgres
            .query("SELECT FROM {s}.rowfold_eras WHERE era > $1", arguments![self.era().await?])
            .await?;
        if !newer.is_empty() {
            return Err(Error::misuse(
                "the journal has a newer era than this deployment's event shapes, so it can only read",
            ));
        }
        self.postgres
            .query(&REWRITE.replace("{events}", event::UNNEST), event::to_arrays(events))
            .await
            .map(drop)
    }

    async fn streams(&self, cursor: Option<&str>) -> Result<Page<StreamId>> {
        let sql = format!(
            "SELECT stream FROM {{s}}.rowfold_streams WHERE stream > $1 AND turn > 0 ORDER BY stream LIMIT {PAGE}"
        );
        let rows = self.postgres.query(&sql, arguments![cursor.unwrap_or_default().to_owned()]).await?;
        let next = rows.last().filter(|_| rows.len() == PAGE).map(|last| field(last, 0)).transpose()?;
        Ok(Page {
            items: rows.iter().map(|row| unescape(field(row, 0)?).parse()).collect::<Result<_, Error>>()?,
            next,
        })
    }
}
