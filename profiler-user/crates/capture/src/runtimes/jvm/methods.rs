//! Reads a `Method`: its name, its source file and its lines.

use std::ops::Range;
use std::sync::Arc;

use spent_ebpf::runtimes::jit::hotspot::Names;
use spent_recording::MonotonicTime;

use super::stream::Coding;
use super::tables::Tables;
use super::{Jvm, layout};
use crate::runtimes::code::{Lines, MAX_NAME_BYTES};
use crate::runtimes::jit::Reader;
use crate::runtimes::jit::cache::{Cache, Cached, Evidence};
use crate::runtimes::{Code, ProcessMemory};

const HAS_LINES: u8 = 1;
/// A method has less than 64 KiB of bytecode, and a line takes a few bytes at most.
const MAX_LINE_TABLE_BYTES: u64 = 256 << 10;
const NO_FILE: &str = "<generated>";

pub struct Method {
    pub code: Arc<Code>,
    pub bytecode: Range<u64>,
    pub fingerprint: u64,
}

impl Cached for Method {
    fn bytes(&self) -> usize {
        self.code.bytes()
    }

    fn is_like(&self, other: &Self) -> bool {
        self.code.is_like(&other.code)
    }
}

/// From Java 15 the name of a class's source file is in its constant pool.
enum FileIndex {
    InPool(u64),
    InClass(u64),
}

struct Offsets {
    names: Names,
    const_method_bytes: u64,
    size_in_words: u64,
    flags: u64,
    code_size: u64,
    file_index: FileIndex,
    symbol_length: u64,
    symbol_body: u64,
    coding: Coding,
}

pub struct Methods {
    offsets: Offsets,
    cache: Cache<Method>,
}

/// A class that the VM generated, as for a lambda, has its address at the end of its name, which no two runs share.
fn java_name(class: &str) -> String {
    let stable = ["+0x", "/0x"].iter().find_map(|mark| class.split_once(mark)).map_or(class, |(name, _)| name);
    stable.replace('/', ".")
}

impl Offsets {
    fn symbol(&self, memory: &mut ProcessMemory, evidence: &mut Evidence, pointer_at: u64) -> Option<String> {
        let symbol = evidence.get(memory, pointer_at, 0)?;
        let length = usize::from(memory.get::<u16>(symbol, self.symbol_length)?).min(MAX_NAME_BYTES);
        let text = evidence.bytes(memory, u64::wrapping_add(symbol, self.symbol_body), length)?;
        Some(String::from_utf8_lossy(&text).into_owned()).filter(|text| !text.is_empty())
    }

    fn read(&self, memory: &mut ProcessMemory, evidence: &mut Evidence, method: u64) -> Option<Method> {
        let constant: u64 = evidence.get(memory, method, self.names.const_method.into())?;
        let pool: u64 = evidence.get(memory, constant, self.names.constants.into())?;
        let class: u64 = memory.get(pool, self.names.pool_holder.into())?;
        let in_pool = |index: u16| pool.wrapping_add(self.names.pool_bytes.into()).wrapping_add(8 * u64::from(index));
        let name_index = evidence.get(memory, constant, self.names.name_index.into())?;
        let name = self.symbol(memory, evidence, in_pool(name_index))?;
        let class_name = self.symbol(memory, evidence, class.wrapping_add(self.names.class_name.into()))?;

        let file_index = match self.file_index {
            FileIndex::InPool(offset) => memory.get(pool, offset)?,
            FileIndex::InClass(offset) => memory.get(class, offset)?,
        };
        let file = self.symbol(memory, &mut Evidence::default(), in_pool(file_index)).filter(|_| file_index != 0);
        let class_name = java_name(&class_name);
        let folder = class_name[..class_name.rfind('.').map_or(0, |dot| dot + 1)].replace('.', "/");
        let file = folder + file.as_deref().unwrap_or(NO_FILE);

        let start = constant.wrapping_add(self.const_method_bytes);
        let bytecode = start..start.wrapping_add(memory.get::<u16>(constant, self.code_size)?.into());
        let end = constant.wrapping_add(8 * u64::from(memory.get::<u32>(constant, self.size_in_words)?));
        let has_lines = memory.get::<u8>(constant, self.flags)? & HAS_LINES != 0;
        let table_bytes = if has_lines { end.checked_sub(bytecode.end)?.min(MAX_LINE_TABLE_BYTES) } else { 0 };
        let lines = self.coding.lines(&memory.bytes(bytecode.end, table_bytes as usize)?);
        let first_line = if let Lines::Table(table) = &lines { table.first().map_or(0, |row| row.1) } else { 0 };
        let code = Code::new(&Jvm, format!("{class_name}.{name}"), file, first_line, lines);
        Some(Method { code: Arc::new(code), bytecode, fingerprint: self.names.fingerprint(memory, method) })
    }
}

impl Methods {
    pub fn new(tables: &Tables, coding: Coding) -> Result<Self, &'static str> {
        let in_class = || tables.get("InstanceKlass::_source_file_name_index").map(FileIndex::InClass);
        let offsets = Offsets {
            names: layout::names(tables)?,
            const_method_bytes: tables.get("ConstMethod")?,
            size_in_words: tables.get("ConstMethod::_constMethod_size")?,
            flags: tables.get("ConstMethod::_flags._flags ConstMethod::_flags")?,
            code_size: tables.get("ConstMethod::_code_size")?,
            file_index: tables
                .get("ConstantPool::_source_file_name_index")
                .map(FileIndex::InPool)
                .or_else(|_| in_class())?,
            symbol_length: tables.get("Symbol::_length")?,
            symbol_body: tables.get("Symbol::_body")?,
            coding,
        };
        Ok(Self { offsets, cache: Cache::default() })
    }

    pub fn get(&mut self, method: u64, time: MonotonicTime, reader: &mut Reader) -> Option<Arc<Method>> {
        self.cache.get(method, time, reader, |reader, evidence| self.offsets.read(&mut reader.memory, evidence, method))
    }

    pub fn forget_unused(&mut self) {
        self.cache.forget_unused();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_generated_class_is_named_without_its_address() {
        let classes = ["com/shop/Cart", "com/shop/Cart$$Lambda$7+0x0000000800c01234", "a/B$$Lambda/0x00007f0000001000"];
        assert_eq!(classes.map(java_name), ["com.shop.Cart", "com.shop.Cart$$Lambda$7", "a.B$$Lambda"]);
    }
}
