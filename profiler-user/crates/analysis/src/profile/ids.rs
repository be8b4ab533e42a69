//! Indexes into a [`Profile`](super::Profile)'s tables.
//!
//! A recording has IDs of the same names, but they index its own tables. Only [`Import`](super::Import) turns
//! those into these.

use spent_recording as recording;

use super::Truncation;

macro_rules! ids {
    ($($(#[$doc:meta])* $name:ident),*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub(crate) u32);

        impl $name {
            pub(crate) fn index(self) -> usize {
                self.0 as usize
            }
        }
    )*};
}

ids!(
    HostId,
    ModuleId,
    /// A source file's path.
    FileId,
    FunctionId,
    FrameId,
    /// A node of the tree of stacks. The first [`StackId::ROOTS`] IDs are the empty stacks.
    StackId,
    ProcessId,
    /// A thread under one name, in one program. [`ThreadIdentity`](super::ThreadIdentity) joins those.
    ThreadId,
    CauseId
);

impl StackId {
    /// As in a recording: one root for the complete stacks, and one for each cause of truncation.
    pub(super) const ROOTS: u32 = recording::StackId::ROOTS;

    pub(super) fn from_root(root: recording::StackId) -> Self {
        Self(root.0)
    }

    /// The position in the table of nodes, which leaves out the roots.
    pub(super) fn node(self) -> Option<usize> {
        self.0.checked_sub(Self::ROOTS).map(|node| node as usize)
    }

    /// For a root: why the stacks under it are truncated, if they are.
    pub(super) fn truncation(self) -> Option<Truncation> {
        recording::StackId(self.0).truncation()
    }
}
