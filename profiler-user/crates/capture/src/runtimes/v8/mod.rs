//! V8, as Node.js 18 to 26 have it.

mod bailouts;
mod compiled;
mod frames;
mod functions;
mod heap;
mod layout;
mod positions;
mod scopes;
mod scripts;

use std::ops::Range;
use std::sync::Arc;

use spent_ebpf::runtimes::jit::{Frame, v8};
use spent_recording::{Address, Runtime as RuntimeId};
use spent_symbols::binary::{Binary, Glance};

use self::compiled::{CodeSpace, Context};
use self::frames::Namer;
use self::functions::Functions;
use self::layout::{Layout, VERSION_SYMBOLS};
use super::jit::{Jit, JitBuild, LateMachine, Naming, NotedFrame, Reader};
use super::{Build, Candidate, Code, Runtime, Unsupported, kernel_layout};
use crate::stack::RawFrame;

/// They take more than a megabyte.
const FEWEST_BUILTIN_BYTES: u64 = 512 << 10;

pub struct V8;

struct Library {
    layout: Layout,
    /// The file offsets of the built-ins, which V8's own compiler made.
    builtins: Range<u64>,
    bytecode_sizes: Vec<u8>,
    regexp: Arc<Code>,
}

struct Process {
    library: Arc<Library>,
    functions: Functions,
    code_space: CodeSpace,
}

/// They have no symbols in a stripped file, but they are all of its code that has no CFI.
fn builtins(binary: &Binary) -> Option<Range<u64>> {
    let entries = binary.cfi().entries_in(0..u64::MAX);
    let gap = entries.windows(2).map(|pair| pair[0].end()..pair[1].start).max_by_key(|gap| gap.end - gap.start)?;
    let start = binary.offset_of(gap.start)?.0;
    Some(start..start + (gap.end - gap.start)).filter(|_| gap.end - gap.start >= FEWEST_BUILTIN_BYTES)
}

impl Runtime for V8 {
    fn id(&self) -> RuntimeId {
        RuntimeId::V8
    }

    fn command(&self) -> Option<&'static str> {
        Some("node")
    }

    fn may_be_in(&self, file: &Glance) -> bool {
        file.may_export("v8dbg_off_fp_function")
    }

    fn examine(&self, file: &Candidate) -> Option<Result<Build, Unsupported>> {
        let [major, minor] = file.binary.find_symbols(VERSION_SYMBOLS);
        let version = [file.read(major?.start)?, file.read(minor?.start).unwrap_or(0)];
        let Some((layout, builtins)) = Layout::read(file, version).and_then(|it| Some((it, builtins(file.binary)?)))
        else {
            return Some(Err(Unsupported(format!("an unknown build of V8 {}.{}", version[0], version[1]))));
        };
        let bytecode_sizes = layout::bytecode_sizes(file.binary);
        Some(Ok(Build::with_jit(
            &Self,
            Some(kernel_layout(layout.kernel)),
            Library { layout, builtins, bytecode_sizes, regexp: frames::regexp() },
        )))
    }
}

impl JitBuild for Library {
    fn start(self: Arc<Self>, _: u64) -> Box<dyn Jit> {
        Box::new(Process { library: self, functions: Functions::default(), code_space: CodeSpace::default() })
    }
}

impl Jit for Process {
    /// V8 maps its built-ins a second time, near the code that calls them.
    fn code_around(&mut self, address: Address, reader: &mut Reader) -> Option<Range<Address>> {
        let (process, builtins) = (reader.process, &self.library.builtins);
        let mapping = process.mappings.find(address)?;
        let Some(file) = mapping.file() else { return Some(process.mappings.generated_run(address)) };
        let offset = mapping.file_offset(address).0;
        (file.id == process.interpreter.as_ref()?.file && builtins.contains(&offset)).then(|| {
            let (start, end) = (address.0.saturating_sub(offset - builtins.start), address + (builtins.end - offset));
            mapping.addresses.start.max(Address(start))..mapping.addresses.end.min(end)
        })
    }

    fn step(&self, frame: &mut Frame, machine: &mut LateMachine) -> bool {
        machine.step::<v8::V8>(&self.library.layout.kernel, frame)
    }

    fn add_functions(&mut self, frame: NotedFrame, reader: &mut Reader, to: &mut Vec<RawFrame>) -> Naming {
        let Library { layout, bytecode_sizes, regexp, .. } = &*self.library;
        let context = Context { layout, bytecode_sizes, functions: &mut self.functions };
        Namer { context, code_space: &mut self.code_space, regexp, reader, to }.add_functions(frame)
    }

    fn forget_unused(&mut self) {
        self.code_space.forget_unused();
        self.functions.forget_unused();
    }
}
