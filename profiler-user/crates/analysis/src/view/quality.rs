//! Says how good a profile is: each fault with its cause and remedy.

use std::cmp::Reverse;

use indexmap::IndexMap;
use spent_recording::{LossKind, MAX_STACK, Mode};

use super::text::{count, counted, percent, safe, time};
use crate::profile::{State, Truncation, Word};
use crate::query::{Mismatch, Quality, Selection, States};

/// `0 lost, 99.9% complete stacks, shares ±3 points`.
pub fn summary(selection: &Selection, quality: &Quality) -> String {
    let lost = [LossKind::Samples, LossKind::Waits].iter().filter_map(|kind| selection.facts.losses.get(kind));
    let lost = format!("{} lost", count(lost.fold(0, |sum, &more| more.saturating_add(sum))));
    if selection.rows.is_empty() {
        return lost;
    }
    // Rounding down keeps 100% for a profile with no truncated stack at all.
    let complete = (quality.complete_share() * 1000.0).floor() / 10.0;
    let points = |margin: f64| match margin * 100.0 {
        points @ ..0.95 => format!("±{:.1} points", points.max(0.1)),
        ..1.5 => "±1 point".to_owned(),
        points => format!("±{points:.0} points"),
    };
    let of_cpu = match quality.samples.min(quality.waits) {
        0 => String::new(),
        _ => format!(" (of CPU time, {})", points(quality.cpu_margin())),
    };
    format!("{lost}, {complete}% complete stacks, shares {}{of_cpu}", points(quality.margin))
}

fn loss(kind: LossKind, number: u64) -> String {
    let (noun, rest) = match kind {
        LossKind::Samples => ("sample", "lost to a full buffer, so times are too low: record with a lower -F"),
        LossKind::Waits => {
            ("wait", "without a stack or a waker (thread totals keep the time): if many, record fewer threads")
        }
        LossKind::ProcessEvents => ("process event", "lost, so short-lived processes may lack stacks and names"),
        LossKind::Threads => ("thread total", "lost, so some threads' times are too low: record fewer threads"),
        LossKind::Syscalls => ("system call", "not counted, as the table was full: record fewer threads"),
        LossKind::Throttles => ("pause", "forced on the sampler by the kernel's throttle: record with a lower -F"),
        LossKind::Tables => {
            ("unwind table", "refused by the kernel, so those stacks cost more: raise the memory limit")
        }
        LossKind::Execs => ("exec", "missed, so some processes may lack their arguments"),
        LossKind::Switches => ("scheduler event", "missed, and the time booked by the kernel's own count of CPU time"),
        LossKind::SkippedSyscalls => {
            ("system-call event", "of some process skipped by the kernel, so counts may be low: boot with preempt=none")
        }
        LossKind::Unknown => ("record", "from the kernel not understood, which is a fault in spent: please report it"),
        LossKind::Timeline => {
            ("switch record", "lost to a full buffer, so a path is not followed there: record fewer threads")
        }
        LossKind::Other => ("record", "lost, of a kind that a newer spent can name"),
    };
    format!("{} {rest}", counted(number, noun))
}

/// What was lost while recording, a line for each kind.
pub fn losses(selection: &Selection) -> Vec<String> {
    selection.facts.losses.iter().map(|(&kind, &number)| loss(kind, number)).collect()
}

fn why_truncated(cause: Truncation, max_stack: u32) -> &'static str {
    match cause {
        Truncation::TooDeep if max_stack >= MAX_STACK => "deeper than the most that --max-stack allows",
        Truncation::TooDeep => "deeper than the limit: record with a higher --max-stack",
        Truncation::NoUnwindData => "in code with no unwind data: build it with frame pointers",
        Truncation::UnknownMapping => "at an address in no known mapping: generated code needs frame pointers",
        Truncation::UnreadableFile => "in a file that could not be read: record with -v to see which",
        Truncation::CopyLimit => "too large to copy before the unwind table was loaded: record for longer",
        Truncation::UnreadableStack => "at stack memory that was swapped out or not mapped",
        Truncation::ReplacedMapping => "in a library that was being unloaded or replaced",
        Truncation::Compat => "in a 32-bit process: only 64-bit code is unwound",
        Truncation::BadUnwindData => "by wrong unwind data, as hand-written assembly may have",
        Truncation::ThreadMoved => "because the thread woke while its stack was read",
        Truncation::KernelTooDeep => "in the kernel, at 127 frames or at the sysctl kernel.perf_event_max_stack",
        Truncation::Backlog => {
            "because the process's files or memory were too slow to read: record for longer, or keep its binaries on a \
             local disk"
        }
        Truncation::KernelEntry => "on the way into or out of the kernel, where the program's registers are not known",
        Truncation::BrokenChain => "where the runtime's own frames were changing, damaged or swapped out",
        Truncation::CodeGone => "in a function that was freed, or whose process ended, before its name was read",
        Truncation::RuntimeNotReady => "in an interpreter that had only just started, before its frames could be read",
        Truncation::Other => "for a cause that a newer spent can name",
    }
}

pub fn unfinished(selection: &Selection) -> Option<String> {
    let (first, others) = selection.facts.unfinished.split_first()?;
    let which = match others.len() {
        0 => format!("{} was", safe(first)),
        more => format!("{} and {more} more were", safe(first)),
    };
    Some(format!(
        "{which} cut short or is still being written: the end is missing, and names come from files on this machine"
    ))
}

/// Everything that is wrong with the profile, the gravest first. The text is safe for a terminal.
pub fn faults(selection: &Selection, quality: &Quality) -> Vec<String> {
    let facts = &selection.facts;
    let mut faults = losses(selection);
    faults.extend(quality.skipped.map(|share| {
        let why = "stalls, other eBPF work, or interrupts while idle";
        format!("the kernel skipped {:.0}% of samples ({why}): times may be low", share * 100.0)
    }));
    faults.extend(quality.mismatches.iter().map(|Mismatch { state, sampled, exact }| {
        let (state, sampled, exact) = (state.word(), time(*sampled), time(*exact));
        format!("the threads were {state} for {exact}, but their stacks add up to {sampled}: shares may be off")
    }));
    faults.extend(quality.stolen.map(|share| {
        format!("the hypervisor stole {:.0}% of the CPUs' working time: times may include some of it", share * 100.0)
    }));
    faults.extend(facts.warnings.iter().map(|warning| safe(warning).into_owned()));
    faults.extend(lesser_faults(selection, quality));
    faults
}

/// The faults that leave the totals right: truncated stacks, missing lines and unnamed functions.
pub fn lesser_faults(selection: &Selection, quality: &Quality) -> Vec<String> {
    let (profile, mut faults) = (&selection.profile, Vec::new());
    let mut truncated: Vec<_> = quality.truncated.iter().collect();
    truncated.sort_by_key(|&(_, &number)| Reverse(number));
    faults.extend(truncated.into_iter().map(|(&cause, &number)| {
        format!(
            "{} ({}) cut {}",
            counted(number, "stack"),
            percent(number, quality.samples + quality.waits),
            why_truncated(cause, selection.facts.header.max_stack)
        )
    }));

    faults.extend(quality.without_lines.iter().filter_map(|&module| {
        Some(
            safe(&format!("no source lines in {}: {}", profile.module_name(module), profile.remedy(module)?))
                .into_owned(),
        )
    }));

    let mut unnamed: Vec<_> = quality.unnamed.iter().collect();
    unnamed.sort_by_key(|(_, unnamed)| Reverse((unnamed.own_value, unnamed.functions)));
    let mut by_remedy = IndexMap::<Option<&str>, (u64, Vec<&str>)>::new();
    for (&module, unnamed) in unnamed {
        let group = by_remedy.entry(profile.remedy(module)).or_default();
        group.0 += unnamed.functions;
        group.1.push(profile.module_name(module));
    }
    faults.extend(by_remedy.into_iter().map(|(remedy, (functions, modules))| {
        let others = if modules.len() > 1 { format!(" and {} more", modules.len() - 1) } else { String::new() };
        let remedy = remedy.map(|remedy| format!(": {remedy}")).unwrap_or_default();
        safe(&format!("{} in {}{others}{remedy}", counted(functions, "unnamed function"), modules[0])).into_owned()
    }));
    if quality.mangled > 0 {
        faults.push(format!("{} not demangled: try llvm-cxxfilt", counted(quality.mangled, "name")));
    }
    faults
}

/// Why there are no rows, and what to do about it.
pub fn why_empty(selection: &Selection) -> Option<String> {
    let (select, facts) = (&selection.select, &selection.facts);
    let timed = select.from.is_some() || select.to.is_some();
    selection.rows.is_empty().then(|| {
        if timed && facts.duration() == 0 {
            "nothing was recorded in that range of time; `spent info` shows when the recording ran"
        } else if !select.states.has(State::Running) && !facts.header.off_cpu {
            "the recording holds no waits; record with --off-cpu"
        } else if !select.states.has(State::Running) && select.mode == Mode::User {
            "the selection matches nothing: threads wait in the kernel, so use --no-kernel and not --mode user"
        } else if select.focus.is_some() || select.ignore.is_some() {
            "the selection matches nothing; `spent report --by function` lists the functions"
        } else if select.picks_threads() {
            "the selection matches nothing; `spent report --by process,thread` lists the threads"
        } else if timed || select.splits_threads() || !select.states.has(State::Running) {
            "the selection matches nothing"
        } else if facts.header.off_cpu && select.states == States::Running {
            "the recording holds no CPU samples; see its waits with --state off-cpu"
        } else if facts.header.off_cpu {
            "the recording holds no samples and no waits; record for longer, or check the target"
        } else {
            "the recording holds no samples: the target hardly ran. Record for longer, or with --off-cpu to see its waits"
        }
        .to_owned()
    })
}
