//! A fold takes events from any table, unless the settings bind it to one.

use crate::support::dynamo::Dynamo;
use crate::support::projects::init_accounts;
use crate::support::runtime::Function;
use crate::support::{balance, deposit, record};

#[test]
fn events_are_taken_from_a_table_of_another_name_unless_one_is_bound() {
    let project = init_accounts(&Dynamo::start());
    let event = [record("replica", "INSERT", 1, &deposit("a", 1, 1))];
    assert!(Function::start(&project, "accounts").failures(&event).is_empty());
    assert_eq!(project.rows("balance"), [balance("a", 1, 1)]);
    let bound = project.with("ROWFOLD_SOURCES", "events=original");
    assert_eq!(Function::start(&bound, "accounts").failures(&event), ["1"]);
}
