//! The worked example: each account's balance, folded from its events.

use rowfold::{App, BoxError, Event, Fold, FoldSpec, Item, Key, Number, Step, StreamId};
use serde::{Deserialize, Serialize};

/// The app that both binaries run.
pub fn app() -> App {
    App::new().fold(Balances).erase(erase)
}

/// A forgotten account keeps its amounts, so that the books still add up, and nothing else.
fn erase(event: &mut Event) {
    let amount = std::mem::take(&mut event.data).into_item().and_then(|mut data| data.remove("amount"));
    (event.data, event.meta) = (Item::from_iter(amount.map(|amount| ("amount", amount))).into(), Item::new());
}

#[derive(Deserialize)]
enum AccountEvent {
    Deposited { amount: Number },
    Withdrawn { amount: Number },
    Closed,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Balance {
    account: String,
    balance: Number,
    /// How many events were applied.
    events: u64,
}

struct Balances;

impl Fold for Balances {
    type Event = AccountEvent;
    type Row = Balance;
    type KeyedBy = StreamId;

    fn spec(&self) -> FoldSpec {
        FoldSpec::new("balance")
            .events("account", ["Deposited", "Withdrawn", "Closed"])
            .queried_by(["balance"])
    }

    fn key(&self, stream: &StreamId) -> Option<Key> {
        Some(Key::new(stream.id()))
    }

    fn initial(&self, first: &Event<AccountEvent>) -> Balance {
        Balance { account: first.stream.id().into(), balance: Number::ZERO, events: 0 }
    }

    fn evolve(&self, mut row: Balance, event: &Event<AccountEvent>) -> Result<Step<Balance>, BoxError> {
        match &event.data {
            AccountEvent::Deposited { amount } => row.balance += amount,
            AccountEvent::Withdrawn { amount } if *amount > row.balance => {
                return Ok(Step::reject("it would overdraw"));
            }
            AccountEvent::Withdrawn { amount } => row.balance -= amount,
            AccountEvent::Closed => return Ok(Step::Remove),
        }
        row.events += 1;
        Ok(Step::Keep(row))
    }
}

#[cfg(test)]
mod tests {
    use rowfold::Trial;

    use super::AccountEvent::{Closed, Deposited, Withdrawn};
    use super::*;

    #[test]
    fn an_overdraft_is_rejected_and_not_counted() {
        let mut trial = Trial::new(Balances);
        trial.apply("account#a", Deposited { amount: 10.into() }).unwrap();
        let step = trial.apply("account#a", Withdrawn { amount: 11.into() }).unwrap();
        assert_eq!(step, Some(Step::reject("it would overdraw")));
        assert_eq!(
            trial.row(&Key::new("a")),
            Some(Balance { account: "a".into(), balance: 10.into(), events: 1 })
        );
    }

    #[test]
    fn closing_removes_the_row() {
        let mut trial = Trial::new(Balances);
        trial.apply("account#a", Deposited { amount: 10.into() }).unwrap();
        trial.apply("account#a", Closed).unwrap();
        assert_eq!(trial.row(&Key::new("a")), None);
    }
}
