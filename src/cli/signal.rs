//! Stopping at Ctrl-C or SIGTERM.

use crate::{Error, Result};

/// `None` after Ctrl-C. That is safe in the middle of a batch: its position is not saved, so it comes again.
pub(super) async fn until_stopped<T>(work: impl Future<Output = Result<T>>) -> Result<Option<T>> {
    tokio::select! {
        biased;
        result = stop_signal() => result.map(|()| None).map_err(|error| Error::unavailable(format_args!("cannot listen for Ctrl-C: {error}"))),
        result = work => result.map(Some),
    }
}

pub(super) async fn stop_signal() -> std::io::Result<()> {
    #[cfg(unix)]
    {
        let mut terminate = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::terminate())?;
        tokio::select! {
            result = tokio::signal::ctrl_c() => result,
            _ = terminate.recv() => Ok(()),
        }
    }
    #[cfg(not(unix))]
    tokio::signal::ctrl_c().await
}
