//! What the readers of both languages share: names, string literals, and the roles of a key's parts.

use std::collections::HashSet;

use serde_json::Value as Json;

use crate::plan::{Field, FieldType, Shape};
use crate::time::zone_named;

/// A string literal that means the same in TypeScript and in Python. Only letters and digits stay beyond
/// ASCII, so nothing in it can end a line or change the direction of the text.
pub(super) fn quoted(text: &str, escape: fn(u32) -> String) -> String {
    let spell = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        ' '..='~' => c.into(),
        _ if c.is_alphanumeric() => c.into(),
        ..='\u{ffff}' => format!("\\u{:04x}", c as u32),
        _ => escape(c as u32),
    };
    format!("\"{}\"", String::from_iter(text.chars().map(spell)))
}

pub(super) fn is_identifier(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

/// What the names of each view's types start with: `CustomerTotals` for `customer_totals`.
pub(super) fn type_stems(views: &[Shape]) -> Vec<String> {
    let capitalized = |word: &str| {
        let mut letters = word.chars();
        String::from_iter(letters.next().map(|first| first.to_ascii_uppercase()).into_iter().chain(letters))
    };
    let mut taken = HashSet::new();
    let stem = |view: &Shape| {
        let words = String::from_iter(view.name.split(|c: char| !c.is_ascii_alphanumeric()).map(capitalized));
        let plain = if is_identifier(&words) { words } else { format!("View{words}") };
        // No other stem has a `_`.
        let numbered = (2..).map(|number| format!("{plain}_{number}"));
        std::iter::once(plain.clone())
            .chain(numbered)
            .find(|stem| taken.insert(stem.clone()))
            .unwrap_or_default()
    };
    views.iter().map(stem).collect()
}

/// The parts that every query must give, and the others. A part with several values may fill `pk` alone.
pub(super) fn split_key(view: &Shape) -> (&[Field], &[Field]) {
    let several = view.key.iter().position(|part| part.ty == FieldType::Several);
    view.key.split_at(view.partition.min(several.map_or(view.key.len(), |index| index + 1)))
}

/// What the runtimes call the type of a key's part.
pub(super) fn kind(part: &Field) -> &'static str {
    match part.ty {
        FieldType::String => "string",
        FieldType::Number => "number",
        FieldType::Integer => "integer",
        FieldType::Boolean => "boolean",
        FieldType::Binary => "binary",
        FieldType::Time => "time",
        FieldType::Microseconds => "microseconds",
        FieldType::Several => "several",
        FieldType::List | FieldType::Map | FieldType::Any => "any",
    }
}

/// A part's buckets, as the runtimes take them.
pub(super) enum Cut {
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

impl Cut {
    pub fn of(part: &Field) -> Option<Self> {
        let buckets = serde_json::to_value(part.buckets.as_ref()?).ok()?;
        if let Some(fixed) = buckets.get("Fixed") {
            return Some(Self::Fixed { width: fixed["width"].as_i64()?, origin: fixed["origin"].as_i64()? });
        }
        let text = |name: &str| buckets.get("Calendar")?.get(name).and_then(Json::as_str);
        // SQL takes a zone's name in any case, and Python does not.
        let zone = zone_named(text("zone")?).ok();
        let zone = zone.as_ref().and_then(|zone| zone.iana_name()).or(text("zone"))?;
        Some(Self::Calendar { unit: text("unit")?.into(), zone: zone.into() })
    }
}
