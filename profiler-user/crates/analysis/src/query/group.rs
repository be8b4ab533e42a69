//! Sums a selection by any combination of keys.

use std::cmp::Reverse;

use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::roles::Roles;
use super::waits::Activity;
use super::wakers::Waking;
use super::{Amount, Row, Selection, Split, Threads, Time};
use crate::profile::{ByState, Frame, FunctionId, Nanos, Pid, Process, Profile, StackId, State, ThreadIdentity, Word};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Key {
    Function,
    Line,
    File,
    Module,
    Process,
    Command,
    Thread,
    Comm,
    Cgroup,
    Container,
    ContainerId,
    Image,
    Pod,
    Namespace,
    Service,
    Host,
    Cpu,
    Time,
    State,
    Reason,
    Syscall,
    Object,
    Waker,
    Wait,
    /// A pprof label, as `label:KEY`.
    Label(&'static str),
}

impl Key {
    /// Each key with its name, on the command line and in JSON.
    pub const NAMES: [(Self, &str); 24] = [
        (Self::Function, "function"),
        (Self::Line, "line"),
        (Self::File, "file"),
        (Self::Module, "module"),
        (Self::Process, "process"),
        (Self::Command, "command"),
        (Self::Thread, "thread"),
        (Self::Comm, "comm"),
        (Self::Cgroup, "cgroup"),
        (Self::Container, "container"),
        (Self::ContainerId, "container_id"),
        (Self::Image, "image"),
        (Self::Pod, "pod"),
        (Self::Namespace, "namespace"),
        (Self::Service, "service"),
        (Self::Host, "host"),
        (Self::Cpu, "cpu"),
        (Self::Time, "time"),
        (Self::State, "state"),
        (Self::Reason, "reason"),
        (Self::Syscall, "syscall"),
        (Self::Object, "object"),
        (Self::Waker, "waker"),
        (Self::Wait, "wait"),
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Label(name) => name,
            _ => Self::NAMES.iter().find(|(key, _)| *key == self).expect("every key has a name").1,
        }
    }

    /// For `label:KEY`. It keeps the text for as long as the program runs.
    pub fn parse_label(text: &str) -> Option<Self> {
        let (kind, key) = text.split_once(':')?;
        let is_label = kind.trim().eq_ignore_ascii_case("label") && !key.trim().is_empty();
        is_label.then(|| Self::Label(format!("label:{}", key.trim()).leak()))
    }

    /// The key of its pprof label, if it is one.
    pub fn label(self) -> Option<&'static str> {
        if let Self::Label(name) = self { name.strip_prefix("label:") } else { None }
    }

    /// Its value for a process, if it is a key that [`Self::is_of_processes`].
    pub fn of_process(self, process: &Process) -> Option<&str> {
        Some(match self {
            Self::Command => &process.command,
            Self::Cgroup => &process.cgroup,
            Self::Container => &process.labels.container,
            Self::ContainerId => &process.labels.container_id,
            Self::Image => &process.labels.image,
            Self::Pod => &process.labels.pod,
            Self::Namespace => &process.labels.namespace,
            Self::Service => &process.labels.service,
            Self::Host => &process.host,
            _ => return None,
        })
    }

    /// Whether it describes a process or a machine.
    pub fn is_of_processes(self) -> bool {
        self.of_process(&Process::default()).is_some()
    }

    /// Whether every frame has one, so that a group has a total beside its own amount.
    pub fn is_of_frames(self) -> bool {
        matches!(self, Self::Function | Self::Line | Self::File | Self::Module)
    }

    /// Whether a stack's leaf is all that `keys` need of it.
    pub fn need_leaves_only(keys: &[Self]) -> bool {
        !keys.is_empty()
            && !keys.iter().any(|&key| key.is_of_frames() || matches!(key, Self::Syscall | Self::Wait | Self::Waker))
    }

    /// The coarsest rows that can be grouped by `keys`.
    pub fn split(keys: &[Self], slices: u32) -> Split {
        let threads = keys.iter().map(|key| match key {
            Self::Process | Self::Thread | Self::Waker => Threads::Each,
            Self::Comm | Self::Label(_) => Threads::ByName,
            key if key.is_of_processes() => Threads::ByName,
            _ => Threads::Together,
        });
        Split {
            threads: threads.max().unwrap_or(Threads::Together),
            cpus: keys.contains(&Self::Cpu),
            time: if keys.contains(&Self::Time) { Time::Slices(slices) } else { Time::Whole },
            mixed_units: false,
        }
    }
}

/// What a group has for one key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Label<'a> {
    Function(FunctionId),
    Line {
        file: Option<&'a str>,
        line: u32,
        function: FunctionId,
    },
    /// Code with no source file is told apart by its module's path.
    File(Result<&'a str, &'a str>),
    Module(&'a str),
    Process {
        host: &'a str,
        pid: Pid,
        command: &'a str,
        main_file: Option<&'a str>,
    },
    Thread {
        host: &'a str,
        pid: Pid,
        identity: ThreadIdentity,
        comm: &'a str,
    },
    Text(&'a str),
    Cpu(u32),
    Time(Nanos),
    Waker(Waking<'a>),
    Wait(Activity<'a>),
    /// The key says nothing of time in this state.
    Lacking(State),
}

#[derive(Clone, Debug, Default)]
pub struct Group<'a> {
    /// One for each key.
    pub labels: Vec<Label<'a>>,
    /// For keys of frames, the stacks whose leaf has these labels.
    pub own: Amount,
    /// For keys of frames, the stacks that have them anywhere, each counted once.
    pub total: u64,
    /// The parts of `own`, by `State`.
    pub states: ByState,
    /// Without keys of frames, the function that ran most.
    pub hottest: Option<FunctionId>,
}

impl Group<'_> {
    /// Only the keys `wait` and `waker` tell.
    pub fn is_idle(&self) -> bool {
        self.labels.iter().any(|label| match label {
            Label::Wait(activity) => activity.is_idle(),
            Label::Waker(waking) => waking.is_idle,
            _ => false,
        })
    }
}

fn frame_label<'a>(profile: &'a Profile, key: Key, frame: &Frame) -> Label<'a> {
    let (file, module) = (profile.file(frame), profile[frame.module].path.as_str());
    match key {
        Key::Line => Label::Line { file, line: frame.line, function: frame.function },
        Key::File => Label::File(file.ok_or(module)),
        Key::Module => Label::Module(module),
        _ => Label::Function(frame.function),
    }
}

fn row_label<'a>(profile: &'a Profile, roles: &Roles<'a>, key: Key, row: &Row) -> Label<'a> {
    let (thread, process, cause) = (&profile[row.thread], profile.process_of(row.thread), &profile[row.cause]);
    let (host, pid) = (process.host.as_str(), process.pid);
    let text = |text: &'a str| if text.is_empty() { Label::Lacking(row.state) } else { Label::Text(text) };
    match key {
        Key::Process => Label::Process { host, pid, command: &process.command, main_file: process.main_file() },
        Key::Thread => Label::Thread { host, pid, identity: thread.identity, comm: &thread.comm },
        Key::Comm => Label::Text(&thread.comm),
        Key::Label(_) => Label::Text(thread.label(key.label().unwrap_or_default())),
        Key::Cpu => Label::Cpu(row.cpu),
        Key::Time => Label::Time(row.time),
        Key::State => Label::Text(row.state.word()),
        Key::Reason => text(cause.reason.map_or("", Word::word)),
        Key::Syscall if row.state == State::Running => text(roles.syscall(row.stack).unwrap_or("")),
        Key::Syscall => text(&cause.syscall),
        Key::Wait => Label::Wait(Activity::of(profile, roles, row.cause, Some(row.stack))),
        Key::Object => text(&cause.object),
        Key::Waker if row.state == State::Blocked => Label::Waker(Waking::of(profile, roles, row)),
        _ => key.of_process(process).map_or(Label::Lacking(row.state), Label::Text),
    }
}

/// Numbers the distinct lists of labels.
#[derive(Default)]
struct LabelLists<'a> {
    lists: IndexSet<Vec<Label<'a>>, FxBuildHasher>,
    scratch: Vec<Label<'a>>,
}

impl<'a> LabelLists<'a> {
    fn intern(&mut self, labels: impl Iterator<Item = Label<'a>>) -> u32 {
        self.scratch.clear();
        self.scratch.extend(labels);
        self.lists.get_index_of(&self.scratch).unwrap_or_else(|| self.lists.insert_full(self.scratch.clone()).0) as u32
    }
}

/// The groups, by falling own amount and then total. The selection must be split as [`Key::split`] says, or finer.
pub fn group<'a>(selection: &'a Selection, keys: &[Key]) -> Vec<Group<'a>> {
    let (profile, roles) = (&selection.profile, Roles::new(selection));
    let (frame_keys, row_keys): (Vec<Key>, Vec<Key>) = keys.iter().partition(|key| key.is_of_frames());

    let mut of_rows = LabelLists::default();
    let mut stacks = FxHashMap::<(u32, StackId, State), Amount>::default();
    for row in &selection.rows {
        let list = of_rows.intern(row_keys.iter().map(|&key| row_label(profile, &roles, key, row)));
        *stacks.entry((list, row.stack, row.state)).or_default() += row.amount;
    }

    let mut of_frames = LabelLists::default();
    let mut frame_lists = vec![None; profile.frame_count()];
    // Beside each group is the last stack that reached it, so that recursion counts once.
    let mut groups = FxHashMap::<(u32, u32), (Group, Option<usize>)>::default();
    let mut leaves = FxHashMap::<(u32, FunctionId), u64>::default();
    for (visit, ((row_list, stack, state), amount)) in stacks.into_iter().enumerate() {
        let frames = profile.walk(stack).take(if frame_keys.is_empty() { 1 } else { usize::MAX });
        for (depth, frame) in frames.enumerate() {
            let frame_list = *frame_lists[frame.index()].get_or_insert_with(|| {
                of_frames.intern(frame_keys.iter().map(|&key| frame_label(profile, key, &profile[frame])))
            });
            let (group, last_visit) = groups.entry((row_list, frame_list)).or_default();
            if depth == 0 {
                group.own += amount;
                group.states[state as usize] += amount.value;
            }
            if last_visit.replace(visit) != Some(visit) {
                group.total += amount.value;
            }
            if frame_keys.is_empty() && state == State::Running {
                *leaves.entry((row_list, profile[frame].function)).or_default() += amount.value;
            }
        }
    }
    let mut hottest = vec![None; of_rows.lists.len()];
    for ((list, function), value) in leaves {
        hottest[list as usize] = hottest[list as usize].max(Some((value, function)));
    }

    let finish = |((row_list, frame_list), (group, _)): ((u32, u32), (Group<'a>, _))| {
        let mut lists =
            [&of_rows.lists[row_list as usize], &of_frames.lists[frame_list as usize]].map(|list| list.iter());
        let labels = keys.iter().filter_map(|key| lists[usize::from(key.is_of_frames())].next().copied()).collect();
        Group { labels, hottest: hottest[row_list as usize].map(|(_, function)| function), ..group }
    };
    let mut groups: Vec<_> = groups.into_iter().map(finish).collect();
    groups.sort_unstable_by(|a, b| {
        let rank = |group: &Group| Reverse((group.own.value, group.total));
        rank(a).cmp(&rank(b)).then_with(|| a.labels.cmp(&b.labels))
    });
    groups
}

/// The groups that `report --by` lists, in its order: times and CPUs in their own, with the empty ones too.
pub fn listed<'a>(selection: &'a Selection, keys: &[Key], by_total: bool) -> Vec<Group<'a>> {
    let mut groups = group(selection, keys);
    if by_total {
        groups.sort_by_key(|group| Reverse(group.total));
    }
    let all: Vec<Label> = match keys {
        [Key::Cpu] => {
            let cpus = selection.facts.cpus.keys().map(|&(_, cpu)| cpu);
            cpus.filter(|&cpu| selection.select.wants_cpu(cpu)).map(Label::Cpu).collect()
        }
        [Key::Time] => selection.span.clone().step_by(selection.slice_ns as usize).map(Label::Time).collect(),
        _ => Vec::new(),
    };
    let mut present: IndexSet<Label> = groups.iter().map(|group| group.labels[0]).collect();
    let empty = all.into_iter().filter(|&label| present.insert(label));
    groups.extend(empty.map(|label| Group { labels: vec![label], ..Group::default() }));
    groups.sort_by_key(Group::is_idle);
    if matches!(keys, [Key::Cpu | Key::Time, ..]) {
        groups.sort_by_key(|group| group.labels[0]);
    }
    if keys == [Key::Waker] {
        groups.retain(|group| !matches!(group.labels[0], Label::Lacking(_)));
    }
    groups
}
