//! What an instruction does to the flow of control, and to the registers that a walk needs.
//!
//! The encodings are in the Arm Architecture Reference Manual, chapter C4.

use std::ops::Range;

use crate::unwind::text::ReadCode;

/// 0 to 30, or [`SP`].
pub type Register = u8;

pub const G: Register = 28;
pub const FP: Register = 29;
pub const LR: Register = 30;
pub const SP: Register = 31;

pub const INSTRUCTION_BYTES: u64 = 4;
pub const NOP: u32 = 0xd503_201f;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operation {
    Return,
    /// With no target if it is indirect.
    Call(Option<u64>),
    Jump(u64),
    /// A conditional jump.
    Branch(u64),
    IndirectJump,
    SystemCall,
    Trap,
    /// `to = from + bytes`, which is also how sp is copied.
    Add {
        to: Register,
        from: Register,
        bytes: i64,
    },
    Transfer(Transfer),
    /// Anything else, and the register that it writes.
    Other(Option<Register>),
}

/// A load or a store at a constant offset.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Transfer {
    pub is_load: bool,
    /// The general registers that it moves.
    pub registers: [Option<Register>; 2],
    /// Whether it moves all 64 bits of each.
    pub is_whole: bool,
    pub base: Register,
    pub offset: i64,
    /// What it adds to the base.
    pub writeback: i64,
}

/// Machine code, and the address of its first byte.
#[derive(Clone, Copy)]
pub struct Code<'a> {
    pub start: u64,
    bytes: &'a [u8],
}

impl<'a> Code<'a> {
    pub fn new(start: u64, bytes: &'a [u8]) -> Self {
        Self { start, bytes }
    }

    pub fn addresses(&self) -> Range<u64> {
        self.start..self.start.saturating_add(self.bytes.len() as u64)
    }

    pub fn word_at(&self, address: u64) -> Option<u32> {
        let offset = usize::try_from(address.checked_sub(self.start)?).ok()?;
        Some(u32::from_le_bytes(*self.bytes.get(offset..)?.first_chunk()?))
    }

    pub fn at(&self, address: u64) -> Option<Operation> {
        let word = self.word_at(address)?;
        Some(self.large_adjustment(Word(word), address).unwrap_or_else(|| decode(word, address)))
    }

    /// GCC makes a frame of more than 4 KiB with `mov x12, #n` and then `sub sp, sp, x12`, and undoes it so too.
    fn large_adjustment(&self, word: Word, address: u64) -> Option<Operation> {
        let register = word.register(16).filter(|it| word.is(0xbfe0_ffff, 0x8b20_63ff) && (12..=17).contains(it))?;
        let mut earlier = (1..=32).map_while(|count| self.word_at(address.checked_sub(count * INSTRUCTION_BYTES)?));
        let load = Word(earlier.find(|&earlier| decode(earlier, 0).writes(register))?);
        let size = load.is(0xffe0_0000, 0xd280_0000).then(|| i64::from(load.field(5, 16)))?;
        Some(Operation::Add { to: SP, from: SP, bytes: if word.bit(30) { -size } else { size } })
    }

    /// What the instruction puts in its register, if it is an `adrp`.
    pub fn page_taken_at(&self, address: u64) -> Option<u64> {
        let word = self.word_at(address).map(Word).filter(|word| word.is(0x9f00_0000, 0x9000_0000))?;
        let pages = word.signed(5, 19) << 2 | i64::from(word.field(29, 2));
        Some((address & !0xfff).wrapping_add_signed(pages << 12))
    }

    /// Each instruction's address and operation.
    pub fn operations(self) -> impl Iterator<Item = (u64, Operation)> + use<'a> {
        let aligned = self.addresses().filter(|address| address.is_multiple_of(INSTRUCTION_BYTES));
        aligned.map_while(move |address| Some((address, self.at(address)?)))
    }
}

pub fn operation_at(code: &mut impl ReadCode, address: u64) -> Option<Operation> {
    let mut bytes = [0; INSTRUCTION_BYTES as usize];
    (code.read(address, &mut bytes) == bytes.len()).then(|| decode(u32::from_le_bytes(bytes), address))
}

impl Operation {
    /// Whether it changes a register, other than the link register by a call.
    pub fn writes(self, register: Register) -> bool {
        match self {
            Self::Add { to, .. } | Self::Other(Some(to)) => to == register,
            Self::Transfer(it) => {
                it.is_load && it.registers.contains(&Some(register)) || it.writeback != 0 && it.base == register
            }
            _ => false,
        }
    }

    /// Whether the next instruction can follow it.
    pub fn falls_through(self) -> bool {
        !matches!(self, Self::Return | Self::Jump(_) | Self::IndirectJump | Self::Trap)
    }

    /// Where it may go on in the same function, if it is at this address.
    pub fn successors(self, address: u64) -> impl Iterator<Item = u64> {
        let target = if let Self::Jump(target) | Self::Branch(target) = self { Some(target) } else { None };
        self.falls_through().then(|| address.wrapping_add(INSTRUCTION_BYTES)).into_iter().chain(target)
    }
}

impl Transfer {
    /// How far above the base it puts or gets all of this register, if it does.
    pub fn offset_of(&self, register: Register) -> Option<i64> {
        let index = self.registers.iter().position(|&it| it == Some(register)).filter(|_| self.is_whole)?;
        Some(self.offset + 8 * index as i64)
    }
}

#[derive(Clone, Copy)]
struct Word(u32);

impl Word {
    fn is(self, mask: u32, value: u32) -> bool {
        self.0 & mask == value
    }

    fn bit(self, at: u32) -> bool {
        self.0 >> at & 1 != 0
    }

    fn field(self, at: u32, bits: u32) -> u32 {
        self.0 >> at & ((1 << bits) - 1)
    }

    fn signed(self, at: u32, bits: u32) -> i64 {
        ((self.0 << (32 - at - bits)) as i32 >> (32 - bits)).into()
    }

    /// For a field in which 31 is the stack pointer.
    fn register_or_sp(self, at: u32) -> Register {
        self.field(at, 5) as Register
    }

    /// For a field in which 31 is the zero register.
    fn register(self, at: u32) -> Option<Register> {
        Some(self.register_or_sp(at)).filter(|&register| register != SP)
    }
}

pub fn decode(word: u32, address: u64) -> Operation {
    let word = Word(word);
    match word.field(25, 4) {
        0b0000 if word.field(16, 16) == 0 => Operation::Trap,
        // `addvl` and `addpl`, by which a function makes room for SVE's registers.
        0b0010 if word.is(0xffa0_f800, 0x0420_5000) => Operation::Other(Some(word.register_or_sp(0))),
        0b1000 | 0b1001 => with_immediate(word),
        0b1010 | 0b1011 => control(word, address),
        0b0100 | 0b0110 | 0b1100 | 0b1110 => load_or_store(word),
        0b0101 | 0b1101 => with_registers(word),
        _ => Operation::Other(None),
    }
}

fn control(word: Word, address: u64) -> Operation {
    let target = |at, bits| address.wrapping_add_signed(word.signed(at, bits) * 4);
    if word.is(0x7c00_0000, 0x1400_0000) {
        if word.bit(31) { Operation::Call(Some(target(0, 26))) } else { Operation::Jump(target(0, 26)) }
    } else if word.is(0xff00_0000, 0x5400_0000) || word.is(0x7e00_0000, 0x3400_0000) {
        Operation::Branch(target(5, 19))
    } else if word.is(0x7e00_0000, 0x3600_0000) {
        Operation::Branch(target(5, 14))
    } else if word.is(0xfe00_0000, 0xd600_0000) {
        match word.field(21, 3) {
            1 => Operation::Call(None),
            // `retaa` has 31 there.
            2 if word.register_or_sp(5) >= LR => Operation::Return,
            _ => Operation::IndirectJump,
        }
    } else if word.is(0xff00_0000, 0xd400_0000) {
        if word.is(0xffe0_001f, 0xd400_0001) { Operation::SystemCall } else { Operation::Trap }
    } else {
        let reads_system_register = word.is(0xffe0_0000, 0xd520_0000);
        Operation::Other(word.register(0).filter(|_| reads_system_register))
    }
}

fn with_immediate(word: Word) -> Operation {
    let (is_64_bit, sets_flags) = (word.bit(31), word.bit(29));
    match word.field(23, 3) {
        0b010 if is_64_bit && !sets_flags => {
            let size = i64::from(word.field(10, 12)) << (12 * word.field(22, 1));
            let bytes = if word.bit(30) { -size } else { size };
            Operation::Add { to: word.register_or_sp(0), from: word.register_or_sp(5), bytes }
        }
        // `and`, `orr` and `eor`, with which a function aligns its stack.
        0b100 if word.field(29, 2) != 0b11 => Operation::Other(Some(word.register_or_sp(0))),
        _ => Operation::Other(word.register(0)),
    }
}

fn with_registers(word: Word) -> Operation {
    let only_compares = word.is(0x1fe0_0000, 0x1a40_0000);
    let only_signs = word.is(0xffff_0000, 0xdac1_0000);
    let may_write_sp = word.is(0x3f20_0000, 0x0b20_0000);
    let written = if may_write_sp { Some(word.register_or_sp(0)) } else { word.register(0) };
    Operation::Other(written.filter(|_| !only_compares && !only_signs))
}

fn load_or_store(word: Word) -> Operation {
    let (size, is_vector, base) = (word.field(30, 2), word.bit(26), word.register_or_sp(5));
    let general = |at| word.register(at).filter(|_| !is_vector);
    // The offset and the writeback, in the modes that every kind shares.
    let indexed = |mode, bytes| match mode {
        0b01 => (0, bytes),
        0b11 => (bytes, bytes),
        _ => (bytes, 0),
    };
    match word.field(28, 2) {
        0b10 => {
            let bytes_each = if is_vector { 4 << size } else { 4 << (size / 2) };
            let (offset, writeback) = indexed(word.field(23, 2), word.signed(15, 7) * bytes_each);
            let (is_load, registers) = (word.bit(22), [general(0), general(10)]);
            Operation::Transfer(Transfer { is_load, registers, is_whole: size == 2, base, offset, writeback })
        }
        0b11 => {
            let is_prefetch = size == 3 && word.field(22, 2) == 2;
            let (is_load, register) = (word.field(22, 2) != 0, general(0).filter(|_| !is_prefetch));
            let (offset, writeback) = match (word.bit(24), word.bit(21)) {
                (true, _) => (i64::from(word.field(10, 12)) << size, 0),
                (false, false) => indexed(word.field(10, 2), word.signed(12, 9)),
                (false, true) => return Operation::Other(register.filter(|_| is_load)),
            };
            let registers = [register, None];
            Operation::Transfer(Transfer { is_load, registers, is_whole: size == 3, base, offset, writeback })
        }
        // A load of a literal.
        0b01 if !word.bit(24) && size != 3 => Operation::Other(general(0)),
        _ => Operation::Other(None),
    }
}
