//! Debian's kernel packages, cut down to an image and an initramfs that mounts the host's files.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use sha2::{Digest, Sha256};
use walkdir::WalkDir;

use super::root;
use crate::apt;
use crate::arch::Arch;
use crate::shell::{Run, cached, find_program};

pub const IMAGE: &str = "vmlinuz";
pub const INITRAMFS: &str = "initramfs";
const INIT: &str = include_str!("init.sh");
const MODULES: [&str; 4] = ["virtio_pci", "9pnet_virtio", "9p", "overlay"];

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Series {
    #[value(name = "6.1")]
    Linux6_1,
    #[value(name = "6.12")]
    Linux6_12,
}

impl Series {
    pub const ALL: [Self; 2] = [Self::Linux6_1, Self::Linux6_12];

    fn version(self) -> &'static str {
        match self {
            Self::Linux6_1 => "6.1",
            Self::Linux6_12 => "6.12",
        }
    }
}

#[derive(Clone, Copy)]
pub struct Kernel {
    pub arch: Arch,
    pub series: Series,
}

impl std::fmt::Display for Kernel {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "Linux {} guest on {}", self.series.version(), self.arch.debian_name())
    }
}

impl Kernel {
    /// The newest package of the series that apt knows.
    pub fn package(self) -> Result<String> {
        let metapackage = match (self.series, self.arch) {
            (Series::Linux6_1, arch) => format!("linux-image-{}", arch.debian_name()),
            (Series::Linux6_12, Arch::X86_64) => "linux-image-6.12-amd64".to_owned(),
            // Its pages have 16 KiB, and those of 6.1 have 4.
            (Series::Linux6_12, Arch::Aarch64) => "linux-image-6.12-arm64-16k".to_owned(),
        };
        let listing = apt::command("apt-cache", self.arch).args(["depends", &metapackage]).output();
        let listing = listing.map(|output| String::from_utf8_lossy(&output.stdout).into_owned()).unwrap_or_default();
        let version = self.series.version();
        let package = listing.split_whitespace().find(|word| word.starts_with(&format!("linux-image-{version}.")));
        let package = package
            .with_context(|| format!("apt offers no Linux {version} (it takes Debian 12 and `apt-get update`)"))?;
        Ok(package.to_owned())
    }

    /// Returns a folder with [`IMAGE`] and [`INITRAMFS`].
    pub fn fetch(self) -> Result<PathBuf> {
        let (package, recipe) = (self.package()?, Sha256::digest(INIT.to_owned() + &MODULES.concat()));
        cached(&format!("{package}-{}", hex::encode(&recipe[..4])), |boot, _| {
            let work = tempfile::tempdir_in(boot)?;
            let unpacked = work.path().join("unpacked");
            apt::unpack(&package, self.arch, &unpacked)?;
            fs::rename(find_file(&unpacked, "vmlinuz-").context("the package has no kernel")?, boot.join(IMAGE))?;
            pack_initramfs(&unpacked, &self.busybox()?, &work.path().join("root"), File::create(boot.join(INITRAMFS))?)
        })
    }

    fn busybox(self) -> Result<PathBuf> {
        if self.arch != Arch::HOST {
            return Ok(root::fetch(self.arch)?.join("bin/busybox"));
        }
        let busybox = find_program("busybox").context("busybox-static is not installed")?;
        let is_dynamic = Command::new("ldd").arg(&busybox).output()?.status.success();
        ensure!(!is_dynamic, "the guests need a static busybox; install busybox-static");
        Ok(busybox)
    }
}

fn find_file(folder: &Path, prefix: &str) -> Option<PathBuf> {
    let mut entries = WalkDir::new(folder).into_iter().flatten();
    Some(entries.find(|entry| entry.file_name().to_string_lossy().starts_with(prefix))?.into_path())
}

fn pack_initramfs(unpacked: &Path, busybox: &Path, root: &Path, archive: File) -> Result<()> {
    fs::create_dir_all(root.join("modules"))?;
    fs::copy(busybox, root.join("busybox"))?;
    fs::write(root.join("init"), INIT)?;
    fs::set_permissions(root.join("init"), fs::Permissions::from_mode(0o755))?;

    let mut modules = Vec::new();
    MODULES.iter().try_for_each(|name| add_module(name, unpacked, &mut modules))?;
    for (position, (name, bytes)) in modules.iter().enumerate() {
        fs::write(root.join(format!("modules/{position:02}-{name}.ko")), bytes)?;
    }
    Command::new("sh").args(["-c", "find . | busybox cpio -o -H newc"]).current_dir(root).stdout(archive).run()
}

/// Adds a module after those that it depends on. One that has no file is built into the kernel.
fn add_module(name: &str, unpacked: &Path, modules: &mut Vec<(String, Vec<u8>)>) -> Result<()> {
    let Some(file) = find_file(unpacked, &format!("{name}.ko")) else { return Ok(()) };
    if modules.iter().any(|(added, _)| added == name) {
        return Ok(());
    }
    let bytes = match file.extension() {
        Some(extension) if extension == "xz" => Command::new("busybox").arg("xzcat").arg(file).output()?.stdout,
        _ => fs::read(file)?,
    };
    let dependencies = bytes.split(|byte| *byte == 0).find_map(|text| text.strip_prefix(b"depends="));
    let dependencies = str::from_utf8(dependencies.with_context(|| format!("cannot read the module {name}"))?)?;
    dependencies.split_terminator(',').try_for_each(|dependency| add_module(dependency, unpacked, modules))?;
    modules.push((name.to_owned(), bytes));
    Ok(())
}
