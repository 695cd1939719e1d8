//! The `waypost` binary.

fn main() -> std::process::ExitCode {
    waypost::main()
}
