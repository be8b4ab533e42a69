//! Reads a `SharedFunctionInfo`, which is what all the closures of one function have in common.

use std::sync::Arc;

use spent_ebpf::runtimes::jit::v8;
use spent_recording::{BUILT_IN, MonotonicTime};

use super::heap::Heap;
use super::layout::Layout;
use super::scripts::{Script, Scripts};
use super::{V8, positions};
use crate::runtimes::Code;
use crate::runtimes::code::Lines;
use crate::runtimes::jit::Reader;
use crate::runtimes::jit::cache::{Cache, Cached, Evidence};

/// Its bytecode, or the baseline code that leads to that.
const SHARED_DATA: u64 = 8;
/// Under a debugger, up to V8 11, that takes the place of the script.
const DEBUG_INFO_SCRIPT: u64 = 24;

/// Indexes among the words of a `ScopeInfo` that follow its map.
const SCOPE_LOCAL_COUNT: u64 = 2;
const SCOPE_FIXED_WORDS: u64 = 3;
/// With more, their names are in a table of their own.
const MAX_INLINED_LOCALS: u64 = 74;
const HAS_CLASS_VARIABLE: u32 = 1 << 10;
const HAS_NAME: u32 = 3 << 12;
const HAS_INFERRED_NAME: u32 = 1 << 14;

pub struct Function {
    /// Its positions are offsets in its bytecode.
    pub code: Arc<Code>,
    /// Absent for a built-in.
    pub script: Option<Arc<Script>>,
    /// 0 if it has none.
    pub bytecode: u64,
    pub fingerprint: u64,
}

impl Cached for Function {
    fn bytes(&self) -> usize {
        self.code.bytes()
    }

    fn is_like(&self, other: &Self) -> bool {
        self.code.is_like(&other.code)
    }
}

#[derive(Default)]
pub struct Functions {
    cache: Cache<Function>,
    scripts: Scripts,
}

/// A function's name, or that of the variable that it was assigned to, and where it starts in its script.
fn name_and_start(heap: &mut Heap, scope: u64) -> Option<(String, u32)> {
    let offset = |index: u64| 8 * (index + 1);
    // They were a small integer before V8 12.7.
    let flags = heap.integer(scope, offset(0)).or_else(|| heap.field(scope, offset(0)))? as u32;
    let locals = u64::try_from(heap.integer(scope, offset(SCOPE_LOCAL_COUNT))?).ok()?;
    let words_if = |flag: u32, words: u64| if flags & flag != 0 { words } else { 0 };
    let names = if locals > MAX_INLINED_LOCALS { 1 } else { locals };
    let name_at = heap.layout.scope_first_variable + names + locals + words_if(HAS_CLASS_VARIABLE, 1);
    let inferred_at = name_at + words_if(HAS_NAME, 2);
    let has_fixed_start = heap.layout.scope_first_variable > SCOPE_FIXED_WORDS;
    let start_at = if has_fixed_start { SCOPE_FIXED_WORDS } else { inferred_at + words_if(HAS_INFERRED_NAME, 1) };
    let start = heap.integer(scope, offset(start_at)).unwrap_or(0).max(0) as u32;
    let name = [(HAS_NAME, name_at), (HAS_INFERRED_NAME, inferred_at)].into_iter().find_map(|(flag, index)| {
        let name = heap.field(scope, offset(index)).filter(|_| flags & flag != 0)?;
        heap.name(name).filter(|name| !name.is_empty())
    });
    Some((name.unwrap_or_default(), start))
}

fn bytecode_of(heap: &mut Heap, data: u64) -> Option<u64> {
    let layout = heap.layout;
    let mut object = data;
    // Baseline code has it in the place of its deoptimization data, and a wrapper for perf maps has it first.
    for _ in 0..3 {
        object = match heap.type_of(object)? {
            kind if kind == layout.types.bytecode => return Some(object),
            kind if kind == layout.types.code => heap.field(object, layout.code_deopt_data)?,
            _ => heap.field(object, 8)?,
        };
    }
    None
}

fn lines(heap: &mut Heap, bytecode: u64, script: &Script) -> Option<Vec<(u32, u32)>> {
    let table = heap.field(bytecode, heap.layout.bytecode_positions).and_then(|table| heap.bytes(table))?;
    let rows = positions::table(&table, heap.layout.has_position_flags)
        .filter_map(|(offset, position)| Some((offset.max(0) as u32, script.line_at(position.offset?))));
    let mut rows = Vec::from_iter(rows);
    rows.dedup_by_key(|row| row.1);
    Some(rows)
}

fn read(heap: &mut Heap, scripts: &mut Scripts, evidence: &mut Evidence, shared: u64) -> Option<Function> {
    let (layout, start) = (heap.layout, shared.wrapping_sub(1));
    if !heap.is(shared, layout.types.shared) {
        return None;
    }
    let data = evidence.get(heap.memory, start, SHARED_DATA)?;
    let name = evidence.get(heap.memory, start, layout.shared_name)?;
    let script = evidence.get(heap.memory, start, layout.kernel.shared_script.into())?;
    let fingerprint = v8::fingerprint(&layout.kernel, heap.memory, shared);
    let (name, start) = match heap.is(name, layout.types.scope_info) {
        true => name_and_start(heap, name)?,
        false => (heap.name(name).unwrap_or_default(), 0),
    };
    let scripts_at = [Some(script), heap.field(script, DEBUG_INFO_SCRIPT)];
    let Some(script) = scripts_at.into_iter().flatten().find(|&it| heap.is(it, layout.types.script)) else {
        // The function of a script that has been freed has none either.
        let code = Code::new(&V8, name, BUILT_IN.to_owned(), 0, Lines::Table(Vec::new()));
        return (heap.type_of(script).is_some()).then(|| Function {
            code: Arc::new(code),
            script: None,
            bytecode: 0,
            fingerprint,
        });
    };
    evidence.get::<u64>(heap.memory, script - 1, v8::SCRIPT_ID.into())?;
    let (script, bytecode) = (scripts.get(heap, script)?, bytecode_of(heap, data).unwrap_or(0));
    let first_line = script.line_at(start);
    let lines = lines(heap, bytecode, &script).filter(|rows| !rows.is_empty()).unwrap_or(vec![(0, first_line)]);
    // One file may have hundreds of them.
    let name = if name.is_empty() { format!("(anonymous:{first_line})") } else { name };
    let code = Code::new(&V8, name, script.file.clone(), first_line, Lines::Table(lines));
    Some(Function { code: Arc::new(code), script: Some(script), bytecode, fingerprint })
}

impl Functions {
    pub fn get(
        &mut self,
        shared: u64,
        time: MonotonicTime,
        layout: &Layout,
        reader: &mut Reader,
    ) -> Option<Arc<Function>> {
        self.cache.get(shared, time, reader, |reader, evidence| {
            read(&mut Heap { layout, memory: &mut reader.memory }, &mut self.scripts, evidence, shared)
        })
    }

    pub fn forget_unused(&mut self) {
        self.cache.forget_unused();
        self.scripts.forget_unused();
    }
}
