//! One way in which a stage gets items from the rows of other stages, and what each item contributes.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use super::clock::Clock;
use super::eval::{Beside, Input, Scope, passes};
use super::expr::Expr;
use super::logical::{Unnest, built_in};
use super::relation::Relation;
use super::scalar::{MOST_FAN_OUT, Refusal, elements, too_many_rows};
use super::stage::Stage;
use super::survey::Survey;
use crate::{Item, Text, Value};

/// The column in which a hidden row of a Rust view lists its item's contributions.
pub(super) const CONTRIBUTIONS: &str = "contributions";

/// A field that no element has keeps its survey going for ever, so that must cost little.
const SURVEYED_ELEMENTS: usize = 100;

pub(crate) struct Branch {
    pub source: BranchSource,
    pub(super) actions: Vec<Action>,
    /// `None` if each row lists its contributions itself.
    pub(super) stage: Option<Arc<Stage>>,
    /// One for the elements of each list that it unnests.
    pub surveys: Vec<(Relation, Survey)>,
}

#[derive(Clone)]
pub(crate) enum BranchSource {
    /// Each row of this stage is an item.
    Rows(Text),
    /// Each row of this index makes items with those of another that have the same partition.
    Join(Text, Lookup),
    /// Each row of this stage is an item together with the clock.
    Timed(Text, Clock),
}

#[derive(Clone)]
pub(crate) struct Lookup {
    pub right: Text,
    pub pairing: Pairing,
    pub(super) relation: Relation,
    /// What two rows must meet besides their join key.
    pub(super) condition: Expr,
}

/// Which items a left row makes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Pairing {
    /// One with each right row that matches.
    Matches,
    /// One by itself, if none matches.
    Alone,
    MatchesOrAlone,
    /// Always one, with any right row that matches.
    AnyMatch,
    /// The same, but it is rejected if several do.
    SingleMatch,
}

impl Pairing {
    /// Whether a left and a right row together are an item.
    pub fn has_pairs(self) -> bool {
        matches!(self, Self::Matches | Self::MatchesOrAlone)
    }

    /// Whether a left row is an item by itself, which then depends on every right row of its partition.
    pub fn has_single_rows(self) -> bool {
        self != Self::Matches
    }
}

/// What is done to an item before its stage takes it.
pub(super) enum Action {
    Filter(Expr),
    Unnest(Unnest),
}

impl Action {
    pub fn condition(&self) -> Option<&Expr> {
        if let Self::Filter(condition) = self { Some(condition) } else { None }
    }

    pub fn into_conditions(self) -> Vec<Expr> {
        if let Self::Filter(condition) = self { condition.conjuncts() } else { Vec::new() }
    }
}

/// An item, as its rows make it.
#[derive(Clone, Copy)]
pub(crate) struct DerivedItem<'a> {
    /// The `pk` and `sk` of its row.
    pub keys: &'a Item,
    pub row: &'a Item,
    /// The row that it is joined to, or the clock's.
    pub right: Option<&'a Item>,
}

/// One of an item's contributions.
pub(crate) struct Given {
    /// Its place among those that the item could make.
    pub ordinal: u32,
    /// Empty if it is rejected.
    pub bytes: Vec<u8>,
    pub rejection: Option<Rejection>,
}

pub(crate) struct Rejection {
    pub reason: String,
    /// The keys of the items that it comes from, as JSON.
    pub sources: String,
}

/// Why the contribution with an ordinal must be rejected although it can be worked out, if it must.
pub(crate) type Veto<'a> = &'a dyn Fn(u32) -> Option<String>;

impl Lookup {
    pub fn matches(&self, left: &Item, right: &Item) -> Result<bool, String> {
        let beside = Beside { relation: self.relation, columns: right, before: None };
        let input = Input { keys: &Item::new(), item: left, beside: Some(&beside) };
        passes(Some(&self.condition), Scope::Input(&input))
            .map_err(|reason| format!("the join's condition: {reason}"))
    }
}

impl Branch {
    pub(super) fn new(source: BranchSource, actions: Vec<Action>, stage: Stage) -> Self {
        let conditions = || actions.iter().filter_map(Action::condition);
        let survey = |action: &Action| match action {
            Action::Unnest(list) => Some((list.relation, Survey::of_elements(&stage, list, conditions()))),
            Action::Filter(_) => None,
        };
        let surveys = actions.iter().filter_map(survey).collect();
        Self { source, actions, stage: Some(stage.into()), surveys }
    }

    /// The stage whose rows are its items, or their left sides.
    pub fn left(&self) -> &Text {
        let (BranchSource::Rows(name) | BranchSource::Join(name, _) | BranchSource::Timed(name, _)) =
            &self.source;
        name
    }

    pub fn lookup(&self) -> Option<&Lookup> {
        if let BranchSource::Join(_, lookup) = &self.source { Some(lookup) } else { None }
    }

    pub fn clock(&self) -> Option<&Clock> {
        if let BranchSource::Timed(_, clock) = &self.source { Some(clock) } else { None }
    }

    /// The names of the stages that it reads.
    pub fn reads(&self) -> impl Iterator<Item = &Text> {
        [self.left()].into_iter().chain(self.lookup().map(|lookup| &lookup.right))
    }

    /// Whether an item may make more than one contribution.
    pub fn fans_out(&self) -> bool {
        self.stage.is_none() || self.actions.iter().any(|action| matches!(action, Action::Unnest(_)))
    }

    /// An item's contributions, in order. Past the limit on those, it is rejected as a whole.
    pub fn map(&self, item: DerivedItem<'_>, veto: Veto<'_>) -> Vec<Given> {
        self.with_input(item, |input| {
            let mut expansion = Expansion { branch: self, veto, given: Vec::new(), count: 0 };
            if self.stage.is_none() {
                let listed =
                    if let Some(Value::List(all)) = item.row.get(CONTRIBUTIONS) { &all[..] } else { &[] };
                listed.iter().for_each(|bytes| expansion.end(input, Ok(bytes.as_bytes().map(Vec::from))));
            } else {
                expansion.expand(&self.actions, input);
            }
            if expansion.count > MOST_FAN_OUT {
                vec![self.rejected(0, input, too_many_rows())]
            } else {
                expansion.given
            }
        })
    }

    /// What stands for all that an item would give.
    pub fn reject(&self, item: DerivedItem<'_>, reason: String) -> Given {
        self.with_input(item, |input| self.rejected(0, input, reason))
    }

    pub(super) fn with_input<T>(
        &self,
        DerivedItem { keys, row, right }: DerivedItem<'_>,
        act: impl FnOnce(&Input<'_>) -> T,
    ) -> T {
        let relation =
            self.lookup().map(|lookup| lookup.relation).or(self.clock().map(|clock| clock.relation));
        let beside =
            relation.zip(right).map(|(relation, columns)| Beside { relation, columns, before: None });
        act(&Input { keys, item: row, beside: beside.as_ref() })
    }

    fn rejected(&self, ordinal: u32, input: &Input<'_>, reason: String) -> Given {
        let sources = match &self.stage {
            Some(stage) => {
                let value =
                    |expr: &Expr| expr.eval(Scope::Input(input)).map(Cow::into_owned).unwrap_or_default();
                let parts =
                    stage.identity.iter().flatten().map(|part| (part.label.clone(), value(&part.expr)));
                parts
                    .filter(|(_, value)| !value.is_null() && *value != Value::List(Vec::new()))
                    .collect::<Item>()
                    .to_string()
            }
            None => input.item.get(built_in::KEYS).unwrap_or(&Value::Null).to_string(),
        };
        Given { ordinal, bytes: Vec::new(), rejection: Some(Rejection { reason, sources }) }
    }
}

struct Expansion<'a> {
    branch: &'a Branch,
    veto: Veto<'a>,
    given: Vec<Given>,
    /// How many rows have been looked at. Those that give nothing count too, which bounds the work.
    count: usize,
}

impl Expansion<'_> {
    fn end(&mut self, input: &Input<'_>, outcome: Result<Option<Vec<u8>>, Refusal>) {
        let ordinal = self.count as u32;
        self.count += 1;
        self.given.extend(outcome.transpose().map(|outcome| {
            match outcome.and_then(|bytes| (self.veto)(ordinal).map_or(Ok(bytes), Err)) {
                Ok(bytes) => Given { ordinal, bytes, rejection: None },
                Err(reason) => self.branch.rejected(ordinal, input, reason),
            }
        }));
    }

    fn expand(&mut self, actions: &[Action], input: &Input<'_>) {
        match actions.split_first() {
            None => self.end(input, self.branch.stage.as_ref().map(|stage| stage.derive(input)).transpose()),
            Some((Action::Filter(condition), rest)) => match passes(Some(condition), Scope::Input(input)) {
                Ok(true) => self.expand(rest, input),
                other => self.end(input, other.map(|_| None).map_err(|reason| format!("WHERE: {reason}"))),
            },
            Some((Action::Unnest(unnest), rest)) => {
                let lists = unnest.lists.iter().map(|list| elements(list.eval(Scope::Input(input))?));
                match lists.collect::<Result<Vec<_>, _>>() {
                    Ok(lists) => self.unnest(unnest, &lists, rest, input),
                    Err(reason) => self.end(input, Err(format!("UNNEST: {reason}"))),
                }
            }
        }
    }

    fn unnest(&mut self, unnest: &Unnest, lists: &[Cow<'_, [Value]>], rest: &[Action], input: &Input<'_>) {
        let (length, mut has_a_row) = (lists.iter().map(|list| list.len()).max().unwrap_or(0), false);
        let survey = self
            .branch
            .surveys
            .iter()
            .find(|(list, survey)| *list == unnest.relation && survey.misses_an_attribute());
        for ((_, survey), list) in survey.into_iter().zip(lists) {
            for element in list.iter().take(SURVEYED_ELEMENTS) {
                let named = Item::new().with(unnest.alias.clone(), element.clone());
                survey.observe(&named, &named);
            }
        }
        for index in 0..length {
            if self.count > MOST_FAN_OUT {
                return;
            }
            let element = |(number, list): (usize, &Cow<'_, [Value]>)| {
                (built_in::unnamed(number), list.get(index).cloned())
            };
            let columns = lists
                .iter()
                .enumerate()
                .map(element)
                .collect::<Item>()
                .with(built_in::POSITION, index as u64 + 1);
            let beside = Beside { relation: unnest.relation, columns: &columns, before: input.beside };
            let input = Input { beside: Some(&beside), ..*input };
            match passes(unnest.outer.as_ref(), Scope::Input(&input)) {
                Ok(true) => {
                    has_a_row = true;
                    self.expand(rest, &input);
                }
                other => self.end(&input, other.map(|_| None)),
            }
        }
        if unnest.outer.is_some() && !has_a_row {
            self.expand(rest, input);
        } else if length == 0 {
            self.end(input, Ok(None));
        }
    }
}

/// Its form in a definition. Stores hold those, so it must never change.
impl fmt::Display for Branch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "rows {}", Value::from(&**self.left()))?;
        if let Some(Lookup { right, pairing, relation, condition }) = self.lookup() {
            let pairing = match pairing {
                Pairing::Matches => "inner",
                Pairing::Alone => "anti",
                Pairing::MatchesOrAlone => "left",
                Pairing::AnyMatch => "any",
                Pairing::SingleMatch => "single",
            };
            write!(f, " ({pairing} {relation} {} {condition})", Value::from(&**right))?;
        }
        self.clock()
            .iter()
            .try_for_each(|Clock { relation, bound }| write!(f, " (clock {relation} {bound})"))?;
        self.actions.iter().try_for_each(|action| match action {
            Action::Filter(condition) => write!(f, " (where {condition})"),
            Action::Unnest(Unnest { relation, lists, outer, .. }) => {
                write!(f, " (unnest {relation}")?;
                lists.iter().try_for_each(|list| write!(f, " {list}"))?;
                outer.iter().try_for_each(|condition| write!(f, " (outer {condition})"))?;
                f.write_str(")")
            }
        })
    }
}
