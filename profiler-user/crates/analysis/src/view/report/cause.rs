//! The sentence that leads the wall-time screen and the flame page.

use super::place;
use super::tables::short_path;
use crate::profile::{Reason, State};
use crate::query::executor::{Culprit, Stall};
use crate::query::overview::HotFunction;
use crate::query::verdict::{Suspect, Verdict, Waiters, stands_out, unseen_waiters};
use crate::query::waits::{WallRow, rivals, wall_rows};
use crate::query::{Quality, Selection, States};
use crate::view::text::{fit, fit_name, safe, share, time};

/// Fewer CPU samples than this support no share.
pub const LEAST_SAMPLES: u64 = 20;
const NAME_COLUMNS: usize = 48;

fn describe(selection: &Selection, Suspect { activity, object, .. }: &Suspect) -> String {
    let profile = &selection.profile;
    match activity.state {
        State::Running => "running".to_owned(),
        State::Runnable if activity.is_throttled => "throttled by its cgroup's CPU quota".to_owned(),
        State::Runnable => activity.name(),
        State::Blocked | State::Parked => {
            let object = object.map(|object| fit(&short_path(object), NAME_COLUMNS).into_owned());
            let from = activity.from.map(|from| fit_name(&profile.label(from), NAME_COLUMNS).into_owned());
            let mut text = activity.full_name(object.as_deref(), from.as_deref());
            text.extend(activity.line.map(|(file, line)| format!(" ({})", place(&profile[file], line))));
            text
        }
    }
}

/// What ran, or who had the CPU, where the numbers tell.
fn elaboration(selection: &Selection, suspect: &Suspect, functions: &[HotFunction]) -> Option<String> {
    match suspect.activity.state {
        State::Running => {
            let (running, hottest) = (selection.total_in(State::Running), functions.first()?);
            let next = functions.get(1).map_or(0, |function| function.own);
            let name = fit_name(&selection.profile.label(hottest.function), NAME_COLUMNS).into_owned();
            (running.samples >= LEAST_SAMPLES && stands_out(hottest.own, next, running.value))
                .then(|| format!(", {:.0}% of it in {name}", 100.0 * share(hottest.own, running.value)))
        }
        State::Runnable if !suspect.activity.is_throttled => {
            let rivals = rivals(selection).into_iter().take(3).filter(|&(_, ns)| ns > suspect.ns / 10);
            let names = Vec::from_iter(rivals.map(|(name, _)| name));
            (!names.is_empty()).then(|| format!(" behind {}", names.join(", ")))
        }
        _ => None,
    }
}

/// `shop::load blocked in read`, or `shop::hash ran`.
fn describe_stall((Culprit { function, call }, stall): &(Culprit, Stall)) -> String {
    let function = function.as_deref().map_or("a task".into(), |name| fit_name(name, NAME_COLUMNS));
    let what = call.as_ref().map_or("ran".to_owned(), |call| format!("blocked in {call}"));
    format!("{function} {what} for up to {}", time(stall.longest))
}

fn of_goroutines(parked: &Selection, rows: &[WallRow]) -> String {
    let part = |suspect: &Suspect| format!("{:.0}%", 100.0 * share(suspect.ns, parked.busy()));
    match Verdict::of(parked, &Quality::of(parked), rows) {
        Verdict::Idle => "none, as the parked goroutines only waited for work.".to_owned(),
        Verdict::Open([first, second]) => {
            let [first, second] = [first, second].map(|it| format!("{} ({})", describe(parked, &it), part(&it)));
            format!("none stands out. Goroutines were parked most for {first} and {second}.")
        }
        Verdict::One(suspect) => {
            let is_ready = suspect.activity.reason == Some(Reason::Scheduler);
            let (how, what) = (if is_ready { "" } else { "parked on " }, describe(parked, &suspect));
            format!("goroutines {how}{what}, for {} ({} of their waits).", time(suspect.ns), part(&suspect))
        }
    }
}

fn of_threads(selection: &Selection, quality: &Quality, rows: &[WallRow], functions: &[HotFunction]) -> String {
    let (busy, waiters) = (selection.busy(), unseen_waiters(selection));
    let part = |suspect: &Suspect| format!("{:.0}%", 100.0 * share(suspect.ns, busy));
    let name = |waiters| if waiters == Waiters::Tasks { "Async tasks" } else { "Goroutines" };
    // A thread that blocks outside a poll may hold up no task at all.
    let tells_of = |waiters, verdict: &Verdict| match verdict {
        Verdict::One(suspect) if waiters == Waiters::Tasks && suspect.activity.state == State::Blocked => false,
        Verdict::One(_) => busy >= selection.facts.duration() / 2,
        _ => false,
    };
    match (Verdict::of(selection, quality, rows), waiters) {
        // Threads that are mostly idle tell nothing of where the program's own units of work waited.
        (verdict, Some(waiters)) if !tells_of(waiters, &verdict) => {
            format!("not known. {} that wait hold no thread, so they are not seen.", name(waiters))
        }
        (Verdict::Idle, _) if selection.select.states != States::All || selection.select.splits_threads() => {
            "none in this selection, whose waits are idle but for a moment.".to_owned()
        }
        (Verdict::Idle, _) => format!("none, as the threads were idle for all but {}.", time(busy)),
        (Verdict::Open([first, second]), _) => {
            let [first, second] = [first, second].map(|it| format!("{} ({})", describe(selection, &it), part(&it)));
            format!("none stands out. The largest are {first} and {second}.")
        }
        (Verdict::One(suspect), waiters) => {
            let (what, more) = (describe(selection, &suspect), elaboration(selection, &suspect, functions));
            let joint = if suspect.activity.is_throttled { "" } else { "," };
            let text =
                format!("{what}{}{joint} for {} ({}).", more.unwrap_or_default(), time(suspect.ns), part(&suspect));
            match waiters {
                Some(waiters) => format!("for the threads, {text} {} that wait are not seen.", name(waiters)),
                None => text,
            }
        }
    }
}

/// The selection's parked goroutines, if they have a larger cause than any of its threads'.
pub fn leading_goroutines<'a>(selection: &'a Selection, rows: &[WallRow]) -> Option<&'a Selection> {
    let largest = |rows: &[WallRow]| rows.first().filter(|row| !row.activity.is_idle()).map(|row| row.amount.value);
    selection.parked.as_deref().filter(|parked| largest(&wall_rows(parked)) > largest(rows))
}

/// Whether the numbers can tell of a cause at all.
pub fn has_sentence(selection: &Selection) -> bool {
    selection.has_waits() || !selection.stalls.is_empty()
}

/// It is safe to show.
pub fn sentence(selection: &Selection, quality: &Quality, rows: &[WallRow], functions: &[HotFunction]) -> String {
    let text = if !selection.stalls.is_empty() {
        let stalls = Vec::from_iter(selection.stalls.iter().take(2).map(describe_stall)).join(", and ");
        format!("tasks held up the executor: {stalls}. Async tasks that wait are not seen.")
    } else if selection.is_of_goroutines() {
        of_goroutines(selection, rows)
    } else if let Some(parked) = leading_goroutines(selection, rows) {
        of_goroutines(parked, &wall_rows(parked))
    } else {
        of_threads(selection, quality, rows, functions)
    };
    safe(&text).into_owned()
}
