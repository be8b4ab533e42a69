//! Writes the timeline's records.

use spent_ebpf::arch::fence;
use spent_ebpf::ledger::{Ledger, Wait};
use spent_ebpf::timeline::{Gap, context};

use crate::kernel::Task;
use crate::maps::{GAP_ENDS, GAPS, config, cpu, entry, load, store};

/// For a thread that has just gone on to this CPU.
#[inline(always)]
pub fn add(task: Task, ledger: &mut Ledger, wait: &Wait) -> Option<()> {
    let (waker, woken_by) = (core::mem::take(&mut ledger.waker), core::mem::take(&mut ledger.context) as u8);
    // No time passes in a pause.
    if wait.end == wait.start {
        return None;
    }
    let (cpu, room) = (cpu(), config!(timeline_gaps));
    let ends = entry(GAP_ENDS.get_ptr_mut(cpu))?;
    let written = ends.written;
    if written.wrapping_sub(load(&ends.read)) >= room.into() {
        ends.lost += 1;
        ledger.has_lost_gap = 1;
        return None;
    }
    let gap = entry(GAPS.get_ptr_mut(cpu * room + (written as u32 & (room - 1))))?;
    *gap = Gap {
        thread: ledger.id,
        start: wait.start,
        woken: wait.woken,
        end: wait.end,
        cpu: cpu as u16,
        is_throttled: wait.is_throttled as u8,
        follows_loss: (core::mem::take(&mut ledger.has_lost_gap) != 0).into(),
        ..Gap::default()
    };
    if wait.woken > wait.start {
        let registers = task.user_registers();
        gap.site = ((registers.pc() << 20 ^ registers.sp()).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 48) as u16;
    }
    if wait.woken > wait.start || woken_by == context::FORK {
        (gap.waker, gap.context) = (waker, woken_by);
    }
    fence();
    store(&mut ends.written, written + 1);
    Some(())
}
