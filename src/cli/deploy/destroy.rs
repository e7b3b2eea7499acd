//! `destroy`: removes a stack.

use aws_sdk_dynamodb::error::ProvideErrorMetadata;

use super::prepare::store_of;
use super::problem::{Problems, Result};
use super::stack::{Deployed, Stack};
use crate::cli::output::tell;
use crate::cli::session::Session;
use crate::config::Url;
use crate::registry::Catalog;
use crate::store::{DynamoDbStore, Store, state_table};
use crate::{Item, aws};

pub(super) struct Removal {
    stack: Stack,
    deployed: Deployed,
    delete_rows: bool,
}

impl Removal {
    pub async fn confirm(session: &Session, name: &str, delete_rows: bool) -> Result<Self> {
        let stack = Stack::new(&session.config.aws().await?.0, name);
        let missing = || Problems::new(format_args!("there is no stack `{name}` in this region"));
        let removal = Self { deployed: stack.deployed().await?.ok_or_else(missing)?, stack, delete_rows };
        let store = removal.store();
        if session.options.store.is_some()
            && session.config.store.to_string()
                != store.parse::<Url>().map_or(store.clone(), |url| url.to_string())
        {
            return Err(Problems::new(format_args!(
                "stack `{name}` fills {store}, and --store names another"
            )));
        }
        let Some(store) = removal.table() else {
            if delete_rows {
                return Err(Problems::new(format_args!(
                    "stack `{name}` fills a Postgres store. Destroy it without --delete-rows, then drop the schema"
                )));
            }
            session.confirm(&format!(
                "Remove stack `{name}`? The rows in Postgres stay, and are no longer updated."
            ))?;
            return Ok(removal);
        };
        if delete_rows
            && removal.deployed.parameters.get("CreateStore").is_some_and(|created| created != "true")
        {
            if let Some(fold) = fold_in_own_table(session, store).await? {
                return Err(Problems::new(format_args!(
                    "`{store}` is your own table, where `{fold}` has its rows among other items. Run `drop {fold}`, and destroy without --delete-rows"
                )));
            }
            tell(
                "warning",
                format_args!("stack `{name}` did not create `{store}`, so something else may use it"),
            );
        }
        session.confirm(&match delete_rows {
            true => format!("Remove stack `{name}`, and delete the tables `{store}` and `{store}-state` with all their rows?"),
            false => format!("Remove stack `{name}`? The rows in `{store}` stay, and are no longer updated."),
        })?;
        Ok(removal)
    }

    fn store(&self) -> String {
        store_of(&self.deployed.parameters).unwrap_or_default()
    }

    /// `None` for a Postgres store.
    fn table(&self) -> Option<&str> {
        self.deployed
            .parameters
            .get("Store")
            .map(String::as_str)
            .filter(|_| self.store().starts_with("dynamodb:"))
    }

    pub async fn run(self, session: &Session) -> Result<()> {
        let (name, store) = (&self.stack.name, self.store());
        let tables =
            self.table().filter(|_| self.delete_rows).map(|table| [table.to_owned(), state_table(table)]);
        self.stack.delete().await?;
        // The ledger goes last. Left with rows and no ledger, a new stack would count every item again.
        for table in tables.iter().flatten() {
            if let Err(failure) = session.config.aws().await?.1.delete_table().table_name(table).send().await
                && failure.code() != Some("ResourceNotFoundException")
            {
                return Err(Problems::with_cure(
                    format_args!(
                        "the stack is removed, but {}. Both tables of a store must go:",
                        aws::table_error(table, &failure)
                    ),
                    tables
                        .iter()
                        .flatten()
                        .map(|table| format!("aws dynamodb delete-table --table-name {table}")),
                ));
            }
        }
        if let Some(bucket) = &self.deployed.failure_bucket {
            tell(
                "note",
                format_args!("the bucket `{bucket}` stays, with any records that Lambda gave up on"),
            );
        }
        let rows = if self.delete_rows { "and deleted" } else { "and kept" };
        let result = Item::new().with("stack", name).with("store", &store);
        session.say(
            result.with("rows_deleted", self.delete_rows),
            format_args!("Removed `{name}`, {rows} {store}"),
        );
        Ok(())
    }
}

async fn fold_in_own_table(session: &Session, table: &str) -> crate::Result<Option<String>> {
    let client = &session.config.aws().await?.1;
    if aws::describe(client, &state_table(table)).await?.is_none() {
        return Ok(None);
    }
    let stored = DynamoDbStore::new(client.clone(), table).get(&[Catalog::address()]).await?;
    Ok(Catalog::read(stored.into_iter().flatten().next())?.fold_in_own_table().map(String::from))
}
