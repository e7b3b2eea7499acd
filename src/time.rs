//! Times as items hold them, and the buckets that they fall in. SQL's time functions are these.
//!
//! Times are kept to the microsecond, between the years 0 and 9999. No I/O: zones are built in.

use jiff::civil::Date;
use jiff::fmt::temporal::Pieces;
use jiff::tz::{TimeZone, TimeZoneDatabase};
use jiff::{RoundMode, Span, SpanRelativeTo, ToSpan, ZonedDateTime, ZonedDateTimeRound};
#[doc(no_inline)]
pub use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use crate::{Error, Number, Result};

/// The start of the year 0, before which RFC 3339 has no spelling.
const EARLIEST: i64 = -62_167_219_200_000_000;
const NO_TIME: &str = "a time is RFC 3339 with an offset, or a date as YYYY-MM-DD";
const NO_OFFSET: &str =
    "the time has no offset; add one, or in SQL name its zone, as in t AT TIME ZONE 'UTC'";

/// Reads RFC 3339 with any offset, or an ISO date as its midnight in UTC.
pub fn parse(text: &str) -> Result<Timestamp> {
    let midnight = || {
        text.parse::<Date>()
            .ok()
            .filter(|_| text.len() == 10)?
            .to_zoned_datetime(TimeZone::UTC)
            .ok()
            .map(|day| day.timestamp())
    };
    let time = text
        .parse()
        .ok()
        .or_else(midnight)
        .ok_or_else(|| Error::input(if lacks_an_offset(text) { NO_OFFSET } else { NO_TIME }))?;
    at(micros(time))
}

/// Also reads a month, and a time with no offset. Those and a date are in the zone of the buckets, or else in UTC.
pub(crate) fn parse_loosely(text: &str, buckets: Option<&Buckets>) -> Result<Timestamp> {
    let zone = match buckets {
        Some(Buckets(Cut::Calendar { zone, .. })) => zone_named(zone)?,
        _ => TimeZone::UTC,
    };
    let whole = if text.len() == "2026-01".len() { format!("{text}-01") } else { text.into() };
    match whole.parse::<jiff::civil::DateTime>().ok().filter(|_| lacks_an_offset(&whole)) {
        Some(local) => at(micros(local.to_zoned_datetime(zone).map_err(out_of_range)?.timestamp())),
        None => parse(text),
    }
}

/// Whether this is a date, perhaps with a time of day, that does not say where.
pub(crate) fn lacks_an_offset(text: &str) -> bool {
    Pieces::parse(text).is_ok_and(|pieces| pieces.offset().is_none())
}

/// Reads a count since 1970 of `seconds`, `milliseconds`, `microseconds` or `nanoseconds`.
pub fn from_epoch(count: &Number, unit: &str) -> Result<Timestamp> {
    at(epoch_micros(count, unit)?)
}

pub(crate) fn epoch_micros(count: &Number, unit: &str) -> Result<i64> {
    let scale = match unit.to_ascii_lowercase().as_str() {
        "s" | "second" | "seconds" => "1e6",
        "ms" | "millisecond" | "milliseconds" => "1e3",
        "us" | "microsecond" | "microseconds" => "1",
        "ns" | "nanosecond" | "nanoseconds" => "1e-3",
        _ => {
            return Err(Error::misuse(
                "the unit is 'seconds', 'milliseconds', 'microseconds' or 'nanoseconds'",
            ));
        }
    };
    Ok((count * &scale.parse::<Number>()?)
        .round(0, bigdecimal::RoundingMode::Floor)
        .to_i64()
        .unwrap_or(i64::MAX))
}

pub(crate) fn micros(time: Timestamp) -> i64 {
    time.as_nanosecond().div_euclid(1000) as i64
}

pub(crate) fn at(micros: i64) -> Result<Timestamp> {
    Timestamp::from_microsecond(micros)
        .ok()
        .filter(|_| micros >= EARLIEST)
        .ok_or_else(|| Error::input("the time is not between the years 0 and 9999"))
}

/// A fixed length in microseconds, from text such as `1 day 30 minutes`. A day is 24 hours.
pub(crate) fn interval(text: &str) -> Result<i64> {
    let length = text
        .trim()
        .to_ascii_lowercase()
        .parse::<Span>()
        .and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()));
    let length = length
        .ok()
        .and_then(|length| i64::try_from(length.as_micros()).ok())
        .filter(|micros| (0..=-EARLIEST).contains(micros));
    length.ok_or_else(|| {
        Error::misuse(
            "an interval is like '30 minutes', in weeks or less; for months and years use date_trunc",
        )
    })
}

/// A way to cut time into half-open stretches.
///
/// ```
/// use rowfold::time::{self, Buckets};
///
/// let days = Buckets::calendar("day", "America/New_York")?;
/// assert_eq!(days.key(time::parse("2026-03-09T03:00:00Z")?)?, "2026-03-08T05:00:00Z");
/// # Ok::<(), rowfold::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Buckets(pub(crate) Cut);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Cut {
    /// In microseconds.
    Fixed {
        width: i64,
        origin: i64,
    },
    Calendar {
        unit: String,
        zone: String,
    },
}

const UNITS: [(&str, i64); 8] = [
    ("second", 1),
    ("minute", 60),
    ("hour", 3600),
    ("day", 25 * 3600),
    ("week", 169 * 3600),
    ("month", 745 * 3600),
    ("quarter", 2209 * 3600),
    ("year", 8785 * 3600),
];

pub(crate) fn zone_named(name: &str) -> Result<TimeZone> {
    static ZONES: std::sync::LazyLock<TimeZoneDatabase> = std::sync::LazyLock::new(TimeZoneDatabase::bundled);
    ZONES
        .get(name)
        .map_err(|_| Error::misuse(format_args!("`{name}` is no time zone; use a name such as Europe/Paris")))
}

pub(crate) fn out_of_range(_: jiff::Error) -> Error {
    Error::input("the time is not between the years 0 and 9999")
}

impl Buckets {
    /// Buckets of one width, of which one starts at `origin`.
    pub fn fixed(width: SignedDuration, origin: Timestamp) -> Result<Self> {
        let width = i64::try_from(width.as_micros()).ok().filter(|width| (1..=-EARLIEST).contains(width));
        Ok(Self(Cut::Fixed {
            width: width.ok_or_else(|| Error::misuse("a bucket is at least a microsecond wide"))?,
            origin: micros(origin),
        }))
    }

    /// Each `second`, `minute`, `hour`, `day`, `week` from Monday, `month`, `quarter` or `year` of a zone.
    pub fn calendar(unit: &str, zone: &str) -> Result<Self> {
        let unit =
            UNITS.iter().find(|(name, _)| name.eq_ignore_ascii_case(unit.trim_end_matches(['s', 'S'])));
        let (unit, _) = unit.ok_or_else(|| {
            Error::misuse("the unit is second, minute, hour, day, week, month, quarter or year")
        })?;
        zone_named(zone).map(|_| Self(Cut::Calendar { unit: (*unit).into(), zone: zone.into() }))
    }

    /// The start of a time's bucket.
    pub fn start(&self, time: Timestamp) -> Result<Timestamp> {
        let (unit, local) = match &self.0 {
            Cut::Fixed { width, origin } => {
                return at(micros(time) - (micros(time) - origin).rem_euclid(*width));
            }
            Cut::Calendar { unit, zone } => (unit, time.to_zoned_datetime(zone_named(zone)?)),
        };
        let cut = |unit| local.round(ZonedDateTimeRound::new().smallest(unit).mode(RoundMode::Trunc));
        let midnight =
            |day: Date| day.to_zoned_datetime(local.time_zone().clone()).and_then(|day| day.start_of_day());
        let (date, first) = (local.date(), local.date().first_of_month());
        let start: Result<ZonedDateTime, _> = match &**unit {
            "second" => cut(jiff::Unit::Second),
            "minute" => cut(jiff::Unit::Minute),
            "hour" => cut(jiff::Unit::Hour),
            "day" => midnight(date),
            "week" => date.checked_sub(date.weekday().to_monday_zero_offset().days()).and_then(midnight),
            "month" => midnight(first),
            "quarter" => first.checked_sub(((date.month() - 1) % 3).months()).and_then(midnight),
            _ => midnight(date.first_of_year()),
        };
        at(micros(start.map_err(out_of_range)?.timestamp()))
    }

    /// The start of a time's bucket as RFC 3339 in UTC, in a form that sorts as text.
    pub fn key(&self, time: Timestamp) -> Result<String> {
        let digits = match self.0 {
            Cut::Fixed { width, origin } if width % 1000 != 0 || origin % 1000 != 0 => 6,
            Cut::Fixed { width, origin } if width % 1_000_000 != 0 || origin % 1_000_000 != 0 => 3,
            _ => 0,
        };
        self.start(time).map(|start| format!("{start:.digits$}"))
    }

    /// The most microseconds that a bucket can have.
    pub(crate) fn widest(&self) -> i64 {
        match &self.0 {
            Cut::Fixed { width, .. } => *width,
            Cut::Calendar { unit, .. } => {
                UNITS.iter().find(|(name, _)| name == unit).map_or(0, |(_, seconds)| seconds * 1_000_000)
            }
        }
    }

    /// The start of the bucket after the one that starts here.
    pub(crate) fn after(&self, start: Timestamp) -> Result<Timestamp> {
        // Clocks that are set back can make even an hour longer than it should be.
        let later =
            (1..=3).map(|widths| self.start(at(micros(start).saturating_add(widths * self.widest()))?));
        later
            .into_iter()
            .find(|next| next.as_ref().map_or(true, |next| *next > start))
            .unwrap_or_else(|| at(i64::MAX))
    }
}
