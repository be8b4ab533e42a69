fn main() -> std::process::ExitCode {
    spent::main()
}
