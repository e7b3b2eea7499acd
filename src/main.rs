//! The command line, over a file of SQL views.

/// A replay frees on one thread what another has made, and the system's allocator is slow at that.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    rowfold::cli::run(rowfold::App::new())
}
