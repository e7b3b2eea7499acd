//! The answers to the page's requests, as JSON in which numbers have all their digits.

use axum::extract::Query;
use axum::http::Uri;
use serde_json::json;

use super::overview::overview;
use super::site::{Shown, Site};
use crate::cli::held::state_name;
use crate::cli::output::columns_of;
use crate::cli::why::behind_item;
use crate::inspect::{explain, select, why_row};
use crate::read::Selection;
use crate::records::Cursor;
use crate::value::RowKey;
use crate::{Error, Item, Result, Value};

const ROWS_IN_A_PAGE: usize = 50;
/// How many pages of the store are read for one request, while they hold no rows of the view.
const MOST_READS: usize = 5;
const MOST_POINTS: usize = 2000;
const MOST_INPUTS: usize = 500;

struct Question<'a> {
    site: &'a Site,
    shown: &'a Shown,
    parameters: Vec<(String, String)>,
}

pub(super) async fn answer(site: &Site, name: &str, uri: &Uri) -> Result<String> {
    let Query(parameters) = Query::try_from_uri(uri).map_err(Error::input)?;
    let question = Question { site, shown: &site.shown(), parameters };
    Ok(match name {
        "overview" => overview(site, question.shown).await?.to_string(),
        "rows" => question.rows().await?.to_string(),
        "series" => question.series().await?.to_string(),
        "why" => question.why().await?.to_string(),
        "held" => question.held().await?.to_string(),
        "explain" => question.explain().await?.to_string(),
        _ => return Err(Error::input("there is no such request")),
    })
}

fn list(values: impl IntoIterator<Item = impl Into<Value>>) -> Value {
    Value::List(values.into_iter().map(Into::into).collect())
}

impl Question<'_> {
    fn all(&self, name: &str) -> Vec<String> {
        self.parameters.iter().filter(|(known, _)| known == name).map(|(_, value)| value.clone()).collect()
    }

    fn one(&self, name: &str) -> Result<String> {
        self.all(name).pop().ok_or_else(|| Error::input(format_args!("the request lacks `{name}`")))
    }

    async fn selection(&self, view: &str) -> Result<Selection> {
        let (engine, key) = (&self.shown.engine, self.all("key"));
        let shape = self.site.running(self.shown).await?.find(view).map(|stage| stage.outline.shape());
        select(engine.reader(), (view, shape.as_ref()), &key).await
    }

    /// A page of a listing may hold more rows than are shown. So a place is the store's cursor, and how many of
    /// the rows that it leads to have been shown.
    async fn rows(&self) -> Result<Item> {
        let view = self.one("view")?;
        let mut pages = self.shown.engine.reader().pages(&view, self.selection(&view).await?).await?;
        let after = self
            .all("after")
            .pop()
            .map(|after| serde_json::from_str(&after))
            .transpose()
            .map_err(Error::input)?;
        let (mut place, mut rows): ((Cursor, usize), _) = (after.unwrap_or_default(), Vec::new());
        for _ in 0..MOST_READS {
            pages.restart_at(place.0.clone());
            let Some(page) = pages.next(10 * ROWS_IN_A_PAGE).await? else { break };
            let (length, room) = (page.len(), ROWS_IN_A_PAGE - rows.len());
            rows.extend(page.into_iter().skip(place.1).take(room));
            if length > place.1.saturating_add(room) {
                place.1 += room;
                break;
            }
            place = (pages.cursor.clone(), 0);
        }
        let columns = pages.columns.unwrap_or_else(|| columns_of(rows.iter().map(|(_, row)| row)));
        let row = |(key, values): (RowKey, Item)| {
            Item::new().with("id", json!([key.pk, key.sk]).to_string()).with("values", values)
        };
        let next = (place.0 != Cursor::End).then(|| json!(place).to_string());
        Ok(Item::new()
            .with("columns", list(columns))
            .with("rows", list(rows.into_iter().map(row)))
            .with("next", next))
    }

    async fn series(&self) -> Result<Item> {
        let (engine, view) = (&self.shown.engine, self.one("view")?);
        let series = engine.registry.definition(&view).await?.series;
        let series = series.ok_or_else(|| Error::input(format_args!("`{view}` has no buckets")))?;
        let selection = match self.selection(&view).await? {
            Selection::Top(values) if !values.is_empty() => Selection::of_prefix(values, series.partition),
            _ if series.keys.is_empty() => Selection::of_prefix(Vec::new(), 0),
            other => other,
        };
        let (mut pages, mut rows) = (engine.reader().pages(&view, selection).await?, Vec::new());
        // If there are too many buckets, the newest matter most.
        pages.is_descending = true;
        for _ in 0..2 * MOST_READS {
            let Some(page) = pages.next(MOST_POINTS).await?.filter(|_| rows.len() <= MOST_POINTS) else {
                break;
            };
            rows.extend(page.into_iter().map(|(_, row)| row));
        }
        let is_whole = pages.cursor == Cursor::End && rows.len() <= MOST_POINTS;
        let item = Item::new().with("time", &series.time).with("keys", list(&series.keys));
        Ok(item.with("rows", list(rows.into_iter().take(MOST_POINTS))).with("is_whole", is_whole))
    }

    async fn why(&self) -> Result<Item> {
        let (pk, sk) = serde_json::from_str(&self.one("id")?).map_err(Error::input)?;
        let running = self.site.running(self.shown).await?;
        Ok(behind_item(&why_row(&running, &self.one("view")?, RowKey { pk, sk }, MOST_INPUTS).await?, "view"))
    }

    async fn held(&self) -> Result<serde_json::Value> {
        let (mut inputs, mut count) = (Vec::new(), 0);
        let take = |held: crate::history::Held| {
            count += 1;
            let state = state_name(held.state);
            let input = || json!({ "state": state, "projection": held.projection, "key": held.key, "error": held.reason });
            inputs.extend((count <= MOST_INPUTS).then(input));
        };
        self.shown.engine.each_held(take).await?;
        Ok(json!({ "count": count, "inputs": inputs }))
    }

    async fn explain(&self) -> Result<serde_json::Value> {
        let (view, running) = (self.one("view")?, self.site.running(self.shown).await?);
        let mut explanation = json!(explain(&running.stage(&view)?.outline));
        explanation["measured"] = json!(self.shown.prices.get(&view).map(|price| {
            let million = price.per_million();
            json!({
                "read_units_per_million": million.read, "write_units_per_million": million.write,
                "dollars_per_million": crate::cli::price::dollars(million),
            })
        }));
        Ok(explanation)
    }
}
