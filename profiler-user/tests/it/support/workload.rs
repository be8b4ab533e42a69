//! Builds the programs in tests/workloads, once for each set of flags.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;

use super::run;
use super::shared::make_once;

pub fn workload_source(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/workloads").join(name)
}

/// Builds `NAME.c` as distributions do, with no frame pointers, but with debug data.
pub fn c(name: &str, flags: &[&str]) -> String {
    compile("cc", &format!("{name}.c"), &[&["-O2", "-g", "-fomit-frame-pointer", "-pthread"], flags].concat())
}

/// Returns the program's path, which ends in the source's stem. The guests find it already built.
pub fn compile(compiler: &str, source: &str, flags: &[&str]) -> String {
    let source = workload_source(source);
    let mut hasher = DefaultHasher::new();
    (compiler, flags, &source, fs::read(&source).unwrap(), fs::read(workload_source("spin.h")).unwrap())
        .hash(&mut hasher);
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("workload-{:016x}", hasher.finish()));
    let program = folder.join(source.file_stem().unwrap());
    make_once(&program, |partial| {
        run(Command::new(compiler).arg(&source).args(flags).arg("-o").arg(partial)).succeeded();
    });
    program.into_os_string().into_string().unwrap()
}

/// Builds a Go program from these files, or finds it built. Returns its path.
pub fn go(files: &[&str], flags: &[&str]) -> PathBuf {
    let sources = Vec::from_iter(files.iter().map(|file| workload_source(file)));
    let version = run(Command::new("go").arg("version")).succeeded().stdout;
    let mut hasher = DefaultHasher::new();
    (version, flags, &sources, Vec::from_iter(sources.iter().map(|source| fs::read(source).unwrap())))
        .hash(&mut hasher);
    let program = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("workload-{:016x}/program", hasher.finish()));
    make_once(&program, |partial| {
        run(Command::new("go").arg("build").args(flags).arg("-o").arg(partial).args(&sources)).succeeded();
    });
    program
}

/// Compiles these files for Java 8, or finds them compiled. Returns the folder of their classes.
pub fn compile_java(sources: &[String]) -> PathBuf {
    let mut hasher = DefaultHasher::new();
    sources.iter().for_each(|source| fs::read(source).unwrap().hash(&mut hasher));
    let (own, name) = (Path::new(env!("CARGO_TARGET_TMPDIR")), format!("workload-{:016x}/classes", hasher.finish()));
    // Those of the host serve a guest of another architecture too, where javac takes minutes.
    let classes = Some(own.join("../../tmp").join(&name)).filter(|hosts| hosts.exists()).unwrap_or(own.join(name));
    make_once(&classes, |partial| {
        run(Command::new("javac").args(["--release", "8", "-encoding", "UTF-8", "-d"]).arg(partial).args(sources))
            .succeeded();
    });
    classes
}
