//! Lets calls that are made at the same moment share one request, with no task in the background.

use std::sync::{Mutex, PoisonError};

use tokio::sync::oneshot::{self, error::TryRecvError};

use crate::{Error, Result};

type Waiting<I, O> = Vec<(I, oneshot::Sender<Result<O>>)>;

pub(super) struct Coalescer<I, O>(Mutex<Waiting<I, O>>);

impl<I, O> Default for Coalescer<I, O> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<I, O> Coalescer<I, O> {
    /// `fit` says how many of the waiting inputs one request takes. `send` answers for each in order.
    pub async fn call<F: Future<Output = Result<Vec<Result<O>>>>>(
        &self,
        input: I,
        fit: impl Fn(&[&I]) -> usize,
        send: impl Fn(Vec<I>) -> F,
    ) -> Result<O> {
        let waiting = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let dropped = || Err(Error::unavailable("the request that carried this one was given up"));
        let (reply, mut answer) = oneshot::channel();
        waiting().push((input, reply));
        tokio::task::yield_now().await;
        loop {
            match answer.try_recv() {
                Ok(answer) => return answer,
                Err(TryRecvError::Closed) => return dropped(),
                Err(TryRecvError::Empty) => {}
            }
            let (inputs, replies): (Vec<_>, Vec<_>) = {
                let mut waiting = waiting();
                waiting.retain(|(_, reply)| !reply.is_closed());
                let count = fit(&waiting.iter().map(|(input, _)| input).collect::<Vec<_>>())
                    .max(1)
                    .min(waiting.len());
                waiting.drain(..count).unzip()
            };
            if inputs.is_empty() {
                return answer.await.unwrap_or_else(|_| dropped());
            }
            let answers = send(inputs)
                .await
                .unwrap_or_else(|error| replies.iter().map(|_| Err(error.clone())).collect());
            // Whoever asked may have stopped waiting.
            replies.into_iter().zip(answers).for_each(|(reply, answer)| drop(reply.send(answer)));
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::poll;

    use super::*;

    #[tokio::test]
    async fn a_call_fails_for_now_if_the_one_that_carried_it_is_dropped() {
        let coalescer = Coalescer::<u8, u8>::default();
        let call = |input| Box::pin(coalescer.call(input, |inputs| inputs.len(), |_| std::future::pending()));
        let (mut carrier, mut carried) = (call(1), call(2));
        assert!(poll!(&mut carrier).is_pending() && poll!(&mut carried).is_pending());
        assert!(poll!(&mut carrier).is_pending());
        drop(carrier);
        assert!(carried.await.is_err_and(|error| error.is_transient()));
    }
}
