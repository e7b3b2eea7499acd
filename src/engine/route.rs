//! Routes each input to the projections that want it, and groups by stream and by item. Pure, so it
//! can run on another thread while the batch before is committed.

use indexmap::IndexMap;
use indexmap::map::Entry;
use smallvec::{SmallVec, smallvec};

use super::batch::{Batch, Seen};
use super::folds::{Arrival, Stream};
use super::notes::{Note, Trouble};
use super::report::{About, Outcome};
use super::router::{EVENTS, Router};
use super::views::{ItemChange, Origin};
use crate::feed::{Change, ChangeKind, Input, Order, Position, Unreadable};
use crate::projection::is_receipt;
use crate::{Error, Event, StreamId, Text};

type Ordered<K, V> = IndexMap<K, V, foldhash::fast::RandomState>;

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
