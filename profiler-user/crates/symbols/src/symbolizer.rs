//! Names the frames of a recording: each distinct address once, and several files at a time.

use std::num::NonZero;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::Instant;

use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;
use spent_recording::{Definitions, Frame, FrameName, Location, Module, ModuleKind, ModuleNote, Names};

use super::memory::Memory;
use super::remedy::{self, Lack};
use super::{Answer, DebugSearch, Outcome, Place, file, kernel, placement};
use crate::binary::{Binary, catch_panic};

/// Each thread holds one file's DWARF in memory.
const MAX_THREADS: usize = 4;

pub struct Symbolizer {
    options: DebugSearch,
    memory: Memory,
    max_threads: usize,
}

/// The frames of one module that have no answer yet.
struct Job<'a> {
    module: &'a Module,
    binary: Option<&'a Binary>,
    frames: Vec<&'a Frame>,
}

impl Job<'_> {
    fn run(&self, options: &DebugSearch) -> Outcome {
        let started = Instant::now();
        let options = &DebugSearch { lacked_descriptors: Arc::default(), ..options.clone() };
        let name = || match self.module.kind() {
            ModuleKind::Kernel => kernel::name(self.module, &self.frames, options),
            _ => file::name(
                self.module,
                self.binary,
                &Vec::from_iter(self.frames.iter().map(|frame| frame.offset)),
                options,
            ),
        };
        // One damaged file that trips a parser must not cost the whole recording its names.
        let mut outcome = catch_panic(name).unwrap_or_else(|| Outcome {
            answers: self.frames.iter().map(|frame| by_symbol(frame)).collect(),
            lack: Some(Lack::ReadableDwarf),
        });
        if outcome.lack.is_some() && options.lacked_descriptors.load(Ordering::Relaxed) {
            outcome.lack = Some(Lack::Descriptors);
        }
        log::debug!("named {} addresses of {:?} in {:?}", self.frames.len(), self.module.path, started.elapsed());
        outcome
    }
}

fn run_all(jobs: &[Job], options: &DebugSearch, max_threads: usize) -> Vec<Outcome> {
    let next = AtomicUsize::new(0);
    let work = || {
        let indexes = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        Vec::from_iter(indexes.map_while(|index| Some((index, jobs.get(index)?.run(options)))))
    };
    let threads = thread::available_parallelism().map_or(1, NonZero::get).min(max_threads).min(jobs.len());
    let mut outcomes = thread::scope(|scope| {
        let others: Vec<_> =
            (1..threads).filter_map(|_| thread::Builder::new().spawn_scoped(scope, work).ok()).collect();
        let mut outcomes = work();
        outcomes.extend(others.into_iter().flat_map(|thread| thread.join().expect("a job catches its panics")));
        outcomes
    });
    outcomes.sort_by_key(|(index, _)| *index);
    outcomes.into_iter().map(|(_, outcome)| outcome).collect()
}

/// For a frame that got its name during capture.
fn by_symbol(frame: &Frame) -> Answer {
    match &*frame.symbol {
        "" => Answer::default(),
        symbol => Answer {
            places: vec![Place { function: symbol.into(), ..Place::default() }],
            offset_in_function: Some(frame.offset),
        },
    }
}

fn has_file(module: &Module) -> bool {
    matches!(module.kind(), ModuleKind::File | ModuleKind::Vdso | ModuleKind::Kernel)
}

impl Symbolizer {
    pub fn new(options: DebugSearch) -> Self {
        Self { options, memory: Memory::default(), max_threads: MAX_THREADS }
    }

    /// Slower, and with the lowest peak of memory.
    pub fn one_file_at_a_time(self) -> Self {
        Self { max_threads: 1, ..self }
    }

    /// Names a finished recording, with the help of what its first naming found.
    pub fn symbolize_again(&mut self, definitions: &Definitions) -> Names {
        self.symbolize(&placement::placed_modules(definitions, &self.options), &definitions.frames, &[])
    }

    /// `binaries` is indexed by module. The files that it lacks are sought by path and build ID.
    pub fn symbolize(&mut self, modules: &[Module], frames: &[Frame], binaries: &[Option<Arc<Binary>>]) -> Names {
        let mut by_module = vec![Vec::new(); modules.len()];
        for (id, frame) in (0u32..).zip(frames) {
            by_module.get_mut(frame.module as usize).into_iter().for_each(|own| own.push((id, frame)));
        }
        let jobs = modules.iter().zip(&by_module).enumerate().filter_map(|(index, (module, own))| {
            let known = (has_file(module) && !own.is_empty()).then(|| self.memory.of(module))?;
            let frames: Vec<_> =
                own.iter().map(|(_, frame)| *frame).filter(|frame| known.get(frame).is_none()).collect();
            let binary = binaries.get(index).and_then(Option::as_deref);
            (!frames.is_empty()).then_some(Job { module, binary, frames })
        });
        let jobs = jobs.collect();
        let not_found = self.learn(jobs);

        let mut strings = IndexSet::<Arc<str>, FxBuildHasher>::from_iter(["".into()]);
        let mut names = Names::default();
        for ((index, module), own) in (0..).zip(modules).zip(by_module).filter(|(_, own)| !own.is_empty()) {
            let known = has_file(module).then(|| &*self.memory.of(module));
            let remedy = match known {
                Some(known) => known.remedy.clone(),
                None if module.kind() == ModuleKind::Jit && own.iter().any(|(_, frame)| frame.symbol.is_empty()) => {
                    remedy::for_generated_code(modules)
                }
                None => String::new(),
            };
            names.modules.push(ModuleNote { module: index, remedy });
            for (id, frame) in own {
                let answer = known.and_then(|known| known.get(frame)).cloned().unwrap_or_else(|| by_symbol(frame));
                let locations = answer.places.into_iter().map(|place| Location {
                    function: strings.insert_full(place.function).0 as u32,
                    file: strings.insert_full(place.file).0 as u32,
                    line: place.line,
                    start_file: strings.insert_full(place.start_file).0 as u32,
                    start_line: place.start_line,
                });
                let offset_in_function = answer.offset_in_function;
                names.frames.push(FrameName { frame: id, locations: locations.collect(), offset_in_function });
            }
        }
        // The next call may bring a descriptor or symbols for these.
        not_found.into_iter().for_each(|module| self.memory.forget(module));
        self.memory.trim();
        Names { strings: strings.iter().map(|text| text.to_string()).collect(), ..names }
    }

    /// Runs the jobs and remembers their answers. Returns the modules that may give better ones next time.
    fn learn<'a>(&mut self, mut jobs: Vec<Job<'a>>) -> Vec<&'a Module> {
        jobs.sort_by_key(|job| std::cmp::Reverse(job.frames.len()));
        let outcomes = run_all(&jobs, &self.options, self.max_threads);
        let mut lacks = Vec::new();
        for (job, Outcome { answers, lack }) in jobs.iter().zip(outcomes) {
            let known = self.memory.of(job.module);
            job.frames.iter().zip(answers).for_each(|(frame, answer)| known.insert(frame, answer));
            lacks.extend(lack.filter(|_| known.remedy.is_empty()).map(|lack| (job.module, lack)));
        }
        let lacks: Vec<_> = lacks.iter().map(|(module, lack)| (*module, lack)).collect();
        let started = Instant::now();
        for ((module, _), remedy) in lacks.iter().zip(remedy::for_lacks(&lacks, &self.options)) {
            self.memory.of(module).remedy = remedy;
        }
        log::debug!("found {} remedies in {:?}", lacks.len(), started.elapsed());
        lacks
            .into_iter()
            .filter(|(_, lack)| {
                matches!(lack, Lack::File | Lack::Original | Lack::KernelSymbols)
                    || matches!(lack, Lack::Descriptors | Lack::SteadyDebugFile)
            })
            .map(|(module, _)| module)
            .collect()
    }
}
