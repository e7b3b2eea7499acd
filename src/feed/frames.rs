//! Cuts a stream of JSON into values, in constant memory.
//!
//! The input may be JSON Lines, pretty-printed or concatenated. A top-level array and a `Records`
//! list are entered, so that a file of any size is read one record at a time.

use std::io::Read;

use crate::{Error, Result};

/// The largest single value: a failure message with a whole escaped event in it.
const MAX_FRAME: usize = 16 << 20;
const READ: usize = 256 << 10;
const LOG_TEXT: &str = "this is a CloudWatch log in text form, not a feed; keep only the JSON of each line, as with grep -o '{.*'";

pub(super) struct Frames<R> {
    reader: R,
    buffer: Vec<u8>,
    start: usize,
    at_end: bool,
    within: Within,
    /// The line on which the unread text starts.
    pub line: u64,
    /// Whether a `Records` list is entered. An item may have an attribute of that name.
    pub enters_records: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Within {
    Nothing,
    Array,
    Records,
}

enum Scanned {
    /// The value is this long.
    Value(usize),
    /// The members of a `Records` list start here.
    Records(usize),
    Unfinished,
}

pub(super) struct Frame<'a> {
    pub json: &'a [u8],
    pub is_listed: bool,
}

impl<R: Read> Frames<R> {
    pub fn new(reader: R) -> Self {
        Self {
            reader,
            buffer: Vec::new(),
            start: 0,
            at_end: false,
            within: Within::Nothing,
            line: 1,
            enters_records: true,
        }
    }

    /// The rest of the line, if it looks like one whole object. Trying to decode it is quicker than
    /// finding the object's end first. Follow with [`skip_line`](Self::skip_line) if it was.
    pub fn likely_line(&mut self) -> Result<Option<&[u8]>> {
        if self.within != Within::Nothing || self.peek()? != Some(b'{') {
            return Ok(None);
        }
        let rest = &self.buffer[self.start..self.buffer.len().min(self.start + READ)];
        Ok(memchr::memchr(b'\n', rest)
            .map(|end| &rest[..end])
            .filter(|line| line.trim_ascii_end().ends_with(b"}")))
    }

    pub fn skip_line(&mut self, length: usize) {
        self.start += length;
    }

    /// The next value, left unread so that `line` is where it starts. Follow with [`skip`](Self::skip).
    pub fn value(&mut self) -> Result<Option<Frame<'_>>> {
        let length = loop {
            match (self.peek()?, self.within) {
                (None, Within::Nothing) => return Ok(None),
                (None, _) => return Err(Error::input("the file ends inside a list of records")),
                (Some(b','), _) => self.skip(1),

                (Some(b'['), Within::Nothing) => self.enter(1, Within::Array),
                (Some(b']'), Within::Array) => self.enter(1, Within::Nothing),
                (Some(b']'), Within::Records) => match self.scan(2)? {
                    Scanned::Value(rest) => self.enter(rest, Within::Nothing),
                    _ => return Err(Error::input("the object around the list of records never ends")),
                },
                (Some(b'0'..=b'Z'), Within::Nothing) if self.is_at_a_log_line()? => {
                    return Err(Error::input(LOG_TEXT));
                }
                _ => match self.scan(0)? {
                    Scanned::Value(length) => break length,
                    Scanned::Records(head) => self.enter(head, Within::Records),
                    // The parser has the better message.
                    Scanned::Unfinished => break self.buffer.len() - self.start,
                },
            }
        };
        Ok(Some(Frame {
            json: &self.buffer[self.start..self.start + length],
            is_listed: self.within != Within::Nothing,
        }))
    }

    pub fn skip(&mut self, length: usize) {
        self.line += memchr::memchr_iter(b'\n', &self.buffer[self.start..self.start + length]).count() as u64;
        self.start += length;
    }

    /// Lambda's text log has lines about each request, and a time before whatever the function prints.
    fn is_at_a_log_line(&mut self) -> Result<bool> {
        const START: &[u8] = b"START RequestId";
        while self.buffer.len() - self.start < START.len() && self.fill()? {}
        let rest = &self.buffer[self.start..];
        Ok(matches!(rest, [b'1' | b'2', _, _, _, b'-', _, _, b'-', _, _, b'T' | b' ', ..])
            || [START, b"INIT_START"].iter().any(|start| rest.starts_with(start)))
    }

    fn enter(&mut self, length: usize, within: Within) {
        self.skip(length);
        self.within = within;
    }

    /// The next byte that is not white space. Joined files leave byte order marks between values.
    fn peek(&mut self) -> Result<Option<u8>> {
        loop {
            match self.buffer[self.start..] {
                [b' ' | b'\t' | b'\r' | b'\n', ..] => self.skip(1),
                [0xef, 0xbb, 0xbf, ..] => self.skip(3),
                [] | [0xef] | [0xef, 0xbb] if !self.at_end => drop(self.fill()?),
                ref rest => return Ok(rest.first().copied()),
            }
        }
    }

    fn fill(&mut self) -> Result<bool> {
        if self.at_end {
            return Ok(false);
        }
        self.buffer.drain(..self.start);
        self.start = 0;
        let kept = self.buffer.len();
        self.buffer.resize(kept + READ, 0);
        let read = loop {
            match self.reader.read(&mut self.buffer[kept..]) {
                Err(error) if error.kind() == std::io::ErrorKind::Interrupted => {}
                result => break result,
            }
        };
        self.buffer.truncate(kept + *read.as_ref().unwrap_or(&0));
        self.at_end = read.map_err(|error| Error::input(format_args!("cannot be read: {error}")))? == 0;
        Ok(!self.at_end)
    }

    /// Finds where the brackets close, starting this deep in them.
    fn scan(&mut self, mut depth: usize) -> Result<Scanned> {
        let may_enter = self.enters_records && depth == 0 && self.within == Within::Nothing;
        let (mut at, mut string_start, mut after_records) = (0, None, false);
        loop {
            let rest = &self.buffer[self.start..];
            while let Some(&byte) = rest.get(at) {
                at += 1;
                match (string_start, byte) {
                    (Some(_), b'\\') => at += 1,
                    // No string holds a line break, so the value is broken: stop before it takes the file
                    // along.
                    (Some(_), b'\n') => return Ok(Scanned::Value(at)),
                    (Some(start), b'"') => {
                        after_records = &rest[start..at] == b"\"Records\"";
                        string_start = None;
                    }
                    (Some(_), _) => {}
                    (None, b'"') => string_start = Some(at - 1),
                    (None, b'[') if may_enter && after_records && depth == 1 => {
                        return Ok(Scanned::Records(at));
                    }
                    (None, b'{' | b'[') => depth += 1,
                    (None, b'}' | b']') if depth == 1 => return Ok(Scanned::Value(at)),
                    (None, b'}' | b']' | b',' | b'\n') if depth == 0 => {
                        return Ok(Scanned::Value((at - 1).max(1)));
                    }
                    (None, b'}' | b']') => depth -= 1,
                    (None, _) => {}
                }
            }
            if at > MAX_FRAME {
                return Err(Error::input(format_args!(
                    "one JSON value is larger than the limit of {} MB",
                    MAX_FRAME >> 20
                )));
            }
            if !self.fill()? {
                return Ok(Scanned::Unfinished);
            }
        }
    }
}
