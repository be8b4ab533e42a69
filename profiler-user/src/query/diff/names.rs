//! The name under which a function is matched with its like in another build.

use std::sync::LazyLock;

use regex::Regex;
use rustc_hash::FxHashSet;

use crate::profile::{FrameKind, FunctionId, Module, Profile, file_name};
use crate::recording::ModuleKind;

/// What compilers add to the copies and parts that they make of a function. It varies from build to build.
static CLONE_SUFFIX: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(\.(constprop|isra|part|llvm|lto_priv|__uniq|cold)\.\d+|\.cold| \[clone [^\]]*\])+$")
        .expect("the pattern is valid")
});

/// Modules are no part of it, as a rebuilt one may have another name.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Name {
    pub text: String,
    pub in_kernel: bool,
}

/// The name of each of a profile's functions, by its ID.
pub fn names(profile: &Profile, other: &Profile) -> Vec<Name> {
    let ids = |profile: &Profile| (0..profile.function_count() as u32).map(FunctionId);
    let modules: FxHashSet<&Module> = ids(other).map(|id| &other[other[id].module]).collect();
    let module_names: FxHashSet<&str> = modules.iter().map(|module| file_name(&module.path)).collect();
    let name = |id: FunctionId| {
        let function = &profile[id];
        let (module, module_name) = (&profile[function.module], profile.module_name(function.module));
        let text = if function.named {
            CLONE_SUFFIX.replace(&function.name, "").into_owned()
        } else if matches!(module.kind(), ModuleKind::File | ModuleKind::Vdso) && modules.contains(module) {
            function.name.clone()
        } else if module_names.contains(module_name) {
            // An offset means nothing in another build: every function would seem to be new.
            format!("[unnamed in {module_name}]")
        } else {
            "[unnamed]".to_owned()
        };
        Name { text, in_kernel: function.kind == FrameKind::Kernel }
    };
    ids(profile).map(name).collect()
}
