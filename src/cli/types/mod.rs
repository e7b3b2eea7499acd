//! `types`: a typed reader for the views, in one file of TypeScript or Python.

mod names;
mod python;
mod typescript;

use std::path::Path;

use super::Exit;
use super::args::{Language, Types};
use super::output::{load, save, tell};
use super::session::Session;
use crate::plan::FieldType;
use crate::{App, Error, Item, Result};

pub(super) fn run(session: &Session, app: App, Types { lang, out, check }: Types) -> Result<Exit> {
    let shapes = Vec::from_iter(session.sql_views(app)?.iter().map(|view| view.shape()));
    let code = match lang {
        Language::Typescript => typescript::render(&shapes),
        Language::Python => python::render(&shapes),
    };
    if let Some(file) = check {
        let (is_current, shown) = (is_current(&file, &code)?, file.display().to_string());
        let verdict = if is_current {
            "is up to date"
        } else {
            "is stale; write it again with --out in place of --check"
        };
        session.say(
            Item::new().with("file", &shown).with("is_current", is_current),
            format_args!("{shown} {verdict}"),
        );
        return Ok(Exit::failed_if(!is_current));
    }
    for shape in shapes.iter().filter(|shape| shape.key.iter().any(|part| part.ty == FieldType::Several)) {
        let cure = "to name and type those, give its tables a PRIMARY KEY with CREATE TABLE";
        tell("note", format_args!("the key of `{}` has a list of values in it; {cure}", shape.name));
    }
    match out {
        Some(file) => {
            save(&file, &code).map_err(|error| error.context(file.display()))?;
            let shown = file.display().to_string();
            session.say(Item::new().with("file", &shown), format_args!("Wrote {shown}"));
        }
        None if session.options.json => {
            session.out.line(serde_json::json!({ "views": shapes, "code": code }))
        }
        None => session.out.line(code.trim_end()),
    }
    Ok(Exit::Done)
}

/// Git and shells may change a file's line endings and its encoding. A file that is not there is stale.
fn is_current(file: &Path, code: &str) -> Result<bool> {
    match load(file) {
        Ok(text) => Ok(text.trim_end().lines().eq(code.trim_end().lines())),
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(false),
        Err(error) => Err(Error::input(format_args!("{}: {error}", file.display()))),
    }
}
