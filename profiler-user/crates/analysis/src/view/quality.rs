//! Says how good a profile is: each fault with its cause and remedy.

use std::cmp::Reverse;

use indexmap::IndexMap;
use spent_recording::{LossKind, MAX_STACK, Mode};

use super::table::wrap;
use super::text::{count, counted, fit, percent, safe, share, time};
use crate::profile::{State, Truncation, Word};
use crate::query::{Mismatch, Quality, Selection, States};

/// A screen leaves a fault to `spent info` if it touches less than this share of the time.
const LEAST_STAKE: f64 = 0.01;
/// For a loss that may touch any share of the time.
const UNKNOWN_STAKE: f64 = 0.5;
/// For a loss that takes no time from the samples and waits, but whose effect a reader should know.
const SIDE_STAKE: f64 = 0.02;

struct Fault {
    /// The share of the time that it touches.
    stake: f64,
    /// What is wrong and, after a colon, the remedy.
    text: String,
}

/// `±3 points`.
pub fn points(margin: f64) -> String {
    match margin * 100.0 {
        points @ ..0.95 => format!("±{:.1} points", points.max(0.1)),
        ..1.5 => "±1 point".to_owned(),
        points => format!("±{points:.0} points"),
    }
}

pub fn of_goroutines(parked: &Selection) -> String {
    format!("Goroutines are sampled: {}.", points(Quality::of(parked).busy_margin))
}

/// `0 lost, 99.9% complete stacks, shares ±3 points`.
pub fn summary(selection: &Selection, quality: &Quality) -> String {
    let lost = [LossKind::Samples, LossKind::Waits].iter().filter_map(|kind| selection.facts.losses.get(kind));
    let lost = format!("{} lost", count(lost.fold(0, |sum, &more| more.saturating_add(sum))));
    if selection.rows.is_empty() {
        return lost;
    }
    // Rounding down keeps 100% for a profile with no truncated stack at all.
    let complete = (quality.complete_share() * 1000.0).floor() / 10.0;
    let margin = if selection.busy() > 0 { quality.busy_margin } else { quality.margin };
    format!("{lost}, {complete}% complete stacks, shares {}", points(margin))
}

/// The summary and the faults that matter most, in one or two lines of this width.
pub fn brief(selection: &Selection, quality: &Quality, width: usize) -> String {
    let mut faults = ranked_faults(selection, quality);
    if !selection.facts.unfinished.is_empty() && selection.facts.damage.is_empty() {
        faults.insert(0, Fault { stake: 1.0, text: "the recording was cut short, so its end is missing".to_owned() });
    }
    let fits = |text: &String| wrap(text, width).len() <= 2;
    let with_rest = |text: &str, shown: usize| match faults.len() - shown {
        0 => text.to_owned(),
        rest => format!("{text} (+{rest} in `spent info`)"),
    };
    let (mut text, mut shown) = (summary(selection, quality), 0);
    for fault in faults.iter().take_while(|fault| fault.stake >= LEAST_STAKE) {
        let remedy = fault.text.rsplit_once(": ").filter(|_| !selection.facts.damage.contains(&fault.text));
        let without_remedy = remedy.map_or(&*fault.text, |(what, _)| what);
        let forms = [&*fault.text, without_remedy].map(|form| format!("{text}; {form}"));
        match forms.into_iter().find(|longer| fits(&with_rest(longer, shown + 1))) {
            Some(longer) => (text, shown) = (longer, shown + 1),
            None if shown > 0 => break,
            // The gravest is named even if it takes all the room.
            None => {
                let mut cut = (1..2 * width).rev().map(|columns| format!("{text}; {}", fit(without_remedy, columns)));
                return cut.find(fits).unwrap_or(text);
            }
        }
    }
    with_rest(&text, shown)
}

fn stake_of_loss(selection: &Selection, kind: LossKind, number: u64) -> f64 {
    let facts = &selection.facts;
    // Losses are of the whole recording, as the walks are, whatever part of it is selected.
    let kept = facts.unwound_in_kernel.saturating_add(facts.unwound_in_user).max(selection.total().samples);
    let lost_share = share(number, kept.saturating_add(number));
    match kind {
        LossKind::Samples | LossKind::Waits | LossKind::Labels => lost_share,
        // Each is repaired, but for the stack of one wait.
        LossKind::Switches => lost_share / 10.0,
        LossKind::Tables | LossKind::Execs => 0.0,
        LossKind::ProcessEvents | LossKind::Syscalls | LossKind::SkippedSyscalls | LossKind::Timeline => SIDE_STAKE,
        LossKind::Threads | LossKind::Throttles | LossKind::Unknown | LossKind::Other => UNKNOWN_STAKE,
    }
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
        LossKind::Labels => ("sample", "of a Go program may lack labels, as it had just started or has too many"),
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
        Truncation::GoroutineMoved => "because the goroutine ran while its stack was read",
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

/// Everything that is wrong with the profile, by the share of the time at stake. The text is safe for a terminal.
pub fn faults(selection: &Selection, quality: &Quality) -> Vec<String> {
    ranked_faults(selection, quality).into_iter().map(|fault| fault.text).collect()
}

/// Those of them that touch enough of the time for a screen or a page.
pub fn notable_faults(selection: &Selection, quality: &Quality) -> Vec<String> {
    let faults = ranked_faults(selection, quality).into_iter();
    faults.take_while(|fault| fault.stake >= LEAST_STAKE).map(|fault| fault.text).collect()
}

fn ranked_faults(selection: &Selection, quality: &Quality) -> Vec<Fault> {
    let faults = faults_of_totals(selection, quality).into_iter().chain(faults_of_stacks(selection, quality));
    let mut faults = Vec::from_iter(faults.map(|(stake, text)| Fault { stake, text: safe(&text).into_owned() }));
    faults.sort_by(|a, b| b.stake.total_cmp(&a.stake));
    faults
}

/// Those that make the times wrong, each with its stake.
fn faults_of_totals(selection: &Selection, quality: &Quality) -> Vec<(f64, String)> {
    let facts = &selection.facts;
    let losses = facts.losses.iter();
    let mut faults = Vec::from_iter(losses.map(|(&kind, &n)| (stake_of_loss(selection, kind, n), loss(kind, n))));
    faults.extend(quality.skipped.map(|share| {
        let why = "stalls, other eBPF work, or interrupts while idle";
        (share, format!("the kernel skipped {:.0}% of samples ({why}): times may be low", share * 100.0))
    }));
    faults.extend(quality.mismatches.iter().map(|&Mismatch { state, sampled, exact }| {
        let stake = share(sampled.abs_diff(exact), selection.total().value.max(exact)).max(SIDE_STAKE);
        let (state, sampled, exact) = (state.word(), time(sampled), time(exact));
        (
            stake,
            format!("the threads were {state} for {exact}, but their stacks add up to {sampled}: shares may be off"),
        )
    }));
    faults.extend(quality.stolen.map(|share| {
        let what = format!("the hypervisor stole {:.0}% of the CPUs' working time", share * 100.0);
        (share, format!("{what}: times may include some of it"))
    }));
    let running = selection.total_in(State::Running).value;
    faults.extend((selection.in_hooks > 0).then(|| {
        let what = format!("{} of the CPU time is in spent's own hooks", percent(selection.in_hooks, running));
        let remedy = if facts.header.syscalls { ": record without --syscalls for less" } else { "" };
        (share(selection.in_hooks, running), format!("{what}{remedy}"))
    }));
    faults.extend(selection.parked.as_deref().into_iter().flat_map(|parked| {
        let faults = faults_of_stacks(parked, &Quality::of(parked)).into_iter();
        faults.map(|(stake, text)| (stake, format!("of goroutines, {text}")))
    }));
    faults.extend(facts.warnings.iter().map(|warning| (1.0, warning.clone())));
    faults
}

/// Those that leave the totals right: truncated stacks, missing lines and unnamed functions.
fn faults_of_stacks(selection: &Selection, quality: &Quality) -> Vec<(f64, String)> {
    let (profile, busy) = (&selection.profile, selection.busy());
    let mut faults = Vec::from_iter(quality.truncated.iter().map(|(&cause, &number)| {
        let (stacks, part) = (counted(number, "stack"), percent(number, quality.samples + quality.waits));
        let why = why_truncated(cause, selection.facts.header.max_stack);
        (share(quality.truncated_value.get(&cause).copied().unwrap_or(0), busy), format!("{stacks} ({part}) cut {why}"))
    }));
    faults.extend(quality.without_lines.iter().filter_map(|(&module, &value)| {
        // The functions are right, so this comes after most other faults.
        let stake = share(value, busy) / 10.0;
        Some((stake, format!("no source lines in {}: {}", profile.module_name(module), profile.remedy(module)?)))
    }));

    let mut unnamed: Vec<_> = quality.unnamed.iter().collect();
    unnamed.sort_by_key(|(_, unnamed)| Reverse((unnamed.own_value, unnamed.functions)));
    let mut by_remedy = IndexMap::<Option<&str>, (u64, u64, Vec<&str>)>::new();
    for (&module, unnamed) in unnamed {
        let (value, functions, modules) = by_remedy.entry(profile.remedy(module)).or_default();
        *value += unnamed.own_value;
        *functions += unnamed.functions;
        modules.push(profile.module_name(module));
    }
    faults.extend(by_remedy.into_iter().map(|(remedy, (value, functions, modules))| {
        let others = if modules.len() > 1 { format!(" and {} more", modules.len() - 1) } else { String::new() };
        let remedy = remedy.map(|remedy| format!(": {remedy}")).unwrap_or_default();
        (share(value, busy), format!("{} in {}{others}{remedy}", counted(functions, "unnamed function"), modules[0]))
    }));
    if quality.mangled > 0 {
        faults.push((0.0, format!("{} not demangled: try llvm-cxxfilt", counted(quality.mangled, "name"))));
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
        } else if selection.is_of_goroutines() && !facts.has_goroutines {
            "the recording holds no parked goroutines; they need a program of Go 1.19 or later, and no --no-runtimes"
        } else if !select.states.has(State::Running) && select.mode == Mode::User {
            "the selection matches nothing: threads wait in the kernel, so use --no-kernel and not --mode user"
        } else if select.focus.is_some() || select.ignore.is_some() {
            "the selection matches nothing; `spent report --by function` lists the functions"
        } else if !select.conditions.is_empty() {
            "the selection matches nothing; `spent report --by KEY` lists the values of a key of --where"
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
