//! `init --example`, `init --starter` and `completions`: what a new installation starts with.

use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use clap::CommandFactory;

use super::Exit;
use super::args::Arguments;
use super::session::Session;
use crate::{Error, Item, Result};

/// The files that a project starts with. The first is the views file.
pub(super) struct Template {
    /// Each file's name in JSON, its name in the folder, and its text.
    files: &'static [(&'static str, &'static str, &'static str)],
    next: &'static str,
}

pub(super) const EXAMPLE: Template = Template {
    files: &[
        ("views", "views.sql", include_str!("../../examples/single-table/views.sql")),
        ("feed", "feed.jsonl", include_str!("../../examples/single-table/feed.jsonl")),
    ],
    next: "rowfold replay feed.jsonl",
};

pub(super) const STARTER: Template = Template {
    files: &[
        ("views", "views.sql", include_str!("../../examples/starter/views.sql")),
        ("items", "items.jsonl", include_str!("../../examples/starter/items.jsonl")),
        ("test", "views.test", include_str!("../../examples/starter/views.test")),
    ],
    next: "rowfold dev items.jsonl",
};

pub(super) fn write(session: &Session, template: &Template) -> Result<Exit> {
    let mut files = Vec::from_iter(template.files.iter().map(|(_, name, text)| (PathBuf::from(name), *text)));
    files[0].0 = session.views_file();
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
    let mut names = Vec::from_iter(files.iter().map(|(path, _)| path.display().to_string()));
    let result =
        template.files.iter().zip(&names).map(|((label, ..), name)| (*label, name)).collect::<Item>();
    let is_named = session.options.views.as_ref().is_some_and(|path| !path.is_empty());
    let option = if is_named { format!(" --views {}", names[0]) } else { String::new() };
    let last = names.pop().unwrap_or_default();
    session
        .say(result, format_args!("Wrote {} and {last}. Next: {}{option}", names.join(", "), template.next));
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
