//! What a task remembers: the changes that have put some of a parent's derived rows out of date.

use super::late::Late;
use crate::value::RowKey;
use crate::value::codec::{self, Reader};
use crate::{Result, Text};

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Outdated {
    /// The token of the commit that made the changes, if a commit did. It is the pending record's id, and is not
    /// encoded.
    pub commit: Option<u64>,
    /// The keys of the members that have come, gone or changed, in order.
    pub changes: Vec<Text>,
    /// The rows of members that have gone, each with its member's key. Nothing else leads to those.
    pub removed_rows: Vec<(Text, RowKey)>,
    /// The rows of the members up to and including this key are right again.
    pub done: Option<Text>,
    /// Those of the changes that were late, for the rows' messages.
    pub late: Vec<Late>,
}

impl Outdated {
    /// For rows that are out of date although no commit has changed their members.
    pub fn around(mut changes: Vec<Text>) -> Self {
        changes.sort_unstable();
        Self { changes, ..Self::default() }
    }

    /// For all the rows of a parent, whatever it remembers. No member has the empty key.
    pub fn whole() -> Self {
        Self::around(vec![Text::default()])
    }

    pub fn is_whole(&self) -> bool {
        self.changes.first().is_some_and(Text::is_empty)
    }

    pub fn merge(all: &[Self]) -> Self {
        let mut merged = Self::around(all.iter().flat_map(|one| one.changes.clone()).collect());
        merged.changes.dedup();
        merged.removed_rows = all.iter().flat_map(|one| one.removed_rows.clone()).collect();
        merged.removed_rows.sort_unstable();
        merged.removed_rows.dedup();
        Self { done: all.iter().map(|one| one.done.clone()).min().flatten(), ..merged }
    }

    /// Leaves out what is done. Of the changes up to there the last one stays, since it may reach further rows.
    pub fn advance_past(&mut self, key: &Text) {
        self.changes.drain(..self.changes.partition_point(|change| change <= key).saturating_sub(1));
        self.removed_rows.retain(|(member, _)| member > key);
        self.done = self.done.take().max(Some(key.clone()));
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        codec::put_bytes(&mut bytes, self.done.as_deref().unwrap_or_default().as_bytes());
        codec::put_count(&mut bytes, self.late.len() as u64);
        let times = self.late.iter().flat_map(|late| [late.time, late.boundary]);
        times.for_each(|time| codec::put_count(&mut bytes, time.cast_unsigned()));
        codec::put_count(&mut bytes, self.changes.len() as u64);
        let removed = self.removed_rows.iter().flat_map(|(member, RowKey { pk, sk })| [member, pk, sk]);
        self.changes.iter().chain(removed).for_each(|key| codec::put_bytes(&mut bytes, key.as_bytes()));
        bytes
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let (mut reader, mut outdated) = (Reader(bytes), Self::default());
        outdated.done = Some(Text::from(reader.str()?)).filter(|done| !done.is_empty());
        for _ in 0..reader.count()? {
            outdated
                .late
                .push(Late { time: reader.count()?.cast_signed(), boundary: reader.count()?.cast_signed() });
        }
        for _ in 0..reader.count()? {
            outdated.changes.push(reader.str()?.into());
        }
        while !reader.is_empty() {
            let member = reader.str()?.into();
            outdated
                .removed_rows
                .push((member, RowKey { pk: reader.str()?.into(), sk: reader.str()?.into() }));
        }
        Ok(outdated)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn outdated(changes: &str, removed: &str, done: Option<&str>) -> Outdated {
        let row = |key: &str| (key.into(), RowKey { pk: "v".into(), sk: key.into() });
        let removed_rows = removed.split_whitespace().map(row).collect();
        Outdated {
            removed_rows,
            done: done.map(Into::into),
            ..Outdated::around(changes.split(' ').map(Into::into).collect())
        }
    }

    #[test]
    fn merged_tasks_start_where_the_slowest_has_got_to() {
        let (first, second) = (outdated("b f", "f", Some("c")), outdated("a f", "f g", Some("b")));
        assert_eq!(Outdated::merge(&[first.clone(), second]), outdated("a b f", "f g", Some("b")));
        assert_eq!(Outdated::merge(&[first, outdated("z", "", None)]).done, None);
    }

    #[test]
    fn what_is_left_is_read_back_as_it_was_saved() {
        let mut left = outdated("a c e g", "c e g", None);
        left.advance_past(&"d".into());
        left.advance_past(&"a".into());
        assert_eq!(Outdated::decode(&left.encode()).unwrap(), outdated("c e g", "e g", Some("d")));
    }
}
