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

    /// `condition` is a conditional branch's, as [`crate::arch::meets_condition`] takes it.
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

    /// Whether it is on a conditional branch that these flags make jump.
    pub fn is_taken(self, flags: u64) -> bool {
        self.0 & Self::IS_BRANCH != 0 && crate::arch::meets_condition(flags, self.0 >> 24 & 0xf)
    }
}
