use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use aws_sdk_eventbridge::Client;
use aws_sdk_eventbridge::types::{PutEventsRequestEntry, PutEventsResultEntry};
use tokio::sync::OnceCell;
use tokio::time::Instant;

use super::Service;
use crate::jobs::Job;
use crate::value::Map;
use crate::{App, Error, ErrorKind, Result, Value, aws};

const SOURCE: &str = "rowfold";
/// For how long a bus is taken to be there still. Asking has a low quota.
const TRUST: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(in crate::jobs) struct EventBridge {
    client: OnceCell<Client>,
    seen: Mutex<Map<String, Instant>>,
}

impl App {
    /// Sends jobs of the kind `eventbridge:BUS` with this client. The Lambda function and the command
    /// line make one themselves.
    #[must_use]
    pub fn eventbridge(self, client: Client) -> Self {
        self.sink(EventBridge { client: client.into(), ..EventBridge::default() })
    }
}

/// EventBridge refuses an integer beyond 64 bits, so it goes as a string.
fn narrow(value: Value) -> Value {
    match value {
        Value::Number(number) if number.to_i64().is_none() && !number.to_string().contains('.') => {
            number.to_string().into()
        }
        Value::List(values) | Value::Set(values) => Value::List(values.into_iter().map(narrow).collect()),
        Value::Map(item) => Value::Map(item.into_iter().map(|(name, value)| (name, narrow(value))).collect()),
        other => other,
    }
}

impl EventBridge {
    /// Events for a bus that does not exist are accepted and dropped.
    async fn check_bus(&self, client: &Client, bus: &str) -> Result<()> {
        let seen = || self.seen.lock().unwrap_or_else(PoisonError::into_inner);
        if seen().get(bus).is_none_or(|at| at.elapsed() > TRUST) {
            let reply = client.describe_event_bus().name(bus).send().await;
            reply.map_err(|failure| aws::error(format_args!("bus `{bus}`"), &failure))?;
            seen().insert(bus.into(), Instant::now());
        }
        Ok(())
    }
}

impl Service for EventBridge {
    const SCHEME: &str = crate::projection::EVENTBRIDGE;
    const MOST_BYTES: usize = 999_999;
    type Entry = PutEventsRequestEntry;

    fn entry(bus: &str, job: &Job, message: crate::Item) -> Result<(Self::Entry, usize)> {
        let (detail, detail_type) =
            (narrow(message.into()).to_string(), job.projection.as_deref().unwrap_or("job"));
        let size = SOURCE.len() + detail_type.len() + detail.len();
        let entry =
            PutEventsRequestEntry::builder().event_bus_name(bus).source(SOURCE).detail_type(detail_type);
        Ok((entry.detail(detail).build(), size))
    }

    async fn send(&self, bus: &str, entries: Vec<Self::Entry>) -> Result<Vec<Result<()>>> {
        let client =
            self.client.get_or_try_init(|| async { aws::config().await.map(|it| Client::new(&it)) }).await?;
        self.check_bus(client, bus).await?;
        let count = entries.len();
        let reply = client.put_events().set_entries(Some(entries)).send().await;
        let reply = reply.map_err(|failure| aws::error(format_args!("bus `{bus}`"), &failure))?;
        if reply.entries().len() != count {
            return Err(Error::unavailable(format_args!("bus `{bus}`: the reply leaves events out")));
        }
        let outcome = |entry: &PutEventsResultEntry| {
            let Some(code) = entry.error_code() else { return Ok(()) };
            let is_passing = ["InternalFailure", "InternalException", "ThrottlingException"].contains(&code);
            Err(Error::new(
                if is_passing { ErrorKind::Unavailable } else { ErrorKind::Poison },
                format_args!("bus `{bus}`: {code}: {}", entry.error_message().unwrap_or("no message")),
            ))
        };
        Ok(reply.entries().iter().map(outcome).collect())
    }
}
