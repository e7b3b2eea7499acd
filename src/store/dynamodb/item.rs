//! Records as DynamoDB items, and conditions as expressions.

use std::collections::HashMap;
use std::sync::Arc;

use aws_sdk_dynamodb::types::AttributeValue;

use crate::aws::{Attributes, from_attributes, to_attribute};
use crate::projection::is_reserved;
use crate::store::{Address, Expect, Record, Space, Token};
use crate::{Error, Item, Result, RowLayout, Text, Value};

const META: &str = "_rowfold_";
/// Before a column whose own name is taken, such as a selected `pk`.
const ESCAPED: &str = "_rowfold_column_";
const TOKEN: &str = "_rowfold_token";
pub(super) const OWNER: &str = "_rowfold_of";
/// The owner of an item in the user's table that is no row. No projection can have this name.
const STRANGER: &str = "another program";

pub(super) fn text(text: &str) -> AttributeValue {
    AttributeValue::S(text.into())
}

fn token(token: Token) -> AttributeValue {
    AttributeValue::S(format!("{:016x}", token.0))
}

/// How one table's items hold records.
#[derive(Clone, Copy)]
pub(super) struct Form<'a> {
    pub space: Space,
    /// For a table of the user's, which has other items too. Those must never be listed, changed or deleted.
    pub layout: Option<&'a RowLayout>,
}

/// A condition expression with its names and values.
#[derive(Default)]
pub(super) struct Condition {
    pub expression: Option<String>,
    pub names: Option<HashMap<String, String>>,
    pub values: Option<Attributes>,
}

impl<'a> Form<'a> {
    pub fn key_names(self) -> (&'a str, &'a str) {
        self.layout.map_or(("pk", "sk"), |layout| (&layout.partition_key, &layout.sort_key))
    }

    pub fn key(self, address: &Address) -> Attributes {
        let (partition, sort) = self.key_names();
        let is_number = self.layout.is_some_and(|layout| layout.has_number_sort_key);
        let sk = if is_number { AttributeValue::N(address.sk.to_string()) } else { text(&address.sk) };
        [(partition.into(), text(&address.pk)), (sort.into(), sk)].into()
    }

    /// The fields of a row's bookkeeping that have attributes of the user's choice.
    fn renamed(self) -> impl Iterator<Item = (&'static str, &'a str)> {
        let both = self
            .layout
            .into_iter()
            .flat_map(|layout| [("version", &layout.checkpoint), ("writes", &layout.revision)]);
        both.filter_map(|(field, attribute)| Some((field, attribute.as_deref()?)))
    }

    pub fn encode(self, address: &Address, record: &Record) -> Attributes {
        let mut item = HashMap::with_capacity(4 + record.columns.len() + record.meta.len());
        item.extend(self.key(address));
        item.extend([(TOKEN.into(), token(record.token)), (OWNER.into(), text(&record.owner))]);
        for (name, value) in record.columns.iter() {
            let is_taken = is_reserved(name)
                || self.layout.is_some_and(|layout| layout.attributes().any(|own| own == name));
            item.insert(if is_taken { [ESCAPED, name].concat() } else { name.into() }, to_attribute(value));
        }
        for (name, value) in record.meta.iter() {
            let renamed = self.renamed().find(|(field, _)| *field == name);
            item.insert(
                renamed.map_or_else(|| [META, name].concat(), |(_, own)| own.into()),
                to_attribute(value),
            );
        }
        item
    }

    pub fn decode(self, item: Attributes) -> Result<(Address, Arc<Record>)> {
        let ((partition, sort), mut record) = (self.key_names(), Record::default());
        let (mut pk, mut sk, mut columns, mut meta) = (None, None, Vec::new(), Vec::new());
        for (name, value) in from_attributes(item)? {
            match (&*name, value) {
                (name, Value::String(text)) if name == partition => pk = Some(text),
                (name, Value::String(text)) if name == sort => sk = Some(text),
                (name, Value::Number(number)) if name == sort && self.layout.is_some() => {
                    sk = Some(number.to_string().into())
                }
                (OWNER, Value::String(text)) => record.owner = text,
                (TOKEN, Value::String(text)) if text.len() == 16 => {
                    record.token = Token(u64::from_str_radix(&text, 16).unwrap_or(0))
                }
                (_, value) => {
                    let renamed = self.renamed().find(|(_, own)| *own == name).map(|(field, _)| field);
                    match (name.strip_prefix(ESCAPED), renamed.or(name.strip_prefix(META))) {
                        (Some(column), _) => columns.push((column.into(), value)),
                        (_, Some(field)) => meta.push((field.into(), value)),
                        _ => columns.push((name, value)),
                    }
                }
            }
        }
        let lacks_keys = || {
            Error::misuse(format_args!("a store's tables need the string keys `{partition}` and `{sort}`"))
        };
        let (pk, sk) = pk.zip(sk).ok_or_else(lacks_keys)?;
        (record.columns, record.meta) = (Item::from(columns), Item::from(meta));
        if record.owner.is_empty() && self.layout.is_some() {
            record =
                Record { owner: STRANGER.into(), meta: Item::new().with("format", 1), ..Record::default() };
        } else if record.owner.is_empty() {
            // Written by hand. Verify should still find it under the projection that it poses as.
            record.owner = Text::from(pk.split('#').next().unwrap_or_default());
        }
        Ok((Address { space: self.space, pk, sk }, Arc::new(record)))
    }

    /// The filter for a Scan of one owner's records, with `#owner` and `:owner`.
    pub fn listing_filter(self) -> &'static str {
        match self.layout {
            Some(_) => "#owner = :owner",
            None => "#owner = :owner OR (attribute_not_exists(#owner) AND begins_with(pk, :owner))",
        }
    }

    pub fn condition(self, expect: Expect) -> Condition {
        let (key, owner) = (("#k", self.key_names().0), ("#o", OWNER));
        let is_ours = if self.layout.is_some() { owner } else { key };
        let (expression, names, value) = match expect {
            Expect::Anything if self.layout.is_none() => return Condition::default(),
            Expect::Anything => {
                ("attribute_not_exists(#k) OR attribute_exists(#o)".into(), vec![key, owner], None)
            }
            Expect::Absent => ("attribute_not_exists(#k)".into(), vec![key], None),
            Expect::Token(Token(0)) => (
                format!(
                    "attribute_exists({}) AND (attribute_not_exists(#t) OR NOT size(#t) = :t)",
                    is_ours.0
                ),
                vec![is_ours, ("#t", TOKEN)],
                Some(AttributeValue::N("16".into())),
            ),
            Expect::Token(expected) => ("#t = :t".into(), vec![("#t", TOKEN)], Some(token(expected))),
        };
        Condition {
            expression: Some(expression),
            names: Some(names.into_iter().map(|(short, name)| (short.into(), name.into())).collect()),
            values: value.map(|value| [(":t".into(), value)].into()),
        }
    }
}
