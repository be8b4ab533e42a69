//! Writes what one look found of a process's goroutines.

use std::sync::Arc;

use spent_recording::{Cause, Reason, State, Wait};

use super::interner::{Interner, Place};
use super::kernel_frames::KernelStack;
use super::reorder::Parked;
use super::timeline::Timeline;
use super::window::Window;
use crate::record::Task;

pub fn write(Parked { process, since, look }: Parked, window: &mut Window, interner: &Interner, timeline: &Timeline) {
    let active = Vec::from_iter(timeline.active_in(since..look.time));
    let Some((first, last)) = active.first().zip(active.last()) else { return };
    let (start, end) = (window.time(first.start), window.time(last.end));
    let weight_of_one = active.iter().map(|part| part.end - part.start).sum::<u64>() as f64 * look.scale;
    for group in look.groups {
        let thread = window.goroutines(&process, &group.stack.labels);
        let reason = if group.is_ready { Reason::Scheduler } else { Reason::Other };
        let cause =
            window.writer.cause(Cause { state: State::Parked.into(), reason: reason.into(), ..Cause::default() });
        let place = Place {
            task: Task::default(),
            time: look.time,
            process: Some(Arc::clone(&process)),
            user: Some(group.stack),
            kernel: KernelStack::default(),
        };
        let (stack, weight) = (interner.stack(window, &place), (weight_of_one * f64::from(group.count)) as u64);
        window.add_parked(Wait { start, end, weight, thread, stack, cause, ..Wait::default() });
    }
}
