//! The bank's rules, its read model and its one effect.

use rowfold::command::{Aggregate, AggregateSpec, Decision};
use rowfold::jobs::{Attempt, Handler};
use rowfold::{App, BoxError, Effect, Event, Fold, FoldSpec, Key, Number, Step, StreamId};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const KIND: &str = "account";
/// Short enough that no balance outgrows a number's 38 digits.
const LONGEST_AMOUNT: usize = 14;

pub fn app() -> App {
    App::new().aggregate(&Account).fold(Balances).handler(Printer)
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub enum Command {
    Deposit { amount: Number },
    Withdraw { amount: Number },
    Transfer { amount: Number, to: String },
}

#[derive(Serialize, Deserialize)]
pub enum AccountEvent {
    Deposited { amount: Number },
    Withdrawn { amount: Number },
}

impl AccountEvent {
    fn apply_to(&self, balance: &mut Number) {
        match self {
            Self::Deposited { amount } => *balance += amount,
            Self::Withdrawn { amount } => *balance -= amount,
        }
    }
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct State {
    balance: Number,
}

pub struct Account;

impl Aggregate for Account {
    type State = State;
    type Command = Command;
    type Event = AccountEvent;

    fn spec(&self) -> AggregateSpec {
        AggregateSpec::new(KIND)
    }

    fn initial(&self) -> State {
        State { balance: Number::ZERO }
    }

    fn evolve(&self, mut state: State, event: &Event<AccountEvent>) -> State {
        event.data.apply_to(&mut state.balance);
        state
    }

    fn invariants(&self, _: &State, command: &Command) -> Result<(), BoxError> {
        let (Command::Deposit { amount } | Command::Withdraw { amount } | Command::Transfer { amount, .. }) =
            command;
        if *amount <= Number::ZERO || amount.to_string().len() > LONGEST_AMOUNT {
            return Err(
                format!("an amount is above zero, and at most {LONGEST_AMOUNT} characters long").into()
            );
        }
        Ok(())
    }

    fn decide(
        &self,
        state: &State,
        command: &Command,
        decision: &mut Decision<'_, Self>,
    ) -> Result<(), BoxError> {
        match command.clone() {
            Command::Deposit { amount } => decision.emit(&AccountEvent::Deposited { amount }),
            Command::Withdraw { amount } | Command::Transfer { amount, .. } if amount > state.balance => {
                return Err("it would overdraw the account".into());
            }
            Command::Withdraw { amount } => decision.emit(&AccountEvent::Withdrawn { amount }),
            Command::Transfer { to, .. } if to.is_empty() || to == decision.stream().id() => {
                return Err("a transfer goes to another account".into());
            }
            // A deposit cannot be refused, so the other account is not loaded, and causes no conflict.
            Command::Transfer { amount, to } => {
                decision.emit(&AccountEvent::Withdrawn { amount: amount.clone() });
                decision.emit_to(StreamId::new(KIND, to), &AccountEvent::Deposited { amount });
            }
        }
        Ok(())
    }
}

#[derive(Serialize, Deserialize)]
struct Balance {
    account: String,
    balance: Number,
    events: u64,
}

struct Balances;

impl Fold for Balances {
    type Event = AccountEvent;
    type Row = Balance;
    type KeyedBy = StreamId;

    fn spec(&self) -> FoldSpec {
        FoldSpec::new("balance").events(KIND, ["Deposited", "Withdrawn"]).emits()
    }

    fn key(&self, stream: &StreamId) -> Option<Key> {
        Some(Key::new(stream.id()))
    }

    fn initial(&self, first: &Event<AccountEvent>) -> Balance {
        Balance { account: first.stream.id().into(), balance: Number::ZERO, events: 0 }
    }

    fn evolve(&self, mut row: Balance, event: &Event<AccountEvent>) -> Result<Step<Balance>, BoxError> {
        event.data.apply_to(&mut row.balance);
        row.events += 1;
        let statement = Statement { account: row.account.clone(), balance: row.balance.clone() };
        Ok(Step::Keep(row).emit(&statement))
    }
}

#[derive(Serialize, Deserialize)]
struct Statement {
    account: String,
    balance: Number,
}

impl Effect for Statement {
    const KIND: &str = "statement";
}

/// Stands where a real bank would have its mail client.
struct Printer;

impl Handler for Printer {
    type Effect = Statement;

    async fn handle(
        &self,
        Statement { account, balance }: Statement,
        attempt: &Attempt<'_>,
    ) -> Result<(), BoxError> {
        let line = format!("statement {}: {account:?} has {balance}\n", attempt.job().id);
        Ok(std::io::Write::write_all(&mut std::io::stdout(), line.as_bytes())?)
    }
}
