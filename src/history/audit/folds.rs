//! A fold under audit: its journal against its checkpoints, and the events taken against the rows.

use super::sheets::{Part, Sheets, address_of, group_of, is_set};
use super::{Mode, Reckoning, Records, Subject, refusal, refusals};
use crate::engine::batch::Batch;
use crate::engine::folds::checkpoint;
use crate::engine::format;
use crate::engine::io::Cursor;
use crate::engine::notes::Holding;
use crate::engine::work::Stamp;
use crate::history::refold::{History, evolve};
use crate::projection::FoldDef;
use crate::spool::Spool;
use crate::store::{Address, Record, Space};
use crate::value::codec::{self, Reader};
use crate::value::stable_hash;
use crate::{Engine, Error, ErrorKind, Event, Item, Result, StreamId, Text};

const STREAMS_AT_ONCE: usize = 32;

pub(super) struct FoldAudit<'a> {
    engine: &'a Engine,
    index: usize,
    fold: &'a FoldDef,
    mode: Mode<'a>,
}

/// All that is known of a stream before its events are read.
#[derive(Default)]
struct Standing {
    stream: Option<StreamId>,
    lead: Option<Item>,
    checkpoint: Option<u64>,
    /// Whether its ledger entry cannot be read.
    is_damaged: bool,
    /// A row that holds its checkpoint, at a key that the fold no longer gives it.
    former: Option<(Address, u64)>,
}

fn stream_line(stream: &StreamId) -> Item {
    Item::new().with("stream", stream.to_text())
}

fn origin_of(stream: &StreamId) -> Result<Text> {
    checkpoint::entry_address(stream).map(|address| address.pk)
}

impl<'a> FoldAudit<'a> {
    pub fn new(engine: &'a Engine, index: usize, mode: Mode<'a>) -> Result<Self> {
        engine.journal()?;
        Ok(Self { engine, index, fold: &engine.app.folds[index], mode })
    }

    fn own_row(&self, stream: &StreamId) -> Result<Option<Address>> {
        Ok(self
            .fold
            .source(stream)
            .map(|_| self.fold.row_of_stream(stream))
            .transpose()?
            .flatten()
            .map(Address::row))
    }

    async fn list_entries(&self, origins: &Spool) -> Result<()> {
        let mut cursor = Cursor::Start;
        while let Some(page) = self.engine.next_of(Space::State, checkpoint::STREAMS, &mut cursor).await? {
            for (address, entry) in page {
                let line = checkpoint::stream_of(&entry).as_ref().map(stream_line).unwrap_or_default();
                match checkpoint::entry_slots(&address, &entry).map(|slots| slots.count(&self.fold.name)) {
                    Ok(None) => {}
                    Ok(version) => origins.push(&address.pk, &line.with("version", version))?,
                    Err(error) if error.kind() == ErrorKind::Damaged => {
                        origins.push(&address.pk, &line.with("is_damaged", true))?
                    }
                    Err(error) => return Err(error),
                }
            }
        }
        Ok(())
    }

    async fn list_streams(&self, origins: &Spool) -> Result<()> {
        let (journal, mut cursor) = (self.engine.journal()?, Cursor::Start);
        while let Some(at) = cursor.position() {
            let page = self.engine.retry(|| journal.streams(at)).await?;
            for stream in cursor.advance(page).iter().filter(|stream| self.fold.source(stream).is_some()) {
                origins.push(&origin_of(stream)?, &stream_line(stream))?;
            }
        }
        Ok(())
    }

    async fn compare(
        &self,
        history: &History<'_>,
        origin: Text,
        standing: Standing,
        sheets: &Sheets,
    ) -> Result<()> {
        let lead = standing.stream.as_ref().map(stream_line).unwrap_or_default();
        match self.mode {
            _ if !standing.is_damaged => {}
            Mode::Rebuild { .. } => sheets.block(
                &origin,
                Error::damaged(format_args!("`{origin}` is damaged; run `rowfold repair` first")),
            ),
            _ => sheets.damaged(&origin, lead.clone())?,
        }
        let Some(stream) = &standing.stream else { return Ok(()) };
        let own_row = if self.fold.keyed_by_stream { self.own_row(stream)? } else { None };
        let template = Part {
            owner: self.fold.keyed_by_stream.then(|| (origin.clone(), lead.clone())),
            is_picked: matches!(self.mode, Mode::Rebuild { stream: Some(picked) } if picked == stream),
            ..Part::default()
        };
        let first = self.engine.app.layout.first_version;
        if let Some((address, version)) = &standing.former {
            let refusal = refusal(history.walk(stream, first, Some(*version), |_| Ok(())).await)?;
            let owner = Some((origin.clone(), lead.clone().with("former", group_of(address))));
            sheets.add(address, &Part { owner, refusal, ..template.clone() })?;
        }
        if self.fold.keyed_by_stream && own_row.is_none() {
            return Ok(());
        }

        let add = |event: &Event, in_ledger| {
            let row = if self.fold.keyed_by_stream {
                own_row.clone()
            } else {
                self.fold.row_of_event(event)?.map(Address::row)
            };
            let mut body = Vec::new();
            codec::put_item(&mut body, &event.to_item());
            let signature = stable_hash(format!("{origin} {} {in_ledger}", event.version).as_bytes());
            row.map_or(Ok(()), |row| {
                sheets.add(&row, &Part { in_ledger, in_source: true, body, signature, ..template.clone() })
            })
        };
        let mut is_behind = false;
        let walked = async {
            let next = match standing.checkpoint {
                Some(version) => history.walk(stream, first, Some(version), |event| add(event, true)).await?,
                None => first,
            };
            if matches!(self.mode, Mode::Rebuild { .. }) {
                return Ok(next);
            }
            let take = |event: &Event| {
                is_behind = true;
                // An event that the fold fails on has not been taken, so it is only lag.
                add(event, false)
                    .or_else(|error| if error.kind() == ErrorKind::Poison { Ok(()) } else { Err(error) })
            };
            history.walk(stream, next, None, take).await
        };
        match (walked.await, &own_row) {
            (Err(error), None) if error.is_poison() => sheets.block(&origin, error),
            (walked, Some(row)) => sheets.add(row, &Part { refusal: refusal(walked)?, ..template })?,
            (walked, None) => drop(walked?),
        }
        if is_behind && (sheets.is_full || standing.lead.is_some()) {
            sheets.lagging(
                &origin,
                lead,
                standing.checkpoint.map_or(0, |version| version.saturating_add(1)),
                standing.lead.as_ref(),
            )?;
        }
        Ok(())
    }
}

impl Subject for FoldAudit<'_> {
    fn rows_are_exact(&self) -> bool {
        self.fold.keyed_by_stream
    }

    fn see_row(&self, address: &Address, row: &Record, origins: &Spool) -> Result<()> {
        let Some(stream) = checkpoint::stream_of(row).filter(|_| self.fold.keyed_by_stream) else {
            return Ok(());
        };
        let Ok(Some(version)) = checkpoint::version(self.fold, &stream, address, Some(row)) else {
            return Ok(());
        };
        let former = (self.own_row(&stream)?.as_ref() != Some(address)).then(|| group_of(address));
        origins
            .push(&origin_of(&stream)?, &stream_line(&stream).with("version", version).with("former", former))
    }

    async fn gather(&self, origins: Spool, sheets: &Sheets) -> Result<()> {
        if !self.fold.keyed_by_stream {
            self.list_entries(&origins).await?;
        }
        // Any stream may feed a shared row, so those folds read them all in every round.
        let takes_all = sheets.is_full || !self.fold.keyed_by_stream;
        if takes_all {
            self.list_streams(&origins).await?;
        }
        let history = History::new(self.engine, self.index).await?;
        let (mut groups, mut comparisons) = (origins.into_groups()?, Vec::new());
        while let Some(origin) = groups.next_group()? {
            let mut standing = Standing::default();
            while let Some(line) = groups.next_item()? {
                standing.stream =
                    standing.stream.or(line.text("stream").and_then(|stream| stream.parse().ok()));
                standing.is_damaged |= is_set(&line, "is_damaged");
                match (line.count("version"), line.text("former")) {
                    (Some(version), Some(former)) => standing.former = Some((address_of(former)?, version)),
                    (Some(version), None) => standing.checkpoint = Some(version),
                    _ if is_set(&line, "lead") => drop(standing.lead.get_or_insert(line)),
                    _ => {}
                }
            }
            if takes_all || standing.lead.is_some() {
                comparisons.push(self.compare(&history, origin, standing, sheets));
            }
            if comparisons.len() == STREAMS_AT_ONCE {
                futures_util::future::try_join_all(std::mem::take(&mut comparisons)).await?;
            }
        }
        futures_util::future::try_join_all(comparisons).await.map(drop)
    }

    fn reckon(
        &self,
        address: &Address,
        row: Option<&Record>,
        _: Records,
        parts: &mut dyn Iterator<Item = Part>,
        stamp: Stamp,
    ) -> Result<Reckoning> {
        let (mut by_ledger, mut expected, mut is_stuck, mut is_claimed) =
            (Item::new(), Item::new(), false, false);
        for part in parts {
            is_claimed |= part.owner.as_ref().is_some_and(|(_, lead)| lead.get("former").is_none());
            let Some(event) = Reader(&part.body).item().ok().as_ref().and_then(Event::from_item) else {
                continue;
            };
            if part.in_ledger {
                evolve(self.fold, &mut by_ledger, &event)?;
            }
            is_stuck = is_stuck || evolve(self.fold, &mut expected, &event).is_err();
        }
        let is_sound = |row: &Record| match checkpoint::check_row(self.fold, address, row) {
            Err(error) if error.kind() == ErrorKind::Damaged => Ok(false),
            checked => checked
                .map(|()| !self.fold.keyed_by_stream || (is_claimed && row.meta.count("version").is_some())),
        };
        let is_true = row.map_or(Ok(by_ledger.is_empty()), |row| {
            is_sound(row).map(|is_sound| is_sound && row.columns == by_ledger)
        })?;
        let record =
            |columns| checkpoint::row(self.fold, columns, None, format::history(row, false, stamp), stamp);
        Ok(Reckoning {
            is_true,
            by_ledger: (!by_ledger.is_empty()).then(|| record(by_ledger)),
            expected,
            ..Reckoning::default()
        })
    }

    async fn mend(&self, origins: Vec<(Text, Item)>) -> Result<Vec<(Text, String)>> {
        let is_damaged = |address: &Address, entry: &Record| {
            checkpoint::entry_slots(address, entry).is_err_and(|error| error.is_poison())
        };
        if !self.fold.keyed_by_stream {
            self.engine.forget_damaged(&origins, None, is_damaged).await?;
        }
        let history = &History::new(self.engine, self.index).await?;
        let streams = origins
            .iter()
            .filter_map(|(_, lead)| Some((lead.text("stream")?.parse::<StreamId>().ok()?, lead)));
        let (streams, mut refused, mut batch) =
            (streams.collect::<Vec<_>>(), Vec::new(), Batch::with_holding(Holding::Nothing));
        for chunk in streams.chunks(STREAMS_AT_ONCE) {
            let mut rewrites = Vec::new();
            for (stream, lead) in chunk {
                let former = lead.text("former").map(address_of).transpose()?;
                rewrites.push(async move {
                    if self.fold.keyed_by_stream {
                        refusal(history.rewrite(stream, former.as_ref()).await)
                    } else {
                        Ok(None)
                    }
                });
            }
            for ((stream, _), refusal) in
                chunk.iter().zip(futures_util::future::try_join_all(rewrites).await?)
            {
                match refusal {
                    Some(reason) => refused.push((stream.to_text(), reason)),
                    None if matches!(self.mode, Mode::Repair) => {
                        batch.catch_up(stream.clone(), history.discarded(stream))
                    }
                    None => {}
                }
            }
        }
        refused.extend(refusals(&self.engine.commit_batch(batch.for_fold(self.index), None).await)?);
        Ok(refused)
    }
}
