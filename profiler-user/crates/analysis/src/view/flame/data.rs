//! The profile as the page's script reads it. page/data.js describes each field.

use std::collections::BTreeMap;

use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap};
use serde::Serialize;

use super::labels;
use crate::profile::{CauseId, Frame, FrameId, FrameKind, RUNNING, StackId, ThreadId, file_name};
use crate::query::diff::{Comparison, Name};
use crate::query::{Quality, Row, Selection, Unit};
use crate::view::heading::title;
use crate::view::quality;
use crate::view::text::{fit, safe};

/// Gives the text of a frame's line, where the page should have it.
pub type SourceText<'a> = &'a mut dyn FnMut(&Frame) -> Option<String>;

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Data {
    pub title: String,
    pub facts: Vec<String>,
    pub notes: Vec<String>,
    unit: String,
    functions: Vec<Function>,
    files: Vec<String>,
    sites: Sites,
    source: BTreeMap<u32, String>,
    kernel_site: u32,
    stacks: Stacks,
    threads: Vec<Thread>,
    causes: Vec<Cause>,
    channels: &'static [&'static str],
    rows: Rows,
    time: Option<Time>,
    noise: Option<Noise>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
enum Kind {
    User,
    Kernel,
    Group,
    Wait,
}

#[derive(Clone, PartialEq, Eq, Hash, Serialize)]
struct Function {
    name: String,
    module: String,
    kind: Kind,
    /// Tells apart modules with one file name.
    #[serde(skip)]
    module_number: usize,
}

#[derive(Default, Serialize)]
struct Sites {
    func: Vec<u32>,
    file: Vec<u32>,
    line: Vec<u32>,
    inlined: Vec<u8>,
}

#[derive(Default, Serialize)]
struct Stacks {
    up: Vec<u32>,
    site: Vec<u32>,
}

#[derive(Serialize)]
struct Thread {
    command: u32,
    process: u32,
    thread: u32,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Cause {
    site: u32,
    waker: String,
    waker_stack: u32,
}

#[derive(Default, Serialize)]
struct Rows {
    stack: Vec<u32>,
    thread: Vec<u32>,
    cause: Vec<u32>,
    channel: Vec<u8>,
    weight: Vec<u64>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Time {
    start_ns: u64,
    end_ns: u64,
    bucket_ns: u64,
    clock_ms: Option<u64>,
    row: Vec<u32>,
    bucket: Vec<u64>,
    weight: Vec<u64>,
}

#[derive(Serialize)]
struct Noise {
    bound: f64,
    quantum: [f64; 2],
    capacity: [f64; 2],
    variance: Vec<f64>,
}

impl Data {
    pub fn of(selection: &Selection, source: SourceText) -> Self {
        let mut tables = Tables::new(&selection.unit);
        let mut time = Time {
            start_ns: selection.span.start,
            end_ns: selection.span.end,
            bucket_ns: selection.slice_ns,
            clock_ms: (selection.facts.recordings > 1).then_some(selection.origin.0 / 1_000_000),
            ..Time::default()
        };
        let mut importer = Importer::new(&mut tables, selection, None, source);
        let mut known = FxHashMap::default();
        for row in &selection.rows {
            let key = (row.stack, row.thread, row.cause);
            let index = *known.entry(key).or_insert_with(|| importer.row(row, row.state as u8, 0));
            let weight = &mut importer.tables.data.rows.weight[index as usize];
            *weight = weight.saturating_add(row.amount.value);
            time.row.push(index);
            time.bucket.push((row.time - time.start_ns) / time.bucket_ns);
            time.weight.push(row.amount.value);
        }
        let quality = Quality::of(selection);
        let summary = format!("Quality: {}", quality::summary(selection, &quality));
        let warnings = quality::unfinished(selection).into_iter().chain(quality::why_empty(selection));
        let notes =
            warnings.chain(selection.notes.clone()).chain([summary]).chain(quality::faults(selection, &quality));
        Self {
            title: title(selection),
            facts: labels::facts(selection, &quality),
            notes: notes.collect(),
            channels: &["running", "runnable", "blocked"],
            time: Some(time),
            ..tables.finish()
        }
    }

    /// The caller supplies the title, the facts and the notes.
    pub fn of_comparison(comparison: &Comparison) -> Self {
        let mut tables = Tables::new(comparison.unit());
        // A function that both sides have is one entry, whatever its module is called on each.
        let modules = comparison.functions.iter().map(|function| (&function.name, function.module.as_str())).collect();
        let mut variance = Vec::new();
        for (channel, side) in (0..).zip(&comparison.sides) {
            let mut no_source = |_: &Frame| None;
            let mut importer =
                Importer::new(&mut tables, &side.selection, Some((&side.names, &modules)), &mut no_source);
            for row in &side.selection.rows {
                let estimate = side.estimate(row);
                importer.row(row, channel, estimate.weight.round() as u64);
                variance.push(estimate.variance);
            }
        }
        let test = comparison.test;
        let noise = Noise { bound: test.bound, quantum: test.quantum, capacity: test.capacity, variance };
        Self { channels: &["before", "after"], noise: Some(noise), ..tables.finish() }
    }
}

/// What the selections on one page share.
#[derive(Default)]
struct Tables {
    data: Data,
    functions: IndexSet<Function>,
    files: IndexSet<String>,
    sites: FxHashMap<(u32, u32, u32, bool), u32>,
    /// Each node's parent and site.
    nodes: IndexSet<(u32, u32), FxBuildHasher>,
}

impl Tables {
    fn new(unit: &Unit) -> Self {
        let mut tables = Self::default();
        tables.files.insert(String::new());
        tables.nodes.insert((0, u32::MAX));
        tables.data.causes.push(Cause::default());
        tables.data.kernel_site = tables.label("[kernel]".to_owned(), "", Kind::User);
        tables.data.unit = match unit {
            Unit::Nanos => "ns".to_owned(),
            Unit::Events(event) => safe(event).into_owned(),
        };
        tables
    }

    fn site(&mut self, function: Function, file: &str, line: u32, inlined: bool) -> u32 {
        let function = self.functions.insert_full(function).0 as u32;
        let file = self.files.insert_full(safe(file).into_owned()).0 as u32;
        let sites = &mut self.data.sites;
        *self.sites.entry((function, file, line, inlined)).or_insert_with(|| {
            sites.func.push(function);
            sites.file.push(file);
            sites.line.push(line);
            sites.inlined.push(inlined.into());
            sites.func.len() as u32 - 1
        })
    }

    fn label(&mut self, name: String, within: &str, kind: Kind) -> u32 {
        self.site(Function { name, module: within.to_owned(), kind, module_number: 0 }, "", 0, false)
    }

    fn finish(self) -> Data {
        let nodes =
            (0..).zip(self.nodes).map(|(node, (parent, site))| (node - parent, if node == 0 { 0 } else { site }));
        let (up, site) = nodes.unzip();
        let (functions, files) = (Vec::from_iter(self.functions), Vec::from_iter(self.files));
        Data { functions, files, stacks: Stacks { up, site }, ..self.data }
    }
}

/// In a diff: the name of each function, and the module of each name.
type Renaming<'a> = (&'a [Name], &'a FxHashMap<&'a Name, &'a str>);

/// Translates one selection's IDs into the page's, each on first use.
struct Importer<'a> {
    tables: &'a mut Tables,
    selection: &'a Selection,
    renaming: Option<Renaming<'a>>,
    source: SourceText<'a>,
    sites: FxHashMap<FrameId, u32>,
    /// By `StackId`; 0 until it is known.
    nodes: Vec<u32>,
    threads: FxHashMap<ThreadId, u32>,
    causes: FxHashMap<CauseId, u32>,
}

impl<'a> Importer<'a> {
    fn new(
        tables: &'a mut Tables,
        selection: &'a Selection,
        renaming: Option<Renaming<'a>>,
        source: SourceText<'a>,
    ) -> Self {
        let (sites, threads, nodes) =
            (FxHashMap::default(), FxHashMap::default(), vec![0; selection.profile.stack_count()]);
        Self {
            tables,
            selection,
            renaming,
            source,
            sites,
            nodes,
            threads,
            causes: FxHashMap::from_iter([(RUNNING, 0)]),
        }
    }

    fn row(&mut self, row: &Row, channel: u8, weight: u64) -> u32 {
        let (stack, thread, cause) = (self.stack(row.stack), self.thread(row.thread), self.cause(row.cause));
        let rows = &mut self.tables.data.rows;
        rows.stack.push(stack);
        rows.thread.push(thread);
        rows.cause.push(cause);
        rows.channel.push(channel);
        rows.weight.push(weight);
        rows.weight.len() as u32 - 1
    }

    fn stack(&mut self, mut stack: StackId) -> u32 {
        let mut unknown = Vec::new();
        while let Some((callers, frame)) = self.selection.profile.split_leaf(stack)
            && self.nodes[stack.index()] == 0
        {
            unknown.push((stack, frame));
            stack = callers;
        }
        let mut node = self.nodes[stack.index()];
        for (stack, frame) in unknown.into_iter().rev() {
            let site = self.site(frame);
            node = self.tables.nodes.insert_full((node, site)).0 as u32;
            self.nodes[stack.index()] = node;
        }
        node
    }

    fn site(&mut self, id: FrameId) -> u32 {
        let profile = &self.selection.profile;
        *self.sites.entry(id).or_insert_with(|| {
            let frame = &profile[id];
            let (name, module, module_number) = match self.renaming {
                Some((names, modules)) => {
                    let matched = &names[frame.function.index()];
                    let path = modules.get(matched).copied().unwrap_or(&profile[frame.module].path);
                    (matched.label().into(), path, matched.module_class)
                }
                None => {
                    let module = profile[frame.function].module;
                    (profile.label(frame.function), profile[module].path.as_str(), module.index())
                }
            };
            let kind = if frame.kind == FrameKind::Kernel { Kind::Kernel } else { Kind::User };
            let function = Function {
                name: safe(&name).into_owned(),
                module: safe(file_name(module)).into_owned(),
                kind,
                module_number,
            };
            let site = self.tables.site(function, profile.file(frame).unwrap_or(""), frame.line, frame.inline);
            if let Some(text) = (self.source)(frame) {
                self.tables.data.source.insert(site, fit(&safe(&text.trim().replace('\t', " ")), 200).into_owned());
            }
            site
        })
    }

    fn thread(&mut self, id: ThreadId) -> u32 {
        let (selection, tables) = (self.selection, &mut *self.tables);
        *self.threads.entry(id).or_insert_with(|| {
            let (thread, process) = (&selection.profile[id], selection.profile.process_of(id));
            let process_name = labels::process(selection, thread.process);
            let entry = Thread {
                command: tables.label(safe(&process.command).into_owned(), "", Kind::Group),
                thread: tables.label(
                    format!("{} (tid {})", safe(&thread.comm), thread.tid()),
                    &process_name,
                    Kind::Group,
                ),
                process: tables.label(process_name, "", Kind::Group),
            };
            tables.data.threads.push(entry);
            tables.data.threads.len() as u32 - 1
        })
    }

    fn cause(&mut self, id: CauseId) -> u32 {
        if let Some(&known) = self.causes.get(&id) {
            return known;
        }
        let profile = &self.selection.profile;
        let cause = Cause {
            site: self.tables.label(labels::wait(&profile[id]), "", Kind::Wait),
            waker: labels::waker(profile, &profile[id]),
            waker_stack: profile[id].waker.map_or(0, |waker| self.stack(waker.stack)),
        };
        self.tables.data.causes.push(cause);
        *self.causes.entry(id).or_insert(self.tables.data.causes.len() as u32 - 1)
    }
}
