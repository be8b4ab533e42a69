use spent_recording::*;

use super::*;
use crate::profile::fixture::{Fixture, blocked, header};
use crate::profile::{Recordings, Source};
use crate::query::{Select, run};

const MS: u64 = 1_000_000;

/// One busy thread in one build of `app`. Each function has an offset, a name, and milliseconds of self time.
fn selection(build: u8, functions: &[(u64, &str, u64)]) -> Selection {
    let metric = Metric { event: "cpu-clock".into(), unit: "ns".into(), frequency: 1000, ..Metric::default() };
    let mut writer = Writer::new(Vec::new(), &Header { metric: Some(metric), ..Header::default() }).unwrap();
    let module =
        Module { kind: ModuleKind::File.into(), path: "/bin/app".into(), build_id: vec![build], ..Module::default() };
    let (module, process) = (writer.module(module), writer.process(Process::default()));
    let thread = writer.thread(Thread { process: process.0, tid: 1, comm: "app".into(), ..Thread::default() });
    let mut time = 0;
    for &(offset, name, milliseconds) in functions {
        let frame = writer.frame(module, offset, name);
        let outer = writer.stack(spent_recording::StackId::root(None), frame);
        let stack = writer.stack(outer, frame);
        for _ in 0..milliseconds {
            writer.sample(Sample { time, thread, stack, period: MS, ..Sample::default() }).unwrap();
            time += MS;
        }
    }
    writer.flush(Totals { active: vec![Interval { start_ns: 0, end_ns: time }], ..Totals::default() }).unwrap();
    let source = Source::memory("test", writer.finish(Names::default()).unwrap()).unwrap();
    run(&Recordings::new(vec![source]).unwrap(), &Select { states: States::Running, ..Select::default() }, SPLIT)
        .unwrap()
}

fn rows(comparison: &Comparison) -> Vec<(&str, f64, bool)> {
    let rows = comparison.functions.iter();
    rows.map(|row| (row.name.text.as_str(), (row.total.excess() / MS as f64).round(), row.own.is_real())).collect()
}

#[test]
fn functions_match_across_a_rebuild_that_moves_and_clones_them() {
    let before = selection(1, &[(0x10, "parse.constprop.0", 500), (0x20, "", 500)]);
    let after = selection(2, &[(0x50, "parse.isra.0.cold", 100), (0x60, "parse", 410), (0x70, "", 500)]);
    let comparison = Comparison::new(before, after, false).unwrap();
    assert_eq!(rows(&comparison), [("parse", 10.0, false), ("[unnamed in app]", 0.0, false)]);
}

#[test]
fn unnamed_functions_of_one_build_stay_apart() {
    let before = selection(1, &[(0x10, "", 500), (0x20, "", 500)]);
    let after = selection(1, &[(0x10, "", 500), (0x20, "", 900)]);
    let comparison = Comparison::new(before, after, false).unwrap();
    assert_eq!(rows(&comparison), [("app+0x20", 400.0, true), ("app+0x10", 0.0, false)]);
}

#[test]
fn a_function_that_grows_fails_the_limit_though_the_total_is_the_same() {
    let before = selection(1, &[(1, "a", 200), (2, "b", 800)]);
    let after = selection(1, &[(1, "a", 400), (2, "b", 600)]);
    let comparison = Comparison::new(before, after, false).unwrap();
    let failed = |percent| {
        comparison.regressions(percent).iter().map(|(name, _)| name.unwrap().name.text.clone()).collect::<Vec<_>>()
    };
    assert_eq!(failed(19.0), ["a"]);
    assert!(failed(21.0).is_empty());
}

#[test]
fn a_longer_recording_of_the_same_load_is_no_change_once_scaled() {
    let sides = || (selection(1, &[(1, "a", 200), (2, "b", 300)]), selection(1, &[(1, "a", 600), (2, "b", 900)]));
    let compare = |same_length| Comparison::new(sides().0, sides().1, same_length).unwrap();
    let unscaled = compare(false);
    assert!(matches!(unscaled.regressions(5.0)[..], [(None, _)]) && (unscaled.common - 3.0).abs() < 0.01);
    assert_eq!(rows(&compare(true)), [("a", 0.0, false), ("b", 0.0, false)]);
}

#[test]
fn one_run_that_was_slower_all_over_blames_no_function_but_a_function_that_grew_beyond_it_is_blamed() {
    let blamed = |after: [u64; 3]| {
        let side = |[a, b, c]: [u64; 3]| selection(1, &[(1, "parse", a), (2, "solve", b), (3, "print", c)]);
        let comparison = Comparison::new(side([4000, 3500, 2500]), side(after), false).unwrap();
        let regressions = comparison.regressions(5.0).into_iter();
        Vec::from_iter(regressions.map(|(function, _)| function.map_or("total".to_owned(), FunctionChange::label)))
    };
    assert_eq!(blamed([4800, 4200, 3000]), ["total"]);
    assert_eq!(blamed([6000, 4200, 3000]), ["total", "parse"]);
    assert_eq!(blamed([4800, 3500, 2500]), ["total", "parse"]);
}

#[test]
fn a_function_with_nearly_all_the_time_is_not_taken_for_the_machine() {
    let side = |hot| selection(1, &[(1, "hot", hot), (2, "rest", 100)]);
    let comparison = Comparison::new(side(1900), side(2800), false).unwrap();
    assert!(comparison.common == 1.0 && comparison.functions[0].own.is_real());
    let pair = |before: f64, after: f64| [before, after].map(|weight| Estimate { weight, variance: weight });
    assert_eq!(runs::common_factor([pair(8000.0, 9600.0), pair(2000.0, 2000.0)].into_iter(), 0.17), 1.0);
}

/// Five runs on a machine whose speed varies by up to 25%, and each function's by 3% more.
fn five_runs(parse_ms: f64, random: &mut fastrand::Rng) -> Selection {
    let one_run = |index: u64| {
        let mut fixture = Fixture::new(&Header { wall_clock_ns: index * 10_000 * MS, off_cpu: false, ..header() });
        let speed = 0.75 + 0.5 * random.f64();
        for (function, ms) in [("parse", parse_ms), ("solve", 350.0), ("print", 250.0)] {
            fixture.run(&["main", function], (ms * speed * (0.97 + 0.06 * random.f64())) as u64);
        }
        fixture.totals.exit_status = Some(0);
        fixture.source()
    };
    let recordings = Recordings::new((0..5).map(one_run).collect()).unwrap();
    run(&recordings, &Select { states: States::Running, ..Select::default() }, SPLIT).unwrap()
}

#[test]
fn five_runs_a_side_tell_a_slower_function_from_an_unsteady_machine() {
    let mut random = fastrand::Rng::with_seed(17);
    let mut gate = |parse_ms, is_wanted: fn(Option<&FunctionChange>) -> bool| {
        let comparison =
            Comparison::new(five_runs(400.0, &mut random), five_runs(parse_ms, &mut random), false).unwrap();
        comparison.regressions(5.0).into_iter().any(|(function, _)| is_wanted(function))
    };
    let alarms = (0..60).filter(|_| gate(400.0, |_| true)).count();
    let catches = (0..60).filter(|_| gate(480.0, |it| it.is_some_and(|it| it.name.text == "parse"))).count();
    assert!(alarms <= 3 && catches >= 57, "{alarms} false alarms and {catches} catches in 60");
}

#[test]
fn a_slowdown_of_everything_is_a_regression_unless_other_load_can_explain_it() {
    let side = |percent: u64, others_ms: u64| {
        let one_run = |index: u64| {
            let mut fixture = Fixture::new(&Header { wall_clock_ns: index * 10_000 * MS, off_cpu: false, ..header() });
            fixture.run(&["main", "parse"], 6 * percent).run(&["main", "solve"], 4 * percent);
            fixture.totals.cpus = vec![CpuTotals { busy_ns: (10 * percent + others_ms) * MS, ..CpuTotals::default() }];
            fixture.totals.exit_status = Some(0);
            fixture.source()
        };
        let recordings = Recordings::new((0..5).map(one_run).collect()).unwrap();
        run(&recordings, &Select { states: States::Running, ..Select::default() }, SPLIT).unwrap()
    };
    let verdict = |percent, others_ms| {
        let comparison = Comparison::new(side(100, 0), side(percent, others_ms), false).unwrap();
        (comparison.regressions(5.0).len(), comparison.is_in_doubt(5.0))
    };
    assert_eq!([verdict(115, 50), verdict(115, 900), verdict(200, 900)], [(1, false), (0, true), (1, false)]);
}

#[test]
fn waits_are_compared_by_what_they_are_and_more_idle_time_is_no_regression() {
    let side = |flush_ms, idle_ms| {
        let mut fixture = Fixture::new(&header());
        fixture.wait(&["main", "commit", "k:__schedule"], blocked(Reason::Disk, "fsync", "/db"), flush_ms);
        let idle = Cause { for_work: true, ..blocked(Reason::Poll, "epoll_wait", "") };
        fixture.wait(&["main", "serve", "k:do_select", "k:__schedule"], idle, idle_ms);
        run(&fixture.recordings(), &Select { states: States::Blocked, ..Select::default() }, SPLIT).unwrap()
    };
    let comparison = Comparison::new(side(500, 500), side(300, 900), false).unwrap();
    let expected = [
        ("fsync: disk flush in commit", -200.0, true),
        ("commit", -200.0, false),
        ("main", -200.0, false),
        ("idle: epoll_wait in serve", 400.0, true),
    ];
    assert!(rows(&comparison) == expected && comparison.regressions(5.0).is_empty(), "{:?}", rows(&comparison));
}

fn running(fixture: Fixture) -> Selection {
    run(&fixture.recordings(), &Select { states: States::Running, ..Select::default() }, SPLIT).unwrap()
}

/// The whole system. Each program has a path, a function, and milliseconds in it.
fn system(programs: &[(&'static str, &str, u64)]) -> Selection {
    let mut fixture = Fixture::new(&Header { command: Vec::new(), target: "the whole system".into(), ..header() });
    for (pid, &(path, function, milliseconds)) in (100..).zip(programs) {
        fixture.switch_to(crate::profile::file_name(path), pid, pid, "");
        fixture.program = path;
        fixture.run(&[function], milliseconds);
    }
    running(fixture)
}

/// Each function's label, module, and milliseconds before and after.
fn changes(before: Selection, after: Selection) -> Vec<String> {
    let comparison = Comparison::new(before, after, false).unwrap();
    let mut rows = Vec::from_iter(comparison.functions.iter().map(|FunctionChange { name, module, own, .. }| {
        format!("{} {module} {} {}", name.label(), own.before / MS as f64, own.after / MS as f64)
    }));
    rows.sort();
    rows
}

#[test]
fn one_programs_main_is_not_charged_to_another() {
    let before = system(&[("/bin/nginx", "main", 10), ("/bin/postgres", "main", 20), ("/bin/cron", "main", 1)]);
    let after = system(&[("/bin/nginx", "main", 10), ("/opt/postgres", "main", 90), ("/bin/sshd", "main", 2)]);
    let expected = ["main /bin/cron 1 0", "main /bin/nginx 10 10", "main /bin/sshd 0 2", "main /opt/postgres 20 90"];
    assert_eq!(changes(before, after), expected);
}

#[test]
fn a_renamed_module_is_matched_if_it_is_the_only_program_or_by_its_version_or_its_functions() {
    assert_eq!(changes(system(&[("/old", "main", 1)]), system(&[("/new", "main", 2)])), ["main /new 1 2"]);
    let before = system(&[("/sh", "main", 1), ("/lib.so.1", "init", 2), ("/old", "main", 3), ("/old", "parse", 4)]);
    let after = system(&[("/sh", "main", 5), ("/lib.so.2", "init", 6), ("/new", "main", 7), ("/new", "parse", 8)]);
    assert_eq!(changes(before, after), ["init /lib.so.2 2 6", "main /new 3 7", "main /sh 1 5", "parse /new 4 8"]);
}

#[test]
fn namesakes_are_matched_by_their_files_across_build_folders() {
    let before = system(&[("/app", "step@/1/a.c", 1), ("/app", "step@/1/b.c", 2), ("/app", "moved@/1/a.c", 3)]);
    let after = system(&[("/2/app", "step@/2/b.c", 4), ("/2/app", "moved@/2/c.c", 5)]);
    assert_eq!(changes(before, after), ["moved /2/app 3 5", "step (a.c) /app 1 0", "step (b.c) /2/app 2 4"]);
    let in_one_build = changes(system(&[("/app", "step@/a.c", 1)]), system(&[("/app", "step@/b.c", 1)]));
    assert_eq!(in_one_build, ["step (a.c) /app 1 0", "step (b.c) /app 0 1"]);
}

#[test]
fn a_side_that_may_hide_a_growth_is_an_obstacle() {
    let side = |header: Header, milliseconds, exit_status, lost| {
        let mut fixture = Fixture::new(&header);
        fixture.run(&["main"], milliseconds).totals.exit_status = exit_status;
        fixture.totals.losses.push(Loss { kind: LossKind::Samples.into(), count: lost });
        running(fixture)
    };
    let obstacles =
        |after, scaled| Comparison::new(side(header(), 300, Some(0), 0), after, scaled).unwrap().obstacles();
    assert_eq!(obstacles(side(header(), 600, Some(0), 2), false), []);
    assert_eq!(obstacles(side(header(), 300, Some(139), 0), false), [Obstacle::CommandFailed(1, 139)]);
    assert_eq!(obstacles(side(header(), 300, Some(0), 100), false), [Obstacle::Lost(1, 0.25)]);
    for (header, obstacle) in [
        (Header { mode: Mode::User.into(), ..header() }, Obstacle::Options("--mode")),
        (Header { no_kernel: true, ..header() }, Obstacle::Options("--no-kernel")),
        (Header { target: "the whole system".into(), ..header() }, Obstacle::Targets),
    ] {
        assert_eq!(obstacles(side(header, 300, Some(0), 0), false), [obstacle]);
    }
    assert_eq!(obstacles(side(header(), 100, None, 0), false), [Obstacle::Lengths([300 * MS, 100 * MS])]);
    assert_eq!(obstacles(side(header(), 100, None, 0), true), []);
}
