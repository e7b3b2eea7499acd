//! A stage's function from an item to its contribution.

use std::borrow::Cow;
use std::sync::Arc;

use smallvec::SmallVec;

use super::eval::{Scope, passes};
use super::expr::RECORD_TIME;
use super::logical::WindowSpec;
use super::scalar::Refusal;
use super::stage::{Rows, Stage};
use crate::operator::{Contribution, Mapped, Mapper, Window};
use crate::value::{codec, digest};
use crate::{Item, Result, Value};

type KeyParts<'a> = SmallVec<[Cow<'a, Value>; 4]>;

impl Mapper for Arc<Stage> {
    fn map(&self, keys: &Item, item: &Item, out: &mut Vec<u8>) -> Result<Mapped> {
        Ok(self.contribute(keys, item, out).unwrap_or_else(Mapped::Rejected))
    }
}

impl Stage {
    fn contribute(&self, keys: &Item, item: &Item, out: &mut Vec<u8>) -> Result<Mapped, Refusal> {
        let scope = Scope::Item(item);
        if !passes(self.filter.as_ref(), scope).map_err(|reason| format!("WHERE: {reason}"))? {
            return Ok(Mapped::Nothing);
        }
        let mut key = KeyParts::new();
        for part in &self.key {
            let value = part.eval(scope).and_then(check_key_part);
            key.push(value.map_err(|reason| format!("the row's key: {reason}"))?);
        }
        match &self.rows {
            Rows::Items => {
                key.extend(self.item_key(keys, item).map(Cow::Borrowed));
                return self.put_whole_row(&key, item, out).map(Mapped::WholeRow);
            }
            Rows::Groups { .. } => self.put_key_and_times(&key, scope, out)?,
            Rows::Windows(window) => {
                self.put_key_and_times(&key, scope, out)?;
                self.put_window_input(window, key, self.item_key(keys, item).cloned().collect(), scope, out)?;
            }
        }
        self.aggregates.iter().try_for_each(|aggregate| aggregate.put_input(scope, out))?;
        Ok(Mapped::Contribution)
    }

    fn put_whole_row(&self, key: &KeyParts<'_>, item: &Item, out: &mut Vec<u8>) -> Result<Item, Refusal> {
        let mut row = if self.projection.has_all_attributes { item.clone() } else { Item::new() };
        row.remove(RECORD_TIME);
        self.project(Scope::Item(item), &mut row)?;
        row.check_storable().map_err(|error| error.to_string())?;
        Contribution::put_key(out, key, Some(self.options.partition_parts));
        out.extend_from_slice(&digest(&row));
        Ok(row)
    }

    /// [`Timing`](super::timing::Timing) reads the times back.
    fn put_key_and_times(
        &self,
        key: &KeyParts<'_>,
        scope: Scope<'_>,
        out: &mut Vec<u8>,
    ) -> Result<(), Refusal> {
        Contribution::put_key(out, key, Some(self.options.partition_parts));
        if let Some(times) = &self.options.event_time {
            codec::put_value(out, &*times.time.eval(scope)?);
            codec::put_value(out, &*times.anchor.eval(scope)?);
        }
        Ok(())
    }

    fn put_window_input(
        &self,
        window: &WindowSpec,
        partition: KeyParts<'_>,
        item_key: Vec<Value>,
        scope: Scope<'_>,
        out: &mut Vec<u8>,
    ) -> Result<(), Refusal> {
        let time = window.time.eval(scope).map_err(|reason| format!("the window's time: {reason}"))?;
        let partition: Vec<_> = partition.into_iter().map(Cow::into_owned).collect();
        Window::start_payload(&partition, &time, &item_key, out);
        for part in &window.carried {
            let value = part.eval(scope)?;
            value.check_storable(1).map_err(|error| error.to_string())?;
            codec::put_value(out, &value);
        }
        Ok(())
    }

    /// The item's key attributes, less any that the row's key has already. A record does not say which of
    /// them is the partition key, so they go in the order of the SELECT list, and then by name.
    fn item_key<'a>(&self, keys: &'a Item, item: &Item) -> impl Iterator<Item = &'a Value> + use<'a> {
        let place_in_select =
            |name: &str| self.projection.columns.iter().position(|(_, expr)| expr.is_attribute(name));
        let mut attributes = keys.sorted();
        // A prepared item may have another value under that name, which two items could then share.
        attributes.retain(|(name, value)| {
            !self.key.iter().any(|part| part.is_attribute(name)) || item.get(name) != Some(value)
        });
        attributes.sort_by_key(|(name, _)| place_in_select(name).unwrap_or(usize::MAX));
        attributes.into_iter().map(|(_, value)| value)
    }
}

fn check_key_part(part: Cow<'_, Value>) -> Result<Cow<'_, Value>, Refusal> {
    match &*part {
        Value::List(_) | Value::Map(_) | Value::Set(_) => {
            Err(format!("{} cannot be part of a key", part.type_name()))
        }
        value => value.check_storable(0).map(|()| part).map_err(|error| error.to_string()),
    }
}
