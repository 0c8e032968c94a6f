fn main() -> std::process::ExitCode {
    esper_diff::main()
}
