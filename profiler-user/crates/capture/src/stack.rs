//! A stack after unwinding, in a form that needs neither its process nor its mappings any more.

use std::sync::Arc;

use spent_recording::{Address, FileOffset, Module, ModuleKind, Owner, Truncation};

use crate::process::MappedFile;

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
    Unmapped(Address),
}

/// Where the names of a process's generated code would come from.
pub struct JitSource {
    pub owner: Option<Owner>,
    /// Its perf map or jitdump was not read whole.
    pub is_past_limit: bool,
}

#[derive(Clone, Default)]
pub struct UserStack {
    /// Leaf first.
    pub frames: Vec<RawFrame>,
    pub truncation: Option<Truncation>,
}

/// A module that has no file.
pub fn bare_module(kind: ModuleKind, path: &str) -> Module {
    Module { kind: kind.into(), path: path.to_owned(), ..Module::default() }
}

impl RawFrame {
    /// Whether it can be written with no help from a worker.
    pub fn is_ready(&self) -> bool {
        !matches!(self, Self::Native { file, .. } if file.module.get().is_none())
    }
}

impl UserStack {
    /// Stands for a stack that was dropped, because its process kept the workers waiting.
    pub fn dropped() -> Self {
        Self { frames: Vec::new(), truncation: Some(Truncation::Backlog) }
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
