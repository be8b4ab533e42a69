//! Where recordings come from, and how they line up in time.
//!
//! Only headers are held, so a folder of thousands of windows needs one descriptor at a time.

use std::cell::{Cell, OnceCell};
use std::fs::File;
use std::io::{BufReader, Cursor, Read, Seek};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use jiff::tz::TimeZone;
use rustc_hash::FxHashSet;
use spent_recording::{Definitions, Header, Names, Nanos, Reader, UnixTime};

pub trait Input: Read + Seek + Send {}

impl<T: Read + Seek + Send> Input for T {}

/// A recording whose definitions are read, and whose events are not.
type Opened = (Reader<Box<dyn Input>>, Definitions);

enum Place {
    File(PathBuf),
    Memory(Arc<[u8]>),
}

impl Place {
    fn reader(&self) -> Result<Reader<Box<dyn Input>>> {
        Reader::new(match self {
            Self::File(path) => Box::new(BufReader::new(File::open(path)?)) as Box<dyn Input>,
            Self::Memory(bytes) => Box::new(Cursor::new(bytes.clone())),
        })
    }
}

pub struct Source {
    /// What messages call it.
    pub label: String,
    pub header: Header,
    place: Place,
    length: OnceCell<Nanos>,
}

impl Source {
    pub fn file(path: &Path) -> Result<Self> {
        Self::new(path.display().to_string(), Place::File(path.to_owned()))
    }

    pub fn memory(label: &str, bytes: impl Into<Arc<[u8]>>) -> Result<Self> {
        Self::new(label.to_owned(), Place::Memory(bytes.into()))
    }

    fn new(label: String, place: Place) -> Result<Self> {
        let header = place.reader().with_context(|| format!("cannot read {label}"))?.header().clone();
        Ok(Self { label, header, place, length: OnceCell::new() })
    }

    pub fn start(&self) -> UnixTime {
        UnixTime(self.header.wall_clock_ns)
    }

    pub fn cannot_read(&self) -> String {
        format!("cannot read {}", self.label)
    }

    pub(crate) fn load(&self) -> Result<Opened> {
        let mut reader = self.place.reader().with_context(|| self.cannot_read())?;
        let definitions = reader.definitions().with_context(|| self.cannot_read())?;
        let active = definitions.totals.iter().flat_map(|totals| &totals.active);
        self.length.get_or_init(|| active.map(|span| span.end_ns).max().unwrap_or(0));
        Ok((reader, definitions))
    }

    fn is_first_seen_of_series(&self, seen: &mut FxHashSet<u64>) -> bool {
        self.header.series == 0 || seen.insert(self.header.series)
    }
}

/// Gives the time zone in which clock times are read and shown. Looking one up reads files, so it is done on demand.
pub type Zone = fn() -> TimeZone;

type Symbolize = Box<dyn Fn(&Definitions) -> Names>;

/// Recordings on one time line, which begins when the earliest did.
pub struct Recordings {
    sources: Vec<Source>,
    symbolize: Option<Symbolize>,
    zone: Zone,
    /// The only recording, if it was read for its length. A query opens it next, and need not read it again.
    read_ahead: Cell<Option<Opened>>,
}

impl Recordings {
    pub fn new(mut sources: Vec<Source>) -> Result<Self> {
        ensure!(!sources.is_empty(), "there is no recording to read");
        sources.sort_by_key(Source::start);
        Ok(Self { sources, symbolize: None, zone: || TimeZone::UTC, read_ahead: Cell::new(None) })
    }

    /// Sets what symbolizes an unfinished recording that has no names yet.
    pub fn symbolizing_with(self, symbolize: impl Fn(&Definitions) -> Names + 'static) -> Self {
        Self { symbolize: Some(Box::new(symbolize)), ..self }
    }

    /// Without this, the zone is UTC.
    pub fn in_zone(self, zone: Zone) -> Self {
        Self { zone, ..self }
    }

    pub fn zone(&self) -> Zone {
        self.zone
    }

    /// In the order of their starts; there is at least one.
    pub fn sources(&self) -> &[Source] {
        &self.sources
    }

    /// The wall clock at time 0.
    pub fn origin(&self) -> UnixTime {
        self.sources[0].start()
    }

    pub fn start_of(&self, source: &Source) -> Nanos {
        source.start() - self.origin()
    }

    pub fn open(&self, source: &Source) -> Result<Opened> {
        let (reader, mut definitions) = self.read_ahead.take().map_or_else(|| source.load(), Ok)?;
        if let Some(symbolize) =
            self.symbolize.as_ref().filter(|_| !definitions.is_finished() && definitions.names.is_empty())
        {
            definitions.names.push(symbolize(&definitions));
        }
        Ok((reader, definitions))
    }

    /// From its start to its end, pauses included.
    fn length_of(&self, source: &Source) -> Result<Nanos> {
        if source.length.get().is_none() {
            let opened = source.load()?;
            self.read_ahead.set((self.sources.len() == 1).then_some(opened));
        }
        Ok(source.length.get().copied().unwrap_or(0))
    }

    /// The recordings that overlap `times`.
    pub fn touching(&self, times: &Range<Nanos>) -> Result<Vec<&Source>> {
        let mut touching = Vec::new();
        let mut begun = FxHashSet::default();
        for source in self.sources.iter().rev().filter(|source| self.start_of(source) < times.end) {
            let start = self.start_of(source);
            // Of a series' windows that began by then, all but the last had ended too.
            if start <= times.start && !source.is_first_seen_of_series(&mut begun) {
                continue;
            }
            if start >= times.start || start.saturating_add(self.length_of(source)?) > times.start {
                touching.push(source);
            }
        }
        touching.reverse();
        Ok(touching)
    }

    /// When the last of `sources` ends. They are in the order of their starts.
    pub fn end_of(&self, sources: &[&Source]) -> Result<Nanos> {
        let mut seen = FxHashSet::default();
        let mut last_ones = sources.iter().rev().filter(|source| source.is_first_seen_of_series(&mut seen));
        last_ones.try_fold(0, |end, source| Ok(self.start_of(source).saturating_add(self.length_of(source)?).max(end)))
    }
}
