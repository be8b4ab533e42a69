//! Decides which frames belong to one function, and tells namesakes apart.
//!
//! A function is a name in a module, declared in one source file. The file of a frame's line cannot stand in for
//! that, since one body may have lines of several files. Builds that share a path share their functions, even if
//! they were built in different folders.

use std::borrow::Cow;
use std::collections::hash_map::Entry;
use std::hash::Hash;

use rustc_hash::{FxHashMap, FxHashSet};

use super::paths::{common_tail, normalize, unique_tail};
use super::{FileId, FileOffset, FrameKind, FunctionId, ModuleId, Profile, intern};

/// The most namesakes that one is compared with. A recording could hold any number.
const MAX_COMPARED: usize = 64;

#[derive(Clone, Debug)]
pub struct Function {
    /// `module+0xoffset`, at the function's start, when it is not `named`.
    pub name: String,
    pub named: bool,
    pub module: ModuleId,
    pub kind: FrameKind,
    /// Where it is declared; without `is_declared`, a file that has some of its lines.
    pub file: Option<FileId>,
    pub is_declared: bool,
    /// Its entry in `Functions::families`.
    family: usize,
}

/// What a frame tells of its function's source file.
#[derive(Clone, Copy)]
pub enum Origin<'a> {
    Declared(&'a str),
    /// The files of the sampled lines of its machine code.
    Body(&'a [&'a str]),
    /// At most the file of one line, which may pick among namesakes but makes no new one.
    Unknown(&'a str),
}

#[derive(Default)]
pub struct Functions {
    pub all: Vec<Function>,
    /// The functions of one name in one module.
    families: Vec<Vec<FunctionId>>,
    family_by_name: FxHashMap<(String, bool, ModuleId, FrameKind), usize>,
    /// By family, build and normalized path.
    by_file: FxHashMap<(usize, ModuleId, String), FunctionId>,
    /// The builds in which a function's file is known.
    placed: FxHashSet<(FunctionId, ModuleId)>,
}

impl Profile {
    /// The function of a frame in `build`. One with no name is called after `start`, its first offset.
    pub(super) fn add_function(
        &mut self,
        name: &str,
        (build, start): (ModuleId, FileOffset),
        kind: FrameKind,
        origin: Origin,
    ) -> FunctionId {
        let named = !name.is_empty();
        let (name, module) = match named {
            true => (name.to_owned(), self.module_by_path[&self[build].path]),
            false => (format!("{}+{start}", self.module_name(build)), build),
        };
        let Functions { families, family_by_name, .. } = &mut self.functions;
        let family = *family_by_name.entry((name.clone(), named, module, kind)).or_insert_with(|| {
            families.push(Vec::new());
            families.len() - 1
        });
        let new = Function { name, named, module, kind, file: None, is_declared: false, family };

        let files = match &origin {
            Origin::Declared(file) if named => std::slice::from_ref(file),
            Origin::Body(files @ [_, ..]) if named => files,
            Origin::Unknown(file) => return self.any_namesake(new, build, file),
            _ => return self.any_namesake(new, build, ""),
        };
        let keys = Vec::from_iter(files.iter().map(|file| (family, build, normalize(file))));
        let known = keys.iter().find_map(|key| self.functions.by_file.get(key).copied());
        let id = known.or_else(|| self.unplaced_namesake(family, build, files[0]));
        let id = id.unwrap_or_else(|| self.functions.push(new));
        for key in keys {
            self.functions.by_file.entry(key).or_insert(id);
        }
        self.functions.placed.insert((id, build));

        let (function, is_declared) = (&mut self.functions.all[id.index()], matches!(origin, Origin::Declared(_)));
        if function.file.is_none() || (is_declared && !function.is_declared) {
            function.file = Some(FileId(intern(&mut self.files, files[0].to_owned())));
            function.is_declared = is_declared;
        }
        id
    }

    fn any_namesake(&mut self, new: Function, build: ModuleId, file: &str) -> FunctionId {
        let functions = &mut self.functions;
        match functions.families[new.family][..] {
            [] => functions.push(new),
            [only] => only,
            [first, ..] => functions.by_file.get(&(new.family, build, normalize(file))).copied().unwrap_or(first),
        }
    }

    /// A function that has no file in this build yet, and that may be the one in `file`.
    fn unplaced_namesake(&self, family: usize, build: ModuleId, file: &str) -> Option<FunctionId> {
        let likeness = |id: FunctionId| match self[id].file {
            None => Some(0),
            Some(own) => Some(common_tail(&self[own], file)).filter(|&components| components > 0),
        };
        let namesakes = self.functions.families[family].iter().copied().take(MAX_COMPARED);
        let unplaced = namesakes.filter(|&id| !self.functions.placed.contains(&(id, build)));
        unplaced.filter_map(|id| Some((likeness(id)?, id))).max().map(|(_, id)| id)
    }

    /// A function's name, with its file if its module has a namesake: `step (parser.c)`.
    pub fn label(&self, id: FunctionId) -> Cow<'_, str> {
        let (function, namesakes) = (&self[id], &self.functions.families[self[id].family]);
        let Some(file) = function.file.filter(|_| namesakes.len() > 1) else { return function.name.as_str().into() };
        let others = namesakes.iter().filter(|&&other| other != id).filter_map(|&other| Some(&self[self[other].file?]));
        let file = if namesakes.len() > MAX_COMPARED { &self[file] } else { unique_tail(&self[file], others) };
        format!("{} ({file})", function.name).into()
    }

    /// Each function's label, for formats that know a function by nothing else.
    /// Namesakes in different modules get their module too, where `uses` has them in the same context.
    pub fn distinct_labels<Context: Hash + Eq>(
        &self,
        uses: impl IntoIterator<Item = (Context, FunctionId)>,
    ) -> Vec<String> {
        let mut labels = Vec::from_iter(self.function_ids().map(|id| self.label(id).into_owned()));
        let mut by_label = FxHashMap::<&str, Vec<FunctionId>>::default();
        self.function_ids().for_each(|id| by_label.entry(&labels[id.index()]).or_default().push(id));
        let namesakes = Vec::from_iter(labels.iter().map(|label| &by_label[label.as_str()]));

        let mut first_users = FxHashMap::default();
        let mut clashing = FxHashSet::default();
        for (context, id) in uses.into_iter().filter(|(_, id)| namesakes[id.index()].len() > 1) {
            match first_users.entry((context, namesakes[id.index()][0])) {
                Entry::Occupied(first) if *first.get() != id => clashing.extend([*first.get(), id]),
                entry => _ = entry.or_insert(id),
            }
        }
        let path = |id: FunctionId| self[self[id].module].path.as_str();
        let with_module = |&id: &FunctionId| {
            let namesakes = namesakes[id.index()];
            let others = namesakes.iter().filter(|&&other| other != id).map(|&other| path(other));
            let module = if namesakes.len() > MAX_COMPARED { path(id) } else { unique_tail(path(id), others) };
            (id, format!("{} ({})", labels[id.index()], module.trim_matches(['[', ']'])))
        };
        for (id, label) in Vec::from_iter(clashing.iter().map(with_module)) {
            labels[id.index()] = label;
        }
        labels
    }
}

impl Functions {
    fn push(&mut self, function: Function) -> FunctionId {
        let id = FunctionId(self.all.len() as u32);
        self.families[function.family].push(id);
        self.all.push(function);
        id
    }
}

#[cfg(test)]
mod tests {
    use spent_recording::Module;

    use super::*;

    fn build(profile: &mut Profile, path: &str, id: u8) -> ModuleId {
        profile.add_module(Module { path: path.into(), build_id: vec![id], ..Module::default() })
    }

    fn step(profile: &mut Profile, build: ModuleId, origin: Origin) -> FunctionId {
        profile.add_function("step", (build, FileOffset(0)), FrameKind::Native, origin)
    }

    #[test]
    fn namesakes_stay_apart_and_each_is_found_again_in_a_build_from_another_folder() {
        let profile = &mut Profile::default();
        let [old, new] = [1, 2].map(|id| build(profile, "/bin/app", id));
        let [net, disk] = ["/1/net/util.c", "/1/disk/util.c"].map(|file| step(profile, old, Origin::Declared(file)));
        assert_eq!([profile.label(net), profile.label(disk)], ["step (net/util.c)", "step (disk/util.c)"]);
        assert_eq!(step(profile, old, Origin::Declared("/1/disk/../net/util.c")), net);
        assert_eq!(step(profile, old, Origin::Unknown("/1/disk/util.c")), disk);
        assert_eq!(step(profile, new, Origin::Declared("/2/disk/util.c")), disk);
        assert_eq!(step(profile, new, Origin::Declared("/2/net/util.c")), net);
    }

    #[test]
    fn a_body_with_lines_of_several_files_is_one_function() {
        let profile = &mut Profile::default();
        let app = build(profile, "/bin/app", 1);
        let origins = [Origin::Unknown("caller.c"), Origin::Body(&["eval.c", "ops.h"]), Origin::Body(&["ops.h"])];
        let ids = origins.map(|origin| step(profile, app, origin));
        assert_eq!((ids, &*profile.label(ids[0])), ([ids[0]; 3], "step"));
    }

    #[test]
    fn a_module_is_named_only_where_namesakes_meet() {
        let profile = &mut Profile::default();
        let ids = ["/a/app", "/b/app", "/bin/other"].map(|path| {
            let module = build(profile, path, 1);
            step(profile, module, Origin::Unknown(""))
        });
        assert_eq!(profile.distinct_labels([0, 0, 1].into_iter().zip(ids)), ["step (a/app)", "step (b/app)", "step"]);
    }
}
