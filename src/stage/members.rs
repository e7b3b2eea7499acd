//! The first members of a row's side state, as far as they have been read.

use std::collections::BTreeMap;

use super::side_state::SideState;
use crate::operator::{Accumulator, RefillSource};
use crate::records::Records;
use crate::store::{Address, Expect, Range, Space, Token, Write};
use crate::{Item, Result, Text};

/// The start of one partition, in the order in which its row would take them.
pub(super) struct FirstMembers {
    pub source: RefillSource,
    pk: Text,
    members: BTreeMap<Text, (Token, Item)>,
    /// The key that reading has reached.
    last: Option<Text>,
    /// Whether the partition showed nothing beyond that.
    pub is_all: bool,
}

impl FirstMembers {
    pub fn new(side_state: SideState<'_>, source: RefillSource) -> Self {
        let pk = side_state.partition(source.partition).into();
        Self { source, pk, members: BTreeMap::new(), last: None, is_all: false }
    }

    pub async fn read_more(&mut self, records: &Records, limit: usize) -> Result<()> {
        let (descending, after) = (self.source.descending, self.last.clone());
        let range = Range { descending, after, limit, ..Range::new(Space::State, self.pk.clone()) };
        // A short page does not prove that there are no more. Only an empty one does.
        let page = records.range(range).next().await?.unwrap_or_default();
        self.is_all = page.is_empty();
        for (address, member) in page {
            self.last = Some(address.sk.clone());
            self.members.insert(address.sk, (member.token, SideState::body_of(&member)));
        }
        Ok(())
    }

    /// The first that has shown.
    pub fn address(&self) -> Option<Address> {
        self.members.keys().next().map(|key| Address::state(self.pk.clone(), key.clone()))
    }

    pub fn offer_to(&self, row: &mut dyn Accumulator) {
        let mut members = self.members.iter().map(|(key, (_, member))| (key, member));
        if self.source.descending {
            row.refill(self.source, &mut members.rev());
        } else {
            row.refill(self.source, &mut members);
        }
    }

    /// Makes a write to one of these members depend on its still being there. The read may have shown a
    /// member whose removal had yet to land, and taking that would bring a deleted value back.
    pub fn guard(&self, write: &mut Write) {
        if let Some((token, _)) = self.members.get(&write.address.sk).filter(|_| write.address.pk == self.pk)
        {
            write.expect = Expect::Token(*token);
        }
    }

    /// Follows a write that has been committed, so that the next commit needs no new read.
    pub fn follow(&mut self, write: &Write) {
        let key = &write.address.sk;
        let is_before = |last: &Text| if self.source.descending { key >= last } else { key <= last };
        if write.address.pk != self.pk || !(self.is_all || self.last.as_ref().is_some_and(is_before)) {
            return;
        }
        match write.record() {
            Some(member) => self.members.insert(key.clone(), (member.token, SideState::body_of(member))),
            None => self.members.remove(key),
        };
    }
}
