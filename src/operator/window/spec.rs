//! What the windows of one stage are, and how their members and rows are keyed.

use crate::operator::aggregate::AggregateFunction;
use crate::operator::contribution::Contribution;
use crate::operator::interface::Select;
use crate::value::codec::{self, Reader};
use crate::value::{RowKey, shifted_order, sortable};
use crate::{Item, Number, Result, Text, Value};

/// The attribute that a member keeps its payload in.
pub(super) const PAYLOAD: &str = "reading";
/// Inputs whose time is NULL sort first, share one window among themselves, and never expire.
const NO_TIME: i64 = i64::MIN;
const TIME_DIGITS: usize = 16;
/// How much of an item's key breaks a tie. With its order and its id, that must fit a sort key.
const LONGEST_TIE_BREAK: usize = 150;

pub(crate) struct Window {
    pub view: Text,
    pub layout: Layout,
    pub calls: Vec<(AggregateFunction, Frame)>,
    /// How many values an item carries into its row.
    pub carried: usize,
    /// With fewer members in its frame, a result is NULL.
    pub min_inputs: u64,
    pub cut: Option<Cut>,
    pub select: Select,
}

/// A payload starts with its item's place, which depends on this. The carried values follow, and then one input for
/// each call. A member's key starts with its **order**, which it shares with its **peers**, and ends in its item's id.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Layout {
    /// The rows are a view's own. The place is a time and the key of the row, and the order is that time in hex.
    Rolling,
    /// The rows are for another stage to read, and each has its member's key as its `sk`. The place is an order
    /// key, a space, and what breaks ties.
    Ordered,
}

/// Which members a function sees from one row. An offset below zero lies before the row, and `None` is unbounded.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Frame {
    pub unit: FrameUnit,
    pub start: Option<Number>,
    pub end: Option<Number>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FrameUnit {
    Rows,
    /// An offset is added to the value that orders the row. Zero stands for its peers, whatever that value is.
    Range,
}

/// Only members have a row whose rank, by the call with this number, is above `skipped` and at most `last`.
#[derive(Clone, Copy)]
pub(crate) struct Cut {
    pub call: usize,
    pub skipped: u64,
    pub last: u64,
}

pub(super) struct Member {
    pub key: Text,
    /// In the rolling layout, the key of its row, as a contribution has it.
    row: Vec<u8>,
    pub carried: Vec<Value>,
    /// One for each call.
    pub inputs: Vec<Value>,
}

/// The order of a member in the rolling layout. It sorts as the times do.
pub(crate) fn time_key(time: i64) -> Text {
    format!("{:016x}", time.cast_unsigned() ^ (1 << 63)).into()
}

impl Layout {
    /// Starts a payload. `order` is a time in epoch microseconds, or an order key.
    pub fn put_place(self, partition: &[Value], order: &Value, item_key: &[Value], out: &mut Vec<u8>) {
        match self {
            Self::Rolling => {
                let (parts, mut row) =
                    ([partition, std::slice::from_ref(order), item_key].concat(), Vec::new());
                Contribution::put_key(&mut row, &parts, Some(partition.len()));
                codec::put_value(out, order);
                codec::put_bytes(out, &row);
            }
            Self::Ordered => {
                let parts = item_key.iter().map(|part| sortable(part).unwrap_or_default() + "#");
                let tie_break: Text = parts.collect();
                let tie_break = &tie_break[..tie_break.floor_char_boundary(LONGEST_TIE_BREAK)];
                codec::put_bytes(
                    out,
                    format!("{} {tie_break}", order.as_str().unwrap_or_default()).as_bytes(),
                );
            }
        }
    }

    pub(super) fn order_of(self, key: &str) -> &str {
        match self {
            Self::Rolling => key.get(..TIME_DIGITS).unwrap_or(key),
            Self::Ordered => key.split_once(' ').map_or(key, |(order, _)| order),
        }
    }

    pub(super) fn time_of(self, key: &str) -> Option<i64> {
        let bits = u64::from_str_radix(key.get(..TIME_DIGITS).filter(|_| self == Self::Rolling)?, 16).ok()?;
        Some((bits ^ (1 << 63)).cast_signed()).filter(|time| *time != NO_TIME)
    }

    /// Sorts just before the members whose value is this much more than that of a key. NULL stays as it is.
    pub(super) fn before_peers(self, key: &str, offset: &Number) -> Text {
        let order = self.order_of(key);
        let shifted = match self {
            _ if *offset == Number::ZERO => None,
            Self::Rolling => self
                .time_of(key)
                .zip(offset.to_i64())
                .map(|(time, offset)| time_key(time.saturating_add(offset))),
            Self::Ordered => shifted_order(order, offset),
        };
        shifted.unwrap_or_else(|| order.into())
    }

    /// Sorts just after those members.
    pub(super) fn after_peers(self, key: &str, offset: &Number) -> Text {
        self.before_peers(key, offset) + "~"
    }
}

impl Window {
    /// The member that a contribution makes.
    pub(super) fn member_of(&self, payload: &[u8], item_id: u64) -> Result<Member> {
        let mut member = self.decode(payload)?;
        member.key.push_str(&format!("#{item_id:016x}"));
        Ok(member)
    }

    pub(super) fn stored_member(&self, key: Text, body: &Item) -> Result<Member> {
        Ok(Member { key, ..self.decode(body.get(PAYLOAD).and_then(Value::as_bytes).unwrap_or_default())? })
    }

    /// Its key still lacks the item's id.
    fn decode(&self, payload: &[u8]) -> Result<Member> {
        let mut reader = Reader(payload);
        let (key, row) = match self.layout {
            Layout::Rolling => {
                let time = reader.value()?.as_number().and_then(Number::to_i64).unwrap_or(NO_TIME);
                (time_key(time), reader.bytes()?.into())
            }
            Layout::Ordered => (reader.str()?.into(), Vec::new()),
        };
        let mut read = |count| (0..count).map(|_| reader.value()).collect::<Result<Vec<_>>>();
        Ok(Member { key, row, carried: read(self.carried)?, inputs: read(self.calls.len())? })
    }

    pub(super) fn row_of(&self, member: &Member, parent: &RowKey) -> Result<RowKey> {
        match self.layout {
            Layout::Rolling => self.rolling_row_of(member),
            Layout::Ordered => Ok(RowKey { pk: parent.pk.clone(), sk: member.key.clone() }),
        }
    }

    /// The places that a frame covers from one of a partition's members, whose keys are in order.
    pub(super) fn places_in(&self, frame: &Frame, keys: &[&str], own: usize) -> std::ops::Range<usize> {
        let place = |offset: &Number, is_end: bool| match frame.unit {
            FrameUnit::Rows => {
                let offset =
                    offset.to_i64().unwrap_or(if offset.is_negative() { i64::MIN } else { i64::MAX });
                (own + usize::from(is_end)).saturating_add_signed(offset as isize)
            }
            FrameUnit::Range => {
                let bound = if is_end { Layout::after_peers } else { Layout::before_peers };
                let bound = bound(self.layout, keys[own], offset);
                keys.partition_point(|key| **key < *bound)
            }
        };
        let start = frame.start.as_ref().map_or(0, |offset| place(offset, false));
        start..frame.end.as_ref().map_or(keys.len(), |offset| place(offset, true))
    }

    pub(super) fn rolling_row_of(&self, member: &Member) -> Result<RowKey> {
        Contribution::parse(&member.row)?.row(&self.view)
    }
}
