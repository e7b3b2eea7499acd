//! Sorts the failures of AWS calls into the engine's kinds of error.

use aws_sdk_dynamodb::error::{ProvideErrorMetadata, SdkError};

use crate::{Error, ErrorKind};

const LOGIN_PROFILE: &str = "this build cannot assume a role from a profile made by `aws login`; \
    pass its credentials on with eval \"$(aws configure export-credentials --format env)\"";

/// Sorts a failed call. `place` says what was being used, such as a table.
pub(crate) fn error<E, R>(place: impl std::fmt::Display, failure: &SdkError<E, R>) -> Error
where
    E: ProvideErrorMetadata + std::error::Error + 'static,
    R: std::fmt::Debug + 'static,
{
    let Some(code) = failure.code() else {
        let causes = std::iter::successors(Some(failure as &dyn std::error::Error), |error| error.source());
        let causes = causes.map(ToString::to_string).collect::<Vec<_>>().join(": ");
        if causes.contains("credentials-login") {
            return Error::misuse(format_args!("{place}: {LOGIN_PROFILE}"));
        }
        let is_setup = matches!(failure, SdkError::ConstructionFailure(_)) || causes.contains("credential");
        let kind = if is_setup { ErrorKind::Misuse } else { ErrorKind::Unavailable };
        return Error::new(kind, format_args!("{place}: {causes}"));
    };
    let message = failure.message().unwrap_or("no message");
    refusal(place, code, message)
}

/// Sorts a service's own answer.
pub(crate) fn refusal(place: impl std::fmt::Display, code: &str, message: &str) -> Error {
    const THROTTLING: [&str; 3] = ["Throttl", "ProvisionedThroughputExceeded", "RequestLimitExceeded"];
    let text = format!("{place}: {code}: {message}");
    if THROTTLING.iter().any(|start| code.starts_with(start)) {
        return Error::throttled(text);
    }
    Error::new(kind_of(code, message), text)
}

pub(crate) fn kind_of(code: &str, message: &str) -> ErrorKind {
    const SETUP: [&str; 9] = [
        "NotFound",
        "NoSuch",
        "AccessDenied",
        "UnrecognizedClient",
        "InvalidSignature",
        "MissingAuthentication",
        "IncompleteSignature",
        "InvalidAccessKey",
        "InvalidParameter",
    ];
    // A table with other keys than ours refuses every write alike. That is no input's fault.
    let is_about_the_table = ["schema", "Missing the key", "Type mismatch for key", "ableName"]
        .iter()
        .any(|s| message.contains(s));
    match code {
        "ValidationException" | "ValidationError" if is_about_the_table => ErrorKind::Misuse,
        "ValidationException" | "ValidationError" => ErrorKind::Poison,
        _ if code.starts_with("ItemCollectionSizeLimit") => ErrorKind::TooLarge,
        _ if SETUP.iter().any(|part| code.contains(part)) => ErrorKind::Misuse,
        _ => ErrorKind::Unavailable,
    }
}

pub(crate) fn table_error<E, R>(table: &str, failure: &SdkError<E, R>) -> Error
where
    E: ProvideErrorMetadata + std::error::Error + 'static,
    R: std::fmt::Debug + 'static,
{
    if failure.code() == Some("ResourceNotFoundException") {
        return Error::misuse(format_args!(
            "DynamoDB has no table `{table}` in this region; `rowfold init` creates a store's and a journal's tables"
        ));
    }
    error(format_args!("table `{table}`"), failure)
}

/// A refused read is about the request or the table, never about one input.
pub(crate) fn read_error<E, R>(table: &str, failure: &SdkError<E, R>) -> Error
where
    E: ProvideErrorMetadata + std::error::Error + 'static,
    R: std::fmt::Debug + 'static,
{
    let error = table_error(table, failure);
    if error.is_poison() { Error::misuse(error) } else { error }
}
