//! What is read from the JSON Schema of a user's type.

use std::borrow::Cow;
use std::collections::BTreeSet;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::DeserializeOwned;
use serde_json::Value as Json;

use crate::Number;
use crate::value::names_of;

/// With `type`, `const`, `enum` and `oneOf`, these keywords say which data fits. Descriptions, defaults and the widths of numbers are left out.
const STRUCTURAL: [&str; 9] = [
    "$ref",
    "additionalProperties",
    "allOf",
    "anyOf",
    "items",
    "patternProperties",
    "prefixItems",
    "properties",
    "required",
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
    // A comment on a variant moves it out of an `enum`, into a choice of its own.
    let (mut choices, mut parts) = (literals_of(schema), Vec::new());
    if choices.is_empty() {
        parts.extend(keywords.get("type").map(|kind| format!("type({})", describe_each(kind, root, within))));
    }
    for choice in schema["oneOf"].as_array().into_iter().flatten() {
        let literals = literals_of(choice);
        choices.extend(if literals.is_empty() { vec![describe(choice, root, within)] } else { literals });
    }
    parts.extend((!choices.is_empty()).then(|| format!("oneOf({})", sorted(choices))));
    for (keyword, value) in STRUCTURAL.iter().filter_map(|keyword| Some((*keyword, keywords.get(*keyword)?)))
    {
        let text = match (keyword, value) {
            ("$ref", Json::String(target)) => {
                parts.push(follow(target, root, within));
                continue;
            }
            ("properties" | "patternProperties", Json::Object(fields)) => sorted(
                fields.iter().map(|(name, of)| format!("{name:?}:{}", describe(of, root, within))).collect(),
            ),
            ("prefixItems", Json::Array(members)) => {
                Vec::from_iter(members.iter().map(|member| describe(member, root, within))).join(",")
            }
            _ => describe_each(value, root, within),
        };
        parts.push(format!("{keyword}({text})"));
    }
    parts.concat()
}

/// One schema, or a list of them in which the order does not count.
fn describe_each<'a>(value: &'a Json, root: &'a Json, within: &mut Vec<&'a str>) -> String {
    match value {
        Json::Array(all) => sorted(all.iter().map(|one| describe(one, root, within)).collect()),
        one => describe(one, root, within),
    }
}

fn literals_of(schema: &Json) -> Vec<String> {
    schema["enum"].as_array().into_iter().flatten().chain(schema.get("const")).map(Json::to_string).collect()
}

fn sorted(texts: Vec<String>) -> String {
    Vec::from_iter(BTreeSet::from_iter(texts)).join(",")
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
