//! Builds the eBPF objects. They are committed, so that installing `spent` takes stable Rust alone.

mod toolchain;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, bail, ensure};

use self::toolchain::Tools;
use crate::arch::Arch;
use crate::shell::{Run, executable, home, workspace};

/// Rebuild the committed eBPF objects, installing their toolchain if it is missing
#[derive(clap::Args)]
pub struct Args {
    /// Only check that a rebuild is identical to the committed objects
    #[arg(long, conflicts_with = "clippy")]
    check: bool,
    /// Only run clippy on the programs, with warnings denied
    #[arg(long)]
    clippy: bool,
}

/// The bytes of each object, by its file name.
type Objects = BTreeMap<String, Vec<u8>>;

pub fn run(args: Args) -> Result<()> {
    if args.clippy {
        let check = |arch| toolchain::cargo_for_bpf("clippy", arch)?.args(["--", "--deny=warnings"]).run();
        return Arch::ALL.into_iter().try_for_each(check);
    }
    let tools = Tools::install()?;
    let (built, versions) = (build(&tools)?, tools.versions()?);
    if args.check { compare(&built, &versions) } else { store(&built, &versions) }
}

fn objects_dir() -> PathBuf {
    workspace().join("profiler-ebpf/objects")
}

/// Holds the versions of the tools that built the committed objects.
fn versions_file() -> PathBuf {
    objects_dir().join("toolchain.txt")
}

fn build(tools: &Tools) -> Result<Objects> {
    let mut objects = Objects::new();
    for arch in Arch::ALL {
        let mut build = toolchain::cargo_for_bpf("build", arch)?;
        build.env("CARGO_TARGET_BPFEL_UNKNOWN_NONE_LINKER", tools.linker());
        let (name, path) = (arch.name(), executable(&mut build, "profile")?);
        // DWARF is only the linker's source for BTF, which stays.
        let stripped = Command::new(tools.objcopy()).arg("--strip-debug").arg(path).arg("-").output()?;
        ensure!(stripped.status.success(), "cannot strip {name}: {}", String::from_utf8_lossy(&stripped.stderr));
        refuse_local_paths(name, &stripped.stdout)?;
        objects.insert(format!("{name}.o"), stripped.stdout);
    }
    Ok(objects)
}

fn committed() -> Result<Objects> {
    let mut objects = Objects::new();
    for entry in fs::read_dir(objects_dir())? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        if name.ends_with(".o") {
            objects.insert(name, fs::read(entry.path())?);
        }
    }
    Ok(objects)
}

fn store(built: &Objects, versions: &str) -> Result<()> {
    fs::create_dir_all(objects_dir())?;
    let committed = committed()?;
    for (name, bytes) in built {
        // An object that is rewritten unchanged would have cargo rebuild the profiler.
        if committed.get(name) != Some(bytes) {
            fs::write(objects_dir().join(name), bytes)?;
        }
        println!("profiler-ebpf/objects/{name}: {} bytes", bytes.len());
    }
    for obsolete in committed.keys().filter(|name| !built.contains_key(*name)) {
        fs::remove_file(objects_dir().join(obsolete))?;
    }
    Ok(fs::write(versions_file(), versions)?)
}

fn compare(built: &Objects, versions: &str) -> Result<()> {
    if *built == committed()? {
        println!("The committed eBPF objects are identical to a rebuild.");
        return Ok(());
    }
    // Another toolchain makes other bytes from the same sources, so say if that may be the cause.
    let committed_versions = fs::read_to_string(versions_file()).unwrap_or_default();
    if committed_versions != versions {
        eprintln!("The committed objects were built with:\n{committed_versions}\nThis machine has:\n{versions}");
    }
    bail!("the committed eBPF objects differ from a rebuild; run `cargo xtask build-ebpf` and commit the result")
}

fn refuse_local_paths(name: &str, object: &[u8]) -> Result<()> {
    let text = String::from_utf8_lossy(object);
    for folder in [workspace(), &home()].into_iter().filter(|folder| *folder != Path::new("/")) {
        let prefix = format!("{}/", folder.display());
        ensure!(!text.contains(&prefix), "{name}.o names {prefix}; add that folder to the remapped prefixes");
    }
    Ok(())
}
