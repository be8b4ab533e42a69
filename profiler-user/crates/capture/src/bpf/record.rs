//! A record from the programs: a header and tagged sections, as [`spent_ebpf::records`] lays them out.
//!
//! All checks are made once, in [`Record::parse`], so the accessors cannot fail on a record's contents.

#[cfg(test)]
mod tests;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use bytemuck::Pod;
use spent_ebpf::exec::Exec;
use spent_ebpf::ledger::Ledger;
use spent_ebpf::records::{
    Collections, Header, Leaf, MAX_COPY_BYTES, MAX_KERNEL_FRAMES, MAX_USER_FRAMES, SectionHeader, Unfinished,
    UserFrame, WaitDetails, kind, section,
};
use spent_ebpf::runtimes::jit::Note;

const WORD: usize = size_of::<u64>();
const HEADER_WORDS: usize = size_of::<Header>() / WORD;

/// It is kept as words, so that every section is aligned.
#[derive(Clone)]
pub struct Record(Box<[u64]>);

/// Why some bytes are not a record.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RecordError {
    /// There is no whole header, or it gives another length.
    WrongLength,
    UnknownKind(u8),
    /// A section of this kind runs past the record's end, has a length that it cannot have, or comes twice.
    BadSection(u32),
    /// The record's kind needs a section of this kind.
    MissingSection(u32),
}

impl fmt::Display for RecordError {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::WrongLength => write!(out, "the record's length is not the one in its header"),
            Self::UnknownKind(kind) => write!(out, "the record is of the unknown kind {kind}"),
            Self::BadSection(kind) => write!(out, "the record's section of kind {kind} is malformed or repeated"),
            Self::MissingSection(kind) => write!(out, "the record lacks its section of kind {kind}"),
        }
    }
}

impl std::error::Error for RecordError {}

/// Whether a section can have this length. `None` if its kind is unknown.
fn is_valid_length(section_kind: u32, bytes: usize) -> Option<bool> {
    Some(match section_kind {
        section::KERNEL_FRAMES => bytes <= MAX_KERNEL_FRAMES * WORD,
        section::USER_FRAMES => bytes <= MAX_USER_FRAMES as usize * WORD,
        section::UNFINISHED => bytes == size_of::<Unfinished>(),
        section::STACK_COPY => bytes <= MAX_COPY_BYTES as usize,
        section::LEAF => bytes == size_of::<Leaf>(),
        section::WAIT => bytes == size_of::<WaitDetails>(),
        section::LEDGER => bytes == size_of::<Ledger>(),
        section::EXEC => bytes == size_of::<Exec>(),
        section::SOFTIRQ => bytes == WORD,
        section::GUEST => bytes == 0,
        section::STACK_POINTERS => bytes <= MAX_USER_FRAMES as usize * size_of::<u32>(),
        section::CHAIN | section::MIXED_FRAMES => true,
        section::SAVED_WORDS => bytes.is_multiple_of(2 * WORD),
        section::COLLECTIONS => bytes == size_of::<Collections>(),
        _ => return None,
    })
}

/// The section that every record of this kind has.
fn required_section(record_kind: u8) -> Result<Option<u32>, RecordError> {
    match record_kind {
        kind::SAMPLE | kind::WAKER => Ok(None),
        kind::WAIT | kind::THREAD => Ok(Some(section::WAIT)),
        kind::THREAD_END => Ok(Some(section::LEDGER)),
        kind::EXEC => Ok(Some(section::EXEC)),
        unknown => Err(RecordError::UnknownKind(unknown)),
    }
}

/// The length that the record at the start of `bytes` claims, if a record can have it.
fn stated_length(bytes: &[u8]) -> Option<usize> {
    let header: Header = bytemuck::pod_read_unaligned(bytes.get(..size_of::<Header>())?);
    let length = header.bytes as usize;
    (length >= size_of::<Header>() && length.is_multiple_of(WORD)).then_some(length)
}

impl Record {
    /// `bytes` are exactly one record. Sections of unknown kinds are no error; see [`Self::unknown_sections`].
    pub fn parse(bytes: &[u8]) -> Result<Self, RecordError> {
        if stated_length(bytes) != Some(bytes.len()) {
            return Err(RecordError::WrongLength);
        }
        let record = Self(bytes.as_chunks().0.iter().copied().map(u64::from_ne_bytes).collect());
        let required = required_section(record.header().kind)?;

        // A bit for each known kind.
        let mut seen = 0u64;
        for section in record.sections() {
            let (kind, contents) = section?;
            match is_valid_length(kind, size_of_val(contents)) {
                Some(true) if seen & 1 << kind == 0 => seen |= 1 << kind,
                Some(_) => return Err(RecordError::BadSection(kind)),
                None => {}
            }
        }
        match required {
            Some(kind) if seen & 1 << kind == 0 => Err(RecordError::MissingSection(kind)),
            _ => Ok(record),
        }
    }

    /// Each section's kind and contents. An error is the last item.
    fn sections(&self) -> impl Iterator<Item = Result<(u32, &[u64]), RecordError>> {
        let mut rest = &self.0[HEADER_WORDS..];
        std::iter::from_fn(move || {
            let (&first, after) = std::mem::take(&mut rest).split_first()?;
            let SectionHeader { kind, bytes } = bytemuck::cast(first);
            let bytes = bytes as usize;
            let Some((contents, after)) = after.split_at_checked(bytes / WORD).filter(|_| bytes.is_multiple_of(WORD))
            else {
                return Some(Err(RecordError::BadSection(kind)));
            };
            rest = after;
            Some(Ok((kind, contents)))
        })
    }

    fn section(&self, wanted: u32) -> Option<&[u64]> {
        self.sections().flatten().find_map(|(kind, contents)| (kind == wanted).then_some(contents))
    }

    fn fixed_section<T: Pod>(&self, kind: u32) -> Option<&T> {
        self.section(kind).map(|contents| bytemuck::from_bytes(bytemuck::cast_slice(contents)))
    }

    /// How many of its sections are of kinds that no accessor reads.
    pub fn unknown_sections(&self) -> usize {
        self.sections().flatten().filter(|&(kind, _)| is_valid_length(kind, 0).is_none()).count()
    }

    /// As [`Self::parse`] takes them.
    pub fn as_bytes(&self) -> &[u8] {
        bytemuck::cast_slice(&self.0)
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&*self.0)
    }

    pub fn header(&self) -> &Header {
        bytemuck::from_bytes(&self.as_bytes()[..size_of::<Header>()])
    }

    /// Only for [`kind::WAIT`] and [`kind::THREAD`].
    pub fn details(&self) -> &WaitDetails {
        self.fixed_section(section::WAIT).expect("the record is a wait or a thread")
    }

    /// Only for [`kind::THREAD_END`].
    pub fn last_ledger(&self) -> &Ledger {
        self.fixed_section(section::LEDGER).expect("the record is a thread's end")
    }

    /// Only for [`kind::EXEC`].
    pub fn exec(&self) -> &Exec {
        self.fixed_section(section::EXEC).expect("the record is an exec")
    }

    pub fn kernel_frames(&self) -> &[u64] {
        self.section(section::KERNEL_FRAMES).unwrap_or_default()
    }

    /// With a note for each, if the process has a JIT runtime.
    pub fn user_frames(&self) -> (Vec<UserFrame>, Vec<Note>) {
        let Some(mut words) = self.section(section::MIXED_FRAMES) else {
            return (bytemuck::cast_slice(self.section(section::USER_FRAMES).unwrap_or_default()).to_vec(), Vec::new());
        };
        let frames = std::iter::from_fn(|| {
            let frame = UserFrame(*words.split_off_first()?);
            let Some(frame) = frame.strip_note() else { return Some((frame, Note::default())) };
            Some((frame, bytemuck::cast_slice(words.split_off(..size_of::<Note>() / WORD)?)[0]))
        });
        frames.unzip()
    }

    pub fn saved_words(&self) -> &[[u64; 2]] {
        self.section(section::SAVED_WORDS).unwrap_or_default().as_chunks().0
    }

    pub fn collections(&self) -> Option<Collections> {
        self.fixed_section(section::COLLECTIONS).copied()
    }

    /// For each user frame, if the process has an interpreter.
    pub fn stack_pointers(&self) -> &[u32] {
        bytemuck::cast_slice(self.section(section::STACK_POINTERS).unwrap_or_default())
    }

    pub fn chain(&self) -> Option<&[u8]> {
        self.section(section::CHAIN).map(bytemuck::cast_slice)
    }

    /// Where the kernel's walk stopped, and the copy of the stack.
    pub fn unfinished(&self) -> Option<(&Unfinished, &[u64])> {
        Some((self.fixed_section(section::UNFINISHED)?, self.section(section::STACK_COPY).unwrap_or_default()))
    }

    pub fn leaf(&self) -> Option<&Leaf> {
        self.fixed_section(section::LEAF)
    }

    pub fn is_in_guest(&self) -> bool {
        self.section(section::GUEST).is_some()
    }

    /// For the sample of an idle CPU that was serving a softirq: its number.
    pub fn softirq(&self) -> Option<u32> {
        self.fixed_section::<u64>(section::SOFTIRQ).map(|&number| number as u32)
    }
}

/// Parses records, and counts the records and sections that it does not understand. Clones share the count.
#[derive(Clone, Default)]
pub struct RecordParser {
    not_understood: Arc<AtomicU64>,
}

impl RecordParser {
    pub fn not_understood(&self) -> u64 {
        self.not_understood.load(Relaxed)
    }

    /// For a record that could not even be fetched, too.
    pub(super) fn count_failure(&self, error: impl fmt::Display) {
        log::debug!("cannot read a record from the kernel: {error}");
        self.not_understood.fetch_add(1, Relaxed);
    }

    pub fn parse(&self, bytes: &[u8]) -> Option<Record> {
        let record = Record::parse(bytes).inspect_err(|error| self.count_failure(error)).ok()?;
        for _ in 0..record.unknown_sections() {
            self.count_failure("one of its sections is of an unknown kind");
        }
        Some(record)
    }

    /// Parses the record that `bytes` start with, and moves past it. After a wrong length, nothing is left.
    pub fn parse_next(&self, bytes: &mut &[u8]) -> Option<Record> {
        let split = stated_length(bytes).and_then(|length| bytes.split_at_checked(length));
        let (record, rest) = split.unwrap_or((bytes, &[]));
        *bytes = rest;
        self.parse(record)
    }

    /// Parses records that lie end to end.
    pub fn parse_all(&self, mut bytes: &[u8]) -> Vec<Record> {
        let mut records = Vec::new();
        while !bytes.is_empty() {
            records.extend(self.parse_next(&mut bytes));
        }
        records
    }
}
