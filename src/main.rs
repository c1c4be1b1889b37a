fn main() -> std::process::ExitCode {
    convprobe::main()
}
