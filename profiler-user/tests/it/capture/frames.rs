//! Kinds of frame that break unwinders.

use std::collections::BTreeMap;
use std::process::Stdio;

use rustix::process::Signal;

use crate::support::*;
pub use crate::unwinding::{assert_chain, calls, has_chain};

/// Calls such as `abs` stay calls, through the PLT.
fn frames(flags: &[&str]) -> String {
    c("frames", &[&["-fno-builtin"], flags].concat())
}

#[track_caller]
pub fn assert_complete(profile: &Profile, least: f64) {
    profile.assert_share(least, |_| true, |row| row.complete);
}

case!(
    the_caller_of_a_leaf_a_prologue_or_a_plt_stub_is_not_skipped,
    Host,
    Root,
    Tool("cc"),
    Tool("ld.lld"),
    Tool("mold")
);
fn the_caller_of_a_leaf_a_prologue_or_a_plt_stub_is_not_skipped() {
    // Only the first of these linkers gives its PLT any CFI.
    for linker in ["-fuse-ld=bfd", "-fuse-ld=lld", "-fuse-ld=mold"] {
        let profile = Scratch::new().record(&["-F", "4999", "--", &frames(&[linker]), "small", "small"]);
        assert_complete(&profile, NEARLY_ALL);
        assert_chain(&profile, &["main", "enter", "small_calls", "leaf"]);
        assert_chain(&profile, &["main", "enter", "small_calls", "saver"]);
        let in_stub =
            |row: &Row| calls(row).last().is_some_and(|leaf| leaf.starts_with("abs") && leaf.ends_with("plt"));
        profile.assert_share(NEARLY_ALL, in_stub, |row| has_chain(row, &["main", "enter", "small_calls"]));
    }
}

case!(the_caller_of_the_vdso_is_not_skipped, Host, EachArch, Root, Tool("cc"));
fn the_caller_of_the_vdso_is_not_skipped() {
    let profile = Scratch::new().record(&["--", &frames(&[]), "clock"]);
    let in_vdso = |row: &Row| row.user_leaf().is_some_and(|leaf| leaf.module.as_deref() == Some("[vdso]"));
    profile.assert_share(NEARLY_ALL, in_vdso, |row| {
        let through_libc =
            calls(row).windows(2).any(|pair| pair[0] == "reads_clock" && pair[1].ends_with("clock_gettime"));
        through_libc && has_chain(row, &["main", "enter", "reads_clock"])
    });
}

#[track_caller]
pub fn assert_handler_leads_to_interrupted_code(profile: &Profile, least: f64) {
    profile.assert_share(
        least,
        |row| row.has("burn"),
        |row| has_chain(row, &["main", "enter", "takes_signal", "interrupted"]) && has_chain(row, &["handler", "burn"]),
    );
}

case!(a_signal_handler_continues_into_the_interrupted_code, Host, EachArch, Root, Tool("cc"));
fn a_signal_handler_continues_into_the_interrupted_code() {
    assert_handler_leads_to_interrupted_code(&Scratch::new().record(&["--", &frames(&[]), "signal"]), NEARLY_ALL);
}

case!(a_last_call_that_never_returns_belongs_to_its_caller, Host, Root, Tool("cc"));
fn a_last_call_that_never_returns_belongs_to_its_caller() {
    // With no padding, the return address is the neighbour's first byte.
    let program = frames(&["-fno-align-functions", "-fno-reorder-functions", "-fno-toplevel-reorder"]);
    let profile = Scratch::new().record(&["--", &program, "noreturn"]);
    let chain = ["ends_in_call", "never_returns", "burn"];
    profile.assert_share(NEARLY_ALL, |row| row.has("burn"), |row| has_chain(row, &chain) && row.has("main"));
}

case!(alloca_and_a_realigned_stack_are_complete, Host, Root, Tool("cc"), Tool("clang"));
fn alloca_and_a_realigned_stack_are_complete() {
    for program in [frames(&[]), compile("clang", "frames.c", &["-O2", "-pthread"])] {
        let profile = Scratch::new().record(&["--", &program, "alloca"]);
        assert_chain(&profile, &["main", "enter", "allocates", "realigns", "burn"]);
    }
}

case!(even_the_first_samples_under_a_huge_frame_are_complete, Both, EachArch, Root, Tool("cc"));
fn even_the_first_samples_under_a_huge_frame_are_complete() {
    let profile = Scratch::new().record(&["-F", "99", "--mode", "user", "--", &frames(&[]), "huge"]);
    let chain = ["main", "enter", "has_huge_frame", "burn"];
    profile.assert_share(
        1.0,
        |row| row.has("burn") && row.cut.as_deref() != Some("copy-limit"),
        |row| has_chain(row, &chain),
    );

    // The ring holds three such copies. How many more fit depends on how soon the reader takes them out.
    let burning = || profile.rows.iter().filter(|row| row.has("burn"));
    let truncated: u64 = burning().filter(|row| !row.complete).map(|row| row.samples).sum();
    let copied = burning().map(|row| row.samples).sum::<u64>() as f64 - profile.count("unwound_in_kernel");
    assert!(truncated == 0 || (truncated as f64) < copied, "no copy was enough in {}", profile.info);
}

case!(code_without_cfi_or_frame_pointers_is_complete, Host, EachArch, Root, Tool("cc"));
fn code_without_cfi_or_frame_pointers_is_complete() {
    let program = frames(&["-g0", "-fno-asynchronous-unwind-tables", "-fno-unwind-tables"]);
    let profile = Scratch::new().record(&["--", &program, "small", "bare", "libc"]);
    assert_complete(&profile, NEARLY_ALL);
    assert_chain(&profile, &["main", "enter", "small_calls", "saver"]);
    assert_chain(&profile, &["main", "enter", "bare", "burn"]);
}

case!(
    lazy_binding_is_complete,
    Host,
    Root,
    Tool("cc"),
    Tool("ld.lld"),
    Installed("/usr/share/doc/libc6-dbg", "libc6-dbg")
);
fn lazy_binding_is_complete() {
    // `env` binds its own calls too, and so does the program before `main` and after it.
    let is_outside_main = |row: &Row| ["_dl_start", "_dl_init", "exit"].iter().any(|name| row.has(name));
    let binds_a_call = |row: &Row| row.comm == "frames" && row.has("_dl_fixup") && !is_outside_main(row);
    for linker in ["-fuse-ld=bfd", "-fuse-ld=lld"] {
        // The loader then binds anew at every call.
        let program = frames(&[linker, "-Wl,-z,lazy"]);
        let profile = Scratch::new().record(&["--", "env", "LD_BIND_NOT=1", &program, "bind"]);
        assert_complete(&profile, NEARLY_ALL);
        profile.assert_share(NEARLY_ALL, binds_a_call, |row| has_chain(row, &["main", "enter", "binds"]));
    }
}

case!(openssls_assembly_is_complete, Host, Root, Tool("openssl"));
fn openssls_assembly_is_complete() {
    let runs = ["sha256", "-evp aes-128-gcm", "-evp chacha20-poly1305", "rsa2048", "ecdhp256"];
    let script = runs.map(|run| format!("timeout 0.8 openssl speed -seconds 1 -bytes 8192 {run} &")).concat() + "wait";
    let profile = Scratch::new().record(&["--", "sh", "-c", &script]);
    let in_library = |row: &Row| {
        row.user_leaf().and_then(|leaf| leaf.module.as_ref()).is_some_and(|path| path.contains("libcrypto"))
    };
    profile.assert_share(NEARLY_ALL, in_library, |row| row.complete);
}

case!(
    a_32_bit_process_has_no_garbage_frames,
    Host,
    X86,
    Root,
    Tool("cc"),
    Installed("/usr/lib32/crt1.o", "gcc-multilib")
);
fn a_32_bit_process_has_no_garbage_frames() {
    let profile = Scratch::new().record(&["--", &frames(&["-m32"]), "alloca"]);
    let is_named_leaf = |row: &Row| !row.complete && calls(row).len() == 1;
    profile.assert_share(NEARLY_ALL, |row| !calls(row).is_empty(), is_named_leaf);
    assert!(profile.weight(|row| calls(row) != ["?"]) > profile.weight(|_| true) / 2.0);
    assert!(profile.info["incomplete_stacks"]["32-bit"].as_f64().unwrap() > profile.count("samples") / 2.0);
}

/// For each thread, the module and the offset of each frame, from the root.
type Places = BTreeMap<u64, Vec<(String, u64)>>;

fn places_by_eu_stack(scratch: &Scratch, pid: &str) -> Places {
    let hex = |text: &str| u64::from_str_radix(text.trim_start_matches("0x"), 16).unwrap();
    let maps = std::fs::read_to_string(format!("/proc/{pid}/maps")).unwrap();
    let place = |address: u64| {
        maps.lines().find_map(|line| {
            let fields = Vec::from_iter(line.split_whitespace());
            let (start, end) = fields[0].split_once('-')?;
            let is_here = (hex(start)..hex(end)).contains(&address);
            is_here.then(|| (fields[5].to_owned(), address - hex(start) + hex(fields[2])))
        })
    };
    let text = run(scratch.command("eu-stack").args(["-q", "-n", "1000", "-p", pid])).stdout;
    let threads = text.split("TID ").skip(1).map(|thread| {
        let (tid, frames) = thread.split_once(":\n").unwrap();
        let addresses = frames.lines().map(|line| hex(line.split_whitespace().nth(1).unwrap()));
        // A caller is recorded at an address inside its call.
        let places = addresses.enumerate().map(|(index, address)| place(address - u64::from(index > 0)).unwrap());
        (tid.parse().unwrap(), Vec::from_iter(places).into_iter().rev().collect())
    });
    threads.collect()
}

fn places_by_spent(scratch: &Scratch, pid: &str) -> Places {
    assert_complete(&scratch.record(&["--off-cpu", "-p", pid, "-d", "0.1"]), 1.0);
    let rows =
        scratch.spent(&["export", "--format", "jsonl", "--no-kernel", "--frames=native", "--state=blocked"]).stdout;
    let threads = rows.lines().map(|line| {
        let row: serde_json::Value = serde_json::from_str(line).unwrap();
        let frames = row["stack"].as_array().unwrap().iter().filter(|frame| frame["inline"] == false);
        let places =
            frames.map(|frame| (frame["module"].as_str().unwrap().to_owned(), frame["offset"].as_u64().unwrap()));
        (row["tid"].as_u64().unwrap(), places.collect())
    });
    threads.collect()
}

case!(
    stacks_of_stopped_programs_agree_with_eu_stack,
    Host,
    Root,
    Tool("cc"),
    Tool("eu-stack"),
    Tool("sqlite3"),
    Tool("openssl"),
    Installed("/usr/bin/python3", "python3")
);
fn stacks_of_stopped_programs_agree_with_eu_stack() {
    const QUERY: &str = "with recursive n(i) as (select 1 union all select i + 1 from n) select max(hex(i * i)) from n";
    let script = workload_source("interpreted.py");
    let threaded = frames(&[]);
    let programs: [&[&str]; 4] = [
        &["/usr/bin/python3", script.to_str().unwrap(), "100000"],
        &["sqlite3", ":memory:", QUERY],
        &["openssl", "speed", "-seconds", "100", "rsa2048"],
        &[&[threaded.as_str()][..], &["thread"; 100]].concat(),
    ];
    for program in programs {
        let scratch = Scratch::new();
        let running = Running::start(scratch.command(program[0]).args(&program[1..]).stderr(Stdio::null()));
        let status = || std::fs::read_to_string(format!("/proc/{}/stat", running.pid())).unwrap();
        wait_until("it has started", || status().split(' ').nth(13).unwrap().parse::<u32>().unwrap() >= 5);
        running.signal(Signal::STOP);
        wait_until("all its threads have stopped", || {
            let mut threads = std::fs::read_dir(format!("/proc/{}/task", running.pid())).unwrap().flatten();
            threads
                .all(|thread| std::fs::read_to_string(thread.path().join("stat")).is_ok_and(|it| it.contains(") T ")))
        });
        let (ours, theirs) = (places_by_spent(&scratch, &running.pid()), places_by_eu_stack(&scratch, &running.pid()));
        assert!(!ours.is_empty());
        assert_eq!(ours, theirs, "{program:?}");
    }
}
