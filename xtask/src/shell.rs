//! Running other programs, and the folders that every task shares.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use crate::arch::Arch;
use crate::cross;

pub fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is a folder of the workspace")
}

pub fn target_dir() -> PathBuf {
    workspace().join(env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into()))
}

/// Where toolchains, kernels and peers outlive a checkout.
pub fn cache_dir() -> PathBuf {
    let base = env::var_os("XDG_CACHE_HOME").filter(|path| !path.is_empty());
    base.map_or_else(|| home().join(".cache"), PathBuf::from).join("spent")
}

/// A folder of the cache, which appears whole or not at all. `fill` gets an empty folder, and the path it will have.
pub fn cached(name: &str, fill: impl FnOnce(&Path, &Path) -> Result<()>) -> Result<PathBuf> {
    let cache = cache_dir();
    let folder = cache.join(name);
    if !folder.exists() {
        fs::create_dir_all(&cache)?;
        let work = tempfile::tempdir_in(&cache)?;
        fill(work.path(), &folder)?;
        // Another run may have got there first.
        fs::rename(&work, &folder).or_else(|error| if folder.exists() { Ok(()) } else { Err(error) })?;
    }
    Ok(folder)
}

/// A line of `rustc -vV`.
pub fn rustc_fact(name: &str) -> Result<String> {
    let facts = Command::new("rustc").arg("-vV").read()?;
    let value = facts.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "));
    value.map(str::to_owned).with_context(|| format!("`rustc -vV` does not give its {name}"))
}

pub fn home() -> PathBuf {
    env::home_dir().unwrap_or_else(env::temp_dir)
}

/// Searches the PATH, and the `sbin` folders that Debian leaves off a user's.
pub fn find_program(name: &str) -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let folders = env::split_paths(&path).chain(["/usr/sbin".into(), "/sbin".into()]);
    folders.map(|folder| folder.join(name)).find(|file| file.is_file())
}

pub fn is_root() -> bool {
    std::fs::metadata("/proc/self").is_ok_and(|own| std::os::unix::fs::MetadataExt::uid(&own) == 0)
}

pub fn as_root(program: impl AsRef<OsStr>) -> Command {
    if is_root() {
        return Command::new(program);
    }
    let mut sudo = Command::new("sudo");
    sudo.arg(program);
    sudo
}

/// `sudo env`, with what the tests and benchmarks need of the environment that sudo drops.
pub fn sudo_env() -> Command {
    let mut command = as_root("env");
    for name in ["PATH", "CARGO", "CARGO_HOME", "RUSTUP_HOME", "RUSTUP_TOOLCHAIN", "SPENT_TEST_NO_SKIP"] {
        command.args(env::var_os(name).map(|value| OsString::from_iter([format!("{name}=").into(), value])));
    }
    command
}

pub fn cargo() -> Command {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    // Build scripts that watch these would run again if they saw what `cargo run` set for xtask.
    for (name, _) in env::vars_os() {
        if ["CARGO_PKG_", "CARGO_MANIFEST_"].iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            cargo.env_remove(name);
        }
    }
    cargo.current_dir(workspace());
    cargo
}

pub trait Run {
    /// Fails unless the program succeeds.
    fn run(&mut self) -> Result<()>;
    /// The same, and returns its standard output, trimmed.
    fn read(&mut self) -> Result<String>;
}

impl Run for Command {
    fn run(&mut self) -> Result<()> {
        let status = self.status().with_context(|| format!("cannot run {}", self.get_program().display()))?;
        ensure!(status.success(), "`{}` failed ({status})", words(self));
        Ok(())
    }

    fn read(&mut self) -> Result<String> {
        let output = self.stderr(Stdio::inherit()).output();
        let output = output.with_context(|| format!("cannot run {}", self.get_program().display()))?;
        ensure!(output.status.success(), "`{}` failed ({})", words(self), output.status);
        Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
    }
}

fn words(command: &Command) -> String {
    let words = [command.get_program()].into_iter().chain(command.get_args());
    words.map(OsStr::to_string_lossy).collect::<Vec<_>>().join(" ")
}

/// Runs a cargo build, and returns each executable with the name of its target.
pub fn executables(build: &mut Command) -> Result<Vec<(String, PathBuf)>> {
    let messages = build.arg("--message-format=json-render-diagnostics").read()?;
    let executable = |line| {
        let message: serde_json::Value = serde_json::from_str(line).ok()?;
        Some((message["target"]["name"].as_str()?.to_owned(), message["executable"].as_str()?.into()))
    };
    Ok(messages.lines().filter_map(executable).collect())
}

/// Runs a cargo build, and returns the executable of one target.
pub fn executable(build: &mut Command, target: &str) -> Result<PathBuf> {
    let found = executables(build)?.into_iter().find(|(name, _)| name == target);
    Ok(found.with_context(|| format!("cargo built no {target}"))?.1)
}

/// Builds the integration tests, and with them `spent`.
pub fn integration_tests(arch: Arch) -> Result<PathBuf> {
    executable(cross::cargo("test", arch)?.args(["--no-run", "--test=it"]), "it")
}

#[derive(clap::Args)]
pub struct SpentBinary {
    /// Use this `spent`, and make no release build
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
}

impl SpentBinary {
    pub fn path(&self, arch: Arch) -> Result<PathBuf> {
        match &self.binary {
            Some(path) => path.canonicalize().with_context(|| format!("cannot use --binary {}", path.display())),
            None => executable(cross::cargo("build", arch)?.args(["--release", "--locked", "--bin=spent"]), "spent"),
        }
    }
}

/// Installs packages from conda-forge, unless `prefix` has them. An environment cannot be moved, so it is made in its place.
pub fn conda_environment(prefix: &Path, packages: &[String]) -> Result<()> {
    if prefix.join("bin").exists() {
        return Ok(());
    }
    let micromamba =
        find_program("micromamba").with_context(|| format!("install micromamba, which fetches {}", packages[0]))?;
    let mut create = Command::new(micromamba);
    create.args(["create", "--yes", "--quiet", "--channel", "conda-forge", "--prefix"]).arg(prefix).args(packages).run()
}
