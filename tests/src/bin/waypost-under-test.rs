//! The `waypost` binary again. Cargo builds a program for the tests of its own package only.

fn main() -> std::process::ExitCode {
    waypost::main()
}
