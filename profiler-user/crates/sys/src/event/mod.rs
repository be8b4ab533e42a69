//! What can be sampled: from an event's name to the attributes that open it on each CPU.

mod pmu;
mod spelling;
#[cfg(test)]
mod tests;
mod trial;

use std::io;
use std::os::fd::{FromRawFd, OwnedFd};
use std::path::Path;

use anyhow::{Result, anyhow, bail};
use perf_event_open_sys::bindings::{PERF_FLAG_FD_CLOEXEC, perf_event_attr};
use pmu::Pmu;
pub use spelling::Kind;

const PMUS: &str = "/sys/bus/event_source/devices";

#[derive(Clone, Debug)]
pub struct Event {
    pub name: String,
    /// Of a sample's period: "ns", "cycles" or "events".
    pub unit: &'static str,
    /// For cycles: how many a CPU counted in a second, when the event was tried.
    pub cycles_per_second: Option<u64>,
    /// More than one on a hybrid processor, where each kind of core has its own PMU.
    encodings: Vec<Encoding>,
}

#[derive(Clone, Debug)]
struct Encoding {
    perf_type: u32,
    /// `config` to `config3`.
    config: [u64; 4],
    /// Set where the event may exist on some CPUs only.
    pmu: Option<Pmu>,
}

/// Why an event cannot be sampled.
#[derive(Debug)]
pub enum Refusal {
    CountsOnly,
    Busy,
    Denied,
    Unsupported,
    Failed(io::Error),
}

/// An event that has a name on this machine, and what came of opening it.
pub struct Listed {
    pub name: String,
    pub kind: Kind,
    pub meaning: &'static str,
    pub perf_type: u32,
    pub config: u64,
    pub refusal: Option<Refusal>,
}

impl Event {
    /// Takes perf's spellings, and opens the event once to see that it can be sampled.
    pub fn named(name: &str) -> Result<Self> {
        let pmus = Pmu::all(Path::new(PMUS));
        let refuse = |why: &dyn std::fmt::Display| anyhow!("cannot sample {name:?}: {why}; {}", alternatives(&pmus));
        let event = spelling::parse(name, &pmus).map_err(|why| refuse(&why))?;
        match event.tried() {
            Ok(event) => Ok(event),
            Err(Refusal::Denied) => bail!("cannot sample {name:?}: {}", Refusal::Denied),
            Err(why) => Err(refuse(&why)),
        }
    }

    /// `cycles`, or else `cpu-clock` with a line that says so.
    pub fn default_event() -> Result<(Self, Option<String>)> {
        let cycles = spelling::parse("cycles", &Pmu::all(Path::new(PMUS)))?;
        let why = match cycles.tried() {
            Ok(cycles) => return Ok((cycles, None)),
            Err(Refusal::Unsupported) => "this machine has no PMU to count cycles".to_owned(),
            Err(why) => format!("cycles cannot be sampled here ({why})"),
        };
        Ok((Self::named("cpu-clock")?, Some(format!("sampling cpu-clock, because {why}"))))
    }

    /// The size, type and config; `None` on a kind of core that lacks the event.
    pub fn attr_for(&self, cpu: u32) -> Option<perf_event_attr> {
        let exists = |encoding: &&Encoding| encoding.pmu.as_ref().is_none_or(|pmu| pmu.covers(cpu));
        self.encodings.iter().find(exists).map(Encoding::attr)
    }

    /// Whether its samples may come in an NMI.
    pub fn is_hardware(&self) -> bool {
        self.encodings.iter().any(|encoding| encoding.perf_type != perf_event_open_sys::bindings::PERF_TYPE_SOFTWARE)
    }

    /// The most cycles that a CPU may count in a second. It may have been slow when the event was tried.
    pub fn top_speed(&self, cpu: u32) -> Option<u64> {
        let measured = self.cycles_per_second?;
        let path = format!("/sys/devices/system/cpu/cpu{cpu}/cpufreq/cpuinfo_max_freq");
        let kilohertz = std::fs::read_to_string(path).ok().and_then(|text| text.trim().parse::<u64>().ok());
        let follows_core_clock = !self.name.contains("ref-cycles") && !self.name.contains("bus-cycles");
        Some(measured.max(kilohertz.filter(|_| follows_core_clock).unwrap_or(0) * 1000))
    }

    fn tried(mut self) -> Result<Self, Refusal> {
        self.try_open()?;
        let cpu = rustix::thread::sched_getcpu() as u32;
        if let Some(attr) = self.attr_for(cpu).filter(|_| self.unit == "cycles") {
            self.cycles_per_second = Some(trial::run(attr, cpu)?);
        }
        Ok(self)
    }

    fn try_open(&self) -> Result<(), Refusal> {
        self.encodings.iter().try_for_each(Encoding::try_open)
    }
}

impl Encoding {
    fn attr(&self) -> perf_event_attr {
        let mut attr = perf_event_attr { type_: self.perf_type, ..Default::default() };
        attr.size = size_of::<perf_event_attr>() as u32;
        [attr.config, attr.config1, attr.config2, attr.config3] = self.config;
        attr
    }

    fn try_open(&self) -> Result<(), Refusal> {
        let cpu = self.pmu.as_ref().and_then(Pmu::first_cpu).unwrap_or(rustix::thread::sched_getcpu() as u32);
        let open = |period| {
            let mut attr = self.attr();
            attr.sample_period = period;
            open_disabled(attr, -1, cpu).or_else(|error| {
                if error.kind() != io::ErrorKind::PermissionDenied {
                    return Err(error);
                }
                // Most kernels let anyone ask about their own process in user mode.
                attr.set_exclude_kernel(1);
                open_disabled(attr, 0, cpu)
            })
        };
        let Err(error) = open(1 << 20) else { return Ok(()) };
        Err(match error.raw_os_error() {
            Some(libc::EACCES | libc::EPERM) => Refusal::Denied,
            _ if open(0).is_ok() => Refusal::CountsOnly,
            Some(libc::ENOENT | libc::ENODEV | libc::EOPNOTSUPP | libc::EINVAL) => Refusal::Unsupported,
            _ => Refusal::Failed(error),
        })
    }
}

fn open_disabled(mut attr: perf_event_attr, pid: i32, cpu: u32) -> io::Result<OwnedFd> {
    attr.set_disabled(1);
    // SAFETY: `attr` is initialised, holds its own size, and outlives the call.
    match unsafe { perf_event_open_sys::perf_event_open(&mut attr, pid, cpu as i32, -1, PERF_FLAG_FD_CLOEXEC.into()) } {
        ..0 => Err(io::Error::last_os_error()),
        // SAFETY: the descriptor is new, and nothing else owns it.
        descriptor => Ok(unsafe { OwnedFd::from_raw_fd(descriptor) }),
    }
}

impl std::fmt::Display for Refusal {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::CountsOnly => formatter.write_str("it counts but raises no interrupts"),
            Self::Busy => formatter.write_str("other programs hold every hardware counter"),
            Self::Denied => formatter.write_str("the kernel denies access to perf events; run with sudo"),
            Self::Unsupported => formatter.write_str("this machine has no counter for it"),
            Self::Failed(error) => write!(formatter, "perf_event_open failed: {error}"),
        }
    }
}

fn alternatives(pmus: &[Pmu]) -> String {
    let works = |name: &&str| spelling::parse(name, pmus).is_ok_and(|event| event.try_open().is_ok());
    let working = ["cycles", "instructions", "cpu-clock", "page-faults", "context-switches"].into_iter().filter(works);
    match working.collect::<Vec<_>>().join(", ") {
        names if names.is_empty() => "`spent doctor` says what stands in the way".to_owned(),
        names => format!("these work here: {names} (`spent events` lists all)"),
    }
}

/// Whether the kernel refuses this process even the plainest event.
pub fn is_denied() -> bool {
    spelling::parse("cpu-clock", &[]).is_ok_and(|clock| matches!(clock.try_open(), Err(Refusal::Denied)))
}

/// Opens every event that has a name.
pub fn survey() -> Vec<Listed> {
    let pmus = Pmu::all(Path::new(PMUS));
    let listed = |(name, kind, meaning): (String, _, _)| {
        // An event of a PMU that needs a parameter cannot be opened by its name alone.
        let event = spelling::parse(&name, &pmus).ok()?;
        let &Encoding { perf_type, config: [config, ..], .. } = event.encodings.first()?;
        Some(Listed { name, kind, meaning, perf_type, config, refusal: event.try_open().err() })
    };
    spelling::names(&pmus).into_iter().filter_map(listed).collect()
}
