//! Where one build of V8 keeps things. It exports most of that as `v8dbg_` constants, for debuggers.

use std::ops::RangeInclusive;

use rustc_hash::FxHashMap;
use spent_ebpf::runtimes::jit::v8;
use spent_symbols::binary::Binary;

use crate::runtimes::Candidate;

/// Those of Node.js 18 to 26. The constants leave out a few things, which a later version may have moved.
pub const VERSIONS: RangeInclusive<[u32; 2]> = [10, 1]..=[14, 6];
pub const VERSION_SYMBOLS: [&str; 2] = ["_ZN2v88internal7Version6major_E", "_ZN2v88internal7Version6minor_E"];

/// The numbers by which a map tells the type of its objects.
pub struct Types {
    pub shared: u16,
    pub scope_info: u16,
    pub script: u16,
    pub bytecode: u16,
    pub code: u16,
    /// Of what holds machine code, which is a `Code` itself before V8 11.
    pub instructions: u16,
}

pub struct Layout {
    pub kernel: v8::Layout,
    pub types: Types,
    pub map_type: u64,
    pub shared_name: u64,
    pub scope_first_variable: u64,
    pub bytecode_positions: u64,
    pub bytecode_data: u64,
    /// Its table of positions follows.
    pub code_deopt_data: u64,
    pub code_flags: u64,
    pub code_size: u64,
    /// The offset of the machine code in what holds it.
    pub instructions_start: u64,
    pub baseline_kind: u32,
    pub regexp_kind: u32,
    /// Indexes in the deoptimization data.
    pub deopt_literals: u64,
    pub deopt_id: u64,
    pub deopt_shared: u64,
    pub deopt_inlinings: u64,
    /// From V8 13.7, an entry in a table of positions has two flags.
    pub has_position_flags: bool,
    /// Whether [`super::bailouts`] can read its code.
    pub has_known_bailouts: bool,
}

/// By name, without the type that ends that of a field.
struct Constants(FxHashMap<String, u64>);

impl Constants {
    fn read(file: &Candidate) -> Self {
        let named = file
            .binary
            .pick_symbols(".dynsym", |name| Some(str::from_utf8(name.strip_prefix(b"v8dbg_")?).ok()?.to_owned()));
        let values = named.into_iter().map(|(symbol, name)| {
            let name =
                name.splitn(3, "__").take(if name.starts_with("class_") { 2 } else { 1 }).collect::<Vec<_>>().join(".");
            // One that is 0 has no bytes in the file.
            (name, file.read::<u32>(symbol.start).unwrap_or(0).into())
        });
        Self(values.collect())
    }

    /// `names` are those that it has had, with spaces between.
    fn get(&self, names: &str) -> Option<u64> {
        names.split(' ').find_map(|name| self.0.get(name).copied())
    }

    fn type_of(&self, names: &str) -> Option<u16> {
        self.get(names)?.try_into().ok()
    }
}

impl Layout {
    /// `None` also for a build that compresses its pointers.
    pub fn read(file: &Candidate, version: [u32; 2]) -> Option<Self> {
        let constants = Constants::read(file);
        let get = |names| constants.get(names);
        if !VERSIONS.contains(&version) || get("TaggedSize")? != 8 {
            return None;
        }
        let types = Types {
            shared: constants.type_of("type_SharedFunctionInfo")?,
            scope_info: constants.type_of("type_ScopeInfo")?,
            script: constants.type_of("type_Script")?,
            bytecode: constants.type_of("type_BytecodeArray")?,
            code: constants.type_of("type_Code")?,
            instructions: constants.type_of("type_InstructionStream type_Code")?,
        };
        let kernel = v8::Layout {
            function_shared: get("class_JSFunction.shared")? as u32,
            shared_script: get("class_SharedFunctionInfo.script class_SharedFunctionInfo.script_or_debug_info")? as u32,
            shared_number: (get("class_SharedFunctionInfo.flags")? as u32).wrapping_add(4),
            builtin_exit: get("frametype_BuiltinExitFrame")? as u32,
        };
        let deopt_shared = "DeoptimizationDataSharedFunctionInfoIndex DeoptimizationDataWrappedSharedFunctionInfoIndex";
        Some(Self {
            kernel,
            map_type: get("class_Map.instance_type")?,
            shared_name: get("class_SharedFunctionInfo.name_or_scope_info")?,
            scope_first_variable: get("scopeinfo_idx_first_vars")?,
            bytecode_positions: if get("class_BytecodeArray.wrapper").is_some() { 24 } else { 32 },
            bytecode_data: get("class_BytecodeArray.data")?,
            code_deopt_data: get("class_Code.deoptimization_data").unwrap_or(if types.instructions == types.code {
                16
            } else {
                8
            }),
            code_flags: get("class_Code.flags").unwrap_or(48),
            code_size: get("class_Code.instruction_size").unwrap_or(56),
            instructions_start: get("class_InstructionStream.instruction_start class_Code.instruction_start")?,
            baseline_kind: get("CodeKindBaseline")? as u32,
            regexp_kind: if version < [14, 2] { 3 } else { 4 },
            deopt_literals: get("DeoptimizationDataLiteralArrayIndex").unwrap_or(2),
            deopt_id: get("DeoptimizationDataOptimizationIdIndex").unwrap_or(5),
            deopt_shared: get(deopt_shared).unwrap_or(6),
            deopt_inlinings: get("DeoptimizationDataInliningPositionsIndex").unwrap_or(7),
            has_position_flags: version >= [13, 7],
            has_known_bailouts: version == [13, 6],
            types,
        })
    }
}

/// The length of each bytecode, for each of the three widths of operands. Empty if the file has no symbol for them.
pub fn bytecode_sizes(binary: &Binary) -> Vec<u8> {
    let [table] = binary.find_symbols(["_ZN2v88internal11interpreter9Bytecodes14kBytecodeSizesE"]);
    table
        .and_then(|table| binary.read_at_address(table.start, (table.end - table.start).min(3 * 256)))
        .unwrap_or_default()
}
