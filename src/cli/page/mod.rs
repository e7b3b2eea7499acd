//! The page that `dev` and `ui` serve. Its requests only read.
//!
//! `site` holds what is shown, `api` answers the page's questions, `server` decides who may ask, and `assets`
//! has the page itself.

mod api;
mod assets;
mod overview;
mod server;
mod site;

pub(super) use server::Server;
pub(super) use site::{Mode, Problem, Shown, Site, Warning};

use super::Exit;
use super::session::Session;
use super::signal::until_stopped;
use crate::{App, Result};

/// `ui`.
pub(super) async fn run(session: &Session, app: App, port: u16) -> Result<Exit> {
    let engine = session.bare_engine(app).await?;
    // A store that cannot be read is told of here, and not in a browser.
    engine.registry.catalog().await?;
    let site = Site::new(
        Mode::Ui,
        session.config.store.to_string(),
        session.views_file(),
        Shown::new(engine.into()),
    );
    let server = Server::bind(site, port).await?;
    let work = async {
        server.announce(session)?;
        server.serve().await
    };
    until_stopped(work).await.map(|_| Exit::Done)
}
