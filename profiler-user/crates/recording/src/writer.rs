//! Interns definitions, buffers events, and appends both as chunks.

use std::hash::Hash;
use std::io::{self, Write};

use indexmap::IndexSet;
use prost::Message;
use rustc_hash::FxBuildHasher;

use super::columns::{Columns, Events};
use super::*;

/// Rows or definitions in one chunk, which keeps it far below the size limit.
const CHUNK_ROWS: usize = 1 << 16;

const CHUNK_TEXT_BYTES: usize = 8 << 20;

struct Table<T> {
    entries: IndexSet<T, FxBuildHasher>,
    written: usize,
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self { entries: IndexSet::default(), written: 0 }
    }
}

impl<T: Hash + Eq + Clone> Table<T> {
    fn intern(&mut self, entry: T) -> u32 {
        self.entries.insert_full(entry).0 as u32
    }

    fn unwritten(&self) -> usize {
        self.entries.len() - self.written
    }

    fn take_unwritten(&mut self) -> Vec<T> {
        let first = std::mem::replace(&mut self.written, self.entries.len());
        self.entries[first..].iter().cloned().collect()
    }
}

/// A [`Frame`] that is quick to compare, since every frame of every sample is looked up.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct FrameKey {
    module: ModuleId,
    offset: u64,
    symbol: Option<u32>,
}

pub struct Writer<W> {
    out: W,
    modules: Table<Module>,
    frames: Table<FrameKey>,
    symbols: IndexSet<Box<str>, FxBuildHasher>,
    stacks: Table<(StackId, FrameId)>,
    processes: Table<Process>,
    threads: Table<Thread>,
    causes: Table<Cause>,
    exits: Vec<Exit>,
    /// At least the bytes of text in the definitions that are not yet written.
    text_bytes: usize,
    samples: Vec<Sample>,
    waits: Vec<Wait>,
    open_waits: Vec<Wait>,
    gaps: Vec<Gap>,
    parked: Vec<Wait>,
}

impl<W: Write> Writer<W> {
    pub fn new(mut out: W, header: &Header) -> io::Result<Self> {
        out.write_all(chunk::MAGIC)?;
        out.write_all(&VERSION.to_le_bytes())?;
        chunk::write(&mut out, chunk::HEADER, (0, 0), header)?;
        Ok(Self {
            out,
            modules: Table::default(),
            frames: Table::default(),
            symbols: IndexSet::default(),
            stacks: Table::default(),
            processes: Table::default(),
            threads: Table::default(),
            causes: Table::default(),
            exits: Vec::new(),
            text_bytes: 0,
            samples: Vec::new(),
            waits: Vec::new(),
            open_waits: Vec::new(),
            gaps: Vec::new(),
            parked: Vec::new(),
        })
    }

    pub fn get_mut(&mut self) -> &mut W {
        &mut self.out
    }

    pub fn module(&mut self, module: Module) -> ModuleId {
        ModuleId(self.modules.intern(module))
    }

    pub fn frame(&mut self, module: ModuleId, offset: u64, symbol: &str) -> FrameId {
        self.text_bytes += symbol.len();
        let symbol = (!symbol.is_empty()).then(|| {
            self.symbols.get_index_of(symbol).unwrap_or_else(|| self.symbols.insert_full(symbol.into()).0) as u32
        });
        FrameId(self.frames.intern(FrameKey { module, offset, symbol }))
    }

    fn spell_out(&self, &FrameKey { module, offset, symbol }: &FrameKey) -> Frame {
        let symbol = symbol.map_or("", |index| &self.symbols[index as usize]);
        Frame { module: module.0, offset, symbol: symbol.to_owned() }
    }

    /// The stack made of `callers` and then `frame`.
    pub fn stack(&mut self, callers: StackId, frame: FrameId) -> StackId {
        StackId(self.stacks.intern((callers, frame)) + StackId::ROOTS)
    }

    pub fn process(&mut self, process: Process) -> ProcessId {
        self.text_bytes += process.encoded_len();
        ProcessId(self.processes.intern(process))
    }

    pub fn thread(&mut self, thread: Thread) -> ThreadId {
        self.text_bytes += thread.encoded_len();
        ThreadId(self.threads.intern(thread))
    }

    pub fn cause(&mut self, cause: Cause) -> CauseId {
        self.text_bytes += cause.object.len();
        CauseId(self.causes.intern(cause))
    }

    pub fn exit(&mut self, process: ProcessId, time_ns: Nanos) {
        self.exits.push(Exit { process: process.0, time_ns });
    }

    pub fn sample(&mut self, sample: Sample) -> io::Result<()> {
        self.samples.push(sample);
        self.write_events_if_full()
    }

    pub fn wait(&mut self, wait: Wait) -> io::Result<()> {
        self.waits.push(wait);
        self.write_events_if_full()
    }

    pub fn parked(&mut self, goroutines: Wait) -> io::Result<()> {
        self.parked.push(goroutines);
        self.write_events_if_full()
    }

    pub fn gap(&mut self, gap: Gap) -> io::Result<()> {
        self.gaps.push(gap);
        self.write_events_if_full()
    }

    /// Replaces the waits that are still going on.
    pub fn set_open_waits(&mut self, waits: Vec<Wait>) {
        self.open_waits = waits;
    }

    /// Writes all that is buffered, with the totals since the last flush.
    pub fn flush(&mut self, totals: Totals) -> io::Result<()> {
        self.write_events(Some(totals))?;
        self.out.flush()
    }

    /// Frees the stacks and all else that naming has no use for. Call [`Writer::flush`] first.
    pub fn close(mut self) -> io::Result<Unnamed<W>> {
        self.write_tables(None)?;
        self.stacks = Table::default();
        let frames = self.frames.entries.iter().map(|key| self.spell_out(key)).collect();
        Ok(Unnamed { out: self.out, modules: self.modules.entries.into_iter().collect(), frames })
    }

    /// For names that are known already.
    pub fn finish(self, names: Names) -> io::Result<W> {
        self.close()?.finish(names)
    }

    fn write_events_if_full(&mut self) -> io::Result<()> {
        if self.samples.len() + self.waits.len() + self.gaps.len() + self.parked.len() >= CHUNK_ROWS {
            // One of them may have ended among these rows, and would count twice after a crash.
            self.open_waits.clear();
            self.write_events(None)
        } else if self.stacks.unwritten() + self.frames.unwritten() >= CHUNK_ROWS || self.text_bytes >= CHUNK_TEXT_BYTES
        {
            self.write_tables(None)
        } else {
            Ok(())
        }
    }

    fn write_tables(&mut self, totals: Option<Totals>) -> io::Result<()> {
        self.text_bytes = 0;
        let first_stack = self.stacks.written as u32 + StackId::ROOTS;
        let (stack_parents, stack_frames) = (first_stack..)
            .zip(self.stacks.take_unwritten())
            .map(|(id, (parent, frame))| (id - parent.0, frame.0))
            .unzip();
        let tables = Tables {
            modules: self.modules.take_unwritten(),
            frames: self.frames.take_unwritten().iter().map(|key| self.spell_out(key)).collect(),
            stack_parents,
            stack_frames,
            processes: self.processes.take_unwritten(),
            threads: self.threads.take_unwritten(),
            causes: self.causes.take_unwritten(),
            exits: std::mem::take(&mut self.exits),
            names: None,
            totals,
        };
        if tables == Tables::default() {
            return Ok(());
        }
        chunk::write(&mut self.out, chunk::TABLES, (0, 0), &tables)
    }

    fn write_events(&mut self, totals: Option<Totals>) -> io::Result<()> {
        self.write_tables(totals)?;
        let waits = self.waits.iter().chain(&self.open_waits).chain(&self.parked).map(|wait| (wait.start, wait.end));
        let spans = self.samples.iter().map(|sample| (sample.time, sample.time)).chain(waits);
        let spans = spans.chain(self.gaps.iter().map(|gap| (gap.start, gap.end)));
        let range = spans.reduce(|all, span| (all.0.min(span.0), all.1.max(span.1)));
        let events = Events {
            samples: Some(Columns::of_samples(&self.samples)),
            waits: Some(Columns::of_waits(&self.waits)),
            open_waits: Some(Columns::of_waits(&self.open_waits)),
            gaps: timeline::encode(&mut self.gaps),
            parked: (!self.parked.is_empty()).then(|| Columns::of_waits(&self.parked)),
        };
        self.parked.clear();
        self.gaps.clear();
        self.samples.clear();
        self.waits.clear();
        chunk::write(&mut self.out, chunk::EVENTS, range.unwrap_or_default(), &events)
    }
}

/// A recording that lacks only the names of its frames. Its tables are in the order of their IDs.
pub struct Unnamed<W> {
    out: W,
    pub modules: Vec<Module>,
    pub frames: Vec<Frame>,
}

impl<W: Write> Unnamed<W> {
    pub fn finish(mut self, names: Names) -> io::Result<W> {
        write_names(&mut self.out, names)?;
        let totals = Some(Totals { finished: true, ..Totals::default() });
        chunk::write(&mut self.out, chunk::TABLES, (0, 0), &Tables { totals, ..Tables::default() })?;
        self.out.flush()?;
        Ok(self.out)
    }
}

/// Appends names to a recording, in as many chunks as they need.
pub fn write_names(out: &mut impl Write, names: Names) -> io::Result<()> {
    // Template names run to kilobytes, so these chunks hold fewer entries than the others.
    const FRAMES: usize = 1 << 13;
    let mut write =
        |names: Names| chunk::write(out, chunk::TABLES, (0, 0), &Tables { names: Some(names), ..Tables::default() });
    for frames in names.frames.chunks(FRAMES) {
        let mut used = IndexSet::<u32, FxBuildHasher>::from_iter([0]);
        let mut frames = frames.to_vec();
        for location in frames.iter_mut().flat_map(|frame| &mut frame.locations) {
            location.function = used.insert_full(location.function).0 as u32;
            location.file = used.insert_full(location.file).0 as u32;
            location.start_file = used.insert_full(location.start_file).0 as u32;
        }
        let strings = used.iter().map(|&index| names.strings.get(index as usize).cloned().unwrap_or_default());
        write(Names { strings: strings.collect(), frames, modules: Vec::new() })?;
    }
    write(Names { modules: names.modules, ..Names::default() })
}
