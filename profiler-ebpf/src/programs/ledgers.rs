//! Where the ledger's entries are kept.

use aya_ebpf::bindings::BPF_NOEXIST;
use spent_ebpf::arch::fence;
use spent_ebpf::ledger::{Ledger, Slot, slot_of};

use crate::kernel::{Task, read_into};
use crate::maps::{CONFIG, LEDGER, LEDGER_SLOTS, entry, load, store};

/// It stands for the task's address, since an exec from a thread changes its TID. The verifier allows no arithmetic
/// with a pointer, but the difference of two is a plain number.
#[inline(always)]
pub fn key_of(Task(mut key): Task) -> u64 {
    let config = &raw const CONFIG as u64;
    unsafe { core::arch::asm!("{0} -= {1}", inout(reg) key, in(reg) config, options(nomem, nostack)) };
    key
}

#[inline(always)]
fn slot<'a>(key: u64) -> Option<&'a mut Slot> {
    entry(LEDGER_SLOTS.get_ptr_mut(slot_of(key)))
}

#[inline(always)]
pub fn ledger_of<'a>(task: Task) -> Option<&'a mut Ledger> {
    let key = key_of(task);
    match slot(key).filter(|slot| load(&slot.key) == key) {
        Some(slot) => {
            fence();
            Some(&mut slot.ledger)
        }
        None => entry(LEDGER.get_ptr_mut(key)),
    }
}

/// Returns what the place held.
#[inline(always)]
fn claim(place: &mut u64, value: u64) -> u64 {
    let mut held = 0u64;
    unsafe { core::arch::asm!("r0 = cmpxchg_64({0} + 0, r0, {1})", in(reg) place, in(reg) value, inout("r0") held) };
    held
}

/// Does nothing if the thread has an entry, which another CPU may be making. False if there is no room.
#[inline(always)]
pub fn insert(task: Task, ledger: &Ledger) -> bool {
    let key = key_of(task);
    let Some(slot) = slot(key) else { return false };
    match claim(&mut slot.key, key + 1) {
        0 if LEDGER.get_ptr(key).is_some() => store(&mut slot.key, 0),
        0 => {
            read_into(&mut slot.ledger, core::ptr::from_ref(ledger) as u64);
            fence();
            store(&mut slot.key, key);
        }
        held if held & !1 == key => {}
        _ => return LEDGER.insert(key, ledger, BPF_NOEXIST.into()).is_ok() || LEDGER.get_ptr(key).is_some(),
    }
    true
}

/// False if it had none. Two CPUs that made its entry at once can have put one in each place.
#[inline(always)]
pub fn remove(task: Task) -> bool {
    let key = key_of(task);
    fence();
    let had_slot = slot(key).filter(|slot| load(&slot.key) == key).map(|slot| store(&mut slot.key, 0)).is_some();
    LEDGER.remove(key).is_ok() || had_slot
}
