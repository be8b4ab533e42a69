//! Builds for another architecture, with clang, lld and Debian's own libraries. Debian's cross compilers cannot be
//! installed beside gcc-multilib.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{fs, iter};

use anyhow::{Context, Result};
use walkdir::WalkDir;

use crate::apt;
use crate::arch::Arch;
use crate::shell::{self, Run, as_root, cached, find_program, rustc_fact, target_dir};

/// Each with its Debian package.
const TOOLS: [(&str, &str); 3] = [("clang", "clang"), ("ld.lld", "lld"), ("llvm-ar", "llvm")];

/// Run clippy on all the code, as it is compiled for another architecture
#[derive(clap::Args)]
pub struct ClippyArgs {
    target: Arch,
}

pub fn clippy(args: ClippyArgs) -> Result<()> {
    cargo("clippy", args.target)?
        .args(["--profile=test", "--workspace", "--all-targets", "--", "--deny=warnings"])
        .run()
}

/// Where cargo puts what it builds for an architecture.
pub fn build_dir(arch: Arch) -> PathBuf {
    if arch == Arch::HOST { target_dir() } else { target_dir().join(arch.triple()) }
}

/// `cargo SUBCOMMAND` for an architecture. It installs what that needs.
pub fn cargo(subcommand: &str, arch: Arch) -> Result<Command> {
    let mut cargo = shell::cargo();
    cargo.arg(subcommand);
    if arch == Arch::HOST {
        return Ok(cargo);
    }
    install_tools()?;
    let (triple, sysroot) = (arch.triple(), sysroot(arch)?);
    let for_clang = [format!("--target={triple}"), format!("--sysroot={}", sysroot.display())];
    let for_linker = for_clang.iter().map(String::as_str).chain(["-fuse-ld=lld"]);
    let flags = for_linker.map(|flag| format!("-Clink-arg={flag}")).chain(["-Clinker=clang".to_owned()]);
    let flags = flags.chain(rust_library(&triple)?.map(|sysroot| format!("--sysroot={}", sysroot.display())));
    let variable = |name: &str| format!("{name}_{}", triple.replace('-', "_"));
    cargo
        .args(["--target", &triple])
        .env("CARGO_ENCODED_RUSTFLAGS", Vec::from_iter(flags).join("\x1f"))
        .env(variable("CC"), "clang")
        .env(variable("AR"), "llvm-ar")
        .env(variable("CFLAGS"), for_clang.join(" "));
    Ok(cargo)
}

fn install_tools() -> Result<()> {
    let missing = Vec::from_iter(TOOLS.into_iter().filter(|(tool, _)| find_program(tool).is_none()).map(|tool| tool.1));
    if !missing.is_empty() {
        as_root("apt-get").arg("update").run()?;
        as_root("apt-get").args(["install", "--yes", "--no-install-recommends"]).args(missing).run()?;
    }
    Ok(())
}

fn sysroot(arch: Arch) -> Result<PathBuf> {
    cached(&format!("sysroot-{}", arch.debian_name()), |root, _| {
        apt::unpack_with_dependencies(&["libc6-dev", "libgcc-12-dev"], arch, root)?;
        make_links_relative(root)
    })
}

/// An absolute link would lead the linker to this machine's libraries.
fn make_links_relative(root: &Path) -> Result<()> {
    for entry in WalkDir::new(root) {
        let entry = entry?;
        let Ok(target) = fs::read_link(entry.path()) else { continue };
        if let Ok(from_root) = target.strip_prefix("/") {
            fs::remove_file(entry.path())?;
            symlink(PathBuf::from_iter(iter::repeat_n("..", entry.depth() - 1)).join(from_root), entry.path())?;
        }
    }
    Ok(())
}

/// Gets Rust's standard library for a target. Returns where it is, unless rustc finds it by itself.
fn rust_library(triple: &str) -> Result<Option<PathBuf>> {
    let own = Command::new("rustc").args(["--print=target-libdir", "--target", triple]).read()?;
    let add_with_rustup = || Command::new("rustup").args(["target", "add", triple]).stderr(Stdio::null()).run();
    if Path::new(&own).exists() || add_with_rustup().is_ok() {
        return Ok(None);
    }
    let package = format!("rust-std-{triple}={}", rustc_fact("release")?);
    let prefix = cached(&package.replace('=', "-"), |prefix, _| {
        Command::new("micromamba")
            .args(["create", "--yes", "--quiet", "--no-deps", "--channel=conda-forge", &package, "--prefix"])
            .arg(prefix.join("rust"))
            .run()
            .with_context(|| format!("cannot install Rust's library; run `rustup target add {triple}`"))
    })?;
    Ok(Some(prefix.join("rust")))
}
