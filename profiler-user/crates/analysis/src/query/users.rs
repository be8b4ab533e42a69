//! Who ran each module. Its debug information is theirs to choose, and so are the source files that it names.

use rustc_hash::{FxHashMap, FxHashSet};
use spent_recording::{Credentials, ModuleKind};

use super::Selection;
use crate::profile::{FrameKind, ModuleId, StackId, ThreadId};

pub struct Users<'a> {
    selection: &'a Selection,
    by_module: FxHashMap<ModuleId, FxHashSet<&'a Credentials>>,
}

impl<'a> Users<'a> {
    /// The selection must be split by threads' names, or finer.
    pub fn of(selection: &'a Selection) -> Self {
        let profile = &selection.profile;
        let mut by_module = FxHashMap::<_, FxHashSet<_>>::default();
        let mut seen = FxHashMap::<&Credentials, FxHashSet<StackId>>::default();
        let mut add = |thread: ThreadId, mut stack: StackId| {
            let Some(user) = profile.user_of(thread) else { return };
            let seen = seen.entry(user).or_default();
            while let Some((callers, frame)) = profile.split_leaf(stack).filter(|_| seen.insert(stack)) {
                if profile[frame].kind != FrameKind::Marker {
                    by_module.entry(profile[frame].module).or_default().insert(user);
                }
                stack = callers;
            }
        };
        for row in &selection.rows {
            add(row.thread, row.stack);
            if let Some((thread, stack)) = profile[row.cause].waker.and_then(|it| Some((it.thread?, it.stack))) {
                add(thread, stack);
            }
        }
        Self { selection, by_module }
    }

    /// Where no stack tells, as in a recording of counts, any of the recording's users may have run it.
    pub fn running(&self, module: ModuleId) -> Vec<&'a Credentials> {
        let profile = &self.selection.profile;
        match (profile[module].kind(), self.by_module.get(&module)) {
            // No process chooses the kernel's debug information.
            (ModuleKind::Kernel | ModuleKind::Vdso, _) => Vec::new(),
            (_, Some(users)) => users.iter().copied().collect(),
            (_, None) => profile.users().collect(),
        }
    }
}
