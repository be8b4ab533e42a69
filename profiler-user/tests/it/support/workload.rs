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
    go_with("go", files, flags)
}

pub fn go_with(compiler: &str, files: &[&str], flags: &[&str]) -> PathBuf {
    let go = || {
        let mut go = Command::new(compiler);
        go.env_remove("GOROOT");
        go
    };
    let sources = Vec::from_iter(files.iter().map(|file| workload_source(file)));
    let version = run(go().arg("version")).succeeded().stdout;
    let mut hasher = DefaultHasher::new();
    (version, flags, &sources, Vec::from_iter(sources.iter().map(|source| fs::read(source).unwrap())))
        .hash(&mut hasher);
    let program = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("workload-{:016x}/program", hasher.finish()));
    make_once(&program, |partial| {
        run(go().arg("build").args(flags).arg("-o").arg(partial).args(&sources)).succeeded();
    });
    program
}

/// Builds a Rust program with the tokio that the tests were built with.
pub fn with_tokio(source: &str, flags: &[&str]) -> String {
    let folder = std::env::current_exe().unwrap().with_file_name("");
    let files = fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().path());
    // Other builds leave theirs there too, with fewer features.
    let has_workers = |library: &PathBuf| {
        let name = library.file_stem().unwrap().to_str().unwrap().replacen("lib", "", 1);
        name.starts_with("tokio-")
            && library.extension().is_some_and(|it| it == "rlib")
            && fs::read_to_string(folder.join(name + ".d")).is_ok_and(|sources| sources.contains("multi_thread"))
    };
    let library = files.filter(has_workers).max_by_key(|file| file.metadata().unwrap().modified().unwrap()).unwrap();
    let (tokio, others) = (format!("tokio={}", library.display()), format!("dependency={}", folder.display()));
    compile("rustc", source, &[&["--edition=2021", "--extern", &tokio, "-L", &others], flags].concat())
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
