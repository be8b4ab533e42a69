//! Writes the samples of interrupts that idle CPUs serve, which belong to no task.

use spent_recording::{Module, ModuleKind, Process, Sample, StackId};

use super::interner::{Interner, kernel_addresses};
use super::window::Window;
use crate::bpf::Record;

const NAME: &str = "[interrupts]";
/// By number, as /proc/softirqs lists them.
const SOFTIRQS: [&str; 10] =
    ["HI", "TIMER", "NET_TX", "NET_RX", "BLOCK", "IRQ_POLL", "TASKLET", "SCHED", "HRTIMER", "RCU"];

pub fn sample(record: &Record, window: &mut Window, interner: &mut Interner) -> Sample {
    let (header, frames) = (record.header(), record.kernel_frames());
    let softirq = record.softirq().and_then(|number| SOFTIRQS.get(number as usize));
    let stack = match softirq.filter(|_| !interner.drops_kernel_frames) {
        Some(softirq) => {
            let kernel = Module { kind: ModuleKind::Kernel.into(), path: "[kernel]".to_owned(), ..Module::default() };
            let module = window.writer.module(kernel);
            let frame = window.writer.frame(module, 0, &format!("[{softirq} softirq]"));
            window.writer.stack(StackId::root(None), frame)
        }
        None => interner.stack(window, None, &kernel_addresses(frames, true), header.time),
    };
    let process = window.writer.process(Process { command: NAME.to_owned(), ..Process::default() });
    Sample {
        time: window.time(header.time),
        cpu: header.cpu,
        thread: window.writer.thread(process, 0, NAME),
        stack,
        period: header.value,
        in_kernel: true,
    }
}
