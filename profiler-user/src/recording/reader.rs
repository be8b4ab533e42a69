//! Opens a recording: checks it, loads its definitions, and streams its events.
//!
//! Every ID that it hands out has been checked against its table, so analysis may index freely.

use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;
use std::sync::mpsc;

use anyhow::{Context, Result, bail, ensure};

use super::chunk::{self, Prefix};
use super::columns::Events;
use super::*;

/// Every table of a recording, indexed by the IDs.
#[derive(Default)]
pub struct Definitions {
    pub modules: Vec<Module>,
    pub frames: Vec<Frame>,
    /// Each node's callers and its frame, indexed by [`StackId::node`]. Callers come first.
    pub stacks: Vec<(StackId, FrameId)>,
    pub processes: Vec<Process>,
    pub threads: Vec<Thread>,
    pub causes: Vec<Cause>,
    pub exits: Vec<Exit>,
    pub names: Vec<Names>,
    pub totals: Vec<Totals>,
}

/// The events of one chunk.
#[derive(Default)]
pub struct Batch {
    pub samples: Vec<Sample>,
    pub waits: Vec<Wait>,
}

#[derive(Clone, Copy, Default)]
struct Sizes {
    threads: usize,
    stacks: usize,
    causes: usize,
}

pub struct Reader<R> {
    input: R,
    header: Header,
    length: u64,
    /// Where the next chunk starts; once the definitions are loaded, where the last whole one ends.
    position: u64,
    /// The chunks of events, each with where its stored bytes start.
    events: Vec<(Prefix, u64)>,
    sizes: Sizes,
}

impl<R: Read + Seek> Reader<R> {
    /// Reads the header alone. Errors read well after the file's name.
    pub fn new(mut input: R) -> Result<Self> {
        let length = input.seek(SeekFrom::End(0))?;
        ensure!(length > 0, "it is empty; make a recording with `spent record`");
        input.rewind()?;
        let (mut magic, mut version) = ([0; 8], [0; 4]);
        if input.read_exact(&mut magic).is_err() || &magic != chunk::MAGIC {
            bail!("it is not a recording of spent's; make one with `spent record`");
        }
        const NO_HEADER: &str = "its header is cut short or damaged; record again";
        input.read_exact(&mut version).context(NO_HEADER)?;
        let version = u32::from_le_bytes(version);
        ensure!(
            version <= VERSION,
            "it has format version {version}, and this spent reads up to {VERSION}; open it with a newer spent"
        );
        let prefix = Prefix::read(&mut input).context(NO_HEADER)?;
        let header: Header = prefix.read_message(&mut input).context(NO_HEADER)?;
        if let Some(feature) = header.features.first() {
            bail!("it needs the feature {feature:?}; open it with a newer spent");
        }
        let position = input.stream_position()?;
        Ok(Self { input, header, length, position, events: Vec::new(), sizes: Sizes::default() })
    }

    pub fn header(&self) -> &Header {
        &self.header
    }

    /// Loads the definitions, up to the last whole chunk. Call it once, before [`Reader::events`].
    pub fn definitions(&mut self) -> Result<Definitions> {
        let mut definitions = Definitions::default();
        while let Ok(prefix) = Prefix::read(&mut self.input) {
            let stored_at = self.position + size_of::<Prefix>() as u64;
            let next = stored_at + u64::from(prefix.stored_bytes);
            // A crash leaves a chunk cut short, or zeros where the file grew before its data came.
            if next > self.length || prefix.kind == 0 {
                break;
            }
            let loaded = match prefix.kind {
                chunk::TABLES => prefix.read_message(&mut self.input).and_then(|tables| definitions.extend(tables)),
                chunk::EVENTS if next < self.length => Ok(()),
                _ => prefix.read_stored(&mut self.input).map(drop),
            };
            if loaded.is_err() && next == self.length {
                break;
            }
            loaded.with_context(|| damaged(self.position))?;
            if prefix.kind == chunk::EVENTS {
                self.events.push((prefix, stored_at));
            }
            self.position = self.input.seek(SeekFrom::Start(next))?;
        }
        self.sizes = definitions.sizes();
        Ok(definitions)
    }

    /// Streams the chunks that touch `times`. Their events may lie outside it.
    pub fn events(&mut self, times: Range<Nanos>, mut visit: impl FnMut(&Batch)) -> Result<()>
    where
        R: Send,
    {
        let Self { input, events, sizes, .. } = self;
        let last = events.last().map(|&(_, stored_at)| stored_at);
        let touching = events.iter().filter(|(prefix, _)| prefix.end >= times.start && prefix.start < times.end);
        let mut decoded = touching.map(|&(prefix, stored_at)| {
            let found = input.seek(SeekFrom::Start(stored_at)).map_err(Into::into);
            (stored_at, found.and_then(|_| prefix.read_message(input)))
        });
        // Decoding a chunk takes about as long as adding one up, so the two overlap.
        std::thread::scope(|scope| {
            let (sender, receiver) = mpsc::sync_channel(0);
            scope.spawn(move || decoded.try_for_each(|chunk| sender.send(chunk).ok()));
            let mut batch = Batch::default();
            for (stored_at, events) in receiver {
                (events.and_then(|events| batch.load(events, Some(stored_at) == last, *sizes)))
                    .with_context(|| damaged(stored_at - size_of::<Prefix>() as u64))?;
                visit(&batch);
            }
            Ok(())
        })
    }

    /// The bytes of the whole chunks, to which [`write_names`] can append.
    pub fn into_whole_chunks(mut self) -> Result<impl Read> {
        self.input.rewind()?;
        Ok(self.input.take(self.position))
    }
}

fn damaged(position: u64) -> String {
    format!("the chunk at byte {position} is damaged (`head -c {position}` keeps the part that opens)")
}

fn check(what: &str, ids: impl IntoIterator<Item = u32>, defined: usize) -> Result<()> {
    ensure!(ids.into_iter().all(|id| (id as usize) < defined), "it refers to a {what} that was never defined");
    Ok(())
}

impl Batch {
    fn load(&mut self, events: Events, is_last: bool, sizes: Sizes) -> Result<()> {
        self.samples.clear();
        self.waits.clear();
        if let Some(columns) = &events.samples {
            self.samples.extend(columns.samples()?);
        }
        for columns in events.waits.iter().chain(events.open_waits.iter().filter(|_| is_last)) {
            self.waits.extend(columns.waits()?);
        }
        let (samples, waits) = (self.samples.iter(), self.waits.iter());
        check("thread", samples.clone().map(|row| row.thread.0), sizes.threads)?;
        check("stack", samples.map(|row| row.stack.0), sizes.stacks)?;
        check("thread", waits.clone().map(|row| row.thread.0), sizes.threads)?;
        check("stack", waits.clone().map(|row| row.stack.0), sizes.stacks)?;
        check("cause", waits.map(|row| row.cause.0), sizes.causes)
    }
}

impl Definitions {
    /// Whether the recording was ended properly, and so has its names.
    pub fn is_finished(&self) -> bool {
        self.totals.iter().any(|totals| totals.finished)
    }

    fn sizes(&self) -> Sizes {
        let stacks = self.stacks.len() + StackId::ROOTS as usize;
        Sizes { threads: self.threads.len(), stacks, causes: self.causes.len() }
    }

    /// Adds each table only once it is checked, so that what was added before an error is sound.
    fn extend(&mut self, tables: Tables) -> Result<()> {
        self.modules.extend(tables.modules);
        check("module", tables.frames.iter().map(|frame| frame.module), self.modules.len())?;
        self.frames.extend(tables.frames);

        check("frame", tables.stack_frames.iter().copied(), self.frames.len())?;
        for (back, frame) in tables.stack_parents.into_iter().zip(tables.stack_frames) {
            let id = self.sizes().stacks as u32;
            ensure!((1..=id).contains(&back), "it refers to a stack that was never defined");
            self.stacks.push((StackId(id - back), FrameId(frame)));
        }

        self.processes.extend(tables.processes);
        check("process", tables.threads.iter().map(|thread| thread.process), self.processes.len())?;
        self.threads.extend(tables.threads);
        check("process", tables.exits.iter().map(|exit| exit.process), self.processes.len())?;
        self.exits.extend(tables.exits);

        let wakers = tables.causes.iter().filter_map(|cause| cause.waker);
        check("thread", wakers.clone().filter_map(|waker| waker.thread), self.threads.len())?;
        check("stack", wakers.map(|waker| waker.stack), self.sizes().stacks)?;
        self.causes.extend(tables.causes);

        if let Some(names) = tables.names {
            check("frame", names.frames.iter().map(|name| name.frame), self.frames.len())?;
            check("module", names.modules.iter().map(|note| note.module), self.modules.len())?;
            let locations = names.frames.iter().flat_map(|name| &name.locations);
            check("string", locations.flat_map(|at| [at.function, at.file]), names.strings.len())?;
            self.names.push(names);
        }
        if let Some(totals) = tables.totals {
            check("thread", totals.threads.iter().map(|row| row.thread), self.threads.len())?;
            check("thread", totals.syscalls.iter().map(|row| row.thread), self.threads.len())?;
            let blocks = totals.counts.iter().flat_map(|function| &function.blocks).map(|block| block.frame);
            check("frame", totals.counts.iter().map(|function| function.frame).chain(blocks), self.frames.len())?;
            ensure!(totals.active.iter().all(|span| span.start_ns <= span.end_ns), "its time runs backwards");
            self.totals.push(totals);
        }
        Ok(())
    }
}
