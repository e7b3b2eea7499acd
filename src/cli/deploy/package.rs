//! `package`: the function's zip, and all that a stack must know of the app.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;

use super::code::Code;
use super::problem::{Problems, Result};
use crate::cli::args::{Options, Package};
use crate::cli::check::{self, Checked};
use crate::cli::session::{Session, Tables};
use crate::{App, mapping};

pub(super) async fn run(session: &Session, app: App, package: Package) -> Result<()> {
    // The store may not exist yet, and a synth or a plan may have no credentials.
    let options = Options { store: Some("memory:".into()), ..session.options.clone() };
    let (offline, Package { out, key, include, function, terraform }) = (Session::new(options)?, package);
    let mut code = Code::for_app(&app, &session.options, &function, "x86_64")?;
    include.iter().try_for_each(|path| code.include(path))?;
    let Checked { engine, .. } = check::check(&offline, app, Tables::Unread).await?;

    let mut keys = BTreeMap::<_, Vec<_>>::new();
    key.into_iter().for_each(|(table, attribute)| keys.entry(table).or_default().push(attribute));
    let tables = mapping::feeds_with_keys(&offline.config, &engine, &keys);
    if let Some(unread) = keys.keys().find(|name| tables.iter().all(|table| table.name != **name)) {
        let read = Vec::from_iter(tables.iter().map(|table| &*table.name)).join("`, `");
        return Err(Problems::new(format_args!("no view reads a table `{unread}`; they read `{read}`")));
    }

    let (digest, app) = (code.digest(), &engine.app);
    let zip = std::path::absolute(out.join(format!("{digest}.zip"))).map_err(Problems::new)?;
    if !zip.exists() {
        code.save(&zip)
            .map_err(|error| Problems::new(format_args!("cannot write {}: {error}", zip.display())))?;
    }
    let result = json!({
        "zip": zip.to_string_lossy(),
        "digest": digest,
        "architecture": code.architecture,
        "projections": Vec::from_iter(app.names()),
        "tables": tables,
        "publish": BTreeSet::from_iter(app.views.iter().filter_map(|view| view.publish.as_deref())),
        "runs_jobs": app.has_jobs(),
        "leaves_pending_work": engine.router.may_leave_pending_work(),
    });
    session.out.line(if terraform { json!({ "json": result.to_string() }) } else { result });
    Ok(session.out.finish()?)
}
