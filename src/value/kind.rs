//! Finds what a struct's field holds, by watching what its `Deserialize` asks for.

use serde::de::value::MapDeserializer;
use serde::de::{DeserializeOwned, Deserializer, IntoDeserializer, Visitor};

use super::mismatch::Mismatch;
use super::number::EXACT_NUMBER;

/// What a column holds, as far as its definition tells.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ColumnKind {
    /// Numbers.
    Number,
    /// Strings.
    Text,
    /// True or false.
    Boolean,
    /// Lists, sets or maps.
    Nested,
    /// Whatever the source has.
    Unknown,
    /// Times, as strings in RFC 3339.
    Time,
    /// The least or greatest of whatever the source has, so that its order matters.
    Ordered,
}

pub(crate) fn kind_of<T: DeserializeOwned>(field: &str) -> ColumnKind {
    let mut kind = ColumnKind::Unknown;
    // It always fails, once the field has been asked for.
    let _ = T::deserialize(MapDeserializer::new([(field, Watcher(&mut kind))].into_iter()));
    kind
}

struct Watcher<'a>(&'a mut ColumnKind);

impl IntoDeserializer<'_, Mismatch> for Watcher<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

macro_rules! means {
    ($kind:ident: $($method:ident $(($($unused:ty),+))?)+) => {$(
        fn $method<V: Visitor<'de>>(self, $($(_: $unused,)+)? _: V) -> Result<V::Value, Mismatch> {
            *self.0 = ColumnKind::$kind;
            Err(Mismatch(String::new()))
        }
    )+};
}

impl<'de> Deserializer<'de> for Watcher<'_> {
    type Error = Mismatch;

    means!(Number: deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64 deserialize_i128 deserialize_f32);
    means!(Number: deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64 deserialize_u128 deserialize_f64);
    means!(Text: deserialize_char deserialize_str deserialize_string);
    means!(Boolean: deserialize_bool);
    means!(Nested: deserialize_seq deserialize_map deserialize_tuple(usize) deserialize_tuple_struct(&'static str, usize));
    means!(Nested: deserialize_struct(&'static str, &'static [&'static str]));
    means!(Unknown: deserialize_any deserialize_bytes deserialize_byte_buf deserialize_unit deserialize_identifier);
    means!(Unknown: deserialize_ignored_any deserialize_unit_struct(&'static str) deserialize_enum(&'static str, &'static [&'static str]));

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mismatch> {
        visitor.visit_some(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value, Mismatch> {
        if name == EXACT_NUMBER { self.deserialize_f64(visitor) } else { visitor.visit_newtype_struct(self) }
    }
}
