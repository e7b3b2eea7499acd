//! What an app holds, and how it is built.

use std::any::Any;
use std::sync::Arc;

use futures_util::future::BoxFuture;

use crate::plan::{ViewDef, rust_view, rust_view_over};
use crate::projection::{FoldDef, Reaction, guarded, next_of};
use crate::{
    BoxError, Effects, Error, Event, Exposure, Fold, FoldSpec, Layout, Result, RowChange, RowLayout, Shapes,
    Text, View,
};

type MayPublish = Box<dyn Fn(&str) -> bool + Send + Sync>;

/// Any mix of folds and views, to run over one feed into one store.
#[derive(Default)]
pub struct App {
    pub(crate) folds: Vec<FoldDef>,
    /// The stages of all the views, each after those that it reads.
    pub(crate) views: Vec<ViewDef>,
    pub(super) ambiguous: Vec<AmbiguousSource>,
    pub(crate) layout: Layout,
    pub(crate) shapes: Arc<Shapes>,
    pub(crate) erase: Option<Eraser>,
    #[cfg(feature = "postgres")]
    pub(crate) scripts: Vec<Box<dyn crate::Script>>,
    /// The projections that commit with each append.
    pub(crate) inline: Vec<Text>,
    /// By the kind of job. Their type names the engine, which is further down the layout, so it is erased
    /// here.
    pub(crate) handlers: Vec<(Text, Box<dyn Any + Send + Sync>)>,
    /// The handlers for queues and buses, by what their kinds start with.
    pub(crate) sinks: Vec<(&'static str, Box<dyn Any + Send + Sync>)>,
    /// A copy of a store gives its messages the same ids, so each message names the store that it is from.
    pub(crate) store_name: Option<Text>,
    /// Is asked before each job for a sink.
    pub(crate) may_publish: Option<MayPublish>,
    pub(crate) taps: Vec<Tap<RowChange>>,
    /// Each with the place of the fold that keeps its checkpoints.
    pub(crate) event_taps: Vec<(usize, Tap<Event>)>,
    pub(crate) row_layout: Option<RowLayout>,
    /// By kind of stream: whether an aggregate can read an event, once that is lifted.
    pub(crate) aggregates: Vec<(Text, EventCheck)>,
}

/// A view whose `FROM` names an earlier one, which may yet turn out to be a table.
pub(super) struct AmbiguousSource {
    pub if_a_table: ViewDef,
    /// Why it cannot read the view, if it cannot. The app then has no stages for it.
    pub error: Option<Error>,
    /// Where its stages start among the app's.
    pub place: usize,
}

type EventCheck = Box<dyn Fn(&Event) -> Result<()> + Send + Sync>;

pub(crate) type Tap<T> = Box<dyn Fn(Vec<T>) -> BoxFuture<'static, Result<(), BoxError>> + Send + Sync>;

type Eraser = Box<dyn Fn(&mut Event) + Send + Sync>;

impl std::fmt::Debug for App {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("App").field(&self.names().collect::<Vec<_>>()).finish()
    }
}

impl App {
    /// An app with no projections yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a fold.
    #[must_use]
    pub fn fold(mut self, fold: impl Fold) -> Self {
        self.folds.push(FoldDef::new(fold));
        self.share_with_folds()
    }

    /// Gives the events that `spec` names effects of their own, with no row. Like a fold, `react` must be pure, and
    /// its effects are stored once, and first delivered in the order of their stream.
    ///
    /// ```
    /// use rowfold::{App, Effect, Event, FoldSpec, Start};
    ///
    /// #[derive(serde::Serialize, serde::Deserialize)]
    /// struct Welcome { email: String }
    ///
    /// impl Effect for Welcome { const KIND: &str = "sqs:welcomes"; }
    ///
    /// let spec = FoldSpec::new("welcome").events("user", ["SignedUp"]).start(Start::Now);
    /// let app = App::new().on_events(spec, |event: &Event<Welcome>, effects| {
    ///     effects.emit(&event.data);
    ///     Ok(())
    /// });
    /// ```
    #[must_use]
    pub fn on_events<E: serde::de::DeserializeOwned + 'static>(
        self,
        spec: FoldSpec,
        react: impl Fn(&Event<E>, &mut Effects) -> Result<(), BoxError> + Send + Sync + 'static,
    ) -> Self {
        self.fold_without_rows(Reaction::new(spec.emits(), react), true)
    }

    fn fold_without_rows(mut self, fold: impl Fold, emits: bool) -> Self {
        let mut fold = FoldDef::new(fold);
        (fold.has_rows, fold.emits) = (false, emits);
        self.folds.push(fold);
        self.share_with_folds()
    }

    /// Adds a view.
    #[must_use]
    pub fn view(mut self, view: impl View) -> Self {
        self.views.push(rust_view(view));
        self
    }

    /// Adds a view to which an item makes any number of contributions, up to 10,000. `split` turns the item
    /// into those that the view sees. An error, there or in the view, rejects the whole item.
    ///
    /// ```
    /// use rowfold::{App, BoxError, Key, View, ViewSpec};
    ///
    /// #[derive(serde::Deserialize)]
    /// struct Product { tags: Vec<String> }
    ///
    /// #[derive(Default, serde::Serialize, serde::Deserialize)]
    /// struct Tagged { products: u64 }
    ///
    /// struct Tags;
    ///
    /// impl View for Tags {
    ///     type Item = String;
    ///     type Contribution = ();
    ///     type Row = Tagged;
    ///
    ///     fn spec(&self) -> ViewSpec { ViewSpec::new("tags", "products") }
    ///     fn contribute(&self, tag: String) -> Result<Option<(Key, ())>, BoxError> { Ok(Some((Key::new(tag), ()))) }
    ///     fn add(&self, row: &mut Tagged, (): &()) { row.products += 1 }
    ///     fn retract(&self, row: &mut Tagged, (): &()) { row.products -= 1 }
    /// }
    ///
    /// let app = App::new().view_over(Tags, |product: Product| Ok(product.tags));
    /// ```
    #[must_use]
    pub fn view_over<V: View, From: serde::de::DeserializeOwned + 'static>(
        mut self,
        view: V,
        split: impl Fn(From) -> Result<Vec<V::Item>, BoxError> + Send + Sync + 'static,
    ) -> Self {
        self.views.extend(rust_view_over(view, split));
        self
    }

    /// The last stage of each view, which has its rows.
    pub(crate) fn visible_views(&self) -> impl Iterator<Item = &ViewDef> {
        self.own_stages().filter(|view| !view.is_hidden())
    }

    /// All stages but those of the definitions that are being replaced. They keep their places.
    pub(crate) fn own_stages(&self) -> impl Iterator<Item = &ViewDef> {
        self.views.iter().take_while(|view| !view.is_old())
    }

    /// Calls back with the rows that each batch has changed. A tap may miss changes, and its failure is
    /// only logged. For what must not be lost, emit an [`Effect`](crate::Effect).
    #[must_use]
    pub fn tap<F>(mut self, tap: impl Fn(Vec<RowChange>) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<(), BoxError>> + Send + 'static,
    {
        self.taps.push(Box::new(move |changes| Box::pin(tap(changes))));
        self
    }

    /// Calls back with the events that `spec` names, each at most once, after a batch has taken them. Like any
    /// [tap](Self::tap) it may miss some.
    #[must_use]
    pub fn tap_events<F>(
        mut self,
        spec: FoldSpec,
        tap: impl Fn(Vec<Event>) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<(), BoxError>> + Send + 'static,
    {
        self.event_taps.push((self.folds.len(), Box::new(move |events| Box::pin(tap(events)))));
        let ignore = |_: &Event<serde::de::IgnoredAny>, _: &mut Effects| Ok(());
        self.fold_without_rows(Reaction::new(spec, ignore), false)
    }

    /// Whether it makes jobs or runs them.
    pub(crate) fn has_jobs(&self) -> bool {
        !self.handlers.is_empty()
            || self.folds.iter().any(|fold| fold.emits)
            || self.views.iter().any(ViewDef::has_effects)
    }

    /// Says how events are stored as items, if not in the default way.
    #[must_use]
    pub fn layout(mut self, layout: Layout) -> Self {
        self.layout = layout;
        self.share_with_folds()
    }

    /// Has a DynamoDB store keep the folds' rows among the other items of a table that is yours, which may be the
    /// table of the events. The app can then have no views.
    #[must_use]
    pub fn row_layout(mut self, layout: RowLayout) -> Self {
        self.row_layout = Some(layout);
        self.share_with_folds()
    }

    /// Declares the events' schema versions, and how older ones are lifted.
    #[must_use]
    pub fn shapes(mut self, shapes: Shapes) -> Self {
        self.shapes = shapes.into();
        self.share_with_folds()
    }

    fn share_with_folds(mut self) -> Self {
        for fold in &mut self.folds {
            fold.shapes = self.shapes.clone();
            // A fold with no rows must outlast a change of layout: under a new name it would emit everything again.
            let rows = self.row_layout.clone().filter(|_| fold.has_rows);
            fold.own_table = rows.map(|rows| (rows, self.layout.clone()));
        }
        self
    }

    /// Says what is left of an event once it is [forgotten](crate::Engine::forget). Change its data,
    /// its metadata or its type into something that your projections still take. Erasing twice must
    /// give what erasing once does.
    #[must_use]
    pub fn erase(mut self, erase: impl Fn(&mut Event) + Send + Sync + 'static) -> Self {
        self.erase = Some(Box::new(erase));
        self
    }

    pub(crate) fn erased(&self, event: &Event) -> Result<Event> {
        let lacks = || Error::misuse("the app has no erased form for its events; give one with `App::erase`");
        let erase = self.erase.as_ref().ok_or_else(lacks)?;
        let mut erased = match self.shapes.lift(event) {
            Ok(lifted) => lifted.into_owned(),
            Err(error) if event.schema_version > self.shapes.current(&event.event_type) => return Err(error),
            // The eraser would not know what to take out of it, so nothing stays.
            Err(_) => Event { data: crate::Item::new().into(), ..event.clone() },
        };
        guarded("erase", || {
            erase(&mut erased);
            erased.data.check_storable(1).and(erased.meta.check_storable())
        })?;
        let (stream, schema_version) = (event.stream.clone(), self.shapes.current(&erased.event_type));
        Ok(Event { stream, version: event.version, schema_version, is_erased: true, defect: None, ..erased })
    }

    /// Fails if an aggregate that the app has been told of could not load a stream with this event in it.
    pub(crate) fn check_aggregates_read(&self, event: &Event) -> Result<()> {
        for (kind, check) in self.aggregates.iter().filter(|(kind, _)| *kind == event.stream.kind()) {
            let checked = self.shapes.lift(event).and_then(|event| check(&event));
            checked.map_err(|error| error.context(format_args!("the aggregate `{kind}`")))?;
        }
        Ok(())
    }

    /// Adds a projection that runs your own SQL.
    #[cfg(feature = "postgres")]
    #[must_use]
    pub fn script(mut self, script: impl crate::Script) -> Self {
        self.scripts.push(Box::new(script));
        self
    }

    /// Has a fold or a script commit with each [append](crate::lanes::Lanes::append), and not after it.
    #[cfg(feature = "postgres")]
    #[must_use]
    pub fn inline(mut self, name: &str) -> Self {
        self.inline.push(name.into());
        self
    }

    pub(crate) fn script_names(&self) -> Vec<&str> {
        #[cfg(feature = "postgres")]
        return self.scripts.iter().map(|script| script.name()).collect();
        #[cfg(not(feature = "postgres"))]
        Vec::new()
    }

    #[cfg(any(feature = "cli", feature = "lambda"))]
    pub(crate) fn reads_events(&self) -> bool {
        !(self.folds.is_empty() && self.script_names().is_empty() && self.aggregates.is_empty())
    }

    #[cfg(any(feature = "cli", feature = "lambda"))]
    pub(crate) fn is_empty(&self) -> bool {
        self.views.is_empty() && self.ambiguous.is_empty() && !self.reads_events() && self.handlers.is_empty()
    }

    /// Of the projections that have rows.
    pub(crate) fn exposures(&self) -> Vec<Exposure> {
        let hints = self
            .folds
            .iter()
            .map(|fold| &fold.hints)
            .chain(self.visible_views().map(|view| &view.schema.hints));
        let has_rows = |name: &str| self.folds.iter().all(|fold| fold.name != name || fold.has_rows);
        self.columns()
            .zip(hints)
            .filter(|((name, _), _)| has_rows(name))
            .map(|((name, columns), hints)| hints.expose(name, columns))
            .collect()
    }

    /// The projections' names: the folds, then the views.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.folds.iter().map(|fold| &*fold.name).chain(self.visible_views().map(|view| &*view.name))
    }

    /// Each projection's name with its declared columns, in the order of [`names`](Self::names).
    pub(crate) fn columns(&self) -> impl Iterator<Item = (&str, Option<&[Text]>)> {
        let folds = self.folds.iter().map(|fold| fold.columns.as_deref());
        self.names().zip(folds.chain(self.visible_views().map(|view| view.schema.columns.as_deref())))
    }

    /// The distinct tables that the views read.
    pub(crate) fn tables(&self) -> Vec<&Text> {
        let tables: indexmap::IndexSet<_> = self.views.iter().map(|view| &view.table).collect();
        tables.into_iter().collect()
    }

    /// The fold or view of this name.
    pub(crate) fn target(&self, name: &str) -> Result<Target> {
        let fold = self.folds.iter().position(|fold| fold.name == name).map(Target::Fold);
        let is_meant = |view: &ViewDef| view.name == name || (view.is_new() && next_of(&view.name) == name);
        let view = self.own_stages().position(is_meant).map(Target::View);
        fold.or(view).ok_or_else(|| unknown_projection(name, self.names()))
    }
}

/// One of the app's projections, by its place among the folds or the views.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Target {
    Fold(usize),
    View(usize),
}

pub(crate) fn unknown_projection<'a>(name: &str, known: impl Iterator<Item = &'a str>) -> Error {
    let known: indexmap::IndexSet<_> = known.collect();
    let list = if known.is_empty() { "none".into() } else { Vec::from_iter(known).join(", ") };
    Error::misuse(format_args!("there is no projection `{name}`; those known are: {list}"))
}
