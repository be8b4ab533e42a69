//! `spent events`

use std::io::{self, Write};
use std::process::ExitCode;

use anstyle::Style;
use anyhow::{Result, ensure};
use serde_json::json;
use spent_sys::event::{self, Kind, Listed, Refusal};

const BOLD: Style = Style::new().bold();
const GROUPS: [(Kind, &str); 4] = [
    (Kind::Hardware, "Hardware"),
    (Kind::Software, "Software"),
    (Kind::Cache, "Caches"),
    (Kind::Pmu, "Named by a PMU"),
];

/// List the events that this machine can sample
///
/// Each event is opened to see that it works. Give one to `spent record -e`.
#[derive(clap::Args)]
pub struct Args {
    /// Also list the events that cannot be sampled here, each with the reason
    #[arg(long)]
    all: bool,
    /// Print a JSON array
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<ExitCode> {
    ensure!(!event::is_denied(), "cannot try the events: {}", Refusal::Denied);
    let mut events = event::survey();
    let refused = events.iter().filter(|event| event.refusal.is_some()).count();
    events.retain(|event| args.all || event.refusal.is_none());

    let mut out = anstream::stdout().lock();
    if args.json {
        let row = |event: &Listed| {
            let (name, kind, refused) = (&event.name, event.kind, event.refusal.as_ref().map(Refusal::to_string));
            json!({"name": name, "kind": kind, "type": event.perf_type, "config": event.config, "refused": refused})
        };
        writeln!(out, "{:#}", serde_json::Value::from_iter(events.iter().map(row)))?;
    } else {
        write_list(&mut out, &events)?;
        write_advice(&mut out, events.iter().any(|event| event.name == "cycles" && event.refusal.is_none()))?;
        if !args.all && refused > 0 {
            writeln!(out, "\n{refused} more events cannot be sampled here; `spent events --all` says why.")?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn write_list(out: &mut impl Write, events: &[Listed]) -> io::Result<()> {
    let width = events.iter().map(|event| event.name.len()).max().unwrap_or(0);
    for (kind, title) in GROUPS.into_iter().filter(|(kind, _)| events.iter().any(|event| event.kind == *kind)) {
        writeln!(out, "{BOLD}{title}{BOLD:#}")?;
        for event in events.iter().filter(|event| event.kind == kind) {
            let note = event.refusal.as_ref().map_or(event.meaning.to_owned(), |why| format!("no: {why}"));
            writeln!(out, "{}", format!("  {:width$}  {note}", event.name).trim_end())?;
        }
        writeln!(out)?;
    }
    Ok(())
}

fn write_advice(out: &mut impl Write, has_cycles: bool) -> io::Result<()> {
    if has_cycles {
        writeln!(out, "For a plain CPU profile use {BOLD}cycles{BOLD:#}, the default here.")?;
        writeln!(out, "Raw codes from the processor's manual work too: -e r1a8, or -e cpu/event=0xa8,umask=0x1/.")?;
    } else {
        writeln!(out, "For a plain CPU profile use {BOLD}cpu-clock{BOLD:#}, the default here.")?;
        writeln!(out, "Hardware events and raw codes need a PMU, which this machine lacks or its hypervisor hides.")?;
    }
    writeln!(out, "`instructions` is not time: one that waits for memory counts as much as one that takes a cycle,")?;
    writeln!(out, "so the slowest code can look the cheapest.")
}
