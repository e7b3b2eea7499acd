//! Whether a held input has been applied since its letter was written.

use crate::Result;
use crate::dead_letter::{About, DeadLetter, StoredLetter};
use crate::feed::Order;
use crate::ledger::{Entry, checkpoint, entry_address};
use crate::records::Records;
use crate::registry::Catalog;
use crate::store::{Address, Record, Space};

/// The record that shows how far the letter's stream or item has got.
pub(super) fn ledger_address(letter: &DeadLetter) -> Result<Address> {
    Ok(match (&letter.checkpoint, letter.about()) {
        (Some((pk, sk)), _) => Address::new(Space::Rows, pk, sk),
        (None, About::Event { .. }) => checkpoint::entry_address(&letter.subject.parse()?)?,
        (None, About::Item | About::UndecodableRecord) => entry_address(&letter.subject),
    })
}

/// The last version that the letter's fold has taken from its stream.
pub(super) fn version_taken(letter: &DeadLetter, address: &Address, record: &Record) -> Option<u64> {
    if letter.checkpoint.is_none() {
        return checkpoint::entry_slots(address, record).ok()?.count(&letter.projection);
    }
    checkpoint::version_on(record)
        .filter(|_| checkpoint::stream_of(record).is_some_and(|owner| owner.to_text() == letter.subject))
}

fn is_applied(letter: &DeadLetter, address: &Address, record: &Record, catalog: &Catalog) -> bool {
    if let About::Event { version } = letter.about() {
        return version_taken(letter, address, record) >= Some(version);
    }
    let generation =
        letter.generation.or(catalog.projections.get(&letter.projection).map(|view| view.generation));
    let (Ok(entry), Some(generation)) = (Entry::read(address, record), generation) else { return false };
    let order = letter.position().map(|position| position.against(&entry.position));
    matches!(order, Some(Order::Older | Order::Same)) && entry.is_current(generation)
}

/// Splits held letters into those that are outstanding and those whose inputs have been applied.
pub(super) async fn split(
    records: &Records,
    letters: Vec<StoredLetter>,
    catalog: &Catalog,
) -> Result<(Vec<StoredLetter>, Vec<StoredLetter>)> {
    let addresses =
        letters.iter().map(|stored| ledger_address(&stored.letter)).collect::<Result<Vec<_>>>()?;
    let (ledger, mut outstanding, mut applied) =
        (records.get_with_repeats(&addresses).await?, Vec::new(), Vec::new());
    for ((stored, address), record) in letters.into_iter().zip(&addresses).zip(ledger) {
        if record.is_some_and(|record| is_applied(&stored.letter, address, &record, catalog)) {
            applied.push(stored);
        } else {
            outstanding.push(stored);
        }
    }
    Ok((outstanding, applied))
}
