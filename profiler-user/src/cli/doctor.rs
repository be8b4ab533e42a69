//! `spent doctor`

use std::env;
use std::io::Write;
use std::process::ExitCode;

use anstyle::{AnsiColor, Style};
use anyhow::Result;
use spent_capture::bpf::check_kernel_features;
use spent_symbols::binary::Binary;
use spent_symbols::{self as symbols, DebugSearch};
use spent_sys::event::Event;
use spent_sys::files::{Root, open_regular};
use spent_sys::machine::{self, Fault, Finding};

/// The rate at which a command is recorded by default.
const USUAL_RATE: u64 = 999;

const OK: (&str, Style) = ("ok", AnsiColor::Green.on_default());
const NOTE: (&str, Style) = ("note", AnsiColor::Yellow.on_default());
const FAIL: (&str, Style) = ("FAIL", AnsiColor::Red.on_default().bold());

/// Check that this machine can record, and say how to fix what is missing
///
/// Run it as you would run `spent record`, with sudo if you use it. It exits 1 if recording cannot work.
#[derive(clap::Args)]
pub struct Args {}

pub fn run(_: Args) -> Result<ExitCode> {
    let mut required = Vec::from(machine::requirements());
    if let Some(btf) = required.iter().position(|(topic, finding)| *topic == "BTF" && finding.is_ok()) {
        required.insert(btf + 1, ("features", check_kernel_features()));
    }
    let can_record = required.iter().all(|(_, finding)| finding.is_ok());
    // Without privileges, these would only repeat that there are none.
    let once_allowed =
        can_record.then(|| [("access", machine::reach()), ("PMU", pmu()), ("kernel names", kernel_names())]);
    let helpful = once_allowed.into_iter().flatten().chain([
        ("sample rate", sample_rate()),
        ("libc lines", libc_lines()),
        ("kernel lines", kernel_lines()),
        ("debuginfod", debuginfod()),
    ]);

    let mut out = anstream::stdout().lock();
    for ((topic, finding), if_faulty) in
        required.into_iter().map(|row| (row, FAIL)).chain(helpful.map(|row| (row, NOTE)))
    {
        let (mark, style) = if finding.is_ok() { OK } else { if_faulty };
        write!(out, "{style}{mark:4}{style:#}  {topic:12}  ")?;
        match finding {
            Ok(found) => writeln!(out, "{found}")?,
            Err(Fault { cause, remedy }) => writeln!(out, "{cause}\n{:20}→ {remedy}", "")?,
        }
    }
    if can_record {
        writeln!(out, "\nReady to record.")?;
        return Ok(ExitCode::SUCCESS);
    }
    writeln!(out, "\nRecording cannot work until each FAIL is mended. Reading a recording needs none of this.")?;
    Ok(ExitCode::FAILURE)
}

fn pmu() -> Finding {
    match Event::default_event() {
        Ok((event, None)) => Ok(format!("sampling {}", event.name)),
        Ok((_, Some(fell_back))) => Err(Fault::new(
            fell_back,
            "that does for CPU time; for hardware events, pass the PMU to the virtual machine",
        )),
        Err(error) => Err(Fault::new(format!("{error:#}"), "boot a kernel built with CONFIG_PERF_EVENTS=y")),
    }
}

fn sample_rate() -> Finding {
    let remedy = "sudo sysctl kernel.perf_event_max_sample_rate=100000";
    match machine::max_sample_rate() {
        Some(rate @ USUAL_RATE..) => Ok(format!("up to {rate} Hz")),
        Some(rate) => Err(Fault::new(format!("the kernel allows {rate} Hz, less than the usual {USUAL_RATE}"), remedy)),
        None => Err(Fault::new("the kernel states no limit", "mount /proc/sys")),
    }
}

fn kernel_names() -> Finding {
    match (symbols::kernel_hides_symbols(), machine::kernel_setting("kptr_restrict")) {
        (false, _) => Ok("the kernel shows them".to_owned()),
        (true, Some(2)) => Err(Fault::new("kptr_restrict=2 hides them from all", "sudo sysctl kernel.kptr_restrict=1")),
        (true, _) => Err(Fault::new("/proc/kallsyms hides its addresses", "run with sudo, or add CAP_SYSLOG")),
    }
}

/// The libc that this process has loaded, as nearly every program has.
fn own_libc() -> Option<Binary> {
    let mut paths = spent_sys::procfs::own_mappings().into_iter().map(|range| range.path);
    let path = paths.find(|path| path.to_string_lossy().contains("/libc.so"))?;
    Binary::new(open_regular(&path).ok()?, path, Root::own().ok()?).ok()
}

fn libc_lines() -> Finding {
    let Some(libc) = own_libc() else { return Ok("not checked, as spent has loaded no libc".to_owned()) };
    match symbols::missing_debug_file(&libc, &DebugSearch::default()) {
        None => Ok("its debug file is installed".to_owned()),
        Some(remedy) => Err(Fault::new("with no debug file, libc's frames lack lines, and some lack names", remedy)),
    }
}

fn kernel_lines() -> Finding {
    match symbols::missing_kernel_debug_file(&DebugSearch::default()) {
        None => Ok("its debug file is installed".to_owned()),
        Some(remedy) => Err(Fault::new("with no debug file, the kernel's frames lack lines", remedy)),
    }
}

fn debuginfod() -> Finding {
    match env::var("DEBUGINFOD_URLS").unwrap_or_default().split_whitespace().count() {
        0 => Err(Fault::new(
            "missing debug files are not fetched",
            "set DEBUGINFOD_URLS, and keep it with `sudo --preserve-env=DEBUGINFOD_URLS`",
        )),
        _ => Ok("missing debug files are fetched from DEBUGINFOD_URLS".to_owned()),
    }
}
