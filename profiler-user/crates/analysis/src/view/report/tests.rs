use std::io::{self, Write};

use spent_recording::{
    Cause, CpuTotals, Header, Loss, LossKind, Reason, SyscallTotals, ThreadTotals, Waker, WakerKind,
};
use unicode_width::UnicodeWidthStr;

use super::*;
use crate::profile::fixture::{Fixture, MS, blocked, header};
use crate::query::tree::Shape;
use crate::query::{self, Key, Select, Split, States};
use crate::view::info;
use crate::view::text::{fit_name, time};

const LAYOUT: Layout = Layout { width: Some(100), height: None, limit: None, files: Vec::new(), select: Vec::new() };

/// The text without the views' own styles.
fn text(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> String {
    let mut bytes = Vec::new();
    write(&mut bytes).unwrap();
    String::from_utf8(bytes).unwrap().replace("\x1b[1m", "").replace("\x1b[0m", "")
}

fn select(fixture: Fixture, states: States) -> Selection {
    query::run(&fixture.recordings(), &Select { states, ..Select::default() }, Split::default()).unwrap()
}

fn hostile() -> Fixture {
    let name = format!("a;b <&\">\x1b[31m\n\u{9b}\u{202e}</script>{}", "日本語".repeat(40));
    let mut fixture =
        Fixture::new(&Header { command: vec![name.clone()], host: name.clone(), syscalls: true, ..header() });
    fixture.run(&["main"], 1);
    let (thread, stack) = (Some(fixture.switch_to(&name, 7, 8, &name).0), fixture.stack(&[&name]).0);
    let waker = Some(Waker { kind: WakerKind::Task.into(), thread, stack });
    fixture.run(&[&name, &format!("{name}2")], 300).wait(
        &[&name],
        Cause { waker, ..blocked(Reason::Disk, &name, &name) },
        50,
    );
    fixture.totals.warnings.push(name.clone());
    fixture.totals.syscalls.push(SyscallTotals { name, count: 1, ..SyscallTotals::default() });
    fixture
}

#[test]
fn hostile_names_stay_text_and_within_the_screen() {
    for states in [States::Running, States::All] {
        let selection = select(hostile(), states);
        let nodes = query::tree::tree(&selection.all(), &Shape::Whole, 9, 0.0);
        let mut views = vec![
            text(|out| screen::write(&selection, &LAYOUT, out)),
            text(|out| screen::closing(&selection, &LAYOUT, out)),
            text(|out| screen::syscalls(&selection, &LAYOUT, out)),
            text(|out| tree::write(&selection, &Shape::Whole, &nodes, &LAYOUT, out)),
        ];
        for (key, _) in Key::NAMES {
            let groups = query::listed(&selection, &[key], false);
            views.push(text(|out| groups::write(&selection, (&[key], false), &groups, &LAYOUT, out)));
        }
        for view in &views {
            assert!(view.lines().all(|line| line.width() <= 100), "{view}");
        }
        views.push(text(|out| info::text(&selection, out)));
        for view in views {
            assert!(view.contains(r"\u{1b}") && !view.contains(['\x1b', '\u{9b}', '\u{202e}']), "{view}");
        }
    }
}

fn by_waker(fixture: Fixture) -> String {
    let (select, keys) = (Select { watches_wakers: true, ..Select::default() }, [Key::Waker]);
    let selection = query::run(&fixture.recordings(), &select, Key::split(&keys, 1)).unwrap();
    let (groups, layout) = (query::listed(&selection, &keys, false), Layout::default());
    text(|out| groups::write(&selection, (&keys, false), &groups, &layout, out))
}

fn woken_by(fixture: &mut Fixture, (pid, comm): (u32, &str), stack: &[&str]) -> Option<Waker> {
    let thread = Some(fixture.switch_to("app", pid, pid + 1, comm).0);
    Some(Waker { kind: WakerKind::Task.into(), thread, stack: fixture.stack(stack).0 })
}

#[test]
fn a_waker_is_told_by_what_it_did_during_the_wait_and_not_only_by_where_it_let_go() {
    let mut fixture = Fixture::new(&header());
    let waker =
        woken_by(&mut fixture, (20, "holder"), &["main", "operator()", "pthread_mutex_unlock", "k:try_to_wake_up"]);
    fixture.run(&["main", "before"], 3000).run(&["main", "operator()", "rebuild"], 1200).now = 3000 * MS;
    fixture.switch_to("app", 10, 12, "reader");
    fixture.wait(&["look_up", "k:schedule"], Cause { waker, ..blocked(Reason::Lock, "futex", "lock") }, 1200);
    let view = by_waker(fixture);
    let sentence = "reader (pid 10) waited 1.20 s in `look_up` for holder (pid 20), which meanwhile ran `rebuild`, \
        and woke it in `operator()`";
    assert!(view.contains(sentence), "{view}");
}

#[test]
fn a_wakers_one_long_wait_is_found_among_its_many_samples() {
    let mut fixture = Fixture::new(&header());
    let waker = woken_by(&mut fixture, (20, "holder"), &["main", "publish"]);
    fixture.run(&["main", "pack"], 61).wait(&["main", "commit"], blocked(Reason::Disk, "fsync", ""), 2000);
    fixture.run(&["main", "publish"], 39).now = 0;
    fixture.switch_to("app", 10, 12, "reader");
    fixture.wait(&["look_up"], Cause { waker, ..blocked(Reason::Lock, "futex", "lock") }, 2100);
    let view = by_waker(fixture);
    assert!(view.contains("which meanwhile waited in `commit` on fsync: disk flush, and woke it"), "{view}");
}

#[test]
fn idle_waits_come_last_among_wakers_and_an_exit_is_called_one() {
    let mut fixture = Fixture::new(&header());
    let child = woken_by(&mut fixture, (20, "child"), &["main", "k:do_exit", "k:do_notify_parent"]);
    let client = woken_by(&mut fixture, (30, "client"), &["main", "send", "k:try_to_wake_up"]);
    fixture.switch_to("app", 10, 12, "server");
    fixture.now = MS;
    fixture.wait(&["serve"], Cause { waker: client, for_work: true, ..blocked(Reason::Poll, "epoll_wait", "") }, 900);
    fixture.wait(&["collect"], Cause { waker: child, ..blocked(Reason::Pipe, "read", "") }, 100);
    let view = by_waker(fixture);
    let rows = Vec::from_iter(view.lines().filter(|line| line.contains("waited")).map(str::trim));
    assert_eq!(
        rows,
        [
            "100.0%  server (pid 10) waited 100 ms in `collect` for child (pid 20), which exited",
            "idle  server (pid 10) waited 900 ms in `serve` for client (pid 30), which was in `send`"
        ]
    );
}

/// A thread that runs, waits for a CPU and flushes for these milliseconds, beside four that are idle.
fn server([running, runnable, flushing]: [u64; 3]) -> Fixture {
    let mut fixture = Fixture::new(&header());
    let ended = |cause| Cause { waker: Some(Waker::default()), ..cause };
    for tid in 11..15 {
        fixture.switch_to("app", 10, tid, "pool");
        fixture
            .wait(&["start", "take"], Cause { for_work: true, ..blocked(Reason::Poll, "epoll_wait", "") }, 10_000)
            .now = 0;
    }
    fixture.switch_to("app", 10, 10, "app");
    let delay = Cause { state: spent_recording::State::Runnable.into(), behind: "backup".into(), ..Cause::default() };
    fixture.run(&["main", "parse"], running).wait(&["main", "parse"], delay, runnable);
    fixture.wait(
        &["main", "bioProcessBackgroundJobs"],
        ended(blocked(Reason::Disk, "fdatasync", "/var/db/journal.log")),
        flushing,
    );
    fixture.now = 10_000 * MS;
    fixture
}

#[test]
fn a_cause_is_named_only_when_it_stands_out_and_shares_leave_idle_time_out() {
    for (times, cause) in [
        ([200, 100, 700], "fdatasync: disk flush on …/journal.log in bioProcessBackgroundJobs, for 700 ms (70%)."),
        ([200, 700, 100], "waiting for a CPU behind backup, for 700 ms (70%)."),
        ([700, 200, 100], "running, 100% of it in parse, for 700 ms (70%)."),
        ([350, 400, 250], "none stands out. The largest are waiting for a CPU (40%) and running (35%)."),
        ([10, 40, 5], "none, as the threads were idle for all but 55.0 ms."),
    ] {
        let view = unwrapped_screen(server(times));
        assert!(view.contains(&format!("Cause: {cause}")) && view.contains("Shares leave out 40.0 s idle"), "{view}");
    }
    assert!(unwrapped_screen(server([700, 10, 290])).contains("29.0% 290 ms blocked fdatasync"));
}

#[test]
fn there_is_no_verdict_on_goroutines_from_their_threads() {
    let mut fixture = server([20, 400, 5]);
    fixture.run(&["runtime.mstart", "runtime.sysmon"], 1);
    assert!(unwrapped_screen(fixture).contains("Cause: not known. Goroutines that wait"));
}

#[test]
fn the_screen_fits_its_terminal_and_uses_its_width() {
    let selection = select(server([300, 100, 700]), States::All);
    for (width, height) in [(60, 20), (80, 24), (120, 24), (200, 50)] {
        let layout = Layout { width: Some(width), height: Some(height), ..Layout::default() };
        let view = text(|out| screen::write(&selection, &layout, out));
        assert!(view.lines().count() < height && view.lines().all(|line| line.width() <= width), "{view}");
        let row = view.lines().find(|line| line.contains("700 ms  blocked")).unwrap();
        assert!(width < 80 || row.contains("fdatasync: disk flush  bioProcessBackgroundJobs"), "{view}");
    }
}

#[test]
fn a_long_wait_has_its_start_and_one_that_the_recording_cut_is_marked() {
    let mut fixture = Fixture::new(&header());
    fixture.run(&["main"], 1500).wait(&["main", "stuck"], blocked(Reason::Lock, "futex", "lock"), 4000);
    assert!(unwrapped_screen(fixture).contains("stuck lock ≥ 4.00 s 1.5s"));
    assert!(!unwrapped_screen(server([1, 1, 700])).contains("≥ 700 ms"));
}

#[test]
fn a_handful_of_samples_makes_no_table() {
    let view = unwrapped_screen(server([5, 100, 700]));
    assert!(
        view.contains("5 samples, too few for shares. The most were in parse.") && !view.contains("OF CPU"),
        "{view}"
    );
}

#[test]
fn the_profilers_own_hooks_are_one_row_and_those_of_others_are_not() {
    let fixture = || {
        let mut fixture = Fixture::new(&Header { syscalls: true, ..header() });
        let (own, other) = ("k:bpf_prog_46187a7912562275_on_syscall_enter", "k:bpf_prog_0123456789abcdef_audit");
        fixture.run(&["main"], 70).run(&["main", "k:do_syscall_64", "k:bpf_trace_run2", other], 10);
        fixture
            .run(&["main", "k:do_syscall_64", "k:trace_syscall_enter", "k:bpf_trace_run2", own, "k:htab_lookup"], 15);
        fixture.run(&["main", "k:do_syscall_64", "k:trace_syscall_exit"], 5);
        fixture
    };
    for (folds_hooks, row) in [(true, "20.0% 20.0% 20.0 ms [spent's own hooks]"), (false, "15.0 ms htab_lookup")] {
        let selection =
            query::run(&fixture().recordings(), &Select { folds_hooks, ..Select::default() }, Split::default());
        let view = unwrapped(&text(|out| screen::write(&selection.unwrap(), &LAYOUT, out)));
        assert!(view.contains(row) && view.contains("20.0% of the CPU time is in spent's own hooks"), "{view}");
        assert!(view.contains("abcdef_audit"), "{view}");
    }
}

#[test]
fn a_profile_of_page_faults_says_that_it_finds_no_leak() {
    let metric =
        spent_recording::Metric { event: "page-faults".into(), unit: "events".into(), period: 1, ..Default::default() };
    let mut fixture = Fixture::new(&Header { metric: Some(metric), off_cpu: false, ..header() });
    fixture.run(&["main", "malloc"], 50);
    assert!(unwrapped_screen(fixture).contains("where memory is first touched, not where it is kept"));
}

#[test]
fn a_limit_holds_for_each_slice_of_time() {
    let mut fixture = Fixture::new(&header());
    (0..4).for_each(|_| _ = fixture.run(&["major"], 70).run(&["minor"], 20).run(&["least"], 10));
    let keys = [Key::Time, Key::Function];
    let selection = query::run(&fixture.recordings(), &Select::default(), Key::split(&keys, 4)).unwrap();
    let (groups, layout) = (query::listed(&selection, &keys, false), Layout { limit: Some(2), ..LAYOUT });
    let view = text(|out| groups::write(&selection, (&keys, false), &groups, &layout, out));
    assert_eq!(["major", "minor", "least"].map(|name| view.matches(name).count()), [4, 4, 0], "{view}");
}

#[test]
fn stolen_time_is_named_only_when_there_is_much_of_it() {
    for (steal_ns, said) in [(250 * MS, true), (20 * MS, false)] {
        let mut fixture = Fixture::new(&header());
        fixture.run(&["main"], 750);
        fixture.totals.cpus.push(CpuTotals { busy_ns: 750 * MS, steal_ns, ..CpuTotals::default() });
        let view = unwrapped_screen(fixture);
        assert_eq!([view.contains("hypervisor"), view.contains("stole 25%")], [said; 2], "{view}");
    }
}

#[test]
fn quality_takes_two_lines_for_the_gravest_faults_and_info_has_all() {
    let mut fixture = Fixture::new(&header());
    fixture.run(&["main", "0x20"], 399).run(&["!", "deep"], 1);
    fixture.totals.losses.push(Loss { kind: LossKind::Samples.into(), count: 1234 });
    let counted = CpuTotals { event_count: 500 * MS, ..CpuTotals::default() };
    fixture.totals.cpus.push(CpuTotals { busy_ns: 500 * MS, event_seen: 400 * MS, ..counted });
    fixture.totals.cpus.push(CpuTotals { cpu: 1, idle_ns: 500 * MS, ..counted });
    let selection = select(fixture, States::All);
    let view = text(|out| screen::write(&selection, &LAYOUT, out));
    // 1.96 × √(0.5 × 0.5 / 400) is 4.9 points.
    let summary = "Quality: 1,234 lost, 99.7% complete stacks, shares ±5 points";
    let quality = Vec::from_iter(view.lines().skip_while(|line| !line.starts_with("Quality:")));
    assert!(quality.len() == 3 && quality[2].contains("--callers app+0x20"), "{view}");
    let faults = "1 unnamed function in app; 1,234 samples lost to a full buffer, so times are too low";
    assert!(unwrapped(&view).contains(&format!("{summary}; {faults}")) && view.contains("in `spent info`"), "{view}");
    let info = text(|out| info::text(&selection, out));
    let places = ["unnamed function", "lower -F", "skipped 20%", "higher --max-stack"].map(|part| info.find(part));
    assert!(places.is_sorted() && places[0].is_some(), "{info}");
}

/// On one line, so that a sentence is found wherever it wraps.
fn unwrapped(view: &str) -> String {
    Vec::from_iter(view.split_whitespace()).join(" ")
}

fn unwrapped_screen(fixture: Fixture) -> String {
    unwrapped(&text(|out| screen::write(&select(fixture, States::All), &LAYOUT, out)))
}

#[test]
fn the_quality_line_warns_when_the_stacks_and_the_ledger_disagree() {
    // The ledger has 1 s of running and 2 s of blocking. The stacks have the milliseconds that are given here.
    let screen = |running, blocked_for| {
        let mut fixture = Fixture::new(&Header { all_cpus: true, ..header() });
        let thread = fixture.switch_to_born("app", 10, 11, "worker", 5).0;
        let (running_ns, blocked_ns, wall_ns) = (1000 * MS, 2000 * MS, 3000 * MS);
        fixture.totals.threads.push(ThreadTotals { thread, birth: 5, running_ns, blocked_ns, wall_ns, runnable_ns: 0 });
        fixture.run(&["main"], running).wait(&["main"], blocked(Reason::Sleep, "nanosleep", ""), blocked_for);
        unwrapped_screen(fixture)
    };
    for (view, warning) in [
        (screen(500, 2000), "the threads were running for 1.00 s, but their stacks add up to 500 ms"),
        (screen(1000, 3000), "the threads were blocked for 2.00 s, but their stacks add up to 3.00 s"),
    ] {
        assert!(view.contains(warning) && view.matches("shares may be off").count() == 1, "{view}");
    }
    // 1,000 samples vary by √1000, which is 32, so 50 too few are chance.
    let view = screen(950, 2000);
    assert!(!view.contains("shares may be off"), "{view}");
}

#[test]
fn a_higher_max_stack_is_advised_only_while_there_is_one() {
    for (max_stack, is_highest) in [(8191, false), (8192, true)] {
        let mut fixture = Fixture::new(&Header { max_stack, ..header() });
        fixture.run(&["main"], 9).run(&["!", "deep"], 1);
        let view = unwrapped_screen(fixture);
        assert_eq!(view.contains("record with a higher --max-stack"), !is_highest, "{view}");
        assert_eq!(view.contains("deeper than the most that --max-stack allows"), is_highest, "{view}");
    }
}

#[test]
fn times_and_names_are_short() {
    assert_eq!(
        [999, 999_600, 232 * MS, 8_640 * MS, 7_500_000 * MS].map(time),
        ["999 ns", "1.00 ms", "232 ms", "8.64 s", "2h05m"]
    );
    assert_eq!(fit_name("std::map<int, std::pair<int, int>>::find(int const&)", 24), "std::map<…>::find(…)");
    assert_eq!(fit_name("Box<int>::get(int, char const*)", 16), "Box<int>::get(…)");
    assert_eq!(fit_name("llvm::detail::DenseMap<K, V>::grow(unsigned int)", 16), "…DenseMap::grow");
    assert_eq!(fit_name("com.shop.orders.Cart.total", 12), "…Cart.total");
    assert_eq!(fit_name("abcdefghij", 5), "ab…ij");
}

#[test]
fn an_idle_thread_with_no_system_call_is_labelled() {
    let mut fixture = Fixture::new(&header());
    let idle = || Cause { for_work: true, ..blocked(Reason::Other, "", "") };
    fixture.wait(&["k:ret_from_fork", "k:io_wq_worker", "k:schedule"], idle(), 20);
    fixture.wait(&["k:ret_from_fork", "k:kthread", "k:schedule"], idle(), 10);
    let labels =
        Vec::from_iter(query::waits::wall_rows(&select(fixture, States::All)).iter().map(|row| row.activity.name()));
    assert_eq!(labels, ["io_uring worker", "kernel thread"]);
}

#[test]
fn merged_recordings_are_headed_with_all_their_rates() {
    let source = |frequency| {
        let metric = header().metric.map(|metric| spent_recording::Metric { frequency, ..metric });
        let mut fixture = Fixture::new(&Header { metric, ..header() });
        fixture.run(&["main"], 1);
        fixture.source()
    };
    let recordings = crate::profile::Recordings::new(vec![source(1000), source(99)]).unwrap();
    let selection = query::run(&recordings, &Select::default(), Split::default()).unwrap();
    let screen = text(|out| screen::write(&selection, &LAYOUT, out));
    assert!(screen.contains("cpu-clock at 99 to 1000 Hz"), "{screen}");
}
