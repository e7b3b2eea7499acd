//! Moves values from a row's side state back onto the row, when retractions have used up those that it keeps.

use super::side_state::SideState;
use super::view_rows::ViewRows;
use crate::operator::Context;
use crate::records::Records;
use crate::registry::Flag;
use crate::store::{Address, Expect, Range, Space, Write};
use crate::{Result, Value};

/// How many members one refill takes from each partition.
const MOST_MEMBERS: usize = 40;
/// A refill's commit also has the row, and perhaps a health flag.
const OTHER_WRITES: usize = 2;

/// This changes none of the row's columns. If it loses a race, the row has changed, and the caller finds out
/// whether it still needs a refill.
pub(super) async fn refill(
    records: &Records,
    rows: ViewRows<'_>,
    address: &Address,
    key: &[Value],
) -> Result<()> {
    // A range can show half of a transaction, so the one that wrote the row must have ended.
    let Some(Some(stored)) = records.get_settled(address).await? else { return Ok(()) };
    let (mut row, side_state) = (rows.open(key, address, Some(&stored))?, rows.side_state(address));
    let sources = row.refill_sources();
    if sources.is_empty() {
        return Ok(());
    }
    let limit =
        (records.limits().commit_writes.saturating_sub(OTHER_WRITES) / sources.len()).clamp(1, MOST_MEMBERS);
    let mut is_consistent = true;
    for source in sources {
        let range = Range {
            descending: source.descending,
            limit,
            ..Range::new(Space::State, side_state.partition(source.partition))
        };
        let page = records.range(range).next().await?.unwrap_or_default();
        // A short page does not prove that there are no more. Only an empty one does.
        let is_all = page.is_empty();
        let members = page.into_iter().map(|(address, member)| (address.sk, SideState::body_of(&member)));
        is_consistent &= row.refill(source.partition, members.collect(), is_all);
    }
    let stamp = records.stamp();
    let mut output =
        row.finish(&Context::without_counters(&address.row_key(), Some(&stored.columns)))?.into_output()?;
    let Some(state) = output.row.take() else { return Ok(()) };
    let mut writes = vec![Write::put(
        address.clone(),
        Expect::Token(stored.token),
        rows.record(state, Some(&stored), stamp),
    )];
    writes.extend(side_state.take_writes(&mut output, stamp));
    if !is_consistent {
        writes.push(Flag::NeedsRepair.raise(
            rows.generation,
            &format!("the row `{address}` and its annex disagree"),
            stamp,
        )?);
    }
    records.commit(&writes, stamp.token).await.map(drop)
}
