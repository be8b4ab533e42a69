//! Symbolizes the frames of a recording: each distinct address once, and several files at a time.

use std::num::NonZero;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::Instant;

use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;
use spent_recording::{self as recording, Definitions, Frame, FrameName, Module, ModuleKind, ModuleNote, Names};

use super::cache::Cache;
use super::remedy::{self, Problem};
use super::{DebugSearch, Location, ModuleResult, Symbolized, file, kernel, placement};
use crate::binary::{Binary, catch_panic};

/// Each thread holds one file's DWARF in memory.
const MAX_THREADS: usize = 4;

pub struct Symbolizer {
    search: DebugSearch,
    cache: Cache,
    max_threads: usize,
}

/// The frames of one module that are not in the cache.
struct Job<'a> {
    module: &'a Module,
    binary: Option<&'a Binary>,
    frames: Vec<&'a Frame>,
}

impl Job<'_> {
    fn run(&self, search: &DebugSearch) -> ModuleResult {
        let started = Instant::now();
        let search = &DebugSearch { ran_out_of_descriptors: Arc::default(), ..search.clone() };
        let symbolize = || match self.module.kind() {
            ModuleKind::Kernel => kernel::symbolize(self.module, &self.frames, search),
            _ => file::symbolize(
                self.module,
                self.binary,
                &Vec::from_iter(self.frames.iter().map(|frame| frame.offset)),
                search,
            ),
        };
        // One damaged file that trips a parser must not cost the whole recording its names.
        let mut outcome = catch_panic(symbolize).unwrap_or_else(|| ModuleResult {
            results: self.frames.iter().map(|frame| by_symbol(frame)).collect(),
            problem: Some(Problem::DwarfDamaged),
        });
        if outcome.problem.is_some() && search.ran_out_of_descriptors.load(Ordering::Relaxed) {
            outcome.problem = Some(Problem::OutOfDescriptors);
        }
        log::debug!("named {} addresses of {:?} in {:?}", self.frames.len(), self.module.path, started.elapsed());
        outcome
    }
}

fn run_all(jobs: &[Job], search: &DebugSearch, max_threads: usize) -> Vec<ModuleResult> {
    let next = AtomicUsize::new(0);
    let work = || {
        let indexes = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        Vec::from_iter(indexes.map_while(|index| Some((index, jobs.get(index)?.run(search)))))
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
fn by_symbol(frame: &Frame) -> Symbolized {
    match &*frame.symbol {
        "" => Symbolized::default(),
        symbol => Symbolized {
            locations: vec![Location { function: symbol.into(), ..Location::default() }],
            offset_in_function: Some(frame.offset),
        },
    }
}

fn has_file(module: &Module) -> bool {
    matches!(module.kind(), ModuleKind::File | ModuleKind::Vdso | ModuleKind::Kernel)
}

impl Symbolizer {
    pub fn new(search: DebugSearch) -> Self {
        Self { search, cache: Cache::default(), max_threads: MAX_THREADS }
    }

    /// For one window after another. It has the lowest peak of memory.
    pub fn for_windows(search: DebugSearch) -> Self {
        Self { max_threads: 1, ..Self::new(search) }
    }

    /// Symbolizes a finished recording, with the help of the names that it has.
    pub fn symbolize_again(&mut self, definitions: &Definitions) -> Names {
        self.symbolize(&placement::placed_modules(definitions, &self.search), &definitions.frames, &[])
    }

    /// `binaries` is indexed by module. Files that are not in it are sought by path and build ID.
    pub fn symbolize(&mut self, modules: &[Module], frames: &[Frame], binaries: &[Option<Arc<Binary>>]) -> Names {
        let mut by_module = vec![Vec::new(); modules.len()];
        for (id, frame) in (0u32..).zip(frames) {
            by_module.get_mut(frame.module as usize).into_iter().for_each(|own| own.push((id, frame)));
        }
        let jobs = modules.iter().zip(&by_module).enumerate().filter_map(|(index, (module, own))| {
            let known = (has_file(module) && !own.is_empty()).then(|| self.cache.of(module))?;
            let frames: Vec<_> =
                own.iter().map(|(_, frame)| *frame).filter(|frame| known.get(frame).is_none()).collect();
            let binary = binaries.get(index).and_then(Option::as_deref);
            (!frames.is_empty()).then_some(Job { module, binary, frames })
        });
        let jobs = jobs.collect();
        let to_retry = self.fill_cache(jobs);

        let mut strings = IndexSet::<Arc<str>, FxBuildHasher>::from_iter(["".into()]);
        let mut names = Names::default();
        for ((index, module), own) in (0..).zip(modules).zip(by_module).filter(|(_, own)| !own.is_empty()) {
            // A script's frames have their names and lines in themselves.
            if module.kind() == ModuleKind::Script {
                continue;
            }
            let known = has_file(module).then(|| &*self.cache.of(module));
            let remedy = match known {
                Some(known) => known.remedy.clone(),
                None if module.kind() == ModuleKind::Jit && own.iter().any(|(_, frame)| frame.symbol.is_empty()) => {
                    remedy::for_generated_code(modules)
                }
                None => String::new(),
            };
            names.modules.push(ModuleNote { module: index, remedy });
            for (id, frame) in own {
                let result = known.and_then(|known| known.get(frame)).cloned().unwrap_or_else(|| by_symbol(frame));
                let locations = result.locations.into_iter().map(|location| recording::Location {
                    function: strings.insert_full(location.function).0 as u32,
                    file: strings.insert_full(location.file).0 as u32,
                    line: location.line,
                    start_file: strings.insert_full(location.start_file).0 as u32,
                    start_line: location.start_line,
                });
                let offset_in_function = result.offset_in_function;
                names.frames.push(FrameName { frame: id, locations: locations.collect(), offset_in_function });
            }
        }
        to_retry.into_iter().for_each(|module| self.cache.forget(module));
        self.cache.trim();
        Names { strings: strings.iter().map(|text| text.to_string()).collect(), ..names }
    }

    /// Runs the jobs and caches their results. Returns the modules that may give better ones next time.
    fn fill_cache<'a>(&mut self, mut jobs: Vec<Job<'a>>) -> Vec<&'a Module> {
        jobs.sort_by_key(|job| std::cmp::Reverse(job.frames.len()));
        let outcomes = run_all(&jobs, &self.search, self.max_threads);
        let mut problems = Vec::new();
        for (job, ModuleResult { results, problem }) in jobs.iter().zip(outcomes) {
            let known = self.cache.of(job.module);
            job.frames.iter().zip(results).for_each(|(frame, result)| known.insert(frame, result));
            problems.extend(problem.filter(|_| known.remedy.is_empty()).map(|problem| (job.module, problem)));
        }
        let problems: Vec<_> = problems.iter().map(|(module, problem)| (*module, problem)).collect();
        let started = Instant::now();
        for ((module, _), remedy) in problems.iter().zip(remedy::for_problems(&problems, &self.search)) {
            self.cache.of(module).remedy = remedy;
        }
        log::debug!("found {} remedies in {:?}", problems.len(), started.elapsed());
        problems.into_iter().filter(|(_, problem)| problem.is_transient()).map(|(module, _)| module).collect()
    }
}
