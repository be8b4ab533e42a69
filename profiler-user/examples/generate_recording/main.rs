//! `generate_recording FILE SAMPLES STACKS` writes a made-up recording of a large machine, for the benchmarks.
//!
//! Eight programs of 32 threads move among 64 CPUs. Each program has its own call tree, in which a
//! stack's share of the samples falls as 1 / rank. Every stack is sampled at least once.
//!
//! `generate_recording FILE SWITCHES timeline THREADS` writes a timeline instead.

mod timeline;

use std::collections::HashSet;
use std::fs::File;
use std::io::BufWriter;

use anyhow::{Result, bail};
use spent_recording::*;

const CPUS: u64 = 64;
const PROGRAMS: u64 = 8;
const THREADS_EACH: u64 = 32;
const FUNCTIONS_EACH: u64 = 4000;
const PLACES_PER_FUNCTION: u64 = 8;
const MAX_DEPTH: usize = 60;
const RATE: u64 = 999;
const PERIOD: Nanos = 1_000_000_000 / RATE;
/// How many samples a thread takes, on average, before it leaves its CPU.
const SAMPLES_PER_TURN: u64 = 20;

type Output = Writer<BufWriter<File>>;

/// A xorshift generator, so that every run writes the same file.
struct Random(u64);

impl Random {
    fn below(&mut self, limit: u64) -> u64 {
        self.0 ^= self.0 << 13;
        self.0 ^= self.0 >> 7;
        self.0 ^= self.0 << 17;
        self.0 % limit
    }

    /// A number below `limit`, whose chance falls as 1 / (number + 1).
    fn skewed(&mut self, limit: usize) -> usize {
        let fraction = self.below(1 << 30) as f64 / f64::from(1 << 30);
        (limit as f64 + 1.0).powf(fraction) as usize - 1
    }
}

struct Program {
    threads: Vec<ThreadId>,
    stacks: Vec<StackId>,
}

fn name_frames(out: &mut Output, names: &mut Names, program: &str) -> Vec<FrameId> {
    let module =
        out.module(Module { kind: ModuleKind::File.into(), path: format!("/usr/bin/{program}"), ..Module::default() });
    let mut frames = Vec::new();
    for number in 0..FUNCTIONS_EACH {
        let function = names.strings.len() as u32;
        names.strings.push(format!("{program}::part{}::Handler::step_{number}", number / 40));
        names.strings.push(format!("/src/{program}/part{}.rs", number / 40));
        for place in 0..PLACES_PER_FUNCTION {
            let frame = out.frame(module, number * 0x400 + place * 0x20, "");
            let location = Location {
                function,
                file: function + 1,
                line: (number % 40 * 30 + place + 1) as u32,
                ..Location::default()
            };
            names.frames.push(FrameName {
                frame: frame.0,
                locations: vec![location],
                offset_in_function: Some(place * 0x20),
            });
            frames.push(frame);
        }
    }
    frames
}

/// Each stack branches off an earlier one, and differs from all the others in its functions, not just its lines.
fn grow_stacks(out: &mut Output, frames: &[FrameId], count: usize, random: &mut Random) -> Vec<StackId> {
    let mut nodes = vec![(StackId::root(None), 0)];
    let (mut stacks, mut calls) = (Vec::new(), HashSet::new());
    while stacks.len() < count {
        let (mut stack, mut depth) = nodes[random.below(nodes.len() as u64) as usize];
        let before = stack;
        for _ in 0..=random.below(5) {
            let function = random.skewed(FUNCTIONS_EACH as usize) as u64;
            if depth < MAX_DEPTH && calls.insert((stack, function)) {
                let place = function * PLACES_PER_FUNCTION + random.below(PLACES_PER_FUNCTION);
                (stack, depth) = (out.stack(stack, frames[place as usize]), depth + 1);
                nodes.push((stack, depth));
            }
        }
        if stack != before {
            stacks.push(stack);
        }
    }
    stacks
}

fn write_samples(out: &mut Output, programs: &[Program], samples: u64, random: &mut Random) -> Result<()> {
    let mut unseen =
        programs.iter().flat_map(|program| program.stacks.iter().map(|stack| (program.threads[0], *stack)));
    let mut running = [(&programs[0], programs[0].threads[0]); CPUS as usize];
    for index in 0..samples {
        let (time, cpu) = (index * PERIOD / CPUS + random.below(PERIOD / CPUS), (index % CPUS) as usize);
        if random.below(SAMPLES_PER_TURN) == 0 {
            let program = &programs[random.skewed(programs.len())];
            running[cpu] = (program, program.threads[random.below(THREADS_EACH) as usize]);
        }
        let (program, thread) = running[cpu];
        let (thread, stack) =
            unseen.next().unwrap_or_else(|| (thread, program.stacks[random.skewed(program.stacks.len())]));
        out.sample(Sample { time, cpu: cpu as u32, thread, stack, period: PERIOD, in_kernel: false })?;
    }
    let end_ns = samples * PERIOD / CPUS + PERIOD;
    let cpus = (0..CPUS as u32).map(|cpu| CpuTotals { cpu, busy_ns: end_ns, ..CpuTotals::default() }).collect();
    let active = vec![Interval { start_ns: 0, end_ns }];
    Ok(out.flush(Totals { active, cpus, unwound_in_kernel: samples, ..Totals::default() })?)
}

fn main() -> Result<()> {
    let [_, path, samples, stacks, threads @ ..] = &Vec::from_iter(std::env::args())[..] else {
        bail!("usage: generate_recording FILE SAMPLES STACKS");
    };
    let metric = Metric { event: "cpu-clock".into(), unit: "ns".into(), frequency: RATE, ..Metric::default() };
    let header = Header {
        host: "generated".into(),
        arch: "x86_64".into(),
        target: "the whole system".into(),
        metric: Some(metric),
        ..Header::default()
    };
    let header = if stacks == "timeline" { timeline::header(header) } else { header };
    let mut out = Writer::new(BufWriter::new(File::create(path)?), &header)?;
    let (mut random, mut names) = (Random(0x5eed), Names { strings: vec![String::new()], ..Names::default() });
    if header.timeline {
        timeline::write(&mut out, &mut names, (samples.parse()?, threads.concat().parse()?), &mut random)?;
        return Ok(out.finish(names).map(drop)?);
    }

    let stacks_each = stacks.parse::<usize>()?.div_ceil(PROGRAMS as usize).max(1);
    let programs = (1..=PROGRAMS as u32).map(|number| {
        let (pid, command) = (1000 * number, format!("service{number}"));
        let frames = name_frames(&mut out, &mut names, &command);
        let process = out.process(Process { pid, command: command.clone(), ..Process::default() });
        let threads = (pid..pid + THREADS_EACH as u32)
            .map(|tid| out.thread(Thread { process: process.0, tid, comm: command.clone(), ..Thread::default() }))
            .collect();
        Program { threads, stacks: grow_stacks(&mut out, &frames, stacks_each, &mut random) }
    });
    let programs = Vec::from_iter(programs);
    write_samples(&mut out, &programs, samples.parse()?, &mut random)?;
    out.finish(names)?;
    Ok(())
}
