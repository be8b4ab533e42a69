//! A stack after unwinding, in a form that needs neither its process nor its mappings any more.

use std::sync::Arc;

use spent_recording::{Address, FileOffset, Module, ModuleKind, Owner, PprofLabel, Runtime, Tier, Truncation};

use crate::process::MappedFile;
use crate::record::Task;
use crate::runtimes::Code;

#[derive(Clone)]
pub enum RawFrame {
    /// Code from a file. It is symbolized when the window closes.
    Native {
        file: Arc<MappedFile>,
        offset: FileOffset,
    },
    /// Generated code, and the offset in its function.
    Jit {
        name: Box<str>,
        offset: u64,
    },
    /// Generated code that its runtime has not named yet.
    UnnamedJit {
        address: Address,
        source: Arc<JitSource>,
    },
    /// A function of the program that a runtime runs.
    Script {
        code: Arc<Code>,
        line: u32,
        tier: Tier,
    },
    /// Code that a runtime generated for its own use.
    Stub(Runtime, Arc<str>),
    /// The machine code that an interpreter's JIT compiler made. The interpreter's own frames tell what it runs.
    Compiled(Runtime),
    Unmapped(Address),
}

/// Where the names of a process's generated code would come from.
pub struct JitSource {
    pub owner: Option<Owner>,
    /// Its perf map or jitdump was not read whole.
    pub is_past_limit: bool,
    /// Why its runtime could not be read.
    pub trouble: Option<String>,
}

#[derive(Clone, Default)]
pub struct UserStack {
    /// Leaf first.
    pub frames: Vec<RawFrame>,
    pub truncation: Option<Truncation>,
    /// The address of an interpreter's state for the thread, or 0.
    pub thread_state: u64,
    pub lock_wait: Option<Box<LockWait>>,
    /// One of [`spent_recording::object`], if the runtime tells what the thread waits for.
    pub wait_object: Option<&'static str>,
    /// Those of the goroutine, and whether it may have more.
    pub labels: Vec<PprofLabel>,
    pub lacks_labels: bool,
}

/// A wait for an interpreter's global lock.
#[derive(Clone)]
pub struct LockWait {
    /// As it was when the wait ended. It has the interpreter's frames alone.
    pub holder: UserStack,
    /// Known once the holder has been in a record of its own.
    pub holders_task: Option<Task>,
}

/// A module that has no file.
pub fn bare_module(kind: ModuleKind, path: &str) -> Module {
    Module { kind: kind.into(), path: path.to_owned(), ..Module::default() }
}

impl RawFrame {
    /// Whether it can be written with no help from a worker.
    pub fn is_ready(&self) -> bool {
        match self {
            Self::Native { file, .. } => file.module.get().is_some(),
            Self::Script { code, .. } => code.qualified_name().is_some(),
            _ => true,
        }
    }
}

impl UserStack {
    /// Stands for a stack that was dropped, because its process kept the workers waiting.
    pub fn dropped() -> Self {
        Self { truncation: Some(Truncation::Backlog), ..Self::default() }
    }

    /// With those of the lock's holder.
    pub fn all_frames(&self) -> impl Iterator<Item = &RawFrame> {
        self.frames.iter().chain(self.lock_wait.iter().flat_map(|wait| &wait.holder.frames))
    }
}

/// A place in the kernel. It holds no address, since a recording must not give one away.
pub struct KernelFrame {
    pub module: Arc<Module>,
    /// Empty if it has none.
    pub function: Box<str>,
    pub offset: u64,
    /// Whether the code can never be unloaded.
    pub is_built_in: bool,
}
