//! A bucketed view as bars, one line to a bucket.

use super::output::{Out, escape};
use crate::plan::Series;
use crate::{Error, Item, Result, Value};

const WIDTH: f64 = 48.0;
const EIGHTHS: [&str; 8] = ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"];

/// Bars start at zero, so those of negative values point left. All groups share one scale.
fn bar(value: f64, low: f64, high: f64) -> String {
    let cells = |span: f64| if high > low { span / (high - low) * WIDTH } else { 0.0 };
    let (axis, length) = (cells(-low).round() as usize, cells(value.abs()));
    if value < 0.0 {
        let length = (length.round() as usize).min(axis);
        return " ".repeat(axis - length) + &"█".repeat(length);
    }
    let eighths = (length * 8.0).round() as usize;
    " ".repeat(axis) + &"█".repeat(eighths / 8) + EIGHTHS[eighths % 8]
}

/// With no column named, it draws the first that has numbers.
pub(super) fn draw(out: &Out, series: &Series, rows: &[Item], column: Option<&str>) -> Result<()> {
    let Some(first) = rows.first() else { return Ok(()) };
    let number = |row: &Item, name: &str| row.get(name)?.as_number().map(crate::Number::to_f64);
    let mut names =
        first.iter().map(|(name, _)| name).filter(|name| series.keys.iter().all(|key| key != name));
    let name = names.find(|name| {
        column.is_none_or(|column| column == *name) && rows.iter().any(|row| number(row, name).is_some())
    });
    let name = name.ok_or_else(|| Error::misuse("--chart needs a column that has numbers"))?;
    let (low, high) = rows
        .iter()
        .filter_map(|row| number(row, name))
        .fold((0.0, 0.0), |(low, high), value| (value.min(low), value.max(high)));
    let label = |row: &Item| {
        number(row, name).map_or("null".into(), |value| ((value * 100.0).round() / 100.0).to_string())
    };
    let width = rows.iter().map(|row| label(row).len()).max().unwrap_or(0);
    let title = |row: &Item| {
        series
            .keys
            .iter()
            .map(|key| format!(", {key} = {}", row.get(key).unwrap_or(&Value::Null)))
            .collect::<String>()
    };
    for (index, group) in rows.chunk_by(|a, b| title(a) == title(b)).enumerate() {
        out.line(format_args!(
            "{}{}",
            if index > 0 { "\n" } else { "" },
            escape(&format!("{name}{}", title(&group[0])))
        ));
        for row in group {
            let (time, bar) = (
                row.text(&series.time).unwrap_or_default(),
                number(row, name).map(|value| bar(value, low, high)),
            );
            out.line(format!("{time}  {:>width$}  {}", label(row), bar.unwrap_or_default()).trim_end());
        }
    }
    Ok(())
}
