use super::*;
use crate::profile::{Recordings, Source};
use crate::query::{Select, run};
use crate::recording::*;

const MS: u64 = 1_000_000;

/// One busy thread in one build of `app`. Each function has an offset, a name, and milliseconds of self time.
fn selection(build: u8, functions: &[(u64, &str, u64)]) -> Selection {
    let metric = Metric { event: "cpu-clock".into(), unit: "ns".into(), frequency: 1000, period: 0 };
    let mut writer = Writer::new(Vec::new(), &Header { metric: Some(metric), ..Header::default() }).unwrap();
    let module =
        Module { kind: ModuleKind::File.into(), path: "/bin/app".into(), build_id: vec![build], ..Module::default() };
    let (module, process) = (writer.module(module), writer.process(Process::default()));
    let thread = writer.thread(process, 1, "app");
    let mut time = 0;
    for &(offset, name, milliseconds) in functions {
        let frame = writer.frame(module, offset, name);
        let outer = writer.stack(crate::recording::StackId::root(None), frame);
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
    rows.map(|row| (row.name.text.as_str(), (row.total.growth() / MS as f64).round(), row.own.is_real())).collect()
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
        comparison.regressions(percent).iter().map(|(name, _)| name.unwrap().text.clone()).collect::<Vec<_>>()
    };
    assert_eq!(failed(19.0), ["a"]);
    assert!(failed(21.0).is_empty());
}

#[test]
fn a_longer_recording_of_the_same_load_is_no_change_once_scaled() {
    let sides = || (selection(1, &[(1, "a", 200), (2, "b", 300)]), selection(1, &[(1, "a", 600), (2, "b", 900)]));
    let compare = |same_length| Comparison::new(sides().0, sides().1, same_length).unwrap();
    assert_eq!(compare(false).regressions(5.0).len(), 3);
    assert_eq!(rows(&compare(true)), [("a", 0.0, false), ("b", 0.0, false)]);
}
