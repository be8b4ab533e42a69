//! Opens the recordings that a view was given.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use jiff::tz::TimeZone;
use rustc_hash::{FxHashMap, FxHashSet};
use spent_analysis::count::Counts;
use spent_analysis::profile::{Recordings, Source};
use spent_analysis::query::schedule::Schedule;
use spent_analysis::query::{self, Select, Selection, Split};
use spent_analysis::view::quality;
use spent_recording::{Definitions, LossKind, UnixTime};
use spent_symbols::{DebugSearch, Symbolizer};

use super::print::warn;
use super::select::SelectArgs;

pub const DEFAULT_FILE: &str = "profile.spent";

#[derive(Clone, Default, clap::Args)]
#[command(about = None, long_about = None)]
pub struct Input {
    /// Recordings, or folders of them, to merge; - is standard input [default: profile.spent]
    #[arg(value_name = "FILE", help_heading = None::<&str>)]
    files: Vec<PathBuf>,
    /// The same as FILE
    #[arg(short, long, value_name = "FILE", help_heading = None::<&str>)]
    input: Vec<PathBuf>,
}

impl Input {
    /// As they were typed; empty when the default applies.
    pub fn given(&self) -> Vec<PathBuf> {
        [&self.files[..], &self.input].concat()
    }

    pub fn open(&self) -> Result<Recordings> {
        open(&self.given())
    }

    /// Opens the recordings and runs [`load`].
    pub fn load(&self, select: &Select, split: Split) -> Result<Selection> {
        load(&self.open()?, select, split)
    }
}

/// Runs a query, and says on standard error if a recording is damaged or unfinished, or nothing matches.
pub fn load(recordings: &Recordings, select: &Select, split: Split) -> Result<Selection> {
    let selection = query::run(recordings, select, split)?;
    selection.facts.damage.iter().for_each(|damage| warn(damage));
    let notes = quality::unfinished(&selection).into_iter().chain(selection.notes.iter().cloned());
    notes.chain(quality::why_empty(&selection)).for_each(|note| warn(&note));
    Ok(selection)
}

pub fn load_schedule(recordings: &Recordings, select: &Select) -> Result<Schedule> {
    let schedule = Schedule::read(recordings, select)?;
    let selection = &schedule.selection;
    selection.facts.damage.iter().chain(&quality::unfinished(selection)).for_each(|note| warn(note));
    ensure!(!schedule.active.is_empty(), "nothing was recorded in that range of time; `spent info` shows when it ran");
    Ok(schedule)
}

/// For outputs that have no quality line. Returns what it said, and any damage.
pub fn warn_of_losses(selection: &Selection) -> Vec<String> {
    // These take nothing from any sample or wait.
    let is_harmless = |kind: &LossKind| {
        matches!(
            kind,
            LossKind::Tables | LossKind::Execs | LossKind::Switches | LossKind::Syscalls | LossKind::SkippedSyscalls
        )
    };
    let by_kind = selection.facts.losses.keys().zip(quality::losses(selection));
    let losses = by_kind.filter(|(kind, _)| !is_harmless(kind)).map(|(_, line)| line);
    losses.inspect(|loss| warn(loss)).chain(selection.facts.damage.iter().cloned()).collect()
}

pub fn holds_counts(recordings: &Recordings) -> bool {
    recordings.sources().iter().all(|source| source.header.metric.is_none())
}

pub fn load_counts(recordings: &Recordings, select: &SelectArgs) -> Result<Counts> {
    ensure!(!select.narrows(), "counts are totals of the whole run, so no part can be selected; leave out those flags");
    Counts::of(recordings)
}

/// For `--counts`.
pub fn load_counts_beside(path: &Path) -> Result<Counts> {
    Counts::of(&open(&[path.to_owned()])?)
}

/// Reads the headers of these files, and of the recordings in these folders. No path at all means the default file.
pub fn open(paths: &[PathBuf]) -> Result<Recordings> {
    if paths.is_empty() {
        let remedy = "make one with `sudo spent record -- COMMAND`, or name a recording";
        ensure!(Path::new(DEFAULT_FILE).exists(), "there is no {DEFAULT_FILE} here; {remedy}");
        return open(&[DEFAULT_FILE.into()]);
    }
    let mut found = Found::default();
    for path in paths {
        if path == Path::new("-") {
            found.add_stream("standard input", io::stdin())?;
        } else if path.is_dir() {
            let before = found.offered;
            found.add_folder(path)?;
            ensure!(found.offered > before, "{} holds no recording (*.spent)", path.display());
        } else {
            found.add_file(path)?;
        }
    }
    let symbolize = |unfinished: &Definitions| {
        Symbolizer::new(DebugSearch::default()).symbolize(&unfinished.modules, &unfinished.frames, &[])
    };
    Ok(Recordings::new(found.sources)?.symbolizing_with(symbolize).in_zone(TimeZone::system))
}

#[derive(Default)]
struct Found {
    sources: Vec<Source>,
    /// Devices and inodes, so that a file that is named twice counts once.
    seen: FxHashSet<(u64, u64)>,
    /// By host and start: the place in `sources`, and the file's size.
    captures: FxHashMap<(String, UnixTime), (usize, u64)>,
    offered: usize,
}

impl Found {
    fn add_stream(&mut self, label: &str, mut stream: impl Read) -> Result<()> {
        let mut bytes = Vec::new();
        // Checking the start first refuses an endless stream of something else.
        stream.by_ref().take(4 << 20).read_to_end(&mut bytes).with_context(|| format!("cannot read {label}"))?;
        Source::memory(label, bytes.as_slice())?;
        stream.read_to_end(&mut bytes).with_context(|| format!("cannot read {label}"))?;
        self.sources.push(Source::memory(label, bytes)?);
        Ok(())
    }

    fn add_file(&mut self, path: &Path) -> Result<()> {
        let label = path.display().to_string();
        let file = match File::open(path) {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                bail!(
                    "cannot read {label}: permission denied; a recording is private to its owner, so use sudo or chown"
                )
            }
            opened => opened.with_context(|| format!("cannot read {label}"))?,
        };
        let status = file.metadata()?;
        if !status.is_file() {
            return self.add_stream(&label, file);
        }
        self.offered += 1;
        if self.seen.insert((status.dev(), status.ino())) {
            self.add_unless_copy(Source::file(path)?, status.len());
        }
        Ok(())
    }

    /// A copy would double every total. The larger file stays: it is the whole one, or the one with more names.
    fn add_unless_copy(&mut self, mut source: Source, bytes: u64) {
        let capture = (source.header.host.clone(), source.start());
        let (index, kept_bytes) = self.captures.entry(capture).or_insert((self.sources.len(), bytes));
        let Some(kept) = self.sources.get_mut(*index) else { return self.sources.push(source) };
        if bytes > *kept_bytes {
            std::mem::swap(kept, &mut source);
            *kept_bytes = bytes;
        }
        warn(&format!("left out {}, which is the same recording as {}", source.label, kept.label));
    }

    /// Takes subfolders too, such as one for each host.
    fn add_folder(&mut self, folder: &Path) -> Result<()> {
        let entries = fs::read_dir(folder).and_then(Iterator::collect::<io::Result<Vec<_>>>);
        let mut entries = entries.with_context(|| format!("cannot list {}", folder.display()))?;
        entries.sort_by_key(fs::DirEntry::file_name);
        for entry in entries {
            let path = entry.path();
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                self.add_folder(&path)?;
            } else if path.extension().is_some_and(|extension| extension == "spent") && path.is_file() {
                // One bad window should not hide a night of good ones.
                self.add_file(&path).unwrap_or_else(|error| warn(&format!("left out: {error:#}")));
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use spent_analysis::profile::fixture::{Fixture, header};
    use spent_recording::Loss;

    use super::*;

    #[test]
    fn an_export_repeats_the_losses_that_took_from_its_samples() {
        let mut fixture = Fixture::new(&header());
        let losses =
            [(LossKind::Samples, 7), (LossKind::Execs, 9)].map(|(kind, count)| Loss { kind: kind.into(), count });
        fixture.run(&["main"], 1).totals.losses = losses.into();
        let said = warn_of_losses(&load(&fixture.recordings(), &Select::default(), Split::default()).unwrap());
        assert!(matches!(&said[..], [only] if only.starts_with("7 samples lost")), "{said:?}");
    }
}
