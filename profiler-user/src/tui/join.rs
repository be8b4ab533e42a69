//! Writes consecutive windows of one capture as a single recording.

use std::io::{Cursor, Write};

use anyhow::{Context, Result};
use rustc_hash::{FxHashMap, FxHashSet};
use spent_recording::*;

/// Two readings of the wall clock differ by less than this from what the monotonic clock says.
const CLOCK_JITTER: Nanos = 1_000_000;

struct Joined<W> {
    writer: Writer<W>,
    names: Names,
    named: FxHashSet<u32>,
    /// By PID and generation.
    processes: FxHashMap<(u32, u32), ProcessId>,
    /// Of the time that is written so far.
    end: Nanos,
}

/// What a window's IDs are in the joined recording.
struct Ids {
    frames: Vec<FrameId>,
    modules: Vec<ModuleId>,
    stacks: Vec<StackId>,
    threads: Vec<ThreadId>,
    causes: Vec<CauseId>,
}

/// The oldest window is first.
pub fn join<'a>(windows: impl IntoIterator<Item = &'a [u8]>, out: impl Write) -> Result<()> {
    let readers = windows.into_iter().map(|bytes| Reader::new(Cursor::new(bytes))).collect::<Result<Vec<_>>>()?;
    let header = Header { series: 0, ..readers.first().context("nothing has been recorded yet")?.header().clone() };
    let names = Names { strings: vec![String::new()], ..Names::default() };
    let writer = Writer::new(out, &header)?;
    let mut joined = Joined { writer, names, named: FxHashSet::default(), processes: FxHashMap::default(), end: 0 };
    for reader in readers {
        let start = reader.header().wall_clock_ns.saturating_sub(header.wall_clock_ns);
        joined.add(reader, if start < joined.end + CLOCK_JITTER { joined.end } else { start })?;
    }
    joined.writer.finish(joined.names)?;
    Ok(())
}

impl<W: Write> Joined<W> {
    fn add(&mut self, mut reader: Reader<Cursor<&[u8]>>, start: Nanos) -> Result<()> {
        let definitions = reader.definitions()?;
        let ids = self.add_tables(&definitions, start);
        let (mut written, writer) = (Ok(()), &mut self.writer);
        reader.events(0..Nanos::MAX, |batch| {
            let mut write = || {
                for &sample in &batch.samples {
                    let (thread, stack) = (ids.threads[sample.thread.index()], ids.stacks[sample.stack.0 as usize]);
                    writer.sample(Sample { time: start + sample.time, thread, stack, ..sample })?;
                }
                batch.waits.iter().try_for_each(|&wait| {
                    let (thread, stack) = (ids.threads[wait.thread.index()], ids.stacks[wait.stack.0 as usize]);
                    let (start, end, cause) = (start + wait.start, start + wait.end, ids.causes[wait.cause.index()]);
                    writer.wait(Wait { start, end, thread, stack, cause, ..wait })
                })
            };
            if written.is_ok() {
                written = write();
            }
        })?;
        written?;

        for mut totals in definitions.totals.into_iter().filter(|totals| !totals.finished) {
            for span in &mut totals.active {
                *span = Interval { start_ns: start + span.start_ns, end_ns: start + span.end_ns };
                self.end = span.end_ns;
            }
            totals.threads.iter_mut().for_each(|row| row.thread = ids.threads[row.thread as usize].0);
            totals.syscalls.iter_mut().for_each(|row| row.thread = ids.threads[row.thread as usize].0);
            self.writer.flush(totals)?;
        }
        definitions.names.into_iter().for_each(|names| self.add_names(names, &ids));
        Ok(())
    }

    fn add_tables(&mut self, definitions: &Definitions, start: Nanos) -> Ids {
        let writer = &mut self.writer;
        let modules = Vec::from_iter(definitions.modules.iter().map(|module| writer.module(module.clone())));
        let frame = |frame: &Frame| writer.frame(modules[frame.module as usize], frame.offset, &frame.symbol);
        let frames = Vec::from_iter(definitions.frames.iter().map(frame));
        let mut stacks = Vec::from_iter((0..StackId::ROOTS).map(StackId));
        for &(callers, frame) in &definitions.stacks {
            stacks.push(writer.stack(stacks[callers.0 as usize], frames[frame.index()]));
        }

        // A process with no start in this window may have had it in an earlier one.
        let processes = Vec::from_iter(definitions.processes.iter().map(|process| {
            let (key, start_ns) = ((process.pid, process.generation), process.start_ns.map(|time| start + time));
            let known = self.processes.get(&key).copied().filter(|_| start_ns.is_none());
            let id = known.unwrap_or_else(|| writer.process(Process { start_ns, ..process.clone() }));
            self.processes.insert(key, id);
            id
        }));
        definitions.exits.iter().for_each(|exit| writer.exit(processes[exit.process as usize], start + exit.time_ns));
        let thread = |thread: &Thread| {
            writer.whole_thread(Thread { process: processes[thread.process as usize].0, ..thread.clone() })
        };
        let threads = Vec::from_iter(definitions.threads.iter().map(thread));

        let waker = |waker: Waker| Waker {
            thread: waker.thread.map(|thread| threads[thread as usize].0),
            stack: stacks[waker.stack as usize].0,
            ..waker
        };
        let cause = |cause: &Cause| writer.cause(Cause { waker: cause.waker.map(waker), ..cause.clone() });
        let causes = definitions.causes.iter().map(cause).collect();
        Ids { frames, modules, stacks, threads, causes }
    }

    /// Leaves out the frames that an earlier window named.
    fn add_names(&mut self, names: Names, ids: &Ids) {
        let mut strings = FxHashMap::from_iter([(0, 0)]);
        for mut name in names.frames {
            name.frame = ids.frames[name.frame as usize].0;
            if self.named.insert(name.frame) {
                for index in
                    name.locations.iter_mut().flat_map(|at| [&mut at.function, &mut at.file, &mut at.start_file])
                {
                    *index = *strings.entry(*index).or_insert_with(|| {
                        self.names.strings.push(names.strings[*index as usize].clone());
                        self.names.strings.len() as u32 - 1
                    });
                }
                self.names.frames.push(name);
            }
        }
        let note = |note: ModuleNote| ModuleNote { module: ids.modules[note.module as usize].0, ..note };
        self.names.modules.extend(names.modules.into_iter().map(note));
    }
}

#[cfg(test)]
mod tests {
    use spent_analysis::profile::fixture::{Fixture, MS, blocked, header};
    use spent_analysis::profile::{Recordings, Source};
    use spent_analysis::query::{self, Select, Split};

    use super::*;

    #[test]
    fn a_joined_recording_has_the_rows_of_its_windows() {
        let mut first = Fixture::new(&header());
        first.run(&["main", "parse|peek"], 30).wait(&["main", "save"], blocked(Reason::Disk, "fsync", "/db"), 70);
        let mut second = Fixture::new(&Header { wall_clock_ns: header().wall_clock_ns + 100 * MS + 77, ..header() });
        second.run(&["!", "solve", "k:clear_page"], 20).run(&["main", "parse|peek"], 5).switch_to("cat", 7, 7, "cat");
        second.wait(&["start", "take"], blocked(Reason::Pipe, "read", ""), 25);

        let mut bytes = Vec::new();
        join([&first.bytes()[..], &second.bytes()], &mut bytes).unwrap();
        let recordings = Recordings::new(vec![Source::memory("joined", bytes).unwrap()]).unwrap();
        let selection = query::run(&recordings, &Select::default(), Split::default()).unwrap();
        let profile = &selection.profile;
        let mut rows = Vec::from_iter(selection.rows.iter().map(|row| {
            let names = Vec::from_iter(profile.frames(row.stack).into_iter().map(|frame| profile.name(frame)));
            let (comm, syscall) = (&profile[row.thread].comm, &profile[row.cause].syscall);
            format!("{comm} {} ({syscall}) {}", names.join(";"), row.amount.value / MS)
        }));
        rows.sort();
        let expected = [
            "app [truncated];solve;clear_page () 20",
            "app main;parse;peek () 35",
            "app main;save (fsync) 70",
            "cat start;take (read) 25",
        ];
        assert_eq!(rows, expected);
        assert_eq!(selection.facts.active(), Vec::from_iter(Some(0..150 * MS)));
        assert!(selection.facts.unfinished.is_empty());
    }
}
