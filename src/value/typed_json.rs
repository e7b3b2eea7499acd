//! DynamoDB's JSON, where each value is tagged with its type: `{"N": "1"}`.
//!
//! Items are built straight from the text, with no tree in between, and attributes that nobody
//! reads are skipped.

use std::borrow::Cow;
use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde::de::{DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};

use super::{Item, MAX_DEPTH, Text, Value};

/// A string that is borrowed from the input unless it has escapes.
#[derive(Deserialize)]
pub(crate) struct Str<'a>(#[serde(borrow)] pub Cow<'a, str>);

/// How to read an item.
#[derive(Clone, Copy, Default)]
pub(crate) struct ItemReader<'a> {
    /// The top-level attributes to keep, or `None` for all.
    pub only: Option<&'a [Text]>,
    /// Kinesis encodes binary values twice.
    pub double_base64: bool,
    /// Whether `{}` stands for no item.
    pub empty_is_absent: bool,
    pub depth: usize,
}

impl<'de> DeserializeSeed<'de> for ItemReader<'_> {
    type Value = Option<Item>;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Option<Item>, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for ItemReader<'_> {
    type Value = Option<Item>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object of typed attributes")
    }

    fn visit_unit<E>(self) -> Result<Option<Item>, E> {
        Ok(None)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Option<Item>, A::Error> {
        let mut attributes = Vec::with_capacity(self.only.map_or(4, <[Text]>::len));
        let mut is_absent = self.empty_is_absent;
        while let Some(Str(name)) = map.next_key()? {
            is_absent = false;
            if !self.wants(&name) {
                map.next_value::<IgnoredAny>()?;
                continue;
            }
            let value = map
                .next_value_seed(self.nested())
                .map_err(|e| Error::custom(format_args!("`{name}`: {}", cause(&e))))?;
            attributes.push((Text::from(name), value));
        }
        Ok((!is_absent).then(|| attributes.into()))
    }
}

/// A serde_json message without its position, and without the value that it may quote.
pub(crate) fn cause(error: &impl fmt::Display) -> String {
    let message = error.to_string();
    let message = message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause);
    match (message.split_once("invalid type: "), message.rsplit_once(", expected ")) {
        (Some((place, found)), Some((_, expected))) => {
            format!("{place}expected {expected}, found {}", found.split([' ', ',']).next().unwrap_or(""))
        }
        _ => message.to_owned(),
    }
}

impl<'a> ItemReader<'a> {
    pub fn wants(self, name: &str) -> bool {
        self.only.is_none_or(|only| only.iter().any(|wanted| wanted == name))
    }

    fn nested(self) -> ValueReader<'a> {
        ValueReader(Self { only: None, empty_is_absent: false, depth: self.depth + 1, ..self })
    }
}

#[derive(Clone, Copy)]
struct ValueReader<'a>(ItemReader<'a>);

impl<'de> DeserializeSeed<'de> for ValueReader<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        if self.0.depth > MAX_DEPTH + 1 {
            return Err(Error::custom(format_args!("values nest deeper than {MAX_DEPTH} levels")));
        }
        deserializer.deserialize_map(self)
    }
}

impl ValueReader<'_> {
    fn scalar<E: Error>(self, tag: &str, text: Cow<'_, str>) -> Result<Value, E> {
        let decode =
            |text: &[u8]| BASE64_STANDARD.decode(text).map_err(|_| E::custom("binary is not valid base64"));
        match tag {
            "S" | "SS" => Ok(Value::String(text.into())),
            "N" | "NS" => text.parse().map(Value::Number).map_err(E::custom),
            _ if self.0.double_base64 => decode(&decode(text.as_bytes())?).map(Value::Binary),
            _ => decode(text.as_bytes()).map(Value::Binary),
        }
    }
}

impl<'de> Visitor<'de> for ValueReader<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(r#"a typed value such as {"S": "text"}"#)
    }

    /// Some SDKs write every tag, with null for those that do not apply.
    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Value, A::Error> {
        let mut found = None;
        while let Some(Str(tag)) = map.next_key()? {
            let value = match &*tag {
                "S" | "N" | "B" => {
                    map.next_value::<Option<Str<'_>>>()?.map(|text| self.scalar(&tag, text.0)).transpose()?
                }
                "BOOL" => map.next_value::<Option<bool>>()?.map(Value::Bool),
                "NULL" => map.next_value::<Option<bool>>()?.map(|_| Value::Null),
                "M" => map.next_value_seed(self.0)?.map(Value::Map),
                "L" => map.next_value_seed(ListReader(self.0.nested()))?,
                "SS" | "NS" | "BS" => match map.next_value::<Option<Vec<Str<'_>>>>()? {
                    // DynamoDB has no empty set, but hand-written records do.
                    Some(members) if members.is_empty() => Some(Value::List(Vec::new())),
                    Some(members) => Some(Value::set(
                        members.into_iter().map(|m| self.scalar(&tag, m.0)).collect::<Result<_, _>>()?,
                    )),
                    None => None,
                },
                _ => {
                    return Err(Error::custom(
                        "expected a type tag: S, N, B, BOOL, NULL, L, M, SS, NS or BS",
                    ));
                }
            };
            if let Some(value) = value
                && found.replace(value).is_some()
            {
                return Err(Error::custom("a value has two type tags"));
            }
        }
        found.ok_or_else(|| Error::custom("a value has no type tag"))
    }
}

struct ListReader<'a>(ValueReader<'a>);

impl<'de> DeserializeSeed<'de> for ListReader<'_> {
    type Value = Option<Value>;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Option<Value>, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for ListReader<'_> {
    type Value = Option<Value>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list of typed values")
    }

    fn visit_unit<E>(self) -> Result<Option<Value>, E> {
        Ok(None)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Option<Value>, A::Error> {
        let mut values = Vec::new();
        while let Some(value) = list.next_element_seed(self.0)? {
            values.push(value);
        }
        Ok(Some(Value::List(values)))
    }
}

impl Item {
    /// Reads DynamoDB's JSON, as in `{"id": {"S": "a"}}`.
    pub fn from_typed_json(json: &str) -> crate::Result<Self> {
        let mut deserializer = serde_json::Deserializer::from_str(json);
        let item = ItemReader::default()
            .deserialize(&mut deserializer)
            .and_then(|item| deserializer.end().map(|()| item));
        item.map(Option::unwrap_or_default).map_err(|error| crate::Error::input(cause(&error)))
    }

    /// The item as DynamoDB's JSON.
    pub fn to_typed_json(&self) -> String {
        tag_item(self).to_string()
    }
}

/// The item with each value wrapped in its tag, so that its plain JSON is the typed JSON.
pub(crate) fn tag_item(item: &Item) -> Item {
    item.iter().map(|(name, value)| (name, tag(value))).collect()
}

fn tag(value: &Value) -> Value {
    let scalar = |value: &Value| match value {
        Value::Number(number) => ("N", number.to_string().into()),
        Value::Binary(_) => ("B", value.clone()),
        _ => ("S", value.clone()),
    };
    let (tag, content): (Text, Value) = match value {
        Value::Null => ("NULL".into(), true.into()),
        Value::Bool(_) => ("BOOL".into(), value.clone()),
        Value::List(values) => ("L".into(), Value::List(values.iter().map(tag).collect())),
        Value::Map(item) => ("M".into(), tag_item(item).into()),
        Value::Set(members) => {
            let tag = Text::from(members.first().map_or("S", |first| scalar(first).0)) + "S";
            (tag, Value::List(members.iter().map(|member| scalar(member).1).collect()))
        }
        _ => (scalar(value).0.into(), scalar(value).1),
    };
    Item::new().with(tag, content).into()
}
