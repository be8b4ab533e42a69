//! What the kernel has no room for is counted and reported, and costs no more than it must.

use super::*;

#[track_caller]
fn lost(profile: &Profile, kind: &str) -> usize {
    profile.info["losses"][kind].as_u64().unwrap_or(0) as usize
}

case!(execs_that_find_the_ring_full_are_counted_and_lose_only_their_arguments, Host, Root);
fn execs_that_find_the_ring_full_are_counted_and_lose_only_their_arguments() {
    // At this rate a ring has 512 KiB, and an exec's record has room for 2 KiB of arguments.
    const EXECS: usize = 300;
    let scratch = Scratch::new();
    let script = format!("echo ready; read line; for i in $(seq {EXECS}); do /bin/true; done; echo done; read line");
    let mut shell = start_stepped(scratch.command("sh").args(["-ec", &script]));
    pin_to_one_cpu(&shell);
    let recorder = scratch.start_recording(&["-F", "19", "-p", &shell.pid()]);
    behind_its_back(&recorder, || assert_eq!(step(&mut shell), "done"));
    let profile = stop(&scratch, recorder);

    let processes = definitions(&scratch).processes;
    let with_arguments = processes.iter().filter(|process| process.argv == ["/bin/true"]).count();
    assert!((1..EXECS).contains(&with_arguments), "{with_arguments} runs have their arguments");
    // The count also has the execs of any process for which the kernel skipped the hook.
    assert!(with_arguments + lost(&profile, "execs") >= EXECS, "{with_arguments} and {}", profile.info);
    let info = scratch.spent(&["info"]).succeeded().stdout;
    assert!(info.contains("execs missed"), "{info}");
}

case!(unwind_tables_that_the_kernel_refuses_are_counted_and_cost_no_frames, Host, Root, Tool("cc"), Tool("unshare"));
fn unwind_tables_that_the_kernel_refuses_are_counted_and_cost_no_frames() {
    // More than the kernel's map of mappings has room for.
    const PROCESSES: usize = 8192 + 100;
    let scratch = Scratch::new();
    // They all end with the namespace, however the test ends.
    let mut command = scratch.command("unshare");
    command.args(["--pid", "--fork", "--kill-child", &c("multitude", &["-static"]), &PROCESSES.to_string()]);
    let mut workload = start_stepped(&mut command);
    let flags = ["-e", "page-faults", "-c", "1", "--mode", "user", "-p", &workload.pid()];
    let recorder = scratch.start_recording(&flags);
    // A process whose samples a slow reader lost gets its mappings in a later round.
    wait_until("a table is refused", || {
        step(&mut workload);
        scratch.spent(&["info"]).stdout.contains("refused by the kernel")
    });
    let profile = stop(&scratch, recorder);

    assert!(lost(&profile, "tables") > 0, "{}", profile.info);
    profile.assert_complete_but_for_copies(1.0);
    profile.assert_share(1.0, |row| row.has("touch") && row.complete, |row| row.passes(&["main", "touch"]));
}
