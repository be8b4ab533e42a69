//! Sums of samples by the recording's own IDs. They need no names, so each thread that decodes keeps its own.

use spent_recording::{Definitions, Sample, StackId};

use super::pass::Rules;
use super::sums::{StackSum, add};
use super::time::Slices;

#[derive(Default)]
pub struct SampleSums {
    pub by_stack: Vec<StackSum>,
    pub by_thread: Vec<StackSum>,
    pub strip: Vec<u64>,
    pub in_kernel: u64,
}

impl SampleSums {
    /// Each ID of one table that has samples, with their sum over all the parts.
    pub fn joined(parts: &[Self], table: fn(&Self) -> &[StackSum]) -> impl Iterator<Item = (u32, StackSum)> {
        let ids = parts.iter().map(|part| table(part).len()).max().unwrap_or(0);
        (0..ids).filter_map(move |id| {
            let mut sum = StackSum::default();
            parts.iter().filter_map(|part| table(part).get(id)).for_each(|&more| sum += more);
            (sum.samples > 0).then_some((id as u32, sum))
        })
    }

    /// Uses the samples up.
    pub fn take(&mut self, samples: &mut Vec<Sample>, rules: &Rules, definitions: &Definitions, strip: Slices) {
        self.by_stack.resize(definitions.stacks.len() + StackId::ROOTS as usize, StackSum::default());
        self.by_thread.resize(definitions.threads.len(), StackSum::default());
        self.strip.resize(strip.count as usize, 0);
        samples.retain(|sample| rules.keeps(sample));
        // Samples come nearly in order, which saves a division for each.
        let (mut slice, mut slice_times) = (0, 0..0);
        for sample in samples.iter() {
            let (sum @ StackSum { value, .. }, time) =
                (rules.measure(sample.cpu, sample.period), sample.time + rules.start);
            if !slice_times.contains(&time) {
                slice = strip.index(time);
                slice_times = strip.start_of(slice)..strip.start_of(slice + 1);
            }
            self.by_thread[sample.thread.index()] += sum;
            add(&mut self.strip[slice as usize], value);
            add(&mut self.in_kernel, if sample.in_kernel { value } else { 0 });
        }
        // This loop reaches into a large table, and does little else so that its cache misses overlap.
        for sample in samples.drain(..) {
            self.by_stack[sample.stack.0 as usize] += rules.measure(sample.cpu, sample.period);
        }
    }
}
