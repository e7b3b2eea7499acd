//! Which of a row's derived rows are out of date. Times are epoch microseconds.

use std::ops::RangeInclusive;

use crate::Result;
use crate::value::RowKey;
use crate::value::codec::{self, Reader};

#[derive(Clone, Debug, Default, PartialEq)]
pub(in crate::stage) struct Outdated {
    /// In order and apart.
    pub spans: Vec<RangeInclusive<i64>>,
    /// Rows that went with their members, each with its time. A worker that could still see such a member may
    /// have written its row again, and nothing else would lead to that.
    pub removed_rows: Vec<(i64, RowKey)>,
}

impl Outdated {
    pub fn merge(all: impl IntoIterator<Item = Self>) -> Self {
        let (mut spans, mut merged) = (Vec::new(), Self::default());
        for one in all {
            spans.extend(one.spans);
            merged.removed_rows.extend(one.removed_rows);
        }
        spans.sort_unstable_by_key(|span| *span.start());
        for span in spans {
            let overlapping = merged.spans.pop_if(|last| span.start() <= last.end());
            merged
                .spans
                .push(overlapping.map_or(span.clone(), |last| *last.start()..=*last.end().max(span.end())));
        }
        merged.removed_rows.sort_unstable();
        merged.removed_rows.dedup();
        merged
    }

    /// Leaves out what is done, which is everything up to and including this time.
    pub fn advance_past(&mut self, time: i64) {
        self.spans.retain(|span| *span.end() > time);
        if let Some(first) = self.spans.first_mut().filter(|first| *first.start() <= time) {
            *first = time + 1..=*first.end();
        }
        self.removed_rows.retain(|(at, _)| *at > time);
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        codec::put_count(&mut bytes, self.spans.len() as u64);
        for time in self.spans.iter().flat_map(|span| [span.start(), span.end()]) {
            codec::put_count(&mut bytes, time.cast_unsigned());
        }
        for (time, RowKey { pk, sk }) in &self.removed_rows {
            codec::put_count(&mut bytes, time.cast_unsigned());
            [pk, sk].into_iter().for_each(|key| codec::put_bytes(&mut bytes, key.as_bytes()));
        }
        bytes
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let (mut reader, mut outdated) = (Reader(bytes), Self::default());
        for _ in 0..reader.count()? {
            outdated.spans.push(reader.count()?.cast_signed()..=reader.count()?.cast_signed());
        }
        while !reader.is_empty() {
            let time = reader.count()?.cast_signed();
            outdated.removed_rows.push((time, RowKey { pk: reader.str()?.into(), sk: reader.str()?.into() }));
        }
        Ok(outdated)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn outdated(spans: &[RangeInclusive<i64>], removed: &[i64]) -> Outdated {
        let row = |time: &i64| (*time, RowKey { pk: "v".into(), sk: time.to_string().into() });
        Outdated { spans: spans.into(), removed_rows: removed.iter().map(row).collect() }
    }

    #[test]
    fn spans_that_overlap_are_done_once() {
        let merged =
            Outdated::merge([outdated(&[5..=9, 20..=21], &[5]), outdated(&[-3..=6, 7..=8], &[5, -3])]);
        assert_eq!(merged, outdated(&[-3..=9, 20..=21], &[-3, 5]));
    }

    #[test]
    fn what_is_left_is_read_back_as_it_was_saved() {
        let mut left = outdated(&[i64::MIN..=-5, 0..=9, 20..=i64::MAX], &[0, 4, 20]);
        left.advance_past(3);
        assert_eq!(Outdated::decode(&left.encode()).unwrap(), outdated(&[4..=9, 20..=i64::MAX], &[4, 20]));
        left.advance_past(i64::MAX);
        assert_eq!(left, Outdated::default());
    }
}
