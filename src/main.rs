//! The `outgate` binary.

fn main() -> std::process::ExitCode {
    outgate::main()
}
