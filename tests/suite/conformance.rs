//! Every store and every journal passes the library's conformance suite. Those on Postgres are in
//! `postgres::conformance`.

use rowfold::journal::{self, DynamoDbJournal, MemoryJournal, SqliteJournal};
use rowfold::store::{
    self, Action, Address, Commit, DynamoDbStore, Expect, MemoryStore, Range, Record, Space, SqliteStore,
    Store, Write,
};
use rowfold::{DataEncoding, Item, Layout};

use crate::support::dynamo::Dynamo;

#[tokio::test]
async fn the_memory_store_conforms() {
    store::conformance::run(&MemoryStore::new()).await;
}

#[tokio::test]
async fn the_memory_journal_conforms() {
    journal::conformance::run(&MemoryJournal::default(), 1).await;
}

#[tokio::test]
async fn the_sqlite_store_and_journal_conform_in_one_file() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("both.db");
    store::conformance::run(&SqliteStore::open(&path).unwrap()).await;
    journal::conformance::run(&SqliteJournal::open(&path, &Layout::default().first_version(0)).unwrap(), 0)
        .await;
}

#[tokio::test]
async fn the_dynamodb_store_conforms() {
    let dynamo = Dynamo::start();
    store::conformance::run(&DynamoDbStore::new(dynamo.client(), "rows")).await;
}

#[tokio::test]
async fn the_dynamodb_journal_conforms_in_each_layout() {
    let dynamo = Dynamo::start();
    let own = Layout::default()
        .partition_key("PK", "S#{kind}#{id}")
        .string_sort_key("SK", "E#{version:8}")
        .first_version(0);
    let layouts = [
        (Layout::default(), 1),
        (Layout::effect_dynamodb("app", 1), 1),
        (own.data("payload", DataEncoding::Native), 0),
    ];
    for (index, (layout, first)) in layouts.into_iter().enumerate() {
        journal::conformance::run(
            &DynamoDbJournal::new(dynamo.client(), &format!("events{index}"), &layout),
            first,
        )
        .await;
    }
}

#[tokio::test]
async fn the_sqlite_store_gives_large_records_a_few_at_a_time() {
    let folder = tempfile::tempdir().unwrap();
    let store = SqliteStore::open(folder.path().join("rows.db")).unwrap();
    store.provision().await.unwrap();
    let columns = Item::new().with("note", "x".repeat(300_000));
    let record = Record { owner: "v".into(), columns, ..Record::default() };
    let put = |n: u32| Write {
        address: Address::new(Space::Rows, "v", format!("{n:02}")),
        expect: Expect::Absent,
        action: Action::Put(record.clone().into()),
    };
    assert_eq!(store.commit(&Vec::from_iter((0..20).map(put))).await.unwrap(), Commit::Done);

    let first = store.list(Space::Rows, "v", None).await.unwrap();
    let second = store.list(Space::Rows, "v", first.next.as_deref()).await.unwrap();
    assert_eq!((first.items.len(), second.items.len(), second.next), (14, 6, None));
    assert_eq!(store.range(&Range::new(Space::Rows, "v")).await.unwrap(), first.items);
}
