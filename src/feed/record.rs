//! One JSON object, read in a single pass. Only what is needed to order and apply a change is
//! required, since real records lack fields that their documentation promises.

use std::borrow::Cow;
use std::fmt;

use serde::Deserialize;
use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::{Change, ChangeKind, Position, StreamName, split_arn};
use crate::value::stable_hash;
use crate::value::typed_json::{ItemReader, Str, cause};
use crate::{Error, Item, Result};

const JAVA_NAMES: &str = "this record was written out from Java objects, with names such as `sequenceNumber` and `newImage`; save the event's own JSON, as a RequestStreamHandler gets it";

type Raw<'a> = Option<&'a RawValue>;

/// The members that tell what an object is. Most stay unparsed until they are needed.
#[derive(Default)]
pub(super) struct Object<'a> {
    pub body: Option<Body<'a>>,
    pub event_id: Raw<'a>,
    event_name: Raw<'a>,
    arn: Raw<'a>,
    table_name: Raw<'a>,
    user_identity: Raw<'a>,
    /// Every other member, for the objects that wrap records or are something else.
    rest: smallvec::SmallVec<[(Cow<'a, str>, &'a RawValue); 4]>,
}

/// A record's `dynamodb` member.
#[derive(Default)]
pub(super) struct Body<'a> {
    keys: Option<Item>,
    new_image: Option<Item>,
    old_image: Raw<'a>,
    sequence: Raw<'a>,
    created: Raw<'a>,
    precision: Raw<'a>,
    has_java_names: bool,
}

pub(super) fn text(raw: Raw<'_>) -> Option<Cow<'_, str>> {
    let json = raw?.get();
    match json.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        Some(plain) if !plain.contains('\\') => Some(plain.into()),
        Some(_) => serde_json::from_str::<Str<'_>>(json).ok().map(|text| text.0),
        None => json.starts_with(|c: char| c.is_ascii_digit()).then_some(json.into()),
    }
}

impl<'a> Object<'a> {
    /// With no reader for images, only a syntax error can fail, which is how a bad record's
    /// sequence number is found.
    pub fn parse(json: &'a str, images: Option<ItemReader<'_>>) -> serde_json::Result<Self> {
        let mut deserializer = serde_json::Deserializer::from_str(json);
        let object = deserializer.deserialize_map(ObjectReader(images))?;
        deserializer.end().map(|()| object)
    }

    pub fn member(&self, name: &str) -> Raw<'a> {
        self.rest.iter().find(|(known, raw)| known == name && raw.get() != "null").map(|(_, raw)| *raw)
    }

    /// Whether this is a record of Kinesis Data Streams for DynamoDB.
    pub fn is_from_kinesis(&self) -> bool {
        self.table_name.is_some() && self.sequence().is_none()
    }

    pub fn sequence(&self) -> Option<Cow<'a, str>> {
        match &self.body {
            Some(body) => text(body.sequence),
            None => text(Object::parse(self.member("dynamodb")?.get(), None).ok()?.member("SequenceNumber")),
        }
    }

    pub fn table(&self) -> Option<crate::Text> {
        text(self.table_name).map(Into::into).or_else(|| Some(split_arn(&text(self.arn)?).0?.into()))
    }

    pub fn take_change(&mut self, images: ItemReader<'_>) -> Result<Change> {
        let (is_from_kinesis, arn) = (self.is_from_kinesis(), text(self.arn).unwrap_or_default());
        let (table, label) = split_arn(&arn);
        let stream = StreamName::new(table, label);
        let table = text(self.table_name).map(Into::into).or(table.map(Into::into));
        let kind = match text(self.event_name).as_deref() {
            Some("INSERT") => ChangeKind::Insert,
            Some("MODIFY") => ChangeKind::Modify,
            Some("REMOVE") if self.is_by_ttl() => ChangeKind::Expire,
            Some("REMOVE") => ChangeKind::Remove,
            _ => return Err(Error::input("eventName must be INSERT, MODIFY or REMOVE")),
        };
        let body = self.body.as_mut().ok_or_else(|| Error::input("the record has no `dynamodb` member"))?;
        let created =
            text(body.created).and_then(|time| creation_time(&time, text(body.precision).as_deref()));
        let position = match text(body.sequence) {
            Some(sequence) => Position::in_stream(stream, &sequence, created.map(Created::in_stream))?,
            None if is_from_kinesis => {
                let id =
                    text(self.event_id).ok_or_else(|| Error::input("the Kinesis record has no eventID"))?;
                Position::Kinesis { at: created.map(Created::in_kinesis), id: stable_hash(id.as_bytes()) }
            }
            None if body.has_java_names => return Err(Error::input(JAVA_NAMES)),
            None => return Err(Error::input("the record has no SequenceNumber")),
        };
        let keys = body
            .keys
            .take()
            .filter(|keys| !keys.is_empty())
            .ok_or_else(|| Error::input("the record has no Keys"))?;
        let mut image = match (kind, body.old_image) {
            (ChangeKind::Insert | ChangeKind::Modify, _) => body.new_image.take(),
            (ChangeKind::Expire, Some(old)) => Image(images)
                .deserialize(old)
                .map_err(|error| Error::input(format_args!("OldImage: {}", cause(&error))))?,
            _ => None,
        };
        // Some services that speak DynamoDB's protocol leave the key out of the image.
        if let Some(image) = &mut image {
            for (name, value) in keys.iter().filter(|(name, _)| images.wants(name)) {
                if image.get(name).is_none() {
                    image.insert(name, value.clone());
                }
            }
        }
        Ok(Change { table, kind, keys, image, position })
    }

    /// Lambda writes these two names with a small first letter, and the Streams API with a capital.
    fn is_by_ttl(&self) -> bool {
        #[derive(Deserialize)]
        struct Identity {
            #[serde(rename = "type", alias = "Type")]
            kind: String,
            #[serde(rename = "principalId", alias = "PrincipalId")]
            principal: String,
        }
        let identity = self.user_identity.and_then(|raw| serde_json::from_str::<Identity>(raw.get()).ok());
        identity.is_some_and(|identity| {
            identity.kind == "Service" && identity.principal == "dynamodb.amazonaws.com"
        })
    }
}

/// An `ApproximateCreationDateTime`. AWS sends a number, which its SDKs and command line turn into text.
#[derive(Clone, Copy)]
enum Created {
    Micros(i64),
    /// Its unit is not stated.
    Count(f64),
}

fn creation_time(text: &str, precision: Option<&str>) -> Option<Created> {
    match text.parse::<f64>() {
        Ok(count) if precision == Some("MICROSECOND") => {
            (count >= 0.0).then_some(Created::Micros(count as i64))
        }
        Ok(count) => (count >= 0.0).then_some(Created::Count(count)),
        Err(_) => crate::time::parse(text).ok().map(|time| Created::Micros(crate::time::micros(time))),
    }
}

impl Created {
    /// A stream counts seconds, but some tools write milliseconds or microseconds. As seconds, those would
    /// lie beyond the year 5000.
    fn in_stream(self) -> i64 {
        match self {
            Self::Micros(micros) => micros,
            Self::Count(seconds @ ..1e11) => (seconds * 1e6) as i64,
            Self::Count(milliseconds @ ..1e14) => (milliseconds * 1e3) as i64,
            Self::Count(micros) => micros as i64,
        }
    }

    fn in_kinesis(self) -> i64 {
        match self {
            Self::Micros(micros) => micros,
            Self::Count(milliseconds) => (milliseconds * 1e3) as i64,
        }
    }
}

/// An item has at least its key, so `{}` is how some tools write that there is no image.
struct Image<'r>(ItemReader<'r>);

impl<'de> DeserializeSeed<'de> for Image<'_> {
    type Value = Option<Item>;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Option<Item>, D::Error> {
        ItemReader { empty_is_absent: true, ..self.0 }.deserialize(deserializer)
    }
}

struct ObjectReader<'r>(Option<ItemReader<'r>>);

impl<'de> Visitor<'de> for ObjectReader<'_> {
    type Value = Object<'de>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Object<'de>, A::Error> {
        let mut object = Object::default();
        while let Some(Str(name)) = map.next_key()? {
            match (&*name, self.0) {
                ("dynamodb", Some(images)) => object.body = Some(map.next_value_seed(BodyReader(images))?),
                ("eventID", _) => object.event_id = map.next_value()?,
                ("eventName", _) => object.event_name = map.next_value()?,
                ("eventSourceARN" | "eventSourceArn", _) => object.arn = map.next_value()?,
                ("tableName", _) => object.table_name = map.next_value()?,
                ("userIdentity", _) => object.user_identity = map.next_value()?,
                _ => object.rest.push((name, map.next_value()?)),
            }
        }
        Ok(object)
    }
}

struct BodyReader<'r>(ItemReader<'r>);

impl<'de> DeserializeSeed<'de> for BodyReader<'_> {
    type Value = Body<'de>;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Body<'de>, D::Error> {
        deserializer.deserialize_map(self)
    }
}

impl<'de> Visitor<'de> for BodyReader<'_> {
    type Value = Body<'de>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("`dynamodb` to be an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Body<'de>, A::Error> {
        let mut body = Body::default();
        while let Some(Str(name)) = map.next_key()? {
            let within =
                |error: A::Error| serde::de::Error::custom(format_args!("{name}: {}", cause(&error)));
            match &*name {
                "Keys" => {
                    body.keys = map.next_value_seed(ItemReader { only: None, ..self.0 }).map_err(within)?
                }
                "NewImage" => body.new_image = map.next_value_seed(Image(self.0)).map_err(within)?,
                "OldImage" => body.old_image = map.next_value()?,
                "SequenceNumber" => body.sequence = map.next_value()?,
                "ApproximateCreationDateTime" => body.created = map.next_value()?,
                "ApproximateCreationDateTimePrecision" => body.precision = map.next_value()?,
                other => {
                    body.has_java_names |= other == "sequenceNumber";
                    map.next_value::<IgnoredAny>()?;
                }
            }
        }
        Ok(body)
    }
}
