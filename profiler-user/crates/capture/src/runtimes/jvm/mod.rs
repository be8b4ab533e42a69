//! The HotSpot JVM. Its structures are read as its own tables describe them, so few versions need a mention.

mod continuations;
mod flow;
mod layout;
mod methods;
mod nmethods;
mod stream;
mod stubs;
mod tables;
mod waits;

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use spent_ebpf::records::Collections;
use spent_ebpf::runtimes::chain::NO_POSITION;
use spent_ebpf::runtimes::jit::hotspot::{HotSpot, Layout, Span};
use spent_ebpf::runtimes::jit::{Frame, kind};
use spent_recording::{Address, MonotonicTime, Runtime as RuntimeId, Tier};
use spent_symbols::binary::{Binary, Glance};

use self::layout::Missing;
use self::methods::Methods;
use self::nmethods::NMethods;
use self::stream::Coding;
use self::stubs::Stubs;
use self::tables::{SYMBOLS, Tables};
use self::waits::{Collector, Role};
use super::jit::{Jit, JitBuild, LateMachine, Naming, NotedFrame, Reader};
use super::{Build, Candidate, ProcessMemory, Runtime, Unsupported, kernel_layout};
use crate::stack::RawFrame;
use crate::unwind::WalkedFrame;

const FIRST_WITH_VIRTUAL_THREADS: u32 = 21;

pub struct Jvm;

/// All addresses are link-time ones.
struct Library {
    binary: Arc<Binary>,
    symbols: [u64; SYMBOLS.len()],
    continuations: OnceLock<Option<continuations::Variables>>,
    /// Only a recording with waits needs them.
    roles: OnceLock<Vec<(Range<u64>, Role)>>,
}

struct Process {
    library: Arc<Library>,
    bias: u64,
    vm: Option<Vm>,
    /// They are kept until the VM's layout is final.
    tables: Option<Tables>,
    looked_at: MonotonicTime,
    trouble: Option<String>,
    collector: Collector,
}

/// One that has started.
struct Vm {
    layout: Layout,
    methods: Methods,
    nmethods: NMethods,
    stubs: Stubs,
}

impl Runtime for Jvm {
    fn id(&self) -> RuntimeId {
        RuntimeId::Jvm
    }

    fn command(&self) -> Option<&'static str> {
        Some("java")
    }

    fn may_be_in(&self, file: &Glance) -> bool {
        file.may_export(SYMBOLS[0])
    }

    fn examine(&self, file: &Candidate) -> Option<Result<Build, Unsupported>> {
        let symbols = file.binary.find_symbols(SYMBOLS);
        symbols[0].as_ref()?;
        let symbols = symbols.map(|symbol| symbol.map_or(0, |symbol| symbol.start));
        Some(Ok(Build::with_jit(
            &Self,
            None,
            Library { binary: file.binary.clone(), symbols, continuations: OnceLock::new(), roles: OnceLock::new() },
        )))
    }
}

impl JitBuild for Library {
    fn start(self: Arc<Self>, bias: u64) -> Box<dyn Jit> {
        let (looked_at, collector) = (MonotonicTime::default(), Collector::default());
        Box::new(Process { library: self, bias, vm: None, tables: None, looked_at, trouble: None, collector })
    }
}

impl Process {
    /// Call it once generated code has run, since the VM fills in its tables as it starts.
    fn look(&mut self, memory: &mut ProcessMemory) -> Result<(), Missing> {
        let symbols = self.library.symbols.map(|symbol| symbol.wrapping_add(self.bias));
        let tables = self.tables.take().or_else(|| Tables::read(memory, symbols)).ok_or(Missing::NotReady)?;
        let tables = self.tables.insert(tables);
        let (is_final, layout) = (layout::is_final(tables, memory), layout::read(tables, memory)?);
        let section = |name| {
            let addresses = self
                .library
                .binary
                .sections()
                .iter()
                .find(|section| section.name == name)
                .map_or(0..0, |it| it.addresses.clone());
            Span { start: addresses.start.wrapping_add(self.bias), end: addresses.end.wrapping_add(self.bias) }
        };
        let version = layout::version(tables, memory)?;
        let find =
            || (version >= FIRST_WITH_VIRTUAL_THREADS).then(|| continuations::variables(&self.library.binary))?;
        let variables = *self.library.continuations.get_or_init(find);
        let continuations =
            variables.and_then(|it| continuations::read(it, self.bias, tables, memory)).unwrap_or_default();
        let layout = Layout { library: section(".text"), continuations, ..layout };
        match &mut self.vm {
            Some(vm) => vm.layout = layout,
            None => {
                let coding = Coding::of(version);
                let (methods, nmethods) = (Methods::new(tables, coding)?, NMethods::new(tables, coding)?);
                self.vm = Some(Vm { layout, methods, nmethods, stubs: Stubs::new(tables, section(".bss"))? });
            }
        }
        self.tables.take_if(|_| is_final);
        Ok(())
    }
}

impl Vm {
    fn interpreted(&mut self, NotedFrame { note, time, .. }: NotedFrame, reader: &mut Reader) -> Option<RawFrame> {
        let method =
            self.methods.get(note.code, time, reader).filter(|method| method.fingerprint == note.fingerprint)?;
        let position = match note.detail {
            pointer if method.bytecode.contains(&pointer) => (pointer - method.bytecode.start) as u32,
            // A native method has no bytecode.
            _ if method.bytecode.is_empty() => NO_POSITION,
            _ => return None,
        };
        let (code, line) = (method.code.clone(), method.code.line_at(position));
        Some(RawFrame::Script { code, line, tier: Tier::Interpreted })
    }
}

impl Jit for Process {
    fn code_around(&mut self, address: Address, reader: &mut Reader) -> Option<Range<Address>> {
        let is_settled = self.trouble.is_some() || self.vm.is_some() && self.tables.is_none();
        if !is_settled && self.looked_at < reader.began && reader.process.mappings.find(address)?.file().is_none() {
            self.looked_at = reader.began;
            if let Err(Missing::Field(name)) = self.look(&mut reader.memory) {
                self.trouble = Some(format!("is a JVM that spent cannot read, for want of {name}"));
            }
        }
        let code = self.vm.as_ref()?.layout.code;
        code.contains(address.0).then_some(Address(code.start)..Address(code.end))
    }

    fn layout(&self) -> Option<spent_ebpf::runtimes::Layout> {
        Some(kernel_layout(self.vm.as_ref()?.layout))
    }

    fn step(&self, frame: &mut Frame, machine: &mut LateMachine) -> bool {
        self.vm.as_ref().is_some_and(|vm| machine.step::<HotSpot>(&vm.layout, frame))
    }

    fn add_functions(&mut self, frame: NotedFrame, reader: &mut Reader, to: &mut Vec<RawFrame>) -> Naming {
        let Some(vm) = &mut self.vm else { return Naming::Gone };
        let added = match frame.note.kind {
            kind::COMPILED => vm.nmethods.add_frames(frame, (&vm.layout, &mut vm.methods), reader, to),
            kind::INTERPRETED => vm.interpreted(frame, reader).map(|method| to.push(method)),
            _ => {
                let name = vm.stubs.name(frame.note.code, frame.address, &vm.layout, &mut reader.memory);
                to.push(RawFrame::Stub(RuntimeId::Jvm, name));
                Some(())
            }
        };
        added.map_or(Naming::Gone, |()| Naming::Replaced)
    }

    fn note_collections(&mut self, state: Collections, time: MonotonicTime) {
        self.collector.note(state, time);
    }

    fn wait_object(&self, start: MonotonicTime, walked: &[WalkedFrame], frames: &[RawFrame]) -> Option<&'static str> {
        // The VM's own threads only wait for work.
        let native = &walked[..walked.iter().position(|frame| frame.note.kind != kind::NATIVE)?];
        let known = self.library.roles.get_or_init(|| waits::roles_in(&self.library.binary));
        let role_at = |address: u64| known.iter().find(|(code, _)| code.contains(&address.wrapping_sub(self.bias)));
        let roles = Vec::from_iter(native.iter().filter_map(|frame| Some(role_at(frame.address)?.1)));
        self.collector.wait_object(start, &roles).or_else(|| waits::library_wait_object(frames))
    }

    fn trouble(&self) -> Option<&str> {
        self.trouble.as_deref()
    }

    fn forget_unused(&mut self) {
        if let Some(vm) = &mut self.vm {
            vm.methods.forget_unused();
            vm.nmethods.forget_unused();
            vm.stubs.forget();
        }
    }
}
