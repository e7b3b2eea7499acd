//! The customer-managed KMS keys of all that the function reads, writes or sends to.

use std::collections::BTreeSet;

use aws_config::{Region, SdkConfig};
use aws_sdk_dynamodb::error::ProvideErrorMetadata;
use aws_sdk_kms::types::{KeyManagerType, KeyState};
use aws_sdk_sqs::types::QueueAttributeName;

use super::problem::{Problems, Result};
use super::sinks::queue_attribute;
use super::template::{Parameters, members};
use crate::cli::output::tell;
use crate::{ErrorKind, aws};

/// A table, a queue or a secret that is under a key.
struct KeyUse {
    user: String,
    /// An id, an alias, or the ARN of either.
    key: String,
    /// For the region of the table or the queue.
    config: SdkConfig,
    /// The template's parameter that lists such keys, and what the role may do with them.
    grant: (&'static str, &'static str),
}

const TABLE_KEYS: (&str, &str) = ("TableKeyArns", "kms:Decrypt");
const SECRET_KEY: (&str, &str) = ("SecretKeyArn", "kms:Decrypt");
const QUEUE_KEYS: (&str, &str) = ("QueueKeyArns", "kms:Decrypt and kms:GenerateDataKey");

/// The parameters that grant the keys of these tables, of a secret with its key, and of the queues in `parameters`.
pub(super) async fn grants(
    (config, dynamodb): &(SdkConfig, aws_sdk_dynamodb::Client),
    tables: BTreeSet<&str>,
    secret: Option<(String, Option<String>)>,
    parameters: &Parameters,
) -> Result<Parameters> {
    let mut uses = Vec::new();
    if let Some((arn, Some(key))) = secret {
        uses.push(KeyUse { user: format!("secret `{arn}`"), key, config: config.clone(), grant: SECRET_KEY });
    }
    for table in tables {
        let key =
            aws::describe(dynamodb, table).await?.and_then(|table| table.sse_description?.kms_master_key_arn);
        let user = format!("table `{table}`");
        uses.extend(key.map(|key| KeyUse { user, key, config: config.clone(), grant: TABLE_KEYS }));
    }
    let sinks =
        BTreeSet::from_iter(members(parameters, "SinkArns").chain(members(parameters, "OtherSinkArns")));
    for arn in sinks.into_iter().filter(|arn| !arn.contains(":events:")) {
        uses.extend(queue_key(config, arn).await?);
    }
    let mut keys = Vec::new();
    for key_use in &uses {
        keys.push(key_use.customer_key().await);
    }
    let granted = uses.iter().zip(Problems::gather(keys)?).filter_map(|(key_use, key)| Some((key_use, key?)));
    let granted = Vec::from_iter(granted);
    for (KeyUse { user, grant: (_, actions), .. }, key) in &granted {
        tell(
            "note",
            format_args!(
                "the function's role gets {actions} on {key}, for {user}. The key's policy must allow that too"
            ),
        );
    }
    let list = |grant: (&str, &str)| {
        let keys = granted.iter().filter(|(key_use, _)| key_use.grant == grant).map(|(_, key)| key.as_str());
        (grant.0.into(), Vec::from_iter(BTreeSet::from_iter(keys)).join(","))
    };
    Ok([TABLE_KEYS, QUEUE_KEYS, SECRET_KEY].map(list).into())
}

/// `OtherSinkArns` may hold a pattern, or a queue that only the function may use. Neither stops a deploy.
async fn queue_key(config: &SdkConfig, arn: &str) -> Result<Option<KeyUse>> {
    let reason = match Vec::from_iter(arn.split(':'))[..] {
        ["arn", _, "sqs", region, account, name] if !arn.contains(['*', '?']) => {
            let config = config.to_builder().region(Region::new(region.to_owned())).build();
            match queue_attribute(&config, (name, Some(account)), QueueAttributeName::KmsMasterKeyId).await {
                Ok(Some(key)) => {
                    let user = format!("queue `{name}`");
                    return Ok(key.map(|key| KeyUse { user, key, config, grant: QUEUE_KEYS }));
                }
                Ok(None) => "there is no such queue".into(),
                Err(error) if error.kind() == ErrorKind::Misuse => {
                    format!("that takes sqs:GetQueueUrl and sqs:GetQueueAttributes ({error})")
                }
                Err(error) => return Err(error.into()),
            }
        }
        _ => "it is not one queue's ARN".into(),
    };
    tell(
        "warning",
        format_args!("cannot tell whether {arn} is under a KMS key, as {reason}. No key is granted for it"),
    );
    Ok(None)
}

impl KeyUse {
    /// The key's own ARN, since a policy takes no other name. `None` if AWS manages it, which needs no grant.
    async fn customer_key(&self) -> Result<Option<String>> {
        if self.key.rsplit(':').next().is_some_and(|name| name.starts_with("alias/aws/")) {
            return Ok(None);
        }
        let subject = format!("{} is under the KMS key {}", self.user, self.key);
        let key = match aws_sdk_kms::Client::new(&self.config).describe_key().key_id(&self.key).send().await {
            Ok(reply) => reply.key_metadata,
            Err(failure) if failure.code() == Some("NotFoundException") => None,
            Err(failure) => {
                let error = aws::error(format_args!("{subject}, which cannot be looked up"), &failure);
                return Err(Problems::new(format_args!(
                    "{error}. Whoever deploys needs kms:DescribeKey on it, from their own policy and the key's"
                )));
            }
        };
        let Some(key) = key else {
            return Err(Problems::new(format_args!(
                "{subject}, which does not exist. Put it under a key that does"
            )));
        };
        let cure: &[_] = match key.key_state() {
            _ if key.key_manager() == Some(&KeyManagerType::Aws) => return Ok(None),
            Some(KeyState::Enabled | KeyState::Updating) => return Ok(key.arn),
            Some(KeyState::Disabled) => &["enable-key"],
            Some(KeyState::PendingDeletion) => &["cancel-key-deletion", "enable-key"],
            _ => &[],
        };
        let (state, arn) =
            (key.key_state().map_or("unusable", KeyState::as_str), key.arn().unwrap_or_default());
        Err(Problems::with_cure(
            format_args!("{subject}, which is {state}. Use another key, or enable this one"),
            cure.iter().map(|command| format!("aws kms {command} --key-id {arn}")),
        ))
    }
}
