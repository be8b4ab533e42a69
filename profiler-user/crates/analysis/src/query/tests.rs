use std::collections::BTreeMap;

use jiff::tz::{Offset, TimeZone};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use regex::Regex;
use spent_recording::{Cause, CpuTotals, Header, Metric, Mode, SyscallTotals, ThreadTotals};

use super::tree::{Shape, find_function, tree};
use super::waits::wall_rows;
use super::*;
use crate::profile::fixture::{Fixture, MS, blocked, header};
use crate::profile::{Pid, Reason, Recordings, Source, State, Tid, Truncation};

fn select(recordings: &Recordings, select: Select) -> Selection {
    run(recordings, &select, Split::default()).unwrap()
}

fn between(from: u64, to: u64) -> Select {
    Select { from: Some(Moment::Offset(from)), to: Some(Moment::Offset(to)), ..Select::default() }
}

/// Each distinct stack with its milliseconds.
fn folded(selection: &Selection) -> Vec<String> {
    let profile = &selection.profile;
    let line = |(stack, amount): (_, Amount)| {
        let names: Vec<_> = profile.frames(stack).into_iter().map(|frame| profile.name(frame)).collect();
        format!("{} {}", names.join(";"), amount.value / MS)
    };
    let mut lines: Vec<_> = selection.all().stacks().into_iter().map(line).collect();
    lines.sort();
    lines
}

/// Each function with its own and total milliseconds.
fn functions(selection: &Selection) -> Vec<(&str, u64, u64)> {
    let row = |group: Group| match group.labels[0] {
        Label::Function(id) => (selection.profile[id].name.as_str(), group.own.value / MS, group.total / MS),
        other => panic!("{other:?}"),
    };
    group(selection, &[Key::Function]).into_iter().map(row).collect()
}

fn by_tid(selection: &Selection) -> BTreeMap<Tid, [u64; 4]> {
    selection.by_thread.iter().map(|(&thread, &ns)| (selection.profile[thread].tid(), ns)).collect()
}

fn mixed() -> Recordings {
    let mut fixture = Fixture::new(&header());
    fixture.run(&["main", "work|helper"], 50).run(&["main", "save", "k:vfs_write"], 20);
    fixture.wait(&["main", "save", "k:schedule"], blocked(Reason::Disk, "fsync", "/db"), 100);
    fixture.switch_to("kworker", 2, 2, "kworker");
    fixture.cpu = 1;
    fixture.run(&["k:kthread", "k:flush"], 30);
    fixture.recordings()
}

#[test]
fn no_kernel_keeps_every_total_and_one_frame_of_a_kernel_thread() {
    let selection = select(&mixed(), Select { no_kernel: true, ..Select::default() });
    assert_eq!(folded(&selection), ["[kernel] 30", "main;save 120", "main;work;helper 50"]);
}

#[test]
fn each_filter_keeps_just_what_it_names() {
    let (recordings, all) = (mixed(), Select::default);
    let pattern = |text| Regex::new(text).ok();
    for (wanted, milliseconds) in [
        (Select { mode: Mode::User, ..all() }, 50),
        (Select { mode: Mode::Kernel, ..all() }, 150),
        (Select { states: States::Running, ..all() }, 100),
        (Select { states: States::OffCpu, ..all() }, 100),
        (Select { states: States::Runnable, ..all() }, 0),
        (Select { pids: vec![Pid(2)], ..all() }, 30),
        (Select { tids: vec![Tid(10)], cpus: vec![1], ..all() }, 0),
        (Select { comms: vec!["app".into()], ..all() }, 170),
        (Select { focus: pattern("^helper$"), ..all() }, 50),
        (Select { focus: pattern("main"), ignore: pattern("sched"), ..all() }, 70),
        (Select { focus: pattern("vfs_"), no_kernel: true, ..all() }, 20),
        (between(60 * MS, 100 * MS), 40),
    ] {
        assert_eq!(select(&recordings, wanted.clone()).total().value, milliseconds * MS, "{wanted:?}");
    }
}

#[test]
fn a_clipped_wait_keeps_its_whole_length() {
    let total = select(&mixed(), between(80 * MS, 90 * MS)).total();
    assert_eq!((total.value, total.longest), (10 * MS, 100 * MS));
}

#[test]
fn recursion_counts_once_and_a_stripped_function_is_one_row() {
    let mut fixture = Fixture::new(&header());
    fixture.run(&["main", "walk", "visit", "walk"], 5).run(&["main", "0x101"], 2).run(&["!", "0x10f"], 1);
    let selection = select(&fixture.recordings(), Select::default());
    assert_eq!(
        functions(&selection),
        [("walk", 5, 5), ("app+0x100", 3, 3), ("main", 0, 7), ("visit", 0, 5), ("[truncated]", 0, 1)]
    );
    let quality = Quality::of(&selection);
    assert_eq!(Vec::from_iter(quality.truncated), [(Truncation::TooDeep, 1)]);
    assert_eq!(Vec::from_iter(quality.unnamed.values().map(|it| (it.frames, it.functions))), [(2, 1)]);
}

#[test]
fn callers_and_callees_share_out_a_function_s_time() {
    let mut fixture = Fixture::new(&header());
    fixture
        .run(&["main", "a", "ns::f(int)"], 6)
        .run(&["main", "b", "ns::f(int)", "ns::f(int)", "leaf"], 3)
        .run(&["main"], 1);
    let selection = select(&fixture.recordings(), Select::default());
    let found = || find_function(&selection, "f").unwrap();
    let listed = |shape, limit| {
        let nodes = tree(&selection.all(), &shape, limit, 0.0).into_iter();
        nodes
            .map(|node| (node.depth, selection.profile[node.function].name.as_str(), node.total / MS))
            .collect::<Vec<_>>()
    };
    assert_eq!(listed(Shape::Callees(found()), 9), [(0, "ns::f(int)", 9), (1, "leaf", 3)]);
    assert_eq!(listed(Shape::Callers(found()), 4), [(0, "ns::f(int)", 9), (1, "a", 6), (2, "main", 6), (1, "b", 3)]);
    assert!(find_function(&selection, "n").unwrap_err().to_string().starts_with("2 functions match"));
    assert!(find_function(&selection, "absent").is_err());
}

#[test]
fn a_subset_sums_its_own_rows_alone() {
    let selection = select(&mixed(), Select::default());
    let milliseconds = |subset: &Subset| Vec::from_iter(subset.stacks().iter().map(|(_, amount)| amount.value / MS));
    let by_state = selection.all().group_by(|row| row.state);
    assert_eq!(Vec::from_iter(by_state.values().map(milliseconds)), [vec![50, 20, 30], vec![100]]);
    assert_eq!(Vec::from_iter(selection.running().chunks(2).iter().map(milliseconds)), [vec![50, 20], vec![30]]);

    let save = Shape::Callers(find_function(&selection, "save").unwrap());
    let totals = by_state.values().map(|subset| tree(subset, &save, 1, 0.0)[0].total / MS);
    assert_eq!(Vec::from_iter(totals), [20, 100]);
}

#[test]
fn waits_for_work_fold_and_a_mutex_never_does() {
    let futex = || blocked(Reason::Lock, "futex", "queue");
    let mut fixture = Fixture::new(&header());
    fixture.wait(&["worker", "pthread_cond_wait", "k:schedule"], futex(), 900);
    fixture.wait(&["serve", "k:schedule"], Cause { for_work: true, ..blocked(Reason::Poll, "epoll_wait", "") }, 800);
    fixture.wait(&["worker", "pthread_cond_wait", "__pthread_mutex_cond_lock", "k:schedule"], futex(), 20);
    fixture.wait(&["take_gil", "pthread_cond_timedwait", "k:schedule"], futex(), 15);
    fixture.wait(&["ask", "k:schedule"], blocked(Reason::Poll, "poll", "peer"), 10);
    let selection = select(&fixture.recordings(), Select::default());
    let rows = wall_rows(&selection).into_iter().map(|row| {
        (row.activity.for_work, selection.profile[row.activity.from.unwrap()].name.as_str(), row.amount.value / MS)
    });
    let real = [(None, "worker", 20), (None, "take_gil", 15), (None, "ask", 10)];
    let idle = [(Some("condition variable"), "worker", 900), (Some("epoll_wait"), "serve", 800)];
    assert_eq!(rows.collect::<Vec<_>>(), [&real[..], &idle].concat());
}

#[test]
fn kernel_time_is_charged_to_the_work_that_entered_the_kernel() {
    let mut fixture = Fixture::new(&header());
    fixture.run(&["main", "k:do_syscall_64", "k:ksys_read", "k:vfs_read"], 4);
    fixture.run(&["main", "k:do_syscall_64", "k:__x64_sys_recv", "k:__sys_recvfrom"], 3);
    fixture
        .run(&["main", "k:do_syscall_64", "k:ksys_read", "k:asm_exc_page_fault", "k:clear_page"], 2)
        .run(&["main"], 9);
    let selection = select(&fixture.recordings(), Select::default());
    assert_eq!(overview::kernel_work(&selection), [("read", 4 * MS), ("recv", 3 * MS), ("page faults", 2 * MS)]);
}

#[test]
fn the_kernels_entry_points_are_those_of_the_recordings_architecture() {
    for (arch, work) in [("x86_64", "page faults"), ("riscv64", "read")] {
        let mut fixture = Fixture::new(&Header { arch: arch.into(), ..header() });
        fixture.run(&["main", "k:ksys_read", "k:asm_exc_page_fault"], 1);
        let selection = select(&fixture.recordings(), Select::default());
        assert_eq!(overview::kernel_work(&selection), [(work, MS)]);
    }
}

/// Threads that all have TID 11, each with a command, a name and a birth. Each runs for 1 ms and calls `read` once.
fn sharing_a_tid(threads: &[(&str, &str, u64)]) -> Selection {
    let mut fixture = Fixture::new(&header());
    for &(command, comm, birth) in threads {
        let thread = fixture.switch_to_born(command, 10, 11, comm, birth).0;
        let calls = SyscallTotals { thread, name: "read".into(), count: 1, ..SyscallTotals::default() };
        fixture.run(&["main"], 1).totals.syscalls.push(calls);
    }
    select(&fixture.recordings(), Select::default())
}

fn calls_by_thread(selection: &Selection) -> Vec<u64> {
    overview::syscalls(selection, true).iter().map(|(_, _, calls)| calls.count).collect()
}

#[test]
fn a_thread_stays_one_through_a_rename_and_an_exec() {
    let selection = sharing_a_tid(&[("sh", "sh", 5), ("app", "app", 5), ("app", "worker", 5)]);
    assert_eq!((selection.thread_count(), calls_by_thread(&selection)), (1, vec![3]));
}

#[test]
fn a_reused_tid_is_another_thread() {
    let selection = sharing_a_tid(&[("app", "worker", 5), ("app", "worker", 6)]);
    assert_eq!((selection.thread_count(), calls_by_thread(&selection)), (2, vec![1, 1]));
    assert_eq!(group(&selection, &[Key::Thread]).len(), 2);
    assert_eq!(overview::thread_sets(&selection).sets[0].threads, 2);
}

#[test]
fn with_no_births_a_tid_joins_totals_and_each_name_counts_as_a_thread() {
    let selection = sharing_a_tid(&[("app", "app", 0), ("app", "worker", 0)]);
    assert_eq!((selection.thread_count(), calls_by_thread(&selection)), (2, vec![2]));
}

#[test]
fn an_older_recordings_ledger_tells_threads_apart_by_its_own_births() {
    let mut fixture = Fixture::new(&header());
    for birth in [5, 6, 5] {
        fixture.totals.threads.push(ThreadTotals { birth, wall_ns: MS, ..ThreadTotals::default() });
    }
    fixture.run(&["main"], 3);
    let selection = select(&fixture.recordings(), Select::default());
    assert_eq!(Vec::from_iter(selection.facts.ledger.values().map(|entry| entry.wall_ns / MS)), [2, 1]);
}

fn with_metric(event: &str, unit: &str) -> Header {
    Header {
        metric: Some(Metric { event: event.into(), unit: unit.into(), frequency: 1000, ..Metric::default() }),
        ..header()
    }
}

#[test]
fn cycles_are_timed_by_their_own_cpu() {
    let mut fixture = Fixture::new(&with_metric("cycles", "cycles"));
    for (cpu, cycles_each_ns, function) in [(0, 1, "slow"), (1, 4, "fast")] {
        fixture.cpu = cpu;
        fixture.totals.cpus.push(CpuTotals {
            cpu,
            busy_ns: 100,
            event_count: 100 * cycles_each_ns,
            ..CpuTotals::default()
        });
        fixture.run(&[function], 40);
    }
    let selection = select(&fixture.recordings(), Select::default());
    assert_eq!(folded(&selection), ["fast 10", "slow 40"]);
    assert!(selection.rows.iter().all(|row| row.weight == 40 * MS));
}

#[test]
fn an_event_that_is_no_clock_is_never_added_to_time() {
    let misses = || {
        let mut fixture = Fixture::new(&with_metric("cache-misses", "events"));
        fixture.run(&["main"], 3).wait(&["main"], blocked(Reason::Sleep, "nanosleep", ""), 50);
        fixture
    };
    let selection = select(&misses().recordings(), Select::default());
    assert_eq!((selection.unit.clone(), selection.has_waits()), (Unit::Events("cache-misses".into()), false));
    assert_eq!(
        select(&misses().recordings(), Select { states: States::OffCpu, ..Select::default() }).unit,
        Unit::Nanos
    );
    let both = Recordings::new(vec![misses().source(), Fixture::new(&header()).source()]).unwrap();
    assert!(run(&both, &Select::default(), Split::default()).is_err());
}

/// 100 ms of one thread in `function`.
fn window(host: &str, number: u64, function: &str) -> Vec<u8> {
    let wall_clock_ns = header().wall_clock_ns + number * 100 * MS;
    let mut fixture =
        Fixture::new(&Header { host: host.into(), wall_clock_ns, series: host.as_bytes()[0].into(), ..header() });
    fixture.totals.threads.push(ThreadTotals { running_ns: 100 * MS, wall_ns: 100 * MS, ..ThreadTotals::default() });
    fixture.run(&["main", function], 100);
    fixture.bytes()
}

fn merged(windows: Vec<Vec<u8>>) -> Recordings {
    Recordings::new(windows.into_iter().map(|bytes| Source::memory("window", bytes).unwrap()).collect()).unwrap()
}

#[test]
fn windows_and_hosts_merge_on_one_time_line() {
    let recordings = merged(vec![window("a", 1, "burst"), window("a", 0, "steady"), window("b", 0, "steady")]);
    let all = select(&recordings, Select::default());
    assert_eq!(folded(&all), ["main;burst 100", "main;steady 200"]);
    assert_eq!(all.facts.duration(), 200 * MS);
    assert_eq!(Vec::from_iter(all.facts.ledger.values().map(|entry| entry.wall_ns / MS)), [200, 100]);
    let hosts = group(&all, &[Key::Host]).into_iter().map(|group| (group.labels[0], group.total / MS));
    assert_eq!(Vec::from_iter(hosts), [(Label::Text("a"), 200), (Label::Text("b"), 100)]);

    let clock = jiff::Timestamp::from_nanosecond((header().wall_clock_ns + 130 * MS).into()).unwrap();
    let recordings = recordings.in_zone(|| TimeZone::fixed(Offset::constant(9)));
    // The fixture starts at 22:13:20 UTC.
    let time_of_day = jiff::civil::time(7, 13, 20, 130_000_000);
    for from in [Moment::Offset(130 * MS), Moment::Clock(clock), Moment::TimeOfDay(time_of_day)] {
        let late = select(&recordings, Select { from: Some(from), ..Select::default() });
        assert_eq!((folded(&late), late.facts.recordings), (vec!["main;burst 70".to_owned()], 1));
    }
}

#[test]
fn windows_outside_the_range_are_not_read_past_their_headers() {
    let damaged = |number| {
        let mut bytes = window("a", number, "steady");
        let second_chunk = 12 + 32 + usize::from(u16::from_le_bytes([bytes[20], bytes[21]]));
        bytes[second_chunk] ^= 1;
        bytes
    };
    let recordings = merged(vec![damaged(0), window("a", 1, "burst"), damaged(2)]);
    let inside = select(&recordings, between(100 * MS, 200 * MS));
    assert_eq!((folded(&inside), inside.facts.damage.len()), (vec!["main;burst 100".to_owned()], 0));
    let all = select(&recordings, Select::default());
    assert_eq!((folded(&all), all.facts.damage.len()), (vec!["main;burst 100".to_owned()], 2));
}

#[test]
fn coarser_rows_give_the_same_sums_and_quality() {
    let mut fixture = Fixture::new(&header());
    fixture.run(&["main", "leaf"], 5).run(&["0x10", "leaf"], 2).run(&["!", "leaf"], 1);
    fixture.switch_to("app", 10, 11, "other");
    fixture.run(&["main", "leaf"], 3).wait(&["main", "leaf"], blocked(Reason::Sleep, "nanosleep", ""), 4);
    let recordings = fixture.recordings();
    let figures = |leaves_only, threads| {
        let select = Select { leaves_only, ..Select::default() };
        let selection = run(&recordings, &select, Split { threads, ..Split::default() }).unwrap();
        let quality = Quality::of(&selection);
        (selection.rows.len(), (selection.total(), quality.truncated, quality.unnamed.len(), by_tid(&selection)))
    };
    let (fine, coarse) = (figures(false, Threads::Each), figures(true, Threads::Together));
    assert_eq!((fine.0, coarse.0), (5, 3));
    assert_eq!(fine.1, coarse.1);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn no_way_of_splitting_time_loses_any(boundary in 1..200 * MS, slices in 1..50u32) {
        let recordings = mixed();
        let parts = [between(0, boundary), between(boundary, 200 * MS)].map(|part| select(&recordings, part).total().value);
        prop_assert_eq!(parts[0] + parts[1], 200 * MS);

        let sliced = run(&recordings, &between(boundary, 200 * MS), Split { time: Time::Slices(slices), ..Split::default() }).unwrap();
        let groups = listed(&sliced, &[Key::Time], false);
        prop_assert!(groups.len() <= slices as usize);
        prop_assert_eq!(groups.iter().map(|group| group.own.value).sum::<u64>(), parts[1]);
        let blocked: u64 = sliced.strip.iter().map(|part| part[State::Blocked as usize]).sum();
        prop_assert_eq!(blocked, sliced.total_in(State::Blocked).value);
    }
}

#[test]
fn a_recursive_line_counts_once_and_calls_what_it_calls_innermost() {
    let mut fixture = Fixture::new(&header());
    let stack = |depth: usize, leaf: &[&'static str]| [&["main@/m.c"], &vec!["walk@/w.c"; depth][..], leaf].concat();
    fixture.run(&stack(3, &["visit@/v.c"]), 70).run(&stack(2, &[]), 20).run(&stack(0, &["visit@/v.c"]), 10);
    let selection = select(&fixture.recordings(), Select::default());
    let (profile, lines) = (&selection.profile, lines::Lines::of(&selection, None, |path| path != "/v.c"));
    let rows = Vec::from_iter(lines.lines.iter().map(|(place, line)| {
        let callee = line.main_callee().map(|(function, _)| profile[function].name.as_str());
        (&profile[place.0], [line.cost.own, line.cost.heat(), line.cost.total].map(|ns| ns / MS), callee)
    }));
    let expected =
        [("/m.c", [0, 10, 100], Some("walk")), ("/w.c", [20, 90, 90], Some("visit")), ("/v.c", [80; 3], None)];
    assert_eq!(rows, expected);
}

#[test]
fn the_seam_between_two_windows_is_no_pause_but_a_missing_window_is() {
    let window = |wall_clock_ns| {
        let mut fixture = Fixture::new(&Header { series: 7, wall_clock_ns, ..header() });
        fixture.run(&["main"], 1000);
        fixture.source()
    };
    let recordings = Recordings::new([0, 1000 * MS + 130, 3000 * MS].map(window).into()).unwrap();
    let active = run(&recordings, &Select::default(), Split::default()).unwrap().facts.active();
    assert_eq!(active, [0..2000 * MS + 130, 3000 * MS..4000 * MS]);
}

#[test]
fn a_recording_that_several_threads_decode_has_the_sums_of_its_samples() {
    let mut fixture = Fixture::new(&header());
    for _ in 0..20 {
        fixture.switch_to("app", 10, 10, "app");
        fixture.run(&["main", "work"], 9_000).run(&["main", "k:vfs_write"], 1_000);
        fixture.switch_to("app", 10, 11, "helper");
        fixture.run(&["start", "work"], 5_000);
    }
    let (recordings, range) = (fixture.recordings(), between(4_000 * MS, 298_000 * MS));
    let summed = select(&recordings, range.clone());
    assert_eq!(folded(&summed), ["main;vfs_write 20000", "main;work 176000", "start;work 98000"]);

    // A pattern makes the query look at each sample.
    let each = select(&recordings, Select { ignore: Regex::new("absent").ok(), ..range });
    assert_eq!((folded(&summed), by_tid(&summed)), (folded(&each), by_tid(&each)));
    assert_eq!((summed.strip, summed.in_kernel), (each.strip, each.in_kernel));
}
