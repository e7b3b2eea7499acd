//! The types of `aws_lambda_events` and `serde_dynamo`, for handlers that have them already.

use aws_lambda_events::dynamodb::EventRecord;

use crate::{Error, Input, Item, Result};

/// Prefer [`Input::from_json`] where you have the payload: that type fails a whole batch for one
/// odd record, and cannot hold the times of a Kinesis stream.
impl TryFrom<&EventRecord> for Input {
    type Error = Error;

    fn try_from(record: &EventRecord) -> Result<Self> {
        let mut json = serde_json::to_value(record).map_err(Error::input)?;
        // That type turns a missing time into 1970.
        if record.change.approximate_creation_date_time.timestamp() == 0 {
            json["dynamodb"]["ApproximateCreationDateTime"].take();
        }
        Self::from_json(&json.to_string())?.pop().ok_or_else(|| Error::input("the record is empty"))
    }
}

impl TryFrom<&serde_dynamo::Item> for Item {
    type Error = Error;

    fn try_from(item: &serde_dynamo::Item) -> Result<Self> {
        Self::from_typed_json(&serde_json::to_string(item).map_err(Error::input)?)
    }
}

impl TryFrom<&Item> for serde_dynamo::Item {
    type Error = Error;

    fn try_from(item: &Item) -> Result<Self> {
        serde_json::from_str(&item.to_typed_json()).map_err(Error::input)
    }
}
