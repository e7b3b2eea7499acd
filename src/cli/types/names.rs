//! What the readers of both languages share: names, string literals, and the roles of a key's parts.

use std::collections::HashSet;

use crate::plan::{Field, FieldType, Shape, Top};
use crate::time::{Buckets, Cut, zone_named};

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
pub(super) fn cut_of(part: &Field) -> Option<Cut> {
    let Buckets(mut cut) = part.buckets.clone()?;
    // SQL takes a zone's name in any case, and Python does not.
    if let Cut::Calendar { zone, .. } = &mut cut
        && let Some(name) = zone_named(zone).ok().and_then(|found| found.iana_name().map(String::from))
    {
        *zone = name;
    }
    Some(cut)
}

pub(super) fn class_name(view: &Shape) -> &'static str {
    match view.top {
        None => "View",
        Some(Top::Overall) => "RankedView",
        Some(Top::WithinPartition) => "PartitionRankedView",
    }
}

/// The type argument that only a view with a ranking in each partition has.
pub(super) fn partition_argument(view: &Shape, stem: &str) -> String {
    if view.top == Some(Top::WithinPartition) { format!(", {stem}Partition") } else { String::new() }
}
