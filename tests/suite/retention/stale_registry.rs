//! An engine's watermark never moves back, even if it reads an older copy of the registry.

use rowfold::store::{Action, Commit, Expect, Space, Write};

use super::setup::{Fixture, noon};
use crate::time::setup::HOURS;

#[tokio::test]
async fn an_outdated_registry_read_does_not_move_the_watermark_back() {
    let (Fixture { store, .. }, engine) = Fixture::new(HOURS).await;
    let (address, earlier) = store.list(Space::State, "registry", None).await.unwrap().items.remove(0);
    engine.advance_watermark("v", noon()).await.unwrap();
    let as_it_was = Write { address, expect: Expect::Anything, action: Action::Put(earlier) };
    assert_eq!(store.commit(&[as_it_was]).await.unwrap(), Commit::Done);
    assert_eq!(engine.watermark("v").await.unwrap(), Some(noon()));
}
