//! Which frames of an interpreted program's stacks are kept.

use spent_recording::{Definitions, Module, ModuleKind, Runtime, StackId};

use super::file_name;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Frames {
    #[default]
    All,
    /// In a stack that has interpreted frames, all but the runtime's own native ones.
    App,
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

/// For each stack of a recording, whether it has an interpreted frame. Empty if none has.
pub fn interpreted_stacks(from: &Definitions) -> Vec<bool> {
    let is_script = |module: &Module| module.kind() == ModuleKind::Script;
    if !from.modules.iter().any(is_script) {
        return Vec::new();
    }
    let mut stacks = vec![false; StackId::ROOTS as usize];
    for &(callers, frame) in &from.stacks {
        stacks.push(stacks[callers.0 as usize] || is_script(&from.modules[from.frames[frame.index()].module as usize]));
    }
    stacks
}
