fn main() -> std::process::ExitCode {
    gfxmatrix::run_cli()
}
