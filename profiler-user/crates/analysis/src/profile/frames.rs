//! Which frames are kept, of a program that has a runtime.

use spent_recording::{Definitions, Module, ModuleKind, Runtime, StackId};

use super::file_name;
use super::import::NameIn;
use super::rust::{self, Rust};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Frames {
    #[default]
    All,
    /// In a stack that has interpreted frames or a Rust program's own, all but those of the runtime.
    App,
    /// As `App`, but Rust keeps all its frames unless the recording has a script or an async executor.
    Usual,
    /// All but the interpreted ones.
    Native,
}

/// How the names of each runtime's own functions start.
const PREFIXES: [(Runtime, &[&str]); 5] = [
    (Runtime::Python, &["Py", "_Py", "_TAIL_CALL_"]),
    (Runtime::Ruby, &["rb_", "ruby_", "vm_"]),
    (Runtime::Php, &["zend_", "ZEND_", "php_", "zif_", "zim_", "execute_ex"]),
    (Runtime::Jvm, &["JVM_"]),
    (Runtime::V8, &[]),
];
const COLLECTORS: [&str; 2] = ["v8::internal::Heap::CollectGarbage(", "v8::internal::IncrementalMarking::Step("];

/// Whether a native function is part of a runtime. A program that links one in has code of its own in that file,
/// and then only the name can tell.
pub fn is_runtimes_own(module: &Module, function: &str) -> bool {
    let file = file_name(&module.path);
    if module.runtime() == Runtime::V8 && module.kind() == ModuleKind::File {
        // Node.js has OpenSSL, zlib and others linked in, which stay. So does the sign of a garbage collection.
        let is_own = ["v8::", "node::", "heap::base::", "cppgc::"].iter().any(|space| function.contains(space))
            || ["Builtins_", "uv_", "PushAllRegisters", file].iter().any(|start| function.starts_with(start));
        let is_collector = COLLECTORS.iter().any(|start| function.starts_with(start)) && !function.contains(")::");
        return is_own && !is_collector;
    }
    let Some(&(runtime, prefixes)) = PREFIXES.iter().find(|(runtime, _)| *runtime == module.runtime()) else {
        return false;
    };
    let is_runtime_alone = module.kind() == ModuleKind::Jit || file.contains(runtime.word());
    module.kind() != ModuleKind::Script && (is_runtime_alone || prefixes.iter().any(|it| function.starts_with(it)))
}

pub fn has_executor(from: &Definitions) -> bool {
    from.names.iter().flat_map(|names| &names.strings).any(|name| rust::is_scheduler(name))
}

/// For each stack of a recording, whether it has a frame that a runtime serves. Empty if none can have.
pub(super) fn served_stacks(from: &Definitions, names: &[Option<NameIn>], frames: Frames) -> Vec<bool> {
    let is_script = |module: &Module| module.kind() == ModuleKind::Script;
    if frames != Frames::App && !from.modules.iter().any(is_script) && !has_executor(from) {
        return Vec::new();
    }
    let is_own_rust = |&(names, name): &NameIn| {
        let text = |index: u32| names.strings[index as usize].as_str();
        name.locations.iter().any(|at| Rust::of(text(at.function), text(at.file)) == Some(Rust::Own))
    };
    let is_served = from.frames.iter().zip(names).map(|(frame, name)| match &from.modules[frame.module as usize] {
        module if module.kind() == ModuleKind::File => name.as_ref().is_some_and(is_own_rust),
        module => is_script(module),
    });
    let (is_served, mut stacks) = (Vec::from_iter(is_served), vec![false; StackId::ROOTS as usize]);
    for &(callers, frame) in &from.stacks {
        stacks.push(stacks[callers.0 as usize] || is_served[frame.index()]);
    }
    stacks
}
