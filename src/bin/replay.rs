fn main() -> std::process::ExitCode {
    skewbench::replay_main()
}
