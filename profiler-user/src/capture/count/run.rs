//! A count from start to end.

use std::io::Write;
use std::pin::pin;
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, bail};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{MissedTickBehavior, interval, sleep};

use super::follower::{Follower, followed};
use super::session::{Session, remove};
use super::{Cost, Ending, Observer, Progress, Settings, Subject, results};
use crate::sys::launch::{self, Fate};

const TICK: Duration = Duration::from_millis(100);
const PROGRESS_EVERY: Duration = Duration::from_secs(1);

/// How the counting itself went.
struct Counted {
    start: SystemTime,
    elapsed: Duration,
    was_interrupted: bool,
}

/// Counts until the duration is over, the target ends or a signal asks, and writes the recording.
pub fn run(settings: &Settings, output: impl Write, observer: &dyn Observer) -> Result<Ending> {
    launch::raise_file_limit();
    let mut session = Session::new(settings, observer)?;
    let mut follower = Follower::default();
    // The end of this thread lets go of every task at once, without stopping any.
    let counted = thread::scope(|scope| scope.spawn(|| hold_and_count(&mut session, &mut follower)).join());
    let counted = counted.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
    launch::stop_catching_interrupts();
    let was_interrupted = counted.as_ref().is_ok_and(|counted| counted.was_interrupted);
    let cost = counted.and_then(|counted| conclude(session, &counted, follower.exit_status, output));
    let command = match follower.exit_status {
        Some(status) => Some(Fate::Exited(status)),
        None => follower.child.map(|child| Fate::terminate(child, was_interrupted)).transpose()?,
    };
    Ok(Ending { cost: cost?, command })
}

fn hold_and_count(session: &mut Session, follower: &mut Follower) -> Result<Counted> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let counted = runtime.block_on(count(session, follower));
    session.set_counting(false);
    if counted.is_err() {
        // A process that is not safe to probe is still held.
        remove(session.take_links(), session.observer);
    }
    counted
}

fn ensure_any_match(session: &Session) -> Result<()> {
    if session.plans.is_empty() {
        bail!("{}", session.mismatches().join(". Also, "));
    }
    Ok(())
}

async fn count(session: &mut Session<'_>, follower: &mut Follower) -> Result<Counted> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let mut stops = signal(SignalKind::child())?;
    let (settings, observer) = (session.settings, session.observer);
    match &settings.subject {
        Subject::Command(command) => follower.launch(command, session)?,
        Subject::Processes(pids) => follower.join(pids, session).and_then(|()| ensure_any_match(session))?,
    }
    session.set_counting(true);

    let (start, began) = (SystemTime::now(), Instant::now());
    let mut deadline = pin!(sleep(settings.duration.unwrap_or(Duration::MAX)));
    let mut ticks = interval(TICK);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    let (mut announced, mut next_progress, mut has_warned) = (0, PROGRESS_EVERY, false);
    let was_interrupted = loop {
        let is_behind = follower.serve(session)?;
        for plan in &session.plans[std::mem::replace(&mut announced, session.plans.len())..] {
            observer.counting(&plan.binary.path.to_string_lossy(), plan.functions.len(), plan.probes.len())?;
        }
        if follower.exit_status.is_some() {
            break false;
        }
        tokio::select! {
            () = tokio::task::yield_now(), if is_behind => {}
            _ = stops.recv() => {}
            _ = ticks.tick() => {
                if follower.child.is_none() && followed(session).is_empty() {
                    break false;
                }
                if began.elapsed() >= next_progress {
                    next_progress = began.elapsed() + PROGRESS_EVERY;
                    if !std::mem::replace(&mut has_warned, true) {
                        session.mismatches().iter().for_each(|why| observer.note(&format!("so far, {why}")));
                    }
                    let hits = session.total_hits()?.iter().sum();
                    observer.progress(Progress::Counting { elapsed: began.elapsed(), hits });
                }
            }
            _ = interrupt.recv() => break true,
            _ = terminate.recv() => break true,
            () = &mut deadline => break false,
        }
    };
    Ok(Counted { start, elapsed: began.elapsed(), was_interrupted })
}

fn conclude(mut session: Session, counted: &Counted, exit_status: Option<u8>, output: impl Write) -> Result<Cost> {
    ensure_any_match(&session)?;
    followed(&session).into_iter().for_each(|pid| session.check_for_missed_files(pid));
    let mut links = session.take_links();
    let per_hit = session.probes.measure_cost(&mut links).inspect_err(|error| log::debug!("no cost: {error:#}")).ok();
    let observer = session.observer;
    thread::scope(|scope| {
        scope.spawn(move || remove(links, observer));
        results::write(&session, (counted.start, counted.elapsed), exit_status, output)
    })?;
    let [emulated, stepped] = session.total_hits()?;
    Ok(Cost {
        hits: emulated + stepped,
        time: per_hit.map(|cost| cost.emulated.mul_f64(emulated as f64) + cost.stepped.mul_f64(stepped as f64)),
        elapsed: counted.elapsed,
        strangers: session.probes.strangers()?,
    })
}
