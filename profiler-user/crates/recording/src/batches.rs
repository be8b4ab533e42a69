//! Decodes the chunks of events on all cores, and hands them on in order.

use std::io::{Read, Seek, SeekFrom};
use std::sync::{Mutex, mpsc};
use std::{mem, thread};

use anyhow::{Context, Result, ensure};
use prost::Message;
use prost::bytes::Bytes;

use super::chunk::{self, Prefix};
use super::columns::Events;
use super::flushes::EventChunk;
use super::{Gap, Sample, Wait, timeline};

const MAX_THREADS: usize = 16;
/// Less is decoded sooner than another thread is worth starting.
const LEAST_BYTES_PER_THREAD: usize = 1 << 20;

/// The events of one chunk.
#[derive(Default)]
pub struct Batch {
    pub samples: Vec<Sample>,
    pub waits: Vec<Wait>,
    /// The rows of one look at a process's goroutines are next to each other.
    pub parked: Vec<Wait>,
    /// Empty unless [`crate::Reader::want_timeline`] was called.
    pub gaps: Vec<Gap>,
}

/// How many of each are defined.
#[derive(Clone, Copy, Default)]
pub struct Sizes {
    pub threads: usize,
    pub stacks: usize,
    pub causes: usize,
}

pub struct Decoder<'a, R> {
    pub input: Mutex<&'a mut R>,
    /// Where the file's last chunk of events is stored.
    pub last_at: Option<u64>,
    pub sizes: Sizes,
    pub wants_timeline: bool,
}

/// Large chunks get few, so that many threads hold no more than one would of the largest that a file may have.
fn threads_for(chunks: &[EventChunk]) -> usize {
    let bytes = chunks.iter().map(|(prefix, _)| prefix.plain_bytes as usize);
    let (all, largest) = (bytes.clone().sum::<usize>(), bytes.max().unwrap_or(0));
    let wanted = (all / LEAST_BYTES_PER_THREAD).min(chunk::MAX_BYTES / (2 * largest).max(1)).min(MAX_THREADS);
    if wanted > 1 { thread::available_parallelism().map_or(1, usize::from).min(wanted) } else { 1 }
}

impl<R: Read + Seek + Send> Decoder<'_, R> {
    pub fn stream<S: Default + Send>(
        &self,
        chunks: &[EventChunk],
        prepare: impl Fn(&mut S, &mut Batch) + Sync,
        mut visit: impl FnMut(&Batch),
    ) -> Result<Vec<S>> {
        let threads = threads_for(chunks);
        let work = |first, sender: mpsc::SyncSender<Result<Batch>>| {
            let (mut state, mut batch) = (S::default(), Batch::default());
            for &chunk in chunks.iter().skip(first).step_by(threads) {
                let decoded = self.decode(chunk, &mut batch).map(|()| {
                    prepare(&mut state, &mut batch);
                    batch.take()
                });
                let has_failed = decoded.is_err();
                if sender.send(decoded).is_err() || has_failed {
                    break;
                }
            }
            state
        };
        thread::scope(|scope| {
            let start = |first| {
                let ((sender, receiver), work) = (mpsc::sync_channel(usize::from(threads > 1)), &work);
                (scope.spawn(move || work(first, sender)), receiver)
            };
            let (workers, receivers): (Vec<_>, Vec<_>) = (0..threads).map(start).unzip();
            for (&(_, stored_at), receiver) in chunks.iter().zip(receivers.iter().cycle()) {
                visit(&receiver.recv()?.with_context(|| damaged(stored_at - size_of::<Prefix>() as u64))?);
            }
            Ok(workers.into_iter().map(|worker| worker.join().expect("it has sent all its batches")).collect())
        })
    }

    fn decode(&self, (prefix, stored_at): EventChunk, batch: &mut Batch) -> Result<()> {
        let stored = {
            let mut input = self.input.lock().expect("a read does not panic");
            input.seek(SeekFrom::Start(stored_at))?;
            prefix.read_stored(&mut *input)?
        };
        let events = Events::decode(Bytes::from(prefix.unpack(&stored)?))?;
        batch.load(events, Some(stored_at) == self.last_at, self.sizes, self.wants_timeline)
    }
}

/// For a chunk of events whose checksum was right, so no accident did it.
fn damaged(position: u64) -> String {
    format!("the chunk at byte {position} is malformed (`head -c {position}` keeps the part that opens)")
}

pub fn check(what: &str, ids: impl IntoIterator<Item = u32>, defined: usize) -> Result<()> {
    ensure!(ids.into_iter().all(|id| (id as usize) < defined), "it refers to a {what} that was never defined");
    Ok(())
}

impl Batch {
    /// Leaves the room for samples here if they have been used up.
    fn take(&mut self) -> Self {
        let samples = if self.samples.is_empty() { mem::take(&mut self.samples) } else { Vec::new() };
        mem::replace(self, Self { samples, ..Self::default() })
    }

    /// It must be empty.
    fn load(&mut self, events: Events, is_last: bool, sizes: Sizes, wants_timeline: bool) -> Result<()> {
        if wants_timeline {
            timeline::decode(&events.gaps, &mut self.gaps)?;
        }
        if let Some(columns) = &events.samples {
            let highest = columns.read_samples(&mut self.samples)?;
            check("thread", highest.map(|(thread, _)| thread.0), sizes.threads)?;
            check("stack", highest.map(|(_, stack)| stack.0), sizes.stacks)?;
        }
        for columns in events.waits.iter().chain(events.open_waits.iter().filter(|_| is_last)) {
            columns.read_waits(&mut self.waits)?;
        }
        if let Some(columns) = &events.parked {
            columns.read_waits(&mut self.parked)?;
        }
        let waits = self.waits.iter().chain(&self.parked);
        check("thread", waits.clone().map(|row| row.thread.0), sizes.threads)?;
        check("stack", waits.clone().map(|row| row.stack.0), sizes.stacks)?;
        check("cause", waits.map(|row| row.cause.0), sizes.causes)
    }
}
