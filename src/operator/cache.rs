//! What a parent remembers of its last derivation, so that the next one need not read all its members again.
//!
//! That rests on range reads, which may have missed part of a commit. Built on, the mistake would spread to rows
//! that the commit's task never looks at. So every commit to such a parent is made safe in one of two ways:
//!
//! - It is **listed** here until its task is done. While another's commit is listed, nothing new is remembered.
//! - Otherwise its task distrusts what is remembered, and works out anew every row that may have rested on it.

use super::outdated::Outdated;
use crate::Result;
use crate::value::codec::{self, Reader};

/// Further commits go unlisted, so that the parent stays small.
const MOST_LISTED: usize = 128;

#[derive(Clone, Default)]
pub(super) struct Cache {
    listed: Vec<u64>,
    /// What the operator remembers. It may be empty.
    pub body: Vec<u8>,
}

impl Cache {
    /// `None` if the parent has never remembered anything. Bytes that make no sense remember nothing.
    pub fn read(bytes: &[u8]) -> Option<Self> {
        let decode = |mut reader: Reader<'_>| {
            let listed = (0..reader.count()?).map(|_| reader.count()).collect::<Result<_>>()?;
            Ok::<_, crate::Error>(Self { listed, body: reader.0.into() })
        };
        (!bytes.is_empty()).then(|| decode(Reader(bytes)).unwrap_or_default())
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        codec::put_count(&mut bytes, self.listed.len() as u64);
        self.listed.iter().for_each(|commit| codec::put_count(&mut bytes, *commit));
        [bytes, self.body.clone()].concat()
    }

    pub fn list(&mut self, commit: Option<u64>) {
        self.listed.extend(commit.filter(|_| self.listed.len() < MOST_LISTED));
    }

    /// Whether something may have been remembered from a read that missed this task's commit.
    pub fn may_have_missed(&self, task: &Outdated) -> bool {
        task.commit.is_some_and(|commit| !self.listed.contains(&commit))
    }

    /// What it becomes once these tasks are done.
    pub fn without(&self, tasks: &[Outdated]) -> Self {
        let is_another = |commit: &u64| tasks.iter().all(|task| task.commit != Some(*commit));
        Self { listed: self.listed.iter().copied().filter(is_another).collect(), body: self.body.clone() }
    }

    /// For a walk over all the rows. Some listed commits may have no task any more, and would stay for good.
    pub fn unlisted(self) -> Self {
        Self { listed: Vec::new(), ..self }
    }

    pub fn may_remember(&self) -> bool {
        self.listed.is_empty()
    }
}
