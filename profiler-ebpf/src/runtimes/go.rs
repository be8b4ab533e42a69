//! Go: copies the pprof labels of the goroutine that a thread runs. Its frames are native, so this adds none.

use bytemuck::{Pod, Zeroable};

use super::chain::{Entry, ending};
use super::target::Block;
use super::{Step, Subject, Target, Walker};
use crate::arch::{GO_REGISTER, GO_STACK_TOP, GO_THREAD, GO_THREAD_LOCAL};

pub const MAX_LABELS: u64 = 32;
/// No more of a key or of a value is kept.
pub const MAX_LABEL_BYTES: u64 = 256;

/// The offsets that differ between versions.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Layout {
    /// In `g`.
    pub labels: u32,
    /// In `m`: its own goroutine, that for signals, and the program's, which comes last.
    pub system_goroutine: u32,
    pub signal_goroutine: u32,
    pub goroutine: u32,
    /// Not 0 if the labels are a map, as they are before Go 1.24, and not a slice.
    pub is_map: u32,
}

/// A string is its address and its length.
const STRING_BYTES: u64 = 16;
/// A map's bucket has a mark for each slot, the keys, the values, and a link to another bucket.
const SLOTS: u64 = 8;
const BUCKET_BYTES: u64 = SLOTS + 2 * SLOTS * STRING_BYTES + 8;
/// A lower mark means that the slot is empty.
const LEAST_MARK: u8 = 5;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Go {
    /// The slice's elements, or the map's buckets.
    entries: u64,
    slot: u64,
    slots: u64,
    labels_left: u64,
    /// How it ends once no label is left.
    ending: u64,
    /// The start of a `g`.
    goroutine: Block<8>,
    thread: Block,
}

impl Go {
    /// Whether `address` is that of a `g` that its `m` knows. If so, both are loaded.
    #[inline(always)]
    fn load_thread(&mut self, layout: &Layout, address: u64, target: &mut impl Target) -> bool {
        self.goroutine.load(target, address, GO_THREAD as u32 + 8)
            && self.thread.load(target, self.goroutine.field(GO_THREAD as u32), layout.goroutine.wrapping_add(8))
            && (self.thread.field(layout.goroutine) == address
                || self.thread.field(layout.system_goroutine) == address
                || self.thread.field(layout.signal_goroutine) == address)
    }

    #[inline(always)]
    fn is_on_stack(&self, sp: u64) -> bool {
        (self.goroutine.field(0)..=self.goroutine.field(GO_STACK_TOP as u32)).contains(&sp)
    }

    /// Go code keeps `g` in a register. C code may hold anything there, even the `g` of the thread that made this one.
    #[inline(always)]
    fn find_thread(&mut self, subject: Subject, target: &mut impl Target) -> bool {
        let (layout, thread) = (subject.interpreter.layout::<Layout>(), subject.thread);
        if self.load_thread(layout, thread.pinned_registers[GO_REGISTER], target) {
            let system = self.thread.field(layout.system_goroutine);
            // At both ends of a signal's handler, the register has the `g` that was interrupted.
            let signal = self.thread.field(layout.signal_goroutine);
            if self.is_on_stack(thread.stack_pointer)
                || self.goroutine.load(target, system, 16) && self.is_on_stack(thread.stack_pointer)
                || self.goroutine.load(target, signal, 16) && self.is_on_stack(thread.stack_pointer)
            {
                return true;
            }
        }
        let saved = target.word(thread.pointer.wrapping_add_signed(GO_THREAD_LOCAL), 0);
        self.load_thread(layout, saved, target)
    }

    /// `labels` is what a `g` has in that field.
    #[inline(always)]
    pub fn start_at_labels(&mut self, layout: &Layout, labels: u64, target: &mut impl Target) {
        (self.slot, self.labels_left, self.ending) = (0, 0, ending::WHOLE.into());
        if labels == 0 {
            return;
        }
        let mut header = [0u64; 3];
        let is_read = if layout.is_map != 0 {
            let map = target.word(labels, 0);
            let is_read = target.read(&mut header, map, 24);
            let [count, flags, buckets] = header;
            (self.entries, self.slots, self.labels_left) = (buckets, SLOTS << (flags >> 8 & 3), count);
            is_read
        } else {
            let is_read = target.read(&mut header, labels, 16);
            (self.entries, self.slots, self.labels_left) = (header[0], MAX_LABELS, header[1]);
            is_read
        };
        if !is_read {
            self.ending = ending::BROKEN.into();
        }
    }
}

impl Walker for Go {
    const RUNTIME: u32 = 6;
    type Layout = Layout;

    #[inline(always)]
    fn start(&mut self, subject: Subject, target: &mut impl Target) {
        let layout = subject.interpreter.layout::<Layout>();
        let goroutine = if self.find_thread(subject, target) { self.thread.field(layout.goroutine) } else { 0 };
        let labels = if goroutine != 0 { target.word(goroutine, layout.labels) } else { 0 };
        self.start_at_labels(layout, labels, target);
    }

    #[inline(always)]
    fn step(&mut self, subject: Subject, target: &mut impl Target) -> Step {
        let slot = self.slot;
        if self.labels_left == 0 {
            return Step::End(self.ending as u32);
        } else if slot >= self.slots {
            return Step::End(ending::TOO_DEEP);
        }
        self.slot = slot.wrapping_add(1);
        let mut strings = [[0u64; 2]; 2];
        let is_read = if subject.interpreter.layout::<Layout>().is_map != 0 {
            let bucket = self.entries.wrapping_add((slot / SLOTS).wrapping_mul(BUCKET_BYTES));
            if (target.word(bucket, (slot % SLOTS) as u32) as u8) < LEAST_MARK {
                return Step::Other;
            }
            let key = bucket.wrapping_add(SLOTS + slot % SLOTS * STRING_BYTES);
            target.read(&mut strings[0], key, STRING_BYTES)
                && target.read(&mut strings[1], key.wrapping_add(SLOTS * STRING_BYTES), STRING_BYTES)
        } else {
            target.read(&mut strings, self.entries.wrapping_add(slot.wrapping_mul(2 * STRING_BYTES)), 2 * STRING_BYTES)
        };
        self.labels_left -= 1;
        let [[key, key_bytes], [value, value_bytes]] = strings;
        let is_added = is_read
            && target.add(Entry::LABEL)
            && target.add_part(key, key_bytes.min(MAX_LABEL_BYTES) as u32, 0)
            && target.add_part(value, value_bytes.min(MAX_LABEL_BYTES) as u32, 0);
        if is_added { Step::Other } else { Step::End(ending::BROKEN) }
    }

    #[inline(always)]
    fn link(&self) -> u64 {
        0
    }
}
