//! The order of the changes to one item.

use std::cmp::Ordering;
use std::fmt;

use crate::value::codec::{self, Reader};
use crate::{Error, Result, Text};

/// Kinesis allows the longest.
const MAX_SEQUENCE_DIGITS: usize = 129;
/// A stream's times are whole seconds.
const SECOND: i64 = 1_000_000;
const MILLISECOND: i64 = 1_000;
/// Creation times are approximate, and each region has its own. Times that are further apart than this are
/// trusted over a sequence number.
const CLEARLY_APART: u64 = 60 * SECOND as u64;

/// Where a change stands among the changes to its item. Times are epoch microseconds.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) enum Position {
    /// Read from the table or an export. It ranks below every change.
    #[default]
    Snapshot,
    /// The sequence has no leading zeros.
    Stream { stream: StreamName, sequence: Text, at: Option<i64> },
    /// Kinesis may reorder, so its own sequence numbers say nothing. The id only finds repeats.
    Kinesis { at: Option<i64>, id: u64 },
}

/// Which stream of which table. The label is empty if the record has no ARN.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct StreamName {
    /// A checksum of the table's real name. Labels of different tables say nothing about order.
    table: u32,
    label: Text,
}

impl StreamName {
    pub fn new(table: Option<&str>, label: &str) -> Self {
        Self { table: crc32fast::hash(table.unwrap_or_default().as_bytes()), label: label.into() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Order {
    Older,
    Same,
    Newer,
    /// They are different changes, and nothing says which came first.
    Unclear,
}

impl From<Ordering> for Order {
    fn from(order: Ordering) -> Self {
        match order {
            Ordering::Less => Self::Older,
            Ordering::Equal => Self::Same,
            Ordering::Greater => Self::Newer,
        }
    }
}

/// Sequence numbers are integers of any length. Compared as text, 10 would come before 9.
fn order_of_sequences(a: &str, b: &str) -> Order {
    (a.len(), a).cmp(&(b.len(), b)).into()
}

/// Each stream numbers its records afresh, so sequence numbers count only within one.
fn order_across_streams(a: &StreamName, b: &StreamName, by_sequence: Order, by_time: Order) -> Order {
    if a.label.is_empty() || b.label.is_empty() {
        // A record with no ARN is taken to be of the same stream, unless the times show that it is not.
        return if by_sequence == Order::Same || by_time == Order::Unclear { by_sequence } else { by_time };
    }
    // A label says when its stream was turned on. Another region's may be the older one, and still be in use.
    if a.table == b.table && by_time == Order::Unclear { a.label.cmp(&b.label).into() } else { by_time }
}

/// Two changes within one unit of the clock's precision may have come in either order.
fn order_by_time(a: Option<i64>, b: Option<i64>, precision: i64) -> Order {
    match a.zip(b).map(|(a, b)| (a / precision).cmp(&(b / precision))) {
        None | Some(Ordering::Equal) => Order::Unclear,
        Some(order) => order.into(),
    }
}

impl Position {
    pub fn in_stream(stream: StreamName, sequence: &str, at: Option<i64>) -> Result<Self> {
        if !(1..=MAX_SEQUENCE_DIGITS).contains(&sequence.len())
            || !sequence.bytes().all(|byte| byte.is_ascii_digit())
        {
            return Err(Error::input(format_args!(
                "SequenceNumber must be 1 to {MAX_SEQUENCE_DIGITS} decimal digits"
            )));
        }
        let zeros = sequence.bytes().take(sequence.len() - 1).take_while(|digit| *digit == b'0').count();
        Ok(Self::Stream { stream, sequence: sequence[zeros..].into(), at })
    }

    /// Where this change stands against another change to the same item.
    pub fn against(&self, other: &Self) -> Order {
        match (self, other) {
            (Self::Snapshot, Self::Snapshot) => Order::Same,
            (Self::Snapshot, _) => Order::Older,
            (_, Self::Snapshot) => Order::Newer,
            (Self::Stream { stream: a, sequence: x, .. }, Self::Stream { stream: b, sequence: y, .. }) => {
                let by_sequence = order_of_sequences(x, y);
                let by_time = order_by_time(self.at(), other.at(), SECOND);
                if a != b {
                    order_across_streams(a, b, by_sequence, by_time)
                } else if by_sequence != Order::Same && self.is_clearly_apart_from(other) {
                    // AWS does not promise that numbers rise from one shard to the next.
                    by_time
                } else {
                    by_sequence
                }
            }
            (Self::Kinesis { .. }, Self::Kinesis { .. }) if self == other => Order::Same,
            (Self::Kinesis { at: a, .. }, Self::Kinesis { at: b, .. }) => {
                // A live stream can be switched between milliseconds and microseconds. Milliseconds
                // are rounded down, so a time in them says nothing of the order within its millisecond.
                let has_microseconds = |at: &Option<i64>| at.is_some_and(|at| at % MILLISECOND != 0);
                let precision = if has_microseconds(a) && has_microseconds(b) { 1 } else { MILLISECOND };
                order_by_time(*a, *b, precision)
            }
            _ => order_by_time(self.at(), other.at(), SECOND),
        }
    }

    fn is_clearly_apart_from(&self, other: &Self) -> bool {
        self.at().zip(other.at()).is_some_and(|(a, b)| a.abs_diff(b) > CLEARLY_APART)
    }

    /// Whether the creation times say otherwise than the sequence numbers or the streams' labels.
    pub fn contradicts(&self, other: &Self) -> bool {
        let (Self::Stream { stream: a, sequence: x, .. }, Self::Stream { stream: b, sequence: y, .. }) =
            (self, other)
        else {
            return false;
        };
        let by_name = match a == b || a.label.is_empty() || b.label.is_empty() {
            true => order_of_sequences(x, y),
            false if a.table == b.table => a.label.cmp(&b.label).into(),
            false => return false,
        };
        let by_time = order_by_time(self.at(), other.at(), SECOND);
        // Two shards may even use the same number. A true repeat has the same time too.
        by_time != Order::Unclear && by_time != by_name
    }

    /// Whether [`against`](Self::against) is only a best guess, which the item itself should settle. Besides
    /// a contradiction, that holds for close changes from two streams, since regions share no clock.
    pub fn is_disputed_with(&self, other: &Self) -> bool {
        let is_other_stream = match (self, other) {
            (Self::Stream { stream: a, .. }, Self::Stream { stream: b, .. }) => {
                a.label != b.label && !a.label.is_empty() && !b.label.is_empty()
            }
            _ => return false,
        };
        let are_close = self.at().zip(other.at()).is_some() && !self.is_clearly_apart_from(other);
        self.contradicts(other) || (is_other_stream && are_close)
    }

    /// When the change was made.
    pub fn at(&self) -> Option<i64> {
        match self {
            Self::Snapshot => None,
            Self::Stream { at, .. } | Self::Kinesis { at, .. } => *at,
        }
    }

    /// Names the feed, so that a switch to another can be noticed. Empty if unknown.
    pub fn feed(&self) -> &str {
        match self {
            Self::Snapshot => "",
            Self::Stream { stream, .. } => &stream.label,
            Self::Kinesis { .. } => "kinesis",
        }
    }

    pub fn put(&self, out: &mut Vec<u8>) {
        match self {
            Self::Snapshot => return out.push(0),
            Self::Stream { stream: StreamName { table, label }, sequence, .. } => {
                out.push(1);
                codec::put_count(out, (*table).into());
                codec::put_bytes(out, label.as_bytes());
                codec::put_bytes(out, sequence.as_bytes());
            }
            Self::Kinesis { id, .. } => {
                out.push(2);
                codec::put_count(out, *id);
            }
        }
        codec::put_count(out, self.at().map_or(0, |at| at.max(0).cast_unsigned() + 1));
    }

    pub fn read(reader: &mut Reader<'_>) -> Result<Self> {
        let at =
            |reader: &mut Reader<'_>| Ok::<_, Error>(reader.count()?.checked_sub(1).map(u64::cast_signed));
        Ok(match reader.byte()? {
            0 => Self::Snapshot,
            1 => {
                let stream = StreamName { table: reader.count()? as u32, label: reader.str()?.into() };
                Self::Stream { stream, sequence: reader.str()?.into(), at: at(reader)? }
            }
            2 => Self::Kinesis { id: reader.count()?, at: at(reader)? },
            _ => return Err(Error::damaged("the stored position is malformed")),
        })
    }
}

/// The sequence number, or what stands in for one.
impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Snapshot => f.write_str("snapshot"),
            Self::Stream { sequence, .. } => f.write_str(sequence),
            Self::Kinesis { at, id } => write!(f, "{}-{id:016x}", at.unwrap_or(0)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stream(table: &str, label: &str, sequence: &str, second: i64) -> Position {
        Position::in_stream(StreamName::new(Some(table), label), sequence, Some(second * SECOND)).unwrap()
    }

    fn kinesis(at: i64, id: u64) -> Position {
        Position::Kinesis { at: Some(at), id }
    }

    fn cases() -> Vec<(&'static str, Position, Position, Order)> {
        use Order::{Newer, Same, Unclear};
        vec![
            ("any change outranks a snapshot", stream("t", "a", "1", 0), Position::Snapshot, Newer),
            ("sequences are integers", stream("t", "a", "10", 0), stream("t", "a", "9", 0), Newer),
            ("leading zeros do not count", stream("t", "a", "007", 0), stream("t", "a", "7", 0), Same),
            ("a later label is a newer stream", stream("t", "b", "1", 0), stream("t", "a", "9", 0), Newer),
            ("a lower number an hour later", stream("t", "a", "1", 3600), stream("t", "a", "9", 0), Newer),
            ("a higher number a second earlier", stream("t", "a", "9", 0), stream("t", "a", "1", 1), Newer),
            ("another region's older stream", stream("t", "a", "1", 5), stream("t", "b", "9", 4), Newer),
            ("another table's label says nothing", stream("u", "a", "1", 5), stream("t", "b", "9", 4), Newer),
            ("two tables in one second", stream("u", "a", "1", 5), stream("t", "b", "9", 5), Unclear),
            ("no ARN, in one second", stream("t", "", "10", 5), stream("t", "a", "9", 5), Newer),
            ("no ARN, and a later time", stream("t", "", "1", 6), stream("t", "a", "9", 5), Newer),
            ("a repeat from Kinesis", kinesis(1000, 1), kinesis(1000, 1), Same),
            ("Kinesis in one millisecond", kinesis(1000, 1), kinesis(1000, 2), Unclear),
            ("Kinesis in microseconds", kinesis(1002, 1), kinesis(1001, 2), Newer),
            ("Kinesis in both precisions", kinesis(1002, 1), kinesis(1000, 2), Unclear),
            ("two feeds in one second", kinesis(5_900_000, 1), stream("t", "a", "9", 5), Unclear),
        ]
    }

    #[test]
    fn changes_are_ordered_the_same_from_either_side() {
        for (case, a, b, expected) in cases() {
            assert_eq!(a.against(&b), expected, "{case}");
            let mirrored = if expected == Order::Newer { Order::Older } else { expected };
            assert_eq!(b.against(&a), mirrored, "{case}, mirrored");
        }
    }

    #[test]
    fn only_contradictions_and_close_changes_from_two_streams_are_disputed() {
        let old = stream("t", "b", "5", 100);
        for (case, new, expected) in [
            ("all agree", stream("t", "b", "6", 101), false),
            ("one second", stream("t", "b", "4", 100), false),
            ("a lower number, later", stream("t", "b", "4", 101), true),
            ("a repeat", stream("t", "b", "5", 100), false),
            ("the same number, later", stream("t", "b", "5", 101), true),
            ("an older label, much later", stream("t", "a", "9", 9000), true),
            ("an older label, by a clock that may be behind", stream("t", "a", "9", 99), true),
            ("an older label, long before", stream("t", "a", "9", 1), false),
        ] {
            assert_eq!([new.is_disputed_with(&old), old.is_disputed_with(&new)], [expected; 2], "{case}");
        }
    }

    #[test]
    fn a_position_is_read_back_as_it_was_stored() {
        for position in cases().into_iter().flat_map(|(_, a, b, _)| [a, b]) {
            let mut bytes = Vec::new();
            position.put(&mut bytes);
            assert_eq!(Position::read(&mut Reader(&bytes)).unwrap(), position);
        }
    }
}
