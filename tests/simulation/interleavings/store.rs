//! A store in which a test decides when a commit is sent, and when its writes land.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use async_trait::async_trait;
use rowfold::store::{
    Action, Address, Commit, Expect, Found, Limits, MemoryStore, Page, Range, Record, Space, Store, Write,
};
use rowfold::{Error, ErrorKind, Result};
use tokio::time::sleep;

const ROUND_TRIP: Duration = Duration::from_millis(50);

type Pick = fn(&Write) -> bool;

#[derive(Default)]
pub struct Directed {
    records: MemoryStore,
    script: Mutex<Script>,
}

#[derive(Default)]
struct Script {
    to_hold: Option<Pick>,
    loses_reply: bool,
    to_leave_unanswered: Option<Pick>,
    held: Vec<Write>,
    to_pause: Option<Pick>,
    is_paused: bool,
    most_writes: Option<usize>,
    written: Vec<Write>,
}

impl Directed {
    fn script(&self) -> MutexGuard<'_, Script> {
        self.script.lock().unwrap()
    }

    /// Of the next commit that has such writes, only the others land. Its reply waits for
    /// [`land`](Self::land).
    pub fn hold(&self, writes: Pick) {
        self.script().to_hold = Some(writes);
    }

    /// Like [`hold`](Self::hold), but the request fails at once.
    pub fn hold_and_lose_the_reply(&self, writes: Pick) {
        self.hold(writes);
        self.script().loses_reply = true;
    }

    /// The next commit that has such a write lands whole, but the request fails.
    pub fn lose_the_reply(&self, write: Pick) {
        self.script().to_leave_unanswered = Some(write);
    }

    pub fn held(&self) -> Vec<Write> {
        self.script().held.clone()
    }

    pub async fn land(&self) {
        let held = std::mem::take(&mut self.script().held);
        assert!(!held.is_empty(), "nothing was held");
        assert_eq!(self.records.commit(&held).await.unwrap(), Commit::Done);
    }

    /// The next commit that has such a write reaches the store only at [`resume`](Self::resume).
    pub fn pause(&self, write: Pick) {
        self.script().to_pause = Some(write);
    }

    pub fn resume(&self) {
        assert!(std::mem::take(&mut self.script().is_paused), "nothing was paused");
    }

    pub fn throttle_commits_over(&self, writes: usize) {
        self.script().most_writes = Some(writes);
    }

    /// Deletes the first record that a test picks, behind the engine's back.
    pub async fn lose(&self, pick: Pick) {
        let write = self.script().written.iter().find(|write| pick(write)).unwrap().clone();
        let delete = Write { expect: Expect::Anything, action: Action::Delete, ..write };
        assert_eq!(self.records.commit(&[delete]).await.unwrap(), Commit::Done);
    }

    fn is_held(&self, address: &Address) -> bool {
        self.script().held.iter().any(|write| write.address == *address)
    }
}

#[async_trait]
impl Store for Directed {
    fn limits(&self) -> Limits {
        Limits::DYNAMODB
    }

    async fn provision(&self) -> Result<()> {
        Ok(())
    }

    async fn get(&self, addresses: &[Address]) -> Result<Vec<Option<Arc<Record>>>> {
        self.records.get(addresses).await
    }

    async fn get_committed(&self, addresses: &[Address]) -> Result<Option<Vec<Option<Arc<Record>>>>> {
        sleep(ROUND_TRIP).await;
        let records = self.records.get(addresses).await?;
        Ok((!addresses.iter().any(|address| self.is_held(address))).then_some(records))
    }

    async fn range(&self, range: &Range) -> Result<Vec<(Address, Arc<Record>)>> {
        self.records.range(range).await
    }

    async fn list(
        &self,
        space: Space,
        owner: &str,
        at: Option<&str>,
    ) -> Result<Page<(Address, Arc<Record>)>> {
        self.records.list(space, owner, at).await
    }

    async fn commit(&self, writes: &[Write]) -> Result<Commit> {
        sleep(ROUND_TRIP).await;
        if self.script().most_writes.is_some_and(|most| writes.len() > most) {
            return Err(Error::throttled("the table is out of capacity"));
        }
        if self.script().to_pause.take_if(|pick| writes.iter().any(*pick)).is_some() {
            self.script().is_paused = true;
            while self.script().is_paused {
                sleep(ROUND_TRIP).await;
            }
        }
        let checks =
            Vec::from_iter(writes.iter().map(|write| Write { action: Action::Check, ..write.clone() }));
        if let conflict @ Commit::Conflict(_) = self.records.commit(&checks).await? {
            return Ok(conflict);
        }
        if let Some(index) = writes.iter().position(|write| self.is_held(&write.address)) {
            return Ok(Commit::Conflict(vec![(index, Found::Unknown)]));
        }
        self.script().written.extend_from_slice(writes);
        if self.script().to_leave_unanswered.take_if(|pick| writes.iter().any(*pick)).is_some() {
            assert_eq!(self.records.commit(writes).await?, Commit::Done);
            return Err(Error::new(ErrorKind::Unavailable, "the reply was lost"));
        }
        let Some(pick) = self.script().to_hold.take_if(|pick| writes.iter().any(*pick)) else {
            return self.records.commit(writes).await;
        };
        let (held, landed): (Vec<_>, Vec<_>) = writes.iter().cloned().partition(pick);
        assert_eq!(self.records.commit(&landed).await?, Commit::Done);
        self.script().held = held;
        if std::mem::take(&mut self.script().loses_reply) {
            return Err(Error::new(ErrorKind::Unavailable, "the reply was lost"));
        }
        while !self.script().held.is_empty() {
            sleep(ROUND_TRIP).await;
        }
        Ok(Commit::Done)
    }
}
