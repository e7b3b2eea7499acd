use std::sync::{Mutex, PoisonError};

use aws_sdk_sqs::Client;
use aws_sdk_sqs::types::SendMessageBatchRequestEntry;
use aws_sdk_sqs::types::builders::SendMessageBatchRequestEntryBuilder;
use tokio::sync::OnceCell;

use super::Service;
use crate::jobs::Job;
use crate::value::Map;
use crate::value::name_of;
use crate::{App, Error, ErrorKind, Result, aws};

#[derive(Default)]
pub(in crate::jobs) struct Sqs {
    client: OnceCell<Client>,
    urls: Mutex<Map<String, String>>,
}

impl App {
    /// Sends jobs of the kind `sqs:QUEUE` with this client. The Lambda function and the command line
    /// make one themselves.
    #[must_use]
    pub fn sqs(self, client: Client) -> Self {
        self.sink(Sqs { client: client.into(), ..Sqs::default() })
    }
}

impl Sqs {
    async fn url(&self, client: &Client, queue: &str) -> Result<String> {
        let urls = || self.urls.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(url) = urls().get(queue) {
            return Ok(url.clone());
        }
        let reply = client.get_queue_url().queue_name(queue).send().await;
        let url = reply.map_err(|failure| aws::error(format_args!("queue `{queue}`"), &failure))?.queue_url;
        let url = url.ok_or_else(|| Error::unavailable(format_args!("SQS gave no URL for `{queue}`")))?;
        Ok(urls().entry(queue.into()).or_insert(url).clone())
    }
}

impl Service for Sqs {
    const SCHEME: &str = crate::projection::SQS;
    const MOST_BYTES: usize = 1 << 20;
    type Entry = SendMessageBatchRequestEntryBuilder;

    fn entry(queue: &str, job: &Job, message: crate::Item) -> Result<(Self::Entry, usize)> {
        // JSON has escaped the control characters. SQS refuses these two as well.
        let body = message.to_string().replace('\u{fffe}', "\\ufffe").replace('\u{ffff}', "\\uffff");
        let (size, entry) = (body.len(), SendMessageBatchRequestEntry::builder().message_body(body));
        if !queue.ends_with(".fifo") {
            return Ok((entry, size));
        }
        // A user's own id may hold what these may not.
        let id = if job.row.is_some() { job.id.to_string() } else { name_of(&[&job.id]) };
        Ok((entry.message_group_id(job.row.as_deref().unwrap_or(&id)).message_deduplication_id(id), size))
    }

    async fn send(&self, queue: &str, entries: Vec<Self::Entry>) -> Result<Vec<Result<()>>> {
        let client =
            self.client.get_or_try_init(|| async { aws::config().await.map(|it| Client::new(&it)) }).await?;
        let ids: Vec<_> = (0..entries.len()).map(|index| index.to_string()).collect();
        let entries =
            entries.into_iter().zip(&ids).map(|(entry, id)| entry.id(id).build().map_err(Error::misuse));
        let entries = entries.collect::<Result<_>>()?;
        let call =
            client.send_message_batch().queue_url(self.url(client, queue).await?).set_entries(Some(entries));
        let reply =
            call.send().await.map_err(|failure| aws::error(format_args!("queue `{queue}`"), &failure))?;
        let outcome = |id: &String| match reply.failed().iter().find(|failed| failed.id == *id) {
            Some(failed) => Err(Error::new(
                if failed.sender_fault { ErrorKind::Poison } else { ErrorKind::Unavailable },
                format_args!(
                    "queue `{queue}`: {}: {}",
                    failed.code,
                    failed.message().unwrap_or("no message")
                ),
            )),
            None if reply.successful().iter().any(|sent| sent.id == *id) => Ok(()),
            None => {
                Err(Error::unavailable(format_args!("queue `{queue}`: the reply leaves the message out")))
            }
        };
        Ok(ids.iter().map(outcome).collect())
    }
}
