fn main() -> std::process::ExitCode {
    graphfeed::cli::main()
}
