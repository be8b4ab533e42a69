//! Runs a query: settles its range of time and its unit, then passes over each recording in turn.

use anyhow::{Context, Result, bail, ensure};
use spent_recording::{Batch, Thread};

use super::clock::{Clock, Measure};
use super::executor::Stalls;
use super::idle::IdleWaits;
use super::pass::{Pass, Rules};
use super::path::Mask;
use super::sample_sums::SampleSums;
use super::schedule::Lanes;
use super::sums::Sums;
use super::{Run, Select, Selection, Split, States, Time, Unit};
use crate::profile::{
    Facts, Import, Pid, Process, Profile, Recordings, Source, State, ThreadIdentity, Tid, has_executor,
};

pub fn run(recordings: &Recordings, select: &Select, split: Split) -> Result<Selection> {
    run_with(recordings, select, split, None)
}

/// Also gathers the timeline, if it is given a place for that.
pub(super) fn run_with(
    recordings: &Recordings,
    select: &Select,
    split: Split,
    lanes: Option<&mut Lanes>,
) -> Result<Selection> {
    if let Some(Source { label, .. }) = recordings.sources().iter().find(|source| source.header.metric.is_none()) {
        bail!("{label} holds execution counts and no samples; for times, use `spent record`");
    }
    scan(recordings, select, split, lanes)
}

/// As [`run`], but it also takes recordings of execution counts, which give facts and no rows.
pub fn describe(recordings: &Recordings, select: &Select, split: Split) -> Result<Selection> {
    scan(recordings, select, split, None)
}

fn scan(recordings: &Recordings, select: &Select, split: Split, mut lanes: Option<&mut Lanes>) -> Result<Selection> {
    let mask = select.critical_path.as_ref().map(|thread| Mask::read(recordings, select, thread)).transpose()?;
    let times = select.times(recordings)?;
    let sources = recordings.touching(&times)?;
    let first = &recordings.sources()[0];
    let Measure { mut unit, weight_unit, weigh_by_time } =
        Measure::of(if sources.is_empty() { std::slice::from_ref(&first) } else { &sources })?;
    let start = sources.first().map_or(0, |source| recordings.start_of(source)).max(times.start);
    let span = start..recordings.end_of(&sources)?.min(times.end).max(start);

    let (mut profile, mut facts, mut sums) = (Profile::default(), Facts::default(), Sums::new(split, &span));
    facts.header = first.header.clone();
    let (mut states, mut notes) = (select.states, mask.as_ref().map(Mask::notes).unwrap_or_default());
    let with_waits = sources.iter().filter(|source| source.header.off_cpu).count();
    if !states.has(State::Running) {
        unit = Unit::Nanos;
    }
    let finds_stalls = select.has_sections && states == States::All && !select.splits_threads();
    let mut stalls = Stalls::default();
    let mark = |function: &str| select.mark(function);
    let mut runs =
        vec![Run::default(); if let Time::Runs(most) = split.time { sources.len().min(most as usize) } else { 0 }];
    for (index, &source) in sources.iter().enumerate() {
        let (mut reader, definitions) = recordings.open(source)?;
        let clock = source.header.metric.as_ref().map_or(Some(Clock::Period), |metric| Clock::of(metric, &definitions));
        if clock.is_none() && states.has(State::Running) {
            let why = format!("{} is too short to tell how long its cycles took", source.label);
            ensure!(sources.len() == 1, "{why}; view it alone");
            notes.push(format!("{why}, so they are shown as counted"));
            unit = Unit::Events("cycles".to_owned());
        }
        if unit != Unit::Nanos && states == States::All && with_waits > 0 && !split.mixed_units {
            notes.push("waits are left out, as the event is no clock; see them with --state off-cpu".to_owned());
            states = States::Running;
        }

        let start = recordings.start_of(source);
        let times = times.start.saturating_sub(start)..times.end - start;
        let kept = (select.no_kernel, select.frames);
        let mut import = Import::new(&mut profile, &definitions, &source.header.host, kept, &mark);
        let is_wanted =
            |it| select.conditions.is_empty() || select.wants_process(&Process::recorded(it, &source.header.host));
        let wanted_processes = Vec::from_iter(definitions.processes.iter().map(is_wanted));
        let wanted: Vec<bool> = (definitions.threads.iter())
            .map(|thread| (thread, &definitions.processes[thread.process as usize]))
            .map(|(it, process)| {
                wanted_processes[it.process as usize]
                    && select.wants_labels(&it.labels)
                    && select.wants_thread(Pid(process.pid), Tid(it.tid), [&it.comm, &process.command])
            })
            .collect();
        let duration = facts.add((source, start), &definitions, &times, &wanted, &mut import);
        let run = index * runs.len() / sources.len();
        if let Some(run) = runs.get_mut(run) {
            *run = Run { recordings: run.recordings + 1, duration: run.duration.saturating_add(duration) };
        }
        let clock = clock.unwrap_or(Clock::Period);
        let idle = match states {
            States::Running | States::Runnable | States::Parked => IdleWaits::default(),
            _ => IdleWaits::of(&mut reader, &definitions).with_context(|| source.cannot_read())?,
        };
        let host = import.host;
        let on_path = mask.as_ref().map(|mask| {
            let life = |thread: &Thread| ThreadIdentity::new(host, Tid(thread.tid), thread.birth).life();
            definitions.threads.iter().map(|thread| mask.of(life(thread))).collect()
        });
        let header = &source.header;
        let rules = Rules {
            select,
            header,
            states,
            clock,
            weigh_by_time,
            start,
            run: run as u64,
            times: times.clone(),
            wanted,
            idle,
            on_path,
        };
        if finds_stalls && unit == Unit::Nanos && has_executor(&definitions) {
            stalls.add(&mut reader, &definitions, &rules).with_context(|| source.cannot_read())?;
        }
        let strip = sums.strip_parts;
        let mut pass = Pass::new(&rules, &definitions, &mut sums, import);
        let takes_sums = pass.takes_sums();
        let sum = |sums: &mut SampleSums, batch: &mut Batch| {
            if takes_sums {
                sums.take(&mut batch.samples, &rules, &definitions, strip);
            }
        };
        if lanes.is_some() {
            reader.want_timeline();
        }
        let add = |batch: &Batch| {
            pass.add(batch);
            lanes.iter_mut().for_each(|lanes| lanes.add(host, &batch.gaps, start, &times));
        };
        let parts = reader.prepared_events(times.clone(), sum, add).with_context(|| source.cannot_read())?;
        if takes_sums {
            pass.add_sums(&parts);
        }
        pass.finish();
    }
    if states != States::Running && (1..sources.len()).contains(&with_waits) {
        notes.push(format!("only {with_waits} of the {} recordings hold waits", sources.len()));
    }

    let rows = sums.take_rows(&profile);
    // This lets every view add values up without a check of its own.
    let sum = rows.iter().fold(0, |sum: u64, row| sum.saturating_add(row.amount.value));
    ensure!(sum < 1 << 63, "the selection adds up to more than 2^63; choose less with --from and --to");
    let is_of_all_waits = matches!(select.states, States::All | States::OffCpu) && select.critical_path.is_none();
    let wants_parked = select.has_sections && facts.has_goroutines && is_of_all_waits && select.cpus.is_empty();
    let parked =
        wants_parked.then(|| scan(recordings, &Select { states: States::Parked, ..select.clone() }, split, None));
    Ok(Selection {
        parked: parked.transpose()?.filter(|parked| !parked.rows.is_empty()).map(Box::new),
        stalls: stalls.notable(facts.duration()),
        look_squares: sums.look_squares,
        profile,
        rows,
        unit,
        weight_unit,
        facts,
        select: select.clone(),
        origin: recordings.origin(),
        zone: recordings.zone(),
        span,
        runs,
        slice_ns: sums.slices.width,
        by_thread: sums.by_thread,
        strip: sums.strip,
        idle_by_thread: sums.idle_by_thread,
        in_kernel: sums.in_kernel,
        in_hooks: sums.in_hooks,
        meanwhile: sums.meanwhile,
        absorbed: sums.absorbed,
        notes,
    })
}
