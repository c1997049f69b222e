//! Inspects and evicts what cache-runtime keeps in Redis.

fn main() -> std::process::ExitCode {
    cache_runtime::cli::main()
}
