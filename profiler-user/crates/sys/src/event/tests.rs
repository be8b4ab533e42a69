//! Encodings, against sysfs trees in the kernel's layout.

use std::fs;

use tempfile::TempDir;

use super::{Event, Pmu, spelling};

const AMD: &[(&str, &str)] = &[
    ("cpu/type", "4"),
    ("cpu/format/event", "config:0-7,32-35"),
    ("cpu/format/umask", "config:8-15"),
    ("cpu/format/inv", "config:23"),
    ("cpu/format/cmask", "config:24-31"),
    ("cpu/events/cpu-cycles", "event=0x76"),
    ("power/type", "9"),
    ("power/cpumask", "0"),
    ("power/format/event", "config:0-7"),
    ("power/events/energy-pkg", "event=0x02"),
    ("power/events/energy-pkg.unit", "Joules"),
];

const HYBRID: &[(&str, &str)] = &[
    ("cpu_core/type", "4"),
    ("cpu_core/cpus", "0-3,6"),
    ("cpu_core/format/event", "config:0-7"),
    ("cpu_core/format/umask", "config:8-15"),
    ("cpu_core/format/ldlat", "config1:0-15"),
    ("cpu_core/events/mem-loads", "event=0xcd,umask=0x1,ldlat=3"),
    ("cpu_core/events/slots", "event=0x00,umask=0x4"),
    ("cpu_atom/type", "10"),
    ("cpu_atom/cpus", "4-5"),
    ("cpu_atom/format/event", "config:0-7"),
    ("cpu_atom/format/umask", "config:8-15"),
    ("cpu_atom/format/ldlat", "config1:0-15"),
    ("cpu_atom/events/mem-loads", "event=0xd0,umask=0x5,ldlat=3"),
];

struct Sysfs(TempDir);

impl Sysfs {
    fn new(files: &[(&str, &str)]) -> Self {
        let sysfs = Self(tempfile::tempdir().unwrap());
        files.iter().for_each(|(path, text)| sysfs.write(path, text));
        sysfs
    }

    fn write(&self, path: &str, text: &str) {
        let path = self.0.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, format!("{text}\n")).unwrap();
    }

    fn parse(&self, name: &str) -> anyhow::Result<Event> {
        spelling::parse(name, &Pmu::all(self.0.path()))
    }

    fn encode(&self, name: &str, cpu: u32) -> Option<(u32, u64)> {
        self.parse(name).unwrap().attr_for(cpu).map(|attr| (attr.type_, attr.config))
    }
}

#[test]
fn a_hybrid_processor_is_sampled_through_the_pmu_of_each_core() {
    let sysfs = Sysfs::new(HYBRID);
    for (name, on_core, on_atom) in [
        ("cycles", (0, 0x4_0000_0000), (0, 0xa_0000_0000)),
        ("instructions", (0, 0x4_0000_0001), (0, 0xa_0000_0001)),
        ("LLC-load-misses", (3, 0x4_0001_0002), (3, 0xa_0001_0002)),
        ("r1a8", (4, 0x1a8), (10, 0x1a8)),
        ("mem-loads", (4, 0x1cd), (10, 0x5d0)),
        ("cpu-clock", (1, 0), (1, 0)),
    ] {
        let encoded: Vec<_> = (0..7).map(|cpu| sysfs.encode(name, cpu).unwrap()).collect();
        assert_eq!(encoded, [on_core, on_core, on_core, on_core, on_atom, on_atom, on_core], "{name}");
    }
}

#[test]
fn an_event_of_one_kind_of_core_leaves_out_the_others() {
    let sysfs = Sysfs::new(HYBRID);
    assert_eq!([0, 4].map(|cpu| sysfs.encode("cpu_atom/cycles/", cpu)), [None, Some((0, 0xa_0000_0000))]);
    assert_eq!([0, 4].map(|cpu| sysfs.encode("slots", cpu)), [Some((4, 0x400)), None]);
}

#[test]
fn a_core_that_comes_online_gets_its_own_pmu() {
    let sysfs = Sysfs::new(HYBRID);
    let cycles = sysfs.parse("cycles").unwrap();
    sysfs.write("cpu_atom/cpus", "4-5,7");
    assert_eq!(cycles.attr_for(7).unwrap().config, 0xa_0000_0000);
}

#[test]
fn terms_are_packed_as_the_format_files_say() {
    let amd = Sysfs::new(AMD);
    assert_eq!(amd.encode("cpu/event=0x28f,umask=3,inv,cmask=2/", 0), Some((4, 0x2_0280_038f)));
    assert_eq!(amd.encode("cpu/cpu-cycles/", 0), Some((4, 0x76)));
    assert_eq!(amd.encode("cpu/r1a8/", 0), Some((4, 0x1a8)));
    assert_eq!(amd.encode("cpu/config=0x1234/", 0), Some((4, 0x1234)));
    assert_eq!([0, 1].map(|cpu| amd.encode("energy-pkg", cpu)), [Some((9, 2)), None]);

    let loads = Sysfs::new(HYBRID).parse("cpu_core/mem-loads,ldlat=28/").unwrap().attr_for(0).unwrap();
    assert_eq!((loads.config, loads.config1), (0x1cd, 28));
}

#[test]
fn only_clocks_have_a_unit_of_time() {
    let amd = Sysfs::new(AMD);
    let names = ["cpu-clock", "cycles", "cpu/cpu-cycles/", "instructions", "stalled-cycles-backend", "faults"];
    let units = names.map(|name| amd.parse(name).unwrap().unit);
    assert_eq!(units, ["ns", "cycles", "cycles", "events", "events", "events"]);
}

#[test]
fn every_listed_name_parses() {
    let amd = Sysfs::new(AMD);
    let names: Vec<_> = spelling::names(&Pmu::all(amd.0.path())).into_iter().map(|(name, ..)| name).collect();
    assert!(names.iter().all(|name| amd.parse(name).is_ok()));
    assert_eq!(names[names.len() - 2..], ["cpu/cpu-cycles/", "power/energy-pkg/"]);
}

#[test]
fn a_name_that_cannot_work_says_why() {
    let amd = Sysfs::new(AMD);
    for (name, why) in [
        ("cylces", "no such event"),
        ("", "no such event"),
        ("LLC-load-mises", "no such event"),
        ("cycles:u", "-e cycles --mode user"),
        ("cpu/event=1/k", "-e cpu/event=1/ --mode kernel"),
        ("cycles:ppp", "`-e cycles`"),
        ("cycles,instructions", "one event"),
        ("sched:sched_switch", "tracepoints"),
        ("gpu/busy/", "no PMU \"gpu\""),
        ("cpu/evnt=1/", "its fields: cmask, event, inv, umask"),
        ("cpu/umask=0x100/", "0x100 is too large for umask"),
        ("cpu/umask=?/", "needs a number"),
    ] {
        let error = amd.parse(name).unwrap_err().to_string();
        assert!(error.contains(why), "{name}: {error}");
    }
}
