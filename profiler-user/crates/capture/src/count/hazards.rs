//! The targets that probes are known to break.

use anyhow::{Result, bail, ensure};
use spent_recording::Tid;
use spent_sys::procfs::MappedRange;

use super::filter::{FileSymbols, Match};
use crate::arch::probes;

const REMEDY: &str = "use `spent record`, which changes no code";

/// A file of /proc/TID, which reads as empty once the task is gone.
fn proc_file(tid: Tid, name: &str) -> String {
    String::from_utf8_lossy(&std::fs::read(format!("/proc/{tid}/{name}")).unwrap_or_default()).into_owned()
}

/// A debugger keeps its own copy of the bytes under its breakpoints, and steps into the kernel's.
pub fn check_untraced(tid: Tid) -> Result<()> {
    let status = proc_file(tid, "status");
    let tracer = status.lines().find_map(|line| line.strip_prefix("TracerPid:")).map(str::trim);
    match tracer.filter(|&tracer| tracer != "0") {
        Some(tracer) => {
            bail!("process {tid} is traced by {tracer}, whose breakpoints could clash with probes; detach it")
        }
        None => Ok(()),
    }
}

pub fn check_process(tid: Tid, mappings: &[MappedRange]) -> Result<()> {
    let mut names = mappings.iter().filter_map(|range| range.path.file_name()?.to_str());
    if let Some(translator) = names.find(|name| probes::is_binary_translator(name)) {
        bail!(
            "process {tid} runs under {translator:?}, which would take a probe for a crash; run the program directly"
        );
    }
    // The loader turns a shadow stack on only after the program's probes are in, so the request for one counts too.
    let environment = proc_file(tid, "environ");
    let mut tunables = environment.split('\0').filter_map(|variable| variable.strip_prefix("GLIBC_TUNABLES="));
    ensure!(
        !tunables.any(probes::requests_shadow_stack) && !probes::has_shadow_stack(&proc_file(tid, "status")),
        "process {tid} has a shadow stack, which a probed call may leave out of step; turn that off, or {REMEDY}"
    );
    Ok(())
}

pub fn check_functions(symbols: &FileSymbols, matches: &[Match]) -> Result<()> {
    let path = &symbols.binary.path;
    ensure!(symbols.binary.is_64(), "{path:?} is 32-bit code, which cannot be probed safely; {REMEDY}");
    let has_symbol = |prefix: &str| symbols.functions.iter().any(|symbol| symbol.name.starts_with(prefix));
    if let Some(builtin) = matches.iter().find(|it| it.symbol.starts_with("Builtins_")).filter(|_| has_symbol("_ZN2v8"))
    {
        bail!("V8 may copy {:?}, and a copied probe is a crash; leave out Builtins_*, or {REMEDY}", builtin.name);
    }
    ensure!(
        !has_symbol("BORINGSSL_integrity_test"),
        "{path:?} checks its own code for changes, and would abort at a probe; {REMEDY}"
    );
    Ok(())
}
