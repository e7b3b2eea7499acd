//! Erases all that the store has of deleted items.
//!
//! An item's entry has its key in its name, and is also what keeps an old repeat from bringing it back. So the
//! entry's position first moves to a **forgotten entry**, under a hash, and the table's floor tells workers to
//! look there. Every step can be repeated.

use indexmap::IndexMap;

use super::backfill::progress_partition;
use super::forget::out_of_reach;
use super::listings;
use crate::dead_letter::{DeadLetter, DeadLetters, Kind, StoredLetter};
use crate::ledger::{Entry, entry_address, is_item_entry};
use crate::outbox::{JobQueue, WhichJobs};
use crate::projection::view_of;
use crate::records::Pause;
use crate::registry::Catalog;
use crate::source::SourceItem;
use crate::stage::{Batch, FailurePolicy, Pipeline, Table};
use crate::store::{Address, Commit, Expect, Space, Write};
use crate::{Error, ErrorKind, Item, Result, Text, Value};

/// What [`Engine::forget_items`](crate::Engine::forget_items) found.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Forgotten {
    /// How many of the items the ledger had under their keys.
    pub known: u64,
    /// How many kept expiries of theirs were removed.
    pub expiries: u64,
    /// The jobs, and the records that cannot be decoded, that still have one of the keys. Removing those could
    /// lose something else, so they must be delivered or discarded.
    pub left: Vec<String>,
}

#[derive(Clone, Copy)]
pub(super) struct ItemEraser<'a> {
    pub pipeline: Pipeline<'a>,
}

/// Each item's keys, by the name of its entry.
type Items = IndexMap<Text, Item>;

impl<'a> ItemEraser<'a> {
    pub async fn forget(self, table: &str, given: &[Item]) -> Result<Forgotten> {
        let table = self.pipeline.router.tables.iter().find(|known| known.name == table);
        let table = table
            .ok_or_else(|| Error::misuse("no view reads that table; name it as it stands after FROM"))?;
        let catalog = self.catalog_within_reach(table).await?;
        let items = self.deleted_items(table, given).await?;
        let addresses = Vec::from_iter(items.keys().cloned().map(entry_address));
        let known = self.pipeline.records.get(&addresses).await?.iter().flatten().count() as u64;
        self.move_entries(table, &items).await?;
        let expiries = self.kept_expiries(table, &items).await?;
        for (address, keys) in &expiries {
            self.remove_expiry(table, address, keys).await?;
        }
        // The rows that read these may have the keys too, and so does the work that a dead worker has left.
        let stages = self.pipeline.router.graph.downstream(table.views.iter().map(|view| *view as usize));
        self.pipeline.pending_work().finish_all(&stages, None).await?;
        self.pipeline.outbox.flush(self.pipeline.dispatcher, None).await;
        self.erase_mentions(&catalog, table, &items).await?;
        self.pipeline.records.env.retry(|| self.pipeline.registry.records.store.scrub()).await?;
        Ok(Forgotten { known, expiries: expiries.len() as u64, left: self.what_is_left(&items).await? })
    }

    /// Refuses if the store has a stage that the items feed, and that this program could not take them out of.
    async fn catalog_within_reach(self, table: &Table) -> Result<Catalog> {
        let catalog = self.pipeline.registry.catalog().await?;
        let states = self.pipeline.registry.adopt(&catalog);
        let is_lacked = |generation| states.iter().all(|state| state.generation != generation);
        let is_fed = |name: &str| {
            let views = catalog.with_upstream(view_of(name));
            views
                .iter()
                .flat_map(|view| catalog.stages_of(view))
                .any(|(_, stage)| stage.table.as_deref() == Some(&table.name))
        };
        if let Some((name, _)) =
            catalog.live().find(|(name, stage)| is_lacked(stage.generation) && is_fed(name))
        {
            return Err(out_of_reach(view_of(name)));
        }
        let is_unswept =
            |stage: &crate::registry::Registered| stage.is_view() && stage.is_dropped && !stage.is_swept;
        if let Some((name, _)) = catalog.projections.iter().find(|(_, stage)| is_unswept(stage)) {
            let name = view_of(name);
            return Err(Error::misuse(format_args!(
                "`{name}` is half removed, and would keep the data; finish its backfill, or run `rowfold drop {name}`"
            )));
        }
        Ok(catalog)
    }

    async fn deleted_items(self, table: &Table, given: &[Item]) -> Result<Items> {
        let tables = self.pipeline.upstream.tables()?;
        let (names, mut items) =
            (self.pipeline.records.env.retry(|| tables.key_names(&table.real_name)).await?, Items::new());
        for item in given {
            let Some(SourceItem { keys, .. }) = SourceItem::new(item.clone(), &names) else {
                let names = names.join("` and `");
                return Err(Error::misuse(format_args!(
                    "a key of `{}` has `{names}`, and {item} does not",
                    table.name
                )));
            };
            items.insert(table.ledger.entry_name(&keys)?, keys);
        }
        let found = self.pipeline.upstream.items(&table.real_name, &Vec::from_iter(items.values())).await?;
        match items.values().zip(found).find(|(_, found)| found.is_some()) {
            Some((keys, _)) => Err(Error::misuse(format_args!(
                "`{}` still has {keys}; delete it there first",
                table.real_name
            ))),
            None => Ok(items),
        }
    }

    async fn apply(self, batch: Batch) -> Result<()> {
        self.pipeline.apply(batch.with_policy(FailurePolicy::ReportOnly), None).await.into_result().map(drop)
    }

    /// The order matters. A worker that finds no entry reads the floor, and then the forgotten entry.
    ///
    /// A commit that is on its way may expect no entry, from before the item had one. So the entries stay until
    /// such commits have failed. A worker that is slower still corrects itself.
    async fn move_entries(self, table: &Table, items: &Items) -> Result<()> {
        let mut copied = Vec::new();
        for keys in items.values() {
            copied.push(self.copy_entry(table, keys).await?);
        }
        self.tell_workers(table).await?;
        self.pipeline.records.wait_for_all_commits().await;
        for (keys, mut removal) in items.values().zip(copied) {
            let mut attempts = self.pipeline.records.env.attempts("an entry", Pause::Long);
            while self.pipeline.records.send(&[removal]).await? != Commit::Done {
                attempts.lost().await?;
                removal = self.copy_entry(table, keys).await?;
            }
        }
        Ok(())
    }

    /// Takes the item out of every view, since its removal may not have come by the feed yet. Then writes its
    /// forgotten entry, and gives the write that removes its own.
    async fn copy_entry(self, table: &Table, keys: &Item) -> Result<Write> {
        let addresses =
            [entry_address(table.ledger.entry_name(keys)?), table.ledger.forgotten_address(keys)?];
        let mut attempts = self.pipeline.records.env.attempts("an entry", Pause::Long);
        loop {
            let mut batch = Batch::default();
            batch.add_item(self.pipeline.router.repair_for(table, keys)?);
            self.apply(batch).await?;
            let ([address, hashed], found) =
                (addresses.clone(), self.pipeline.records.get_committed(&addresses).await?);
            let (own, earlier, stamp) =
                (found[0].as_deref(), found[1].as_deref(), self.pipeline.records.stamp());
            let entry =
                own.or(earlier).map_or(Ok(Entry::default()), |record| Entry::read(&address, record))?;
            let forgotten = entry.forgotten(stamp).to_record(&table.ledger.owner_of_forgotten, stamp);
            let copy = [
                Write::put(hashed, Expect::unchanged(earlier), forgotten),
                Write::check(address.clone(), own),
            ];
            if !self.gives_nothing(&entry) {
                self.deleted_items(table, std::slice::from_ref(keys)).await?;
            } else if self.pipeline.records.commit(&copy, stamp.token).await? == Commit::Done {
                return Ok(Write::delete(address, Expect::unchanged(own)));
            }
            attempts.lost().await?;
        }
    }

    async fn tell_workers(self, table: &Table) -> Result<()> {
        let count = |catalog: &mut Catalog| {
            catalog.floors.entry(table.name.to_string()).or_default().forgets += 1;
            Ok((true, ()))
        };
        self.pipeline.registry.update(count).await
    }

    /// The slots of views that are gone do not count.
    fn gives_nothing(self, entry: &Entry<'_>) -> bool {
        self.pipeline.registry.views().iter().all(|state| entry.contribution(state.generation).is_empty())
    }

    /// Their names end in sequence numbers, so they are found only by listing the ledger.
    async fn kept_expiries(self, table: &Table, items: &Items) -> Result<Vec<(Address, Item)>> {
        let (mut entries, mut found) =
            (self.pipeline.records.list(Space::State, &table.ledger.owner), Vec::new());
        while let Some(page) = entries.next().await? {
            for (address, record) in page.into_iter().filter(|(address, _)| !is_item_entry(&address.pk)) {
                let keys = Entry::read(&address, &record)?.keys()?;
                found.extend(items.contains_key(&table.ledger.entry_name(&keys)?).then_some((address, keys)));
            }
        }
        Ok(found)
    }

    async fn remove_expiry(self, table: &Table, address: &Address, keys: &Item) -> Result<()> {
        let mut attempts = self.pipeline.records.env.attempts("a kept expiry", Pause::Long);
        loop {
            let mut batch = Batch::default();
            batch.add_item(self.pipeline.router.erasure_for(table, address.pk.clone(), keys));
            self.apply(batch).await?;
            let Some(record) = self.pipeline.records.get_one_committed(address).await? else { return Ok(()) };
            let removal = [Write::delete(address.clone(), Expect::Token(record.token))];
            if self.gives_nothing(&Entry::read(address, &record)?)
                && self.pipeline.records.send(&removal).await? == Commit::Done
            {
                return Ok(());
            }
            attempts.lost().await?;
        }
    }

    /// Dead letters go. Health flags lose their reasons, and a pass that has stopped at one of the items starts over.
    async fn erase_mentions(self, catalog: &Catalog, table: &Table, items: &Items) -> Result<()> {
        let is_about_them = |letter: &DeadLetter| {
            items.contains_key(&*letter.subject)
                || table.ledger.item_of_expiry(&letter.subject).is_some_and(|name| items.contains_key(&name))
        };
        DeadLetters(self.pipeline.records).remove_all(is_about_them).await?;
        let quotes_a_key = |text: &str| items.values().any(|keys| is_quoted_in(keys, text));
        self.pipeline.registry.erase_reasons(quotes_a_key).await?;
        let progress = catalog
            .live()
            .filter(|(_, stage)| stage.is_view())
            .map(|(_, stage)| progress_partition(stage.generation));
        for partition in Vec::from_iter(progress.chain([listings::PARTITION.into()])) {
            let mut places = self.pipeline.records.whole_partition(&partition).await?;
            places.retain(|(_, place)| {
                ["cursor", "cursors"]
                    .iter()
                    .filter_map(|name| place.meta.get(name))
                    .any(|cursor| quotes_a_key(&cursor.to_string()))
            });
            let removals = places
                .into_iter()
                .map(|(address, place)| Write::delete(address, Expect::Token(place.token)))
                .collect();
            if !self
                .pipeline
                .records
                .commit_each(removals, self.pipeline.records.stamp().token)
                .await?
                .is_empty()
            {
                return Err(Error::new(ErrorKind::Contended, "a backfill is at one of the items; try again"));
            }
        }
        Ok(())
    }

    async fn what_is_left(self, items: &Items) -> Result<Vec<String>> {
        let (mut left, has_a_key) =
            (Vec::new(), |json: &str| items.values().any(|keys| is_in_json(keys, json)));
        let see_job = |status: crate::outbox::JobStatus| {
            left.extend(
                has_a_key(&status.job.data.to_string()).then(|| format!("the job `{}`", status.job.id)),
            );
        };
        JobQueue(self.pipeline.records).list(WhichJobs::All, see_job).await?;
        for partition in Kind::Held.partitions() {
            for StoredLetter { letter, .. } in
                StoredLetter::read_all(self.pipeline.records.whole_partition(&partition).await?)?
            {
                left.extend(
                    letter.json().is_some_and(has_a_key).then(|| format!("the held record `{}`", letter.key)),
                );
            }
        }
        Ok(left)
    }
}

/// Whether a message or a cursor may have the key: each of its values whole, in quotes or as a part of an address.
fn is_quoted_in(keys: &Item, text: &str) -> bool {
    let ends_there = |form: &String| {
        text.match_indices(form).any(|(at, _)| !text[at + form.len()..].starts_with(char::is_alphanumeric))
    };
    keys.iter().all(|(_, value)| {
        let (json, part) = (value.to_string(), crate::value::encode_parts("", [value]).unwrap_or_default());
        let part = part.trim_start_matches('#');
        [format!("\"{}", json.trim_matches('"')), format!("#{part}"), format!("/ {part}")]
            .iter()
            .any(ends_there)
    })
}

/// Whether JSON has each of the key's values as a whole. A number counts only under its attribute's name, since
/// any amount might equal it.
fn is_in_json(keys: &Item, json: &str) -> bool {
    let json =
        serde_json::from_str::<serde_json::Value>(json).map_or(json.into(), |parsed| parsed.to_string());
    keys.iter().all(|(name, value)| {
        let (name, text) = (Value::from(name), value.to_string());
        let numbers =
            [format!("{name}:{text},"), format!("{name}:{text}}}"), format!("{name}:{{\"N\":\"{text}\"")];
        if value.as_number().is_some() {
            numbers.iter().any(|form| json.contains(form))
        } else {
            json.contains(&text)
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_key_is_not_found_in_other_text() {
        let keys = Item::new().with("id", 1);
        assert!(
            ["`item#t#$1` is damaged", r#"{"id":{"N":"1"}}"#].iter().all(|text| is_quoted_in(&keys, text))
        );
        assert!(
            !["`item#t#$12` is damaged", "release 0.1", r#"{"N":"10"}"#]
                .iter()
                .any(|text| is_quoted_in(&keys, text))
        );
    }
}
