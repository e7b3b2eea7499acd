//! Results on standard output, and everything else on standard error. Users' text stays text.

use std::cell::RefCell;
use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufWriter, Stdout, Write};
use std::path::Path;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use unicode_width::UnicodeWidthStr;

use crate::value::Map;
use crate::{Error, Item, Result, Text, Value};

/// A wider cell pushes the rest of its own line aside. Padding every line to it could take gigabytes.
const WIDEST_COLUMN: usize = 200;

/// Standard output. The first failure ends all writing, and is reported at the end.
pub(super) struct Out(RefCell<io::Result<BufWriter<Stdout>>>);

impl Out {
    pub fn new() -> Self {
        Self(Ok(BufWriter::new(io::stdout())).into())
    }

    fn attempt(&self, write: impl FnOnce(&mut BufWriter<Stdout>) -> io::Result<()>) {
        let mut state = self.0.borrow_mut();
        if let Some(Err(error)) = state.as_mut().ok().map(write) {
            *state = Err(error);
        }
    }

    pub fn line(&self, line: impl Display) {
        self.attempt(|out| writeln!(out, "{line}"));
    }

    /// Sends on what has been printed. Gives false once nobody reads it.
    pub fn flush(&self) -> bool {
        self.attempt(Write::flush);
        self.0.borrow().is_ok()
    }

    /// A reader that has seen enough, such as `head`, is no failure.
    pub fn finish(&self) -> Result<()> {
        self.flush();
        match &*self.0.borrow() {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
                Err(Error::unavailable(format_args!("cannot print: {error}")))
            }
            _ => Ok(()),
        }
    }

    /// Aligned columns. With none named, they are all that the rows have.
    pub fn table(&self, columns: Option<&[Text]>, rows: &[Item]) {
        self.aligned(&columns.map_or_else(|| columns_of(rows), <[Text]>::to_vec), rows, "null");
    }

    fn aligned(&self, columns: &[Text], rows: &[Item], null: &str) {
        let rows: Vec<Map<_, _>> = rows.iter().map(|row| row.iter().collect()).collect();
        let values = |name: &Text| {
            Vec::from_iter(rows.iter().map(|row| row.get(&**name).copied().unwrap_or(&Value::Null)))
        };
        let mut lines = vec![String::new(); rows.len() + 2];
        for name in columns {
            let values = values(name);
            let is_numeric = values.iter().any(|value| !value.is_null())
                && values.iter().all(|value| matches!(value, Value::Number(_) | Value::Null));
            let mut cells: Vec<_> = [escape(name)]
                .into_iter()
                .chain(values.iter().map(|value| escape(&plain(value, null))))
                .collect();
            let width = cells.iter().map(|cell| cell.width()).max().unwrap_or(0).min(WIDEST_COLUMN);
            cells.insert(1, "-".repeat(width));
            for (line, cell) in lines.iter_mut().zip(cells) {
                let padding = " ".repeat(width.saturating_sub(cell.width()));
                line.extend(if is_numeric { [&*padding, &*cell, "  "] } else { [&*cell, &*padding, "  "] });
            }
        }
        lines
            .iter()
            .take(if columns.is_empty() { 0 } else { usize::MAX })
            .for_each(|line| self.line(line.trim_end()));
    }

    /// A table of our own facts, in which what is not known takes no room.
    pub fn listing(&self, lines: impl Iterator<Item = Item>) {
        let lines: Vec<_> = lines.collect();
        let mut columns = columns_of(&lines);
        columns.retain(|name| lines.iter().any(|line| line.get(name).is_some_and(|value| !value.is_null())));
        self.aligned(&columns, &lines, "");
    }

    pub fn csv<'a>(&self, values: impl Iterator<Item = &'a Value>) {
        let fields: Vec<_> = values.map(csv_field).collect();
        // A lone empty field would be a blank line, which readers skip.
        self.line(if fields == [""] { "\"\"".into() } else { fields.join(",") });
    }
}

pub(super) fn columns_of<'a>(rows: impl IntoIterator<Item = &'a Item>) -> Vec<Text> {
    let names: indexmap::IndexSet<_> = rows.into_iter().flat_map(Item::iter).map(|(name, _)| name).collect();
    names.into_iter().map(Into::into).collect()
}

fn plain(value: &Value, null: &str) -> String {
    match value {
        Value::Null => null.into(),
        Value::String(text) => text.to_string(),
        Value::Binary(_) => value.to_string().trim_matches('"').into(),
        _ => value.to_string(),
    }
}

/// Text that a spreadsheet would run as a formula gets a `'` before it. Numbers stay as they are.
fn csv_field(value: &Value) -> String {
    let mut text = plain(value, "");
    let is_formula = text.starts_with(['\t', '\r', '\n'])
        || text.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
    if is_formula && value.as_number().is_none() {
        text.insert(0, '\'');
    }
    let needs_quotes =
        text.contains([',', ';', '"', '\t', '\r', '\n']) || (text.is_empty() && !value.is_null());
    if needs_quotes { format!("\"{}\"", text.replace('"', "\"\"")) } else { text }
}

/// Keeps text from moving the cursor, breaking a line, or reversing what follows it.
pub(super) fn escape(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        match c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            true => escaped.extend(c.escape_default()),
            false => escaped.push(c),
        }
    }
    escaped
}

/// A line on standard error.
pub(super) fn tell(label: &str, message: impl Display) {
    // There is nowhere left to report a failure to.
    let _ = writeln!(io::stderr(), "{label}: {}", escape(&message.to_string()));
}

/// A line that belongs to the message before it, such as a command to copy.
pub(super) fn tell_more(line: impl Display) {
    let _ = writeln!(io::stderr(), "  {}", escape(&line.to_string()));
}

/// Gives whether the answer is yes.
pub(super) fn ask(question: &str) -> bool {
    tell("confirm", format_args!("{question} [y/N]"));
    let mut answer = String::new();
    io::stdin().read_line(&mut answer).is_ok()
        && ["y", "yes"].iter().any(|yes| answer.trim().eq_ignore_ascii_case(yes))
}

/// A bar, or a spinner where the length is unknown. It shows only on a terminal.
pub(super) fn progress(length: Option<u64>) -> ProgressBar {
    let template = if length.is_some() {
        "{wide_bar} {percent}%  {msg}  {eta} left"
    } else {
        "{spinner} {msg}  {elapsed}"
    };
    let bar = length
        .map_or_else(ProgressBar::new_spinner, ProgressBar::new)
        .with_finish(indicatif::ProgressFinish::AndClear);
    bar.set_style(
        ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_spinner()),
    );
    if !bar.is_hidden() {
        bar.enable_steady_tick(Duration::from_millis(150));
    }
    bar
}

/// A user's file, in UTF-8 or UTF-16.
pub(super) fn load(file: &Path) -> io::Result<String> {
    io::read_to_string(crate::value::utf8(File::open(file)?)?)
}

/// A file that is there already is replaced whole or not at all, so that a full disk loses none of it.
pub(super) fn save(file: &Path, text: &str) -> Result<()> {
    let write = || {
        let Some(file) = file.canonicalize().ok().filter(|file| file.is_file()) else {
            return std::fs::write(file, text);
        };
        let mut new = tempfile::NamedTempFile::new_in(file.parent().unwrap_or(&file))?;
        new.write_all(text.as_bytes())?;
        new.as_file().set_permissions(file.metadata()?.permissions())?;
        Ok(new.persist(&file).map(drop)?)
    };
    write().map_err(|error: io::Error| Error::misuse(format_args!("cannot be written: {error}")))
}

/// As in `1,234 rows`.
pub(super) fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", indicatif::HumanCount(count), if count == 1 { "" } else { "s" })
}

pub(super) fn span(duration: Duration) -> String {
    match duration.as_secs() {
        seconds @ ..60 => format!("{seconds}s"),
        seconds @ ..3600 => format!("{}m {}s", seconds / 60, seconds % 60),
        seconds => format!("{}h {}m", seconds / 3600, seconds / 60 % 60),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn csv_keeps_formulas_as_text_and_numbers_as_numbers() {
        let fields = [
            "=1+1".into(),
            " @sum".into(),
            "-x".into(),
            Value::from(-5),
            "a,\"b\"".into(),
            "".into(),
            Value::Null,
        ];
        assert_eq!(
            fields.map(|value| csv_field(&value)),
            ["'=1+1", "' @sum", "'-x", "-5", "\"a,\"\"b\"\"\"", "\"\"", ""]
        );
    }

    #[test]
    fn control_characters_are_spelled_out() {
        assert_eq!(escape("a\x1b[2J\né\u{202e}"), "a\\u{1b}[2J\\né\\u{202e}");
    }
}
