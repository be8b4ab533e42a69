//! Who is counted, who is left alone, and what is refused.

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
fn ask(server: &mut Running, times: i64) -> String {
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

case!(descendants_are_counted_in_the_program_and_in_libc, Both, Root, Tool("cc"));
fn descendants_are_counted_in_the_program_and_in_libc() {
    let (scratch, script) = (Scratch::new(), format!("{0} family; {0}; exit 3", c("callers", &[])));
    let ran = scratch.spent(&["count", "-f", "work", "-f", "a64l", "--", "sh", "-c", &script]);
    assert_eq!(ran.status, 3, "{}", ran.stderr);
    assert!(ran.stderr.contains("252 hits") && ran.stderr.contains("slow-down"), "{}", ran.stderr);
    let counts = Counts::read(&scratch, &[]);
    assert_eq!((counts.calls("work"), counts.calls("a64l")), (Some(126), Some(126)));
}

case!(a_library_that_is_loaded_later_is_counted_or_warned_of, Host, Root, Tool("cc"));
fn a_library_that_is_loaded_later_is_counted_or_warned_of() {
    let (scratch, program) = (Scratch::new(), c("callers", &[]));
    fs::copy(c("callers", &["-shared", "-fPIC"]), scratch.path("late.so")).unwrap();
    let counts = count(&scratch, &["-f", "work", "-m", "late.so", "--", &program, "load", "./late.so"]).0;
    assert_eq!(counts.calls("work"), Some(70));
    let counts = count(&scratch, &["-f", "work", "--", &program, "load", "./late.so"]).0;
    assert!(counts.warnings.iter().any(|it| it.contains("late.so") && it.contains("--module")), "{counts:?}");
}

case!(other_processes_are_not_counted_nor_trapped_in_a_shared_file, Both, Root, Tool("cc"));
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

case!(killing_spent_leaves_the_target_running_with_its_own_code, Both, Root, Tool("cc"));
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

case!(a_redis_command_counts_exactly_its_requests, Host, Root, Installed("/usr/bin/redis-server", "redis-server"));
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

case!(what_cannot_be_counted_is_refused_with_the_reason, Host, Root, Tool("cc"), Tool("valgrind"));
fn what_cannot_be_counted_is_refused_with_the_reason() {
    let (scratch, program, narrow) = (Scratch::new(), c("callers", &[]), c("callers", &["-m32"]));
    fs::write(scratch.path("profile.spent"), "precious").unwrap();
    let cases: [(&[&str], &str); 7] = [
        (&["-f", "wor", "-m", "callers", "--", &program], "similar names: work"),
        (&["-f", "only_inlined", "--", &program], "only inlined copies"),
        (&["-f", "strlen", "-m", "libc.*", "--", &program], "several versions"),
        (&["-f", "*", "-m", "libc.*", "--lines", "--", &program], "past the limit"),
        (&["-f", "work", "--", &narrow], "32-bit"),
        (&["-f", "work", "--", "valgrind", "--tool=none", &program], "runs under"),
        (&["-f", "work", "--", "./absent"], "cannot run"),
    ];
    for (arguments, reason) in cases {
        let ran = scratch.spent(&[&["count"], arguments].concat());
        assert!(ran.status == 125 && ran.stderr.contains(reason), "{arguments:?}: {ran:?}");
    }
    assert_eq!(fs::read_to_string(scratch.path("profile.spent")).unwrap(), "precious");
}
