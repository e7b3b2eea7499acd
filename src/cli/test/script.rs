//! Reads a test file. Each step is a line of words, and some steps take the JSON objects that follow.

use std::ops::Range;

use serde_json::value::RawValue;

use crate::feed::sample;
use crate::time::{self, Timestamp};
use crate::value::typed_json::cause;
use crate::{ChangeKind, Error, Item, Result, Text, Value};

const STEPS: &str =
    "a line starts with test, key, put, delete, expire, now, rejected or expect, or with # for a comment";

#[derive(Default)]
pub(super) struct Script {
    /// The steps before the first case. Each case starts with them.
    pub setup: Vec<Step>,
    pub cases: Vec<Case>,
}

pub(super) struct Case {
    pub name: String,
    pub line: usize,
    pub steps: Vec<Step>,
    /// The byte at which its last step ends.
    pub end: usize,
}

pub(super) struct Step {
    pub line: usize,
    pub action: Action,
}

pub(super) enum Action {
    Key {
        table: Text,
        names: Vec<Text>,
    },
    /// Each item with its line.
    Change {
        kind: ChangeKind,
        table: Text,
        items: Vec<(usize, Item)>,
    },
    Now(Timestamp),
    /// This view has rejected one more thing so far, for a reason that holds this text.
    Rejected {
        view: Text,
        reason: String,
    },
    /// `place` is the bytes from the end of the view's name to the end of the rows, and `comments` are those among them.
    Expect {
        view: Text,
        rows: Vec<Item>,
        place: Range<usize>,
        comments: Vec<String>,
    },
}

struct Parser<'a> {
    text: &'a str,
    at: usize,
    line: usize,
    /// Those that have been skipped, each with the byte at which it starts.
    comments: Vec<(usize, &'a str)>,
}

pub(super) fn parse(text: &str) -> Result<Script> {
    let mut parser = Parser { text, at: 0, line: 1, comments: Vec::new() };
    parser.script().map_err(|error| error.context(format_args!("line {}", parser.line)))
}

impl<'a> Parser<'a> {
    fn script(&mut self) -> Result<Script> {
        let mut script = Script::default();
        while self.skip_blanks() {
            let (line, word) = (self.line, self.word().to_lowercase());
            if word == "test" {
                let name = self.rest_of_line().into();
                script.cases.push(Case { name, line, steps: Vec::new(), end: self.at });
                continue;
            }
            let step = Step { line, action: self.action(&word)? };
            match script.cases.last_mut() {
                Some(case) => {
                    case.steps.push(step);
                    case.end = self.at;
                }
                None if matches!(step.action, Action::Expect { .. }) => {
                    self.line = line;
                    return Err(Error::input(
                        "`expect` belongs to a case; start one with `test` and its name",
                    ));
                }
                None => script.setup.push(step),
            }
        }
        Ok(script)
    }

    fn action(&mut self, word: &str) -> Result<Action> {
        let kind = match word {
            "put" => ChangeKind::Modify,
            "delete" => ChangeKind::Remove,
            "expire" => ChangeKind::Expire,
            "now" => return Ok(Action::Now(time::parse_loosely(self.rest_of_line(), None)?)),
            "rejected" => {
                return Ok(Action::Rejected {
                    view: self.name(word, "view")?,
                    reason: self.rest_of_line().into(),
                });
            }
            "key" => {
                let table = self.name(word, "table")?;
                let names = self.rest_of_line().split([' ', '\t', ',']).filter(|name| !name.is_empty());
                let names = Vec::from_iter(names.map(|name| Text::from(name.trim_matches('"'))));
                return match names.len() {
                    1 | 2 => Ok(Action::Key { table, names }),
                    _ => Err(Error::input("`key` takes a table, and then one or two attributes")),
                };
            }
            "expect" => {
                let (view, start) = (self.name(word, "view")?, self.at);
                let rows =
                    self.objects(|json| Ok(Value::from_json(json)?.into_item().unwrap_or_default()))?;
                let rows = rows.into_iter().map(|(_, row)| row).collect();
                let place = start..self.at;
                let comments =
                    std::mem::take(&mut self.comments).into_iter().filter(|(at, _)| place.contains(at));
                let comments = comments.map(|(_, comment)| comment.into()).collect();
                return Ok(Action::Expect { view, rows, place, comments });
            }
            _ => return Err(Error::input(STEPS)),
        };
        let (table, items) = (self.name(word, "table")?, self.objects(sample::item)?);
        if items.is_empty() {
            return Err(Error::input(format_args!("`{word}` needs an item, as a JSON object")));
        }
        Ok(Action::Change { kind, table, items })
    }

    fn rest(&self) -> &'a str {
        &self.text[self.at..]
    }

    fn take(&mut self, length: usize) -> &'a str {
        let taken = &self.rest()[..length];
        self.line += taken.matches('\n').count();
        self.at += length;
        taken
    }

    fn take_until(&mut self, is_end: impl Fn(char) -> bool) -> &'a str {
        self.take(self.rest().find(is_end).unwrap_or(self.rest().len()))
    }

    /// Skips comments too, and the commas that come along when objects are copied from a list. Gives false at the end.
    fn skip_blanks(&mut self) -> bool {
        loop {
            self.take_until(|c| !c.is_whitespace() && c != ',');
            if !["#", "--", "//"].iter().any(|mark| self.rest().starts_with(mark)) {
                return !self.rest().is_empty();
            }
            let comment = (self.at, self.rest_of_line());
            self.comments.push(comment);
        }
    }

    fn rest_of_line(&mut self) -> &'a str {
        self.take_until(|c| c == '\n' || c == '\r').trim()
    }

    fn word(&mut self) -> &'a str {
        self.take_until(|c| !c.is_whitespace() || c == '\n' || c == '\r');
        self.take_until(|c| c.is_whitespace() || c == '{')
    }

    fn name(&mut self, step: &str, of: &str) -> Result<Text> {
        let name = Some(self.word().trim_matches('"')).filter(|name| !name.is_empty());
        name.map(Text::from).ok_or_else(|| Error::input(format_args!("`{step}` needs the name of a {of}")))
    }

    /// Stops just after the last of them.
    fn objects(&mut self, read: fn(&str) -> Result<Item>) -> Result<Vec<(usize, Item)>> {
        let mut all = Vec::new();
        loop {
            let end = (self.at, self.line);
            if !self.skip_blanks() || !self.rest().starts_with('{') {
                (self.at, self.line) = end;
                return Ok(all);
            }
            let json = serde::Deserialize::deserialize(&mut serde_json::Deserializer::from_str(self.rest()));
            let json: &RawValue =
                json.map_err(|error| Error::input(format_args!("not valid JSON: {}", cause(&error))))?;
            all.push((self.line, read(json.get())?));
            self.take(json.get().len());
        }
    }
}
