//! Times the interrupts that idle CPUs serve, when the event is a clock.
//!
//! A clock can't sample them. Its timer waits while a handler runs, and on an idle CPU, which has no tick,
//! the kernel would soon throttle it.

use aya_ebpf::btf_maps::PerCpuArray;
use aya_ebpf::macros::{btf_map, raw_tracepoint};
use aya_ebpf::programs::RawTracePointContext;
use bytemuck::Zeroable;
use spent_ebpf::ledger::LengthSampler;
use spent_ebpf::records::{FixedRecord, kind, section};

use crate::kernel::{Task, clock_now, monotonic_now, read};
use crate::maps::{add, config, count, counters, cpu, entry, offset};
use crate::ring::Ring;
use crate::threads::random;

/// A hardware interrupt can come during a softirq, so each kind has its own.
#[repr(C)]
struct Handler {
    /// One more than the clock when it began, or 0.
    began: u64,
    /// The time of the handlers that have interrupted it.
    nested: u64,
    sampler: LengthSampler,
}

#[repr(C)]
struct Handlers {
    hard: Handler,
    soft: Handler,
}

#[btf_map]
static HANDLERS: PerCpuArray<Handlers, 1> = PerCpuArray::new();

#[inline(always)]
fn handlers_if_idle<'a>() -> Option<&'a mut Handlers> {
    if Task::current().is_idle() { entry(HANDLERS.get_ptr_mut(0)) } else { None }
}

#[raw_tracepoint]
fn on_irq_entry(_: RawTracePointContext) -> i32 {
    if let Some(handlers) = handlers_if_idle() {
        handlers.hard.begin();
    }
    0
}

#[raw_tracepoint]
fn on_irq_exit(context: RawTracePointContext) -> i32 {
    if let Some(handlers) = handlers_if_idle() {
        let function = read(context.arg::<u64>(1) + offset!(irq_handler));
        handlers.soft.nested += handlers.hard.end(section::KERNEL_FRAMES, function);
    }
    0
}

#[raw_tracepoint]
fn on_softirq_entry(_: RawTracePointContext) -> i32 {
    if let Some(handlers) = handlers_if_idle() {
        handlers.soft.begin();
    }
    0
}

#[raw_tracepoint]
fn on_softirq_exit(context: RawTracePointContext) -> i32 {
    if let Some(handlers) = handlers_if_idle() {
        handlers.soft.end(section::SOFTIRQ, (context.arg::<u64>(0) as u32).into());
    }
    0
}

impl Handler {
    #[inline(always)]
    fn begin(&mut self) {
        self.began = clock_now() + 1;
        self.nested = 0;
    }

    /// Samples it by its length, as short waits are, and returns that length. The sample has one section, of one word.
    #[inline(always)]
    fn end(&mut self, section: u32, word: u64) -> u64 {
        let Some(began) = core::mem::take(&mut self.began).checked_sub(1) else { return 0 };
        let length = clock_now().saturating_sub(began).saturating_sub(self.nested);
        if self.sampler.is_unset() {
            self.sampler = LengthSampler::new(config!(wait_interval), random());
        }
        let weight = self.sampler.weigh(length, config!(wait_interval), random);
        if weight != 0 {
            send(weight, section, word);
        }
        length
    }
}

#[inline(never)]
fn send(weight: u64, section: u32, word: u64) {
    let Some(counters) = counters().filter(|counters| counters.excluded == 0) else { return };
    add(&mut counters.periods_seen, weight);
    let mut sample = FixedRecord { contents: word, ..Zeroable::zeroed() };
    sample.set_kinds(kind::SAMPLE, section);
    sample.header.time = monotonic_now();
    sample.header.value = weight;
    sample.header.cpu = cpu();
    sample.header.in_kernel = 1;
    if !Ring::for_hooks(cpu()).send((&raw mut sample).cast(), size_of_val(&sample) as u64, false) {
        count!(lost_samples);
    }
}
