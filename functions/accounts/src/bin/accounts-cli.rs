//! The whole command line, for balances.

fn main() -> std::process::ExitCode {
    rowfold::cli::run(accounts::app())
}
