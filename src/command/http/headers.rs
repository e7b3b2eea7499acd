//! The headers that a command takes. One that cannot be read is refused, never ignored.

use axum::http::{HeaderMap, StatusCode};

use super::problem::Problem;

const LONGEST: usize = 512;

/// A header's value, without the quotes that it may have.
pub(super) fn single<'a>(headers: &'a HeaderMap, name: &str) -> Result<Option<&'a str>, Problem> {
    let mut values = headers.get_all(name).iter();
    let Some(value) = values.next() else { return Ok(None) };
    let text = value.to_str().ok().filter(|_| values.next().is_none()).map(str::trim);
    let text =
        text.map(|text| text.strip_prefix('"').and_then(|text| text.strip_suffix('"')).unwrap_or(text));
    let unfit = || Problem::bad_request(format_args!("give {name} once, as 1 to {LONGEST} ASCII characters"));
    text.filter(|text| (1..=LONGEST).contains(&text.len())).map(Some).ok_or_else(unfit)
}

pub(super) fn pinned_version(headers: &HeaderMap) -> Result<Option<u64>, Problem> {
    match (single(headers, "If-Match")?, single(headers, "If-None-Match")?) {
        (None, None) => Ok(None),
        (None, Some("*")) => Ok(Some(0)),
        (Some(version), None) => version
            .parse()
            .map(Some)
            .map_err(|_| Problem::bad_request("If-Match takes one ETag, such as \"3\"")),
        _ => Err(Problem::bad_request("a command takes If-Match, or `If-None-Match: *` for a new stream")),
    }
}

/// A browser sends other types across origins without asking.
pub(super) fn require_json(headers: &HeaderMap) -> Result<(), Problem> {
    let media_type = single(headers, "Content-Type")?.and_then(|text| text.split(';').next());
    match media_type.is_some_and(|name| name.trim().eq_ignore_ascii_case("application/json")) {
        true => Ok(()),
        false => {
            Err(Problem::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "send `Content-Type: application/json`"))
        }
    }
}
