//! Looking after rows that exist: reading, backfill, verify, repair, rebuild, redrive, forget and drop.
//!
//! These are methods of [`Engine`], and all are safe beside live workers. This module holds their
//! options and results.

mod audit;
mod backfill;
#[cfg(feature = "cli")]
mod export;
pub(crate) mod forget;
mod held;
pub(crate) mod positions;
mod refold;
mod retire;
pub(crate) mod rows;
mod series;
mod status;
mod watermark;

pub use audit::{Audit, Cause, Drift, Finding};
pub use backfill::{Backfill, Backfilled};
pub use held::{Held, HeldState, Redriven};
pub use series::{Fill, Stretch};
pub use status::{State, Status};

use crate::engine::registry::unknown;
use crate::{Engine, Error, Result};

/// One of the app's projections, by its index.
#[derive(Clone, Copy)]
enum Target {
    Fold(usize),
    View(usize),
}

impl Engine {
    fn target(&self, name: &str) -> Result<Target> {
        let index = self
            .app
            .names()
            .position(|known| known == name)
            .ok_or_else(|| unknown(name, self.app.names()))?;
        Ok(index.checked_sub(self.app.folds.len()).map_or(Target::Fold(index), Target::View))
    }

    /// A projection with its generation. That is `None` for a fold that has only ever run in Lambda.
    async fn registered(&self, name: &str) -> Result<(Target, Option<u64>)> {
        let (target, catalog) = (self.target(name)?, self.catalog().await?);
        self.check_definitions(&catalog)?;
        self.adopt(&catalog);
        let generation = catalog.live().find(|(known, _)| *known == name).map(|(_, entry)| entry.generation);
        if generation.is_none() && matches!(target, Target::View(_)) {
            return Err(Error::misuse(format_args!(
                "the store has no view `{name}`; `rowfold init` adds it"
            )));
        }
        if let Target::View(view) = target {
            let table = &self.router.tables[self.router.table_of(view)];
            if let Some(real) = catalog.real_names.get(&*table.name).filter(|real| table.real_name != **real)
            {
                return Err(Error::misuse(format_args!(
                    "`{name}` is fed by the table `{real}`, not `{}`; add --source {}={real}",
                    table.real_name, table.name
                )));
            }
        }
        Ok((target, generation))
    }
}

/// Refuses a name that the app does not have.
#[cfg(feature = "cli")]
pub(crate) fn check_name(app: &crate::App, name: &str) -> Result<()> {
    if app.names().any(|known| known == name) { Ok(()) } else { Err(unknown(name, app.names())) }
}

#[cfg(test)]
mod tests {
    /// Compiles only if users can spawn these on a runtime with several threads.
    #[expect(dead_code)]
    fn every_call_can_be_sent(engine: &crate::Engine, stream: &crate::StreamId) -> impl Send {
        async move {
            let _ = engine.backfill("", &super::Backfill::default()).await;
            let _ = engine.rebuild("", None).await;
            let _ = engine.verify("", std::time::Duration::ZERO).await;
            let _ = engine.state_at("", stream, 1).await;
            let _ = engine.redrive(None).await;
            let _ = engine.discard_event("", stream, None).await;
            let _ = engine.discard_record("").await;
            let _ = engine.drop_projection("").await;
            let _ = engine.forget(stream).await;
            if let Ok(lanes) = engine.lanes() {
                let _ = (
                    lanes.follow().await,
                    lanes.append(&[]).await,
                    lanes.forget(stream).await,
                    lanes.status().await,
                );
            }
            let _ = (engine.series("", &Default::default()).await, engine.top("", &[], 1).await);
            let _ = engine.advance_watermark("", Default::default()).await;
            let _ = engine.status().await;
            let _ = engine.rows("").await;
        }
    }
}
