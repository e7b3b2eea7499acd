//! The app and the report reader that the fold tests share.

use rowfold::{App, Outcome, Report};

use crate::support::words::Words;

pub fn by_stream() -> App {
    App::new().fold(Words::BY_STREAM)
}

/// The outcome of each input, in the order of the batch.
pub fn outcomes(report: &Report) -> Vec<Outcome> {
    let mut verdicts: Vec<_> = report.verdicts().filter(|verdict| verdict.input.is_some()).collect();
    verdicts.sort_by_key(|verdict| verdict.input);
    verdicts.iter().map(|verdict| verdict.outcome.clone()).collect()
}
