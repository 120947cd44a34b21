fn main() -> std::process::ExitCode {
    proxgate::main()
}
