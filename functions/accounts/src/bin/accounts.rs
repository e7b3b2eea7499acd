//! The Lambda function that keeps balances.

fn main() -> std::process::ExitCode {
    rowfold::lambda::run(accounts::app())
}
