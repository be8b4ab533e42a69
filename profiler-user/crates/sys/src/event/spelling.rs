//! Event names, as perf spells them.

use anyhow::{Context, Result, bail};
use perf_event_open_sys::bindings::*;

use super::{Encoding, Event, Pmu};

#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Hardware,
    Software,
    Cache,
    Pmu,
}

/// The spellings, the config, and what is counted.
type Named = (&'static [&'static str], u32, &'static str);

const HARDWARE: &[Named] = &[
    (&["cycles", "cpu-cycles"], PERF_COUNT_HW_CPU_CYCLES, "CPU time, in clock cycles"),
    (&["instructions"], PERF_COUNT_HW_INSTRUCTIONS, "instructions completed, which is not time"),
    (&["ref-cycles"], PERF_COUNT_HW_REF_CPU_CYCLES, "CPU time, in cycles that ignore frequency scaling"),
    (&["bus-cycles"], PERF_COUNT_HW_BUS_CYCLES, "CPU time, in cycles of the bus clock"),
    (&["cache-references"], PERF_COUNT_HW_CACHE_REFERENCES, "accesses to the last-level cache, as a rule"),
    (&["cache-misses"], PERF_COUNT_HW_CACHE_MISSES, "those of them that missed"),
    (&["branches", "branch-instructions"], PERF_COUNT_HW_BRANCH_INSTRUCTIONS, "branches completed"),
    (&["branch-misses"], PERF_COUNT_HW_BRANCH_MISSES, "branches that were mispredicted"),
    (
        &["stalled-cycles-frontend", "idle-cycles-frontend"],
        PERF_COUNT_HW_STALLED_CYCLES_FRONTEND,
        "cycles spent waiting for instructions",
    ),
    (
        &["stalled-cycles-backend", "idle-cycles-backend"],
        PERF_COUNT_HW_STALLED_CYCLES_BACKEND,
        "cycles spent waiting for data or an execution unit",
    ),
];

const SOFTWARE: &[Named] = &[
    (&["cpu-clock"], PERF_COUNT_SW_CPU_CLOCK, "CPU time, by a timer"),
    (&["task-clock"], PERF_COUNT_SW_TASK_CLOCK, "the same as cpu-clock"),
    (&["page-faults", "faults"], PERF_COUNT_SW_PAGE_FAULTS, "first touches of memory, and other page faults"),
    (&["minor-faults"], PERF_COUNT_SW_PAGE_FAULTS_MIN, "page faults served from memory"),
    (&["major-faults"], PERF_COUNT_SW_PAGE_FAULTS_MAJ, "page faults that waited for a disk"),
    (&["context-switches", "cs"], PERF_COUNT_SW_CONTEXT_SWITCHES, "times that a thread left a CPU"),
    (&["cpu-migrations", "migrations"], PERF_COUNT_SW_CPU_MIGRATIONS, "moves of a thread to another CPU"),
    (&["cgroup-switches"], PERF_COUNT_SW_CGROUP_SWITCHES, "context switches into another cgroup"),
    (&["alignment-faults"], PERF_COUNT_SW_ALIGNMENT_FAULTS, "unaligned accesses that the kernel had to mend"),
    (&["emulation-faults"], PERF_COUNT_SW_EMULATION_FAULTS, "instructions that the kernel had to emulate"),
];

// In these three, the position is the kernel's number.
const CACHES: [&[&str]; 7] = [
    &["L1-dcache", "l1-d", "l1d", "L1-data"],
    &["L1-icache", "l1-i", "l1i", "L1-instruction"],
    &["LLC", "L2"],
    &["dTLB", "d-tlb", "Data-TLB"],
    &["iTLB", "i-tlb", "Instruction-TLB"],
    &["branch", "bpu", "btb", "bpc"],
    &["node"],
];
const OPERATIONS: [&[&str]; 3] = [
    &["loads", "load", "read"],
    &["stores", "store", "write"],
    &["prefetches", "prefetch", "speculative-read", "speculative-load"],
];
const RESULTS: [&[&str]; 2] = [&["refs", "reference", "ops", "access"], &["misses", "miss"]];

/// Every name that could work with these PMUs, in its usual spelling, and what it counts.
pub fn names(pmus: &[Pmu]) -> Vec<(String, Kind, &'static str)> {
    let mut names = Vec::new();
    for (table, kind) in [(HARDWARE, Kind::Hardware), (SOFTWARE, Kind::Software)] {
        names.extend(table.iter().map(|(spellings, _, meaning)| (spellings[0].to_owned(), kind, *meaning)));
    }
    for cache in CACHES.map(|spellings| spellings[0]) {
        for operation in OPERATIONS {
            names.push((format!("{cache}-{}", operation[0]), Kind::Cache, ""));
            names.push((format!("{cache}-{}-misses", operation[1]), Kind::Cache, ""));
        }
    }
    for pmu in pmus {
        names.extend(pmu.event_names().iter().map(|event| (format!("{}/{event}/", pmu.name), Kind::Pmu, "")));
    }
    names
}

pub fn parse(name: &str, pmus: &[Pmu]) -> Result<Event> {
    let name = name.trim();
    refuse_suffix(name)?;
    let (bare, encodings) = match name.split_once('/') {
        Some((pmu, terms)) => {
            let terms = terms.trim_end_matches('/');
            (terms, on_named_pmu(pmu, terms, pmus)?)
        }
        None if name.contains(',') => bail!("a recording has one event"),
        None => (name, on_any_pmu(name, pmus)?),
    };
    let unit = match (find(SOFTWARE, bare), find(HARDWARE, bare)) {
        (Some(PERF_COUNT_SW_CPU_CLOCK | PERF_COUNT_SW_TASK_CLOCK), _) => "ns",
        (_, Some(PERF_COUNT_HW_CPU_CYCLES | PERF_COUNT_HW_REF_CPU_CYCLES | PERF_COUNT_HW_BUS_CYCLES)) => "cycles",
        _ => "events",
    };
    Ok(Event { name: name.to_owned(), unit, cycles_per_second: None, encodings })
}

/// perf's modifiers follow a colon or the closing slash. Its tracepoints have a colon too.
fn refuse_suffix(name: &str) -> Result<()> {
    let (event, suffix) = match name.match_indices('/').nth(1) {
        Some((slash, _)) => name.split_at(slash + 1),
        None => name.split_once(':').unwrap_or((name, "")),
    };
    match suffix.trim_start_matches(':') {
        "" => Ok(()),
        "u" => bail!("write it as `-e {event} --mode user`"),
        "k" => bail!("write it as `-e {event} --mode kernel`"),
        letters if letters.chars().all(|letter| "ukhpPGHISDWeb".contains(letter)) => {
            bail!("modifiers are not supported, so write it as `-e {event}`")
        }
        _ if event.ends_with('/') => bail!("a recording has one event"),
        _ => bail!("tracepoints are not supported (--off-cpu, --syscalls and `spent count` cover their usual uses)"),
    }
}

fn on_any_pmu(name: &str, pmus: &[Pmu]) -> Result<Vec<Encoding>> {
    if let Some(config) = find(SOFTWARE, name) {
        return Ok(vec![plain(PERF_TYPE_SOFTWARE, config.into())]);
    }
    if let Some((perf_type, config)) = generic(name) {
        let cores: Vec<_> = pmus.iter().filter(|pmu| pmu.is_core() && pmu.first_cpu().is_some()).collect();
        return Ok(match cores.len() {
            0 | 1 => vec![plain(perf_type, config)],
            _ => cores.into_iter().map(|core| on_hybrid_core(core, perf_type, config)).collect(),
        });
    }
    let mut owners: Vec<_> = pmus.iter().filter(|pmu| pmu.event(name).is_some()).collect();
    match owners[..] {
        [] => bail!("there is no such event"),
        [first, _, ..] if !owners.iter().any(|pmu| pmu.is_core()) => {
            bail!("several PMUs have it, so name one, as in {}/{name}/", first.name)
        }
        [_] => {}
        _ => owners.retain(|pmu| pmu.is_core()),
    }
    owners.into_iter().map(|pmu| from_terms(pmu, name)).collect()
}

fn on_named_pmu(name: &str, terms: &str, pmus: &[Pmu]) -> Result<Vec<Encoding>> {
    let pmu = pmus.iter().find(|pmu| pmu.name == name).with_context(|| format!("this machine has no PMU {name:?}"))?;
    let is_hybrid = pmus.iter().filter(|pmu| pmu.is_core()).count() > 1;
    Ok(vec![match generic(terms).filter(|_| pmu.is_core() && pmu.event(terms).is_none()) {
        Some((perf_type, config)) if is_hybrid => on_hybrid_core(pmu, perf_type, config),
        Some((perf_type, config)) => plain(perf_type, config),
        None => from_terms(pmu, terms)?,
    }])
}

fn plain(perf_type: u32, config: u64) -> Encoding {
    Encoding { perf_type, config: [config, 0, 0, 0], pmu: None }
}

fn from_terms(pmu: &Pmu, terms: &str) -> Result<Encoding> {
    let config = if terms.is_empty() { [0; 4] } else { pmu.encode(terms)? };
    Ok(Encoding { perf_type: pmu.perf_type, config, pmu: Some(pmu.clone()) })
}

/// A generic event names its PMU in the upper half of the config, and a raw code in its type.
fn on_hybrid_core(core: &Pmu, perf_type: u32, config: u64) -> Encoding {
    let encoding = match perf_type {
        PERF_TYPE_RAW => plain(core.perf_type, config),
        // Arm's older drivers refuse that, and all of them choose the PMU by the event's CPU.
        _ if !core.name.starts_with("cpu") => plain(perf_type, config),
        _ => plain(perf_type, config | u64::from(core.perf_type) << PERF_PMU_TYPE_SHIFT),
    };
    Encoding { pmu: Some(core.clone()), ..encoding }
}

/// The type and config of an event that any core's PMU may have.
fn generic(name: &str) -> Option<(u32, u64)> {
    let hardware = find(HARDWARE, name).map(|config| (PERF_TYPE_HARDWARE, config.into()));
    hardware.or_else(|| Some((PERF_TYPE_HW_CACHE, cache(name)?))).or_else(|| Some((PERF_TYPE_RAW, raw_code(name)?)))
}

fn find(table: &[Named], name: &str) -> Option<u32> {
    let row = table.iter().find(|(spellings, ..)| spellings.iter().any(|known| known.eq_ignore_ascii_case(name)));
    row.map(|(_, config, _)| *config)
}

/// `CACHE[-OPERATION][-RESULT]`, where what is left out is loads and accesses.
fn cache(name: &str) -> Option<u64> {
    let name = name.to_ascii_lowercase() + "-";
    let mut rest = name.as_str();
    let mut take = |table: &[&[&str]]| {
        (0u64..).zip(table).find_map(|(number, spellings)| {
            rest = spellings.iter().find_map(|word| rest.strip_prefix(&word.to_lowercase())?.strip_prefix('-'))?;
            Some(number)
        })
    };
    let config = take(&CACHES)? | take(&OPERATIONS).unwrap_or(0) << 8 | take(&RESULTS).unwrap_or(0) << 16;
    rest.is_empty().then_some(config)
}

/// `r1a8` or `r0x1a8`.
pub fn raw_code(name: &str) -> Option<u64> {
    let digits = name.strip_prefix('r')?;
    u64::from_str_radix(digits.strip_prefix("0x").unwrap_or(digits), 16).ok()
}
