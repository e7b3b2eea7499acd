//! What in a deployed function's stream mappings would lose data.

use aws_sdk_dynamodb::types::{StreamViewType, TableDescription};
use aws_sdk_lambda::types::{
    EventSourceMappingConfiguration as Mapping, EventSourcePosition, FunctionResponseType,
};
use serde_json::Value;

use super::feeds::Feed;
use crate::config::Config;
use crate::feed::split_arn;
use crate::{Error, Result, aws};

/// A function's mappings of streams.
pub(crate) struct Mappings<'a> {
    function: &'a str,
    all: Vec<Mapping>,
}

impl<'a> Mappings<'a> {
    pub async fn of(config: &Config, function: &'a str) -> Result<Self> {
        let (settings, _) = config.aws().await?;
        let lambda = aws_sdk_lambda::Client::new(settings);
        let request = lambda.list_event_source_mappings().function_name(function);
        let mappings = request.into_paginator().items().send().try_collect().await;
        let mut mappings =
            mappings.map_err(|failure| aws::error(format_args!("function `{function}`"), &failure))?;
        mappings.retain(|mapping| !mapping.event_source_arn().is_some_and(|arn| arn.contains(":sqs:")));
        // A listing leaves out a filter that is encrypted.
        for mapping in
            mappings.iter_mut().filter(|mapping| mapping.kms_key_arn().is_some_and(|key| !key.is_empty()))
        {
            let whole = lambda.get_event_source_mapping().set_uuid(mapping.uuid.clone()).send().await;
            let whole =
                whole.map_err(|failure| aws::error(format_args!("function `{function}`"), &failure))?;
            (mapping.filter_criteria, mapping.filter_criteria_error) =
                (whole.filter_criteria, whole.filter_criteria_error);
        }
        Ok(Self { function, all: mappings })
    }

    /// The table and the id of each mapping of a DynamoDB stream.
    #[cfg(feature = "lambda")]
    pub(super) fn ids(&self) -> Vec<(&str, &str)> {
        self.all.iter().filter_map(|mapping| table_of(mapping).zip(mapping.uuid())).collect()
    }

    /// While a mapping is being changed, it shows settings that do not apply yet.
    pub fn are_changing(&self) -> bool {
        self.all.iter().any(|mapping| matches!(mapping.state(), Some("Creating" | "Enabling" | "Updating")))
    }

    pub async fn problems(&self, config: &Config, feeds: &[Feed]) -> Result<Vec<String>> {
        let (Self { function, all: mappings }, (_, dynamodb)) = (self, config.aws().await?);
        if mappings.is_empty() {
            return Ok(vec![format!("`{function}` has no stream mapping in this region")]);
        }
        let mut problems = Vec::new();
        for feed in feeds {
            let (name, table) = (&feed.real_name, aws::describe(dynamodb, &feed.real_name).await?);
            let table = table.ok_or_else(|| {
                Error::misuse(format_args!(
                    "DynamoDB has no table `{name}`; give its real name with --source"
                ))
            })?;
            let is_of_table = |mapping: &&Mapping| table_of(mapping) == Some(name);
            let is_current = |mapping: &&Mapping| {
                mapping.event_source_arn.is_some() && mapping.event_source_arn == table.latest_stream_arn
            };
            match mappings.iter().find(is_current) {
                Some(mapping) => problems.extend(
                    stream_problem(&table, feed)
                        .into_iter()
                        .chain(filter_problem(mapping, feed))
                        .map(|problem| format!("`{name}`: {problem}")),
                ),
                None if mappings.iter().any(|mapping| is_of_table(&mapping)) => {
                    problems.push(format!("`{name}`: the mapping reads a stream that is no longer the table's; deploy again, then repair"));
                }
                // Kinesis does not say which table feeds it.
                None if mappings.iter().any(|mapping| {
                    mapping.event_source_arn().is_some_and(|arn| arn.contains(":kinesis:"))
                }) => {}
                None => problems.push(format!("`{name}`: no mapping reads this table's stream")),
            }
        }
        for mapping in mappings {
            let name = table_of(mapping).or(mapping.event_source_arn()).unwrap_or_default();
            let is_unread = table_of(mapping).is_some() && feeds.iter().all(|feed| feed.real_name != name);
            let found = delivery_problems(mapping).chain(
                is_unread.then_some("nothing reads this table, so its batches fail; bind it with --source"),
            );
            // Ours are for a DynamoDB stream's records, and would match none from Kinesis.
            let is_filtered = table_of(mapping).is_none()
                && mapping.filter_criteria().is_some_and(|criteria| !criteria.filters().is_empty());
            let found = found.chain(
                is_filtered
                    .then_some("the event filter may drop changes that the projections need; remove it"),
            );
            problems.extend(found.map(|problem| format!("`{name}`: {problem}")));
            let result = mapping.last_processing_result().filter(|result| result.starts_with("PROBLEM"));
            problems.extend(
                result.map(|result| format!("`{name}`: the mapping is not getting on, and says `{result}`")),
            );
        }
        Ok(problems)
    }
}

fn table_of(mapping: &Mapping) -> Option<&str> {
    split_arn(mapping.event_source_arn()?).0
}

fn stream_problem(table: &TableDescription, feed: &Feed) -> Option<&'static str> {
    match table
        .stream_specification()
        .filter(|stream| stream.stream_enabled)
        .and_then(|stream| stream.stream_view_type())
    {
        Some(StreamViewType::NewAndOldImages) => None,
        Some(StreamViewType::NewImage) if !feed.needs_old_image => None,
        None => Some("the table's stream is turned off"),
        Some(_) if feed.needs_old_image => {
            Some("the stream's view type must be NEW_AND_OLD_IMAGES, for expired = 'keep'")
        }
        Some(_) => Some("the stream's view type must be NEW_IMAGE or NEW_AND_OLD_IMAGES"),
    }
}

/// Patterns are alternatives, so a filter is safe if it has all of ours.
fn filter_problem(mapping: &Mapping, feed: &Feed) -> Option<&'static str> {
    let parse = |pattern: Option<&str>| serde_json::from_str::<Value>(pattern?).ok();
    let deployed: Vec<_> =
        mapping.filter_criteria()?.filters().iter().map(|filter| parse(filter.pattern())).collect();
    let ours = feed.filter.as_ref().and_then(|criteria| criteria["Filters"].as_array());
    let is_safe = deployed.is_empty()
        || ours.is_some_and(|ours| {
            ours.iter().all(|filter| deployed.contains(&parse(filter["Pattern"].as_str())))
        });
    (!is_safe).then_some(
        "the event filter may drop changes that the projections need; use the one that `check --json` prints",
    )
}

fn delivery_problems(mapping: &Mapping) -> impl Iterator<Item = &'static str> {
    let destination = mapping.destination_config().and_then(|config| config.on_failure()?.destination());
    let found = [
        (
            mapping.filter_criteria_error().is_some(),
            "the event filter is encrypted and cannot be read, so it may drop changes; allow kms:Decrypt on its key",
        ),
        (
            !mapping.function_response_types().contains(&FunctionResponseType::ReportBatchItemFailures),
            "ReportBatchItemFailures is off, so records that fail are taken as done and lost",
        ),
        (
            mapping.starting_position == Some(EventSourcePosition::Latest),
            "the mapping starts at LATEST, which skips records while it is created or updated; use TRIM_HORIZON",
        ),
        (
            matches!(mapping.state(), Some("Disabled" | "Disabling")),
            "the mapping is disabled, and the stream drops records after 24 hours",
        ),
        (
            destination.is_none_or(str::is_empty),
            "there is no failure destination, so records that run out of retries or age vanish; add an S3 bucket",
        ),
        (
            destination.is_some_and(|arn| !arn.is_empty() && !arn.contains(":s3:")),
            "the failure destination gets only pointers into the stream, which expire with it; use an S3 bucket",
        ),
    ];
    found.into_iter().filter_map(|(is_present, problem)| is_present.then_some(problem))
}
