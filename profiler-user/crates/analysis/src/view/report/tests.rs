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

const LAYOUT: Layout = Layout { width: Some(100), limit: None, files: Vec::new(), select: Vec::new() };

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

#[test]
fn a_waker_reads_as_a_sentence() {
    let mut fixture = Fixture::new(&header());
    let thread = Some(fixture.switch_to("app", 10, 11, "holder").0);
    let stack = fixture.stack(&["main", "publish", "pthread_mutex_unlock", "k:try_to_wake_up"]).0;
    let waker = Some(Waker { kind: WakerKind::Task.into(), thread, stack });
    fixture.switch_to("app", 10, 12, "reader");
    fixture.wait(&["read", "k:schedule"], Cause { waker, ..blocked(Reason::Lock, "futex", "lock") }, 1200);
    let selection = select(fixture, States::All);
    let groups = query::listed(&selection, &[Key::Waker], false);
    let view = text(|out| groups::write(&selection, (&[Key::Waker], false), &groups, &LAYOUT, out));
    assert!(view.contains("reader waited 1.20 s for holder, which was in `publish`"), "{view}");
}

#[test]
fn stolen_time_is_named_only_when_there_is_much_of_it() {
    for (steal_ns, said) in [(250 * MS, true), (20 * MS, false)] {
        let mut fixture = Fixture::new(&header());
        fixture.run(&["main"], 750);
        fixture.totals.cpus.push(CpuTotals { busy_ns: 750 * MS, steal_ns, ..CpuTotals::default() });
        let view = text(|out| screen::write(&select(fixture, States::All), &LAYOUT, out));
        assert_eq!([view.contains("hypervisor"), view.contains("stole 25%")], [said; 2], "{view}");
    }
}

#[test]
fn the_quality_line_names_each_fault_and_the_sampling_error() {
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
    for part in
        [summary, "lower -F", "skipped 20%", "higher --max-stack", "1 unnamed function in app", "--callers app+0x20"]
    {
        assert!(view.contains(part), "{part} is not in\n{view}");
    }
}

/// The first screen on one line, so that a sentence is found wherever it wraps.
fn unwrapped_screen(fixture: Fixture) -> String {
    let screen = text(|out| screen::write(&select(fixture, States::All), &LAYOUT, out));
    Vec::from_iter(screen.split_whitespace()).join(" ")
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
    assert_eq!(fit_name("abcdefghij", 5), "ab…ij");
}

#[test]
fn an_idle_thread_with_no_system_call_is_labelled() {
    let mut fixture = Fixture::new(&header());
    let idle = || Cause { for_work: true, ..blocked(Reason::Other, "", "") };
    fixture.wait(&["k:ret_from_fork", "k:io_wq_worker", "k:schedule"], idle(), 20);
    fixture.wait(&["k:ret_from_fork", "k:kthread", "k:schedule"], idle(), 10);
    let labels = Vec::from_iter(
        query::waits::wall_rows(&select(fixture, States::All)).iter().map(|row| tables::activity_name(&row.activity)),
    );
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
