//! What differs by CPU architecture. A file's own header chooses it, so any machine can symbolize any file.

mod aarch64;
mod x86_64;

use std::ops::Range;

#[derive(Clone, Copy, Default)]
pub enum Arch {
    X86_64,
    Aarch64,
    /// Its symbols and DWARF are read, but not its relocations or its machine code.
    #[default]
    Other,
}

#[derive(Clone, Copy, PartialEq)]
pub enum RelocationKind {
    /// The symbol's value plus the addend, in this many bytes.
    Absolute(usize),
    /// The load address plus the addend.
    Relative,
    /// What the IFUNC resolver at the addend returns.
    Ifunc,
    Other,
}

#[derive(Debug, PartialEq)]
pub struct PltStub {
    pub addresses: Range<u64>,
    pub target: PltTarget,
}

/// What leads from a PLT stub to the relocation that names its function.
#[derive(Debug, PartialEq)]
pub enum PltTarget {
    /// The address of a slot in the GOT.
    Slot(u64),
    /// An index in `.rela.plt`.
    Relocation(usize),
}

impl Arch {
    /// `machine` is the ELF header's `e_machine`.
    pub fn of_elf(machine: u16) -> Self {
        match machine {
            object::elf::EM_X86_64 => Self::X86_64,
            object::elf::EM_AARCH64 => Self::Aarch64,
            _ => Self::Other,
        }
    }

    /// Whether a symbol only marks the start of code or of data, as arm64's `$x` and `$d.7` do.
    pub fn is_mapping_symbol(self, name: &str) -> bool {
        matches!(self, Self::Aarch64) && matches!(name.split('.').next(), Some("$x" | "$d"))
    }

    pub fn relocation_kind(self, r_type: u32) -> RelocationKind {
        match self {
            Self::X86_64 => x86_64::relocation_kind(r_type),
            Self::Aarch64 => aarch64::relocation_kind(r_type),
            Self::Other => RelocationKind::Other,
        }
    }

    /// The stubs in a PLT section that starts at `address`.
    pub fn plt_stubs(self, code: &[u8], address: u64) -> Vec<PltStub> {
        match self {
            Self::X86_64 => x86_64::plt_stubs(code, address),
            Self::Aarch64 => aarch64::plt_stubs(code, address),
            Self::Other => Vec::new(),
        }
    }

    /// Where the first unconditional jump leads, if it is a direct one.
    pub fn first_jump_target(self, code: &[u8], address: u64) -> Option<u64> {
        match self {
            Self::X86_64 => x86_64::first_jump_target(code, address),
            Self::Aarch64 => aarch64::first_jump_target(code, address),
            Self::Other => None,
        }
    }
}
