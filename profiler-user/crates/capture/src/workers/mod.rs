//! The slow work: all that reads /proc, a file or a process's memory. Any number of threads may share it.
//!
//! No lock that another process's request needs is held during a read, so a stalled read holds up only its own.

mod cgroups;
mod copies;
mod describe;
mod files;
mod jit;
mod locks;
mod pages;
mod scan;
mod stacks;

use std::sync::Arc;

use spent_ebpf::tables::{PageKey, Row};
use spent_recording::Runtime;
use spent_symbols::binary::DebugSearch;
use spent_sys::files::Root;
use spent_sys::{procfs, task};

use self::cgroups::Cgroups;
pub use self::files::Files;
use self::locks::LockNames;
use self::pages::Pages;
pub use self::scan::scan;
use crate::process::{Argv, Backing, Process};
use crate::request::{Answer, Question, Reply, Request};
use crate::runtimes::{go, recognize};
use crate::unwind::Tables;

/// The kernel's maps that workers use.
pub trait KernelMaps: Send + Sync {
    fn has_page(&self, key: PageKey) -> bool;
    /// It may find no room just now: the next walk that needs the page brings it again.
    fn add_page(&self, key: PageKey, rows: &[Row]);
    /// How often a thread has gone on to a CPU. `None` once it has ended.
    fn arrivals(&self, ledger_key: u64) -> Option<u64>;
    fn load_walker(&self, runtime: Runtime) -> anyhow::Result<()>;
}

pub struct Options {
    pub own_root: Root,
    pub argv: Argv,
    pub max_frames: usize,
    /// Whether interpreters are looked for.
    pub runtimes: bool,
    pub search: DebugSearch,
}

pub struct Workers {
    options: Options,
    files: Files,
    tables: Tables,
    pages: Pages,
    locks: LockNames,
    cgroups: Cgroups,
    kernel: Arc<dyn KernelMaps>,
}

impl Workers {
    pub fn new(options: Options, kernel: Arc<dyn KernelMaps>) -> Self {
        Self {
            files: Files::new(),
            tables: Tables::new(options.search.clone()),
            pages: Pages::new(kernel.clone()),
            locks: LockNames::new(options.search.clone()),
            cgroups: Cgroups::new(&options.own_root),
            kernel,
            options,
        }
    }

    pub fn serve(&self, request: Request) -> Option<Reply> {
        match request {
            Request::Process(process, question) => {
                return Some(Reply::Process(process.pid(), self.answer(process, question)));
            }
            Request::Tidy(time) => {
                let deleted = self.files.close_unused(time);
                self.tables.tidy();
                self.pages.tidy();
                return Some(Reply::Tidied(deleted));
            }
            Request::LoadTable(file) => self.pages.load_whole_table(&file, &self.tables),
            Request::LateNames(lookup) => lookup.complete(),
        }
        None
    }

    /// Ends the work that only later samples would gain by.
    pub fn stop(&self) {
        self.pages.stop();
    }

    fn find_runtimes<'a>(&self, backings: impl Iterator<Item = &'a Backing>) {
        for backing in backings.filter(|_| self.options.runtimes) {
            if let Backing::File(file) = backing {
                file.runtime.get_or_init(|| recognize(file, &self.tables, |runtime| self.kernel.load_walker(runtime)));
            }
        }
    }

    fn answer(&self, process: Process, question: Question) -> Answer {
        match question {
            Question::Scan { time, is_first } => match scan::missed_exec(&process, is_first) {
                Some(comm) => Answer::MissedExec { comm, time },
                None => {
                    let scan = scan(process, &self.files, self.options.argv, time);
                    self.find_runtimes(scan.mappings.iter().map(|mapping| &mapping.backing));
                    Answer::Scanned(Box::new(scan))
                }
            },
            Question::Exec { is_new, record } => {
                Answer::Exec(describe::exec(&process, is_new, record.as_deref(), &self.options.own_root, &self.cgroups))
            }
            Question::Open(mappings) => {
                let backings =
                    Vec::from_iter(mappings.iter().map(|mapping| scan::open(&process, mapping, &self.files)));
                self.find_runtimes(backings.iter().flatten());
                Answer::Opened(backings)
            }
            Question::FindGenerated(mapping) => Answer::Generated(copies::generated_parts(&mapping, &process)),
            Question::Describe { thread_name, is_new_exec } => Answer::Described(describe::process(
                &process,
                thread_name,
                is_new_exec,
                self.options.argv,
                &self.cgroups,
            )),
            Question::Unwind(stacks, state) => Answer::Unwound(self.unwind(&process, stacks, state)),
            Question::ListCode(tid) => {
                let ranges = procfs::executable_mappings(tid).into_iter().map(|range| range.addresses).collect();
                Answer::Code { ranges, read_at: task::monotonic_now() }
            }
            Question::IsExiting => Answer::IsExiting(scan::is_exiting(process.pid())),
            Question::Look(tid) => {
                let look = go::look(&process, tid, &self.tables, self.options.max_frames);
                let frames = look.iter().flat_map(|look| &look.groups).flat_map(|group| &group.stack.frames);
                frames.for_each(|frame| stacks::make_ready(frame, &process));
                Answer::Looked(look)
            }
        }
    }
}
