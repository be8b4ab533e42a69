//! Finds the thread that a user means.

use anyhow::{Context, Result};
use rustc_hash::FxHashSet;

use super::{LaneId, Schedule};
use crate::profile::{Nanos, State, ThreadId, Tid};
use crate::query::select::is_named;
use crate::query::{Select, ThreadChoice};

const LIST: &str = "`spent report --by thread` lists the threads";

impl Schedule {
    /// Its time that is not idle.
    pub fn busy_time(&self, id: LaneId) -> Nanos {
        let rows = self.lanes[id].rows.iter().map(|&index| self.row(index));
        let idle = rows.filter(|row| row.state == State::Blocked && self.selection.profile[row.cause].idle.is_some());
        let life = &self.lanes[id].life;
        life.end.saturating_sub(life.start).saturating_sub(idle.map(|row| row.amount.value).sum())
    }

    /// With a note if it had to choose among several.
    fn busiest(&self, among: impl Iterator<Item = (LaneId, ThreadId)>) -> Option<(LaneId, Option<String>)> {
        let among = Vec::from_iter(among);
        let &(id, thread) = among.iter().max_by_key(|(id, _)| self.busy_time(*id))?;
        let note = || {
            format!("{} threads match; this is the busiest, tid {}", among.len(), self.selection.profile[thread].tid())
        };
        Some((id, (among.len() > 1).then(note)))
    }

    fn main_thread(&self) -> Option<LaneId> {
        let (profile, header) = (&self.selection.profile, &self.selection.facts.header);
        if header.target.is_empty() {
            let pids = FxHashSet::from_iter(self.threads().map(|(_, thread)| profile.process_of(thread).pid));
            let outermost = self.threads().filter(|&(_, thread)| {
                let process = profile.process_of(thread);
                profile[thread].tid() == process.pid.main_thread() && !pids.contains(&process.parent)
            });
            return outermost.map(|(id, _)| id).min_by_key(|&id| self.lanes[id].life.start);
        }
        let mut parts = header.target.split(", ");
        let ids = parts
            .clone()
            .find_map(|it| it.strip_prefix("tid "))
            .or_else(|| parts.find_map(|it| it.strip_prefix("pid ")))?;
        let tid = Tid(ids.split(',').next()?.parse().ok()?);
        self.threads().find(|&(_, thread)| profile[thread].tid() == tid).map(|(id, _)| id)
    }

    /// The choice among the threads that `select` keeps: a process's main thread, or else the busiest.
    pub fn choose_selected(&self, select: &Select) -> Result<(LaneId, Option<String>)> {
        let (profile, main) = (&self.selection.profile, select.pids.first().map(|pid| pid.main_thread()));
        let main = self.selected(select).find(|&(_, thread)| Some(profile[thread].tid()) == main);
        let found = main.map(|(id, _)| (id, None)).or_else(|| self.busiest(self.selected(select)));
        found.with_context(|| format!("the selection matches no thread; {LIST}"))
    }

    /// `flag` is how the user names a thread.
    pub fn choose(&self, choice: &ThreadChoice, flag: &str) -> Result<(LaneId, Option<String>)> {
        let profile = &self.selection.profile;
        match choice {
            ThreadChoice::Main => (self.main_thread().map(|id| (id, None)))
                .with_context(|| format!("there is no main thread to start from; name one with {flag}: {LIST}")),
            ThreadChoice::Id(tid) => (self
                .busiest(self.threads().filter(|&(_, thread)| profile[thread].tid() == *tid)))
            .with_context(|| format!("the recording has no thread {tid}; {LIST}")),
            ThreadChoice::Name(name) => {
                let own = self.threads().filter(|&(_, thread)| is_named(&profile[thread].comm, name));
                let of_process =
                    self.threads().filter(|&(_, thread)| is_named(&profile.process_of(thread).command, name));
                (self.busiest(own).or_else(|| self.busiest(of_process)))
                    .with_context(|| format!("the recording has no thread named {name:?}; {LIST}"))
            }
        }
    }
}
