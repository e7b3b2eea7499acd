//! Reading a stretch of a bucketed view, with its empty buckets filled.

use crate::projection::Series;
use crate::store::{Range, Space};
use crate::time::{self, Timestamp};
use crate::value::RowKey;
use crate::{Engine, Error, Item, Number, Result, Value};

const MOST_FILLED: usize = 1_000_000;

/// Which buckets to read with [`Engine::series`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Stretch {
    key: Option<Vec<Value>>,
    from: Option<Timestamp>,
    to: Option<Timestamp>,
    fill: Fill,
}

/// What stands in for a bucket that has no items. Its counts are always 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fill {
    /// No row.
    #[default]
    Omit,
    /// NULL.
    Null,
    /// 0.
    Zero,
    /// The last value before it in the stretch.
    Last,
    /// The line between the values on its two sides.
    Linear,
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
}

type Timed = (Timestamp, Item);

impl Engine {
    /// A bucketed view's rows in a stretch of time, group by group. The app need not have the view.
    pub async fn series(&self, name: &str, stretch: &Stretch) -> Result<Vec<Item>> {
        let definition = self.definition(name).await?;
        let unfit = || {
            Error::misuse(format_args!(
                "`{name}` has no buckets: its GROUP BY needs time_bucket or date_trunc, and all of it selected"
            ))
        };
        let (series, columns) =
            definition.series.as_ref().zip(definition.columns.as_ref()).ok_or_else(unfit)?;
        let from = stretch.from.map(|time| series.buckets.start(time)).transpose()?;
        let key = stretch.key.clone().or(series.keys.is_empty().then(Vec::new));
        let rows = match &key {
            Some(key) if key.len() != series.keys.len() => {
                return Err(Error::misuse(format_args!(
                    "a group of `{name}` is named by: {}",
                    series.keys.join(", ")
                )));
            }
            Some(key) => self.read_group(name, series, key, from, stretch.to).await?,
            None => self.read_rows(name, usize::MAX, false).await?.collect::<Result<_>>()?,
        };
        let key_of = |row: &Item| {
            series.keys.iter().map(|name| row.get(name).cloned().unwrap_or_default()).collect::<Vec<_>>()
        };
        let mut groups: Vec<_> =
            rows.chunk_by(|a, b| key_of(a) == key_of(b)).map(|rows| (key_of(&rows[0]), rows)).collect();
        groups.extend(key.filter(|_| rows.is_empty()).map(|key| (key, &[][..])));

        let (mut all, columns): (Vec<Item>, Vec<_>) = (Vec::new(), columns.iter().map(Into::into).collect());
        for (key, rows) in groups {
            let timed =
                rows.iter().filter_map(|row| Some((time::parse(row.text(&series.time)?).ok()?, row.clone())));
            let timed: Vec<_> = timed
                .filter(|(at, _)| from.is_none_or(|from| from <= *at) && stretch.to.is_none_or(|to| *at < to))
                .collect();
            let filler = Filler { series, columns: &columns, key: &key, fill: stretch.fill, timed: &timed };
            all.extend(
                filler
                    .rows(from, stretch.to, MOST_FILLED.saturating_sub(all.len()))?
                    .into_iter()
                    .map(|row| super::rows::declared(row, Some(&columns))),
            );
        }
        Ok(all)
    }

    async fn read_group(
        &self,
        name: &str,
        series: &Series,
        key: &[Value],
        from: Option<Timestamp>,
        to: Option<Timestamp>,
    ) -> Result<Vec<Item>> {
        let at = |time: String| RowKey::new(name, &[key, &[time.into()]].concat(), Some(series.partition));
        // Every bucket's key ends in `Z`, so without it a key sorts just before its own bucket.
        let start =
            at(from.map_or(Ok("0".into()), |from| series.buckets.key(from))?.trim_end_matches('Z').into())?;
        let end = at(to.map_or(Ok(":".into()), |to| series.buckets.key(to))?)?.sk;
        let (mut range, mut rows) =
            (Range { after: Some(start.sk), ..Range::new(Space::Rows, start.pk) }, Vec::new());
        while range.after.as_ref().is_some_and(|after| *after < end)
            && let Some(page) = Some(self.next_in(&mut range).await?).filter(|page| !page.is_empty())
        {
            page.iter().try_for_each(|(address, row)| crate::engine::format::refuse_newer(address, row))?;
            rows.extend(
                page.iter()
                    .filter(|(address, row)| address.sk <= end && !row.columns.is_empty())
                    .map(|(_, row)| row.columns.clone()),
            );
        }
        Ok(rows)
    }
}

/// Fills the gaps of one group.
struct Filler<'a> {
    series: &'a Series,
    columns: &'a [crate::Text],
    key: &'a [Value],
    fill: Fill,
    timed: &'a [Timed],
}

impl Filler<'_> {
    fn rows(&self, from: Option<Timestamp>, to: Option<Timestamp>, most: usize) -> Result<Vec<Item>> {
        let first = from.or(self.timed.first().map(|(at, _)| *at)).filter(|_| self.fill != Fill::Omit);
        let Some(mut at) = first else { return Ok(self.timed.iter().map(|(_, row)| row.clone()).collect()) };
        let (mut rows, mut next) = (Vec::new(), 0);
        while to.map_or(next < self.timed.len(), |to| at < to) {
            if rows.len() >= most {
                return Err(Error::misuse(format_args!(
                    "that would fill more than {MOST_FILLED} buckets; narrow the stretch"
                )));
            }
            let stored = self.timed.get(next).filter(|(start, _)| *start <= at);
            rows.push(stored.map_or_else(|| self.stand_in(at, next), |(_, row)| Ok(row.clone()))?);
            next += usize::from(stored.is_some());
            at = self.series.buckets.after(at)?;
        }
        Ok(rows)
    }

    /// `next` is the first stored bucket after this one.
    fn stand_in(&self, at: Timestamp, next: usize) -> Result<Item> {
        let value = |name: &str| {
            let known = |(at, row): &'_ Timed| {
                row.get(name).filter(|value| !value.is_null()).map(|value| (time::micros(*at), value.clone()))
            };
            let before = || self.timed[..next].iter().rev().find_map(known);
            match self.fill {
                _ if self.series.counts.iter().any(|count| count == name) => Some(0.into()),
                Fill::Zero => Some(0.into()),
                Fill::Last => before().map(|(_, value)| value),
                Fill::Linear => {
                    let ((start, low), (end, high)) = (before()?, self.timed[next..].iter().find_map(known)?);
                    let rise =
                        &(high.as_number()? - low.as_number()?) * &Number::from(time::micros(at) - start);
                    Some((low.as_number()? + &rise.checked_div(&(end - start).into())?).into())
                }
                Fill::Omit | Fill::Null => None,
            }
        };
        let row: Item = self.columns.iter().map(|name| (name.clone(), value(name))).collect();
        let row = self
            .series
            .keys
            .iter()
            .zip(self.key)
            .fold(row, |row, (name, value)| row.with(name, value.clone()));
        Ok(row.with(&self.series.time, self.series.buckets.key(at)?))
    }
}
