//! Names, lines and inline frames, from wherever they are kept.

mod agreement;
mod debug_files;
mod debuginfod;
mod dwarf;
mod formats;
mod generated;
mod kernel;
mod moving_files;
mod symbolize;
mod symbols;
mod synthetic;

use std::fs;

use object::Object;

use crate::support::*;

/// Runs shell commands in the test's folder.
#[track_caller]
fn shell(scratch: &Scratch, script: &str) -> Ran {
    run(scratch.command("sh").args(["-ec", script])).succeeded()
}

/// A folder in which `app` is named.c, built with these flags.
fn with_app(flags: &[&str]) -> Scratch {
    let scratch = Scratch::new();
    fs::copy(c("named", flags), scratch.path("app")).unwrap();
    scratch
}

/// named.c with another name for its hot function, and so with another build ID.
fn other_app() -> String {
    c("named", &["-DOUTER=impostor"])
}

/// Strips `app`, and leaves its debug data in `app.dbg`, a name that nothing looks for.
fn with_stripped_app(flags: &[&str]) -> Scratch {
    let scratch = with_app(flags);
    shell(&scratch, "objcopy --only-keep-debug app app.dbg; strip app");
    scratch
}

fn build_id(scratch: &Scratch, file: &str) -> String {
    let bytes = fs::read(scratch.path(file)).unwrap();
    hex::encode(object::File::parse(&*bytes).unwrap().build_id().unwrap().unwrap())
}

/// Where a debug directory keeps the debug file of `app`.
fn build_id_path(scratch: &Scratch) -> String {
    let id = build_id(scratch, "app");
    format!(".build-id/{}/{}.debug", &id[..2], &id[2..])
}

/// The line that a workload marks with `// line of NAME`.
fn line_of(source: &str, name: &str) -> Option<u32> {
    let text = fs::read_to_string(workload_source(source)).unwrap();
    Some(1 + text.lines().position(|line| line.ends_with(&format!("// line of {name}"))).unwrap() as u32)
}

/// Whether a sample was taken in the program's own code.
fn in_app(row: &Row) -> bool {
    row.stack.last().and_then(|leaf| leaf.module.as_ref()).is_some_and(|module| module.contains("/app"))
}

/// A run has 100 samples or more. The program's code outside its hot loop gets one of them at times, and not four.
const IN_HOT_LOOP: f64 = 0.97;

/// Asserts that the time is in `inner`, inlined in `outer`, with the lines that `source` marks.
#[track_caller]
fn assert_lines_of(profile: &Profile, source: &str, prefix: &str) {
    let expected = [("outer", false), ("inner", true)]
        .map(|(name, inline)| (Some(format!("{prefix}{name}")), line_of(source, name), inline, true));
    profile.assert_share(IN_HOT_LOOP, in_app, |row| {
        let found = row.stack[row.stack.len().saturating_sub(2)..].iter().map(|frame| {
            let is_in_source = frame.file.as_ref().is_some_and(|file| file.ends_with(source));
            (frame.function.clone(), frame.line, frame.inline, is_in_source)
        });
        found.eq(expected.clone())
    });
}

#[track_caller]
fn assert_lines(profile: &Profile) {
    assert_lines_of(profile, "named.c", "");
}

#[track_caller]
fn assert_leaf(profile: &Profile, function: Option<&str>) {
    profile.assert_share(IN_HOT_LOOP, in_app, |row| row.stack.last().unwrap().function.as_deref() == function);
}

/// What `info` advises for the module whose path contains `module`.
#[track_caller]
fn remedy<'a>(profile: &'a Profile, module: &str) -> &'a str {
    let remedy = profile.info["remedies"].as_object().unwrap().iter().find(|(path, _)| path.contains(module));
    remedy.unwrap_or_else(|| panic!("no remedy for {module} in {}", profile.info)).1.as_str().unwrap()
}

fn lacks_overlayfs() -> Option<String> {
    (!fs::read_to_string("/proc/filesystems").unwrap().contains("overlay")).then(|| "there is no overlayfs".into())
}

fn lacks_containers() -> Option<String> {
    ["unshare", "mount", "pivot_root"].into_iter().find_map(|tool| Tool(tool).missing()).or_else(lacks_overlayfs)
}

/// Records `command` in a container with PIDs of its own, whose root is an overlay on this machine's.
/// `prepare` runs first, in the test's folder, with the container's root in `$ROOT`.
fn record_in_container(scratch: &Scratch, prepare: &str, command: &str) -> Profile {
    let script = format!(
        "mkdir layers; mount -t tmpfs layers layers; mkdir layers/upper layers/work layers/root
        ROOT=$PWD/layers/root; HERE=$PWD
        mount -t overlay -o lowerdir=/,upperdir=layers/upper,workdir=layers/work root $ROOT
        mkdir -p $ROOT$HERE $ROOT/host; {prepare}
        cd $ROOT; pivot_root . host; cd $HERE; exec {command}"
    );
    scratch.record(&["--", "unshare", "--mount", "--pid", "--fork", "sh", "-ec", &script])
}
