//! Modules, frames, and their names.

use prost::{Enumeration, Message};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Enumeration)]
pub enum ModuleKind {
    /// Addresses outside every mapping; a frame's offset is its address.
    Unknown = 0,
    /// An ELF file; a frame's offset is a file offset.
    File = 1,
    Vdso = 2,
    /// The kernel, a kernel module or a BPF program; a frame's offset is within its symbol.
    Kernel = 3,
    /// Generated code; a frame's offset is within its symbol, or its address if it has none.
    Jit = 4,
    /// A source file that a runtime runs; a frame's offset is [`ScriptLines`].
    Script = 5,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Enumeration)]
pub enum Runtime {
    None = 0,
    Python = 1,
    Ruby = 2,
    Php = 3,
    Jvm = 4,
    V8 = 5,
    Go = 6,
}

impl Runtime {
    /// Its name in JSON, and that of its eBPF programs.
    pub fn word(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Python => "python",
            Self::Ruby => "ruby",
            Self::Php => "php",
            Self::Jvm => "jvm",
            Self::V8 => "v8",
            Self::Go => "go",
        }
    }
}

/// The path of the script that stands for a runtime's built-in functions.
pub const BUILT_IN: &str = "<built-in>";

/// How a function of a script is being run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Tier {
    Interpreted = 0,
    Compiled = 1,
    /// Compiled into its caller.
    Inlined = 2,
}

/// Where in its script a frame is. Each line is 0 when unknown.
#[derive(Clone, Copy)]
pub struct ScriptLines {
    pub line: u32,
    /// The first line of its function.
    pub start_line: u32,
    pub tier: Tier,
}

const MAX_START_LINE: u32 = (1 << 30) - 1;

impl From<u64> for ScriptLines {
    fn from(offset: u64) -> Self {
        let tier = [Tier::Interpreted, Tier::Compiled, Tier::Inlined][(offset >> 62).min(2) as usize];
        Self { line: offset as u32, start_line: (offset >> 32) as u32 & MAX_START_LINE, tier }
    }
}

impl From<ScriptLines> for u64 {
    fn from(lines: ScriptLines) -> Self {
        (lines.tier as u64) << 62 | u64::from(lines.start_line.min(MAX_START_LINE)) << 32 | u64::from(lines.line)
    }
}

#[derive(Clone, PartialEq, Eq, Hash, Message)]
pub struct Module {
    #[prost(enumeration = "ModuleKind", tag = "1")]
    pub kind: i32,
    /// The path as the process saw it, or a name in brackets: `[kernel]`, `[ext4]`, `[vdso]`, `[jit]`.
    #[prost(string, tag = "2")]
    pub path: String,
    #[prost(bytes = "vec", tag = "3")]
    pub build_id: Vec<u8>,
    /// Tells apart files that share a path and have no build ID; 0 for the others.
    #[prost(uint64, tag = "4")]
    pub modified_ns: u64,
    /// The same, for reproducible builds, which share their time too: a CRC-32 of the file's size and ends.
    #[prost(uint32, tag = "5")]
    pub fingerprint: u32,
    /// Where the code lay in the file that ran. patchelf moves it, and keeps the build ID.
    /// Empty in older recordings.
    #[prost(message, repeated, tag = "6")]
    pub code_segments: Vec<CodeSegment>,
    /// For a script, the runtime that ran it. Any other module that has one is that runtime's own code.
    #[prost(enumeration = "Runtime", tag = "7")]
    pub runtime: i32,
    /// For generated code that has no name: the process, whose perf map may yet name it.
    #[prost(message, optional, tag = "15")]
    pub owner: Option<super::Owner>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Message)]
pub struct CodeSegment {
    #[prost(uint64, tag = "1")]
    pub offset: u64,
    #[prost(uint64, tag = "2")]
    pub size: u64,
    /// The link-time address of `offset`.
    #[prost(uint64, tag = "3")]
    pub address: u64,
}

impl Module {
    /// The link-time address of a frame's offset, if the recording tells.
    pub fn address_of(&self, offset: u64) -> Option<u64> {
        self.code_segments.iter().find_map(|segment| {
            let within = offset.checked_sub(segment.offset).filter(|&within| within < segment.size)?;
            segment.address.checked_add(within)
        })
    }
}

#[derive(Clone, PartialEq, Eq, Hash, Message)]
pub struct Frame {
    #[prost(uint32, tag = "1")]
    pub module: u32,
    /// Lies inside the instruction that ran: 1 is already taken off a return address.
    #[prost(uint64, tag = "2")]
    pub offset: u64,
    /// For kernel, JIT and script frames, whose names exist only while they run.
    #[prost(string, tag = "3")]
    pub symbol: String,
}

/// Names for frames. A later entry for a frame or a module replaces an earlier one.
#[derive(Clone, PartialEq, Message)]
pub struct Names {
    /// What this message's `function`, `file` and `start_file` fields index. The first is the empty string.
    #[prost(string, repeated, tag = "1")]
    pub strings: Vec<String>,
    #[prost(message, repeated, tag = "2")]
    pub frames: Vec<FrameName>,
    #[prost(message, repeated, tag = "3")]
    pub modules: Vec<ModuleNote>,
}

#[derive(Clone, PartialEq, Message)]
pub struct FrameName {
    #[prost(uint32, tag = "1")]
    pub frame: u32,
    /// The function, then each function inlined in it; empty when there is no name.
    /// A location's line is where it calls the next one, and the last one's is the instruction's own.
    #[prost(message, repeated, tag = "2")]
    pub locations: Vec<Location>,
    /// How far the frame is from the start of its function, if symbols or the CFI tell.
    #[prost(uint64, optional, tag = "3")]
    pub offset_in_function: Option<u64>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Message)]
pub struct Location {
    #[prost(uint32, tag = "1")]
    pub function: u32,
    #[prost(uint32, tag = "2")]
    pub file: u32,
    /// 0 when unknown.
    #[prost(uint32, tag = "3")]
    pub line: u32,
    /// The line on which the function is declared, in `start_file`; 0 when unknown.
    #[prost(uint32, tag = "4")]
    pub start_line: u32,
    /// The file in which the function is declared, which tells it from its namesakes; empty when unknown.
    #[prost(uint32, tag = "5")]
    pub start_file: u32,
}

#[derive(Clone, PartialEq, Message)]
pub struct ModuleNote {
    #[prost(uint32, tag = "1")]
    pub module: u32,
    /// How to get the names or lines that it lacks, such as "install libc6-dbg"; else empty.
    #[prost(string, tag = "2")]
    pub remedy: String,
}

/// Whether a name is still in the mangling of C++, Rust or D.
pub fn is_mangled(name: &str) -> bool {
    matches!(name.as_bytes(), [b'_', b'Z', _, ..] | [b'_', b'R', b'N' | b'I', ..] | [b'_', b'D', b'1'..=b'9', ..])
}
