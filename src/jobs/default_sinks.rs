//! The sinks that the command line and the Lambda function bring along.

use crate::{App, Error, Result};

impl App {
    /// Adds a sink for each service in this build, with the SDK's usual settings, and refuses a view
    /// that publishes to another. Messages will say that they came from `store`.
    pub(crate) fn with_default_sinks(self, store: &str) -> Result<Self> {
        let mut app = self;
        app.store_name = Some(store.into());
        #[cfg(feature = "sqs")]
        let app = app.sink(super::sinks::Sqs::default());
        #[cfg(feature = "eventbridge")]
        let app = app.sink(super::sinks::EventBridge::default());
        let mut kinds = app.views.iter().filter_map(|view| view.publish.as_deref());
        match kinds.find_map(|kind| kind.split_once(':').filter(|_| app.handler_for(kind).is_none())) {
            Some((service, _)) => Err(Error::misuse(format_args!(
                "a view publishes to a service that this build lacks; build it with the feature `{service}`"
            ))),
            None => Ok(app),
        }
    }
}
