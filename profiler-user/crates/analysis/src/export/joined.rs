//! spent's own format: the consecutive windows of one capture as a single recording.
//!
//! It opens the windows and finds their names just as a query does. It then copies their tables and events, because
//! a profile drops what only a recording needs, such as the ends of waits.

use std::io::{self, Write};

use anyhow::{Context, Result};
use indexmap::IndexSet;
use rustc_hash::{FxHashMap, FxHashSet};
use spent_recording::*;

use crate::profile::{Source, latest_names};

/// Two readings of the wall clock differ by less than this from what the monotonic clock says.
const CLOCK_JITTER: Nanos = 1_000_000;

struct Joined<W> {
    writer: Writer<W>,
    /// What the locations in `names` index.
    strings: IndexSet<String>,
    names: Names,
    named: FxHashSet<FrameId>,
    /// By PID and generation.
    processes: FxHashMap<(u32, u32), ProcessId>,
    /// Where the time that is written so far ends.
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

/// `windows` are in the order of capture, which is kept even if the wall clock was set back between them.
pub fn write(windows: &[Source], out: impl Write) -> Result<()> {
    let first = windows.first().context("nothing has been recorded yet")?;
    let header = Header { series: 0, ..first.header.clone() };
    let mut joined = Joined {
        writer: Writer::new(out, &header)?,
        strings: IndexSet::from([String::new()]),
        names: Names::default(),
        named: FxHashSet::default(),
        processes: FxHashMap::default(),
        end: 0,
    };
    for window in windows {
        let start = window.start() - first.start();
        let start = if start < joined.end + CLOCK_JITTER { joined.end } else { start };
        let (mut reader, definitions) = window.load()?;
        reader.want_timeline();
        let ids = joined.add_tables(&definitions, start);
        let mut written = Ok(());
        let add_events = |batch: &Batch| {
            if written.is_ok() {
                written = joined.add_events(batch, &ids, start);
            }
        };
        reader.events(0..Nanos::MAX, add_events).with_context(|| window.cannot_read())?;
        written?;
        joined.add_names(&definitions, &ids);
        joined.add_totals(definitions.totals, &ids, start)?;
    }
    joined.writer.finish(Names { strings: joined.strings.into_iter().collect(), ..joined.names })?;
    Ok(())
}

impl<W: Write> Joined<W> {
    fn add_events(&mut self, batch: &Batch, ids: &Ids, start: Nanos) -> io::Result<()> {
        for &sample in &batch.samples {
            let (thread, stack) = (ids.threads[sample.thread.index()], ids.stacks[sample.stack.0 as usize]);
            self.writer.sample(Sample { time: start + sample.time, thread, stack, ..sample })?;
        }
        let moved = |&wait: &Wait| {
            let (thread, stack) = (ids.threads[wait.thread.index()], ids.stacks[wait.stack.0 as usize]);
            let cause = ids.causes[wait.cause.index()];
            Wait { start: start + wait.start, end: start + wait.end, thread, stack, cause, ..wait }
        };
        batch.waits.iter().try_for_each(|wait| self.writer.wait(moved(wait)))?;
        batch.parked.iter().try_for_each(|goroutines| self.writer.parked(moved(goroutines)))?;
        for &gap in &batch.gaps {
            self.writer.gap(Gap { start: start + gap.start, woken: start + gap.woken, end: start + gap.end, ..gap })?;
        }
        Ok(())
    }

    fn add_totals(&mut self, all: Vec<Totals>, ids: &Ids, start: Nanos) -> io::Result<()> {
        for mut totals in all.into_iter().filter(|totals| !totals.finished) {
            for span in &mut totals.active {
                *span = Interval { start_ns: start + span.start_ns, end_ns: start + span.end_ns };
                self.end = span.end_ns;
            }
            totals.threads.iter_mut().for_each(|row| row.thread = ids.threads[row.thread as usize].0);
            totals.syscalls.iter_mut().for_each(|row| row.thread = ids.threads[row.thread as usize].0);
            self.writer.flush(totals)?;
        }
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
        let thread =
            |thread: &Thread| writer.thread(Thread { process: processes[thread.process as usize].0, ..thread.clone() });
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
    fn add_names(&mut self, definitions: &Definitions, ids: &Ids) {
        for (&frame, name) in ids.frames.iter().zip(latest_names(definitions)) {
            let Some((message, name)) = name.filter(|_| self.named.insert(frame)) else { continue };
            let mut name = FrameName { frame: frame.0, ..name.clone() };
            for location in &mut name.locations {
                for string in [&mut location.function, &mut location.file, &mut location.start_file] {
                    *string = self.strings.insert_full(message.strings[*string as usize].clone()).0 as u32;
                }
            }
            self.names.frames.push(name);
        }
        for note in definitions.names.iter().flat_map(|message| &message.modules) {
            self.names.modules.push(ModuleNote { module: ids.modules[note.module as usize].0, ..note.clone() });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::Recordings;
    use crate::profile::fixture::{Fixture, MS, blocked, header};
    use crate::query::{self, Select, Selection, Split};

    fn joined(windows: [Fixture; 2]) -> Selection {
        let mut bytes = Vec::new();
        write(&windows.map(Fixture::source), &mut bytes).unwrap();
        let recordings = Recordings::new(vec![Source::memory("joined", bytes).unwrap()]).unwrap();
        query::run(&recordings, &Select::default(), Split::default()).unwrap()
    }

    #[test]
    fn threads_keep_their_identity_across_windows() {
        // One thread is renamed, and then another gets its TID.
        let selection = joined([(0, [("a", 5), ("b", 5)]), (2, [("c", 5), ("c", 6)])].map(|(start, threads)| {
            let mut window = Fixture::new(&Header { wall_clock_ns: header().wall_clock_ns + start * MS, ..header() });
            for (comm, birth) in threads {
                window.switch_to_born("app", 10, 11, comm, birth);
                window.run(&["main"], 1);
            }
            window
        }));
        assert_eq!(selection.thread_count(), 2);
    }

    #[test]
    fn windows_keep_their_order_when_the_wall_clock_is_set_back() {
        let selection = joined([(500, "first"), (0, "second")].map(|(start, comm)| {
            let mut window = Fixture::new(&Header { wall_clock_ns: header().wall_clock_ns + start * MS, ..header() });
            window.switch_to("app", 10, 11, comm);
            window.run(&["main"], 10);
            window
        }));
        let names = Vec::from_iter(selection.rows.iter().map(|row| &selection.profile[row.thread].comm));
        assert_eq!(names, ["first", "second"]);
        assert_eq!(selection.facts.active(), Vec::from_iter(Some(0..20 * MS)));
    }

    #[test]
    fn a_joined_recording_has_the_rows_of_its_windows() {
        let mut first = Fixture::new(&header());
        first.run(&["main", "parse|peek"], 30).wait(&["main", "save"], blocked(Reason::Disk, "fsync", "/db"), 70);
        let mut second = Fixture::new(&Header { wall_clock_ns: header().wall_clock_ns + 100 * MS + 77, ..header() });
        second.run(&["!", "solve", "k:clear_page"], 20).run(&["main", "parse|peek"], 5).switch_to("cat", 7, 7, "cat");
        second.wait(&["start", "take"], blocked(Reason::Pipe, "read", ""), 25);

        let selection = joined([first, second]);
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
