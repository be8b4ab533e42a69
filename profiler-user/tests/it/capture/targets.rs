//! Each TARGET flag, and the whole system. The guests have three CPUs.

use std::collections::BTreeSet;
use std::fs;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::process::Stdio;
use std::time::{Duration, Instant};

use crate::support::*;

const LAST_CPU_ONLINE: &str = "/sys/devices/system/cpu/cpu2/online";

/// Starts spinners, and waits until `ready` of them run.
pub fn spinners(scratch: &Scratch, threads: &[&str], ready: usize, uid: u32) -> (Running, Vec<String>) {
    let program = scratch.path(&format!("spinners{uid}"));
    fs::copy(c("spinners", &[]), &program).unwrap();
    scratch.open_to_all();
    let mut process = Running::start(scratch.command(program.to_str().unwrap()).args(threads).uid(uid));
    let lines = (0..ready).map(|_| process.line()).collect();
    (process, lines)
}

case!(with_a_cpu_offline_each_busy_cpu_gets_its_wall_time, Guest, Root, Tool("cc"), Cpus(3));
fn with_a_cpu_offline_each_busy_cpu_gets_its_wall_time() {
    let _offline = Setting::change("/sys/devices/system/cpu/cpu1/online", "0");
    let scratch = Scratch::new();
    let _busy = spinners(&scratch, &["first:0", "last:2"], 2, 0);
    let profile = scratch.record(&["-a", "-d", "8", "-F", "14"]);
    let wall = profile.count("duration_ns");
    // A CPU has about 112 samples, so the tolerance is six of them: the recorder's own work, and late timers.
    for (cpu, share) in [(0, 1.0), (1, 0.0), (2, 1.0)] {
        assert_near(&format!("CPU {cpu}"), profile.weight(|row| row.cpu == cpu) / wall, share, 0.05);
    }
    profile.assert_share(
        NEARLY_ALL,
        |row| row.comm == "last",
        |row| row.cpu == 2 && row.complete && row.has("spinner"),
    );
}

case!(a_cpu_that_comes_online_is_sampled, Guest, Root, Tool("cc"), Cpus(3));
fn a_cpu_that_comes_online_is_sampled() {
    let offline = Setting::change(LAST_CPU_ONLINE, "0");
    let scratch = Scratch::new();
    let recorder = scratch.start_recording(&["-a"]);
    let spin_there = |name: &str| {
        let _busy = spinners(&scratch, &[&format!("{name}:2")], 1, 0);
        wait_until("its samples are in the recording", || {
            scratch.spent(&["report", "--by", "comm", "--cpu", "2"]).stdout.contains(name)
        });
    };
    drop(offline);
    spin_there("newcomer");
    drop(Setting::change(LAST_CPU_ONLINE, "0"));
    spin_there("returner");
    recorder.signal(Signal::INT);
    recorder.finish().succeeded();
}

/// Two processes of different users, whose threads ann, bob and cyd spin.
struct Candidates {
    scratch: Scratch,
    ours: Running,
    theirs: Running,
    bob: String,
}

impl Candidates {
    fn start() -> Self {
        let scratch = Scratch::new();
        let (ours, threads) = spinners(&scratch, &["ann:0", "bob:1"], 2, 0);
        let (theirs, _) = spinners(&scratch, &["cyd:1"], 1, 4321);
        let bob = threads.iter().find_map(|line| line.strip_prefix("bob ")).unwrap().to_owned();
        Self { scratch, ours, theirs, bob }
    }

    #[track_caller]
    fn assert_kept(&self, flags: &[&str], expected: &[&str]) {
        let profile = self.scratch.record(&[flags, &["-d", "0.5", "-F", "99", "--no-kernel"]].concat());
        let names: BTreeSet<&str> = profile.rows.iter().map(|row| row.comm.as_str()).collect();
        assert_eq!(Vec::from_iter(names), expected, "{flags:?}");
    }
}

case!(targets_by_id_keep_just_what_they_name, Both, Root, Tool("cc"), Cpus(2));
fn targets_by_id_keep_just_what_they_name() {
    let all = Candidates::start();
    let both = format!("{} {}", all.ours.pid(), all.theirs.pid());
    all.assert_kept(&["-p", &all.ours.pid()], &["ann", "bob"]);
    all.assert_kept(&["-t", &all.bob], &["bob"]);
    all.assert_kept(&["-C", "1", "-p", &both], &["bob", "cyd"]);
    all.assert_kept(&["-p", &both, "-u", "root"], &["ann", "bob"]);
}

case!(targets_by_name_user_and_cgroup_keep_just_what_they_name, Guest, Root, Tool("cc"));
fn targets_by_name_user_and_cgroup_keep_just_what_they_name() {
    let all = Candidates::start();
    fs::create_dir_all("/sys/fs/cgroup/outer/inner").unwrap();
    fs::write("/sys/fs/cgroup/outer/inner/cgroup.procs", all.theirs.pid()).unwrap();
    all.assert_kept(&["--comm", "ann"], &["ann"]);
    all.assert_kept(&["--comm", "an"], &[]);
    all.assert_kept(&["--comm", "ann", "--comm", "bo", "--comm", "cyd"], &["ann", "cyd"]);
    all.assert_kept(&["-u", "4321"], &["cyd"]);
    all.assert_kept(&["-G", "/outer"], &["cyd"]);
}

case!(a_rate_above_the_kernels_limit_is_clamped_with_a_warning, Guest, Root, Tool("cc"));
fn a_rate_above_the_kernels_limit_is_clamped_with_a_warning() {
    let _limit = Setting::change("/proc/sys/kernel/perf_event_max_sample_rate", "50");
    let profile = Scratch::new().record(&["-F", "5000", "--", &c("shares", &[]), "20"]);
    assert!(profile.recorder.as_ref().unwrap().stderr.contains("50 Hz"));
    // There are about 50 samples, and an emulated timer skips some. Weights for 5,000 Hz would give 0.01.
    assert_near("the time", profile.weight(|_| true) / profile.figure("total"), 1.0, 0.25);
}

case!(a_target_that_does_not_exist_is_refused_with_its_remedy, Host);
fn a_target_that_does_not_exist_is_refused_with_its_remedy() {
    let scratch = Scratch::new();
    let cases = [
        ("-p", "4194303", "no process 4194303"),
        ("-u", "no one", "no user"),
        ("-G", "/no/such", "cgroup"),
        ("--container", "no-such", "no container"),
        ("--pod", "no/such", "no pod"),
        ("-C", "4000", "online"),
    ];
    for (flag, value, message) in cases {
        let ran = scratch.spent(&["record", flag, value]);
        assert!(ran.status == 1 && ran.stderr.contains(message), "{ran:?}");
    }
    assert_eq!(scratch.spent(&["record", "-p", ""]).status, 2);
}

case!(a_process_that_has_exited_does_not_keep_the_others_from_being_recorded, Host, Root);
fn a_process_that_has_exited_does_not_keep_the_others_from_being_recorded() {
    let scratch = Scratch::new();
    let alive = Running::start(scratch.command("sleep").arg("60"));
    let profile = scratch.record(&["--off-cpu", "-d", "0.1", "-p", "4194303", &alive.pid()]);
    assert_eq!(profile.info["threads"][0]["pid"].to_string(), alive.pid());
    assert!(profile.recorder.unwrap().stderr.contains("there is no process 4194303; recording the rest"));
}

case!(a_process_is_recorded_with_the_descendants_that_it_has_and_those_to_come, Both, Root, Tool("cc"));
fn a_process_is_recorded_with_the_descendants_that_it_has_and_those_to_come() {
    let everyone = ["helper", "latecomer", "prefork", "worker"];
    for (flags, expected) in [(&[][..], &everyone[..]), (&["--no-children"], &["prefork"])] {
        let scratch = Scratch::new();
        let mut master = Running::start(scratch.command(&c("prefork", &[])).stdin(Stdio::piped()));
        let _ = (master.line(), master.line());
        let recorder = scratch.start_recording(&[flags, &["-F", "199", "-p", &master.pid()]].concat());
        master.child.stdin.as_mut().unwrap().write_all(b"\n").unwrap();
        let _ = (master.line(), master.line());
        recorder.signal(Signal::INT);
        recorder.finish().succeeded();
        let profile = scratch.profile(&[]);
        let names: BTreeSet<&str> = profile.rows.iter().map(|row| row.comm.as_str()).collect();
        assert_eq!(Vec::from_iter(names), expected, "{flags:?}");
    }
}

case!(interrupts_that_an_idle_cpu_serves_are_recorded, Guest, Root);
fn interrupts_that_an_idle_cpu_serves_are_recorded() {
    let scratch = Scratch::new();
    // At a higher rate, an emulated recorder is so busy with its own samples that the CPUs are hardly ever idle.
    let recorder = scratch.start_recording(&["-a", "-F", "99"]);
    // The guest's files are the host's, and each answer comes as an interrupt while this thread sleeps.
    let size = || scratch.path("profile.spent").metadata().unwrap().len();
    wait_until("they are in the recording", || {
        // A report keeps a CPU busy for seconds, so it is worth making only after a whole checkpoint of interrupts.
        let (start, size_before) = (Instant::now(), size());
        while start.elapsed() < Duration::from_secs(2) || size() == size_before {
            drop(fs::metadata("/.guest/job/missing"));
        }
        scratch.spent(&["report", "--by", "comm,function", "--limit", "0"]).stdout.contains("vring_interrupt")
    });
    recorder.signal(Signal::INT);
    recorder.finish().succeeded();
    let profile = scratch.profile(&[]);
    profile.assert_share(1.0, |row| row.pid == 0, |row| row.comm == "[interrupts]" && row.state == "running");
    profile.assert_share(1.0, |row| row.pid == 0, |row| row.stack.len() == 1 && row.stack[0].kind == "kernel");
}
