//! Routes each input to the projections that want it, and groups by stream and by item. Pure, so it
//! can run on another thread while the batch before is committed.

use std::sync::Arc;

use indexmap::IndexMap;
use indexmap::map::Entry;
use smallvec::{SmallVec, smallvec};

use super::folds::{Arrival, Stream};
use super::notes::{Holding, Note, Trouble};
use super::report::{About, Outcome};
use super::views::{ItemChange, Origin};
use super::work::Progress;
use crate::feed::{Change, ChangeKind, Decoder, Input, Order, Position, Unreadable};
use crate::projection::is_receipt;
use crate::value::encode_parts;
use crate::{App, Error, Event, Item, Result, StreamId, Text, Value};

/// What the keys of items' ledger entries start with.
pub(crate) const ITEM: &str = "item#";

/// The name that binds the table whose records are events.
pub(crate) const EVENTS: &str = "events";

type Ordered<K, V> = IndexMap<K, V, foldhash::fast::RandomState>;

pub(crate) struct Router {
    pub app: Arc<App>,
    pub names: Arc<[Text]>,
    pub tables: Vec<Table>,
    /// Every binding of a name to a real table, whether or not a view reads it.
    pub bindings: Vec<(Text, Text)>,
    /// The real name of the table that holds events, if it is known.
    pub events_table: Option<Text>,
    /// Whether records from a table that nothing reads are counted rather than failed.
    pub passes_unread: bool,
    pub keeps_payloads: bool,
}

/// A table that views read.
pub(crate) struct Table {
    pub name: Text,
    pub real_name: Text,
    /// What its items' ledger entries are listed under.
    pub ledger: Text,
    pub views: Vec<u32>,
    prefix: Text,
}

impl Table {
    pub fn new(app: &App, name: &Text, real_name: &str) -> Result<Self> {
        let views =
            (0..).zip(&app.views).filter(|(_, view)| view.table == name).map(|(index, _)| index).collect();
        let prefix = encode_parts(ITEM.trim_end_matches('#'), [&name.clone().into()])?;
        Ok(Self { name: name.clone(), real_name: real_name.into(), ledger: ledger_of(name), views, prefix })
    }

    /// The partition key of an item's ledger entry.
    pub fn entry(&self, keys: &Item) -> Result<Text> {
        encode_parts(&self.prefix, keys.sorted().into_iter().map(|(_, value)| value))
    }

    /// Each expiry has an entry of its own, so it outlasts overtaking its insert and the reuse of its key.
    fn expiry_entry(&self, keys: &Item, position: &Position) -> Result<Text> {
        // Not the stream's label: the same record has none when it comes from `get-records`.
        let [table, sequence] = [Value::from(&*self.name), position.to_string().into()];
        encode_parts(
            "expired",
            [&table].into_iter().chain(keys.sorted().into_iter().map(|(_, value)| value)).chain([&sequence]),
        )
    }
}

pub(crate) fn ledger_of(table: &str) -> Text {
    Text::from("items:") + table
}

/// A table that a batch has records of.
pub(super) struct Seen {
    /// What views call it.
    pub name: Text,
    /// Whether a record gave its real name.
    pub is_named: bool,
    pub feeds: SmallVec<[Text; 1]>,
    pub has_expiry: bool,
}

/// Inputs, ready to be committed.
#[derive(Default)]
pub(crate) struct Batch {
    pub streams: Vec<Stream>,
    pub items: Vec<ItemChange>,
    pub(super) seen: Vec<Seen>,
    pub(super) progress: Progress,
    /// Whether events from the journal are only counted when all goes well with them.
    pub is_quiet: bool,
    pub holding: Holding,
}

impl Batch {
    pub fn with_holding(holding: Holding) -> Self {
        Self { holding, ..Self::default() }
    }

    /// Adds a stream, to be read to the end of the journal. Its events are only counted.
    pub fn catch_up(&mut self, stream: StreamId, discarded: &[u64]) {
        self.is_quiet = true;
        let stream = self.add_stream(stream);
        (stream.to_the_end, stream.discarded) = (true, discarded.into());
    }

    /// Keeps the batch's events from every fold but one.
    pub fn for_fold(self, fold: usize) -> Self {
        self.for_folds(&[fold])
    }

    pub fn for_folds(mut self, folds: &[usize]) -> Self {
        self.streams.iter_mut().for_each(|stream| stream.only_folds = folds.into());
        self
    }

    pub fn add_item(&mut self, mut item: ItemChange) {
        item.subject = self.progress.report.add_subject(item.entry.clone());
        self.items.push(item);
    }

    pub fn add_stream(&mut self, id: StreamId) -> &mut Stream {
        let subject = self.progress.report.add_subject(id.to_text());
        let index = self.streams.len();
        self.streams.push(Stream::new(id, subject));
        &mut self.streams[index]
    }
}

/// The newest change to an item so far.
struct Newest {
    table: usize,
    change: Change,
    input: u32,
    covers: SmallVec<[(u32, bool); 2]>,
    is_in_doubt: bool,
    is_expiry_entry: bool,
}

/// A batch in the making.
pub(crate) struct Routing<'a> {
    router: &'a Router,
    batch: Batch,
    streams: Ordered<StreamId, usize>,
    items: Ordered<Text, Newest>,
    count: u32,
}

impl Router {
    /// Skips the attributes that nobody reads, unless a record may have to be parked whole.
    pub fn decoder(&self) -> Decoder {
        let reads = self.app.views.iter().map(|view| view.reads.as_ref()).collect::<Option<Vec<_>>>();
        let reads = reads.filter(|_| self.app.folds.is_empty() && !self.keeps_payloads);
        let attributes =
            reads.map(|reads| reads.into_iter().flatten().cloned().collect::<indexmap::IndexSet<_>>());
        let events = (!self.app.folds.is_empty()).then(|| self.app.layout.clone());
        Decoder { attributes: attributes.map(|names| names.into_iter().collect()), events, identify: false }
    }

    pub fn start(&self) -> Routing<'_> {
        Routing {
            router: self,
            batch: Batch::default(),
            streams: Ordered::default(),
            items: Ordered::default(),
            count: 0,
        }
    }

    pub fn route(&self, inputs: impl IntoIterator<Item = Input>) -> Batch {
        let mut routing = self.start();
        inputs.into_iter().for_each(|input| routing.push(input));
        routing.finish()
    }

    pub fn real_name<'a>(&'a self, table: &'a str) -> &'a str {
        self.bindings.iter().find(|(name, _)| name == table).map_or(table, |(_, real)| real)
    }

    pub fn name_of<'a>(&'a self, real_name: &'a str) -> &'a str {
        self.bindings.iter().find(|(_, real)| real == real_name).map_or(real_name, |(name, _)| name)
    }

    pub fn table_of(&self, view: usize) -> usize {
        self.tables.iter().position(|table| table.views.contains(&(view as u32))).unwrap_or(0)
    }

    /// An item's state for one view alone, from anywhere but the feed.
    pub fn item_for(
        &self,
        view: usize,
        keys: &Item,
        origin: Origin,
        position: Position,
        image: Option<&Item>,
    ) -> Result<ItemChange> {
        let table = self.table_of(view);
        let mut change = ItemChange::new(table, self.tables[table].entry(keys)?, keys, origin, position);
        change.offer(&self.app, [view as u32], keys, Ok(image));
        Ok(change)
    }

    fn is_read(&self, stream: &StreamId) -> bool {
        self.app.folds.iter().any(|fold| fold.source(stream).is_some())
    }
}

impl Routing<'_> {
    pub fn push(&mut self, input: Input) {
        match input {
            Input::Change(change) if is_receipt(&change.keys) => {
                self.settle("a receipt".into(), Outcome::Ignored);
            }
            Input::Change(change) => self.change(change),
            Input::Event(event) => self.event(event, None),
            Input::Unreadable(record) => self.unreadable(&record),
        }
        self.count += 1;
    }

    /// Settles an input that reaches no projection.
    fn settle(&mut self, subject: Text, outcome: Outcome) -> usize {
        let report = &mut self.batch.progress.report;
        let about =
            About { input: Some(self.count), subject: report.add_subject(subject), ..About::default() };
        report.record(about, outcome)
    }

    fn unreadable(&mut self, record: &Unreadable) {
        let subject = record
            .sequence
            .as_ref()
            .map_or("a record".into(), |sequence| format!("record {sequence}").into());
        let line = self.settle(subject, Outcome::Failed(record.error.clone()));
        self.batch
            .progress
            .troubles
            .extend(Trouble::new(&record.error, line..line + 1, true, || Note::of_unreadable(record)));
    }

    fn event(&mut self, event: Event, origin: Option<Position>) {
        if !self.router.is_read(&event.stream) {
            self.settle(event.stream.to_text(), Outcome::Ignored);
            return;
        }
        let first = self.router.app.layout.first_version;
        if !(first..=i64::MAX as u64).contains(&event.version) {
            let error = Error::misuse(format_args!(
                "version {} is out of range: the layout's first is {first}",
                event.version
            ));
            self.settle(event.stream.to_text(), Outcome::Failed(error));
            return;
        }
        let index = self.streams.get(&event.stream).copied().unwrap_or_else(|| {
            self.batch.add_stream(event.stream.clone());
            *self.streams.entry(event.stream.clone()).or_insert(self.batch.streams.len() - 1)
        });
        self.batch.streams[index].arrivals.push(Arrival { event, inputs: smallvec![self.count], origin });
    }

    fn change(&mut self, mut change: Change) {
        let router = self.router;
        let report = &mut self.batch.progress.report;
        report.oldest = report.oldest.into_iter().chain(change.position.at()).min();
        let table = match &change.table {
            Some(real) => router.tables.iter().position(|table| table.real_name == real),
            None => (router.tables.len() == 1).then_some(0),
        };
        let is_other_table = router
            .events_table
            .as_ref()
            .zip(change.table.as_ref())
            .is_some_and(|(events, real)| events != real);
        let is_for_folds = !router.app.folds.is_empty() && !is_other_table;
        // A journal may go by another name than its feed does, as a restored or replicated table would.
        let may_be_event = is_for_folds
            || (!router.app.folds.is_empty() && table.is_none() && router.real_name(EVENTS) == EVENTS);
        let was_event = may_be_event && self.item_as_event(&mut change, table.is_some());
        if table.is_some() || is_for_folds {
            let name = table
                .map(|table| &*router.tables[table].name)
                .or(change.table.as_deref().map(|real| router.name_of(real)));
            name.into_iter().for_each(|name| self.note_table(name, &change));
        }
        match (table, &change.table) {
            (Some(table), _) => self.item(table, change),
            _ if was_event => {}
            (None, None) if !router.tables.is_empty() => {
                let error = Error::misuse(
                    "the record names no table, and the views read several; say which with --table",
                );
                self.settle(change.keys.to_string().into(), Outcome::Failed(error));
            }
            _ if is_for_folds && (router.events_table.is_some() || router.tables.is_empty()) => {
                self.settle(change.keys.to_string().into(), Outcome::Ignored);
            }
            (None, real) => self.unread(real.clone().unwrap_or_default()),
        }
    }

    fn note_table(&mut self, name: &str, change: &Change) {
        let (all, feed) = (&mut self.batch.seen, change.position.feed());
        let index = all.iter().position(|seen| seen.name == name).unwrap_or_else(|| {
            all.push(Seen { name: name.into(), is_named: false, feeds: SmallVec::new(), has_expiry: false });
            all.len() - 1
        });
        let seen = &mut all[index];
        seen.is_named |= change.table.is_some();
        seen.has_expiry |= change.kind == ChangeKind::Expire;
        if !feed.is_empty() && !seen.feeds.iter().any(|known| known == feed) {
            seen.feeds.push(feed.into());
        }
    }

    fn unread(&mut self, table: Text) {
        *self.batch.progress.report.unread_tables.entry(table.clone()).or_default() += 1;
        let outcome = match self.router.passes_unread {
            true => Outcome::Ignored,
            false => Outcome::Failed(Error::misuse(format_args!(
                "nothing reads the table `{table}`; if a view knows it by another name, bind that with --source NAME={table} (ROWFOLD_SOURCES)"
            ))),
        };
        self.settle(table, outcome);
    }

    /// Gives whether the item is an event that a fold reads.
    fn item_as_event(&mut self, change: &mut Change, is_needed_after: bool) -> bool {
        let layout = &self.router.app.layout;
        let Some((stream, version)) =
            layout.identify(&change.keys).filter(|(stream, _)| self.router.is_read(stream))
        else {
            let stream = layout.stream_of(&change.keys).filter(|stream| self.router.is_read(stream));
            let stream = stream.filter(|_| {
                change.image.as_ref().is_some_and(|item| layout.is_near_miss(&change.keys, item))
            });
            let error = || {
                Error::misuse(
                    "the item looks like an event, but the app's layout has another sort key or first version",
                )
            };
            return stream.map(|stream| self.settle(stream.to_text(), Outcome::Failed(error()))).is_some();
        };
        if change.kind != ChangeKind::Insert {
            if change.image.as_ref().is_some_and(|item| layout.read(&change.keys, item.clone()).is_none()) {
                return false;
            }
            if change
                .image
                .as_ref()
                .and_then(|item| layout.read(&change.keys, item.clone()))
                .is_none_or(|event| !event.is_erased)
            {
                tracing::warn!(%stream, version, change = ?change.kind, "an event was edited or removed; folds do not see that");
                self.batch.progress.report.counts.edited_events += 1;
            }
            self.settle(stream.to_text(), Outcome::Ignored);
            return true;
        }
        let Some(image) = (if is_needed_after { change.image.clone() } else { change.image.take() }) else {
            self.settle(stream.to_text(), Outcome::Failed(lacks_image("NewImage")));
            return true;
        };
        layout
            .read_as(stream, version, image)
            .map(|event| self.event(event, Some(change.position.clone())))
            .is_some()
    }

    fn item(&mut self, index: usize, change: Change) {
        let (table, views) = (&self.router.tables[index], &self.router.app.views);
        let is_kept = change.kind == ChangeKind::Expire
            && table.views.iter().any(|view| views[*view as usize].keep_expired);
        let expiry = is_kept.then(|| table.expiry_entry(&change.keys, &change.position)).transpose();
        match table.entry(&change.keys).and_then(|entry| Ok((entry, expiry?))) {
            Ok((entry, expiry)) => {
                expiry.into_iter().for_each(|expiry| self.keep_newest(expiry, index, change.clone(), true));
                self.keep_newest(entry, index, change, false);
            }
            Err(error) => {
                let (sequence, json) =
                    (Some(change.position.to_string().into()), change.keys.to_typed_json());
                self.unreadable(&Unreadable {
                    error: error.context("Keys"),
                    table: change.table,
                    sequence,
                    json,
                });
            }
        }
    }

    fn keep_newest(&mut self, entry: Text, table: usize, change: Change, is_expiry_entry: bool) {
        let input = self.count;
        let newest = match self.items.entry(entry) {
            Entry::Occupied(newest) => newest.into_mut(),
            Entry::Vacant(place) => {
                place.insert(Newest {
                    table,
                    change,
                    input,
                    covers: SmallVec::new(),
                    is_in_doubt: false,
                    is_expiry_entry,
                });
                return;
            }
        };
        match change.position.against(&newest.change.position) {
            order @ (Order::Older | Order::Same) => newest.covers.push((input, order == Order::Same)),
            order => {
                newest.is_in_doubt =
                    order == Order::Unclear && (newest.is_in_doubt || change.image != newest.change.image);
                newest.covers.iter_mut().for_each(|(_, is_repeat)| *is_repeat = false);
                newest.covers.push((std::mem::replace(&mut newest.input, input), false));
                newest.change = change;
            }
        }
    }

    pub fn finish(mut self) -> Batch {
        let (router, app) = (self.router, &*self.router.app);
        self.batch.streams.iter_mut().for_each(Stream::sort);
        self.batch.items.reserve(self.items.len());
        for (entry, Newest { table, mut change, input, covers, is_in_doubt, is_expiry_entry }) in self.items {
            let payload = router.keeps_payloads.then(|| Box::new(change.clone()));
            let mut item = ItemChange::new(
                table,
                entry,
                &change.keys,
                Origin::Feed,
                std::mem::take(&mut change.position),
            );
            (item.input, item.covers, item.is_in_doubt, item.payload) =
                (Some(input), covers, is_in_doubt, payload);
            let image = match (change.kind, &change.image) {
                (ChangeKind::Remove, _) => Ok(None),
                (ChangeKind::Expire, _) if !is_expiry_entry => Ok(None),
                (_, Some(image)) => Ok(Some(image)),
                (_, None) => Err(lacks_image(if is_expiry_entry { "OldImage" } else { "NewImage" })),
            };
            let views = router.tables[table].views.iter().copied();
            let views = views.filter(|view| !is_expiry_entry || app.views[*view as usize].keep_expired);
            item.offer(app, views, &change.keys, image.as_ref().copied());
            self.batch.add_item(item);
        }
        self.batch
    }
}

fn lacks_image(image: &str) -> Error {
    let (found, cure) = match image {
        "NewImage" => ("KEYS_ONLY or OLD_IMAGE", "NEW_IMAGE or NEW_AND_OLD_IMAGES"),
        _ => ("KEYS_ONLY or NEW_IMAGE", "NEW_AND_OLD_IMAGES for expired = 'keep'"),
    };
    Error::misuse(format_args!(
        "the record has no {image}: its stream's view type is {found}, and must be {cure}"
    ))
}
