//! Finds where one Go program keeps its goroutines and their labels, from its own code and types.

use spent_ebpf::arch::{GO_SAVED_PC, GO_SAVED_SP, GO_THREAD};
use spent_ebpf::runtimes::go as kernel;
use spent_symbols::binary::{Binary, GoTable};

use super::types::{Field, Type, Types};
use crate::arch::go::data_references;
use crate::unwind::go::{code_of, runtime_code};

/// No offset in a `g` is larger.
const MAX_GOROUTINE_BYTES: u64 = 1024;
/// The kernel copies no more of an `m`.
const MAX_THREAD_BYTES: u64 = 256;

pub struct Layout {
    /// The link-time address of `runtime.allgs`, the slice of all goroutines.
    pub all: u64,
    /// Offsets in `g`.
    pub status: usize,
    pub id: usize,
    pub saved_lr: usize,
    /// Of a byte that counts how often it has stopped running.
    pub runs: usize,
    pub labels: usize,
    /// Absent if the program has no code that sets labels.
    pub for_labels: Option<kernel::Layout>,
}

fn field<'a>(fields: &'a [Field], name: &str) -> Option<&'a Field> {
    fields.iter().find(|field| field.name == name.as_bytes())
}

fn offset(fields: &[Field], name: &str, limit: u64) -> Option<u64> {
    Some(field(fields, name)?.offset).filter(|&offset| offset <= limit - 8)
}

/// `allgadd` appends to it, and so uses all three of its words.
fn find_all_goroutines(binary: &Binary, table: &GoTable) -> Option<u64> {
    let (start, code) = runtime_code(binary, table, b"runtime.allgadd")?;
    let mut used = data_references(start, &code);
    used.sort_unstable();
    used.dedup();
    let mut slices = used.windows(3).filter(|it| it[1] - it[0] == 8 && it[2] - it[1] == 8);
    slices.next().filter(|_| slices.next().is_none()).map(|words| words[0])
}

/// `malg` allocates a `g`.
fn find_goroutine_fields(binary: &Binary, table: &GoTable, types: &Types) -> Option<Vec<Field>> {
    let (start, code) = runtime_code(binary, table, b"runtime.malg")?;
    let mut structs = data_references(start, &code).into_iter().filter_map(|address| types.fields(Type(address)));
    structs.find(|fields| field(fields, "goid").is_some())
}

/// Whether labels are a map, by the type that `WithLabels` allocates. The inner `None` is for a program without that.
fn find_label_form(binary: &Binary, table: &GoTable, types: &Types) -> Option<Option<bool>> {
    let function = table.functions_in(0..u64::MAX).find(|it| it.name() == b"runtime/pprof.WithLabels");
    let Some(function) = function else { return Some(None) };
    let (start, code) = code_of(binary, function)?;
    let used = || data_references(start, &code).into_iter().map(Type);
    // Later maps are built in another way, and have no such function.
    let has_old_maps = || runtime_code(binary, table, b"runtime.hashGrow").is_some();
    let is_map = used().any(|it| types.is_map_of_strings(it)) && has_old_maps();
    (is_map || used().any(|it| types.is_list_of_string_pairs(it))).then_some(Some(is_map))
}

impl Layout {
    /// `None` if anything is not as it is from Go 1.19 to 1.26.
    pub fn of(binary: &Binary) -> Option<Self> {
        let (table, types) = (GoTable::of(binary)?, Types::new(binary));
        let goroutine = find_goroutine_fields(binary, &table, &types)?;
        let saved = types.fields(field(&goroutine, "sched")?.of)?;
        let thread = types.fields(types.pointee(field(&goroutine, "m")?.of)?)?;
        let in_goroutine = |name| offset(&goroutine, name, MAX_GOROUTINE_BYTES);
        let in_saved = |name| Some(in_goroutine("sched")? + offset(&saved, name, 64)?);
        let in_thread = |name| offset(&thread, name, MAX_THREAD_BYTES).map(|offset| offset as u32);

        let fixed = [in_goroutine("stack")?, in_goroutine("m")?, in_saved("sp")?, in_saved("pc")?];
        let for_labels = kernel::Layout {
            labels: in_goroutine("labels")? as u32,
            system_goroutine: in_thread("g0")?,
            signal_goroutine: in_thread("gsignal")?,
            goroutine: in_thread("curg")?,
            is_map: 0,
        };
        let layout = Self {
            all: find_all_goroutines(binary, &table)?,
            status: in_goroutine("atomicstatus")? as usize,
            id: in_goroutine("goid")? as usize,
            saved_lr: in_saved("lr")? as usize,
            runs: in_goroutine("trackingSeq")? as usize,
            labels: for_labels.labels as usize,
            for_labels: find_label_form(binary, &table, &types)?
                .map(|is_map| kernel::Layout { is_map: is_map.into(), ..for_labels }),
        };
        (fixed == [0, GO_THREAD, GO_SAVED_SP, GO_SAVED_PC]).then_some(layout)
    }

    /// How much of a `g` has all those fields.
    pub fn goroutine_bytes(&self) -> usize {
        let offsets = [self.status, self.id, self.saved_lr, self.runs, self.labels, GO_SAVED_PC as usize];
        offsets.into_iter().fold(0, usize::max) + 8
    }
}
