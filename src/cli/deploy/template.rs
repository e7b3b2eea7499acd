//! The stack's template, and the values of its parameters.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use super::problem::{Problems, Result};
use super::streams::Stream;
use crate::value::hex_hash;

/// The resources whose names start with this are repeated for each table.
const PER_TABLE: &str = "StreamMapping";
/// The parameters that follow from the options and the tables, so that `--set` may not touch them.
const DERIVED: [&str; 19] = [
    "Architecture",
    "CodeBucket",
    "CodeKey",
    "CreateStore",
    "EventsTable",
    "LeavesPendingWork",
    "PostgresUrl",
    "QueueKeyArns",
    "RunsJobs",
    "SecretArn",
    "SecretKeyArn",
    "SecurityGroupIds",
    "SinkArns",
    "SourceTableArns",
    "Sources",
    "Store",
    "StreamArns",
    "SubnetIds",
    "TableKeyArns",
];

pub(super) type Parameters = BTreeMap<String, String>;

pub(super) struct Template(Value);

fn text_of(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), Into::into)
}

/// The members of a `CommaDelimitedList`.
pub(super) fn members<'a>(parameters: &'a Parameters, name: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    let list = parameters.get(name).map_or("", String::as_str);
    list.split(',').map(str::trim).filter(|member| !member.is_empty())
}

impl Template {
    pub fn new() -> Result<Self> {
        serde_saphyr::from_str(include_str!("../../../infra/template.yaml")).map(Self).map_err(Problems::new)
    }

    fn section(&self, name: &str) -> impl Iterator<Item = (&String, &Value)> {
        self.0[name].as_object().into_iter().flatten()
    }

    /// What the user may tune. A value stays as it was last set until it is set again.
    pub fn settings(&self, chosen: &[(String, String)], previous: &Parameters) -> Result<Parameters> {
        let settable = BTreeMap::from_iter(
            self.section("Parameters").filter(|(name, _)| !DERIVED.contains(&name.as_str())),
        );
        let check = |(name, value): &(String, String)| {
            let Some(declared) = settable.get(name) else {
                let names = Vec::from_iter(settable.keys().map(|name| name.as_str())).join(", ");
                return Err(Problems::new(format_args!("--set does not take {name}; it takes {names}")));
            };
            match expectation(declared, value) {
                Some(expected) => Err(Problems::new(format_args!("{name} takes {expected}"))),
                None => Ok((name.clone(), value.clone())),
            }
        };
        let kept = previous.clone().into_iter().filter(|(name, _)| settable.contains_key(name));
        Ok(kept.chain(Problems::gather(chosen.iter().map(check))?).collect())
    }

    /// A parameter's value, or else its default.
    pub fn value(&self, parameters: &Parameters, name: &str) -> String {
        parameters.get(name).cloned().unwrap_or_else(|| text_of(&self.0["Parameters"][name]["Default"]))
    }

    pub fn number(&self, parameters: &Parameters, name: &str) -> u64 {
        self.value(parameters, name).parse().unwrap_or_default()
    }

    /// The template with a mapping for each stream.
    pub fn with_mappings(&self, streams: &[Stream], parameters: &Parameters) -> Result<Value> {
        let all = self.section("Resources").map(|(name, body)| (name.clone(), body.clone()));
        let (pattern, mut resources): (Map<_, _>, Map<_, _>) =
            all.partition(|(name, _)| name.starts_with(PER_TABLE));
        let mut pattern = Value::from(pattern).to_string();
        // An emulator may keep a Ref to a number as text, and then list mappings that no SDK can parse.
        for (name, _) in self.section("Parameters").filter(|(_, declared)| declared["Type"] == "Number") {
            pattern = pattern
                .replace(&json!({ "Ref": name }).to_string(), &self.number(parameters, name).to_string());
        }
        for stream in streams {
            let id = logical_id(&stream.table);
            let mut own: Value =
                serde_json::from_str(&pattern.replace(PER_TABLE, &id)).map_err(Problems::new)?;
            own[&id]["Properties"]["EventSourceArn"] = stream.arn.clone().into();
            // Lambda keeps an earlier filter unless it is given an empty one.
            own[&id]["Properties"]["FilterCriteria"] = stream.filter.clone().unwrap_or_else(|| json!({}));
            resources.extend(own.as_object().cloned().unwrap_or_default());
        }
        let mut template = self.0.clone();
        template["Resources"] = resources.into();
        Ok(template)
    }
}

/// What a parameter takes, if this value is not that.
fn expectation(declared: &Value, value: &str) -> Option<String> {
    if let Some(allowed) = declared["AllowedValues"].as_array() {
        let allowed = Vec::from_iter(allowed.iter().map(text_of));
        return allowed.iter().all(|one| one != value).then(|| format!("one of {}", allowed.join(", ")));
    }
    if let Some((pattern, form)) =
        declared["AllowedPattern"].as_str().zip(declared["ConstraintDescription"].as_str())
    {
        let fits = regex::Regex::new(pattern).is_ok_and(|pattern| pattern.is_match(value));
        return (!fits).then(|| format!("a value that {form}"));
    }
    let (least, most) = (declared["MinValue"].as_u64().unwrap_or(0), declared["MaxValue"].as_u64());
    let is_in_range =
        value.parse().is_ok_and(|number: u64| number >= least && most.is_none_or(|most| number <= most));
    let up_to = most.map_or(String::new(), |most| format!(" to {most}"));
    (declared["Type"] == "Number" && !is_in_range).then(|| format!("a whole number, from {least}{up_to}"))
}

/// It comes from the table's name alone, so that adding a table leaves the other mappings where they are. Stacks
/// hold it, so its form must not change: CloudFormation would replace their mappings.
fn logical_id(table: &str) -> String {
    let letters = String::from_iter(table.chars().filter(char::is_ascii_alphanumeric).take(40));
    format!("{PER_TABLE}{letters}{}", &hex_hash(table.as_bytes())[..8])
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_mapping_has_the_name_that_release_0_1_gave_it() {
        assert_eq!(super::logical_id("prod-Shop"), "StreamMappingprodShopb9b01bd5");
    }
}
