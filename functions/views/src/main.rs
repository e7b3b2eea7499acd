//! The Lambda function for a file of SQL views, which `ROWFOLD_VIEWS` names.

fn main() -> std::process::ExitCode {
    rowfold::lambda::run(rowfold::App::new())
}
