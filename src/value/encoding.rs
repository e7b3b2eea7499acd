use std::io::{self, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;

/// Text as people save it, read as UTF-8: with or without a byte order mark, or in UTF-16.
/// Bytes that are not UTF-8 pass through unchanged, for the parser to refuse.
pub(crate) fn utf8<R: Read>(mut reader: R) -> io::Result<impl Read> {
    let mut start = Vec::new();
    reader.by_ref().take(2).read_to_end(&mut start)?;
    // JSON and SQL both start with ASCII, so a zero byte gives away UTF-16 that has no mark.
    let mark: &[u8] = match start[..] {
        [1..=0x7f, 0] => b"\xff\xfe",
        [0, 1..=0x7f] => b"\xfe\xff",
        _ => b"",
    };
    let marked = mark.chain(io::Cursor::new(start)).chain(reader);
    Ok(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(marked))
}
