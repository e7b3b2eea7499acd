//! The command line, over a file of SQL views.

fn main() -> std::process::ExitCode {
    rowfold::cli::run(rowfold::App::new())
}
