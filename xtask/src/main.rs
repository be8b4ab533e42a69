//! The project's chores, run as `cargo xtask COMMAND`.

mod apt;
mod arch;
mod bench;
mod collector;
mod containers;
mod cross;
mod dist;
mod ebpf;
mod example;
mod runtimes;
mod shell;
mod tally;
mod test;
mod vm;

use std::process::ExitCode;

use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Build spent, and profile a bundled example
    Run,
    Test(test::Args),
    Vm(vm::Args),
    Runtimes(runtimes::Args),
    /// Build an OpenTelemetry Collector from its Go modules, and push to it under sudo
    Collector,
    Containers(containers::Args),
    BuildEbpf(ebpf::Args),
    Bench(bench::Args),
    Dist(dist::Args),
    CrossClippy(cross::ClippyArgs),
}

fn main() -> anyhow::Result<ExitCode> {
    match Task::parse() {
        Task::Run => example::run()?,
        Task::Test(args) => return test::run(args),
        Task::Vm(args) => return vm::run(args),
        Task::Runtimes(args) => return runtimes::run(args),
        Task::Collector => return collector::run(),
        Task::Containers(args) => return containers::run(args),
        Task::BuildEbpf(args) => ebpf::run(args)?,
        Task::Bench(args) => return bench::run(args),
        Task::Dist(args) => dist::run(args)?,
        Task::CrossClippy(args) => cross::clippy(args)?,
    }
    Ok(ExitCode::SUCCESS)
}
