//! `init --example` and `completions`: what a new installation starts with.

use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use clap::CommandFactory;

use super::Exit;
use super::args::Arguments;
use super::session::Session;
use crate::{Error, Item, Result};

const VIEWS: &str = include_str!("../../examples/single-table/views.sql");
const FEED: &str = include_str!("../../examples/single-table/feed.jsonl");

pub(super) fn example(session: &Session) -> Result<Exit> {
    let named = session.options.views.as_ref().filter(|path| !path.is_empty());
    let files = [(named.map_or("views.sql".into(), PathBuf::from), VIEWS), ("feed.jsonl".into(), FEED)];
    let is_other =
        |(path, text): &&(PathBuf, &str)| std::fs::read(path).is_ok_and(|found| found != text.as_bytes());
    if let Some((path, _)) = files.iter().find(is_other) {
        return Err(Error::misuse(format_args!(
            "{} exists, and nothing was written; run this in an empty folder",
            path.display()
        )));
    }
    for (path, text) in &files {
        match std::fs::File::create_new(path).and_then(|mut file| file.write_all(text.as_bytes())) {
            Err(error) if error.kind() != ErrorKind::AlreadyExists => {
                return Err(Error::misuse(format_args!("cannot write {}: {error}", path.display())));
            }
            _ => {}
        }
    }
    let [views, feed] = files.map(|(path, _)| path.display().to_string());
    let option = named.map_or(String::new(), |_| format!(" --views {views}"));
    let sentence = format!("Wrote {views} and {feed}. Next: rowfold replay {feed}{option}");
    session.say(Item::new().with("views", views).with("feed", feed), sentence);
    Ok(Exit::Done)
}

/// Under the name that the program was run by, since an app's own command line has another.
pub(super) fn completions(session: &Session, shell: clap_complete::Shell) -> Exit {
    let (program, mut script) = (std::env::args_os().next().unwrap_or_default(), Vec::new());
    let name = Path::new(&program).file_stem().and_then(|name| name.to_str()).unwrap_or("rowfold");
    clap_complete::generate(shell, &mut Arguments::command(), name, &mut script);
    session.out.line(String::from_utf8_lossy(&script).trim_end());
    Exit::Done
}
