//! The running kernel's symbols, with its modules and BPF programs as they come and go.

mod table;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::BufReader;
use std::time::{Duration, Instant};

use object::LittleEndian;
use object::elf::{ELF_NOTE_GNU, FileHeader64, NT_GNU_BUILD_ID};
use object::read::elf::NoteIterator;

use self::table::{LoadedModule, Table};
use crate::recording::{Module, ModuleKind};

/// How often the list of modules is compared, while samples fall outside the kernel proper.
const CHECK_INTERVAL: Duration = Duration::from_millis(10);
/// After this many readings of the symbols, reading them may take only a small share of the time.
const FREE_READINGS: u32 = 4;
const REST_PER_READING: u32 = 50;

pub struct KernelSymbols {
    table: Table,
    /// One for each of the table's owners.
    modules: Vec<Module>,
    loaded: Vec<LoadedModule>,
    /// The length and name of each program that was announced, by address.
    programs: BTreeMap<u64, (u64, String)>,
    bpf: Module,
    readings: u32,
    next_reading: Instant,
    next_check: Instant,
    modules_changed: bool,
}

pub struct KernelSymbol<'a> {
    pub module: &'a Module,
    pub name: &'a str,
    pub offset: u64,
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
        "kernel" => build_id("/sys/kernel/notes"),
        _ => build_id(&format!("/sys/module/{owner}/notes/.note.gnu.build-id")),
    };
    Module {
        kind: ModuleKind::Kernel.into(),
        path: format!("[{owner}]"),
        build_id: build_id.unwrap_or_default(),
        modified_ns: 0,
    }
}

fn loaded_modules() -> Vec<LoadedModule> {
    table::parse_modules(&fs::read_to_string("/proc/modules").unwrap_or_default())
}

impl KernelSymbols {
    pub fn load() -> Self {
        let mut symbols = Self {
            table: Table::default(),
            modules: Vec::new(),
            loaded: Vec::new(),
            programs: BTreeMap::new(),
            bpf: module("bpf"),
            readings: 0,
            next_reading: Instant::now(),
            next_check: Instant::now(),
            modules_changed: false,
        };
        symbols.read();
        symbols
    }

    fn read(&mut self) {
        let started = Instant::now();
        self.loaded = loaded_modules();
        self.table = match File::open("/proc/kallsyms") {
            Ok(file) => Table::parse(BufReader::with_capacity(1 << 16, file), &self.loaded),
            Err(_) => Table::parse(&[][..], &[]),
        };
        self.modules = self.table.owners.iter().map(|owner| module(owner)).collect();
        self.modules_changed = false;
        self.readings += 1;
        if self.readings >= FREE_READINGS {
            self.next_reading = Instant::now() + started.elapsed() * REST_PER_READING;
        }
        log::debug!("read the kernel's symbols in {:?}", started.elapsed());
    }

    /// Whether the kernel hides its addresses, as under `kernel.kptr_restrict=2`.
    pub fn is_restricted(&self) -> bool {
        self.table.is_restricted
    }

    /// A function's full name, such as `finish_task_switch.isra.0` for `finish_task_switch`.
    pub fn find(&self, prefix: &str) -> Option<&str> {
        let is_copy = |name: &&str| {
            let suffix = name.strip_prefix(prefix);
            suffix.is_some_and(|suffix| suffix.is_empty() || (suffix.starts_with('.') && !suffix.contains(".cold")))
        };
        self.table.names().filter(is_copy).min_by_key(|name| name.len())
    }

    /// Takes in a `PERF_RECORD_KSYMBOL`. Programs lie close together and /proc/kallsyms gives no
    /// lengths, so only these records tell a new program from the end of its neighbour.
    pub fn announce(&mut self, address: u64, length: u32, name: &str, is_unloaded: bool) {
        if is_unloaded {
            self.programs.remove(&address);
            self.table.remove(address);
        } else if !self.is_restricted() {
            self.programs.insert(address, (length.into(), name.to_owned()));
        }
    }

    fn program_at(&self, address: u64) -> Option<KernelSymbol<'_>> {
        let (start, (length, name)) = self.programs.range(..=address).next_back()?;
        (address - start < *length).then(|| KernelSymbol { module: &self.bpf, name, offset: address - start })
    }

    pub fn resolve(&mut self, address: u64) -> Option<KernelSymbol<'_>> {
        let owner = self.table.at(address).map(|found| found.owner);
        if owner != Some(0) && !self.is_restricted() {
            if self.program_at(address).is_some() {
                return self.program_at(address);
            }
            self.catch_up(owner);
        }
        let found = self.table.at(address).filter(|found| found.owner == 0 || !self.modules_changed)?;
        Some(KernelSymbol { module: &self.modules[found.owner], name: found.name, offset: found.offset })
    }

    /// Reads the symbols again if an address with this owner may be in code that came since.
    fn catch_up(&mut self, owner: Option<usize>) {
        let now = Instant::now();
        if now >= self.next_check {
            self.modules_changed = loaded_modules() != self.loaded;
            self.next_check = Instant::now() + CHECK_INTERVAL;
        }
        // A program may have come between the first reading and the first announcement.
        let may_be_unannounced = self.readings == 1 && owner.is_none_or(|owner| self.modules[owner] == self.bpf);
        if (self.modules_changed || may_be_unannounced) && now >= self.next_reading {
            self.read();
        }
    }
}
