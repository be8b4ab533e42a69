//! Builds the eBPF objects. They are committed, so that installing `spent` takes stable Rust alone.

mod toolchain;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use sha2::{Digest, Sha256};
use walkdir::WalkDir;

use crate::shell::{Run, executables, home, workspace};

/// Rebuild the committed eBPF objects, installing their toolchain if it is missing
#[derive(clap::Args)]
pub struct Args {
    /// Only check that the objects were built from today's sources
    #[arg(long, conflicts_with = "clippy")]
    check: bool,
    /// Only run clippy on the programs, with warnings denied
    #[arg(long)]
    clippy: bool,
}

pub fn run(args: Args) -> Result<()> {
    if args.check {
        let committed = fs::read_to_string(hash_file()).unwrap_or_default();
        ensure!(
            committed.trim() == hash_sources()?,
            "the eBPF objects were built from other sources; run `cargo xtask build-ebpf` and commit the result"
        );
        Ok(())
    } else if args.clippy {
        toolchain::cargo_for_bpf("clippy")?.args(["--", "--deny=warnings"]).run()
    } else {
        build()
    }
}

fn objects_dir() -> PathBuf {
    workspace().join("profiler-ebpf/objects")
}

fn hash_file() -> PathBuf {
    objects_dir().join("sources.sha256")
}

fn build() -> Result<()> {
    let hash = hash_sources()?;
    let tools = toolchain::linker_and_objcopy()?;
    let mut build = toolchain::cargo_for_bpf("build")?;
    build.env("CARGO_TARGET_BPFEL_UNKNOWN_NONE_LINKER", tools.linker);
    fs::create_dir_all(objects_dir())?;
    for (name, built) in executables(&mut build)? {
        let object = objects_dir().join(format!("{name}.o"));
        // DWARF is only the linker's source for BTF, which stays.
        let stripped = Command::new(&tools.objcopy).arg("--strip-debug").arg(built).arg("-").output()?;
        ensure!(stripped.status.success(), "cannot strip {name}: {}", String::from_utf8_lossy(&stripped.stderr));
        refuse_local_paths(&name, &stripped.stdout)?;
        // An object that is rewritten unchanged would have cargo rebuild the profiler.
        if fs::read(&object).ok().as_ref() != Some(&stripped.stdout) {
            fs::write(&object, &stripped.stdout)?;
        }
        println!("profiler-ebpf/objects/{name}.o: {} bytes", stripped.stdout.len());
    }
    Ok(fs::write(hash_file(), hash + "\n")?)
}

fn refuse_local_paths(name: &str, object: &[u8]) -> Result<()> {
    let text = String::from_utf8_lossy(object);
    for folder in [workspace(), &home()].into_iter().filter(|folder| *folder != Path::new("/")) {
        let prefix = format!("{}/", folder.display());
        ensure!(!text.contains(&prefix), "{name}.o names {prefix}; add that folder to the remapped prefixes");
    }
    Ok(())
}

/// Covers the crate's manifest, its sources but for tests, and the locked versions of aya's eBPF crates.
fn hash_sources() -> Result<String> {
    let root = workspace().join("profiler-ebpf");
    let mut hash = Sha256::new();
    hash.update(fs::read(root.join("Cargo.toml"))?);
    let sources = WalkDir::new(root.join("src")).sort_by_file_name().into_iter();
    for entry in sources.filter_entry(|entry| entry.path().file_stem().is_none_or(|stem| stem != "tests")) {
        let path = entry?.into_path();
        if path.extension().is_some_and(|extension| extension == "rs") {
            hash.update(path.strip_prefix(&root)?.as_os_str().as_encoded_bytes());
            hash.update(Sha256::digest(fs::read(&path)?));
        }
    }
    for package in fs::read_to_string(workspace().join("Cargo.lock"))?.split("[[package]]\n") {
        let mut lines = package.lines();
        if let Some(name) = lines.next().filter(|name| name.starts_with("name = \"aya") && name.contains("ebpf")) {
            hash.update(name);
            hash.update(lines.next().unwrap_or_default());
        }
    }
    Ok(hex::encode(hash.finalize()))
}
