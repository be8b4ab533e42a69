//! Translates a selection's IDs into the page's, each on first use.

use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::data::{Cause, Data, Function, Kind, Stacks, Thread, flag};
use super::labels;
use crate::profile::rust::{self, Rust};
use crate::profile::{Frame, FrameId, FrameKind, FunctionId, StackId, ThreadId, Truncation, is_runtimes_own};
use crate::query::{Row, Selection, Unit};
use crate::view::text::{fit, safe};

/// What the selections on one page share.
#[derive(Default)]
pub struct Tables {
    pub data: Data,
    functions: IndexSet<Function, FxBuildHasher>,
    files: IndexSet<String, FxBuildHasher>,
    sites: FxHashMap<(u32, u32, u32, u8), u32>,
    /// Each node's parent and site.
    nodes: IndexSet<(u32, u32), FxBuildHasher>,
}

impl Tables {
    pub fn new(unit: &Unit) -> Self {
        let mut tables = Self::default();
        tables.files.insert(String::new());
        tables.nodes.insert((0, u32::MAX));
        tables.data.causes.push(Cause::default());
        tables.data.wakers.push(String::new());
        tables.data.kernel_site = tables.label("[kernel]", "", Kind::User);
        tables.data.unit = match unit {
            Unit::Nanos => "ns".to_owned(),
            Unit::Events(event) => safe(event).into_owned(),
        };
        tables
    }

    fn site(&mut self, function: Function, (file, line): (&str, u32), flags: u8) -> u32 {
        let function = self.functions.insert_full(function).0 as u32;
        let file = self.files.insert_full(safe(file).into_owned()).0 as u32;
        let sites = &mut self.data.sites;
        *self.sites.entry((function, file, line, flags)).or_insert_with(|| {
            sites.func.push(function);
            sites.file.push(file);
            sites.line.push(line);
            sites.flags.push(flags);
            sites.func.len() as u32 - 1
        })
    }

    /// The site of a frame that is not code.
    pub fn label(&mut self, name: &str, within: &str, kind: Kind) -> u32 {
        self.site(Function::new(name, within, kind, 0), ("", 0), 0)
    }

    pub fn index_of(&self, function: &Function) -> Option<u32> {
        self.functions.get_index_of(function).map(|index| index as u32)
    }

    pub fn add_cause(&mut self, cause: Cause) -> u32 {
        self.data.causes.push(cause);
        self.data.causes.len() as u32 - 1
    }

    pub fn finish(self) -> Data {
        let nodes =
            (0..).zip(self.nodes).map(|(node, (parent, site))| (node - parent, if node == 0 { 0 } else { site }));
        let (up, site) = nodes.unzip();
        let (functions, files) = (Vec::from_iter(self.functions), Vec::from_iter(self.files));
        Data { functions, files, stacks: Stacks { up, site }, ..self.data }
    }
}

impl Function {
    pub fn new(name: &str, module: &str, kind: Kind, module_number: usize) -> Self {
        Self { name: safe(name).into_owned(), module: safe(module).into_owned(), kind, module_number }
    }
}

/// What the page calls things. A comparison calls BEFORE's as AFTER does.
pub trait Naming {
    fn function(&self, id: FunctionId) -> Function;
    /// A file and a line.
    fn place(&self, frame: &Frame) -> (&str, u32);
    fn command<'a>(&'a self, command: &'a str) -> &'a str;
    fn source_text(&mut self, frame: &Frame) -> Option<String>;
}

pub struct Importer<'a> {
    pub tables: &'a mut Tables,
    pub selection: &'a Selection,
    pub has_runtime_frames: bool,
    naming: &'a mut dyn Naming,
    sites: FxHashMap<(FrameId, u8), u32>,
    /// By `StackId`; 0 until it is known.
    nodes: Vec<u32>,
    threads: FxHashMap<ThreadId, u32>,
}

impl<'a> Importer<'a> {
    pub fn new(tables: &'a mut Tables, selection: &'a Selection, naming: &'a mut dyn Naming) -> Self {
        let nodes = vec![0; selection.profile.stack_count()];
        let has_runtime_frames = selection.profile.has_runtime_frames;
        Self {
            tables,
            selection,
            has_runtime_frames,
            naming,
            sites: FxHashMap::default(),
            nodes,
            threads: FxHashMap::default(),
        }
    }

    pub fn row(&mut self, row: &Row, cause: u32, channel: u8, weight: u64) -> u32 {
        let (stack, thread) = (self.stack(row.stack), self.thread(row.thread));
        let rows = &mut self.tables.data.rows;
        rows.stack.push(stack);
        rows.thread.push(thread);
        rows.cause.push(cause);
        rows.channel.push(channel);
        rows.weight.push(weight);
        rows.weight.len() as u32 - 1
    }

    pub fn stack(&mut self, mut stack: StackId) -> u32 {
        let mut unknown = Vec::new();
        while let Some((callers, frame)) = self.selection.profile.split_leaf(stack)
            && self.nodes[stack.index()] == 0
        {
            unknown.push((stack, frame));
            stack = callers;
        }
        let mut node = self.nodes[stack.index()];
        for (stack, frame) in unknown.into_iter().rev() {
            let callers_flags = self.tables.data.sites.flags.get(self.tables.nodes[node as usize].1 as usize);
            let site = self.site(frame, self.flags(stack, frame, callers_flags.copied().unwrap_or(0)));
            node = self.tables.nodes.insert_full((node, site)).0 as u32;
            self.nodes[stack.index()] = node;
        }
        node
    }

    /// They let the page drop the frames that `--frames` would.
    fn flags(&self, stack: StackId, frame: FrameId, callers_flags: u8) -> u8 {
        let (profile, frame) = (&self.selection.profile, &self.selection.profile[frame]);
        let dropped = match frame.kind {
            kind if kind.is_script() => flag::SERVED | flag::NOT_NATIVE,
            FrameKind::Marker if profile.truncation(stack) == Some(Truncation::RuntimeNotReady) => flag::NOT_NATIVE,
            _ if !self.has_runtime_frames => 0,
            _ if profile.rust(frame) == Some(Rust::Own) => flag::SERVED,
            _ if rust::is_landmark(profile.name(frame)) => flag::NOT_APP,
            _ if profile.rust(frame) == Some(Rust::Runtime) => flag::NEVER_APP,
            _ if frame.inline => callers_flags & flag::NOT_APP,
            _ if is_runtimes_own(&profile[frame.module], profile.name(frame)) => flag::NOT_APP,
            _ => 0,
        };
        dropped | if frame.inline { flag::INLINED } else { 0 }
    }

    fn site(&mut self, id: FrameId, flags: u8) -> u32 {
        let frame = &self.selection.profile[id];
        *self.sites.entry((id, flags)).or_insert_with(|| {
            let site = self.tables.site(self.naming.function(frame.function), self.naming.place(frame), flags);
            if let Some(text) = self.naming.source_text(frame) {
                self.tables.data.source.insert(site, fit(&safe(&text.trim().replace('\t', " ")), 200).into_owned());
            }
            site
        })
    }

    /// The site that stands for the thread.
    pub fn thread_site(&mut self, id: ThreadId) -> u32 {
        let thread = self.thread(id);
        self.tables.data.threads[thread as usize].thread
    }

    fn thread(&mut self, id: ThreadId) -> u32 {
        let (selection, tables, profile) = (self.selection, &mut *self.tables, &self.selection.profile);
        *self.threads.entry(id).or_insert_with(|| {
            // A thread is one lane through its renames and execs.
            let latest = selection.facts.ledger.get(&profile[id].identity).map_or(id, |entry| entry.thread);
            let [process, latest_process] = [id, latest].map(|it| labels::process(selection, profile[it].process));
            let name = if selection.is_of_goroutines() {
                labels::goroutines(profile, id)
            } else {
                labels::thread(profile, latest)
            };
            let entry = Thread {
                command: tables.label(self.naming.command(&profile.process_of(id).command), "", Kind::Group),
                thread: tables.label(&name, &latest_process, Kind::Group),
                process: tables.label(&process, "", Kind::Group),
            };
            tables.data.threads.push(entry);
            tables.data.threads.len() as u32 - 1
        })
    }
}
