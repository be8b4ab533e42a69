//! Interpreters, whose own frames are merged with the native ones.
//!
//! A runtime is recognized by the symbols of a mapped file. From then on the kernel walks its [`chain`] of frames with
//! the walker in `spent_ebpf::runtimes`, and [`merge`] puts those among the native frames. To add a runtime, write its
//! walker and its folder here, and list it in [`ALL`].

mod chain;
mod code;
mod expected;
mod live;
mod merge;
mod php;
mod python;
mod recognize;
mod ruby;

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
pub use self::live::LiveProcess;
pub use self::merge::merge;
use self::recognize::Candidate;
pub use self::recognize::recognize;
use crate::process::{Backing, FileId, Mapping, Process};

const ALL: [&dyn Runtime; 3] = [&python::Python, &ruby::Ruby, &php::Php];

pub trait Runtime: Sync {
    /// Its number is also that of its walker.
    fn id(&self) -> RuntimeId;

    /// Whether a file is worth examining.
    fn may_be_in(&self, file: &Glance) -> bool;

    /// `None` if the file is not this runtime after all.
    fn examine(&self, file: &Candidate) -> Option<Result<Build, Unsupported>>;

    /// Makes sense of what its walker copied of a function.
    fn decode(&self, description: &Description) -> Option<Code>;

    /// The name of a function that [`Runtime::decode`] could not qualify.
    fn qualify(&self, _code: &Code, _process: &Process) -> Option<String> {
        None
    }

    /// Whether a name from the process's perf map is that of one of its functions, which the chain has too.
    fn is_published_name(&self, _name: &str) -> bool {
        false
    }

    /// Runs its walker in user space.
    fn walk(&self, subject: Subject, process: &mut LiveProcess);
}

fn by_id(id: u16) -> Option<&'static dyn Runtime> {
    ALL.into_iter().find(|runtime| runtime.id() as i32 == id.into())
}

/// One file that holds a runtime.
pub struct Build {
    runtime: &'static dyn Runtime,
    layout: Layout,
    /// The link-time addresses of the function that runs the program's code, with the parts that were split off.
    evaluator: Vec<Range<u64>>,
    compiler: Option<Compiler>,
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

impl Build {
    fn new(runtime: &'static dyn Runtime, layout: impl bytemuck::Pod, evaluator: Vec<Range<u64>>) -> Self {
        let mut words: Layout = [0; _];
        bytemuck::cast_slice_mut(&mut words)[..size_of_val(&layout)].copy_from_slice(bytemuck::bytes_of(&layout));
        Self { runtime, layout: words, evaluator, compiler: None }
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

    pub fn for_kernel(&self) -> kernel::Interpreter {
        let Build { runtime, layout, .. } = *self.build;
        kernel::Interpreter { id: self.id(), bias: self.bias, runtime: runtime.id() as u64, layout }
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
