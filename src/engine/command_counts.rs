//! Counters for commands, labelled by aggregate and command alone. A stream's id would make too many series.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::Text;

/// What became of one command of one aggregate, since the engine started.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct CommandCounts {
    /// The aggregate's kind of stream.
    pub aggregate: Text,
    /// The name of the command's variant.
    pub command: &'static str,
    /// Commits that were tried again.
    pub retries: u64,
    /// The time spent waiting for those.
    pub backed_off: std::time::Duration,
    /// Commands that ran out of retries.
    pub exhausted: u64,
    /// Commands whose id had been committed before.
    pub duplicates: u64,
}

#[derive(Default)]
pub(crate) struct CommandCounters(Mutex<BTreeMap<(Text, &'static str), CommandCounts>>);

impl CommandCounters {
    fn lock(&self) -> MutexGuard<'_, BTreeMap<(Text, &'static str), CommandCounts>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn count(&self, aggregate: &str, command: &'static str, add: impl FnOnce(&mut CommandCounts)) {
        let zero = CommandCounts { aggregate: aggregate.into(), command, ..CommandCounts::default() };
        add(self.lock().entry((aggregate.into(), command)).or_insert(zero));
    }

    /// In order of aggregate and command.
    pub fn all(&self) -> Vec<CommandCounts> {
        self.lock().values().cloned().collect()
    }
}
