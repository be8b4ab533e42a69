//! Translates one recording's IDs into a [`Profile`]'s, each on first use, and its bare numbers into typed ones.

use std::ops::Range;

use spent_recording::{self as recording, Definitions, FrameName, Location, ModuleKind, Names, ScriptLines, Tier};

use super::frames::served_stacks;
use super::functions::Origin;
use super::*;

/// The user and the group that own nothing.
const NOBODY: u32 = 65534;

/// A stack of the recording, as the profile has it.
#[derive(Clone, Copy)]
pub struct Imported {
    pub stack: StackId,
    /// The marks of all its functions, those of dropped kernel frames too.
    pub marks: u8,
    dropped_frames: bool,
}

/// A frame of the recording: a run of `Import::expanded`, one entry for each inlined call.
#[derive(Clone)]
struct Site {
    frames: Range<u32>,
    marks: u8,
}

/// A frame's name, with the message whose strings it indexes.
pub(super) type NameIn<'a> = (&'a Names, &'a FrameName);

/// For each frame of a recording, the last name that it was given.
pub fn latest_names(definitions: &Definitions) -> Vec<Option<NameIn<'_>>> {
    let mut names = vec![None; definitions.frames.len()];
    for message in &definitions.names {
        for name in &message.frames {
            names[name.frame as usize] = Some((message, name));
        }
    }
    names
}

/// By module and start: the files of a function's sampled lines, where the recording does not say which declares it.
type Bodies<'a> = FxHashMap<(u32, u64), Vec<&'a str>>;

fn bodies<'a>(from: &Definitions, names: &[Option<NameIn<'a>>]) -> Bodies<'a> {
    /// Far more than one function includes, and a bound for a recording that claims otherwise.
    const MAX_FILES: usize = 16;
    // A scope already tells a function from those of other files.
    let is_scoped = |name: &str| (name.contains("::") || name.contains('.')) && !name.contains("(anonymous namespace)");
    let mut bodies = Bodies::default();
    for (frame, &(names, name)) in
        from.frames.iter().zip(names).filter_map(|(frame, name)| Some((frame, name.as_ref()?)))
    {
        let (Some(outermost), Some(within)) = (name.locations.first(), name.offset_in_function) else { continue };
        let [function, file] = [outermost.function, outermost.file].map(|index| names.strings[index as usize].as_str());
        let is_in_file = from.modules[frame.module as usize].kind() == ModuleKind::File;
        if is_in_file && outermost.start_file == 0 && !file.is_empty() && !is_scoped(function) {
            let files = bodies.entry((frame.module, frame.offset.saturating_sub(within))).or_default();
            if files.len() < MAX_FILES && !files.contains(&file) {
                files.push(file);
            }
        }
    }
    bodies
}

/// A frame's `start_file`, as far as it is the same in the next build. With no `file`, it came from a symbol table.
fn declaring_file<'a>(start_file: &'a str, file: &str, module_name: &str) -> Option<&'a str> {
    match start_file {
        "" => None,
        _ if !file.is_empty() => Some(start_file),
        _ if start_file == module_name => Some("global"),
        // rustc gives the name of a codegen unit, and each unit has its own copy of an inline function.
        _ if start_file.contains("-cgu.") || !start_file.contains('.') => None,
        _ => Some(start_file),
    }
}

pub struct Import<'a> {
    pub profile: &'a mut Profile,
    from: &'a Definitions,
    pub host: HostId,
    no_kernel: bool,
    frames: Frames,
    mark: &'a dyn Fn(&str) -> u8,
    names: Vec<Option<NameIn<'a>>>,
    bodies: Bodies<'a>,
    /// What a process with no user counts as.
    unknown_user: Option<Credentials>,
    modules: Vec<ModuleId>,
    /// By build, name and declaring file: a function and its marks. Most frames share theirs with many others.
    declared: FxHashMap<(ModuleId, &'a str, &'a str), (FunctionId, u8)>,
    sites: Vec<Option<Site>>,
    expanded: Vec<FrameId>,
    stacks: Vec<Option<Imported>>,
    /// The same for the stacks with frames that a runtime serves, and their callers. Only there are frames dropped.
    served_stacks: Vec<Option<Imported>>,
    is_served: Vec<bool>,
    threads: Vec<Option<ThreadId>>,
    causes: Vec<Option<CauseId>>,
}

impl<'a> Import<'a> {
    /// `mark` gives bits for a function's name, by which a query tells the stacks that it wants.
    pub fn new(
        profile: &'a mut Profile,
        from: &'a Definitions,
        host: &str,
        (no_kernel, frames): (bool, Frames),
        mark: &'a dyn Fn(&str) -> u8,
    ) -> Self {
        let modules: Vec<_> = from.modules.iter().map(|module| profile.add_module(module.clone())).collect();
        let names = latest_names(from);
        for note in from.names.iter().flat_map(|message| &message.modules) {
            let module = modules[note.module as usize];
            match note.remedy.as_str() {
                "" => profile.remedies.remove(&module),
                remedy => profile.remedies.insert(module, remedy.to_owned()),
            };
        }
        // Beside processes whose user is known, one with none must not get the rights of whoever asks.
        let knows_users = from.processes.iter().any(|process| process.user.is_some());
        let unknown_user = knows_users.then(|| Credentials { uid: NOBODY, gid: NOBODY, groups: Vec::new() });
        profile
            .users
            .extend(from.processes.iter().filter_map(|it| it.user.as_ref().or(unknown_user.as_ref()).cloned()));
        if profile.nodes.is_empty() {
            // Growing a table hashes all of it again.
            profile.nodes.reserve(from.stacks.len());
            profile.frames.reserve(from.frames.len());
        }
        let is_served = served_stacks(from, &names, frames);
        Self {
            served_stacks: vec![None; is_served.len()],
            is_served,
            frames,
            bodies: bodies(from, &names),
            unknown_user,
            host: HostId(intern(&mut profile.hosts, host.to_owned())),
            profile,
            from,
            no_kernel,
            mark,
            names,
            modules,
            declared: FxHashMap::default(),
            sites: vec![None; from.frames.len()],
            expanded: Vec::new(),
            stacks: vec![None; from.stacks.len() + recording::StackId::ROOTS as usize],
            threads: vec![None; from.threads.len()],
            causes: vec![None; from.causes.len()],
        }
    }

    pub fn process(&mut self, id: recording::ProcessId) -> ProcessId {
        let process = &self.from.processes[id.index()];
        let user = process.user.clone().or_else(|| self.unknown_user.clone());
        let process = Process::recorded(process, &self.profile[self.host]);
        ProcessId(intern(&mut self.profile.processes, (process, user)))
    }

    pub fn thread(&mut self, id: recording::ThreadId) -> ThreadId {
        if let Some(known) = self.threads[id.index()] {
            return known;
        }
        let thread = &self.from.threads[id.index()];
        let thread = Thread {
            identity: ThreadIdentity::new(self.host, Tid(thread.tid), thread.birth),
            process: self.process(recording::ProcessId(thread.process)),
            comm: thread.comm.clone(),
            labels: thread.labels.clone(),
        };
        *self.threads[id.index()].insert(ThreadId(intern(&mut self.profile.threads, thread)))
    }

    pub fn cause(&mut self, id: recording::CauseId) -> CauseId {
        if let Some(known) = self.causes[id.index()] {
            return known;
        }
        let cause = &self.from.causes[id.index()];
        let waker = cause.waker.map(|waker| Waker {
            kind: waker.kind(),
            thread: waker.thread.map(|thread| self.thread(recording::ThreadId(thread))),
            stack: match waker.kind() {
                WakerKind::Task if waker.stack != 0 => self.stack(recording::StackId(waker.stack)).stack,
                _ => self.node(recording::StackId(waker.stack)).stack,
            },
        });
        let cause = Cause {
            state: cause.state(),
            reason: (cause.state() == State::Blocked).then(|| cause.reason()),
            syscall: cause.syscall.clone(),
            object: cause.object.clone(),
            waker,
            for_work: cause.for_work,
            idle: None,
            delayed_by: Some(cause.delayed_by()).filter(|&delay| delay != Delay::Unknown),
            behind: cause.behind.clone(),
        };
        *self.causes[id.index()].insert(CauseId(intern(&mut self.profile.causes, cause)))
    }

    pub fn idle_cause(&mut self, id: recording::CauseId, label: &str) -> CauseId {
        let busy = self.cause(id);
        let cause = Cause { idle: Some(label.to_owned()), ..self.profile[busy].clone() };
        CauseId(intern(&mut self.profile.causes, cause))
    }

    pub fn parked_cause(&mut self, reason: Reason, idle: Option<&str>) -> CauseId {
        let (state, idle) = (State::Parked, idle.map(str::to_owned));
        let cause = Cause { state, reason: Some(reason), idle, ..self.profile[RUNNING].clone() };
        CauseId(intern(&mut self.profile.causes, cause))
    }

    pub fn is_ready_goroutine(&self, id: recording::CauseId) -> bool {
        self.from.causes[id.index()].reason() == Reason::Scheduler
    }

    /// The result has at least one frame, so that its time always has a row.
    #[inline]
    pub fn stack(&mut self, id: recording::StackId) -> Imported {
        let mut imported = self.stacks[id.0 as usize].unwrap_or_else(|| self.node(id));
        if imported.stack.node().is_none() {
            imported.stack = match imported.dropped_frames {
                true => self.profile.push_stand_in(imported.stack, "[kernel]", FrameKind::Kernel),
                false => self.profile.push_stand_in(imported.stack, "[no stack]", FrameKind::Marker),
            };
        }
        imported
    }

    /// For a stack that ends in one of the profiler's own hooks.
    pub fn caller_of_hook(&self, id: recording::StackId, header: &recording::Header) -> Option<recording::StackId> {
        hooks::caller_of_hook(self.from, header, id)
    }

    pub fn with_folded_hook(&mut self, callers: recording::StackId) -> StackId {
        let callers = self.node(callers).stack;
        self.profile.push_stand_in(callers, OWN_HOOKS, FrameKind::Kernel)
    }

    /// The frame of the function that holds an instruction, and not of any that is inlined there.
    pub fn outermost_frame(&mut self, id: recording::FrameId) -> Frame {
        let first = self.site(id).frames.start as usize;
        self.profile[self.expanded[first]]
    }

    fn node(&mut self, id: recording::StackId) -> Imported {
        let is_served = self.is_served.get(id.0 as usize) == Some(&true);
        self.profile.has_runtime_frames |= is_served;
        let mut pending = Vec::new();
        let mut at = id;
        let mut imported = loop {
            match (*self.imported(at, is_served), at.node()) {
                (Some(known), _) => break known,
                (None, None) => break self.root(at),
                (None, Some(node)) => {
                    let (callers, frame) = self.from.stacks[node];
                    pending.push((at, frame));
                    at = callers;
                }
            }
        };
        for (at, frame) in pending.into_iter().rev() {
            let site = self.site(frame);
            imported.marks |= site.marks;
            let frames = &self.expanded[site.frames.start as usize..site.frames.end as usize];
            // A JIT's inlined method is a frame of its own, which has lost nothing.
            let mut has_outer = !self.is_folded(frames[0], is_served);
            for &frame in if is_served && self.is_dropped(frames[0]) { &[] } else { frames } {
                if self.no_kernel && self.profile[frame].kind == FrameKind::Kernel {
                    imported.dropped_frames = true;
                } else if !self.is_folded(frame, is_served) {
                    let frame = if has_outer { frame } else { self.profile.as_outermost(frame) };
                    (imported.stack, has_outer) = (self.profile.push_frame(imported.stack, frame), true);
                }
            }
            *self.imported(at, is_served) = Some(imported);
        }
        imported
    }

    fn imported(&mut self, id: recording::StackId, is_served: bool) -> &mut Option<Imported> {
        let stacks = if is_served { &mut self.served_stacks } else { &mut self.stacks };
        &mut stacks[id.0 as usize]
    }

    /// For a frame of a stack that has interpreted ones. What is inlined in it goes with it.
    fn is_dropped(&self, frame: FrameId) -> bool {
        let frame = &self.profile[frame];
        match self.frames {
            Frames::All => false,
            Frames::App | Frames::Usual => is_runtimes_own(&self.profile[frame.module], self.profile.name(frame)),
            Frames::Native => frame.kind.is_script(),
        }
    }

    fn is_folded(&self, frame: FrameId, is_served: bool) -> bool {
        let frame = &self.profile[frame];
        matches!(self.frames, Frames::App | Frames::Usual)
            && !self.is_served.is_empty()
            && self.profile.rust(frame) == Some(Rust::Runtime)
            && (is_served || !rust::is_landmark(self.profile.name(frame)))
    }

    fn root(&mut self, recorded: recording::StackId) -> Imported {
        const TRUNCATED: &str = "[truncated]";
        let lacks_only_interpreted_frames = recorded.truncation() == Some(Truncation::RuntimeNotReady);
        let is_whole = self.frames == Frames::Native && lacks_only_interpreted_frames;
        let root = StackId::from_root(if is_whole { recording::StackId::root(None) } else { recorded });
        let (stack, marks) = match root.truncation() {
            Some(_) => (self.profile.push_stand_in(root, TRUNCATED, FrameKind::Marker), (self.mark)(TRUNCATED)),
            None => (root, 0),
        };
        *self.stacks[recorded.0 as usize].insert(Imported { stack, marks, dropped_frames: false })
    }

    /// It has its name and its lines in itself, and its module is its source file.
    fn script_site(&mut self, recorded: &recording::Frame, module: ModuleId) -> Site {
        let (kind, offset, path) =
            (FrameKind::Interpreted, FileOffset(0), &self.from.modules[recorded.module as usize].path);
        let function = self.profile.add_function(&recorded.symbol, (module, offset), kind, Origin::Declared(path));
        let (ScriptLines { line, start_line, tier }, file) =
            (recorded.offset.into(), Some(self.profile.add_file(path)));
        let (kind, inline) =
            (if tier == Tier::Interpreted { kind } else { FrameKind::Compiled }, tier == Tier::Inlined);
        let frame = Frame { function, kind, module, offset, offset_in_function: None, file, line, start_line, inline };
        self.expanded.push(FrameId(intern(&mut self.profile.frames, frame)));
        let end = self.expanded.len() as u32;
        Site { frames: end - 1..end, marks: (self.mark)(&recorded.symbol) }
    }

    fn site(&mut self, id: recording::FrameId) -> Site {
        if let Some(known) = &self.sites[id.index()] {
            return known.clone();
        }
        let recorded: &'a recording::Frame = &self.from.frames[id.index()];
        let module = self.modules[recorded.module as usize];
        let kind = match self.profile[module].kind() {
            ModuleKind::Kernel => FrameKind::Kernel,
            ModuleKind::Jit => FrameKind::Jit,
            ModuleKind::Script => {
                let site = self.script_site(recorded, module);
                return self.sites[id.index()].insert(site).clone();
            }
            _ => FrameKind::Native,
        };
        let name = self.names[id.index()];
        let offset_in_function = name.and_then(|(_, name)| name.offset_in_function);
        let start = recorded.offset.saturating_sub(offset_in_function.unwrap_or(0));
        let text =
            |index: u32| name.and_then(|(names, _)| names.strings.get(index as usize)).map_or("", String::as_str);
        let unnamed = [Location::default()];
        let locations = name.map(|(_, name)| &name.locations[..]).filter(|all| !all.is_empty()).unwrap_or(&unnamed);

        let (first, mut marks) = (self.expanded.len() as u32, 0);
        for (depth, at) in locations.iter().enumerate() {
            let (inline, file, start_file) = (depth > 0, text(at.file), text(at.start_file));
            let name = if inline || recorded.symbol.is_empty() { text(at.function) } else { &recorded.symbol };
            let body = || self.bodies.get(&(recorded.module, start)).filter(|_| !inline);
            let declared_in = declaring_file(start_file, file, self.profile.module_name(module));
            let origin = declared_in
                .map(Origin::Declared)
                .or_else(|| body().map(|files| Origin::Body(files)))
                .unwrap_or(Origin::Unknown(file));
            let mut add_function = || {
                if rust::is_scheduler(name) {
                    self.profile.has_runtime_frames = true;
                    self.profile.executors.insert(self.profile[module].path.clone());
                }
                let function = self.profile.add_function(name, (module, FileOffset(start)), kind, origin);
                (function, (self.mark)(&self.profile[function].name))
            };
            let (function, function_marks) = match declared_in.filter(|_| !name.is_empty()) {
                Some(file) => *self.declared.entry((module, name, file)).or_insert_with(add_function),
                None => add_function(),
            };
            marks |= function_marks;
            let start_line = if start_file.is_empty() || start_file == file { at.start_line } else { 0 };
            let file = (!file.is_empty()).then(|| self.profile.add_file(file));
            let (offset, line) = (FileOffset(recorded.offset), at.line);
            let frame = Frame { function, kind, module, offset, offset_in_function, file, line, start_line, inline };
            self.expanded.push(FrameId(intern(&mut self.profile.frames, frame)));
        }
        self.sites[id.index()].insert(Site { frames: first..self.expanded.len() as u32, marks }).clone()
    }
}

impl Profile {
    pub(super) fn add_module(&mut self, module: Module) -> ModuleId {
        let path = module.path.clone();
        let id = ModuleId(intern(&mut self.modules, module));
        self.module_by_path.entry(path).or_insert(id);
        id
    }

    /// The first frame that is kept of an instruction stands for the function that holds it.
    fn as_outermost(&mut self, id: FrameId) -> FrameId {
        let frame = self[id];
        if frame.inline { FrameId(intern(&mut self.frames, Frame { inline: false, ..frame })) } else { id }
    }

    /// Adds a frame that stands in for ones that are missing.
    fn push_stand_in(&mut self, callers: StackId, name: &str, kind: FrameKind) -> StackId {
        let module = self.add_module(match kind {
            FrameKind::Kernel => Module { kind: ModuleKind::Kernel.into(), path: name.to_owned(), ..Module::default() },
            _ => Module::default(),
        });
        let function = self.add_function(name, (module, FileOffset(0)), kind, Origin::Unknown(""));
        let frame = Frame {
            function,
            kind,
            module,
            offset: FileOffset(0),
            offset_in_function: None,
            file: None,
            line: 0,
            start_line: 0,
            inline: false,
        };
        let frame = FrameId(intern(&mut self.frames, frame));
        self.push_frame(callers, frame)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_symbol_table_calls_a_file_counts_only_if_a_rebuild_keeps_it() {
        let files = ["parser.c", "app-v2", "app.5f1c0e-cgu.03", "227f72jhwm0792eywmtrufsmq"];
        assert_eq!(
            files.map(|file| declaring_file(file, "", "app-v2")),
            [Some("parser.c"), Some("global"), None, None]
        );
    }
}
