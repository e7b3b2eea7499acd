//! `Trial` runs a fold with no engine or store, for users' own unit tests.

use crate::support::words::{Words, said};

#[test]
fn a_trial_applies_a_stored_event() {
    let mut trial = rowfold::Trial::new(Words::BY_STREAM);
    let event = said("a", 7, "reject");
    assert!(matches!(trial.apply_stored(&event), Ok(Some(rowfold::Step::Reject(_)))));
}
