//! From values to users' types.
//!
//! `serde_dynamo` sends long numbers through a float. This reader keeps them exact, and its errors
//! name types and fields but never values, since they end up in logs.

use std::fmt::{self, Display};

use serde::de::value::{BorrowedStrDeserializer, SeqDeserializer};
use serde::de::{
    self, DeserializeOwned, DeserializeSeed, Deserializer, IntoDeserializer, Unexpected, Visitor,
};
use serde::{Deserialize, forward_to_deserialize_any};

use super::mismatch::Mismatch;
use super::number::EXACT_NUMBER;
use super::{Item, Number, Value};
use crate::{Error, Result};

impl Value {
    /// Reads it as your own type, as [`Item::parse`] does.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        from_value(self)
    }
}

impl Item {
    /// Reads the item as one of your own types.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        from_map(self)
    }
}

pub(crate) fn from_value<T: DeserializeOwned>(value: &Value) -> Result<T> {
    T::deserialize(Source::Value(value)).map_err(Error::poison)
}

pub(crate) fn from_map<T: DeserializeOwned>(item: &Item) -> Result<T> {
    T::deserialize(Source::Item(item)).map_err(Error::poison)
}

/// Reads an enum from a variant's name and its data, or any other type from the data alone.
pub(crate) fn from_variant<T: DeserializeOwned>(name: &str, data: &Value) -> Result<T> {
    T::deserialize(Source::Variant(name, data)).map_err(Error::poison)
}

/// The names that a type declares to serde.
#[derive(Debug, Default)]
pub(crate) struct Names {
    pub fields: Option<&'static [&'static str]>,
    pub variants: Option<&'static [&'static str]>,
}

pub(crate) fn names_of<T: DeserializeOwned>() -> Names {
    let mut names = Names::default();
    let _ = T::deserialize(Probe(&mut names));
    names
}

fn describe(found: Unexpected<'_>) -> &'static str {
    match found {
        Unexpected::Bool(_) => "a boolean",
        Unexpected::Unsigned(_) | Unexpected::Signed(_) => "a whole number",
        Unexpected::Float(_) => "a fraction or a very large number",
        Unexpected::Char(_) | Unexpected::Str(_) => "a string",
        Unexpected::Bytes(_) => "binary",
        Unexpected::Unit | Unexpected::Option => "NULL",
        Unexpected::Seq => "a list",
        Unexpected::Map => "a map",
        _ => "another type",
    }
}

impl de::Error for Mismatch {
    fn custom<T: Display>(message: T) -> Self {
        Self(message.to_string())
    }

    fn invalid_type(found: Unexpected<'_>, expected: &dyn de::Expected) -> Self {
        Self(format!("expected {expected}, found {}", describe(found)))
    }

    fn invalid_value(found: Unexpected<'_>, expected: &dyn de::Expected) -> Self {
        Self(format!("expected {expected}, found {} that does not fit", describe(found)))
    }

    fn unknown_variant(_: &str, expected: &'static [&'static str]) -> Self {
        Self(format!("expected one of {}", expected.join(", ")))
    }
}

#[derive(Clone, Copy)]
enum Source<'a> {
    Value(&'a Value),
    Item(&'a Item),
    Variant(&'a str, &'a Value),
    /// A map's key, which may stand for a number.
    Name(&'a str),
}

impl<'a> Source<'a> {
    fn value(self) -> Option<&'a Value> {
        match self {
            Self::Value(value) | Self::Variant(_, value) => Some(value),
            Self::Item(_) | Self::Name(_) => None,
        }
    }

    fn whole<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Mismatch> {
        match self {
            Self::Name(name) => visit_number(&name.parse().map_err(de::Error::custom)?, visitor),
            _ => self.deserialize_any(visitor),
        }
    }
}

fn visit_number<'a, V: Visitor<'a>>(number: &Number, visitor: V) -> Result<V::Value, Mismatch> {
    match number.to_i128() {
        Some(whole) => match (u64::try_from(whole), i64::try_from(whole)) {
            (Ok(whole), _) => visitor.visit_u64(whole),
            (_, Ok(whole)) => visitor.visit_i64(whole),
            _ => visitor.visit_i128(whole),
        },
        None => visitor.visit_f64(number.to_f64()),
    }
}

macro_rules! whole_numbers {
    ($($method:ident)+) => {$(
        fn $method<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Mismatch> {
            self.whole(visitor)
        }
    )+};
}

impl<'a> Deserializer<'a> for Source<'a> {
    type Error = Mismatch;

    fn deserialize_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Mismatch> {
        let value = match self {
            Self::Item(item) => return visitor.visit_map(Fields { rest: item.iter(), next: None }),
            Self::Name(name) => return visitor.visit_borrowed_str(name),
            Self::Value(value) | Self::Variant(_, value) => value,
        };
        match value {
            Value::Null => visitor.visit_unit(),
            Value::Bool(flag) => visitor.visit_bool(*flag),
            Value::Number(number) => visit_number(number, visitor),
            Value::String(text) => visitor.visit_borrowed_str(text),
            Value::Binary(bytes) => visitor.visit_borrowed_bytes(bytes),
            Value::Map(item) => Self::Item(item).deserialize_any(visitor),
            Value::List(values) | Value::Set(values) => {
                SeqDeserializer::new(values.iter().map(Self::Value)).deserialize_any(visitor)
            }
        }
    }

    fn deserialize_f64<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Mismatch> {
        match self.value() {
            Some(Value::Number(number)) => visitor.visit_f64(number.to_f64()),
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_f32<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Mismatch> {
        self.deserialize_f64(visitor)
    }

    fn deserialize_seq<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Mismatch> {
        match self.value() {
            Some(Value::Binary(bytes)) => {
                SeqDeserializer::new(bytes.iter().copied()).deserialize_any(visitor)
            }
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_option<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Mismatch> {
        if self.value().is_some_and(Value::is_null) { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_struct<V: Visitor<'a>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Mismatch> {
        static EMPTY: Item = Item::new();
        // An event with no data still fits a struct whose fields are all optional.
        if matches!(self, Self::Variant(_, Value::Null)) { Self::Item(&EMPTY) } else { self }
            .deserialize_any(visitor)
    }

    fn deserialize_newtype_struct<V: Visitor<'a>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value, Mismatch> {
        match self.value() {
            Some(Value::Number(number)) if name == EXACT_NUMBER && number.to_i64().is_none() => {
                visitor.visit_string(number.to_string())
            }
            _ if name == EXACT_NUMBER => self.deserialize_any(visitor),
            _ => visitor.visit_newtype_struct(self),
        }
    }

    fn deserialize_enum<V: Visitor<'a>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Mismatch> {
        let variant = match self {
            Self::Variant(name, data) => Some((name, data)),
            Self::Name(name) => Some((name, &Value::Null)),
            Self::Value(Value::String(name)) => Some((name.as_str(), &Value::Null)),
            Self::Value(Value::Map(item)) | Self::Item(item) if item.len() == 1 => item.iter().next(),
            _ => None,
        };
        match variant {
            Some((name, data)) => visitor.visit_enum(Variant(name, data)),
            None => self.deserialize_any(visitor),
        }
    }

    fn deserialize_unit<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Mismatch> {
        visitor.visit_unit()
    }

    fn deserialize_unit_struct<V: Visitor<'a>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Mismatch> {
        visitor.visit_unit()
    }

    fn deserialize_ignored_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Mismatch> {
        visitor.visit_unit()
    }

    whole_numbers! {
        deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64 deserialize_i128
        deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64 deserialize_u128
    }

    forward_to_deserialize_any! {
        <V: Visitor<'a>> bool char str string bytes byte_buf tuple tuple_struct map identifier
    }
}

impl<'a> IntoDeserializer<'a, Mismatch> for Source<'a> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

struct Fields<'a, I> {
    rest: I,
    next: Option<(&'a str, &'a Value)>,
}

impl<'a, I: Iterator<Item = (&'a str, &'a Value)>> de::MapAccess<'a> for Fields<'a, I> {
    type Error = Mismatch;

    fn next_key_seed<K: DeserializeSeed<'a>>(&mut self, seed: K) -> Result<Option<K::Value>, Mismatch> {
        self.next = self.rest.next();
        self.next.map(|(name, _)| seed.deserialize(Source::Name(name))).transpose()
    }

    fn next_value_seed<V: DeserializeSeed<'a>>(&mut self, seed: V) -> Result<V::Value, Mismatch> {
        let (name, value) = self.next.unwrap_or(("", &Value::Null));
        seed.deserialize(Source::Value(value)).map_err(|error| Mismatch(format!("`{name}`: {error}")))
    }
}

struct Variant<'a>(&'a str, &'a Value);

impl<'a> de::EnumAccess<'a> for Variant<'a> {
    type Error = Mismatch;
    type Variant = Self;

    fn variant_seed<V: DeserializeSeed<'a>>(self, seed: V) -> Result<(V::Value, Self), Mismatch> {
        Ok((seed.deserialize(BorrowedStrDeserializer::new(self.0))?, self))
    }
}

impl<'a> de::VariantAccess<'a> for Variant<'a> {
    type Error = Mismatch;

    fn unit_variant(self) -> Result<(), Mismatch> {
        Ok(())
    }

    fn newtype_variant_seed<T: DeserializeSeed<'a>>(self, seed: T) -> Result<T::Value, Mismatch> {
        seed.deserialize(Source::Value(self.1))
    }

    fn tuple_variant<V: Visitor<'a>>(self, _: usize, visitor: V) -> Result<V::Value, Mismatch> {
        Source::Value(self.1).deserialize_any(visitor)
    }

    fn struct_variant<V: Visitor<'a>>(
        self,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Mismatch> {
        Source::Variant(self.0, self.1).deserialize_struct("", fields, visitor)
    }
}

/// Learns a type's field names from what it asks for, and gives it nothing.
struct Probe<'a>(&'a mut Names);

impl<'de> Deserializer<'de> for Probe<'_> {
    type Error = Mismatch;

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Mismatch> {
        Err(Mismatch(String::new()))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Mismatch> {
        self.0.fields = Some(fields);
        self.deserialize_any(visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Mismatch> {
        self.0.variants = Some(variants);
        self.deserialize_any(visitor)
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit unit_struct
        newtype_struct seq tuple tuple_struct map identifier ignored_any
    }
}

/// Reads a number, or a string that holds one.
impl<'de> Deserialize<'de> for Number {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_newtype_struct(EXACT_NUMBER, NumberVisitor)
    }
}

struct NumberVisitor;

impl<'de> Visitor<'de> for NumberVisitor {
    type Value = Number;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a number")
    }

    fn visit_i64<E>(self, whole: i64) -> Result<Number, E> {
        Ok(whole.into())
    }

    fn visit_u64<E>(self, whole: u64) -> Result<Number, E> {
        Ok(whole.into())
    }

    /// A float of up to 15 digits is the decimal that was written. A longer one may have lost some.
    fn visit_f64<E: de::Error>(self, float: f64) -> Result<Number, E> {
        let number: Number = self.visit_str(&float.to_string())?;
        if number.digits().0.len() > f64::DIGITS as usize {
            return Err(E::custom(
                "a long number came through a float, as with serde's `flatten` or `untagged`",
            ));
        }
        Ok(number)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Number, E> {
        text.parse().map_err(E::custom)
    }

    fn visit_newtype_struct<D: Deserializer<'de>>(self, deserializer: D) -> Result<Number, D::Error> {
        deserializer.deserialize_any(self)
    }
}
