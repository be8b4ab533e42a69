//! The frames of Python, Ruby, PHP, Java and JavaScript programs, and the waits of Go and tokio.
//! `cargo xtask runtimes` runs these on every version.

mod go;
mod java;
mod node;
mod php;
mod python;
mod ruby;
mod tokio;
mod views;

use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};
use std::{env, fs};

use crate::support::*;

/// The interpreter that this variable names, or else those that are installed of some usual ones.
fn interpreters(variable: &str, usual: &[&str]) -> Vec<String> {
    let runs = |program: &&&str| Command::new(program).arg("--version").output().is_ok_and(|ran| ran.status.success());
    env::var(variable).map_or_else(|_| usual.iter().filter(runs).map(|it| it.to_string()).collect(), |it| vec![it])
}

fn script(name: &str) -> String {
    workload_source(&format!("scripts/{name}")).into_os_string().into_string().unwrap()
}

/// The number of the line of a script that ends in this comment.
fn line_of(script: &str, comment: &str) -> u32 {
    let source = fs::read_to_string(script).unwrap();
    (1..)
        .zip(source.lines())
        .find(|(_, line)| ["#", "//"].iter().any(|mark| line.ends_with(&format!("{mark} {comment}"))))
        .unwrap()
        .0
}

/// Starts a script, and waits until it is ready to begin its work.
fn start(scratch: &Scratch, command: &[&str]) -> Running {
    println!("running {command:?}");
    let mut workload = Running::start(scratch.command(command[0]).args(&command[1..]).stdin(Stdio::piped()));
    assert_eq!(workload.line(), "ready");
    workload
}

fn begin(workload: &mut Running) {
    workload.child.stdin.take().unwrap().write_all(b"\n").unwrap();
}

/// Attaches to a script that is already running, and lets it begin.
fn attach(scratch: &Scratch, flags: &[&str], command: &[&str]) -> (Running, Running) {
    let mut workload = start(scratch, command);
    // An emulated CPU would have no time left at the usual rate.
    let rate = if in_guest() { "299" } else { "999" };
    let recorder = scratch.start_recording(&[flags, &["-F", rate, "-p", &workload.pid()]].concat());
    begin(&mut workload);
    (workload, recorder)
}

/// Records all of a script's work, and its exit.
fn record_script(scratch: &Scratch, flags: &[&str], command: &[&str]) -> Profile {
    let (workload, recorder) = attach(scratch, flags, command);
    let ran = workload.finish().succeeded();
    recorder.finish().succeeded();
    Profile { recorder: Some(ran), ..scratch.profile(&[]) }
}

/// The workload outlives the recording, so that even a slow reader finds its code.
fn record_lingering(scratch: &Scratch, flags: &[&str], command: &[&str]) -> Profile {
    let (mut workload, recorder) = attach(scratch, flags, &[command, &["linger"]].concat());
    while !matches!(&*workload.line(), "done" | "") {}
    recorder.signal(Signal::INT);
    recorder.finish().succeeded();
    scratch.profile(&[])
}

fn interpreted(stack: &[Frame]) -> impl DoubleEndedIterator<Item = &Frame> {
    stack.iter().filter(|frame| frame.runtime.is_some())
}

/// Whether the innermost interpreted frames have these names, from the outermost on.
fn ends_with(stack: &[Frame], functions: &[&str]) -> bool {
    let mut frames = interpreted(stack).rev();
    functions.iter().rev().all(|function| frames.next().is_some_and(|frame| frame.is(function)))
}

/// What a `shares` script calls its three functions, and the callers of the first and of the last.
pub struct Names {
    runtime: &'static str,
    functions: [&'static str; 3],
    callers: [&'static str; 2],
}

const SHARES: [&str; 3] = ["light", "total", "größe"];

fn assert_shares(command: &[&str], names: &Names, is_compiled: bool) -> Profile {
    assert_shares_of(command, command[command.len() - 1], names, is_compiled)
}

/// `is_compiled` allows a function's first line for its time, where compiled code does not tell its position.
fn assert_shares_of(command: &[&str], script: &str, names: &Names, is_compiled: bool) -> Profile {
    let profile = record_script(&Scratch::new(), &[], command);
    // A class knows only its package and the name of its file.
    let file = if names.runtime == "jvm" { "shop/Shares.java" } else { script };
    profile.assert_share(NEARLY_ALL, |_| true, |row| row.complete);
    let all = profile.weight(|row| names.functions.iter().any(|function| row.has(function)));
    for (key, function) in SHARES.into_iter().zip(names.functions) {
        let truth = profile.figure(key) / SHARES.map(|key| profile.figure(key)).iter().sum::<f64>();
        // Each function has four turns, and each turn can gain or lose a sample at either end.
        let tolerance = 0.02 + profile.stolen_ns() / all;
        assert_near(function, profile.weight(|row| row.has(function)) / all, truth, tolerance);

        let line = line_of(script, key);
        let lines = if is_compiled { line.saturating_sub(6)..=line } else { line..=line };
        let is_on_line = |frame: &Frame| {
            frame.file.as_deref().map(Path::new) == Some(Path::new(file))
                && frame.runtime.as_deref() == Some(names.runtime)
                && lines.contains(&frame.line.unwrap())
        };
        let leaf_is = |row: &Row, is: &dyn Fn(&Frame) -> bool| interpreted(&row.stack).next_back().is_some_and(is);
        // The other lines run once for every 30,000 turns of this one.
        profile.assert_share(0.97, |row| row.has(function), |row| leaf_is(row, &is_on_line));
    }
    for (index, key) in [(0, "light"), (2, "größe")] {
        let (caller, line) = (names.callers[index / 2], line_of(script, &format!("calls {key}")));
        let is_call = |frame: &Frame| frame.is(caller) && frame.line == Some(line);
        profile.assert_share(NEARLY_ALL, |row| row.has(names.functions[index]), |row| row.stack.iter().any(is_call));
    }
    profile
}

/// The workload's own account is the time for which `wake_often` was off the CPU. Its sleeps and its waits for a CPU
/// are taken off that as the recording has them, since they depend on the machine's load.
fn assert_global_lock_is_charged_to_the_spinner(command: &[&str], [waiter, hog]: [&str; 2]) {
    let profile = record_script(&Scratch::new(), &["--off-cpu"], command);
    let is_blocked = |row: &Row| row.state == "blocked" && row.has(waiter);
    let is_for_lock = |row: &Row| is_blocked(row) && row.object.as_deref() == Some("GIL");
    let (waited, asleep) = (profile.weight(is_for_lock), profile.weight(|row| is_blocked(row) && !is_for_lock(row)));
    let own = profile.figure("away") - asleep - profile.weight(|row| row.state == "runnable" && row.has(waiter));
    // It sleeps for 1 ms, and the spinner then keeps the lock for 5 ms or more.
    assert!(asleep < waited / 2.0, "{asleep} ns of sleep beside {waited} ns for the lock");
    assert_near("the wait for the lock, over the thread's own account", waited / own, 1.0, 0.1);
    profile.assert_share(1.0, is_for_lock, |row| row.reason.as_deref() == Some("lock"));
    let is_spinner = |row: &Row| {
        let waker = row.waker.as_ref().unwrap();
        waker.tid == Some(profile.figure("spinner") as u32) && waker.stack.iter().any(|frame| frame.is(hog))
    };
    profile.assert_share(0.9, is_for_lock, is_spinner);
}

/// Its stack can only come from user space, as the thread never runs during the recording.
fn record_stuck(command: &[&str]) -> Profile {
    let scratch = Scratch::new();
    let mut workload = start(&scratch, command);
    begin(&mut workload);
    assert_eq!(workload.line(), "stuck");
    let threads = || fs::read_dir(format!("/proc/{}/task", workload.pid())).unwrap().map(|task| task.unwrap().path());
    let is_asleep = |task: std::path::PathBuf| fs::read_to_string(task.join("stat")).unwrap().contains(") S ");
    wait_until("all threads are asleep", || threads().all(is_asleep));
    scratch.record(&["--off-cpu", "-p", &workload.pid(), "-d", "0.2"])
}

fn assert_stuck_thread_has_its_frames(command: &[&str], function: &str) {
    let profile = record_stuck(command);
    profile.assert_share(1.0, |row| row.state == "blocked", |row| row.complete && row.object.as_deref() != Some("GIL"));
    let line = Some(line_of(command[1], "never returns"));
    profile.assert_share(1.0, |row| row.has(function), |row| interpreted(&row.stack).any(|frame| frame.line == line));
}

/// The workload makes 40 functions in turn, each of which calls one other, and has each collected before the next.
/// Their names end in their number, which also tells which of `callers` calls them.
fn assert_made_functions_keep_their_names(profile: &Profile, callers: [&str; 2]) {
    let number = |frame: &Frame| frame.function.as_ref()?.rsplit_once('_')?.1.parse::<usize>().ok();
    let mut seen = std::collections::BTreeSet::new();
    for row in &profile.rows {
        let numbers = Vec::from_iter(interpreted(&row.stack).filter_map(number));
        let Some(&first) = numbers.first() else { continue };
        let names = Vec::from_iter(interpreted(&row.stack).map(|frame| (&frame.function, &frame.kind)));
        assert!(numbers.iter().all(|&other| other == first) && !row.has(callers[1 - first % 2]), "{names:?}");
        seen.insert(first);
    }
    // One that replaced another in the moment between a sample and its reading has no name.
    assert!(seen.len() >= 20, "{seen:?}");
}

fn mentions(row: &Row, part: &str) -> usize {
    row.stack.iter().filter(|frame| frame.function.as_ref().is_some_and(|name| name.contains(part))).count()
}

fn offset_of_export(bytes: &[u8], name: &str) -> usize {
    use object::{Object, ObjectSection, ObjectSymbol};
    let file = object::File::parse(bytes).unwrap();
    let symbol = file.dynamic_symbols().find(|symbol| symbol.name() == Ok(name)).unwrap();
    let section = file.section_by_index(symbol.section_index().unwrap()).unwrap();
    (section.file_range().unwrap().0 + symbol.address() - section.address()) as usize
}

/// The largest that has this in its name.
fn mapped_file(process: &Running, part: &str) -> String {
    let maps = fs::read_to_string(format!("/proc/{}/maps", process.pid())).unwrap();
    let paths = maps.lines().filter_map(|line| line.find('/').map(|start| &line[start..]));
    let named = paths.filter(|path| path.rsplit('/').next().unwrap().contains(part));
    named.max_by_key(|path| fs::metadata(path).unwrap().len()).unwrap().to_owned()
}

/// Runs a command where a changed copy of its runtime's file is mounted over that.
fn assert_has_native_frames_and_says_so(command: &[&str], (path, bytes): (&str, Vec<u8>), cause: &str) {
    let scratch = Scratch::new();
    fs::write(scratch.path("changed"), bytes).unwrap();
    let inside = format!("chmod +x changed; mount --bind changed {path}; exec \"$@\"");
    let profile =
        record_script(&scratch, &[], &[&["unshare", "--mount", "sh", "-ec", &inside, "sh"], command].concat());
    profile.assert_share(1.0, |_| true, |row| interpreted(&row.stack).next().is_none());
    let report = scratch.spent(&["report"]).succeeded().stdout.replace("\n         ", " ");
    assert!(report.contains(cause) && report.contains("only native frames"), "{report}");
}

/// What follows "Cause:" on the first screen.
fn cause(scratch: &Scratch) -> String {
    let screen = scratch.spent(&["report"]).succeeded().stdout;
    println!("{screen}");
    screen.split_once("Cause:").unwrap().1.split_once("\nCPU").unwrap().0.replace("\n        ", "")
}
