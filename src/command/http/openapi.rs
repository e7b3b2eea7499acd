//! Describes an aggregate's routes in OpenAPI 3.1.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::{Map, Value as Json, json};

use crate::command::{Aggregate, AggregateSpec};
use crate::projection::data_of_variant;
use crate::value::names_of;

const IN_A_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

pub(super) fn describe<A>(spec: &AggregateSpec) -> Json
where
    A: Aggregate<Command: JsonSchema, State: JsonSchema>,
{
    let settings =
        SchemaSettings::draft2020_12().with(|all| all.definitions_path = "/components/schemas".into());
    let mut generator = settings.into_generator();
    let commands = A::Command::json_schema(&mut generator).to_value();
    let state = generator.subschema_for::<A::State>().to_value();

    let mut paths = Map::new();
    paths.insert("/{id}".into(), json!({ "get": read_state(&state, spec) }));
    if !spec.is_state_stored() {
        paths.insert("/{id}/events".into(), json!({ "get": read_events() }));
    }
    for name in names_of::<A::Command>().variants.unwrap_or_default() {
        let path =
            paths.entry(format!("/{{id}}/{}", utf8_percent_encode(name, IN_A_PATH))).or_insert(json!({}));
        path["post"] = command(name, data_of_variant(&commands, name), &state, spec);
    }
    for path in paths.values_mut() {
        path["parameters"] =
            json!([{ "name": "id", "in": "path", "required": true, "schema": { "type": "string" } }]);
    }
    // A dot is in no Rust type's name, so these take the place of none of the user's.
    let mut schemas = generator.take_definitions(true);
    schemas.extend([("rowfold.Event".into(), event()), ("rowfold.Problem".into(), problem())]);
    json!({
        "openapi": "3.1.0",
        "info": { "title": &*spec.kind, "version": spec.revision.to_string() },
        "paths": paths,
        "components": { "schemas": schemas },
    })
}

fn parameter(place: &str, name: &str, kind: &str, description: &str) -> Json {
    json!({ "name": name, "in": place, "description": description, "schema": { "type": kind } })
}

fn object(properties: Json) -> Json {
    let required = Vec::from_iter(properties.as_object().into_iter().flat_map(Map::keys).cloned());
    json!({ "type": "object", "properties": properties, "required": required })
}

fn answer(description: &str, schema: &Json) -> Json {
    json!({ "description": description, "content": { "application/json": { "schema": schema } } })
}

fn responses(description: &str, schema: &Json) -> Json {
    let problem = json!({ "schema": { "$ref": "#/components/schemas/rowfold.Problem" } });
    json!({
        "200": answer(description, schema),
        "default": { "description": "What went wrong", "content": { "application/problem+json": problem } },
    })
}

fn events() -> Json {
    json!({ "type": "array", "items": { "$ref": "#/components/schemas/rowfold.Event" } })
}

fn read_state(state: &Json, spec: &AggregateSpec) -> Json {
    let version = parameter("query", "version", "integer", "The state after this many events");
    json!({
        "operationId": "read-state",
        "parameters": Vec::from_iter((!spec.is_state_stored()).then_some(version)),
        "responses": responses("The state", &object(json!({ "state": state, "version": { "type": "integer" } }))),
    })
}

fn read_events() -> Json {
    let page = object(json!({ "events": events(), "next": { "type": ["integer", "null"] } }));
    json!({
        "operationId": "read-events",
        "parameters": [
            parameter("query", "after", "integer", "The `next` of the page before"),
            parameter("query", "limit", "integer", "From 1 to 1,000, and 100 by default"),
            parameter("query", "type", "string", "Event types, separated by commas"),
            parameter("query", "from", "string", "Only events at this time or later"),
            parameter("query", "before", "string", "Only events before this time"),
            { "name": "order", "in": "query", "schema": { "enum": ["asc", "desc"] } },
        ],
        "responses": responses("A page of events", &page),
    })
}

fn command(name: &str, fields: Option<&Json>, state: &Json, spec: &AggregateSpec) -> Json {
    let mut result = object(json!({ "state": state, "version": { "type": "integer" }, "events": events() }));
    result["properties"]["position"] = json!({ "type": "integer" });
    let mut responses = responses("The command is committed", &result);
    let mut parameters = vec![
        parameter("header", "Idempotency-Key", "string", "Makes a repeat of the command harmless"),
        parameter("header", "If-Match", "string", "The ETag that the stream must still have"),
        parameter("header", "If-None-Match", "string", "With `*`, the stream must be new"),
        parameter("header", "X-Correlation-Id", "string", "Is passed on to events and jobs"),
    ];
    if !spec.is_state_stored() {
        parameters.push(parameter(
            "query",
            "wait_for",
            "string",
            "A projection that must show the events first",
        ));
        responses["202"] =
            answer("The command is committed, and the projection does not show it yet", &result);
    }
    let body = json!({ "schema": fields.cloned().unwrap_or(json!({ "type": "object" })) });
    json!({
        "operationId": name,
        "parameters": parameters,
        "requestBody": { "required": true, "content": { "application/json": body } },
        "responses": responses,
    })
}

fn event() -> Json {
    let (text, optional) = (json!({ "type": "string" }), json!({ "type": ["string", "null"] }));
    object(json!({
        "stream": text, "version": { "type": "integer" }, "type": text, "data": {}, "meta": { "type": "object" },
        "schema_version": { "type": "integer" }, "is_erased": { "type": "boolean" },
        "at": optional, "id": optional, "command_id": optional, "correlation_id": optional, "cause_id": optional,
    }))
}

fn problem() -> Json {
    let text = json!({ "type": "string" });
    object(json!({ "type": text, "title": text, "status": { "type": "integer" }, "detail": text }))
}
