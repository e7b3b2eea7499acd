//! Feeds in files: plain or gzipped, in any of the encodings that people save them in.

use std::fs::File;
use std::io::{self, Cursor, Read};
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use flate2::read::MultiGzDecoder;

use super::frames::{Frame, Frames};
use super::{Decoder, Piece};
use crate::{Error, Result};

/// The files that these paths name, with folders expanded in name order. `-` is standard input.
pub(crate) fn expand(paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for path in paths {
        let before = files.len();
        collect(path, 0, &mut files)
            .map_err(|error| Error::input(format_args!("{}: {error}", path.display())))?;
        if files.len() == before {
            return Err(Error::input(format_args!("{}: the folder holds no files", path.display())));
        }
    }
    Ok(files)
}

pub(crate) fn collect(path: &Path, depth: usize, files: &mut Vec<PathBuf>) -> io::Result<()> {
    if path == Path::new("-") || !path.metadata()?.is_dir() {
        files.push(path.into());
        return Ok(());
    }
    if depth > 32 {
        return Err(io::Error::other("folders nest too deeply; is there a loop of links?"));
    }
    let mut entries = path.read_dir()?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    entries.retain(|entry| !entry.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b".")));
    entries.sort();
    entries.iter().try_for_each(|entry| collect(entry, depth + 1, files))
}

pub(crate) fn open(path: &Path) -> Result<Box<dyn Read>> {
    if path == Path::new("-") {
        return Ok(Box::new(io::stdin()));
    }
    Ok(Box::new(File::open(path).map_err(Error::input)?))
}

/// Gzip is told by its first bytes, since standard input has no name.
pub(super) fn text<'a>(mut bytes: impl Read + 'a) -> io::Result<impl Read + 'a> {
    let mut start = Vec::new();
    bytes.by_ref().take(2).read_to_end(&mut start)?;
    let (is_gzip, whole) = (start == b"\x1f\x8b", Cursor::new(start).chain(bytes));
    let plain: Box<dyn Read + 'a> =
        if is_gzip { Box::new(MultiGzDecoder::new(whole)) } else { Box::new(whole) };
    crate::value::utf8(plain)
}

/// Hands over each piece with its line and rough size, until `take` breaks. An error names the line and the
/// cause, and comes after every piece before it has been handed over.
pub(crate) fn read(
    bytes: impl Read,
    decoder: &Decoder,
    mut take: impl FnMut(Piece, u64, usize) -> ControlFlow<()>,
) -> Result<()> {
    let mut frames =
        Frames::new(text(bytes).map_err(|error| Error::input(format_args!("cannot be read: {error}")))?);
    let mut pieces = Vec::new();
    loop {
        let (line, length) = match next(&mut frames, decoder, &mut pieces) {
            Ok(Some((line, length))) => (line, length / pieces.len().max(1)),
            Ok(None) => return Ok(()),
            Err(error) => return Err(error.context(format_args!("line {}", frames.line))),
        };
        if pieces.drain(..).try_for_each(|piece| take(piece, line, length)).is_break() {
            return Ok(());
        }
    }
}

/// Decodes the next value and gives its line and length. After an error, `frames.line` is the line at fault.
fn next(
    frames: &mut Frames<impl Read>,
    decoder: &Decoder,
    pieces: &mut Vec<Piece>,
) -> Result<Option<(u64, usize)>> {
    if let Some(line) = frames.likely_line()?
        && str::from_utf8(line).is_ok_and(|json| decoder.decode(json, pieces).is_ok())
    {
        let length = line.len();
        frames.skip_line(length);
        return Ok(Some((frames.line, length)));
    }
    let Some(Frame { json, is_listed }) = frames.value()? else { return Ok(None) };
    let (length, result) = match str::from_utf8(json) {
        Err(error) => (
            error.valid_up_to(),
            Err(Error::input("the text is not UTF-8 or UTF-16, or the file is not JSON")),
        ),
        Ok(text) => {
            match if is_listed { decoder.decode_listed(text, pieces) } else { decoder.decode(text, pieces) } {
                Ok(()) => (text.len(), Ok(())),
                Err(error) => (start_of_bad_line(text), Err(error)),
            }
        }
    };
    let line = frames.line;
    frames.skip(length);
    result.map(|()| Some((line, length)))
}

/// In a pretty-printed value, the line with the syntax error. A value that merely never ends is
/// blamed where it starts.
fn start_of_bad_line(json: &str) -> usize {
    let error = serde_json::from_str::<serde::de::IgnoredAny>(json).err().filter(|error| !error.is_eof());
    let is_pretty = json.lines().next().is_some_and(|first| first.trim().len() == 1);
    let lines_before = error.filter(|_| is_pretty).map_or(0, |error| error.line().saturating_sub(1));
    json.split_inclusive('\n').take(lines_before).map(str::len).sum()
}
