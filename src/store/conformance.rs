//! The suite that every [`Store`] must pass. It panics at the first promise that is broken.
#![allow(clippy::unwrap_used, clippy::panic, reason = "a test suite reports by panicking")]

use std::sync::Arc;

use futures_util::future::join_all;

use super::{Action, Address, Commit, Expect, Found, Range, Record, Space, Store, Token, Write};
use crate::{Item, Value};

/// Runs the whole suite on an empty store.
pub async fn run(store: &dyn Store) {
    store.provision().await.unwrap();
    store.provision().await.unwrap();
    values_come_back_exactly(store).await;
    conditions_are_enforced(store).await;
    commits_are_atomic(store).await;
    many_addresses_are_read_in_order(store).await;
    ranges_follow_byte_order(store).await;
    listings_are_whole_and_separate(store).await;
    the_stated_limits_can_be_reached(store).await;
    racing_writers_lose_no_update(store).await;
}

fn at(pk: &str, sk: &str) -> Address {
    Address::new(Space::Rows, pk, sk)
}

fn record(token: u64, value: impl Into<Value>) -> Record {
    Record {
        token: Token(token),
        owner: "suite".into(),
        columns: Item::new().with("value", value),
        meta: Item::new(),
    }
}

async fn get(store: &dyn Store, address: &Address) -> Option<Record> {
    store.get(std::slice::from_ref(address)).await.unwrap().remove(0).map(Arc::unwrap_or_clone)
}

async fn put_all(store: &dyn Store, records: impl IntoIterator<Item = (Address, Record)>) {
    let writes: Vec<_> =
        records.into_iter().map(|(address, record)| Write::put(address, Expect::Absent, record)).collect();
    for chunk in writes.chunks(store.limits().commit_writes) {
        assert_eq!(store.commit(chunk).await.unwrap(), Commit::Done);
    }
}

async fn values_come_back_exactly(store: &dyn Store) {
    let columns = Item::from_typed_json(
        r#"{"pk": {"S": "a column"}, "_rowfold_token": {"N": "1"}, "it's \"odd\"": {"S": "\u0000'; --é"},
            "long": {"N": "-0.12345678901234567890123456789012345678"}, "huge": {"N": "1e125"}, "empty": {"S": ""},
            "null": {"NULL": true}, "bytes": {"B": "AP8="}, "numbers": {"NS": ["10", "2"]}, "blobs": {"BS": ["AA=="]},
            "nested": {"L": [{"M": {}}, {"L": []}, {"M": {"set": {"SS": ["b", "a"]}}}, {"BOOL": false}]}}"#,
    );
    let meta = Item::new().with("state", Value::Binary(vec![0, 255])).with("version", u64::MAX);
    let row = Record { token: Token(u64::MAX), owner: "suite".into(), columns: columns.unwrap(), meta };
    let leftover = Record { columns: Item::new(), ..row.clone() };
    let (in_rows, in_state) = (at("values'\"é", "%\0"), Address::new(Space::State, "values'\"é", "%\0"));
    put_all(store, [(in_rows.clone(), row.clone()), (in_state.clone(), leftover.clone())]).await;
    assert_eq!(get(store, &in_rows).await, Some(row));
    assert_eq!(get(store, &in_state).await, Some(leftover));
}

async fn conditions_are_enforced(store: &dyn Store) {
    let address = at("conditions", "#");
    let put = |token| Action::Put(Arc::new(record(token, token)));
    let token = |token| Expect::Token(Token(token));
    for (expect, action, is_done, after) in [
        (token(1), put(9), false, None),
        (token(0), put(9), false, None),
        (token(1), Action::Delete, false, None),
        (Expect::Absent, Action::Check, true, None),
        (Expect::Absent, put(1), true, Some(1)),
        (Expect::Absent, put(9), false, Some(1)),
        (Expect::Absent, Action::Check, false, Some(1)),
        (token(2), put(9), false, Some(1)),
        (token(0), put(9), false, Some(1)),
        (token(1), put(2), true, Some(2)),
        (token(2), Action::Check, true, Some(2)),
        (token(1), Action::Delete, false, Some(2)),
        (Expect::Anything, put(3), true, Some(3)),
        (token(3), Action::Delete, true, None),
        (Expect::Anything, Action::Delete, true, None),
    ] {
        let write = Write { address: address.clone(), expect, action };
        let after = after.map(|token| record(token, token));
        match store.commit(std::slice::from_ref(&write)).await.unwrap() {
            Commit::Done => assert!(is_done, "{write:?} went through"),
            Commit::Conflict(found) => {
                assert!(!is_done, "{write:?} was refused");
                let is_true =
                    |found: &Found| *found == Found::Unknown || *found == after.clone().map(Arc::new).into();
                assert!(matches!(&found[..], [(0, found)] if is_true(found)), "{write:?} met {found:?}");
            }
        }
        assert_eq!(get(store, &address).await, after, "after {write:?}");
    }
}

async fn commits_are_atomic(store: &dyn Store) {
    let addresses =
        [Address::new(Space::State, "atomic", "new"), at("atomic", "deleted"), at("atomic", "taken")];
    put_all(store, [(addresses[1].clone(), record(1, 1)), (addresses[2].clone(), record(1, 1))]).await;
    let writes = |last| {
        [
            Write::put(addresses[0].clone(), Expect::Absent, record(2, 2)),
            Write::delete(addresses[1].clone(), Expect::Token(Token(1))),
            Write::put(addresses[2].clone(), last, record(2, 2)),
        ]
    };
    let tokens = async || -> Vec<_> {
        store.get(&addresses).await.unwrap().iter().map(|r| r.as_ref().map(|r| r.token.0)).collect()
    };
    let refused = store.commit(&writes(Expect::Absent)).await.unwrap();
    assert!(
        matches!(&refused, Commit::Conflict(found) if found.len() == 1 && found[0].0 == 2),
        "{refused:?}"
    );
    assert_eq!(tokens().await, [None, Some(1), Some(1)]);
    assert_eq!(store.commit(&writes(Expect::Token(Token(1)))).await.unwrap(), Commit::Done);
    assert_eq!(tokens().await, [Some(2), None, Some(2)]);
}

async fn many_addresses_are_read_in_order(store: &dyn Store) {
    let address = |n: u64| {
        Address::new(if n.is_multiple_of(2) { Space::Rows } else { Space::State }, format!("many{n}"), "#")
    };
    put_all(store, (1..250).filter(|n| n % 3 != 0).map(|n| (address(n), record(n, n)))).await;
    let found = store.get(&(1..250).rev().map(address).collect::<Vec<_>>()).await.unwrap();
    let expected: Vec<_> = (1..250).rev().map(|n| (n % 3 != 0).then(|| Arc::new(record(n, n)))).collect();
    assert_eq!(found, expected);
    assert!(store.get(&[]).await.unwrap().is_empty());

    let addresses: Vec<_> = (1..250).rev().map(address).collect();
    let some = store.get_some(&addresses).await.unwrap();
    assert!(!some.is_empty() && some.iter().all(|(index, record)| *record == expected[*index]));
    let most = store.limits().commit_writes.min(addresses.len());
    assert_eq!(store.get_committed(&addresses[..most]).await.unwrap().as_deref(), Some(&expected[..most]));
}

async fn ranges_follow_byte_order(store: &dyn Store) {
    let keys = ["!", "#", "$502.1", "Z", "a", "a#b", "ab", "é", "\u{ffee}", "😀"];
    put_all(
        store,
        keys.iter()
            .rev()
            .map(|sk| (at("range", sk), record(1, *sk)))
            .chain([(at("range2", "a"), record(1, 1))]),
    )
    .await;
    for descending in [false, true] {
        let (mut range, mut seen) =
            (Range { descending, limit: 3, ..Range::new(Space::Rows, "range") }, Vec::new());
        loop {
            let page = store.range(&range).await.unwrap();
            assert!(page.len() <= 3);
            let Some((last, _)) = page.last() else { break };
            range.after = Some(last.sk.clone());
            seen.extend(page.into_iter().map(|(address, _)| address.sk));
        }
        if descending {
            seen.reverse();
        }
        assert_eq!(seen, keys);
    }
}

async fn listings_are_whole_and_separate(store: &dyn Store) {
    let entry = |space, owner: &str, n: u64| {
        let pk = if n < 1200 { format!("{owner}#crowded") } else { format!("own-key-{owner}-{n}") };
        (Address::new(space, pk, n.to_string()), Record { owner: owner.into(), ..record(1, "x".repeat(700)) })
    };
    let mut expected: Vec<_> = (0..2300).map(|n| entry(Space::Rows, "list", n)).collect();
    put_all(
        store,
        expected.iter().cloned().chain([entry(Space::Rows, "list2", 0), entry(Space::State, "list", 0)]),
    )
    .await;
    let (mut cursor, mut seen) = (None, Vec::new());
    loop {
        let page = store.list(Space::Rows, "list", cursor.as_deref()).await.unwrap();
        seen.extend(page.items.into_iter().map(|(address, record)| (address, Arc::unwrap_or_clone(record))));
        cursor = page.next;
        if cursor.is_none() {
            break;
        }
    }
    seen.sort_by(|a, b| a.0.cmp(&b.0));
    expected.sort_by(|a, b| a.0.cmp(&b.0));
    assert!(seen == expected, "listed {} records of {}", seen.len(), expected.len());
}

async fn the_stated_limits_can_be_reached(store: &dyn Store) {
    let (limits, address) = (store.limits(), at(&"p".repeat(2048), &"s".repeat(1024)));
    let largest = record(1, "x".repeat(limits.record_bytes - record(1, "").size(&address)));
    put_all(store, [(address.clone(), largest.clone())]).await;
    assert!(get(store, &address).await == Some(largest));

    let count = limits.commit_writes.min(1000);
    let address = |n: usize| at("full", &format!("{n:04}"));
    let padding = (limits.commit_bytes / count - record(1, "").size(&address(0))).min(50_000);
    put_all(store, (0..count).map(|n| (address(n), record(1, "x".repeat(padding))))).await;
    assert!(
        store.get(&(0..count).map(address).collect::<Vec<_>>()).await.unwrap().iter().all(Option::is_some)
    );
}

async fn racing_writers_lose_no_update(store: &dyn Store) {
    let address = &at("race", "#");
    let count = |record: &Option<Record>| {
        record.as_ref().and_then(|record| record.columns.count("value")).unwrap_or(0)
    };
    join_all((1..=5).map(|worker: u64| async move {
        let mut done = 0;
        while done < 10 {
            let read = get(store, address).await;
            tokio::task::yield_now().await;
            let next = record(worker * 100 + done, count(&read) + 1);
            let write = Write::put(address.clone(), Expect::unchanged(read.as_ref()), next);
            done += u64::from(store.commit(&[write]).await.unwrap() == Commit::Done);
        }
    }))
    .await;
    assert_eq!(count(&get(store, address).await), 50);
}
