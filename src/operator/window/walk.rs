//! Goes along a partition's members, and gives the rows whose frames have a change in them.

use std::collections::VecDeque;
use std::sync::Arc;

use async_trait::async_trait;

use super::chain::Chain;
use super::checkpoint::{Checkpoint, Position};
use super::reach::{Reach, just_after};
use super::slider::{Edge, Slider};
use super::spec::{Cut, Member, Window};
use crate::operator::cache::Cache;
use crate::operator::derived::{AFTER_ALL, Derivation, Derived, Source};
use crate::operator::outdated::Outdated;
use crate::value::RowKey;
use crate::{Number, Result, Text};

/// Fewer members are as quickly read again, so frames that reach no further back get no checkpoint.
const SHORTEST_SAVED_REACH: u64 = 32;
/// A checkpoint is kept this many members before the end, so that a change to one of those can use it too.
const MEMBERS_AFTER_CHECKPOINT: u64 = 8;
/// Every commit to the partition writes the checkpoint again, so a larger one would cost more than it saves.
const LARGEST_CHECKPOINT: usize = 3000;

pub(super) struct Walk<'a> {
    window: &'a Window,
    source: Source<'a>,
    behind: Reach,
    ahead: Reach,
    chain: Chain<'a>,
    /// The changes that it has not got to.
    changes: VecDeque<Text>,
    /// From this change on, every row is out of date, since it may rest on a checkpoint that missed the change.
    distrusted_from: Option<Text>,
    done: Option<Text>,
    span: Option<Span<'a>>,
    /// As it is stored, and as it will be once the tasks are done.
    cache: Option<Cache>,
    settled: Cache,
    /// The checkpoint that is stored, if no change has spoilt it, and a newer one.
    kept: Vec<u8>,
    saved: Option<Vec<u8>>,
    /// Under a cut: no member after this key had a row when the walk began, and none after that one has one now.
    last_row_before: Text,
    last_row: Text,
}

/// A stretch of rows that are out of date.
struct Span<'a> {
    position: Position<'a>,
    /// Rows before this are only passed, to fill the frames.
    first: Text,
    /// It takes in the rows before this key, and then this many more.
    until: Text,
    rows_left: u64,
    /// The first key whose row has whole frames.
    whole_from: Text,
    /// It runs ahead, to see whether enough members follow for a checkpoint.
    scout: Edge,
}

impl<'a> Walk<'a> {
    pub fn new(window: &'a Window, source: Source<'a>, tasks: &[Outdated]) -> Self {
        let Outdated { changes, done, .. } = Outdated::merge(tasks);
        let is_whole = tasks.iter().any(Outdated::is_whole);
        let cache =
            Cache::read(source.parent.cache).map(|cache| if is_whole { cache.unlisted() } else { cache });
        let missed = tasks.iter().filter(|task| {
            task.is_whole() || cache.as_ref().is_some_and(|cache| cache.may_have_missed(task))
        });
        let last_row_before = cache.as_ref().and_then(|cache| str::from_utf8(&cache.body).ok());
        Self {
            window,
            source,
            behind: Reach::behind(window),
            ahead: Reach::ahead(window),
            chain: Chain::new(window, source.members),
            changes: changes.into(),
            distrusted_from: missed.filter_map(|task| task.changes.first()).min().cloned(),
            done,
            span: None,
            settled: cache.clone().unwrap_or_default().without(tasks),
            kept: Vec::new(),
            saved: None,
            last_row_before: last_row_before.unwrap_or(AFTER_ALL).into(),
            last_row: Text::default(),
            cache,
        }
    }

    /// The stored checkpoint, if a walk to this row can start from it. Once the tasks have made a commit, it is
    /// known to have all their changes.
    fn usable_checkpoint(&self, change: &Text, first: &Text) -> Option<(Position<'a>, Vec<u8>)> {
        let body = &self.cache.as_ref().filter(|_| self.window.cut.is_none() && self.span.is_none())?.body;
        let Checkpoint { covered, position } = Checkpoint::read(self.window, body)?;
        (position.row.key < *first && (covered < *change || self.done.is_some()))
            .then(|| (position, body.clone()))
    }

    /// Has the span take in the first row that this change reaches, or starts a new one there.
    async fn go_to(&mut self, change: &Text) -> Result<()> {
        let first = self.ahead.back_from(change, self.source.members).await?;
        let first = self.done.iter().map(just_after).fold(first, Ord::max);
        let until = just_after(change);
        let (position, whole_from) = match self.usable_checkpoint(change, &first) {
            Some((position, checkpoint)) => {
                self.kept = checkpoint;
                (position, Text::default())
            }
            None => {
                let mut origin = self.behind.back_from(&first, self.source.members).await?;
                // A read leaves out the key that it starts from.
                origin.pop();
                if let Some(span) = self.span.as_mut().filter(|span| span.position.row.key >= origin) {
                    (span.first, span.until) = (first, until);
                    return Ok(());
                }
                self.chain = Chain::new(self.window, self.source.members);
                let whole_from = if origin.is_empty() { Text::default() } else { first.clone() };
                (Position::at(self.window, origin)?, whole_from)
            }
        };
        let scout = position.row.clone();
        self.span = Some(Span { position, first, until, rows_left: 0, whole_from, scout });
        Ok(())
    }

    /// The next member that the walk must pass.
    async fn next_member(&mut self) -> Result<Option<Arc<Member>>> {
        loop {
            if let Some(span) = &mut self.span {
                // Any changes that are left lie beyond the last member, and the span has taken in all rows before them.
                let Some(member) = self.chain.after(&span.position.row.key).await? else { return Ok(None) };
                let mut is_changed = false;
                while let Some(change) = self.changes.pop_front_if(|change| *change <= member.key) {
                    let is_distrusted = self.distrusted_from.as_ref().is_some_and(|from| change >= *from);
                    let until = if is_distrusted { AFTER_ALL.into() } else { self.behind.on_from(&change) };
                    (span.until, span.rows_left) = (until.max(span.until.clone()), self.behind.rows);
                    is_changed = change == member.key;
                }
                if member.key < span.until || span.rows_left > 0 {
                    span.rows_left = span.rows_left.saturating_sub((!is_changed).into());
                    return Ok(Some(member));
                }
            }
            let Some(change) = self.changes.front().cloned() else { return Ok(None) };
            self.go_to(&change).await?;
        }
    }

    /// Whether it may make a checkpoint at all. Frames that look far ahead would be spoilt by every append.
    fn may_save(&self) -> bool {
        let looks_far =
            self.ahead.is_unbounded || self.ahead.range.as_ref().is_some_and(|range| *range > Number::ZERO);
        self.window.cut.is_none()
            && self.settled.may_remember()
            && !looks_far
            && self.window.calls.iter().all(|(function, _)| !function.keeps_every_value())
    }

    async fn save_if_due(&mut self) -> Result<()> {
        let may_save = self.may_save();
        let Some(Span { position, whole_from, scout, .. }) = self.span.as_mut().filter(|_| may_save) else {
            return Ok(());
        };
        if position.row.key < *whole_from {
            return Ok(());
        }
        if position.longest_reach() < SHORTEST_SAVED_REACH {
            self.saved = Some(Vec::new());
            return Ok(());
        }
        if scout.number < position.row.number {
            *scout = position.row.clone();
        }
        let wanted = position.row.number.saturating_add_unsigned(MEMBERS_AFTER_CHECKPOINT + self.ahead.rows);
        while scout.number < wanted
            && let Some(member) = self.chain.after(&scout.key).await?
        {
            scout.pass(&member);
        }
        let has_none = self.saved.as_ref().unwrap_or(&self.kept).is_empty();
        if has_none || (scout.number == wanted && position.covered() < scout.key) {
            self.saved = Some(
                Some(position.save()?).filter(|bytes| bytes.len() <= LARGEST_CHECKPOINT).unwrap_or_default(),
            );
        }
        Ok(())
    }

    fn row(&self, member: &Member, key: &RowKey, sliders: &[Slider<'_>]) -> Derived {
        let (window, time) = (self.window, self.window.layout.time_of(&member.key));
        if time.is_some() && time < self.source.horizon {
            return Derived::Expired;
        }
        let results = Vec::from_iter(sliders.iter().map(Slider::result));
        Derived::checked((window.select)(&member.carried, &results), key, &window.view)
    }
}

#[async_trait]
impl Derivation for Walk<'_> {
    async fn next(&mut self) -> Result<Option<(Text, RowKey, Derived)>> {
        while let Some(member) = self.next_member().await? {
            let Some(span) = &mut self.span else { break };
            span.position.advance(&member, &mut self.chain).await?;
            self.save_if_due().await?;
            let Some(Span { position, first, .. }) = &self.span else { break };
            let (is_passed, mut has_a_row) = (member.key < *first, true);
            if let Some(Cut { call, skipped, last }) = self.window.cut {
                let rank = position.sliders[call].result().as_u64().unwrap_or(0);
                if rank > last && member.key > self.last_row_before {
                    break;
                }
                // A row that is only passed stays as it is, for the task of an earlier change.
                if rank <= last || is_passed {
                    self.last_row.clone_from(&member.key);
                }
                has_a_row = skipped < rank && rank <= last;
            }
            if !is_passed {
                let key = self.window.row_of(&member, self.source.key)?;
                let row =
                    if has_a_row { self.row(&member, &key, &position.sliders) } else { Derived::Absent };
                return Ok(Some((member.key.clone(), key, row)));
            }
        }
        Ok(None)
    }

    fn cache(&self, is_last: bool) -> Vec<u8> {
        let mut cache = if is_last { self.settled.clone() } else { self.cache.clone().unwrap_or_default() };
        if self.window.cut.is_some() {
            let last = if is_last { &self.last_row } else { (&self.last_row).max(&self.last_row_before) };
            cache.body = last.as_bytes().into();
            return cache.encode();
        }
        // One from the middle of a partition is further from the next append than a bounded frame is long.
        let is_of_use = self.chain.has_ended || self.behind.is_unbounded;
        cache.body = self.saved.as_ref().filter(|_| is_of_use).unwrap_or(&self.kept).clone();
        if self.cache.is_none() && cache.body.is_empty() { Vec::new() } else { cache.encode() }
    }
}
