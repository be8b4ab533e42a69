//! Lays out the files of an installation, and packs them as a tarball and as a Debian package.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};
use walkdir::WalkDir;

use crate::arch::Arch;
use crate::shell::{Run, SpentBinary, cargo, executable, find_program, target_dir, workspace};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const COMPLETIONS: [(&str, &str); 3] = [
    ("bash", "share/bash-completion/completions/spent"),
    ("zsh", "share/zsh/vendor-completions/_spent"),
    ("fish", "share/fish/vendor_completions.d/spent.fish"),
];
const UNIT: &str = "spent-agent.service";
const DEFAULTS: &str = "spent-agent.default";

/// Build a tarball and a .deb in target/dist
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    binary: SpentBinary,
    /// Build for another architecture, and install what that takes
    #[arg(long)]
    target: Option<Arch>,
}

struct Spent {
    arch: Arch,
    binary: PathBuf,
    /// One that this machine can run, to write the man pages and the completions.
    runnable: PathBuf,
}

pub fn run(args: Args) -> Result<()> {
    let arch = args.target.unwrap_or(Arch::HOST);
    let (binary, out) = (args.binary.path(arch)?, target_dir().join("dist"));
    let runnable =
        if arch == Arch::HOST { binary.clone() } else { executable(cargo().args(["build", "--bin=spent"]), "spent")? };
    let spent = Spent { arch, binary, runnable };
    fs::create_dir_all(&out)?;
    let work = tempfile::tempdir()?;

    let name = format!("spent-{VERSION}-{}-linux", arch.name());
    let tarball = out.join(format!("{name}.tar.gz"));
    lay_out(&spent, &work.path().join(&name))?;
    normalize_modes(work.path())?;
    let mut tar = Command::new("tar");
    tar.args(["--owner=0", "--group=0", "--sort=name", "-czf"]).arg(&tarball).arg(name).current_dir(&work).run()?;
    println!("{}", tarball.display());

    find_program("dpkg-shlibdeps").context("no .deb was built: it takes dpkg-dev")?;
    println!("{}", debian_package(&spent, work.path(), &out)?.display());
    Ok(())
}

fn put(path: &Path, contents: impl AsRef<[u8]>) -> Result<()> {
    fs::create_dir_all(path.parent().expect("it is in a folder"))?;
    Ok(fs::write(path, contents)?)
}

fn source(path: impl AsRef<Path>) -> Result<Vec<u8>> {
    fs::read(workspace().join(&path)).with_context(|| format!("cannot read {}", path.as_ref().display()))
}

/// The files below a prefix such as /usr.
fn lay_out(spent: &Spent, prefix: &Path) -> Result<()> {
    put(&prefix.join("bin/spent"), fs::read(&spent.binary)?)?;
    for (shell, path) in COMPLETIONS {
        put(&prefix.join(path), Command::new(&spent.runnable).args(["completions", shell]).read()? + "\n")?;
    }
    let manual = prefix.join("share/man/man1");
    fs::create_dir_all(&manual)?;
    Command::new(&spent.runnable).args(["completions", "--man-pages"]).arg(&manual).run()?;
    Command::new("gzip").args(["-9", "--no-name", "--recursive"]).arg(manual).run()?;

    put(&prefix.join("lib/systemd/system").join(UNIT), source(format!("packaging/{UNIT}"))?)?;
    let docs = prefix.join("share/doc/spent");
    put(&docs.join(DEFAULTS), source(format!("packaging/{DEFAULTS}"))?)?;
    put(&docs.join("copyright"), [source("LICENSE-MIT")?, source("LICENSE-APACHE")?].join(&b'\n'))?;
    Command::new("cp").args(["-R", "README.md", "CHANGELOG.md", "docs"]).arg(docs).current_dir(workspace()).run()
}

/// Undoes the builder's umask.
fn normalize_modes(root: &Path) -> Result<()> {
    for entry in WalkDir::new(root) {
        let path = entry?.into_path();
        let is_program = ["bin/spent", "DEBIAN/postinst", "DEBIAN/prerm"].iter().any(|name| path.ends_with(name));
        fs::set_permissions(
            &path,
            fs::Permissions::from_mode(if is_program || path.is_dir() { 0o755 } else { 0o644 }),
        )?;
    }
    Ok(())
}

fn dependencies(spent: &Spent, work: &Path) -> Result<String> {
    if spent.arch != Arch::HOST {
        // dpkg-shlibdeps knows only this machine's packages, and a cross build links all else statically.
        let versions = Command::new("readelf").arg("--version-info").arg(&spent.binary).read()?;
        let of_glibc =
            versions.split_whitespace().filter_map(|word| word.strip_prefix("GLIBC_2.")?.parse::<u32>().ok());
        return Ok(format!("libc6 (>= 2.{}), libgcc-s1", of_glibc.max().context("it needs no version of glibc")?));
    }
    // dpkg-shlibdeps wants to be in a source package.
    put(&work.join("debian/control"), "")?;
    let libraries = Command::new("dpkg-shlibdeps").arg("-O").arg(&spent.binary).current_dir(work).read()?;
    Ok(libraries.trim_start_matches("shlibs:Depends=").to_owned())
}

fn debian_package(spent: &Spent, work: &Path, out: &Path) -> Result<PathBuf> {
    let root = work.join("root");
    lay_out(spent, &root.join("usr"))?;
    put(&root.join("etc/default/spent-agent"), source(format!("packaging/{DEFAULTS}"))?)?;
    put(&root.join("DEBIAN/conffiles"), "/etc/default/spent-agent\n")?;

    let architecture = spent.arch.debian_name();
    let files = WalkDir::new(&root).into_iter().flatten();
    let kilobytes: u64 = files.filter_map(|file| Some(file.metadata().ok()?.len().div_ceil(1024))).sum();
    let control = String::from_utf8(source("packaging/control")?)?
        .replace("@VERSION@", VERSION)
        .replace("@ARCHITECTURE@", architecture)
        .replace("@MAINTAINER@", &env::var("DEBEMAIL").unwrap_or("The spent project".to_owned()))
        .replace("@SIZE@", &kilobytes.to_string())
        .replace("@DEPENDS@", &dependencies(spent, work)?);
    put(&root.join("DEBIAN/control"), control)?;
    for script in ["postinst", "prerm"] {
        put(&root.join("DEBIAN").join(script), source(format!("packaging/{script}"))?)?;
    }
    normalize_modes(&root)?;

    let package = out.join(format!("spent_{VERSION}_{architecture}.deb"));
    Command::new("dpkg-deb").args(["--root-owner-group", "--build"]).arg(root).arg(&package).read()?;
    Ok(package)
}
