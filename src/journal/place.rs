//! An event's place in a whole journal. Only Postgres has such an order, whose rules are in `postgres::order`.

/// Where an event stands in the order that lanes read a Postgres journal in.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize,
)]
pub struct Place {
    pub(crate) turn: i64,
    pub(crate) position: i64,
}

impl Place {
    /// The event's `position` column.
    pub fn position(self) -> i64 {
        self.position
    }
}
