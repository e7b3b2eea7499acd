//! What is read from the JSON Schema of a user's type.

use std::borrow::Cow;
use std::collections::BTreeSet;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::DeserializeOwned;
use serde_json::Value as Json;

use crate::Number;
use crate::value::names_of;

/// The keywords that say which data fits. Descriptions, defaults and the widths of numbers are left out.
const STRUCTURAL: [&str; 12] = [
    "$ref",
    "additionalProperties",
    "allOf",
    "anyOf",
    "const",
    "enum",
    "items",
    "oneOf",
    "prefixItems",
    "properties",
    "required",
    "type",
];

impl JsonSchema for Number {
    fn schema_name() -> Cow<'static, str> {
        "Number".into()
    }

    fn inline_schema() -> bool {
        true
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "number" })
    }
}

/// The schema of what a variant holds, given that of its enum. `None` if it holds nothing.
pub(crate) fn data_of_variant<'a>(of_enum: &'a Json, variant: &str) -> Option<&'a Json> {
    let choices = ["oneOf", "anyOf"].into_iter().filter_map(|keyword| of_enum[keyword].as_array()).flatten();
    choices.filter_map(|choice| choice["properties"].get(variant)).next()
}

/// A text that changes when the fields of an event's data do. `None` if the type is an enum with no such variant.
pub(super) fn shape_of<T: JsonSchema + DeserializeOwned>(event_type: &str) -> Option<String> {
    let root = schemars::schema_for!(T).to_value();
    let data = match names_of::<T>().variants {
        None => &root,
        Some(variants) if variants.contains(&event_type) => {
            data_of_variant(&root, event_type).unwrap_or(&Json::Null)
        }
        Some(_) => return None,
    };
    Some(describe(data, &root, &mut Vec::new()))
}

/// A journal stores this, so it must not depend on the names of Rust types, or on the order of fields and variants.
/// `within` has the references that are being followed.
fn describe<'a>(schema: &'a Json, root: &'a Json, within: &mut Vec<&'a str>) -> String {
    let Some(keywords) = schema.as_object() else { return schema.to_string() };
    let mut parts = Vec::new();
    for (keyword, value) in STRUCTURAL.iter().filter_map(|keyword| Some((*keyword, keywords.get(*keyword)?)))
    {
        let sorted = |texts: Vec<String>| Vec::from_iter(BTreeSet::from_iter(texts)).join(",");
        let text = match (keyword, value) {
            ("$ref", Json::String(target)) => return follow(target, root, within),
            ("properties", Json::Object(fields)) => sorted(
                fields.iter().map(|(name, of)| format!("{name:?}:{}", describe(of, root, within))).collect(),
            ),
            ("prefixItems", Json::Array(members)) => {
                Vec::from_iter(members.iter().map(|member| describe(member, root, within))).join(",")
            }
            (_, Json::Array(choices)) => {
                sorted(choices.iter().map(|of| describe(of, root, within)).collect())
            }
            _ => describe(value, root, within),
        };
        parts.push(format!("{keyword}({text})"));
    }
    parts.concat()
}

fn follow<'a>(target: &'a str, root: &'a Json, within: &mut Vec<&'a str>) -> String {
    if let Some(depth) = within.iter().position(|open| *open == target) {
        return format!("recursive({depth})");
    }
    within.push(target);
    let pointer = percent_encoding::percent_decode_str(target.trim_start_matches('#')).decode_utf8_lossy();
    let text = describe(root.pointer(&pointer).unwrap_or(&Json::Null), root, within);
    within.pop();
    text
}
