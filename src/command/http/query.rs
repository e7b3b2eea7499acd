//! The parameters in a request's query. One that is known and cannot be read is refused, and others are ignored.

use std::ops::Bound;

use axum::extract::Query;
use axum::http::request::Parts;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::problem::Problem;
use crate::command::EventQuery;
use crate::time::Timestamp;

pub(super) fn read<T: DeserializeOwned>(request: &Parts) -> Result<T, Problem> {
    Query::try_from_uri(&request.uri).map(|Query(query)| query).map_err(Problem::bad_request)
}

#[derive(Deserialize)]
pub(super) struct OfState {
    pub version: Option<u64>,
}

#[derive(Deserialize)]
pub(super) struct OfCommand {
    pub wait_for: Option<String>,
}

#[derive(Deserialize)]
pub(super) struct OfEvents {
    after: Option<u64>,
    limit: Option<u64>,
    /// Separated by commas.
    #[serde(rename = "type")]
    types: Option<String>,
    from: Option<String>,
    before: Option<String>,
    order: Option<Order>,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Order {
    Asc,
    Desc,
}

impl OfEvents {
    pub fn into_query(self) -> Result<EventQuery, Problem> {
        let time = |name: &str, text: Option<String>| {
            let unfit =
                |_| Problem::bad_request(format_args!("`{name}` is a time such as 2027-01-31T12:00:00Z"));
            text.map(|text| text.parse::<Timestamp>().map_err(unfit)).transpose()
        };
        let from = time("from", self.from)?.map_or(Bound::Unbounded, Bound::Included);
        let before = time("before", self.before)?.map_or(Bound::Unbounded, Bound::Excluded);
        let mut query = EventQuery::default().during((from, before));
        query = self
            .types
            .iter()
            .flat_map(|types| types.split(','))
            .map(str::trim)
            .fold(query, EventQuery::event_type);
        query = self.after.into_iter().fold(query, EventQuery::after);
        query = self.limit.into_iter().fold(query, EventQuery::limit);
        Ok(if self.order == Some(Order::Desc) { query.backwards() } else { query })
    }
}
