//! Reading a stretch of a bucketed view.

use super::fill::{Bucket, Fill, Filler, MOST_FILLED};
use super::rows::{Order, RowReader, declared};
use crate::plan::Series;
use crate::records::format;
use crate::store::{Range, Space};
use crate::time::{self, Timestamp};
use crate::value::RowKey;
use crate::{Error, Item, Result, Value};

/// Which buckets to read with [`Engine::series`](crate::Engine::series).
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Stretch {
    key: Option<Vec<Value>>,
    from: Option<Timestamp>,
    to: Option<Timestamp>,
    fill: Fill,
}

impl Stretch {
    /// Only the group whose other key columns have these values. That takes one Query, and not a listing.
    pub fn key(mut self, values: impl IntoIterator<Item = impl Into<Value>>) -> Self {
        self.key = Some(values.into_iter().map(Into::into).collect());
        self
    }

    /// From the bucket that holds this time.
    pub fn from(mut self, time: Timestamp) -> Self {
        self.from = Some(time);
        self
    }

    /// The buckets that start before this time.
    pub fn to(mut self, time: Timestamp) -> Self {
        self.to = Some(time);
        self
    }

    /// The default is to omit empty buckets.
    pub fn fill(mut self, fill: Fill) -> Self {
        self.fill = fill;
        self
    }

    /// The rows of one group that lie within it, each with its bucket's start.
    fn buckets(&self, series: &Series, rows: &[Item]) -> Vec<Bucket> {
        let timed =
            rows.iter().filter_map(|row| Some((time::parse(row.text(&series.time)?).ok()?, row.clone())));
        timed
            .filter(|(at, _)| self.from.is_none_or(|from| from <= *at) && self.to.is_none_or(|to| *at < to))
            .collect()
    }
}

impl RowReader<'_> {
    pub async fn series(self, name: &str, stretch: &Stretch) -> Result<Vec<Item>> {
        let definition = self.registry.definition(name).await?;
        let Some((series, columns)) = definition.series.as_ref().zip(definition.column_names()) else {
            let cure = "its GROUP BY needs time_bucket or date_trunc, and all of it selected";
            return Err(Error::misuse(format_args!("`{name}` has no buckets: {cure}")));
        };
        let stretch = Stretch {
            from: stretch.from.map(|time| series.buckets.start(time)).transpose()?,
            key: stretch.key.clone().or(series.keys.is_empty().then(Vec::new)),
            ..*stretch
        };
        let rows = match &stretch.key {
            Some(key) => self.read_group(name, series, key, &stretch).await?,
            None => self.list(name, usize::MAX, Order::ByKey).await?.collect::<Result<_>>()?,
        };
        let key_of = |row: &Item| -> Vec<_> {
            series.keys.iter().map(|name| row.get(name).cloned().unwrap_or_default()).collect()
        };
        let mut groups: Vec<_> =
            rows.chunk_by(|a, b| key_of(a) == key_of(b)).map(|rows| (key_of(&rows[0]), rows)).collect();
        // A group that was asked for by its key is filled even if it has no rows.
        groups.extend(stretch.key.clone().filter(|_| rows.is_empty()).map(|key| (key, &[][..])));
        let mut all = Vec::new();
        for (key, rows) in groups {
            let stored = stretch.buckets(series, rows);
            let filler = Filler { series, columns: &columns, key: &key, fill: stretch.fill, stored: &stored };
            let filled = filler.rows(stretch.from, stretch.to, MOST_FILLED.saturating_sub(all.len()))?;
            all.extend(filled.into_iter().map(|row| declared(row, Some(&columns))));
        }
        Ok(all)
    }

    async fn read_group(
        self,
        name: &str,
        series: &Series,
        key: &[Value],
        stretch: &Stretch,
    ) -> Result<Vec<Item>> {
        if key.len() != series.keys.len() {
            return Err(Error::misuse(format_args!(
                "a group of `{name}` is named by: {}",
                series.keys.join(", ")
            )));
        }
        let row_at = |time: &str| RowKey::new(name, &[key, &[time.into()]].concat(), Some(series.partition));
        let bound = |time: Option<Timestamp>, unbounded: &str| {
            time.map_or(Ok(unbounded.into()), |time| series.buckets.key(time))
        };
        // A bucket's key starts with a digit, so it lies between `0` and `:`. It ends in `Z`, so without that
        // it sorts just before itself.
        let start = row_at(bound(stretch.from, "0")?.trim_end_matches('Z'))?;
        let end = row_at(&bound(stretch.to, ":")?)?.sk;
        let range = Range { after: Some(start.sk), ..Range::new(Space::Rows, start.pk) };
        let (mut pages, mut rows) = (self.records.range(range).up_to(end.clone()), Vec::new());
        while let Some(page) = pages.next().await? {
            for (address, row) in page {
                format::refuse_newer(&address, &row)?;
                if address.sk <= end && !row.columns.is_empty() {
                    rows.push(row.columns.clone());
                }
            }
        }
        Ok(rows)
    }
}
