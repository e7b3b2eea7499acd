//! A view as the engine sees it, whether it was written in SQL or in Rust.

use std::borrow::Cow;
use std::sync::Arc;

use super::branch::Branch;
use super::expr::RECORD_TIME;
use super::lint::Finding;
use super::schema::{KeyTest, Schema};
use super::shape::Declaration;
use super::sql_text::SqlText;
use super::stage::Stage;
use super::survey::Survey;
use super::timing::{Times, Timing};
use crate::operator::{Contribution, Emitter, Mapped, Mapper, Operator};
use crate::projection::{Emitted, guarded, is_hidden, is_internal, is_receipt};
use crate::value::{hex_hash, stable_hash};
use crate::{BoxError, Item, Key, Result, Text};

/// The most bytes of a row's old and new columns that one job takes. Beyond it the old are left out.
const LARGEST_CHANGE: usize = 380 * 1024;

const STAGE_OF: &str = "(stage-of ";

/// Turns a source item into the one that a view sees.
pub(crate) type Prepare = Arc<dyn Fn(&Item) -> Result<Option<Item>, BoxError> + Send + Sync>;

/// One stage: a view's own, or one of the hidden ones before it.
pub(crate) struct ViewDef {
    pub name: Text,
    /// For a derived stage, the first table that feeds it.
    pub table: Text,
    /// What the view means, in a form that formatting does not change.
    pub definition: String,
    pub input: ViewInput,
    /// Where a derived stage gets its items. Empty for a stage that reads its table.
    pub branches: Vec<Branch>,
    /// Stored rows are opened through [`ViewRows::operator`](crate::stage::ViewRows::operator).
    pub operator: Box<dyn Operator>,
    /// If `operator` has a minimum and a maximum share their side state: one that keeps them apart, as release 0.1 did.
    pub unshared_operator: Option<Box<dyn Operator>>,
    /// The row that exists even when no item feeds it, as SQL's `count(*)` does.
    pub permanent_key: Option<Key>,
    /// If its rows are partial ones: how many of them a group has at most.
    pub spread: Option<u8>,
    pub schema: Schema,
    pub timing: Option<Timing>,
    /// The kind of job that changes to its rows are sent as.
    pub publish: Option<Text>,
    pub(super) emitter: Option<Box<dyn Emitter>>,
    /// Why it cannot work, with the cure.
    pub problem: Option<String>,
    pub findings: Vec<Finding>,
    pub survey: Survey,
    /// The number of the last correction to rowfold that changed what this definition gives, or 0. Rows that
    /// were made before it need repair. Correction 1 has times compared as times wherever SQL shows them.
    pub correction: u32,
    /// On the last stage of a SQL view.
    pub sql: Option<SqlText<Self>>,
    pub version: Version,
    /// For a stage of a SQL view: what it was compiled from.
    pub(super) plan: Option<Arc<Stage>>,
    /// For a stage that reads a table, if the SQL declares that.
    pub declaration: Option<Arc<Declaration>>,
}

/// While a view is replaced, an app has the stages of both definitions, under the same names.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Version {
    Only,
    /// It is to take the place of the store's stage with this generation, or with 0 of none.
    New {
        replaces: u64,
    },
    /// The store's stage with this generation. Such stages come after all the others.
    Old {
        generation: u64,
    },
}

/// What a view takes from its table.
pub(crate) struct ViewInput {
    /// The top-level attributes that it reads, or `None` for all.
    pub attributes: Option<Vec<Text>>,
    /// Tests that every item in the view passes.
    pub key_tests: Vec<(Text, KeyTest)>,
    /// Whether an item that TTL deletes stays in the view.
    pub keeps_expired: bool,
    pub uses_record_time: bool,
    pub(super) prepare: Option<Prepare>,
    pub(super) mapper: Box<dyn Mapper>,
}

/// Makes the definitions of a view's stages, of which its own is the last, depend on each other and on the
/// digests of the views that they read. So a store has either all the stages of this view, or those of another.
pub(super) fn join_definitions<'a>(stages: &mut [ViewDef], read: impl Iterator<Item = &'a str>) {
    let Some((own, hidden)) = stages.split_last_mut().filter(|(own, _)| own.is_derived()) else { return };
    let texts = hidden.iter().chain([&*own]).map(|stage| stage.definition.clone());
    let parts: Vec<_> = read.map(|digest| format!("(reads {digest})")).chain(texts).collect();
    own.definition = format!("(stages {})", parts.join(" "));
    let digest = hex_hash(own.definition.as_bytes());
    hidden.iter_mut().for_each(|stage| stage.definition = format!("{STAGE_OF}{digest})"));
}

impl ViewDef {
    pub fn is_derived(&self) -> bool {
        !self.branches.is_empty()
    }

    pub fn is_new(&self) -> bool {
        matches!(self.version, Version::New { .. })
    }

    pub fn is_old(&self) -> bool {
        matches!(self.version, Version::Old { .. })
    }

    pub fn digest(&self) -> String {
        hex_hash(self.definition.as_bytes())
    }

    /// The stages whose rows it reads, each once.
    pub fn stages_read(&self) -> Vec<String> {
        let names = self.branches.iter().flat_map(Branch::reads).map(ToString::to_string);
        Vec::from_iter(indexmap::IndexSet::<_>::from_iter(names))
    }

    /// The other views whose rows it reads.
    pub fn views_read(&self) -> impl Iterator<Item = &Text> {
        self.branches.iter().flat_map(Branch::reads).filter(|name| !is_hidden(name))
    }

    /// Whether the planner has made it for a later stage, as opposed to a user having given it its name.
    pub fn is_part_of_a_view(&self) -> bool {
        self.definition.contains(STAGE_OF)
    }

    /// Whether its rows change as time passes.
    pub fn reads_the_clock(&self) -> bool {
        self.branches.iter().any(|branch| branch.clock().is_some())
    }

    pub fn is_hidden(&self) -> bool {
        is_hidden(&self.name)
    }

    /// Has the view see each item as `prepare` gives it. Nothing is then known of what it reads.
    pub fn prepared(mut self, revision: u32, prepare: Prepare) -> Self {
        // The SQL then speaks of what `prepare` gives, and no longer of the table's items.
        self.plan = None;
        self.definition = format!("(prepared (revision {revision}) {})", self.definition);
        self.input =
            ViewInput { attributes: None, key_tests: Vec::new(), prepare: Some(prepare), ..self.input };
        self
    }

    /// Appends an item's contribution to `out`. `made` is when its record was, in epoch microseconds.
    pub fn map(&self, keys: &Item, item: &Item, made: Option<i64>, out: &mut Vec<u8>) -> Result<Mapped> {
        if is_receipt(keys) {
            return Ok(Mapped::Nothing);
        }
        let mut item = Cow::Borrowed(item);
        if let Some(prepare) = &self.input.prepare {
            match guarded("prepare", || Ok(prepare(&item)))? {
                Ok(Some(prepared)) => item = Cow::Owned(prepared),
                Ok(None) => return Ok(Mapped::Nothing),
                Err(error) => return Ok(Mapped::Rejected(error.to_string())),
            }
        }
        if self.input.uses_record_time {
            let made = made.and_then(|made| crate::time::at(made).ok());
            item.to_mut().insert(RECORD_TIME, made.map(|made| made.to_string()));
        }
        self.survey.observe(keys, &item);
        self.input.mapper.map(keys, &item, out)
    }

    /// Why it would not take an item, if it would not.
    #[cfg(feature = "cli")]
    pub fn rejection(&self, keys: &Item, item: &Item) -> Option<String> {
        match self.map(keys, item, None, &mut Vec::new()) {
            Ok(Mapped::Rejected(reason)) => Some(reason),
            other => other.err().map(|error| error.to_string()),
        }
    }

    /// Reads a contribution for the operator, which is not shown the times before its payload.
    pub fn parse<'a>(&self, contribution: &'a [u8]) -> Result<Contribution<'a>> {
        let Contribution { key, payload } = Contribution::parse(contribution)?;
        Ok(Contribution {
            key,
            payload: self.timing.map_or(Ok(payload), |timing| timing.after_times(payload))?,
        })
    }

    /// Gives a new contribution the partial row of the stored one, so that the two can be compared.
    pub fn match_partial_row(&self, new: &mut [u8], stored: &[u8]) {
        if let Some(number) = self.spread.and_then(|_| Contribution::partial(stored)) {
            Contribution::set_partial(new, number);
        }
    }

    /// What tells the item of this ledger entry from others in side state. With no side state it is 0.
    pub fn item_id(&self, entry: &str) -> u64 {
        if self.operator.properties().has_side_state { stable_hash(entry.as_bytes()) } else { 0 }
    }

    pub fn times(&self, contribution: &[u8]) -> Option<Times> {
        self.timing?.times(Contribution::parse(contribution).ok()?.payload)
    }

    pub fn has_retention(&self) -> bool {
        self.timing.is_some_and(|timing| timing.retention.is_some())
    }

    /// The time before which its state expires.
    pub fn horizon(&self, watermark: Option<i64>) -> Option<i64> {
        self.timing?.horizon(watermark)
    }

    pub fn has_expired(&self, contribution: &[u8], horizon: Option<i64>) -> bool {
        horizon
            .is_some_and(|horizon| self.times(contribution).is_some_and(|times| times.needed_until < horizon))
    }

    /// Whether changes to its rows make jobs.
    pub fn has_effects(&self) -> bool {
        self.emitter.is_some() || self.publish.is_some()
    }

    /// The jobs for a change to a row. Empty columns stand for no row.
    pub fn effects(
        &self,
        old: &Item,
        new: &Item,
        late: Option<crate::operator::Late>,
    ) -> Result<Vec<Emitted>> {
        let mut effects = match &self.emitter {
            Some(emitter) => emitter.emit(old, new)?.into_list()?,
            None => Vec::new(),
        };
        if let Some(kind) = self.publish.clone() {
            let data = self
                .published_change(old, new)
                .with_present([("late", late.map(|late| late.to_item()).into())])
                .into();
            effects.push(Emitted { is_row_change: true, ..Emitted::of(kind, data) });
        }
        Ok(effects)
    }

    fn published_change(&self, old: &Item, new: &Item) -> Item {
        let is_declared = |name: &Text| {
            self.schema.columns.as_ref().map_or(!is_internal(name), |columns| columns.contains(name))
        };
        let declared = |row: &Item| {
            (!row.is_empty())
                .then(|| row.clone().into_iter().filter(|(name, _)| is_declared(name)).collect::<Item>())
        };
        let change = Item::new().with("view", &*self.name).with("new", declared(new));
        if old.size() + new.size() > LARGEST_CHANGE {
            change.with("old_omitted", true)
        } else {
            change.with("old", declared(old))
        }
    }
}
