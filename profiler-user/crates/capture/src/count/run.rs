//! A count from start to end. One thread traces the target and another writes, so a slow disk never holds the target.

use std::io::Write;
use std::pin::pin;
use std::sync::mpsc::{self, SyncSender, TrySendError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Error, Result, bail, ensure};
use spent_sys::launch::{self, CommandEnd, StopSignals};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{MissedTickBehavior, interval, sleep};

use super::hit_cost::HitCost;
use super::links;
use super::recorder::{Recorder, Snapshot};
use super::session::Session;
use super::tracer::{Tracer, live_processes};
use super::{Cost, Observer, Outcome, Progress, Settings, Target};

const TICK: Duration = Duration::from_millis(100);
const CHECKPOINT: Duration = Duration::from_secs(1);

/// How the counting itself went.
struct Counted {
    began: Instant,
    ended: Instant,
    stop: Result<Stop>,
}

#[derive(PartialEq)]
enum Stop {
    /// The target has ended, or its time is up.
    Done,
    Interrupted,
}

/// Counts until the duration is over, the target ends or a signal asks, and writes the recording.
/// If it fails, COMMAND has either done nothing or is left running.
pub fn run(settings: &Settings, output: impl Write, observer: &dyn Observer) -> Result<Outcome> {
    anyhow::ensure!(
        crate::arch::probes::COUNTS_LINES || !settings.lines,
        "--lines works only on x86-64; leave it out to count calls, or use `spent annotate` for the time on each line"
    );
    launch::raise_file_limit();
    let mut session = Session::new(settings, observer)?;
    let mut recorder = Recorder::new(output, settings, observer)?;
    let mut tracer = Tracer::default();
    let (sender, snapshots) = mpsc::sync_channel(1);
    let (counted, flushed) = thread::scope(|scope| {
        // The end of this thread lets go of every task at once, without stopping any.
        let tracing = scope.spawn(|| trace_and_count(&mut session, &mut tracer, sender));
        let flushed = snapshots.into_iter().try_for_each(|snapshot| recorder.flush(snapshot));
        (tracing.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)), flushed)
    });
    if let Some(child) = tracer.child.as_mut().filter(|_| tracer.was_cancelled) {
        child.wait()?;
    }
    flushed?;
    let counted = counted?;
    let cost = finish(session, &tracer, &counted, recorder);
    let stop = match cost {
        Ok(_) => counted.stop.context("counting stopped early, and the recording has the counts until then")?,
        Err(_) => counted.stop?,
    };
    let command = match tracer.exit_status {
        Some(status) => Some(CommandEnd::Exited(status)),
        None => tracer.child.map(|child| CommandEnd::terminate(child, stop == Stop::Interrupted)).transpose()?,
    };
    Ok(Outcome { cost: cost?, command })
}

fn trace_and_count(session: &mut Session, tracer: &mut Tracer, snapshots: SyncSender<Snapshot>) -> Result<Counted> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let counted = runtime.block_on(async {
        let signals = (StopSignals::catch()?, signal(SignalKind::child())?);
        match &session.settings.target {
            Target::Command(command) => tracer.launch(command, session)?,
            Target::Processes(pids) => {
                tracer.attach(pids, session)?;
                ensure_any_match(session)?;
            }
        }
        session.set_counting(true);
        let began = Instant::now();
        let stop = count(session, tracer, signals, began, snapshots).await;
        session.set_counting(false);
        Ok::<_, Error>(Counted { began, ended: Instant::now(), stop })
    });
    launch::stop_catching_interrupts();
    if !counted.as_ref().is_ok_and(|counted| counted.stop.is_ok()) {
        // A process that is not safe to probe may still be held, and so is a COMMAND that has done nothing yet.
        if session.can_be_cancelled() {
            tracer.cancel()?;
        }
        links::remove(session.links.take_all(), session.observer);
    }
    counted
}

fn ensure_any_match(session: &Session) -> Result<()> {
    ensure!(session.has_begun(), "{}", session.why_nothing_is_counted());
    Ok(())
}

async fn count(
    session: &mut Session<'_>,
    tracer: &mut Tracer,
    (mut stop_signals, mut task_stops): (StopSignals, tokio::signal::unix::Signal),
    began: Instant,
    snapshots: SyncSender<Snapshot>,
) -> Result<Stop> {
    let observer = session.observer;
    let mut deadline = pin!(sleep(session.settings.duration.unwrap_or(Duration::MAX)));
    let mut ticks = interval(TICK);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    let (mut announced, mut next_checkpoint, mut has_warned) = (0, CHECKPOINT, false);
    loop {
        let is_behind = tracer.handle_stops(session)?;
        if announced == 0 && session.has_begun() {
            checkpoint(session, began, &snapshots)?;
        }
        for plan in session.attached().skip(announced) {
            observer.counting(&plan.binary.path.to_string_lossy(), plan.functions.len(), plan.probes.len());
            announced += 1;
        }
        if tracer.exit_status.is_some() {
            return Ok(Stop::Done);
        }
        tokio::select! {
            () = tokio::task::yield_now(), if is_behind => {}
            _ = task_stops.recv() => {}
            _ = ticks.tick() => {
                if tracer.child.is_none() && live_processes(session).is_empty() {
                    return Ok(Stop::Done);
                }
                if began.elapsed() >= next_checkpoint {
                    next_checkpoint = began.elapsed() + CHECKPOINT;
                    if !std::mem::replace(&mut has_warned, true) {
                        note_unmatched_globs(session);
                    }
                    checkpoint(session, began, &snapshots)?;
                }
            }
            () = stop_signals.recv() => return Ok(Stop::Interrupted),
            () = &mut deadline => return Ok(Stop::Done),
        }
    }
}

fn note_unmatched_globs(session: &Session) {
    for why in session.search.explain_unmatched_globs() {
        session.observer.note(&format!("so far, {why}"));
    }
}

/// Shows the progress, and hands the counts to the writer unless that is still busy.
fn checkpoint(session: &Session, began: Instant, snapshots: &SyncSender<Snapshot>) -> Result<()> {
    let (snapshot, hits) = session.snapshot(began..Instant::now())?;
    session.observer.progress(Progress::Counting { elapsed: began.elapsed(), hits: hits.all() });
    if session.has_begun()
        && let Err(TrySendError::Disconnected(_)) = snapshots.try_send(snapshot)
    {
        bail!("cannot write the recording");
    }
    Ok(())
}

/// Makes the last checks, removes the probes and finishes the recording.
fn finish(mut session: Session, tracer: &Tracer, counted: &Counted, recorder: Recorder<impl Write>) -> Result<Cost> {
    ensure_any_match(&session)?;
    match &counted.stop {
        Ok(_) => tracer.check_survivors(&mut session),
        Err(why) => _ = session.warnings.insert(format!("counting stopped early: {why:#}")),
    }
    session.check_for_overwritten_files();
    session.warnings.extend(session.search.explain_unmatched_globs());
    let (last, hits) = session.snapshot(counted.began..counted.ended)?;

    let mut links = session.links.take_all();
    let per_hit =
        HitCost::measure(&session.probes, &mut links).inspect_err(|error| log::debug!("no cost: {error:#}")).ok();
    let observer = session.observer;
    thread::scope(|scope| {
        scope.spawn(move || links::remove(links, observer));
        recorder.finish(last, tracer.exit_status)
    })?;
    Ok(Cost {
        hits: hits.all(),
        time: per_hit.map(|cost| cost.time_of(hits)),
        stopped: tracer.stop_time.total(),
        elapsed: counted.ended - counted.began,
        hits_outside_target: session.probes.hits_outside_target()?,
    })
}
