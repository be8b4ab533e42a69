//! The running kernel's symbols, with its modules and BPF programs as they come and go.
//!
//! The kernel is asked for each function that turns up. Reading all of /proc/kallsyms would take
//! longer than the rest of the start-up, and again for each module that is loaded.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::sync::Arc;

use object::LittleEndian;
use object::elf::{ELF_NOTE_GNU, FileHeader64, NT_GNU_BUILD_ID};
use object::read::elf::NoteIterator;
use rustc_hash::FxHashMap;
use spent_recording::{Address, Module, ModuleKind};

/// No kernel function is this long, so an address further from its symbol belongs to something else.
const MAX_FUNCTION_BYTES: u64 = 1 << 20;
const KERNEL: &str = "kernel";
const BPF: &str = "bpf";

/// Prints an address as the kernel's `%pS` does: `name+0x1c/0x40 [module]`.
pub type PrintSymbol = Box<dyn FnMut(Address) -> String>;

pub struct KernelSymbols {
    print: PrintSymbol,
    is_restricted: bool,
    /// The kernel's own functions, by address.
    built_in: BTreeMap<u64, Function>,
    /// Those of modules and BPF programs, which can be unloaded.
    loadable: BTreeMap<u64, Function>,
    owners: FxHashMap<String, Arc<Module>>,
}

struct Function {
    bytes: u64,
    name: String,
    module: Arc<Module>,
}

pub struct KernelSymbol<'a> {
    pub module: &'a Arc<Module>,
    pub name: &'a str,
    pub offset: u64,
    /// Whether it can never be unloaded.
    pub is_built_in: bool,
}

#[derive(Debug, PartialEq)]
struct Printed<'a> {
    name: &'a str,
    offset: u64,
    bytes: u64,
    owner: &'a str,
}

impl<'a> Printed<'a> {
    fn parse(text: &'a str) -> Option<Self> {
        let mut words = text.split(' ');
        let (name, place) = words.next()?.rsplit_once("+0x")?;
        let (offset, bytes) = place.split_once("/0x")?;
        let (offset, bytes) = (u64::from_str_radix(offset, 16).ok()?, u64::from_str_radix(bytes, 16).ok()?);
        let module = words.next().and_then(|word| word.strip_prefix('[')).map(|word| word.trim_end_matches(']'));
        let owner = module.unwrap_or(if is_bpf_program(name) { BPF } else { KERNEL });
        (offset < bytes.min(MAX_FUNCTION_BYTES)).then_some(Self { name, offset, bytes, owner })
    }
}

/// A program is named for its tag, and a trampoline for a number.
fn is_bpf_program(name: &str) -> bool {
    let number = |prefix: &str| name.strip_prefix(prefix).and_then(|rest| rest.split('_').next());
    number("bpf_prog_").is_some_and(|tag| tag.len() == 16 && u64::from_str_radix(tag, 16).is_ok())
        || number("bpf_trampoline_").is_some_and(|key| key.parse::<u64>().is_ok())
}

fn build_id(notes_path: &str) -> Option<Vec<u8>> {
    let bytes = fs::read(notes_path).ok()?;
    let notes = NoteIterator::<FileHeader64<LittleEndian>>::new(LittleEndian, 4, &bytes).ok()?;
    let mut notes = notes.map_while(Result::ok);
    Some(
        notes.find(|note| note.name() == ELF_NOTE_GNU && note.n_type(LittleEndian) == NT_GNU_BUILD_ID)?.desc().to_vec(),
    )
}

pub fn module(owner: &str) -> Module {
    let build_id = match owner {
        KERNEL => build_id("/sys/kernel/notes"),
        _ => build_id(&format!("/sys/module/{owner}/notes/.note.gnu.build-id")),
    };
    Module {
        kind: ModuleKind::Kernel.into(),
        path: format!("[{owner}]"),
        build_id: build_id.unwrap_or_default(),
        ..Module::default()
    }
}

/// The address and name of each function in /proc/kallsyms, read only as far as they are taken.
fn listed_functions() -> impl Iterator<Item = (u64, String)> {
    let lines = File::open("/proc/kallsyms").into_iter().flat_map(|file| BufReader::new(file).lines());
    lines.map_while(Result::ok).filter_map(|line| {
        let mut fields = line.split_whitespace();
        let address = u64::from_str_radix(fields.next()?, 16).ok()?;
        matches!(fields.next()?, "t" | "T").then_some((address, fields.next()?.to_owned()))
    })
}

/// Whether the kernel hides its addresses from this process, as under `kernel.kptr_restrict=2`.
pub fn kernel_hides_symbols() -> bool {
    listed_functions().next().is_none_or(|(address, _)| address == 0)
}

/// A function's full name, such as `finish_task_switch.isra.0` for `finish_task_switch`.
pub fn full_kernel_name(function: &str) -> Option<String> {
    listed_functions().map(|(_, name)| name).find(|name| {
        let suffix = name.strip_prefix(function);
        suffix.is_some_and(|suffix| suffix.is_empty() || (suffix.starts_with('.') && !suffix.contains(".cold")))
    })
}

fn find(functions: &BTreeMap<u64, Function>, address: u64) -> Option<KernelSymbol<'_>> {
    let (start, Function { bytes, name, module }) = functions.range(..=address).next_back()?;
    (address - start < *bytes).then(|| KernelSymbol {
        module,
        name,
        offset: address - start,
        is_built_in: module.path == "[kernel]",
    })
}

impl KernelSymbols {
    pub fn new(print: PrintSymbol) -> Self {
        Self {
            print,
            is_restricted: kernel_hides_symbols(),
            built_in: BTreeMap::new(),
            loadable: BTreeMap::new(),
            owners: FxHashMap::default(),
        }
    }

    /// The kernel would still answer then, but its administrator has asked for no symbols to be shown.
    pub fn is_restricted(&self) -> bool {
        self.is_restricted
    }

    fn owner(&mut self, name: &str) -> Arc<Module> {
        self.owners.entry(name.to_owned()).or_insert_with(|| Arc::new(module(name))).clone()
    }

    /// Forgets the modules, as another may have taken the place of one.
    pub fn forget_modules(&mut self) {
        self.loadable.clear();
        self.owners.retain(|name, _| name == KERNEL || name == BPF);
    }

    fn known(&self, address: u64) -> Option<KernelSymbol<'_>> {
        find(&self.built_in, address).or_else(|| find(&self.loadable, address))
    }

    pub fn resolve(&mut self, Address(address): Address) -> Option<KernelSymbol<'_>> {
        if self.is_restricted {
            return None;
        }
        if self.known(address).is_none() {
            let text = (self.print)(Address(address));
            let Printed { name, offset, bytes, owner } = Printed::parse(&text)?;
            let function =
                Function { bytes: bytes.min(MAX_FUNCTION_BYTES), name: name.to_owned(), module: self.owner(owner) };
            if owner == KERNEL { &mut self.built_in } else { &mut self.loadable }.insert(address - offset, function);
        }
        self.known(address)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kernels_text_gives_the_function_and_its_owner() {
        let expected = Printed { name: "ext4_sync_file.cold", offset: 0x1c, bytes: 0x40, owner: "ext4" };
        assert_eq!(Printed::parse("ext4_sync_file.cold+0x1c/0x40 [ext4]"), Some(expected));
        let owner = |text| Printed::parse(text).map(|printed| printed.owner);
        assert_eq!(owner("bpf_prog_6deef7357e7b4530_filter+0x0/0x8"), Some("bpf"));
        assert_eq!(owner("bpf_prog_test_run+0x0/0x8"), Some("kernel"));
        assert_eq!(owner("0xffffffffc0002000"), None);
        assert_eq!(owner("_etext+0x200000/0x400000"), None);
    }
}
