//! Sums of samples by the recording's own IDs. They need no names, so each thread that decodes keeps its own.

use spent_recording::{Definitions, Sample, StackId};

use super::clock::Clock;
use super::pass::Rules;
use super::sums::{StackSum, add};
use super::time::Slices;

#[derive(Default)]
pub struct SampleSums {
    pub by_stack: SumsById,
    pub by_thread: SumsById,
    pub strip: Vec<u64>,
    pub in_kernel: u64,
    /// That of the samples that are only counted, and how many those have been.
    usual_period: u64,
    counted: usize,
}

/// Most samples weigh the same. Those are only counted, in a table that is small enough for the CPU's cache.
#[derive(Default)]
pub struct SumsById {
    usual: StackSum,
    counts: Vec<u32>,
    others: Vec<StackSum>,
}

impl SumsById {
    fn new(ids: usize, usual: StackSum) -> Self {
        Self { usual, counts: vec![0; ids], others: Vec::new() }
    }

    fn others(&mut self) -> &mut [StackSum] {
        self.others.resize(self.counts.len(), StackSum::default());
        &mut self.others
    }

    fn get(&self, id: usize) -> StackSum {
        let samples = self.counts.get(id).map_or(0, |&count| u64::from(count));
        let [value, weight] = [self.usual.value, self.usual.weight].map(|each| each.saturating_mul(samples));
        let mut sum = self.others.get(id).copied().unwrap_or_default();
        sum += StackSum { value, weight, samples };
        sum
    }
}

impl SampleSums {
    /// Each ID of one table that has samples, with their sum over all the parts.
    pub fn joined(parts: &[Self], table: fn(&Self) -> &SumsById) -> impl Iterator<Item = (u32, StackSum)> {
        let ids = parts.iter().map(|part| table(part).counts.len()).max().unwrap_or(0);
        (0..ids).filter_map(move |id| {
            let mut sum = StackSum::default();
            parts.iter().for_each(|part| sum += table(part).get(id));
            (sum.samples > 0).then_some((id as u32, sum))
        })
    }

    /// Uses the samples up.
    pub fn take(&mut self, samples: &mut Vec<Sample>, rules: &Rules, definitions: &Definitions, strip: Slices) {
        let Some(last) = samples.last() else { return };
        if self.by_stack.counts.is_empty() {
            let usual = rules.measure(last.cpu, last.period);
            self.by_stack = SumsById::new(definitions.stacks.len() + StackId::ROOTS as usize, usual);
            self.by_thread = SumsById::new(definitions.threads.len(), usual);
            (self.usual_period, self.strip) = (last.period, vec![0; strip.count as usize]);
        }
        self.counted += samples.len();
        // A cycle's length differs from one CPU to the next.
        let can_count = !matches!(rules.clock, Clock::Cycles(..)) && self.counted <= u32::MAX as usize;
        let (usual_period, usual_value) = (can_count.then_some(self.usual_period), self.by_stack.usual.value);

        // Samples come nearly in order, which saves a division for each.
        let (mut slice, mut slice_times, mut in_slice, mut in_kernel) = (0, 0..0, 0, 0);
        let (mut stacks, mut others) = (Vec::with_capacity(samples.len()), Vec::new());
        let by_thread = &mut self.by_thread.counts[..];
        for sample in samples.iter().filter(|sample| rules.keeps(sample)) {
            let time = sample.time + rules.start;
            if !slice_times.contains(&time) {
                add(&mut self.strip[slice as usize], std::mem::take(&mut in_slice));
                slice = strip.index(time);
                slice_times = strip.start_of(slice)..strip.start_of(slice + 1);
            }
            let is_usual = Some(sample.period) == usual_period;
            let value = if is_usual { usual_value } else { rules.clock.value(sample.cpu, sample.period) };
            add(&mut in_slice, value);
            add(&mut in_kernel, if sample.in_kernel { value } else { 0 });
            if is_usual {
                by_thread[sample.thread.index()] += 1;
                stacks.push(sample.stack);
            } else {
                others.push(sample);
            }
        }
        add(&mut self.strip[slice as usize], in_slice);
        add(&mut self.in_kernel, in_kernel);

        // These loops reach into large tables, and do little else so that their cache misses overlap.
        let counts = &mut self.by_stack.counts[..];
        stacks.into_iter().for_each(|stack| counts[stack.0 as usize] += 1);
        if !others.is_empty() {
            let (by_stack, by_thread) = (self.by_stack.others(), self.by_thread.others());
            for sample in others {
                let sum = rules.measure(sample.cpu, sample.period);
                by_stack[sample.stack.0 as usize] += sum;
                by_thread[sample.thread.index()] += sum;
            }
        }
        samples.clear();
    }
}
