//! Builds the tests' kernel module for a guest, on the host: under emulation it would take minutes.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use super::Kernel;
use crate::apt;
use crate::arch::Arch;
use crate::shell::{Run, cached, target_dir, workspace};

/// Leaves it in target/tmp/module-RELEASE.
pub fn build(kernel: Kernel) -> Result<()> {
    let package = kernel.package()?;
    let release = package.trim_start_matches("linux-image-");
    let headers = fetch_headers(&format!("linux-headers-{release}"))?;
    let folder = target_dir().join(format!("tmp/module-{release}"));
    fs::create_dir_all(&folder)?;
    for source in fs::read_dir(workspace().join("profiler-user/tests/workloads/module"))? {
        let source = source?;
        let (copy, text) = (folder.join(source.file_name()), fs::read(source.path())?);
        if fs::read(&copy).ok().as_ref() != Some(&text) {
            fs::write(copy, text)?;
        }
    }
    let mut make = Command::new("make");
    // BTF for the module would take pahole.
    make.arg("CONFIG_DEBUG_INFO_BTF_MODULES=");
    make.args(["--silent", "modules", &format!("M={}", folder.display())]).current_dir(headers).read().map(drop)
}

/// Unpacks the headers, as installing them would also install the kernel. Returns the folder to build in.
fn fetch_headers(package: &str) -> Result<PathBuf> {
    let root = cached(package, |root, final_root| {
        let dependencies = Command::new("apt-cache").args(["depends", package]).read()?;
        let is_needed = |word: &&str| word.starts_with("linux-headers-") || word.starts_with("linux-kbuild-");
        dependencies
            .split_whitespace()
            .filter(is_needed)
            .try_for_each(|package| apt::unpack(package, Arch::HOST, root))?;
        let makefile = root.join("usr/src").join(package).join("Makefile");
        let moved = fs::read_to_string(&makefile)?.replace("/usr/src/", &format!("{}/usr/src/", final_root.display()));
        Ok(fs::write(makefile, moved)?)
    })?;
    Ok(root.join("usr/src").join(package))
}
