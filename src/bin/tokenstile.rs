fn main() -> std::process::ExitCode {
    tokenstile::cli::main()
}
