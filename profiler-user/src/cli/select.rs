//! The SELECT flags that every view shares.

use clap::ValueEnum;
use jiff::tz::TimeZone;
use jiff::{Timestamp, civil};
use regex::Regex;
use spent_analysis::profile::Frames;
use spent_analysis::query::{Condition, Key, Moment, Select, States, ThreadChoice};
use spent_recording::{Mode, Pid, Tid};

use super::parse::{IdList, duration, id_list};

#[derive(Clone, Copy, ValueEnum)]
pub enum ModeFlag {
    User,
    Kernel,
}

impl From<ModeFlag> for Mode {
    fn from(flag: ModeFlag) -> Self {
        match flag {
            ModeFlag::User => Self::User,
            ModeFlag::Kernel => Self::Kernel,
        }
    }
}

#[derive(Clone, Copy, ValueEnum)]
enum StateFlag {
    Running,
    Runnable,
    Blocked,
    OffCpu,
    All,
    Parked,
}

#[derive(Clone, Copy, ValueEnum)]
enum FramesFlag {
    /// Every frame
    All,
    /// All but the runtime's own native frames
    App,
    /// The native frames alone
    Native,
}

#[derive(Clone, Default, clap::Args)]
#[command(next_help_heading = "Selection", about = None, long_about = None)]
pub struct SelectArgs {
    /// Drop kernel frames, and charge their time to the user frame that entered the kernel
    #[arg(long)]
    no_kernel: bool,
    /// Which frames to keep of a program that has a runtime, such as Java, Python or tokio [default: app; all in exports and with --json]
    #[arg(long, ignore_case = true)]
    frames: Option<FramesFlag>,
    /// Keep only the time in this mode; a wait counts as kernel mode
    #[arg(long, ignore_case = true)]
    mode: Option<ModeFlag>,
    /// Keep only the time in this state; off-cpu is runnable and blocked, and parked is for goroutines, which all leaves out
    #[arg(long, ignore_case = true)]
    state: Option<StateFlag>,
    /// Keep only these processes
    #[arg(short, long, value_name = "PID[,PID]", value_parser = id_list)]
    pid: Vec<IdList>,
    /// Keep only these threads
    #[arg(short, long, value_name = "TID[,TID]", value_parser = id_list)]
    tid: Vec<IdList>,
    /// Keep only the threads or processes with this name; may be repeated
    #[arg(long, value_name = "NAME")]
    comm: Vec<String>,
    /// Keep only the time with this container, pod, service, cgroup, host, label:NAME and so on; may be repeated
    #[arg(long = "where", value_name = "KEY=VALUE", value_parser = condition)]
    conditions: Vec<Condition>,
    /// Keep only these CPUs, such as 0-3,8
    #[arg(short = 'C', long, value_name = "CPU_LIST", value_parser = id_list)]
    cpu: Vec<IdList>,
    /// Start at an offset (1m30s), a clock time (14:05, "2026-03-01 14:05") or "10m ago"
    #[arg(long, value_name = "TIME", value_parser = moment)]
    from: Option<Moment>,
    /// End at this time, given as for --from
    #[arg(long, value_name = "TIME", value_parser = moment)]
    to: Option<Moment>,
    /// Keep only the stacks with a function that matches
    #[arg(long, value_name = "REGEX")]
    focus: Option<Regex>,
    /// Drop the stacks with a function that matches
    #[arg(long, value_name = "REGEX")]
    ignore: Option<Regex>,
    /// Drop the waits in which a thread only waits for new work
    #[arg(long)]
    no_idle: bool,
    /// Keep only the time that held up this thread, under whoever spent it [default: the main thread]
    #[arg(long, value_name = "TID|NAME", num_args = 0..=1, require_equals = true, value_parser = thread)]
    critical_path: Option<Option<ThreadChoice>>,
}

fn condition(text: &str) -> Result<Condition, String> {
    let keys = Key::NAMES.into_iter().filter(|(key, _)| key.is_of_processes());
    let known = text.split_once('=').and_then(|(wanted, value)| {
        let named = keys.clone().find(|(_, name)| name.eq_ignore_ascii_case(wanted.trim()));
        let key = named.map(|(key, _)| key).or_else(|| Key::parse_label(wanted))?;
        Some(Condition { key, value: value.trim().to_owned() })
    });
    known.ok_or_else(|| {
        format!("write KEY=VALUE, with one of: {}, label:NAME", Vec::from_iter(keys.map(|(_, name)| name)).join(", "))
    })
}

pub fn thread(text: &str) -> Result<ThreadChoice, String> {
    match text.trim() {
        "" => Err("give a thread's ID or its name".to_owned()),
        text => Ok(text.parse().map_or_else(|_| ThreadChoice::Name(text.to_owned()), |tid| ThreadChoice::Id(Tid(tid)))),
    }
}

fn ids(lists: &[IdList]) -> impl Iterator<Item = u32> {
    lists.iter().flat_map(|list| list.0.iter().copied())
}

impl SelectArgs {
    /// Whether it leaves out some thread, CPU, time or stack.
    pub fn narrows(&self) -> bool {
        let has_list = !(self.pid.is_empty() && self.tid.is_empty() && self.comm.is_empty() && self.cpu.is_empty());
        let by_stack = self.focus.is_some() || self.ignore.is_some();
        has_list
            || !self.conditions.is_empty()
            || self.from.is_some()
            || self.to.is_some()
            || by_stack
            || self.critical_path.is_some()
    }

    /// For an output that has a lane for each thread.
    pub fn refuse_parked(&self, output: &str) -> anyhow::Result<()> {
        if matches!(self.state, Some(StateFlag::Parked)) {
            let remedy = "use --format pprof, folded or jsonl";
            return Err(super::wrong_call(anyhow::anyhow!(
                "{output} shows threads, and a parked goroutine has none; {remedy}"
            )));
        }
        Ok(())
    }

    /// For a command that needs all of a thread's time, in order.
    pub fn keep_threads_whole(&self, command: &str) -> anyhow::Result<()> {
        let is_splitting = |flag: &&str| ["--mode", "--state", "-C", "--focus", "--ignore"].contains(flag);
        let by_label =
            self.conditions.iter().find_map(|condition| condition.key.label().and(Some("a label in --where")));
        let Some(flag) = self.flags().into_iter().map(|(flag, _)| flag).find(is_splitting).or(by_label) else {
            return Ok(());
        };
        Err(super::wrong_call(anyhow::anyhow!(
            "`spent {command}` needs all of a thread's time, so it cannot take {flag}; `spent report --critical-path` can"
        )))
    }

    /// The flags that make the same selection again.
    pub fn flags(&self) -> Vec<(&'static str, Option<String>)> {
        fn word(choice: impl ValueEnum) -> Option<String> {
            Some(choice.to_possible_value()?.get_name().to_owned())
        }
        let joined = |lists: &[IdList]| {
            let ids = Vec::from_iter(ids(lists).map(|id| id.to_string()));
            (!ids.is_empty()).then(|| ids.join(","))
        };
        let moment = |moment| match moment {
            Moment::Offset(ns) => format!("{}s", ns as f64 / 1e9),
            Moment::Clock(time) => time.to_string(),
            Moment::TimeOfDay(time) => time.to_string(),
        };
        let values = [
            ("--frames", self.frames.and_then(word)),
            ("--mode", self.mode.and_then(word)),
            ("--state", self.state.and_then(word)),
            ("-p", joined(&self.pid)),
            ("-t", joined(&self.tid)),
            ("-C", joined(&self.cpu)),
            ("--from", self.from.map(moment)),
            ("--to", self.to.map(moment)),
            ("--focus", self.focus.as_ref().map(Regex::to_string)),
            ("--ignore", self.ignore.as_ref().map(Regex::to_string)),
        ];
        let values = values.into_iter().filter(|(_, value)| value.is_some());
        let comms = self.comm.iter().map(|comm| ("--comm", Some(comm.clone())));
        let conditions = self.conditions.iter().map(|condition| ("--where", Some(condition.to_string())));
        let switches = [(self.no_kernel, "--no-kernel"), (self.no_idle, "--no-idle")].into_iter().filter(|it| it.0);
        let path = self.critical_path.as_ref().map(|thread| match thread {
            Some(ThreadChoice::Id(tid)) => ("--critical-path=", Some(tid.to_string())),
            Some(ThreadChoice::Name(name)) => ("--critical-path=", Some(name.clone())),
            _ => ("--critical-path", None),
        });
        switches.map(|(_, flag)| (flag, None)).chain(path).chain(comms).chain(conditions).chain(values).collect()
    }

    /// `states` applies when there is no `--state`. People get other frames by default than programs do.
    pub fn select(&self, states: States, is_for_people: bool) -> Select {
        Select {
            frames: match self.frames {
                Some(FramesFlag::Native) => Frames::Native,
                Some(FramesFlag::App) => Frames::App,
                None if is_for_people => Frames::Usual,
                Some(FramesFlag::All) | None => Frames::All,
            },
            folds_hooks: is_for_people && !matches!(self.frames, Some(FramesFlag::All)),
            watches_wakers: false,
            has_sections: false,
            no_kernel: self.no_kernel,
            leaves_only: false,
            mode: self.mode.map_or(Mode::All, Mode::from),
            // A path is wall time, so only all its states add up.
            states: self.state.map_or(if self.critical_path.is_some() { States::All } else { states }, |state| {
                match state {
                    StateFlag::Running => States::Running,
                    StateFlag::Runnable => States::Runnable,
                    StateFlag::Blocked => States::Blocked,
                    StateFlag::OffCpu => States::OffCpu,
                    StateFlag::Parked => States::Parked,
                    StateFlag::All => States::All,
                }
            }),
            pids: ids(&self.pid).map(Pid).collect(),
            tids: ids(&self.tid).map(Tid).collect(),
            comms: self.comm.clone(),
            conditions: self.conditions.clone(),
            cpus: ids(&self.cpu).collect(),
            from: self.from,
            to: self.to,
            focus: self.focus.clone(),
            ignore: self.ignore.clone(),
            no_idle: self.no_idle,
            critical_path: self.critical_path.clone().map(|thread| thread.unwrap_or(ThreadChoice::Main)),
        }
    }
}

pub fn moment(text: &str) -> Result<Moment, String> {
    let text = text.trim();
    let ago = |length| Timestamp::now().checked_sub(length).ok().map(Moment::Clock);
    let local = |time| TimeZone::system().to_timestamp(time).ok();
    let parsed = if text == "now" {
        Some(Moment::Clock(Timestamp::now()))
    } else if let Some(length) = text.strip_suffix("ago") {
        ago(duration(length.trim_end())?)
    } else if text.get(4..5) == Some("-") {
        text.parse().ok().or_else(|| text.parse::<civil::DateTime>().ok().and_then(local)).map(Moment::Clock)
    } else if let Some((hours, _)) = text.split_once(':') {
        // A time of day would parse with its zone ignored.
        let padded = format!("{}{text}", if hours.len() == 1 { "0" } else { "" });
        padded.parse().ok().filter(|_| !text.contains(['+', '-', '['])).map(Moment::TimeOfDay)
    } else if text.starts_with(|c: char| c.is_ascii_digit() || c == '.') {
        duration(text)?.as_nanos().try_into().ok().map(Moment::Offset)
    } else {
        None
    };
    parsed.ok_or_else(|| {
        r#"give an offset (30, 1m30s), a clock time (14:05, "2026-03-01 14:05") or "10m ago""#.to_owned()
    })
}

/// `FROM..TO`, where either end may be left out.
pub fn moment_range(text: &str) -> Result<(Option<Moment>, Option<Moment>), String> {
    let (from, to) = text.split_once("..").ok_or("give FROM..TO, such as 10s..20s or 14:00..14:05")?;
    let end = |text: &str| (!text.trim().is_empty()).then(|| moment(text)).transpose();
    Ok((end(from)?, end(to)?))
}
