//! Lays out the files of an installation, and packs them as a tarball and as a Debian package.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};
use walkdir::WalkDir;

use crate::shell::{Run, SpentBinary, find_program, target_dir, workspace};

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
}

pub fn run(args: Args) -> Result<()> {
    let (spent, out) = (args.binary.path()?, target_dir().join("dist"));
    fs::create_dir_all(&out)?;
    let work = tempfile::tempdir()?;

    let name = format!("spent-{VERSION}-{}-linux", env::consts::ARCH);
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
fn lay_out(spent: &Path, prefix: &Path) -> Result<()> {
    put(&prefix.join("bin/spent"), fs::read(spent)?)?;
    for (shell, path) in COMPLETIONS {
        put(&prefix.join(path), Command::new(spent).args(["completions", shell]).read()? + "\n")?;
    }
    let manual = prefix.join("share/man/man1");
    fs::create_dir_all(&manual)?;
    Command::new(spent).args(["completions", "--man-pages"]).arg(&manual).run()?;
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

fn debian_package(spent: &Path, work: &Path, out: &Path) -> Result<PathBuf> {
    let root = work.join("root");
    lay_out(spent, &root.join("usr"))?;
    put(&root.join("etc/default/spent-agent"), source(format!("packaging/{DEFAULTS}"))?)?;
    put(&root.join("DEBIAN/conffiles"), "/etc/default/spent-agent\n")?;

    // dpkg-shlibdeps wants to be in a source package.
    put(&work.join("debian/control"), "")?;
    let libraries =
        Command::new("dpkg-shlibdeps").arg("-O").arg(root.join("usr/bin/spent")).current_dir(work).read()?;
    let architecture = Command::new("dpkg").arg("--print-architecture").read()?;
    let files = WalkDir::new(&root).into_iter().flatten();
    let kilobytes: u64 = files.filter_map(|file| Some(file.metadata().ok()?.len().div_ceil(1024))).sum();
    let control = String::from_utf8(source("packaging/control")?)?
        .replace("@VERSION@", VERSION)
        .replace("@ARCHITECTURE@", &architecture)
        .replace("@MAINTAINER@", &env::var("DEBEMAIL").unwrap_or("The spent project".to_owned()))
        .replace("@SIZE@", &kilobytes.to_string())
        .replace("@DEPENDS@", libraries.trim_start_matches("shlibs:Depends="));
    put(&root.join("DEBIAN/control"), control)?;
    for script in ["postinst", "prerm"] {
        put(&root.join("DEBIAN").join(script), source(format!("packaging/{script}"))?)?;
    }
    normalize_modes(&root)?;

    let package = out.join(format!("spent_{VERSION}_{architecture}.deb"));
    Command::new("dpkg-deb").args(["--root-owner-group", "--build"]).arg(root).arg(&package).read()?;
    Ok(package)
}
