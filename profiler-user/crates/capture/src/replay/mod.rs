//! Runs the core and the real workers on a captured stream, with no kernel and no root.
//!
//! stream/workload.c is the program that was captured. A test changes the stream to get the case that it is about.

mod stream;
mod tests;

use std::collections::{BTreeMap, VecDeque};
use std::io::{Cursor, Seek};
use std::sync::Arc;

use spent_ebpf::tables::{PageKey, Row};
use spent_recording::{
    Definitions, FrameId, Header, LossKind, ModuleKind, MonotonicTime, Pid, Reader, Sample, StackId, Truncation,
};
use spent_symbols::{DebugSearch, Symbolizer};

use self::stream::Stream;
use crate::core::{self, Checkpoint, Core, Effect, Event};
use crate::process::Argv;
use crate::request::Request;
use crate::stack::{KernelFrame, bare_module};
use crate::workers::{self, KernelMaps, Workers};
use crate::{Target, UnnamedWindow};

const MAX_KERNEL_FRAMES: usize = 4;
/// How often every thread has gone on to a CPU.
const ARRIVALS: u64 = 7;

struct EmptyMaps;

impl KernelMaps for EmptyMaps {
    fn has_page(&self, _: PageKey) -> bool {
        false
    }

    fn add_page(&self, _: PageKey, _: &[Row]) {}

    fn arrivals(&self, _: u64) -> Option<u64> {
        Some(ARRIVALS)
    }

    fn load_walker(&self, _: spent_recording::Runtime) -> anyhow::Result<()> {
        Ok(())
    }
}

struct Replay {
    core: Core,
    workers: Workers,
    /// Requests about this process get no answer until [`Replay::release`].
    stalled: Option<Pid>,
    held: Vec<Request>,
    /// The keys under which the kernel would have mappings now.
    published: Vec<u64>,
    ever_published: bool,
    has_flushed: bool,
    written: Vec<u8>,
    stream: Stream,
}

impl Replay {
    fn new(stream: Stream) -> Self {
        Self::with_max_frames(stream, 64)
    }

    fn with_max_frames(stream: Stream, max_frames: usize) -> Self {
        let core = Core::new(core::Options {
            target: Target { follows_command: true, ..Target::default() },
            own_root: stream.root(),
            drops_kernel_frames: false,
            hides_kernel_names: false,
            max_kernel_frames: MAX_KERNEL_FRAMES,
            look_period: None,
        });
        let search = DebugSearch::default();
        let options = workers::Options { own_root: stream.root(), argv: Argv::All, max_frames, runtimes: true, search };
        let mut replay = Self {
            core,
            workers: Workers::new(options, Arc::new(EmptyMaps)),
            stalled: None,
            held: Vec::new(),
            published: Vec::new(),
            ever_published: false,
            has_flushed: false,
            written: Vec::new(),
            stream,
        };
        let origin = replay.stream.start();
        replay.send(Event::NewWindow { header: Box::new(Header::default()), origin });
        replay.send(Event::SetActive { is_active: true, time: origin });
        replay.send(Event::Expect(replay.stream.parent));
        replay
    }

    fn send(&mut self, event: Event) {
        let mut events = VecDeque::from([event]);
        while let Some(event) = events.pop_front() {
            for effect in self.core.handle(event) {
                events.extend(self.carry_out(effect));
            }
        }
    }

    fn carry_out(&mut self, effect: Effect) -> Option<Event> {
        match effect {
            Effect::Request(request) => match &request {
                Request::Process(process, _) if Some(process.pid()) == self.stalled => self.held.push(request),
                _ => return self.workers.serve(request).map(Event::Reply),
            },
            Effect::NameKernelAddresses(addresses) => {
                let module = Arc::new(bare_module(ModuleKind::Kernel, "[kernel]"));
                let frame =
                    || KernelFrame { module: module.clone(), function: "kernel".into(), offset: 0, is_built_in: true };
                return Some(Event::KernelNames(addresses.into_iter().map(|address| (address, frame())).collect()));
            }
            Effect::SetMappings { key, .. } => {
                self.published.push(key);
                self.ever_published = true;
            }
            Effect::RemoveMappings { key } => self.published.retain(|&published| published != key),
            Effect::Write(bytes) => self.written.extend(bytes),
            Effect::Flushed => self.has_flushed = true,
            Effect::SetInterpreter(..) | Effect::SetCodeEpoch(_) => {}
            Effect::SetClock(_) | Effect::Settled | Effect::WindowClosed(_) => {}
        }
        None
    }

    /// Sends the whole stream, in the order that it has.
    fn play(&mut self) {
        for item in self.stream.items.clone() {
            self.send(item.into_event());
        }
        self.send(Event::CaughtUp(self.stream.end()));
    }

    fn release(&mut self) {
        self.stalled = None;
        for request in std::mem::take(&mut self.held) {
            self.workers.serve(request).into_iter().for_each(|reply| self.send(Event::Reply(reply)));
        }
    }

    fn checkpoint(&mut self, time: MonotonicTime) {
        self.send(Event::Checkpoint(Box::new(Checkpoint { time, ..Checkpoint::default() })));
    }

    fn finish(mut self) -> Recording {
        self.send(Event::Resume);
        self.has_flushed = false;
        self.checkpoint(self.stream.end());
        assert!(self.has_flushed, "a record still waits for a worker");
        let mut end = tempfile::tempfile().unwrap();
        let window = UnnamedWindow::new(self.core.finish().unwrap(), Box::new(end.try_clone().unwrap()));
        window.finish(&mut Symbolizer::new(DebugSearch::default())).unwrap();
        end.rewind().unwrap();
        std::io::copy(&mut end, &mut self.written).unwrap();
        Recording::read(self.written)
    }
}

fn replay(stream: Stream) -> Recording {
    let mut replay = Replay::new(stream);
    replay.play();
    replay.finish()
}

struct Recording {
    bytes: Vec<u8>,
    definitions: Definitions,
    samples: Vec<Sample>,
}

impl Recording {
    fn read(bytes: Vec<u8>) -> Self {
        let mut reader = Reader::new(Cursor::new(&bytes)).unwrap();
        let (definitions, mut samples) = (reader.definitions().unwrap(), Vec::new());
        reader.events(0..u64::MAX, |batch| samples.extend(&batch.samples)).unwrap();
        Self { bytes, definitions, samples }
    }

    fn function(&self, frame: FrameId) -> &str {
        let names = &self.definitions.names[0];
        let name = names.frames.iter().find(|name| name.frame == frame.0).and_then(|name| name.locations.first());
        let symbol = &self.definitions.frames[frame.index()].symbol;
        match name {
            Some(location) => &names.strings[location.function as usize],
            None if symbol.is_empty() => "?",
            None => symbol,
        }
    }

    /// The functions, outermost first, and why more are missing.
    fn stack(&self, mut stack: StackId) -> (Vec<&str>, Option<Truncation>) {
        let mut functions = Vec::new();
        while let Some(node) = stack.node() {
            let (callers, frame) = self.definitions.stacks[node];
            functions.insert(0, self.function(frame));
            stack = callers;
        }
        (functions, stack.truncation())
    }

    /// How many samples each stack has, spelled as `command: [cause] outer inner`.
    fn stacks(&self) -> BTreeMap<String, usize> {
        let mut counts = BTreeMap::new();
        for sample in &self.samples {
            let thread = &self.definitions.threads[sample.thread.index()];
            let command = &self.definitions.processes[thread.process as usize].command;
            let (functions, cause) = self.stack(sample.stack);
            let words =
                cause.map(|cause| format!("[{cause:?}]")).into_iter().chain(functions.into_iter().map(Into::into));
            *counts.entry(format!("{command}: {}", Vec::from_iter(words).join(" "))).or_default() += 1;
        }
        counts
    }

    fn lost(&self, kind: LossKind) -> u64 {
        let losses = self.definitions.totals.iter().flat_map(|totals| &totals.losses);
        losses.filter(|loss| loss.kind() == kind).map(|loss| loss.count).sum()
    }
}
