//! The sentence that leads the wall-time screen and the flame page.

use super::place;
use super::tables::short_path;
use crate::profile::State;
use crate::query::overview::HotFunction;
use crate::query::verdict::{Suspect, Verdict, stands_out, unseen_waiters};
use crate::query::waits::{WallRow, rivals};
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
        State::Blocked => {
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

/// It is safe to show.
pub fn sentence(selection: &Selection, quality: &Quality, rows: &[WallRow], functions: &[HotFunction]) -> String {
    let busy = selection.busy();
    let part = |suspect: &Suspect| format!("{:.0}%", 100.0 * share(suspect.ns, busy));
    let text = match (Verdict::of(selection, quality, rows), unseen_waiters(selection)) {
        // Threads that are mostly idle tell nothing of where the program's own units of work waited.
        (verdict, Some(waiters)) if !matches!(verdict, Verdict::One(_)) || busy < selection.facts.duration() / 2 => {
            format!("not known. {waiters} that wait hold no thread, so they are not seen.")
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
                Some(waiters) => format!("for the threads, {text} {waiters} that wait are not seen."),
                None => text,
            }
        }
    };
    safe(&text).into_owned()
}
