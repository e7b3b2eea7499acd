//! The shapes of string keys.

use std::fmt::Write;

use super::StreamId;
use crate::Text;

/// The shape of a string key, such as `EVENT#{version:10}`.
#[derive(Clone, Debug)]
pub(super) struct Template {
    pub text: Text,
    /// Each hole with the literal before it.
    holes: Vec<(Text, Hole)>,
    tail: Text,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Hole {
    Kind,
    Id,
    /// Padded with zeros to this width.
    Version(usize),
    Unknown,
}

/// What the holes held.
#[derive(Default)]
pub(super) struct Filled<'a> {
    pub kind: Option<&'a str>,
    pub id: Option<&'a str>,
    pub version: Option<u64>,
}

impl Template {
    pub fn new(text: &str) -> Self {
        let (mut holes, mut rest) = (Vec::new(), text);
        while let Some((literal, after)) = rest.split_once('{')
            && let Some((name, after)) = after.split_once('}')
        {
            let hole = match (name, name.strip_prefix("version:").and_then(|width| width.parse().ok())) {
                ("kind", _) => Hole::Kind,
                ("id", _) => Hole::Id,
                (_, Some(width @ 1..=40)) => Hole::Version(width),
                _ => Hole::Unknown,
            };
            holes.push((literal.into(), hole));
            rest = after;
        }
        Self { text: text.into(), holes, tail: rest.into() }
    }

    pub fn has(&self, test: impl Fn(Hole) -> bool) -> bool {
        self.holes.iter().any(|(_, hole)| test(*hole))
    }

    /// Whether two holes meet, so that nobody can tell where the first ends.
    pub fn is_ambiguous(&self) -> bool {
        self.holes.iter().skip(1).any(|(literal, _)| literal.is_empty())
    }

    /// A version too large for its width is written as the largest that fits.
    pub fn fill(&self, stream: &StreamId, version: u64) -> Text {
        let mut text = Text::default();
        for (literal, hole) in &self.holes {
            text.push_str(literal);
            match *hole {
                Hole::Kind => text.push_str(stream.kind()),
                Hole::Id => text.push_str(stream.id()),
                Hole::Version(width) => {
                    let largest = 10u64.checked_pow(width as u32).map_or(u64::MAX, |power| power - 1);
                    let _ = write!(text, "{:0width$}", version.min(largest));
                }
                Hole::Unknown => {}
            }
        }
        text + &self.tail
    }

    /// The text that every key of this kind starts with.
    #[cfg(any(feature = "cli", feature = "lambda"))]
    pub fn prefix(&self, kind: &str) -> Text {
        let mut text = Text::default();
        for (literal, hole) in &self.holes {
            text.push_str(literal);
            if *hole != Hole::Kind {
                return text;
            }
            text.push_str(kind);
        }
        text + &self.tail
    }

    pub fn read<'a>(&self, text: &'a str) -> Option<Filled<'a>> {
        let mut filled = Filled::default();
        let mut rest = text.strip_suffix(&*self.tail)?;
        for (index, (literal, hole)) in self.holes.iter().enumerate() {
            rest = rest.strip_prefix(&**literal)?;
            let end = match self.holes.get(index + 1) {
                None => rest.len(),
                // An id may hold the separator. A kind or a version cannot.
                Some((next, _)) if *hole == Hole::Id => rest.rfind(&**next)?,
                Some((next, _)) => rest.find(&**next)?,
            };
            let (part, after) = rest.split_at(end);
            match hole {
                Hole::Kind => filled.kind = Some(part),
                Hole::Id => filled.id = Some(part),
                _ if part.bytes().all(|byte| byte.is_ascii_digit()) => {
                    filled.version = Some(part.parse().ok()?)
                }
                _ => return None,
            }
            rest = after;
        }
        rest.is_empty().then_some(filled)
    }
}
