//! The tables that all profiles of one message share.

use std::hash::Hash;

use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::proto::{self, AnyValue};
use crate::profile::{Frame, FrameId, FrameKind, Profile, Runtime, StackId, safe};

/// Its first entry is the empty one, which stands for none.
struct Table<T>(IndexSet<T, FxBuildHasher>);

impl<T: Default + Hash + Eq> Default for Table<T> {
    fn default() -> Self {
        Self(IndexSet::from_iter([T::default()]))
    }
}

impl<T: Hash + Eq> Table<T> {
    fn add(&mut self, entry: T) -> i32 {
        self.0.insert_full(entry).0 as i32
    }

    fn entries(self) -> Vec<T> {
        self.0.into_iter().collect()
    }
}

#[derive(Default)]
pub struct Dictionary {
    mappings: Table<proto::Mapping>,
    locations: Table<proto::Location>,
    functions: Table<proto::Function>,
    strings: Table<String>,
    attributes: Table<proto::Attribute>,
    stacks: Table<proto::Stack>,
    /// By the frames of one instruction, from the innermost inlined one.
    known_locations: FxHashMap<Vec<FrameId>, i32>,
}

/// The value of `profile.frame.type`.
fn frame_type(profile: &Profile, frame: &Frame) -> Option<&'static str> {
    match (frame.kind, profile[frame.module].runtime()) {
        (FrameKind::Marker, _) => None,
        (FrameKind::Kernel, _) => Some("kernel"),
        (FrameKind::Native | FrameKind::Jit, _) | (_, Runtime::None | Runtime::Go) => Some("native"),
        (_, Runtime::Python) => Some("cpython"),
        (_, Runtime::Ruby) => Some("ruby"),
        (_, Runtime::Php) => Some("php"),
        (_, Runtime::Jvm) => Some("jvm"),
        (_, Runtime::V8) => Some("v8js"),
    }
}

impl Dictionary {
    pub fn string(&mut self, text: &str) -> i32 {
        self.strings.add(safe(text).into_owned())
    }

    pub fn attribute(&mut self, key: &str, value: AnyValue) -> i32 {
        let key = self.string(key);
        self.attributes.add(proto::Attribute { key, value: Some(value) })
    }

    /// Each starts at 0, so an address is an offset in the file.
    fn mapping(&mut self, profile: &Profile, frame: &Frame) -> i32 {
        let module = &profile[frame.module];
        let build_id = (!module.build_id.is_empty())
            .then(|| self.attribute("process.executable.build_id.gnu", AnyValue::text(&hex::encode(&module.build_id))));
        let path = self.string(&module.path);
        self.mappings.add(proto::Mapping { memory_limit: u64::MAX, path, attributes: Vec::from_iter(build_id) })
    }

    fn line(&mut self, profile: &Profile, frame: &Frame) -> proto::Line {
        let (name, file) = (self.string(profile.name(frame)), self.string(profile.file(frame).unwrap_or_default()));
        let function = self.functions.add(proto::Function { name, file, start_line: frame.start_line.into() });
        proto::Line { function, line: frame.line.into() }
    }

    fn location(&mut self, profile: &Profile, frames: &[FrameId]) -> i32 {
        if let Some(&known) = self.known_locations.get(frames) {
            return known;
        }
        let leaf = &profile[frames[0]];
        let kind = frame_type(profile, leaf);
        let location = proto::Location {
            mapping: kind.map_or(0, |_| self.mapping(profile, leaf)),
            address: leaf.offset.0,
            lines: frames.iter().map(|&frame| self.line(profile, &profile[frame])).collect(),
            attributes: Vec::from_iter(kind.map(|kind| self.attribute("profile.frame.type", AnyValue::text(kind)))),
        };
        *self.known_locations.entry(frames.to_vec()).or_insert(self.locations.add(location))
    }

    pub fn stack(&mut self, profile: &Profile, stack: StackId) -> i32 {
        let frames = Vec::from_iter(profile.walk(stack));
        let instructions = frames.split_inclusive(|&frame| !profile[frame].inline);
        let locations = instructions.map(|frames| self.location(profile, frames)).collect();
        self.stacks.add(proto::Stack { locations })
    }

    pub fn finish(self) -> proto::Dictionary {
        proto::Dictionary {
            mappings: self.mappings.entries(),
            locations: self.locations.entries(),
            functions: self.functions.entries(),
            links: vec![proto::Link { trace_id: vec![0; 16], span_id: vec![0; 8] }],
            strings: self.strings.entries(),
            attributes: self.attributes.entries(),
            stacks: self.stacks.entries(),
        }
    }
}
