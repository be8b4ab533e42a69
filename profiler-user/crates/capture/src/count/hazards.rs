//! The targets that probes are known to break.

use anyhow::{Result, bail, ensure};
use spent_sys::procfs::MappedRange;

use super::choice::{Catalog, Match};

const REMEDY: &str = "use `spent record`, which changes no code";

fn status_field(tid: u32, key: &str) -> Option<String> {
    let status = std::fs::read(format!("/proc/{tid}/status")).ok()?;
    String::from_utf8_lossy(&status).lines().find_map(|line| Some(line.strip_prefix(key)?.trim().to_owned()))
}

/// A debugger keeps its own copy of the bytes under its breakpoints, and steps into the kernel's.
pub fn check_untraced(pid: u32) -> Result<()> {
    match status_field(pid, "TracerPid:").filter(|tracer| tracer != "0") {
        Some(tracer) => {
            bail!("process {pid} is traced by {tracer}, whose breakpoints could clash with probes; detach it")
        }
        None => Ok(()),
    }
}

pub fn check_process(tid: u32, mappings: &[MappedRange]) -> Result<()> {
    let names = mappings.iter().filter_map(|range| range.path.file_name()?.to_str());
    // Valgrind's tools, and QEMU in user mode.
    if let Some(translator) = names.into_iter().find(|it| it.ends_with("-amd64-linux") || it.starts_with("qemu-x86_64"))
    {
        bail!(
            "process {tid} runs under {translator:?}, which would take a probe for a crash; run the program directly"
        );
    }
    // The loader turns it on only after the program's probes are in, so the request for it counts too.
    let environment = std::fs::read(format!("/proc/{tid}/environ")).unwrap_or_default();
    let mut variables = environment.split(|&byte| byte == 0).map(String::from_utf8_lossy);
    let is_requested =
        variables.any(|it| it.starts_with("GLIBC_TUNABLES=") && it.replace("-SHSTK", "").contains("SHSTK"));
    ensure!(
        !is_requested && !status_field(tid, "x86_Thread_features:").is_some_and(|features| features.contains("shstk")),
        "process {tid} has a shadow stack, which a probed call may leave out of step; turn that off, or {REMEDY}"
    );
    Ok(())
}

pub fn check_functions(catalog: &Catalog, matches: &[Match]) -> Result<()> {
    let path = &catalog.binary.path;
    ensure!(catalog.binary.is_64(), "{path:?} is 32-bit code, which cannot be probed safely; {REMEDY}");
    let has_symbol = |prefix: &str| catalog.functions.iter().any(|symbol| symbol.name.starts_with(prefix));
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
