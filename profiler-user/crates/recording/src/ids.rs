//! Typed indexes into a recording's tables. An entry's ID is its position, counted across chunks.

use super::schema::Truncation;

macro_rules! ids {
    ($($(#[$doc:meta])* $name:ident),*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub u32);

        impl $name {
            pub fn index(self) -> usize {
                self.0 as usize
            }
        }
    )*};
}

ids!(
    ModuleId,
    FrameId,
    ProcessId,
    /// A thread under one name: renaming it, or an exec, starts another entry.
    ThreadId,
    CauseId
);

/// A node of the tree of stacks. The first [`StackId::ROOTS`] IDs are empty stacks: 0 is the root of
/// every complete stack, and each [`Truncation`] has a root of its own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StackId(pub u32);

impl StackId {
    pub const ROOTS: u32 = 32;

    pub fn root(truncation: Option<Truncation>) -> Self {
        Self(truncation.map_or(0, |truncation| truncation as u32))
    }

    /// The position in the table of nodes, which leaves out the roots.
    pub fn node(self) -> Option<usize> {
        self.0.checked_sub(Self::ROOTS).map(|node| node as usize)
    }

    /// Why the stacks under this root are incomplete.
    pub fn truncation(self) -> Option<Truncation> {
        (self.0 != 0).then(|| Truncation::try_from(self.0 as i32).unwrap_or(Truncation::Other))
    }
}
