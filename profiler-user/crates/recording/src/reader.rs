//! Opens a recording: checks it, loads its definitions, and streams its events.
//!
//! Every ID that it hands out has been checked against its table, so analysis may index freely.

use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::sync::Mutex;

use anyhow::{Context, Result, bail, ensure};
use prost::Message;

use super::batches::{Decoder, Sizes, check};
use super::chunk::{self, Prefix};
use super::flushes::{EventChunk, Flushes};
use super::footprint::{Allowance, TooLarge};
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
    /// What was left out because the file is damaged, in words. A file that was only cut short is not damaged.
    pub damage: Option<String>,
}

pub struct Reader<R> {
    input: R,
    header: Header,
    /// Where the next chunk starts; once the definitions are loaded, where the last whole one ends.
    position: u64,
    events: Vec<EventChunk>,
    sizes: Sizes,
    allowance: Allowance,
    wants_timeline: bool,
}

/// Whether it starts as a recording does, whatever its version or its state.
pub fn is_recording(mut input: impl Read) -> bool {
    let mut magic = [0; chunk::MAGIC.len()];
    input.read_exact(&mut magic).is_ok() && &magic == chunk::MAGIC
}

impl<R: Read + Seek> Reader<R> {
    /// Reads the header alone. Errors read well after the file's name.
    pub fn new(mut input: R) -> Result<Self> {
        let length = input.seek(SeekFrom::End(0))?;
        ensure!(length > 0, "it is empty; make a recording with `spent record`");
        input.rewind()?;
        ensure!(is_recording(&mut input), "it is not a recording of spent's; make one with `spent record`");
        let mut version = [0; 4];
        const NO_HEADER: &str = "its header is cut short or damaged; record again";
        input.read_exact(&mut version).context(NO_HEADER)?;
        let version = u32::from_le_bytes(version);
        ensure!(
            version <= VERSION,
            "it has format version {version}, and this spent reads up to {VERSION}; open it with a newer spent"
        );
        let prefix = Prefix::read(&mut input).context(NO_HEADER)?;
        let stored = prefix.read_stored(&mut input).context(NO_HEADER)?;
        let (plain, mut allowance) = (prefix.unpack(&stored).context(NO_HEADER)?, Allowance::for_file(length));
        let header = allowance.take_header(&plain).and_then(|()| Ok(Header::decode(&*plain)?)).context(NO_HEADER)?;
        if let Some(feature) = header.features.first() {
            bail!("it needs the feature {feature:?}; open it with a newer spent");
        }
        let position = input.stream_position()?;
        Ok(Self {
            input,
            header,
            position,
            events: Vec::new(),
            sizes: Sizes::default(),
            allowance,
            wants_timeline: false,
        })
    }

    pub fn header(&self) -> &Header {
        &self.header
    }

    /// Loads the definitions of all that is whole. Call it once, before [`Reader::events`].
    ///
    /// Damaged events cost their flush. Damaged tables cost all that follows, since IDs are positions.
    pub fn definitions(&mut self) -> Result<Definitions> {
        let (mut definitions, mut flushes) = (Definitions::default(), Flushes::default());
        while let Some((prefix, stored)) = self.read_chunk()? {
            let (start, stored_at) = (self.position, self.position + size_of::<Prefix>() as u64);
            let is_loaded = match prefix.kind {
                _ if !prefix.is_intact(&stored) => false,
                chunk::TABLES => (self.decode_tables(&prefix, &stored)?)
                    .is_some_and(|tables| definitions.extend(tables, &mut flushes).is_ok()),
                chunk::EVENTS => {
                    self.allowance.check_events(prefix.plain_bytes)?;
                    flushes.add_events(Some((prefix, stored_at)));
                    true
                }
                _ => true,
            };
            if !is_loaded {
                if self.ends_in_zeros()? {
                    break;
                }
                // The damage may be in the kind itself, so a second sign has to agree: only events have times.
                let holds_events = prefix.kind == chunk::EVENTS && (flushes.awaits_events() || prefix.end != 0);
                if !holds_events || !prefix.has_right_length(&stored) {
                    definitions.damage = Some(format!("it is damaged at byte {start}, and is read only up to there"));
                    self.salvage_names(&mut definitions)?;
                    break;
                }
                definitions.damage = Some(format!("it is damaged at byte {start}, and the time there is left out"));
                flushes.add_events(None);
            }
            self.position = stored_at + stored.len() as u64;
        }
        (definitions.totals, self.events) = flushes.finish();
        self.sizes = definitions.sizes();
        Ok(definitions)
    }

    /// `None` at the end of the file, also if that is inside the chunk.
    fn read_chunk(&mut self) -> io::Result<Option<(Prefix, Vec<u8>)>> {
        match Prefix::read(&mut self.input).and_then(|prefix| Ok((prefix, prefix.read_stored(&mut self.input)?))) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(None),
            chunk => chunk.map(Some),
        }
    }

    /// `None` if they are malformed.
    fn decode_tables(&mut self, prefix: &Prefix, stored: &[u8]) -> Result<Option<Tables>> {
        let Ok(plain) = prefix.decompress(stored) else { return Ok(None) };
        match self.allowance.take_tables(&plain) {
            Ok(()) => Ok(Tables::decode(&*plain).ok()),
            Err(error) if error.is::<TooLarge>() => Err(error),
            Err(_) => Ok(None),
        }
    }

    /// Whether the chunk that was just read ends in zeros that last to the end of the file.
    /// A crash leaves those where the file grew before its data came.
    fn ends_in_zeros(&mut self) -> io::Result<bool> {
        let next = self.input.seek(SeekFrom::Current(-1))? + 1;
        let other_byte = io::BufReader::new(&mut self.input).bytes().find(|byte| !matches!(byte, Ok(0))).transpose()?;
        self.input.seek(SeekFrom::Start(next))?;
        Ok(other_byte.is_none())
    }

    /// Names come last, and still hold for the frames before the damage.
    fn salvage_names(&mut self, definitions: &mut Definitions) -> Result<()> {
        while let Some((prefix, stored)) = self.read_chunk()?.filter(|(prefix, stored)| prefix.is_intact(stored)) {
            if prefix.kind == chunk::TABLES
                && let Some(mut names) = self.decode_tables(&prefix, &stored)?.and_then(|tables| tables.names)
            {
                names.frames.retain(|name| (name.frame as usize) < definitions.frames.len());
                names.modules.clear();
                if !names.frames.is_empty() && definitions.add_names(names).is_err() {
                    break;
                }
            }
        }
        Ok(())
    }

    pub fn want_timeline(&mut self) {
        self.wants_timeline = true;
    }

    /// Streams the chunks that touch `times`. Their events may lie outside it.
    pub fn events(&mut self, times: Range<Nanos>, visit: impl FnMut(&Batch)) -> Result<()>
    where
        R: Send,
    {
        self.prepared_events(times, |(), _| {}, visit).map(drop)
    }

    /// The same, but the thread that decodes a batch first gives it to `prepare`, in no order and with a state of that
    /// thread's own. Returns those states.
    pub fn prepared_events<S: Default + Send>(
        &mut self,
        times: Range<Nanos>,
        prepare: impl Fn(&mut S, &mut Batch) + Sync,
        visit: impl FnMut(&Batch),
    ) -> Result<Vec<S>>
    where
        R: Send,
    {
        let touches = |(prefix, _): &EventChunk| prefix.end >= times.start && prefix.start < times.end;
        let decoder = Decoder {
            input: Mutex::new(&mut self.input),
            last_at: self.events.last().map(|&(_, stored_at)| stored_at),
            sizes: self.sizes,
            wants_timeline: self.wants_timeline,
        };
        decoder.stream(&Vec::from_iter(self.events.iter().copied().filter(touches)), prepare, visit)
    }

    /// The bytes of the whole chunks, to which [`write_names`] can append.
    pub fn into_whole_chunks(mut self) -> Result<impl Read> {
        self.input.rewind()?;
        Ok(self.input.take(self.position))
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

    fn add_names(&mut self, names: Names) -> Result<()> {
        check("frame", names.frames.iter().map(|name| name.frame), self.frames.len())?;
        check("module", names.modules.iter().map(|note| note.module), self.modules.len())?;
        let locations = names.frames.iter().flat_map(|name| &name.locations);
        check("string", locations.flat_map(|at| [at.function, at.file, at.start_file]), names.strings.len())?;
        self.names.push(names);
        Ok(())
    }

    /// Adds each table only once it is checked, so that what was added before an error is sound.
    fn extend(&mut self, tables: Tables, flushes: &mut Flushes) -> Result<()> {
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
            self.add_names(names)?;
        }
        if let Some(totals) = tables.totals {
            check("thread", totals.threads.iter().map(|row| row.thread), self.threads.len())?;
            check("thread", totals.syscalls.iter().map(|row| row.thread), self.threads.len())?;
            let functions = totals.counts.iter().chain(&totals.counts_so_far);
            let blocks = functions.clone().flat_map(|function| &function.blocks).map(|block| block.frame);
            check("frame", functions.map(|function| function.frame).chain(blocks), self.frames.len())?;
            ensure!(totals.active.iter().all(|span| span.start_ns <= span.end_ns), "its time runs backwards");
            flushes.add_totals(totals);
        }
        Ok(())
    }
}
