//! Keeps a command from publishing by accident, as when the deployed views file is tried on a local store.

use std::collections::BTreeSet;
use std::io::IsTerminal;
use std::sync::{Mutex, PoisonError};

use super::output::{ask, tell};

pub(super) struct Publishing {
    store: String,
    /// Whether to ask first.
    must_ask: bool,
    /// The targets that have been named, or `None` once publishing is off.
    named: Mutex<Option<BTreeSet<String>>>,
}

impl Publishing {
    pub fn new(store: String, is_wanted: bool, is_in_doubt: bool) -> Self {
        let must_ask = is_in_doubt && std::io::stdin().is_terminal();
        Self { store, must_ask, named: is_wanted.then(BTreeSet::new).into() }
    }

    /// Names the targets that have not been named yet, and gives whether messages may go to them.
    pub fn allows<'a>(&self, targets: impl IntoIterator<Item = &'a str>) -> bool {
        let mut state = self.named.lock().unwrap_or_else(PoisonError::into_inner);
        let Some(named) = &mut *state else { return false };
        let new: Vec<_> = targets
            .into_iter()
            .filter(|target| !named.contains(*target) && named.insert((*target).into()))
            .collect();
        if new.is_empty() {
            return true;
        }
        let (store, targets) = (&self.store, new.join(", "));
        if !self.must_ask {
            tell(
                "note",
                format_args!(
                    "publishing changes in {store} to {targets}; --no-publish would keep them in the store"
                ),
            );
        } else if !ask(&format!("Publish changes in the local store {store} to {targets}?")) {
            tell("note", "nothing is published; the messages stay in the store");
            *state = None;
        }
        state.is_some()
    }
}
