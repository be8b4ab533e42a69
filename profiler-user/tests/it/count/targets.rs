//! Who is counted, and who is left alone.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::process::Stdio;

use rustix::process::Signal;

use super::{Counts, count};
use crate::support::*;

/// Returns once the probes count.
fn attach(scratch: &Scratch, pid: &str, arguments: &[&str]) -> Running {
    let log = File::create(scratch.path("log")).unwrap();
    let mut spent = Running::start(scratch.spent_command(&[&["count", "-p", pid], arguments].concat()).stderr(log));
    wait_until("the probes are in", || {
        let log = fs::read_to_string(scratch.path("log")).unwrap();
        assert!(spent.child.try_wait().unwrap().is_none(), "{log}");
        log.contains("counting")
    });
    spent
}

fn stop(scratch: &Scratch, spent: Running) -> Counts {
    spent.signal(Signal::INT);
    spent.finish().succeeded();
    Counts::read(scratch, &[])
}

fn serve(scratch: &Scratch, program: &str) -> Running {
    let mut server = Running::start(scratch.command(program).arg("serve").stdin(Stdio::piped()));
    ask(&mut server, 0);
    server
}

/// With a negative number, a child of the server does the work.
pub fn ask(server: &mut Running, times: i64) -> String {
    writeln!(server.child.stdin.as_mut().unwrap(), "{times}").unwrap();
    server.line()
}

/// The code of its program and its libraries, as it is in memory.
fn code_of(process: &Running) -> Vec<u8> {
    let maps = fs::read_to_string(format!("/proc/{}/maps", process.pid())).unwrap();
    let memory = File::open(format!("/proc/{}/mem", process.pid())).unwrap();
    let code = maps.lines().filter(|line| line.contains(" r-xp ") && line.contains('/')).flat_map(|line| {
        let [start, end] = [0, 1].map(|it| u64::from_str_radix(line.split(['-', ' ']).nth(it).unwrap(), 16).unwrap());
        let mut bytes = vec![0; (end - start) as usize];
        memory.read_exact_at(&mut bytes, start).unwrap();
        bytes
    });
    code.collect()
}

case!(descendants_are_counted_in_the_program_and_in_libc, Both, EachArch, Root, Uprobes, Tool("cc"));
fn descendants_are_counted_in_the_program_and_in_libc() {
    let (scratch, script) = (Scratch::new(), format!("{0} family; {0}; exit 3", c("callers", &[])));
    let ran = scratch.spent(&["count", "-f", "work", "-f", "a64l", "--", "sh", "-c", &script]);
    assert_eq!(ran.status, 3, "{}", ran.stderr);
    assert!(ran.stderr.contains("252 hits") && ran.stderr.contains("slow-down"), "{}", ran.stderr);
    let counts = Counts::read(&scratch, &[]);
    assert_eq!((counts.calls("work"), counts.calls("a64l")), (Some(126), Some(126)));
}

case!(other_processes_are_not_counted_nor_trapped_in_a_shared_file, Both, Root, Uprobes, Tool("cc"));
fn other_processes_are_not_counted_nor_trapped_in_a_shared_file() {
    let (scratch, program) = (Scratch::new(), c("callers", &[]));
    let mut target = serve(&scratch, &program);
    let spent = attach(&scratch, &target.pid(), &["-f", "work"]);
    let mut other = serve(&scratch, &program);
    let exercise = |target: &mut Running, other: &mut Running| (ask(target, 30), ask(target, -5), ask(other, 400));
    exercise(&mut target, &mut other);
    assert_eq!(stop(&scratch, spent).calls("work"), Some(35));

    let untouched = code_of(&other);
    let spent = attach(&scratch, &target.pid(), &["-f", "work", "-f", "a64l"]);
    exercise(&mut target, &mut other);
    assert!(code_of(&other) == untouched && code_of(&target) != untouched);
    let counts = stop(&scratch, spent);
    assert_eq!((counts.calls("work"), counts.calls("a64l")), (Some(35), Some(35)));
}

case!(killing_spent_leaves_the_target_running_with_its_own_code, Both, X86, Root, Uprobes, Tool("cc"));
fn killing_spent_leaves_the_target_running_with_its_own_code() {
    let scratch = Scratch::new();
    let mut target = serve(&scratch, &c("callers", &[]));
    let (answer, code) = (ask(&mut target, 2000), code_of(&target));
    let spent = attach(&scratch, &target.pid(), &["-f", "work", "-f", "a64l", "--lines"]);
    assert!(code_of(&target) != code);
    writeln!(target.child.stdin.as_mut().unwrap(), "2000").unwrap();
    spent.signal(Signal::KILL);
    assert_eq!(spent.finish().status, 137);
    assert_eq!((target.line(), ask(&mut target, -2000)), (answer.clone(), answer));
    wait_until("the probes are gone", || code_of(&target) == code);
}

case!(
    a_redis_command_counts_exactly_its_requests,
    Host,
    X86,
    Root,
    Uprobes,
    Installed("/usr/bin/redis-server", "redis-server")
);
fn a_redis_command_counts_exactly_its_requests() {
    let scratch = Scratch::new();
    fs::copy("/usr/bin/redis-server", scratch.path("redis-server")).unwrap();
    let flags = ["--port", "0", "--unixsocket", "socket", "--save", "", "--loglevel", "warning"];
    let server = Running::start(scratch.command("./redis-server").args(flags));
    wait_until("redis listens", || UnixStream::connect(scratch.path("socket")).is_ok());
    let mut socket = BufReader::new(UnixStream::connect(scratch.path("socket")).unwrap());
    let mut increment = || {
        let mut reply = String::new();
        socket.get_mut().write_all(b"INCR hits\r\n").and_then(|()| socket.read_line(&mut reply)).unwrap();
        reply
    };
    increment();
    let spent = attach(&scratch, &server.pid(), &["-f", "*crCommand", "-f", "processCommand", "--lines"]);
    (0..500).for_each(|_| drop(increment()));
    let counts = stop(&scratch, spent);
    assert_eq!(["incrCommand", "decrCommand", "processCommand"].map(|it| counts.calls(it)), [500, 0, 500].map(Some));
    assert_eq!(increment(), ":502\r\n");
}

case!(an_exec_from_a_thread_that_is_not_the_leader_is_counted_exactly, Both, Root, Uprobes, Tool("cc"));
fn an_exec_from_a_thread_that_is_not_the_leader_is_counted_exactly() {
    let counts = count(&Scratch::new(), &["-f", "work", "-f", "a64l", "--", &c("counted", &[]), "exec-from-thread"]).0;
    assert_eq!((counts.calls("work"), counts.calls("a64l")), (Some(1100), Some(1100)));
}

// glibc loads libgcc_s for `pthread_exit`; cc's package depends on it.
case!(after_the_main_thread_exits_a_count_is_exact_or_unknown, Both, Root, Uprobes, Tool("cc"));
fn after_the_main_thread_exits_a_count_is_exact_or_unknown() {
    let counts = count(&Scratch::new(), &["-f", "work", "-f", "a64l", "--", &c("counted", &[]), "main-exits-first"]).0;
    assert_eq!(counts.calls("work"), Some(1100));
    // Whether libc keeps its probes depends on the kernel, and on when it removes those of the children.
    match counts.calls("a64l") {
        Some(calls) => assert_eq!(calls, 1100),
        None => assert!(counts.warns_of("main thread exits first"), "{counts:?}"),
    }
}

case!(the_slow_down_includes_the_time_that_forks_are_held, Host, Root, Uprobes, Tool("cc"));
fn the_slow_down_includes_the_time_that_forks_are_held() {
    let (counts, ran) = count(&Scratch::new(), &["-f", "a64l", "--", &c("counted", &[]), "fork"]);
    assert_eq!(counts.calls("a64l"), Some(30));
    // The program does nothing but fork, and each fork takes far less work than the probes that it then gets.
    assert!(ran.stderr.contains("was held for") && !ran.stderr.contains("under 1%"), "{}", ran.stderr);
}

case!(running_descendants_are_counted_unless_left_out, Host, Root, Uprobes, Tool("cc"));
fn running_descendants_are_counted_unless_left_out() {
    let (scratch, program) = (Scratch::new(), c("callers", &[]));
    let script = format!("{program} serve; true");
    let mut shell = Running::start(scratch.command("sh").args(["-c", &script]).stdin(Stdio::piped()));
    ask(&mut shell, 0);
    for (flags, calls) in [(&[][..], 30), (&["--no-children"], 0)] {
        let spent = attach(&scratch, &shell.pid(), &[&["-f", "a64l"], flags].concat());
        ask(&mut shell, 30);
        assert_eq!(stop(&scratch, spent).calls("a64l"), Some(calls));
    }
}

case!(no_children_leaves_out_new_children_too, Host, Root, Uprobes, Tool("cc"));
fn no_children_leaves_out_new_children_too() {
    let arguments = ["--no-children", "-f", "work", "-f", "a64l", "--", &c("callers", &[]), "family"];
    let counts = count(&Scratch::new(), &arguments).0;
    assert_eq!((counts.calls("work"), counts.calls("a64l")), (Some(100), Some(100)));
}

case!(a_method_is_found_without_its_class, Host, Root, Uprobes, Tool("cc"));
fn a_method_is_found_without_its_class() {
    let counts = count(&Scratch::new(), &["-f", "put", "--", &c("scoped_names", &[])]).0;
    assert_eq!((counts.calls("Cache::put(int)"), counts.functions.len()), (Some(12), 1));
}
