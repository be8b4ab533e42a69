//! What tracing waits adds to a context switch.

use std::ffi::CStr;
use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::process::{Command, Stdio};

use anyhow::{Result, ensure};

use super::figures::{Series, Targets};
use super::profilers::with_tracefs;
use super::watch::{Owned, Usage, Watched};
use super::{Bench, floor};
use crate::shell::{Run, find_program};

const RUNS: u32 = 30;

/// Two threads that pass a byte to and fro on one CPU, whenever they are told to.
struct PingPong {
    process: Owned,
    round_trips: u32,
}

impl PingPong {
    /// The fastest of many short runs, since a shared machine's speed drifts by more than a tracer adds.
    fn ns_per_switch(&mut self) -> Result<f64> {
        (0..RUNS).try_fold(f64::INFINITY, |fastest, _| Ok(fastest.min(self.run()?)))
    }

    fn run(&mut self) -> Result<f64> {
        writeln!(self.process.0.stdin.as_mut().expect("it was piped"), "{}", self.round_trips)?;
        let mut answer = String::new();
        BufReader::new(self.process.0.stdout.as_mut().expect("it was piped")).read_line(&mut answer)?;
        Ok(answer.trim().parse()?)
    }

    /// The time that a tracer adds, against the mean of a run just before it and one just after.
    fn added_by(&mut self, tracer: &mut Command) -> Result<(f64, Usage)> {
        let before = self.ns_per_switch()?;
        let tracer = Watched::start(tracer)?;
        tracer.wait_until_attached()?;
        let traced = self.ns_per_switch()?;
        tracer.signal(libc::SIGINT);
        let usage = tracer.wait()?;
        Ok((traced - (before + self.ns_per_switch()?) / 2.0, usage))
    }

    /// The same for programs that return at once. `None` if the kernel lacks one of the hooks.
    fn added_by_empty(&mut self, hooks: &[&CStr]) -> Result<Option<f64>> {
        let before = self.ns_per_switch()?;
        let links = match floor::attach_empty(hooks) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            links => links?,
        };
        let traced = self.ns_per_switch()?;
        drop(links);
        Ok(Some(traced - (before + self.ns_per_switch()?) / 2.0))
    }
}

pub fn beside_offcputime(bench: &Bench) -> Result<()> {
    let process = bench.command(bench.workload("pingpong")?).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let mut game = PingPong { process: Owned(process), round_trips: if bench.quick { 1_000 } else { 10_000 } };
    let sleeper = Owned(bench.command("sleep").arg("1h").spawn()?);
    let [players, sleeper] = [&game.process, &sleeper].map(|process| process.0.id().to_string());
    let offcputime = find_program("offcputime");
    if offcputime.is_none() {
        println!("offcputime is left out: libbpf-tools is not installed\n");
    }

    let [mut plain, mut target, mut complete, mut bystander, mut theirs] = [const { Vec::new() }; 5];
    let [mut timeline, mut bytes, mut one_hook, mut all_hooks] = [const { Vec::new() }; 4];
    for _ in 0..bench.rounds {
        plain.push(game.ns_per_switch()?);
        target.push(game.added_by(&mut bench.spent(&["record", "--off-cpu", "-p", &players]))?.0);
        complete.push(bench.info()?.percent_complete());
        timeline.push(game.added_by(&mut bench.spent(&["record", "--timeline", "-p", &players]))?.0);
        let losses = bench.spent(&["info"]).read()?;
        ensure!(!losses.contains("switch record"), "the timeline is not whole:\n{losses}");
        bytes.push(bench.path("profile.spent").metadata()?.len() as f64 / f64::from(2 * RUNS * game.round_trips));
        if let Some(offcputime) = &offcputime {
            let (added, usage) = game.added_by(with_tracefs(bench, offcputime).args(["-p", &players]))?;
            ensure!(usage.output.contains("pingpong"), "offcputime saw no wait:\n{}", usage.output);
            theirs.push(added);
        }
        bystander.push(game.added_by(&mut bench.spent(&["record", "--off-cpu", "-p", &sleeper]))?.0);
        one_hook.extend(game.added_by_empty(&floor::SCHEDULER_HOOKS[..1])?);
        all_hooks.extend(game.added_by_empty(&floor::SCHEDULER_HOOKS)?);
    }

    let [plain, target, complete, bystander] = [plain, target, complete, bystander].map(Series::from_iter);
    let [timeline, bytes] = [timeline, bytes].map(Series::from_iter);
    let theirs = offcputime.map(|_| Series::from_iter(theirs));
    let targets = Targets::begin();
    targets.note("a switch, not traced, ns", plain);
    targets.note("added by spent, ns", &target);
    targets.note("added by --timeline, in all, ns", &timeline);
    targets.at_most("a --timeline recording, bytes per switch", &bytes, 8.0);
    targets.note("complete stacks, %", complete);
    targets.note("added by spent to a thread that it does not record, ns", &bystander);
    for (hooks, added) in [("sched_switch", one_hook), ("all three of spent's hooks", all_hooks)] {
        if !added.is_empty() {
            targets.note(&format!("added by an empty program on {hooks}, ns"), Series::from_iter(added));
        }
    }
    if let Some(theirs) = &theirs {
        targets.note("added by offcputime, which follows frame pointers, ns", theirs);
    }
    targets.ratio("added by spent, over offcputime's", &target, theirs.clone(), 0.12);
    targets.ratio("added by --timeline, over offcputime's", &timeline, theirs.clone(), 1.0 / 3.0);
    targets.ratio("added to a thread that is not recorded, over offcputime's", &bystander, theirs, 0.05);
    Ok(())
}
