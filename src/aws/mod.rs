//! What the AWS back ends share: the SDK's settings, its errors, and DynamoDB's values and tables.

mod dynamodb;
mod errors;

use std::time::Duration;

use aws_config::credential_process::CredentialProcessProvider;
use aws_config::timeout::TimeoutConfig;
use aws_config::{BehaviorVersion, SdkConfig};
pub(crate) use dynamodb::*;
pub(crate) use errors::*;

use crate::{Error, Result};

const EXPORT_CREDENTIALS: &str = "aws configure export-credentials --format process";

/// The SDK's usual chain, with timeouts. It sets none itself, so one stalled request would
/// otherwise use up a whole invocation.
pub(crate) async fn config() -> Result<SdkConfig> {
    let timeouts = TimeoutConfig::builder()
        .connect_timeout(Duration::from_secs(3))
        .operation_attempt_timeout(Duration::from_secs(10))
        .operation_timeout(Duration::from_secs(30));
    let mut loader = aws_config::defaults(BehaviorVersion::latest()).timeout_config(timeouts.build());
    if uses_a_login_profile().await {
        loader = loader.credentials_provider(CredentialProcessProvider::new(EXPORT_CREDENTIALS.into()));
    }
    let config = loader.load().await;
    match config.region() {
        Some(_) => Ok(config),
        None => Err(Error::misuse("no AWS region is set; set AWS_REGION, or a region in your AWS profile")),
    }
}

/// The SDK reads a profile made by `aws login` only with its sign-in client, which this build lacks. The AWS CLI
/// that made the profile can give its credentials, and renews them. Keys in the environment come first, as always.
async fn uses_a_login_profile() -> bool {
    if std::env::var_os("AWS_ACCESS_KEY_ID").is_some() {
        return false;
    }
    let profiles =
        aws_config::profile::load(&Default::default(), &Default::default(), &Default::default(), None).await;
    profiles.is_ok_and(|profiles| profiles.get("login_session").is_some())
}
