//! A definition that cannot work is refused when the engine starts, with a message that says how to fix it.

use std::sync::Arc;

use rowfold::store::MemoryStore;
use rowfold::{App, BoxError, Engine, ErrorKind, Event, Fold, FoldSpec, Key, Step, StreamId};

use super::setup::by_stream;
use crate::support::assert_has;
use crate::support::words::Said;

/// A fold whose row has a column named as the store's partition key.
#[derive(serde::Serialize, serde::Deserialize)]
struct Clashing {
    pk: String,
}

impl Fold for Clashing {
    type Event = Said;
    type Row = Self;
    type KeyedBy = StreamId;

    fn spec(&self) -> FoldSpec {
        FoldSpec::new("clashing").events("talk", ["Said"])
    }

    fn key(&self, _: &StreamId) -> Option<Key> {
        None
    }

    fn initial(&self, _: &Event<Said>) -> Self {
        Self { pk: self.pk.clone() }
    }

    fn evolve(&self, row: Self, _: &Event<Said>) -> Result<Step<Self>, BoxError> {
        Ok(Step::Keep(row))
    }
}

#[tokio::test]
async fn a_duplicate_name_or_a_reserved_column_is_refused_with_advice() {
    let twice = by_stream().sql("CREATE VIEW Words AS SELECT count(*) FROM t").unwrap();
    for (app, advice) in [
        (twice, "rename one of them"),
        (App::new().fold(Clashing { pk: String::new() }), "`pk` is a reserved attribute; rename"),
    ] {
        let error = Engine::builder(app, Arc::new(MemoryStore::new())).start().await.err().unwrap();
        assert_eq!(error.kind(), ErrorKind::Misuse);
        assert_has(error, advice);
    }
}
