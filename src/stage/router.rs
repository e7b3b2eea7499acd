//! Which tables an app reads, and what they are called.

use std::sync::Arc;

use indexmap::IndexSet;

use super::batch::BatchItem;
use super::failures::OnPoison;
use super::graph::{Graph, Readers};
use crate::feed::{Decoder, Position};
use crate::ledger::{ItemChange, ItemLedger, Origin};
use crate::plan::ViewDef;
use crate::projection::view_of;
use crate::registry::ViewState;
use crate::{App, Error, Item, Result, Text};

/// The name that binds the table whose records are events.
pub(crate) const EVENTS: &str = "events";

pub(crate) struct Router {
    pub app: Arc<App>,
    /// The names of the folds, and then of each stage's view, as reports number them.
    pub(super) names: Arc<[Text]>,
    /// For each stage, whether reports speak of it. An input counts once for each view, however many of its
    /// stages read the table.
    pub(super) is_reported: Vec<bool>,
    pub graph: Graph,
    pub tables: Vec<Table>,
    /// Each name that is bound to a real table, whether or not a view reads it.
    bindings: Vec<(Text, Text)>,
    /// The real name of the table that holds events, if it is known.
    pub events_table: Option<Text>,
    /// Whether records from a table that nothing reads are counted. Otherwise they fail.
    pub passes_unread: bool,
    pub on_poison: OnPoison,
    pub has_detailed_reports: bool,
}

/// A table that views read.
pub(crate) struct Table {
    /// Its place among the router's tables.
    pub(super) index: usize,
    pub name: Text,
    pub real_name: Text,
    pub ledger: ItemLedger,
    /// The stages that read it themselves.
    pub views: Vec<u32>,
}

impl Router {
    pub fn new(app: Arc<App>, mut bindings: Vec<(Text, Text)>) -> Result<Self> {
        bindings.sort();
        bindings.dedup();
        if let Some([(name, _), _]) = bindings.array_windows().find(|[a, b]| a.0 == b.0) {
            return Err(Error::misuse(format_args!(
                "`{name}` is bound to two tables; keep one --source for it"
            )));
        }
        let is_first = |(index, view): (usize, &ViewDef)| {
            let mut earlier = app.views[..index]
                .iter()
                .rev()
                .take_while(|other| view_of(&other.name) == view_of(&view.name));
            !view.is_old() && earlier.all(|other| other.is_derived() || other.table != view.table)
        };
        let folds = app.folds.iter().map(|fold| fold.name.clone());
        let mut router = Self {
            names: folds.chain(app.views.iter().map(|view| view_of(&view.name).into())).collect(),
            is_reported: app.views.iter().enumerate().map(is_first).collect(),
            graph: Graph::new(&app.views),
            app: app.clone(),
            tables: Vec::new(),
            bindings,
            events_table: None,
            passes_unread: false,
            on_poison: OnPoison::Halt,
            has_detailed_reports: false,
        };
        app.tables().into_iter().try_for_each(|name| router.add_table(name))?;
        Ok(router)
    }

    fn add_table(&mut self, name: &Text) -> Result<()> {
        let (ledger, real_name) = (ItemLedger::of(name)?, Text::from(self.real_name(name)));
        if let Some(Table { name: twin, .. }) = self.tables.iter().find(|other| other.real_name == real_name)
        {
            return Err(Error::misuse(format_args!(
                "`{twin}` and `{name}` are one table; use one name for it"
            )));
        }
        let views = (0..)
            .zip(&self.app.views)
            .filter(|(_, view)| view.table == name && !view.is_derived())
            .map(|(index, _)| index)
            .collect();
        self.tables.push(Table { index: self.tables.len(), name: name.clone(), real_name, ledger, views });
        Ok(())
    }

    /// It skips the attributes that nobody reads, unless a record may have to be parked whole.
    pub fn decoder(&self) -> Decoder {
        let (app, mut attributes) = (&self.app, None);
        if app.folds.is_empty() && self.on_poison != OnPoison::Park {
            let of_views: Option<Vec<_>> =
                app.views.iter().map(|view| view.input.attributes.as_ref()).collect();
            attributes = of_views.map(|all| IndexSet::<_>::from_iter(all.into_iter().flatten().cloned()));
        }
        let events = (!app.folds.is_empty()).then(|| app.layout.clone());
        let (attributes, app) = (attributes.map(|names| names.into_iter().collect()), self.app.clone());
        let misses_an_attribute = move || app.views.iter().any(|view| view.survey.misses_an_attribute());
        Decoder {
            attributes,
            needs_all_attributes: Some(Arc::new(misses_an_attribute)),
            events,
            identify: false,
        }
    }

    pub fn real_name<'a>(&'a self, table: &'a str) -> &'a str {
        self.bindings.iter().find(|(name, _)| name == table).map_or(table, |(_, real)| real)
    }

    #[cfg(feature = "cli")]
    pub fn is_bound(&self, table: &str) -> bool {
        self.bindings.iter().any(|(name, _)| name == table)
    }

    pub fn name_of<'a>(&'a self, real_name: &'a str) -> &'a str {
        self.bindings.iter().find(|(_, real)| real == real_name).map_or(real_name, |(name, _)| name)
    }

    /// Whether a commit can leave a pending record, so that a sweep is needed.
    #[cfg(feature = "cli")]
    pub fn may_leave_pending_work(&self) -> bool {
        self.graph.has_links() || self.app.views.iter().any(|view| view.operator.properties().has_side_state)
    }

    pub fn readers<'a>(&'a self, states: &'a [ViewState]) -> Readers<'a> {
        Readers { app: &self.app, graph: &self.graph, states }
    }

    /// The table that a stage reads, or the first that feeds it.
    pub fn table_of(&self, view: usize) -> &Table {
        let index = self.tables.iter().position(|table| table.name == self.app.views[view].table);
        &self.tables[index.unwrap_or(0)]
    }

    /// An item's state for one view alone, from anywhere but the feed.
    pub fn item_for(
        &self,
        view: usize,
        keys: &Item,
        origin: Origin,
        position: Position,
        image: Option<&Item>,
    ) -> Result<BatchItem> {
        self.item_for_all(self.table_of(view), &[view], keys, (origin, position), image)
    }

    /// The same for several views of one table.
    pub fn item_for_all(
        &self,
        table: &Table,
        views: &[usize],
        keys: &Item,
        (origin, position): (Origin, Position),
        image: Option<&Item>,
    ) -> Result<BatchItem> {
        let mut change = ItemChange::new(table.ledger.entry_name(keys)?, keys, origin, position);
        change.map(&self.app.views, views.iter().map(|view| *view as u32), keys, Ok(image));
        Ok(BatchItem::new(table.index, change))
    }

    /// A request to empty all the slots of a kept expiry.
    pub fn erasure_for(&self, table: &Table, entry: Text, keys: &Item) -> BatchItem {
        let mut change = ItemChange::new(entry, keys, Origin::Erasure, Position::Snapshot);
        change.map(&self.app.views, table.views.iter().copied(), keys, Ok(None));
        BatchItem::new(table.index, change)
    }

    /// A request to set all of an item's slots from its table.
    pub fn repair_for(&self, table: &Table, keys: &Item) -> Result<BatchItem> {
        let views = Vec::from_iter(table.views.iter().map(|view| *view as usize));
        self.item_for_all(table, &views, keys, (Origin::REPAIR, Position::Snapshot), None)
    }

    /// A request to empty one view's slot in this entry, if it has passed its retention.
    pub fn expiry_for(&self, view: usize, entry: Text, keys: &Item) -> BatchItem {
        let mut change = ItemChange::new(entry, keys, Origin::Expiry, Position::Snapshot);
        change.map(&self.app.views, [view as u32], keys, Ok(None));
        BatchItem::new(self.table_of(view).index, change)
    }
}
