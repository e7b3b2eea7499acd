use std::cmp::Ordering;
use std::fmt;

use crate::value::codec::{self, Reader};
use crate::{Error, Result, Text};

/// Kinesis allows the longest.
const MAX_SEQUENCE_DIGITS: usize = 129;
/// A stream's times are whole seconds.
const SECOND: i64 = 1_000_000;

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

    pub fn against(&self, other: &Self) -> Order {
        let strict = |order| match order {
            Ordering::Less => Order::Older,
            Ordering::Equal => Order::Same,
            Ordering::Greater => Order::Newer,
        };
        let by_time = |unit: i64| match self.at().zip(other.at()).map(|(a, b)| (a / unit).cmp(&(b / unit))) {
            None | Some(Ordering::Equal) => Order::Unclear,
            Some(order) => strict(order),
        };
        match (self, other) {
            (Self::Snapshot, Self::Snapshot) => Order::Same,
            (Self::Snapshot, _) => Order::Older,
            (_, Self::Snapshot) => Order::Newer,
            (Self::Stream { stream: a, sequence: x, .. }, Self::Stream { stream: b, sequence: y, .. }) => {
                let by_sequence = strict((x.len(), x).cmp(&(y.len(), y)));
                match (a == b, a.label.is_empty() || b.label.is_empty()) {
                    (true, _) => by_sequence,
                    // They are taken to be of one stream, unless their times show that they are not.
                    (_, true) if by_sequence == Order::Same || by_time(SECOND) == Order::Unclear => {
                        by_sequence
                    }
                    (_, false) if a.table == b.table => strict(a.label.cmp(&b.label)),
                    _ => by_time(SECOND),
                }
            }
            (Self::Kinesis { .. }, Self::Kinesis { .. }) if self == other => Order::Same,
            // The precision can be switched on a live stream, and milliseconds are rounded down.
            (Self::Kinesis { at: a, .. }, Self::Kinesis { at: b, .. }) => {
                by_time(if [a, b].iter().all(|at| at.is_some_and(|at| at % 1000 != 0)) { 1 } else { 1000 })
            }
            _ => by_time(SECOND),
        }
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
