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
use spent_recording::{Module, ModuleKind};

/// No kernel function is this long, so an address further from its symbol belongs to something else.
const MAX_FUNCTION_BYTES: u64 = 1 << 20;
const KERNEL: &str = "kernel";
const BPF: &str = "bpf";

/// Spells an address as the kernel's `%pS` does: `name+0x1c/0x40 [module]`.
pub type Speller = Box<dyn FnMut(u64) -> String>;

pub struct KernelSymbols {
    spell: Speller,
    is_restricted: bool,
    /// The kernel's own functions and the announced programs, by address.
    lasting: BTreeMap<u64, Function>,
    /// Those that can go without notice.
    fleeting: BTreeMap<u64, Function>,
    owners: FxHashMap<String, Arc<Module>>,
}

struct Function {
    bytes: u64,
    name: String,
    module: Arc<Module>,
}

pub struct KernelSymbol<'a> {
    pub module: &'a Module,
    pub name: &'a str,
    pub offset: u64,
}

#[derive(Debug, PartialEq)]
struct Spelled<'a> {
    name: &'a str,
    offset: u64,
    bytes: u64,
    owner: &'a str,
}

impl<'a> Spelled<'a> {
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
    (address - start < *bytes).then(|| KernelSymbol { module, name, offset: address - start })
}

impl KernelSymbols {
    pub fn new(spell: Speller) -> Self {
        let (lasting, fleeting, owners) = Default::default();
        Self { spell, is_restricted: kernel_hides_symbols(), lasting, fleeting, owners }
    }

    /// The kernel would still answer then, but its administrator has asked for no symbols to be shown.
    pub fn is_restricted(&self) -> bool {
        self.is_restricted
    }

    fn owner(&mut self, name: &str) -> Arc<Module> {
        self.owners.entry(name.to_owned()).or_insert_with(|| Arc::new(module(name))).clone()
    }

    /// Takes in a `PERF_RECORD_KSYMBOL`, since a program may be gone by the time that its samples are read.
    pub fn announce(&mut self, address: u64, length: u32, name: &str, is_unloaded: bool) {
        self.fleeting.remove(&address);
        if is_unloaded {
            self.lasting.remove(&address);
        } else {
            let module = self.owner(BPF);
            self.lasting.insert(address, Function { bytes: length.into(), name: name.to_owned(), module });
        }
    }

    /// Forgets the modules, as another may have taken the place of one.
    pub fn forget_modules(&mut self) {
        self.fleeting.clear();
        self.owners.retain(|name, _| name == KERNEL || name == BPF);
    }

    fn known(&self, address: u64) -> Option<KernelSymbol<'_>> {
        find(&self.lasting, address).or_else(|| find(&self.fleeting, address))
    }

    pub fn resolve(&mut self, address: u64) -> Option<KernelSymbol<'_>> {
        if self.is_restricted {
            return None;
        }
        if self.known(address).is_none() {
            let text = (self.spell)(address);
            let Spelled { name, offset, bytes, owner } = Spelled::parse(&text)?;
            let function =
                Function { bytes: bytes.min(MAX_FUNCTION_BYTES), name: name.to_owned(), module: self.owner(owner) };
            if owner == KERNEL { &mut self.lasting } else { &mut self.fleeting }.insert(address - offset, function);
        }
        self.known(address)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kernels_spelling_gives_the_function_and_its_owner() {
        let expected = Spelled { name: "ext4_sync_file.cold", offset: 0x1c, bytes: 0x40, owner: "ext4" };
        assert_eq!(Spelled::parse("ext4_sync_file.cold+0x1c/0x40 [ext4]"), Some(expected));
        let owner = |text| Spelled::parse(text).map(|spelled| spelled.owner);
        assert_eq!(owner("bpf_prog_6deef7357e7b4530_filter+0x0/0x8"), Some("bpf"));
        assert_eq!(owner("bpf_prog_test_run+0x0/0x8"), Some("kernel"));
        assert_eq!(owner("0xffffffffc0002000"), None);
        assert_eq!(owner("_etext+0x200000/0x400000"), None);
    }
}
