//! Records as DynamoDB items, and conditions as expressions.

use std::collections::HashMap;
use std::sync::Arc;

use aws_sdk_dynamodb::types::AttributeValue;

use crate::aws::{Attributes, from_attributes, to_attribute};
use crate::projection::is_reserved;
use crate::store::{Address, Expect, Record, Space, Token};
use crate::{Error, Item, Result, Text, Value};

const META: &str = "_rowfold_";
/// Before a column whose own name is taken, such as a selected `pk`.
const ESCAPED: &str = "_rowfold_column_";
const TOKEN: &str = "_rowfold_token";
pub(super) const OWNER: &str = "_rowfold_of";

pub(super) fn text(text: &str) -> AttributeValue {
    AttributeValue::S(text.into())
}

pub(super) fn key(address: &Address) -> Attributes {
    [("pk".into(), text(&address.pk)), ("sk".into(), text(&address.sk))].into()
}

fn token(token: Token) -> AttributeValue {
    AttributeValue::S(format!("{:016x}", token.0))
}

pub(super) fn encode(address: &Address, record: &Record) -> Attributes {
    let mut item = HashMap::with_capacity(4 + record.columns.len() + record.meta.len());
    item.extend([("pk".into(), text(&address.pk)), ("sk".into(), text(&address.sk))]);
    item.extend([(TOKEN.into(), token(record.token)), (OWNER.into(), text(&record.owner))]);
    for (name, value) in record.columns.iter() {
        item.insert(
            if is_reserved(name) { [ESCAPED, name].concat() } else { name.into() },
            to_attribute(value),
        );
    }
    item.extend(record.meta.iter().map(|(name, value)| ([META, name].concat(), to_attribute(value))));
    item
}

pub(super) fn decode(space: Space, item: Attributes) -> Result<(Address, Arc<Record>)> {
    let (mut pk, mut sk, mut record) = (None, None, Record::default());
    let (mut columns, mut meta) = (Vec::new(), Vec::new());
    for (name, value) in from_attributes(item)? {
        match (&*name, value) {
            ("pk", Value::String(text)) => pk = Some(text),
            ("sk", Value::String(text)) => sk = Some(text),
            (OWNER, Value::String(text)) => record.owner = text,
            (TOKEN, Value::String(text)) if text.len() == 16 => {
                record.token = Token(u64::from_str_radix(&text, 16).unwrap_or(0))
            }
            (_, value) => match (name.strip_prefix(ESCAPED), name.strip_prefix(META)) {
                (Some(column), _) => columns.push((column.into(), value)),
                (_, Some(field)) => meta.push((field.into(), value)),
                _ => columns.push((name, value)),
            },
        }
    }
    let (pk, sk) =
        pk.zip(sk).ok_or_else(|| Error::misuse("a store's tables need the string keys `pk` and `sk`"))?;
    if record.owner.is_empty() {
        // Written by hand. Verify should still find it under the projection that it poses as.
        record.owner = Text::from(pk.split('#').next().unwrap_or_default());
    }
    (record.columns, record.meta) = (Item::from(columns), Item::from(meta));
    Ok((Address { space, pk, sk }, Arc::new(record)))
}

/// A condition expression with its names and values.
#[derive(Default)]
pub(super) struct Condition {
    pub expression: Option<String>,
    pub names: Option<HashMap<String, String>>,
    pub values: Option<Attributes>,
}

pub(super) fn condition(expect: Expect) -> Condition {
    let (expression, value) = match expect {
        Expect::Anything => return Condition::default(),
        Expect::Absent => {
            return Condition { expression: Some("attribute_not_exists(pk)".into()), ..Condition::default() };
        }
        Expect::Token(Token(0)) => (
            "attribute_exists(pk) AND (attribute_not_exists(#t) OR NOT size(#t) = :t)",
            AttributeValue::N("16".into()),
        ),
        Expect::Token(expected) => ("#t = :t", token(expected)),
    };
    Condition {
        expression: Some(expression.into()),
        names: Some([("#t".into(), TOKEN.into())].into()),
        values: Some([(":t".into(), value)].into()),
    }
}
