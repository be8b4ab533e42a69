//! What stable Rust lacks to build for BPF: the source of `core`, and a linker with rustc's own LLVM.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use crate::arch::Arch;
use crate::shell::{Run, as_root, cache_dir, cargo, find_program, home, rustc_fact, target_dir, workspace};

const LINKER_VERSION: &str = "0.13.0";
const LIBRARY: &str = "lib/rustlib/src/rust/library";

/// `cargo SUBCOMMAND` for the eBPF programs of one architecture.
pub fn cargo_for_bpf(subcommand: &str, arch: Arch) -> Result<Command> {
    let library = rust_source()?;
    let for_arch = format!(r#"--cfg=bpf_target_arch="{}""#, arch.name());
    let mut flags = Vec::from([&for_arch, "-Cdebuginfo=2", "-Clink-arg=--btf", "-Ctarget-cpu=v3"].map(String::from));
    // Without this, each struct is cleared or moved by a call that takes a byte at a time.
    flags.push("-Clink-arg=--disable-expand-memcpy-in-order".to_owned());
    let mut remap = |from: &Path, to| flags.push(format!("--remap-path-prefix={}={to}", from.display()));
    remap(workspace(), ".");
    remap(&target_dir(), "/target");
    remap(&library, "/rust");
    let cargo_home = env::var_os("CARGO_HOME").map_or_else(|| home().join(".cargo"), PathBuf::from);
    for registry in fs::read_dir(cargo_home.join("registry/src")).into_iter().flatten() {
        remap(&registry?.path(), "/crates");
    }

    let mut command = cargo();
    command
        .args([subcommand, "--package=spent-ebpf", "--bins", "--features=programs", "--profile=ebpf"])
        .args(["--target=bpfel-unknown-none", "-Zbuild-std=core", "--target-dir"])
        .arg(target_dir().join("bpf").join(arch.name()))
        .env("RUSTC_BOOTSTRAP", "1")
        .env("__CARGO_TESTS_ONLY_SRC_ROOT", library)
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"));
    Ok(command)
}

fn rust_source() -> Result<PathBuf> {
    let from_rustup = Path::new(&Command::new("rustc").arg("--print=sysroot").read()?).join(LIBRARY);
    if from_rustup.exists() {
        return Ok(from_rustup);
    }
    let release = rustc_fact("release")?;
    let prefix = cache_dir().join("rust-src");
    let mut installed = fs::read_dir(prefix.join("conda-meta")).into_iter().flatten().flatten();
    if installed.any(|package| package.file_name().to_string_lossy().starts_with(&format!("rust-src-{release}-"))) {
        return Ok(prefix.join(LIBRARY));
    }
    if Command::new("rustup").args(["component", "add", "rust-src"]).stderr(Stdio::null()).run().is_ok() {
        return Ok(from_rustup);
    }
    Command::new("micromamba")
        .args(["create", "--yes", "--quiet", "--no-deps", "--channel=conda-forge", "--prefix"])
        .arg(&prefix)
        .arg(format!("rust-src={release}"))
        .run()
        .context("cannot install the source of Rust's library; run `rustup component add rust-src`")?;
    Ok(prefix.join(LIBRARY))
}

/// bpf-linker, and the LLVM that it is linked to.
pub struct Tools {
    linker_prefix: PathBuf,
    llvm_prefix: PathBuf,
}

impl Tools {
    /// Installs those that are missing.
    pub fn install() -> Result<Self> {
        let version = rustc_fact("LLVM version")?;
        let major = version.split('.').next().unwrap_or_default();
        let tools = Self { linker_prefix: cache_dir().join("bpf-linker"), llvm_prefix: llvm_prefix(major)? };
        let feature = format!("llvm-{major}");
        let receipt = fs::read_to_string(tools.linker_prefix.join(".crates2.json")).unwrap_or_default();
        if !(tools.linker().exists() && receipt.contains(LINKER_VERSION) && receipt.contains(&feature)) {
            cargo()
                .args(["install", "bpf-linker", "--locked", "--force", "--no-default-features"])
                .args(["--version", LINKER_VERSION, "--features", &feature, "--root"])
                .arg(&tools.linker_prefix)
                .env("LLVM_PREFIX", &tools.llvm_prefix)
                .env_remove("CARGO_TARGET_DIR")
                .run()?;
        }
        Ok(tools)
    }

    pub fn linker(&self) -> PathBuf {
        self.linker_prefix.join("bin/bpf-linker")
    }

    pub fn objcopy(&self) -> PathBuf {
        self.llvm_prefix.join("bin/llvm-objcopy")
    }

    /// One line for each tool on which an object's bytes depend.
    pub fn versions(&self) -> Result<String> {
        let rustc = Command::new("rustc").arg("--version").read()?;
        // Cargo mixes the host into the hashes in symbol names.
        let host = rustc_fact("host")?;
        let llvm = Command::new(self.llvm_prefix.join("bin/llvm-config")).arg("--version").read()?;
        Ok(format!("{rustc} on {host}\nbpf-linker {LINKER_VERSION}\nLLVM {llvm}\n"))
    }
}

fn llvm_prefix(major: &str) -> Result<PathBuf> {
    if let Some(prefix) = env::var_os("LLVM_PREFIX") {
        return Ok(prefix.into());
    }
    let config = format!("llvm-config-{major}");
    if find_program(&config).is_none() {
        ensure!(
            find_program("apt-get").is_some(),
            "the eBPF linker needs LLVM {major} with its development files; install it and set LLVM_PREFIX"
        );
        as_root("apt-get").arg("update").run()?;
        as_root("apt-get").args(["install", "--yes", "--no-install-recommends", &format!("llvm-{major}-dev")]).run()?;
    }
    Ok(Command::new(config).arg("--prefix").read()?.into())
}
