//! Which item of which table a user means by some JSON.

use indexmap::IndexMap;

use super::running::Running;
use crate::ledger::{Entry, ItemLedger, entry_address};
use crate::source::{SourceItem, SourceTables};
use crate::store::Space;
use crate::{Error, Item, Result, Text};

pub(crate) struct Subject {
    /// As the views call it.
    pub table: Text,
    pub keys: Item,
    /// `None` if only its key was given, and its table cannot be read or lacks it.
    pub item: Option<Item>,
}

impl Subject {
    /// `given` is the whole item or only its key, and perhaps its table. Only the tables that feed the view count.
    pub async fn find(
        running: &Running,
        view: &str,
        (given, table): (Item, Option<&str>),
        sources: Option<&dyn SourceTables>,
        real_name: &dyn Fn(&str) -> String,
    ) -> Result<Self> {
        let stages =
            running.feeding(view)?.into_iter().map(|stage| stage.def()).filter(|def| !def.is_derived());
        let mut tables =
            IndexMap::<_, _>::from_iter(stages.map(|def| (&def.table, def.declaration.as_ref())));
        let all = Vec::from_iter(tables.keys().map(|name| name.as_str())).join(", ");
        tables.retain(|name, _| table.is_none_or(|table| table == **name || table == real_name(name)));
        if tables.is_empty() {
            return Err(Error::misuse(format_args!("--table: `{view}` is fed by {all}")));
        }
        let (mut fitting, mut keys) = (Vec::new(), Vec::new());
        for (table, declaration) in tables {
            let names = match (declaration.and_then(|table| table.key.clone()), sources) {
                (Some(names), _) => names,
                (None, Some(sources)) => {
                    sources.key_names(&real_name(table)).await?.iter().map(Text::from).collect()
                }
                (None, None) => key_names_in_ledger(running, table).await?,
            };
            keys.push(match names.is_empty() {
                true => format!("the key of `{table}` is not known, so declare it with CREATE TABLE"),
                false => format!("the key of `{table}` is {}", names.join(", ")),
            });
            if let Some(found) = SourceItem::new(given.clone(), &names).filter(|_| !names.is_empty()) {
                let entry = entry_address(ItemLedger::of(table)?.entry_name(&found.keys)?);
                fitting.push((table, found.keys, running.records.get_one(&entry).await?.is_some()));
            }
        }
        if fitting.iter().any(|(.., is_known)| *is_known) {
            fitting.retain(|(.., is_known)| *is_known);
        }
        let (table, keys) = match fitting.pop() {
            None => return Err(Error::misuse(format_args!("--item lacks its key: {}", keys.join("; ")))),
            Some((table, keys, _)) if fitting.is_empty() => (table.clone(), keys),
            Some(_) => {
                return Err(Error::misuse(format_args!(
                    "say with --table which table the item is of: {all}"
                )));
            }
        };
        let item = match sources {
            _ if given.len() > keys.len() => Some(given),
            Some(sources) => sources.get(&real_name(&table), &[&keys]).await?.pop().flatten(),
            None => None,
        };
        Ok(Self { table, keys, item })
    }
}

/// Empty if the store has had none of the table's items.
async fn key_names_in_ledger(running: &Running, table: &str) -> Result<Vec<Text>> {
    let owner = ItemLedger::of(table)?.owner;
    let mut listing = running.records.list(Space::State, &owner);
    while let Some(page) = listing.next().await? {
        let keys = page.iter().filter_map(|(address, record)| Entry::read(address, record).ok()?.keys().ok());
        if let Some(keys) = { keys }.find(|keys| !keys.is_empty()) {
            return Ok(keys.into_iter().map(|(name, _)| name).collect());
        }
    }
    Ok(Vec::new())
}
