//! Language runtimes, whose own frames are shown among the native ones.
//!
//! A runtime is recognized by the symbols of a mapped file. For an interpreter, the kernel then walks its [`chain`] of
//! frames with the walker in `spent_ebpf::runtimes`, and [`merge`] puts those among the native frames. A [`jit`] runtime
//! has its frames on the native stack. To add a runtime, write its walker and its folder here, and list it in [`ALL`].

mod chain;
mod code;
mod expected;
pub mod go;
mod jit;
mod jvm;
mod live;
mod memory;
mod merge;
mod php;
mod python;
mod recognize;
mod ruby;
mod v8;

use std::ops::Range;
use std::sync::Arc;

use spent_ebpf::arch::Rule;
use spent_ebpf::runtimes::{self as kernel, Layout, Subject, mix};
use spent_recording::{Address, Runtime as RuntimeId};
use spent_symbols::binary::Glance;

pub use self::chain::Chain;
use self::chain::Description;
pub use self::code::{Code, CodeBook};
pub use self::expected::expected;
use self::jit::JitBuild;
pub use self::jit::{Jit, JitBatch};
pub use self::live::LiveProcess;
use self::memory::ProcessMemory;
pub use self::merge::merge;
use self::recognize::Candidate;
pub use self::recognize::recognize;
use crate::process::{Backing, FileId, Mapping, Process};

const ALL: [&dyn Runtime; 6] = [&python::Python, &ruby::Ruby, &php::Php, &jvm::Jvm, &v8::V8, &go::Go];

pub trait Runtime: Sync {
    /// Its number is also that of its walker.
    fn id(&self) -> RuntimeId;

    /// What a command that starts it is likely to have in it.
    fn command(&self) -> Option<&'static str> {
        Some(self.id().word())
    }

    /// The effect if it cannot be read.
    fn what_is_lacking(&self) -> &'static str {
        "its programs have only native frames"
    }

    /// Whether a file is worth examining.
    fn may_be_in(&self, file: &Glance) -> bool;

    /// `None` if the file is not this runtime after all.
    fn examine(&self, file: &Candidate) -> Option<Result<Build, Unsupported>>;

    /// Makes sense of what its walker copied of a function. This and the rest are for interpreters.
    fn decode(&self, _: &Description) -> Option<Code> {
        None
    }

    /// The name of a function that [`Runtime::decode`] could not qualify.
    fn qualify(&self, _code: &Code, _process: &Process) -> Option<String> {
        None
    }

    /// Whether a name from the process's perf map is that of one of its functions, which the chain has too.
    fn is_published_name(&self, _name: &str) -> bool {
        false
    }

    /// Runs its walker in user space.
    fn walk(&self, _: Subject, _: &mut LiveProcess) {}
}

fn by_id(id: u16) -> Option<&'static dyn Runtime> {
    ALL.into_iter().find(|runtime| runtime.id() as i32 == i32::from(id))
}

/// One file that holds a runtime.
pub struct Build {
    runtime: &'static dyn Runtime,
    /// Absent if it differs from one process to the next.
    layout: Option<Layout>,
    /// The link-time addresses of the function that runs the program's code, with the parts that were split off.
    evaluator: Vec<Range<u64>>,
    compiler: Option<Compiler>,
    /// A runtime that has this has neither of the two above.
    jit: Option<Arc<dyn JitBuild>>,
    goroutines: Option<go::Layout>,
}

/// How a runtime's JIT compiler fits its code into the native stack.
struct Compiler {
    rule: Rule,
    /// Its code is in shared memory, which tells it from that of other compilers.
    is_shared: bool,
    /// The evaluator jumps to that code, whose frame is then the evaluator's own.
    takes_evaluators_frame: bool,
}

/// What was found, as in "Python 3.8".
pub struct Unsupported(pub String);

fn kernel_layout<L: bytemuck::Pod>(layout: L) -> Layout {
    let mut words: Layout = [0; _];
    bytemuck::cast_slice_mut(&mut words)[..size_of::<L>()].copy_from_slice(bytemuck::bytes_of(&layout));
    words
}

impl Build {
    fn new(runtime: &'static dyn Runtime, layout: impl bytemuck::Pod, evaluator: Vec<Range<u64>>) -> Self {
        Self { runtime, layout: Some(kernel_layout(layout)), evaluator, compiler: None, jit: None, goroutines: None }
    }

    fn with_jit(runtime: &'static dyn Runtime, layout: Option<Layout>, jit: impl JitBuild + 'static) -> Self {
        Self { runtime, layout, evaluator: Vec::new(), compiler: None, jit: Some(Arc::new(jit)), goroutines: None }
    }

    fn needs_walker(&self) -> bool {
        self.layout.is_some() || self.jit.is_some()
    }

    pub fn runtime(&self) -> RuntimeId {
        self.runtime.id()
    }
}

/// A runtime in one process.
pub struct Interpreter {
    pub file: FileId,
    build: Arc<Build>,
    bias: u64,
}

impl Interpreter {
    /// The one that a mapping holds, if any.
    pub fn in_mapping(mapping: &Mapping) -> Option<Self> {
        let file = mapping.file()?;
        let build = file.runtime.get()?.as_ref()?.as_ref().ok()?.clone();
        Some(Self { file: file.id, build, bias: mapping.load_bias()? })
    }

    /// The same after a fork.
    pub fn id(&self) -> u64 {
        mix(mix(0, self.file.0.into()), self.bias)
    }

    pub fn is_go(&self) -> bool {
        self.build.goroutines.is_some()
    }

    pub fn is_jit(&self) -> bool {
        self.build.jit.is_some()
    }

    /// `None` for a JIT runtime whose own layout is not known yet.
    pub fn for_kernel(&self, jit_layout: Option<Layout>) -> Option<kernel::Interpreter> {
        let layout = jit_layout.or(self.build.layout)?;
        Some(kernel::Interpreter { id: self.id(), bias: self.bias, runtime: self.build.runtime() as u64, layout })
    }

    /// The rule for a mapping, if that may hold the code of this runtime's compiler.
    pub fn compiled_code_rule(&self, mapping: &Mapping) -> Option<Rule> {
        let compiler = self.build.compiler.as_ref()?;
        matches!(mapping.backing, Backing::Generated { is_shared } if is_shared == compiler.is_shared)
            .then_some(compiler.rule)
    }

    fn is_in_evaluator(&self, address: Address) -> bool {
        self.build.evaluator.iter().any(|part| part.contains(&address.0.wrapping_sub(self.bias)))
    }
}
