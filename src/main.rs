fn main() {
    graphfeed::cli::main()
}
