//! Sends each input to the projections that want it, and groups inputs by stream and by item.
//!
//! It is pure, so it can run on another thread while the batch before is committed.

use indexmap::map::Entry;
use smallvec::{SmallVec, smallvec};

use super::batch::{Batch, BatchItem, SeenTable, Superseded};
use super::failures::OnPoison;
use super::folds::{Arrival, Stream};
use super::router::{EVENTS, Router};
use crate::commit::{LineKey, Outcome};
use crate::dead_letter::DeadLetter;
use crate::feed::{Change, ChangeKind, Input, Order, Position, Unreadable};
use crate::ledger::{ItemChange, Origin};
use crate::plan::ViewDef;
use crate::projection::is_receipt;
use crate::value::OrderedMap;
use crate::{Error, Event, StreamId, Text};

const NO_NEW_IMAGE: &str = "the record has no NewImage: its stream's view type is KEYS_ONLY or OLD_IMAGE, and must be NEW_IMAGE or NEW_AND_OLD_IMAGES";
const NO_OLD_IMAGE: &str = "the record has no OldImage: its stream's view type is KEYS_ONLY or NEW_IMAGE, and must be NEW_AND_OLD_IMAGES for expired = 'keep'";
const NO_TABLE: &str = "the record names no table, and the views read several; say which with --table";
const NEARLY_AN_EVENT: &str =
    "the item looks like an event, but the app's layout has another sort key or first version";

/// A batch in the making.
pub(crate) struct Routing<'a> {
    router: &'a Router,
    batch: Batch,
    /// Each stream's place in the batch.
    streams: OrderedMap<StreamId, usize>,
    /// By the name of the ledger entry.
    items: OrderedMap<Text, Newest>,
    /// The number of the input that is being routed.
    input: u32,
}

/// The newest change to one ledger entry so far.
struct Newest {
    table: usize,
    change: Change,
    input: u32,
    superseded: SmallVec<[Superseded; 2]>,
    is_ambiguous: bool,
    is_disputed: bool,
    is_kept_expiry: bool,
}

impl Router {
    pub fn start(&self) -> Routing<'_> {
        Routing {
            router: self,
            batch: Batch::default(),
            streams: OrderedMap::default(),
            items: OrderedMap::default(),
            input: 0,
        }
    }

    pub fn route(&self, inputs: impl IntoIterator<Item = Input>) -> Batch {
        let mut routing = self.start();
        inputs.into_iter().for_each(|input| routing.push(input));
        routing.finish()
    }

    fn is_folded(&self, stream: &StreamId) -> bool {
        self.app.folds.iter().any(|fold| fold.source(stream).is_some())
    }

    /// Which of the views' tables a change is from. A record that names none is from the only one.
    fn table_for(&self, change: &Change) -> Option<usize> {
        match &change.table {
            Some(real) => self.tables.iter().position(|table| table.real_name == real),
            None => (self.tables.len() == 1).then_some(0),
        }
    }

    /// Whether there are folds, and nothing shows that this change is from another table than their events.
    fn is_from_events_table(&self, change: &Change) -> bool {
        let is_other_table = self
            .events_table
            .as_ref()
            .zip(change.table.as_ref())
            .is_some_and(|(events, real)| events != real);
        !self.app.folds.is_empty() && !is_other_table
    }
}

impl Routing<'_> {
    pub fn push(&mut self, input: Input) {
        if self.router.has_detailed_reports {
            self.keep_event(&input);
        }
        match input {
            Input::Change(change) if is_receipt(&change.keys) => {
                self.settle("a receipt".into(), Outcome::Ignored);
            }
            Input::Change(change) => self.change(change),
            Input::Event(event) => self.event(event, None),
            Input::Unreadable(record) => self.undecodable(&record),
        }
        self.input += 1;
    }

    pub fn finish(mut self) -> Batch {
        self.batch.streams.iter_mut().for_each(Stream::sort);
        self.batch.items.reserve(self.items.len());
        for (entry, newest) in self.items {
            self.batch.add_item(newest.into_item(entry, self.router));
        }
        self.batch
    }

    /// For the report, which hands it back if nothing takes it.
    fn keep_event(&mut self, input: &Input) {
        let app = &self.router.app;
        let event = match input {
            Input::Event(event) => Some(event.clone()),
            Input::Change(change)
                if change.kind == ChangeKind::Insert && self.router.is_from_events_table(change) =>
            {
                change.image.clone().and_then(|image| app.layout.read(&change.keys, image))
            }
            _ => None,
        };
        if let Some(event) = event {
            let is_read = app.folds.iter().any(|fold| fold.takes(&event));
            self.batch.progress.report.events.insert(self.input, (event, is_read));
        }
    }

    /// Settles an input that reaches no projection, and gives its line in the report.
    fn settle(&mut self, subject: Text, outcome: Outcome) -> usize {
        let report = &mut self.batch.progress.report;
        let key =
            LineKey { input: Some(self.input), subject: report.add_subject(subject), ..LineKey::default() };
        report.record(key, outcome)
    }

    fn refuse(&mut self, subject: Text, reason: impl std::fmt::Display) {
        self.settle(subject, Outcome::Failed(Error::misuse(reason)));
    }

    fn undecodable(&mut self, record: &Unreadable) {
        let subject = record
            .sequence
            .as_ref()
            .map_or("a record".into(), |sequence| format!("record {sequence}").into());
        let line = self.settle(subject, Outcome::Failed(record.error.clone()));
        self.batch
            .progress
            .add_failure(&record.error, line..line + 1, true, || DeadLetter::of_undecodable(record));
    }

    fn event(&mut self, event: Event, position: Option<Position>) {
        let (first, version) = (self.router.app.layout.first_version, event.version);
        if !self.router.is_folded(&event.stream) {
            self.settle(event.stream.to_text(), Outcome::Ignored);
        } else if !(first..=i64::MAX as u64).contains(&version) {
            self.refuse(
                event.stream.to_text(),
                format_args!("version {version} is out of range: the layout's first is {first}"),
            );
        } else {
            let index = self.streams.get(&event.stream).copied().unwrap_or_else(|| {
                self.batch.add_stream(event.stream.clone());
                *self.streams.entry(event.stream.clone()).or_insert(self.batch.streams.len() - 1)
            });
            self.batch.streams[index].arrivals.push(Arrival {
                event,
                inputs: smallvec![self.input],
                position,
            });
        }
    }

    /// One record may be both an event for the folds and an item for the views.
    fn change(&mut self, mut change: Change) {
        let (router, report) = (self.router, &mut self.batch.progress.report);
        report.oldest = report.oldest.into_iter().chain(change.position.at()).min();
        let (table, is_for_folds) = (router.table_for(&change), router.is_from_events_table(&change));
        // A journal may go by another name than its feed does, as a restored or replicated table would.
        let may_be_renamed =
            || !router.app.folds.is_empty() && table.is_none() && router.real_name(EVENTS) == EVENTS;
        let was_event =
            (is_for_folds || may_be_renamed()) && self.item_as_event(&mut change, table.is_some());
        if let Some(table) = table {
            self.see_table(&router.tables[table].name, &change);
            return self.item(table, change);
        }
        if let Some(real_name) = change.table.as_deref().filter(|_| is_for_folds) {
            self.see_table(router.name_of(real_name), &change);
        }
        match change.table {
            _ if was_event => {}
            None if !router.tables.is_empty() => self.refuse(change.keys.to_string().into(), NO_TABLE),
            _ if is_for_folds && (router.events_table.is_some() || router.tables.is_empty()) => {
                self.settle(change.keys.to_string().into(), Outcome::Ignored);
            }
            real_name => self.unread(real_name.unwrap_or_default()),
        }
    }

    fn see_table(&mut self, name: &str, change: &Change) {
        let (tables, feed) = (&mut self.batch.tables, change.position.feed());
        let index = tables.iter().position(|seen| seen.name == name).unwrap_or_else(|| {
            tables.push(SeenTable {
                name: name.into(),
                is_named: false,
                feeds: SmallVec::new(),
                has_expiry: false,
            });
            tables.len() - 1
        });
        let seen = &mut tables[index];
        seen.is_named |= change.table.is_some();
        seen.has_expiry |= change.kind == ChangeKind::Expire;
        if !feed.is_empty() && !seen.feeds.iter().any(|known| known == feed) {
            seen.feeds.push(feed.into());
        }
    }

    fn unread(&mut self, table: Text) {
        *self.batch.progress.report.unread_tables.entry(table.clone()).or_default() += 1;
        // Release 0.1 would have given these records to the reader.
        if self.router.app.views.iter().flat_map(ViewDef::views_read).any(|view| *view == table) {
            let cure = format!(
                "if FROM means the table, pass --source {table}={table}, and otherwise rename the view"
            );
            self.refuse(
                table.clone(),
                format!("`{table}` is both this record's table and a view that is read; {cure}"),
            );
        } else if self.router.passes_unread {
            self.settle(table, Outcome::Ignored);
        } else {
            let cure = format!("bind that with --source NAME={table} (ROWFOLD_SOURCES)");
            let reason =
                format!("nothing reads the table `{table}`; if a view knows it by another name, {cure}");
            self.refuse(table, reason);
        }
    }

    /// Gives whether the item is an event that a fold reads. Unless views need it too, its image is taken.
    fn item_as_event(&mut self, change: &mut Change, is_for_views: bool) -> bool {
        let layout = &self.router.app.layout;
        let Some((stream, version)) =
            layout.identify(&change.keys).filter(|(stream, _)| self.router.is_folded(stream))
        else {
            return self.refuse_near_miss(change);
        };
        if change.kind != ChangeKind::Insert {
            return self.edited_event(change, &stream, version);
        }
        let Some(image) = (if is_for_views { change.image.clone() } else { change.image.take() }) else {
            self.refuse(stream.to_text(), NO_NEW_IMAGE);
            return true;
        };
        let Some(event) = layout.read_as(stream, version, image) else { return false };
        self.event(event, Some(change.position.clone()));
        true
    }

    /// With a wrong layout every event would be passed over in silence, so what looks like one fails.
    fn refuse_near_miss(&mut self, Change { keys, image, .. }: &Change) -> bool {
        let layout = &self.router.app.layout;
        let Some(stream) = layout.stream_of(keys).filter(|stream| self.router.is_folded(stream)) else {
            return false;
        };
        let is_near_miss = image.as_ref().is_some_and(|item| layout.is_near_miss(keys, item));
        if is_near_miss {
            self.refuse(stream.to_text(), NEARLY_AN_EVENT);
        }
        is_near_miss
    }

    /// Events are immutable, so an edit changes no row. Erasing one is the only edit that is expected.
    fn edited_event(&mut self, change: &Change, stream: &StreamId, version: u64) -> bool {
        let is_erased = match change.image.clone().map(|item| self.router.app.layout.read(&change.keys, item))
        {
            Some(None) => return false,
            Some(Some(event)) => event.is_erased,
            None => false,
        };
        if !is_erased {
            tracing::warn!(%stream, version, change = ?change.kind, "an event was edited or removed; folds do not see that");
            self.batch.progress.report.counts.edited_events += 1;
        }
        self.settle(stream.to_text(), Outcome::Ignored);
        true
    }

    fn item(&mut self, index: usize, change: Change) {
        let (table, views) = (&self.router.tables[index], &self.router.app.views);
        let is_kept = change.kind == ChangeKind::Expire
            && table.views.iter().any(|view| views[*view as usize].input.keeps_expired);
        let expiry =
            is_kept.then(|| table.ledger.expiry_entry_name(&change.keys, &change.position)).transpose();
        match (table.ledger.entry_name(&change.keys), expiry) {
            (Ok(entry), Ok(expiry)) => {
                if let Some(expiry) = expiry {
                    self.keep_newest(expiry, index, change.clone(), true);
                }
                self.keep_newest(entry, index, change, false);
            }
            (Err(error), _) | (_, Err(error)) => {
                let (sequence, json) =
                    (Some(change.position.to_string().into()), change.keys.to_typed_json());
                self.undecodable(&Unreadable {
                    error: error.context("Keys"),
                    table: change.table,
                    sequence,
                    json,
                });
            }
        }
    }

    fn keep_newest(&mut self, entry: Text, table: usize, change: Change, is_kept_expiry: bool) {
        let input = self.input;
        match self.items.entry(entry) {
            Entry::Occupied(newest) => newest.into_mut().merge(change, input),
            Entry::Vacant(place) => {
                place.insert(Newest {
                    table,
                    change,
                    input,
                    superseded: SmallVec::new(),
                    is_ambiguous: false,
                    is_disputed: false,
                    is_kept_expiry,
                });
            }
        }
    }
}

impl Newest {
    fn merge(&mut self, change: Change, input: u32) {
        let order = change.position.against(&self.change.position);
        self.is_disputed |= change.position.is_disputed_with(&self.change.position);
        if matches!(order, Order::Older | Order::Same) {
            return self.superseded.push(Superseded { input, is_repeat: order == Order::Same });
        }
        // The order of two changes does not matter if they leave the item the same.
        self.is_ambiguous =
            order == Order::Unclear && (self.is_ambiguous || change.image != self.change.image);
        self.superseded.iter_mut().for_each(|earlier| earlier.is_repeat = false);
        self.superseded.push(Superseded { input: self.input, is_repeat: false });
        (self.change, self.input) = (change, input);
    }

    fn into_item(self, entry: Text, router: &Router) -> BatchItem {
        let Self { table, change, input, superseded, is_ambiguous, is_disputed, is_kept_expiry } = self;
        let record = (router.on_poison == OnPoison::Park).then(|| Box::new(change.clone()));
        let image = match (change.kind, &change.image) {
            (ChangeKind::Remove, _) => Ok(None),
            (ChangeKind::Expire, _) if !is_kept_expiry => Ok(None),
            (_, Some(image)) => Ok(Some(image)),
            (_, None) => Err(Error::misuse(if is_kept_expiry { NO_OLD_IMAGE } else { NO_NEW_IMAGE })),
        };
        let views = &router.app.views;
        let picked = router.tables[table].views.iter().copied();
        let picked = picked.filter(|view| !is_kept_expiry || views[*view as usize].input.keeps_expired);
        let mut item = ItemChange::new(entry, &change.keys, Origin::Feed, change.position);
        (item.is_ambiguous, item.is_disputed) = (is_ambiguous, is_disputed);
        item.map(views, picked, &change.keys, image.as_ref().copied());
        BatchItem { table, change: item, subject: 0, input: Some(input), superseded, record }
    }
}
