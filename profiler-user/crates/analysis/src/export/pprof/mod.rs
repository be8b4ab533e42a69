//! pprof's gzipped protobuf, with labels, lines and inline frames.

mod proto;

use std::borrow::Cow;
use std::io::{self, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use indexmap::{IndexMap, IndexSet};
use prost::Message;
use rustc_hash::FxBuildHasher;

use crate::profile::{
    FileId, FrameId, FrameKind, FunctionId, ModuleId, PprofLabel, Profile, StackId, State, UnixTime, Word, safe,
};
use crate::query::{Amount, Row, Selection, Split, States, Subset, Threads, Time, Unit};

pub const SPLIT: Split = Split { threads: Threads::Each, cpus: false, time: Time::Whole, mixed_units: false };

/// Keys and values. Those with an empty value are left out.
pub type Labels<'a> = Vec<(Cow<'a, str>, Cow<'a, str>)>;

#[derive(Clone, Copy, PartialEq)]
enum Naming {
    /// pprof's tables add up the functions of one name, so namesakes get their file or module.
    Distinct,
    /// For a profile that will be added to others, which may have other namesakes.
    Plain,
}

/// The tables of the output. An entry's ID is its position plus one; a string's is its position.
struct Tables<'a> {
    profile: &'a Profile,
    strings: IndexSet<String, FxBuildHasher>,
    modules: IndexSet<ModuleId, FxBuildHasher>,
    /// With a file and a first line.
    functions: IndexSet<(FunctionId, Option<FileId>, u32), FxBuildHasher>,
    /// The frames of one instruction, from the innermost inlined one.
    locations: IndexSet<Vec<FrameId>, FxBuildHasher>,
}

impl Tables<'_> {
    /// pprof prints names to a terminal as they are.
    fn string(&mut self, text: &str) -> i64 {
        let text = safe(text);
        self.strings.get_index_of(&*text).unwrap_or_else(|| self.strings.insert_full(text.into_owned()).0) as i64
    }

    fn value_type(&mut self, name: &str, unit: &str) -> proto::ValueType {
        proto::ValueType { name: self.string(name), unit: self.string(unit) }
    }

    fn stack(&mut self, stack: StackId) -> Vec<u64> {
        let frames: Vec<_> = self.profile.walk(stack).collect();
        let instructions = frames.split_inclusive(|&frame| !self.profile[frame].inline);
        let locations = &mut self.locations;
        let id = |frames: &[FrameId]| {
            locations.get_index_of(frames).unwrap_or_else(|| locations.insert_full(frames.to_vec()).0) as u64 + 1
        };
        instructions.map(id).collect()
    }

    fn finish(mut self, naming: Naming, out: &mut proto::Profile) {
        let profile = self.profile;
        for (id, frames) in (1..).zip(&self.locations) {
            let lines = frames.iter().map(|&frame| &profile[frame]).map(|frame| proto::Line {
                function: self.functions.insert_full((frame.function, frame.file, frame.start_line)).0 as u64 + 1,
                line: frame.line.into(),
            });
            let (lines, frame) = (lines.collect(), &profile[frames[0]]);
            let mapping = match frame.kind {
                FrameKind::Marker => 0,
                _ => self.modules.insert_full(frame.module).0 as u64 + 1,
            };
            out.locations.push(proto::Location { id, mapping, address: frame.offset.0, lines });
        }
        let functions = std::mem::take(&mut self.functions);
        // Go's compiler finds functions by name, when it optimizes with a profile.
        let is_go = |file: Option<FileId>| file.is_some_and(|file| profile[file].ends_with(".go"));
        let labels =
            (naming == Naming::Distinct).then(|| profile.distinct_labels(functions.iter().map(|it| ((), it.0))));
        // With no system name, pprof leaves a name as it is.
        for (id, (function, file, start_line)) in (1..).zip(functions) {
            let label = labels.as_ref().filter(|_| !is_go(file)).map(|labels| &labels[function.index()]);
            let name = self.string(label.unwrap_or(&profile[function].name));
            let file = self.string(file.map_or("", |file| &profile[file]));
            out.functions.push(proto::Function { id, name, file, start_line: start_line.into() });
        }
        // Each mapping starts at 0, so an address is an offset. The flags stop pprof from naming frames again.
        for (id, module) in (1..).zip(std::mem::take(&mut self.modules)) {
            out.mappings.push(proto::Mapping {
                id,
                memory_limit: 1 << 56,
                path: self.string(&profile[module].path),
                build_id: self.string(&hex::encode(&profile[module].build_id)),
                has_functions: true,
                has_files: true,
                has_lines: true,
                has_inline_frames: true,
            });
        }
        out.strings = self.strings.into_iter().collect();
    }
}

/// Everything that tells a row apart.
fn all_labels<'a>(profile: &'a Profile, row: &Row) -> Labels<'a> {
    let (thread, process, cause) = (&profile[row.thread], profile.process_of(row.thread), &profile[row.cause]);
    let waker = cause.waker.map(|waker| waker.thread.map_or(waker.kind.word(), |thread| &profile[thread].comm));
    let texts = [
        ("comm", thread.comm.as_str()),
        ("command", &process.command),
        ("cgroup", &process.cgroup),
        ("host", &process.host),
        ("state", row.state.word()),
        ("reason", cause.reason.map_or("", Word::word)),
        ("syscall", &cause.syscall),
        ("object", &cause.object),
        ("waker", waker.unwrap_or("")),
    ];
    let ids = [("pid", process.pid.0), ("tid", thread.tid().0)].map(|(key, id)| (key.into(), id.to_string().into()));
    let texts = texts.into_iter().chain(process.labels.known()).map(|(key, text)| (key.into(), text.into()));
    let mut labels: Labels = texts.chain(ids).collect();
    for PprofLabel { key, value } in &thread.labels {
        let is_taken = labels.iter().any(|(other, _)| other == key);
        labels.push((if is_taken { format!("label:{key}").into() } else { key.into() }, value.into()));
    }
    labels
}

/// Some rows, and what a profile of them alone says about itself.
pub struct Part<'a> {
    pub subset: &'a Subset<'a>,
    /// With `unit`, it decides the value's type: `cpu`, `off_cpu`, `wall` or `parked`, in nanoseconds, or else the event's name.
    pub states: States,
    pub unit: &'a Unit,
    pub start: UnixTime,
}

pub fn write(selection: &Selection, out: &mut dyn Write) -> io::Result<()> {
    let start = selection.origin + selection.span.start;
    let whole = Part { subset: &selection.all(), states: selection.select.states, unit: &selection.unit, start };
    encode(&whole, Naming::Distinct, |row| all_labels(&selection.profile, row), out)
}

/// Writes a profile that will be added to others. Rows with the same stack and labels become one sample.
pub fn write_part<'a>(part: &Part<'a>, labels: impl Fn(&Row) -> Labels<'a>, out: &mut dyn Write) -> io::Result<()> {
    encode(part, Naming::Plain, labels, out)
}

fn encode<'a>(
    &Part { subset, states, unit, start }: &Part<'a>,
    naming: Naming,
    labels: impl Fn(&Row) -> Labels<'a>,
    out: &mut dyn Write,
) -> io::Result<()> {
    let selection = subset.selection;
    let (profile, header) = (&selection.profile, &selection.facts.header);
    let mut tables = Tables {
        profile,
        strings: IndexSet::from_iter([String::new()]),
        modules: IndexSet::default(),
        functions: IndexSet::default(),
        locations: IndexSet::default(),
    };
    let mut label_sets = IndexSet::<Vec<proto::Label>, FxBuildHasher>::default();
    let mut sums = IndexMap::<(StackId, usize), Amount, FxBuildHasher>::default();
    for row in subset.rows() {
        let labels = labels(row);
        let labels = labels.iter().filter(|(_, text)| !text.is_empty());
        let labels = labels.map(|(key, text)| proto::Label { key: tables.string(key), text: tables.string(text) });
        *sums.entry((row.stack, label_sets.insert_full(labels.collect()).0)).or_default() += row.amount;
    }
    // The first mapping is taken for the program, which is where the weightiest stack begins.
    let weightiest = sums.iter().max_by_key(|(_, amount)| amount.value).map(|(&(stack, _), _)| profile.frames(stack));
    let native = weightiest.into_iter().flatten().filter(|frame| frame.kind == FrameKind::Native);
    tables
        .modules
        .extend(native.map(|frame| frame.module).find(|&module| !profile.module_name(module).contains(".so")));

    let value_type = match unit {
        _ if states == States::Parked => tables.value_type("parked", "nanoseconds"),
        _ if !states.has(State::Running) => tables.value_type("off_cpu", "nanoseconds"),
        Unit::Events(event) => tables.value_type(event, "count"),
        Unit::Nanos if states == States::All && header.off_cpu => tables.value_type("wall", "nanoseconds"),
        Unit::Nanos => tables.value_type("cpu", "nanoseconds"),
    };
    let sample = |((stack, labels), amount): ((StackId, usize), Amount)| proto::Sample {
        locations: tables.stack(stack),
        values: vec![amount.samples as i64, amount.value as i64],
        labels: label_sets[labels].clone(),
    };
    let mut message = proto::Profile {
        samples: sums.into_iter().map(sample).collect(),
        sample_types: vec![tables.value_type("samples", "count"), value_type],
        time_nanos: start.0 as i64,
        duration_nanos: selection.facts.duration() as i64,
        period_type: Some(value_type),
        period: if states.has(State::Running) { subset.period() } else { header.wait_interval_ns } as i64,
        comments: selection.notes.iter().map(|note| tables.string(note)).collect(),
        ..proto::Profile::default()
    };
    tables.finish(naming, &mut message);

    let mut zipped = GzEncoder::new(out, Compression::default());
    zipped.write_all(&message.encode_to_vec())?;
    zipped.finish().map(drop)
}
