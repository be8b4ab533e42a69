//! Go. Its frames are native ones, so what it adds is the pprof labels of a sample, and the goroutines that are parked.

mod layout;
mod parked;
mod types;

use spent_ebpf::runtimes::{Subject, go};
use spent_recording::Runtime as RuntimeId;
use spent_symbols::binary::{Glance, GoTable};

pub use self::layout::Layout;
pub use self::parked::{Look, look};
use super::{Build, Candidate, LiveProcess, Runtime, Unsupported, kernel_layout};

pub struct Go;

impl Runtime for Go {
    fn id(&self) -> RuntimeId {
        RuntimeId::Go
    }

    /// Any command may be a Go program.
    fn command(&self) -> Option<&'static str> {
        None
    }

    fn what_is_lacking(&self) -> &'static str {
        "its parked goroutines and its labels are not seen"
    }

    fn may_be_in(&self, file: &Glance) -> bool {
        GoTable::SECTIONS.iter().any(|name| file.has_section(name))
    }

    fn examine(&self, file: &Candidate) -> Option<Result<Build, Unsupported>> {
        let build = |layout: Layout| Build {
            runtime: &Go,
            layout: layout.for_labels.map(kernel_layout),
            evaluator: Vec::new(),
            compiler: None,
            jit: None,
            goroutines: Some(layout),
        };
        Some(Layout::of(file.binary).map(build).ok_or_else(|| Unsupported("of an unknown version of Go".to_owned())))
    }

    fn walk(&self, subject: Subject, process: &mut LiveProcess) {
        process.walk::<go::Go>(subject);
    }
}
