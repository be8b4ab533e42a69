//! Small recordings for tests, written from folded stacks.

use spent_recording::*;

use super::{Recordings, Source};

pub const MS: Nanos = 1_000_000;

pub struct Fixture {
    writer: Writer<Vec<u8>>,
    names: Names,
    /// Written when the recording ends.
    pub totals: Totals,
    /// Where the next event happens.
    pub thread: ThreadId,
    pub program: &'static str,
    pub cpu: u32,
    pub now: Nanos,
}

pub fn header() -> Header {
    let metric = Metric { event: "cpu-clock".into(), unit: "ns".into(), frequency: 1000, ..Metric::default() };
    Header {
        host: "one".into(),
        arch: "x86_64".into(),
        command: vec!["app".into()],
        wall_clock_ns: 1_700_000_000_000_000_000,
        metric: Some(metric),
        off_cpu: true,
        wait_interval_ns: MS,
        ..Header::default()
    }
}

pub fn blocked(reason: Reason, syscall: &str, object: &str) -> Cause {
    Cause {
        state: State::Blocked.into(),
        reason: reason.into(),
        syscall: syscall.into(),
        object: object.into(),
        ..Cause::default()
    }
}

impl Fixture {
    pub fn new(header: &Header) -> Self {
        let writer = Writer::new(Vec::new(), header).unwrap();
        let names = Names { strings: vec![String::new()], ..Names::default() };
        let mut fixture =
            Self { writer, names, totals: Totals::default(), thread: ThreadId(0), program: "/bin/app", cpu: 0, now: 0 };
        fixture.switch_to("app", 10, 10, "app");
        fixture
    }

    /// As in an older recording, the thread has no birth.
    pub fn switch_to(&mut self, command: &str, pid: u32, tid: u32, comm: &str) -> ThreadId {
        self.switch_to_born(command, pid, tid, comm, 0)
    }

    pub fn switch_to_born(&mut self, command: &str, pid: u32, tid: u32, comm: &str, birth: u64) -> ThreadId {
        let process = self.writer.process(Process { pid, command: command.into(), ..Process::default() });
        self.thread =
            self.writer.thread(Thread { process: process.0, tid, comm: comm.into(), birth, labels: Vec::new() });
        self.thread
    }

    /// Frames from the root: `k:name` is the kernel's, `0x14` has no name and is in the function at the multiple of 16 below it,
    /// `outer|inner` is an inlined call, `name@file` is declared in that file, and a first `!` makes the stack too deep.
    pub fn stack(&mut self, frames: &[&str]) -> StackId {
        let truncation = (frames.first() == Some(&"!")).then_some(Truncation::TooDeep);
        let frames = &frames[usize::from(truncation.is_some())..];
        frames.iter().fold(StackId::root(truncation), |callers, text| {
            let frame = self.frame(text);
            self.writer.stack(callers, frame)
        })
    }

    fn frame(&mut self, text: &str) -> FrameId {
        let module =
            |kind: ModuleKind, path: &str| Module { kind: kind.into(), path: path.into(), ..Module::default() };
        if let Some(symbol) = text.strip_prefix("k:") {
            let kernel = self.writer.module(module(ModuleKind::Kernel, "[kernel]"));
            return self.writer.frame(kernel, 0, symbol);
        }
        let path = if text.starts_with("pthread_") { "/lib/libc.so.6" } else { self.program };
        let runtime = if path.ends_with("/go") { Runtime::Go } else { Runtime::None };
        let file = self.writer.module(Module { runtime: runtime.into(), ..module(ModuleKind::File, path) });
        let unnamed = text.strip_prefix("0x").map(|hex| u64::from_str_radix(hex, 16).unwrap());
        let frame = self.writer.frame(file, unnamed.unwrap_or(crc32fast::hash(text.as_bytes()).into()), "");
        let mut locations = Vec::new();
        for (line, name) in (1..).zip(text.split('|').filter(|_| unnamed.is_none())) {
            let (function, (name, file)) =
                (self.names.strings.len() as u32, name.split_once('@').unwrap_or((name, "/src/app.c")));
            self.names.strings.extend([name.to_owned(), file.to_owned()]);
            locations.push(Location { function, file: function + 1, line, start_line: 1, start_file: function + 1 });
        }
        self.names.frames.push(FrameName { frame: frame.0, locations, offset_in_function: unnamed.map(|at| at % 16) });
        frame
    }

    /// One sample each millisecond.
    pub fn run(&mut self, frames: &[&str], milliseconds: u64) -> &mut Self {
        let (stack, in_kernel) = (self.stack(frames), frames.last().is_some_and(|leaf| leaf.starts_with("k:")));
        for _ in 0..milliseconds {
            self.writer
                .sample(Sample { time: self.now, cpu: self.cpu, thread: self.thread, stack, period: MS, in_kernel })
                .unwrap();
            self.now += MS;
        }
        self
    }

    pub fn wait(&mut self, frames: &[&str], cause: Cause, milliseconds: u64) -> &mut Self {
        let (stack, cause, weight) = (self.stack(frames), self.writer.cause(cause), milliseconds * MS);
        let (start, end) = (self.now, self.now + weight);
        self.writer
            .wait(Wait { start, end, weight, age: 0, cpu: self.cpu, thread: self.thread, stack, cause })
            .unwrap();
        self.now = end;
        self
    }

    /// One look at the goroutines, which finds so many at each stack.
    pub fn look(&mut self, stacks: &[(&[&str], u64)], milliseconds: u64) -> &mut Self {
        let (start, end) = (self.now, self.now + milliseconds * MS);
        let cause = self.writer.cause(Cause { state: State::Parked.into(), ..Cause::default() });
        for &(frames, count) in stacks {
            let (stack, weight) = (self.stack(frames), count * milliseconds * MS);
            self.writer
                .parked(Wait { start, end, weight, thread: self.thread, stack, cause, ..Wait::default() })
                .unwrap();
        }
        self.now = end;
        self
    }

    /// Times are in milliseconds.
    pub fn gap(&mut self, [start, woken, end]: [u64; 3], gap: Gap) -> &mut Self {
        self.writer.gap(Gap { start: start * MS, woken: woken * MS, end: end * MS, ..gap }).unwrap();
        self
    }

    pub fn bytes(mut self) -> Vec<u8> {
        self.totals.active.push(Interval { start_ns: 0, end_ns: self.now });
        self.writer.flush(self.totals).unwrap();
        self.writer.finish(self.names).unwrap()
    }

    pub fn source(self) -> Source {
        Source::memory("fixture", self.bytes()).unwrap()
    }

    pub fn recordings(self) -> Recordings {
        Recordings::new(vec![self.source()]).unwrap()
    }
}
