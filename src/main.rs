fn main() {
    std::process::exit(cpatch::cli::main());
}
