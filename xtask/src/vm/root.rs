//! The root file system of a guest of another architecture: Debian's packages, unpacked and never configured.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;

use anyhow::Result;
use sha2::{Digest, Sha256};

use crate::apt;
use crate::arch::Arch;
use crate::shell::cached;

const PACKAGES: &[&str] = &[
    // The system
    "base-files",
    "bash",
    "busybox-static",
    "coreutils",
    "dash",
    "grep",
    "libc-bin",
    "sed",
    "util-linux",
    // What the tests need
    "gcc",
    "golang-go",
    "libc6-dbg",
    "libc6-dev",
    "musl-tools",
    "nodejs",
    "openjdk-17-jdk-headless",
    "python3",
    "tmux",
];

pub fn fetch(arch: Arch) -> Result<PathBuf> {
    let recipe = hex::encode(&Sha256::digest(PACKAGES.join(" "))[..4]);
    cached(&format!("root-{}-{recipe}", arch.debian_name()), |root, _| {
        apt::unpack_with_dependencies(PACKAGES, arch, root)?;
        // The packages' own scripts would have made these.
        symlink("gcc", root.join("usr/bin/cc"))?;
        for program in ["java", "javac"] {
            let installed = format!("../lib/jvm/java-17-openjdk-{}/bin/{program}", arch.debian_name());
            symlink(installed, root.join("usr/bin").join(program))?;
        }
        Ok(fs::write(root.join("etc/passwd"), "root:x:0:0::/root:/bin/bash\n")?)
    })
}
