//! One recording being written, and what its IDs stand for.

use std::io::{self, Write};
use std::sync::Arc;

use rustc_hash::FxHashMap;
use spent_recording::{Frame, FrameId, Header, Module, ModuleId, Nanos, ProcessId, ThreadId, Totals, Writer};
use spent_symbols::binary::Binary;
use spent_symbols::{LateNames, Symbolizer};
use spent_sys::task;

use crate::process::ProcessKey;

pub type Output = Box<dyn Write + Send>;

const RAISE_FILE_LIMIT: &str = "raise the limit on open files (`ulimit -n`, or LimitNOFILE), and record again";

pub struct Window {
    pub writer: Writer<Output>,
    /// Time 0, on the monotonic clock.
    origin: u64,
    /// Since the last flush.
    pub totals: Totals,
    pub processes: FxHashMap<ProcessKey, ProcessId>,
    pub threads: FxHashMap<(ProcessId, u32, [u64; 2]), ThreadId>,
    /// By the ID of each mapped file.
    pub modules: FxHashMap<u32, ModuleId>,
    pub kernel_frames: FxHashMap<u64, FrameId>,
    /// By module.
    binaries: Vec<Option<Arc<Binary>>>,
    /// Names of generated code that came after its frames were written.
    pub late_names: LateNames,
    /// The modules whose files could not be held open.
    lacked_descriptors: Vec<ModuleId>,
}

/// A window that lacks only the names of its files' frames. Those can take a while, on any thread.
pub struct UnnamedWindow {
    writer: Writer<Output>,
    binaries: Vec<Option<Arc<Binary>>>,
    late_names: LateNames,
    lacked_descriptors: Vec<ModuleId>,
}

impl Window {
    pub fn new(output: Output, header: &Header, origin: u64) -> io::Result<Self> {
        Ok(Self {
            writer: Writer::new(output, header)?,
            origin,
            totals: Totals::default(),
            processes: FxHashMap::default(),
            threads: FxHashMap::default(),
            modules: FxHashMap::default(),
            kernel_frames: FxHashMap::default(),
            binaries: Vec::new(),
            late_names: LateNames::default(),
            lacked_descriptors: Vec::new(),
        })
    }

    pub fn time(&self, monotonic: u64) -> Nanos {
        monotonic.saturating_sub(self.origin)
    }

    /// Absent for a time before the window.
    pub fn time_within(&self, monotonic: u64) -> Option<Nanos> {
        monotonic.checked_sub(self.origin)
    }

    pub fn add_module(&mut self, module: Module, binary: Option<Arc<Binary>>) -> ModuleId {
        let id = self.writer.module(module);
        if self.binaries.len() <= id.index() {
            self.binaries.resize(id.index() + 1, None);
        }
        self.binaries[id.index()] = binary;
        id
    }

    pub fn note_lack_of_descriptor(&mut self, module: ModuleId) {
        if self.lacked_descriptors.is_empty() {
            let trouble = "more files are mapped than spent may hold open, so some code has no names or callers";
            self.totals.warnings.push(format!("{trouble}: {RAISE_FILE_LIMIT}"));
        }
        self.lacked_descriptors.push(module);
    }

    pub fn flush(&mut self) -> io::Result<()> {
        // Files that nothing maps any more are held only for their names.
        self.binaries.iter_mut().flatten().filter_map(Arc::get_mut).for_each(Binary::forget_tables);
        self.writer.flush(std::mem::take(&mut self.totals))
    }

    pub fn close(self) -> UnnamedWindow {
        let Self { writer, binaries, late_names, lacked_descriptors, .. } = self;
        UnnamedWindow { writer, binaries, late_names, lacked_descriptors }
    }
}

impl UnnamedWindow {
    /// Appends the names, which finishes the recording.
    pub fn finish(self, symbolizer: &mut Symbolizer) -> io::Result<()> {
        let (modules, mut frames): (_, Vec<Frame>) = self.writer.modules_and_frames();
        self.late_names.fill_in(&mut frames);
        task::never_keep_large_blocks();
        let mut names = symbolizer.symbolize(&modules, &frames, &self.binaries);
        self.late_names.correct(&mut names);
        for note in names.modules.iter_mut().filter(|note| self.lacked_descriptors.contains(&ModuleId(note.module))) {
            RAISE_FILE_LIMIT.clone_into(&mut note.remedy);
        }
        self.writer.finish(names).map(drop)
    }
}
