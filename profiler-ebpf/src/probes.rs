//! What user space tells a probe, and what the probe counts.

/// A slot's hits, and those on which its branch was taken.
pub type Tally = [u64; 2];

/// The slot for the hits of processes that are not being counted.
pub const STRANGERS: u32 = 0;

/// Travels with each probe.
#[derive(Clone, Copy)]
pub struct Cookie(pub u64);

impl Cookie {
    const IS_BRANCH: u64 = 1 << 28;

    /// `condition` is the low four bits of a conditional branch's opcode.
    pub fn new(slot: u32, condition: Option<u8>, pid: Option<u32>) -> Self {
        let branch = condition.map_or(0, |condition| Self::IS_BRANCH | u64::from(condition) << 24);
        Self(u64::from(slot) | branch | u64::from(pid.unwrap_or(0)) << 32)
    }

    pub fn slot(self) -> u32 {
        self.0 as u32 & 0xff_ffff
    }

    /// The one process that it counts, or 0 for all that are followed.
    pub fn pid(self) -> u32 {
        (self.0 >> 32) as u32
    }

    /// Whether it is on a conditional branch that these x86 flags make jump.
    pub fn is_taken(self, flags: u64) -> bool {
        let [carry, parity, zero, sign, overflow] =
            [flags & 1, flags >> 2 & 1, flags >> 6 & 1, flags >> 7 & 1, flags >> 11 & 1];
        let less = sign ^ overflow;
        // The conditions come in pairs, of which the second is the opposite of the first.
        let pairs = overflow
            | carry << 1
            | zero << 2
            | (carry | zero) << 3
            | sign << 4
            | parity << 5
            | less << 6
            | (less | zero) << 7;
        let condition = self.0 >> 24 & 0xf;
        self.0 & Self::IS_BRANCH != 0 && (pairs >> (condition / 2) ^ condition) & 1 != 0
    }
}
