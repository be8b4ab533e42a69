//! The figures of the first screen: hot functions, commands, threads and system calls.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::hash::Hash;

use rustc_hash::{FxHashMap, FxHashSet};

use super::roles::Roles;
use super::stack_tree::function_totals;
use super::{Selection, States};
use crate::profile::{Calls, FileId, FunctionId, Nanos, State, ThreadId};

/// The entries by falling value.
pub(super) fn ranked<K: Ord + Hash>(sums: FxHashMap<K, u64>) -> Vec<(K, u64)> {
    let mut sums: Vec<_> = sums.into_iter().collect();
    sums.sort_by(|a, b| b.1.cmp(&a.1).then_with(|| a.0.cmp(&b.0)));
    sums
}

pub struct HotFunction {
    pub function: FunctionId,
    pub own: u64,
    pub total: u64,
    /// Where most of `own` is.
    pub line: Option<(FileId, u32)>,
    /// The nearest recognisable caller behind most of `own`.
    pub from: Option<FunctionId>,
    /// It is the program's, and not the kernel's, libc's or a runtime's.
    pub is_own_code: bool,
}

/// The functions that ran, by falling own value.
pub fn hot_functions(selection: &Selection) -> Vec<HotFunction> {
    #[derive(Default)]
    struct Sums {
        own: u64,
        lines: FxHashMap<(FileId, u32), u64>,
        callers: FxHashMap<FunctionId, u64>,
    }
    let (profile, roles) = (&selection.profile, Roles::new(selection));
    let mut leaves = BTreeMap::<FunctionId, Sums>::new();
    let running = selection.running();
    let totals = function_totals(&running);
    for (stack, amount) in running.stacks() {
        let Some((callers, leaf)) = profile.split_leaf(stack) else { continue };
        let leaf = &profile[leaf];
        let sums = leaves.entry(leaf.function).or_default();
        sums.own += amount.value;
        if let Some(file) = leaf.file.filter(|_| leaf.line > 0) {
            *sums.lines.entry((file, leaf.line)).or_default() += amount.value;
        }
        if let Some(caller) = roles.responsible(callers, Some(leaf.function)) {
            *sums.callers.entry(caller).or_default() += amount.value;
        }
    }
    let hot = |(function, sums): (FunctionId, Sums)| HotFunction {
        function,
        own: sums.own,
        is_own_code: roles.is_own(function),
        total: totals[function.index()].unwrap_or(0),
        line: ranked(sums.lines).first().map(|&(line, _)| line),
        from: ranked(sums.callers).first().map(|&(caller, _)| caller),
    };
    let mut functions: Vec<_> = leaves.into_iter().map(hot).collect();
    functions.sort_by_key(|hot| Reverse((hot.own, hot.total)));
    functions
}

/// The running value in the kernel, by system call or kind of work.
pub fn kernel_work(selection: &Selection) -> Vec<(&str, u64)> {
    let roles = Roles::new(selection);
    let mut sums = FxHashMap::default();
    for (stack, amount) in selection.running().stacks() {
        if let Some(work) = roles.kernel_work(stack) {
            *sums.entry(work).or_default() += amount.value;
        }
    }
    ranked(sums)
}

/// The running value of Go's garbage collector: on its own goroutines, and on those that it made help.
pub fn go_collector(selection: &Selection) -> [u64; 2] {
    const WORKERS: [&str; 3] = ["runtime.gcBgMarkWorker", "runtime.bgsweep", "runtime.bgscavenge"];
    const HELPERS: [&str; 6] = [
        "runtime.gcAssistAlloc",
        "runtime.gcStart",
        "runtime.GC",
        "runtime.sweepone",
        "runtime.(*sweepLocked).sweep",
        "runtime.wbBufFlush",
    ];
    let profile = &selection.profile;
    let part =
        |id: FunctionId| [&WORKERS[..], &HELPERS].iter().position(|names| names.contains(&profile[id].name.as_str()));
    let (parts, mut sums) = (Vec::from_iter(profile.function_ids().map(part)), [0; 2]);
    if parts.iter().any(Option::is_some) {
        for (stack, amount) in selection.running().stacks() {
            let outermost = profile.walk(stack).filter_map(|frame| parts[profile[frame].function.index()]).min();
            outermost.into_iter().for_each(|part| sums[part] += amount.value);
        }
    }
    sums
}

/// The threads of one name, or of one command.
#[derive(Default)]
pub struct ThreadSet<'a> {
    pub name: &'a str,
    pub threads: usize,
    pub processes: usize,
    /// By `State`.
    pub states: [u64; 3],
    /// The part of the blocked time that is idle.
    pub idle: Nanos,
    pub wall: u64,
    /// The mean life of a command's processes inside the selected time, sampled or not.
    pub mean_life: Option<Nanos>,
}

pub struct ThreadSets<'a> {
    /// By command when there are several, else by the threads' names.
    pub by_command: bool,
    /// From the ledger, and not from the rows.
    pub exact: bool,
    /// Those that ran most come first.
    pub sets: Vec<ThreadSet<'a>>,
}

pub fn thread_sets(selection: &Selection) -> ThreadSets<'_> {
    let (profile, facts, select) = (&selection.profile, &selection.facts, &selection.select);
    let exact = !facts.ledger.is_empty() && !facts.prorated && !select.splits_threads() && selection.has_waits();
    let exact = exact && !matches!(select.states, States::Running | States::Parked);
    let threads: Vec<(ThreadId, [u64; 3], u64)> = match exact {
        true => facts.ledger.values().map(|entry| (entry.thread, entry.states, entry.wall_ns)).collect(),
        false => (selection.by_thread.iter())
            .map(|(&thread, &[running, runnable, blocked, _])| {
                (thread, [running, runnable, blocked], running + runnable + blocked)
            })
            .collect(),
    };
    let processes: FxHashSet<_> =
        threads.iter().map(|thread| profile.process_of(thread.0)).map(|it| (&it.host, it.pid)).collect();
    let commands: FxHashSet<_> = threads.iter().map(|thread| &profile.process_of(thread.0).command).collect();
    let by_command = processes.len() > 1 && (commands.len() > 1 || !selection.has_waits());

    let mut sets = BTreeMap::<&str, ThreadSet>::new();
    let (mut seen_threads, mut seen_processes) = (FxHashSet::default(), FxHashSet::default());
    let mut idle = FxHashMap::<_, Nanos>::default();
    // The ledger has a thread under its latest name alone.
    let key = |id: ThreadId| (profile[id].identity, (!exact).then_some(id));
    selection.idle_by_thread.iter().for_each(|(&id, &ns)| *idle.entry(key(id)).or_default() += ns);
    let mut longest_threads = FxHashMap::<(&str, _), Nanos>::default();
    for (id, states, wall) in threads {
        let (thread, process) = (&profile[id], profile.process_of(id));
        let name = if by_command { &process.command } else { &thread.comm };
        let set = sets.entry(name).or_insert(ThreadSet { name, ..ThreadSet::default() });
        set.threads += usize::from(seen_threads.insert((name, thread.identity)));
        set.processes += usize::from(seen_processes.insert((name, &process.host, process.pid)));
        set.states = [0, 1, 2].map(|state| set.states[state].saturating_add(states[state]));
        set.wall = set.wall.saturating_add(wall);
        set.idle += idle.remove(&key(id)).unwrap_or(0).min(states[State::Blocked as usize]);
        let longest = longest_threads.entry((name, (&process.host, process.pid))).or_default();
        *longest = wall.max(*longest);
    }
    if by_command && exact {
        // From the same totals as the wall time, so that the two agree through an exec too.
        for ((name, _), life) in longest_threads {
            sets.entry(name).and_modify(|set| *set.mean_life.get_or_insert(0) += life / set.processes as u64);
        }
    } else if by_command && !selection.has_waits() {
        let mut lives = FxHashMap::<&str, (Nanos, FxHashSet<_>)>::default();
        for (&id, &life) in &facts.lifetimes {
            let process = &profile[id];
            if !select.picks_threads() || processes.contains(&(&process.host, process.pid)) {
                let (sum, pids) = lives.entry(&process.command).or_default();
                *sum = sum.saturating_add(life);
                pids.insert((&process.host, process.pid));
            }
        }
        for (set, (sum, pids)) in sets.values_mut().filter_map(|set| lives.get(set.name).map(|life| (set, life))) {
            set.threads = set.threads.saturating_sub(set.processes) + pids.len();
            set.processes = pids.len();
            set.mean_life = Some(sum / pids.len() as u64);
        }
    }
    let mut sets: Vec<_> = sets.into_values().collect();
    sets.sort_by_key(|set| Reverse((set.states[State::Running as usize], set.wall)));
    ThreadSets { by_command, exact, sets }
}

/// Exact system-call totals by falling time: for each thread, or for all together.
pub fn syscalls(selection: &Selection, each_thread: bool) -> Vec<(Option<ThreadId>, &str, Calls)> {
    let profile = &selection.profile;
    let mut sums = BTreeMap::<_, (Option<ThreadId>, &str, Calls)>::new();
    for ((thread, name), calls) in &selection.facts.syscalls {
        let thread = Some(*thread).filter(|_| each_thread);
        let identity = thread.map(|thread| profile[thread].identity);
        let sum = sums.entry((identity, name)).or_default();
        *sum = (thread, name, sum.2 + *calls);
    }
    let mut sums: Vec<_> = sums.into_values().collect();
    sums.sort_by_key(|&(thread, _, calls)| (Reverse(calls.ns), thread.map(|it| &profile.process_of(it).host)));
    sums
}
