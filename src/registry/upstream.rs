//! What follows from one stage reading another: a health flag shows downstream, and a reader must hear of each change.

use std::sync::PoisonError;

use super::access::{Registry, ViewState};
use super::catalog::Catalog;
use super::flag::{Flag, State};
use crate::Result;
use crate::projection::replaced_by;

const READER_WAS_LACKED: &str = "a deployment that lacks this view has changed a view that it reads";

impl Registry {
    /// A projection's state, with the reason unless it is live. It is the gravest of those of its stages, and
    /// of all the views that they read.
    pub async fn health_of(&self, catalog: &Catalog, name: &str) -> Result<(State, Option<String>)> {
        if catalog.has_only_replacement(name) {
            return Ok((State::Incomplete, Some("its new definition has yet to reach all its rows".into())));
        }
        let mut gravest = (State::Live, None);
        for view in catalog.with_upstream(name) {
            let mut states = Vec::new();
            if view != name && catalog.find_live(view).is_none() {
                states.push((State::Incomplete, Some("it has been dropped".into())));
            }
            for (_, stage) in Vec::from_iter(catalog.stages_of(view)) {
                states.push(self.health(stage.generation).await?);
            }
            for (state, reason) in states {
                if state as u8 > gravest.0 as u8 {
                    let of_another =
                        |reason| format!("it depends on `{view}`, of which this holds: {reason}");
                    gravest = (state, if view == name { reason } else { reason.map(of_another) });
                }
            }
        }
        if gravest.0 == State::Live && replaced_by(name).is_some() {
            return Ok((State::Incomplete, Some("it is built, and has yet to be switched in".into())));
        }
        Ok(gravest)
    }

    /// The generations of the stages that read one of these, and are not among those `used`: nothing tells them of
    /// its changes. This goes by the last catalog that was adopted.
    pub fn lacked_readers(&self, changed: &[usize], used: &[ViewState]) -> Vec<u64> {
        let is_changed = |name: &String| changed.iter().any(|view| self.app.views[*view].name == name);
        let readers = self.readers.lock().unwrap_or_else(PoisonError::into_inner);
        let readers = readers
            .iter()
            .filter(|(_, reads)| reads.iter().any(is_changed))
            .map(|(generation, _)| *generation);
        readers.filter(|generation| used.iter().all(|state| state.generation != *generation)).collect()
    }

    pub async fn flag_lacked_reader(&self, generation: u64) -> Result<()> {
        self.raise(generation, Flag::Incomplete, READER_WAS_LACKED).await
    }

    /// Call this before the rows change, in case the worker dies, and with a new catalog afterwards, in case a
    /// reader has been added meanwhile.
    pub async fn flag_lacked_readers(&self, changed: &[usize], used: &[ViewState]) -> Result<()> {
        for generation in self.lacked_readers(changed, used) {
            self.flag_lacked_reader(generation).await?;
        }
        Ok(())
    }

    /// The same, by the catalog as it is now.
    pub async fn check_readers(&self, changed: &[usize], used: &[ViewState]) -> Result<()> {
        self.adopt(&self.catalog().await?);
        self.flag_lacked_readers(changed, used).await
    }
}
