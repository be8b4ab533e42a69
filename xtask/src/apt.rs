//! Downloads and unpacks Debian's packages, for this machine or for arm64. It installs nothing, and needs no root.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Once;

use anyhow::{Context, Result};

use crate::arch::Arch;
use crate::shell::{Run, cache_dir};

/// `apt-get` or `apt-cache`. For another architecture it has lists of its own, and believes nothing to be installed.
pub fn command(program: &str, arch: Arch) -> Command {
    static UPDATE: Once = Once::new();
    if arch == Arch::HOST {
        return Command::new(program);
    }
    let state = cache_dir().join(format!("apt-{}", arch.debian_name()));
    let with_own_state = |program| {
        let mut command = Command::new(program);
        for (option, value) in [
            ("APT::Architecture", arch.debian_name().into()),
            ("APT::Architectures", arch.debian_name().into()),
            ("Dir::State::lists", state.join("lists")),
            ("Dir::State::status", "/dev/null".into()),
            ("Dir::Cache", state.clone()),
            // It would otherwise download as a user who may not write to the cache.
            ("APT::Sandbox::User", PathBuf::from("root")),
        ] {
            command.arg(format!("--option={option}={}", value.display()));
        }
        command
    };
    UPDATE.call_once(|| {
        let _ = fs::create_dir_all(state.join("lists/partial"));
        // Without a network, the last lists may still do.
        if let Err(error) = with_own_state("apt-get").args(["update", "-qq"]).run() {
            eprintln!("Some package lists could not be updated: {error}");
        }
    });
    with_own_state(program)
}

/// Unpacks one package into `root`.
pub fn unpack(package: &str, arch: Arch, root: &Path) -> Result<()> {
    eprintln!("Fetching {package}");
    let download = tempfile::tempdir()?;
    command("apt-get", arch).args(["download", "-qq", package]).current_dir(&download).run()?;
    unpack_all_in(download.path(), root)
}

/// Unpacks packages of another architecture into `root`, with all that they depend on.
pub fn unpack_with_dependencies(packages: &[&str], arch: Arch, root: &Path) -> Result<()> {
    eprintln!("Fetching {} for {}", packages.join(" "), arch.debian_name());
    let download = tempfile::tempdir()?;
    fs::create_dir(download.path().join("partial"))?;
    command("apt-get", arch)
        .arg(format!("--option=Dir::Cache::archives={}", download.path().display()))
        .args(["install", "-qq", "--download-only", "--no-install-recommends"])
        .args(packages)
        .run()
        .context("this takes a Debian machine whose apt sources have that architecture")?;
    unpack_all_in(download.path(), root)
}

fn unpack_all_in(folder: &Path, root: &Path) -> Result<()> {
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.extension().is_some_and(|extension| extension == "deb") {
            Command::new("dpkg-deb").arg("--extract").arg(path).arg(root).run()?;
        }
    }
    Ok(())
}
