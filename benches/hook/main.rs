//! What the cap costs: `cargo bench --bench hook`, or with `-- process` or `-- client` for one half.

mod client;
mod codex;
mod process;
#[path = "../../tests/support/mod.rs"]
mod support;
#[path = "../support/mod.rs"]
mod timing;

fn main() {
    let asked = |half: &str| std::env::args().any(|argument| argument == half);
    if asked("codex") {
        return codex::report();
    }
    if !asked("client") {
        process::report();
    }
    if !asked("process") {
        client::report();
    }
}
