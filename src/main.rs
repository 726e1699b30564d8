fn main() -> std::process::ExitCode {
    upkeel::main()
}
