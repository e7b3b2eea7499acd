//! From users' types to values.

use std::fmt::Display;

use serde::ser::{self, Serialize, Serializer};

use super::mismatch::Mismatch;
use super::number::EXACT_NUMBER;
use super::{Item, Number, Text, Value};
use crate::{Error, Result};

impl Item {
    /// Builds an item from one of your own types, which must serialize as a struct or a map.
    pub fn from_serde(value: &impl Serialize) -> Result<Self> {
        to_item(value)
    }
}

pub(crate) fn to_value(value: &impl Serialize) -> Result<Value> {
    value.serialize(ToValue).map_err(Error::poison)
}

pub(crate) fn to_item(value: &impl Serialize) -> Result<Item> {
    match to_value(value)? {
        Value::Map(item) => Ok(item),
        other => Err(Error::poison(format_args!("expected a struct or a map, found {}", other.type_name()))),
    }
}

/// In other formats, a number that is no `i64` is a string, so that no digit is lost.
impl Serialize for Number {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.to_i64() {
            Some(whole) => serializer.serialize_i64(whole),
            None => serializer.serialize_newtype_struct(EXACT_NUMBER, &self.to_string()),
        }
    }
}

impl ser::Error for Mismatch {
    fn custom<T: Display>(message: T) -> Self {
        Self(message.to_string())
    }
}

struct ToValue;

type Made = Result<Value, Mismatch>;

fn number(text: &str) -> Made {
    Number::parse_unbounded(text)
        .map(Value::Number)
        .map_err(|_| Mismatch("NaN and infinity cannot be stored".into()))
}

fn in_variant(variant: Option<&'static str>, value: Value) -> Made {
    Ok(match variant {
        Some(name) => Item::new().with(name, value).into(),
        None => value,
    })
}

macro_rules! scalars {
    ($($method:ident($value:ident: $type:ty) => $made:expr;)+) => {$(
        fn $method(self, $value: $type) -> Made {
            $made
        }
    )+};
}

impl Serializer for ToValue {
    type Ok = Value;
    type Error = Mismatch;
    type SerializeSeq = List;
    type SerializeTuple = List;
    type SerializeTupleStruct = List;
    type SerializeTupleVariant = List;
    type SerializeMap = Fields;
    type SerializeStruct = Fields;
    type SerializeStructVariant = Fields;

    scalars! {
        serialize_bool(flag: bool) => Ok(flag.into());
        serialize_i8(whole: i8) => Ok(i64::from(whole).into());
        serialize_i16(whole: i16) => Ok(i64::from(whole).into());
        serialize_i32(whole: i32) => Ok(whole.into());
        serialize_i64(whole: i64) => Ok(whole.into());
        serialize_i128(whole: i128) => Ok(Number::from(whole).into());
        serialize_u8(whole: u8) => Ok(i64::from(whole).into());
        serialize_u16(whole: u16) => Ok(i64::from(whole).into());
        serialize_u32(whole: u32) => Ok(whole.into());
        serialize_u64(whole: u64) => Ok(whole.into());
        serialize_u128(whole: u128) => Ok(Number::from(whole).into());
        serialize_f32(float: f32) => number(&float.to_string());
        serialize_f64(float: f64) => number(&float.to_string());
        serialize_char(letter: char) => Ok(letter.to_string().into());
        serialize_str(text: &str) => Ok(text.into());
        serialize_bytes(bytes: &[u8]) => Ok(Value::Binary(bytes.to_vec()));
        serialize_unit_struct(_name: &'static str) => Ok(Value::Null);
    }

    fn serialize_none(self) -> Made {
        Ok(Value::Null)
    }

    fn serialize_unit(self) -> Made {
        Ok(Value::Null)
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Made {
        value.serialize(self)
    }

    fn serialize_unit_variant(self, _: &'static str, _: u32, variant: &'static str) -> Made {
        Ok(variant.into())
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, name: &'static str, value: &T) -> Made {
        match value.serialize(self)? {
            Value::String(text) if name == EXACT_NUMBER => number(&text),
            value => Ok(value),
        }
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &'static str,
        _: u32,
        variant: &'static str,
        value: &T,
    ) -> Made {
        in_variant(Some(variant), value.serialize(self)?)
    }

    fn serialize_seq(self, length: Option<usize>) -> Result<List, Mismatch> {
        Ok(List { variant: None, values: Vec::with_capacity(length.unwrap_or(0)) })
    }

    fn serialize_tuple(self, length: usize) -> Result<List, Mismatch> {
        self.serialize_seq(Some(length))
    }

    fn serialize_tuple_struct(self, _: &'static str, length: usize) -> Result<List, Mismatch> {
        self.serialize_seq(Some(length))
    }

    fn serialize_tuple_variant(
        self,
        _: &'static str,
        _: u32,
        variant: &'static str,
        _: usize,
    ) -> Result<List, Mismatch> {
        Ok(List { variant: Some(variant), values: Vec::new() })
    }

    fn serialize_map(self, length: Option<usize>) -> Result<Fields, Mismatch> {
        Ok(Fields { variant: None, name: Text::default(), fields: Vec::with_capacity(length.unwrap_or(0)) })
    }

    fn serialize_struct(self, _: &'static str, length: usize) -> Result<Fields, Mismatch> {
        self.serialize_map(Some(length))
    }

    fn serialize_struct_variant(
        self,
        _: &'static str,
        _: u32,
        variant: &'static str,
        length: usize,
    ) -> Result<Fields, Mismatch> {
        Ok(Fields { variant: Some(variant), ..self.serialize_map(Some(length))? })
    }
}

struct List {
    variant: Option<&'static str>,
    values: Vec<Value>,
}

macro_rules! lists {
    ($($trait:ident::$method:ident),+) => {$(
        impl ser::$trait for List {
            type Ok = Value;
            type Error = Mismatch;

            fn $method<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), Mismatch> {
                self.values.push(value.serialize(ToValue)?);
                Ok(())
            }

            fn end(self) -> Made {
                in_variant(self.variant, Value::List(self.values))
            }
        }
    )+};
}

lists!(
    SerializeSeq::serialize_element,
    SerializeTuple::serialize_element,
    SerializeTupleStruct::serialize_field,
    SerializeTupleVariant::serialize_field
);

struct Fields {
    variant: Option<&'static str>,
    name: Text,
    fields: Vec<(Text, Value)>,
}

impl ser::SerializeMap for Fields {
    type Ok = Value;
    type Error = Mismatch;

    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Result<(), Mismatch> {
        self.name = match key.serialize(ToValue)? {
            Value::String(text) => text,
            Value::Number(number) => number.to_string().into(),
            other => return Err(Mismatch(format!("{} cannot be a map's key", other.type_name()))),
        };
        Ok(())
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), Mismatch> {
        let value =
            value.serialize(ToValue).map_err(|error| Mismatch(format!("`{}`: {error}", self.name)))?;
        self.fields.push((std::mem::take(&mut self.name), value));
        Ok(())
    }

    fn end(self) -> Made {
        in_variant(self.variant, Value::Map(self.fields.into()))
    }
}

macro_rules! structs {
    ($($trait:ident),+) => {$(
        impl ser::$trait for Fields {
            type Ok = Value;
            type Error = Mismatch;

            fn serialize_field<T: Serialize + ?Sized>(&mut self, name: &'static str, value: &T) -> Result<(), Mismatch> {
                self.name = Text::const_new(name);
                ser::SerializeMap::serialize_value(self, value)
            }

            fn end(self) -> Made {
                ser::SerializeMap::end(self)
            }
        }
    )+};
}

structs!(SerializeStruct, SerializeStructVariant);
