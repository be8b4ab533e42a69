//! The name under which a function is matched with its like in another build.

use std::sync::LazyLock;

use regex::Regex;
use rustc_hash::{FxHashMap, FxHashSet};
use spent_recording::ModuleKind;

use super::modules::Matching;
use crate::profile::paths::{common_tail, normalize, tail};
use crate::profile::{FrameKind, Function, Module, Profile, file_name};
use crate::query::Selection;

/// What compilers add to the copies and parts that they make of a function. It varies from build to build.
static CLONE_SUFFIX: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(\.(constprop|isra|part|llvm|lto_priv|__uniq|cold)\.\d+|\.cold| \[clone [^\]]*\])+$")
        .expect("the pattern is valid")
});

/// That of a function, or of a kind of wait.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Name {
    pub text: String,
    pub is_wait: bool,
    pub is_idle: bool,
    pub in_kernel: bool,
    /// Shared by the builds of one module, whatever each is called.
    pub module_class: usize,
    /// The end of its source file's path, if it takes that to tell it from a namesake.
    pub file: String,
}

impl Name {
    pub fn label(&self) -> String {
        if self.file.is_empty() { self.text.clone() } else { format!("{} ({})", self.text, self.file) }
    }
}

/// One function of one side.
struct Entry<'a> {
    side: usize,
    function: &'a Function,
    module: &'a Module,
    file: &'a str,
    name: Name,
}

/// For each side, the name of each function by its ID.
pub fn names(sides: [&Selection; 2], matching: &Matching) -> [Vec<Name>; 2] {
    let profiles = sides.map(|side| &side.profile);
    let mut entries = entries(profiles, matching);
    if matching.is_one_program {
        follow_moves(&mut entries);
    }
    for namesakes in grouped(&entries, |entry| &entry.name) {
        let components = telling_components(&Vec::from_iter(namesakes.iter().map(|&index| &entries[index])));
        for index in namesakes {
            entries[index].name.file = tail(entries[index].file, components).to_owned();
        }
    }
    let mut names = [Vec::new(), Vec::new()];
    entries.into_iter().for_each(|entry| names[entry.side].push(entry.name));
    names
}

fn entries<'a>(profiles: [&'a Profile; 2], matching: &Matching) -> Vec<Entry<'a>> {
    let functions = |side: usize| profiles[side].function_ids().map(move |id| (side, &profiles[side][id]));
    let builds = [0, 1].map(|side| FxHashSet::from_iter(functions(side).map(|(_, it)| &profiles[side][it.module])));
    // A class is called as AFTER calls it.
    let mut classes = Vec::from_iter(&matching.classes);
    classes.sort_unstable();
    let class_names = FxHashMap::from_iter(classes.into_iter().map(|(&(_, path), &class)| (class, file_name(path))));

    let entry = |(side, function): (usize, &'a Function)| {
        let (profile, module) = (profiles[side], &profiles[side][function.module]);
        let module_class = matching.classes[&(side, module.path.as_str())];
        let text = if function.named {
            CLONE_SUFFIX.replace(&function.name, "").into_owned()
        } else if matches!(module.kind(), ModuleKind::File | ModuleKind::Vdso) && builds[1 - side].contains(module) {
            function.name.clone()
        } else {
            // An offset means nothing in another build: every function would seem to be new.
            format!("[unnamed in {}]", class_names[&module_class])
        };
        let name = Name { text, in_kernel: function.kind == FrameKind::Kernel, module_class, ..Name::default() };
        let file = function.file.filter(|_| function.named).map_or("", |file| &profile[file]);
        Entry { side, function, module, file, name }
    };
    functions(0).chain(functions(1)).map(entry).collect()
}

/// The indexes of the entries, in groups with the same key.
fn grouped<'a, Key: std::hash::Hash + Eq>(entries: &'a [Entry], key: impl Fn(&'a Entry) -> Key) -> Vec<Vec<usize>> {
    let mut groups = FxHashMap::<Key, Vec<usize>>::default();
    entries.iter().enumerate().for_each(|(index, entry)| groups.entry(key(entry)).or_default().push(index));
    groups.into_values().collect()
}

/// Matches a name that each side has once, as after a move from the program to one of its libraries.
fn follow_moves(entries: &mut [Entry]) {
    for namesakes in grouped(entries, |entry| (&entry.name.text, entry.name.in_kernel)) {
        if let [old, new] = namesakes[..]
            && entries[old].side != entries[new].side
        {
            entries[old].name.module_class = entries[new].name.module_class;
        }
    }
}

/// How many last components of their files' paths tell these namesakes apart. With 0, they are one function.
fn telling_components(namesakes: &[&Entry]) -> usize {
    let has_files = |side| namesakes.iter().any(|entry| entry.side == side && !entry.file.is_empty());
    if namesakes.len() == 1 || namesakes.iter().any(|entry| !has_files(entry.side)) {
        return 0;
    }
    // Between builds, another path may be the same file. Within one it is not, even if each side ran only one of them.
    let mut rivals = FxHashMap::<(Option<usize>, &Module), Vec<&str>>::default();
    for entry in namesakes.iter().filter(|entry| !entry.file.is_empty()) {
        rivals.entry((Some(entry.side), entry.module)).or_default().push(entry.file);
        if entry.function.is_declared {
            rivals.entry((None, entry.module)).or_default().push(entry.file);
        }
    }
    let mut components = 0;
    for mut files in rivals.into_values() {
        files.sort_unstable_by(|a, b| a.rsplit('/').cmp(b.rsplit('/')));
        files.dedup_by_key(|file| normalize(file));
        components = files.windows(2).map(|pair| 1 + common_tail(pair[0], pair[1])).fold(components, usize::max);
    }
    components
}
