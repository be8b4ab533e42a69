//! The project's chores, run as `cargo xtask COMMAND`.

mod ebpf;
mod shell;

use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    BuildEbpf(ebpf::Args),
}

fn main() -> anyhow::Result<()> {
    match Task::parse() {
        Task::BuildEbpf(args) => ebpf::run(args),
    }
}
