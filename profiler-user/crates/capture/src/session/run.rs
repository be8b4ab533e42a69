//! The loop: wakes to drain the rings, checkpoints every second, and ends on a signal, a timer or an exit.

use std::io::{self, IsTerminal};
use std::os::fd::{AsFd, OwnedFd};
use std::pin::pin;
use std::process::{Child, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use spent_sys::launch::{self, CommandEnd, PauseSignals, StopSignals};
use spent_sys::task;
use tokio::io::unix::AsyncFd;
use tokio::time::{Instant, MissedTickBehavior, interval_at, sleep, sleep_until, timeout_at};

use super::{Output, Session, TICK, UnnamedWindow};
use crate::{Launch, Settings};

const CHECKPOINT: Duration = Duration::from_secs(1);
/// The least time between two drains, so that a storm of wake-ups is handled in batches.
const SHORTEST_ROUND: Duration = Duration::from_millis(4);
const BRISK_ROUND: Duration = Duration::from_millis(20);

pub struct Progress {
    /// Without the pauses.
    pub active: Duration,
    pub is_paused: bool,
    pub samples: u64,
    /// As of the last checkpoint.
    pub lost_samples: u64,
}

pub enum Next {
    GoOn,
    /// Close the current window, and write the next one here.
    NewWindow(Output),
}

/// What a command does with a capture. The loop waits for each call, so none may take long.
pub trait Consumer {
    /// The programs are attached, and COMMAND is running.
    fn started(&mut self) -> Result<()> {
        Ok(())
    }

    /// Called every second, when the window has all that happened so far.
    fn checkpoint(&mut self, progress: &Progress) -> Result<Next>;

    /// Gets each window that [`Next::NewWindow`] closed.
    fn window_closed(&mut self, _window: UnnamedWindow) -> Result<()> {
        Ok(())
    }
}

pub struct Ending {
    pub last_window: UnnamedWindow,
    pub command: Option<CommandEnd>,
}

/// Captures until the duration is over, the target ends, a signal asks, or `stop` resolves.
/// If it fails before that, COMMAND is left running.
pub fn run(
    settings: &Settings,
    output: Output,
    consumer: &mut dyn Consumer,
    stop: impl Future<Output = ()>,
) -> Result<Ending> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    launch::raise_priority();
    let ending = runtime.block_on(capture(settings, output, consumer, stop));
    launch::restore_priority();
    launch::stop_catching_interrupts();
    ending
}

fn spawn(command: &Launch, settings: &Settings, session: &mut Session) -> Result<Child> {
    let follow = settings.target.follows_command.then(|| session.control().follow_from_exec());
    let mut prepared = launch::command(&command.words, command.user.as_ref(), move |pid| {
        follow.iter().for_each(|follow| follow(pid))
    })?;
    if command.output_to_stderr {
        prepared.stdout(io::stderr());
    }
    if command.off_terminal {
        let stream = |is_terminal| if is_terminal { Stdio::null() } else { Stdio::inherit() };
        prepared.stdin(stream(io::stdin().is_terminal()));
        prepared.stdout(stream(io::stdout().is_terminal())).stderr(stream(io::stderr().is_terminal()));
    }
    let child = launch::spawn(&mut prepared, settings.duration)
        .with_context(|| format!("cannot run {:?}; check its name and the PATH", command.words[0]))?;
    if settings.target.follows_command {
        session.expect_process(spent_recording::Pid(child.id()));
    }
    Ok(child)
}

fn watch_exit(child: &Child) -> io::Result<AsyncFd<OwnedFd>> {
    task::watch(pidfd_open(Pid::from_child(child), PidfdFlags::empty())?.as_fd())
}

async fn exit_of(command: Option<(&mut Child, &AsyncFd<OwnedFd>)>) -> io::Result<u8> {
    let Some((child, exit)) = command else { return std::future::pending().await };
    exit.readable().await?.retain_ready();
    child.wait().map(launch::shell_status)
}

async fn capture(
    settings: &Settings,
    output: Output,
    consumer: &mut dyn Consumer,
    stop: impl Future<Output = ()>,
) -> Result<Ending> {
    // These come first, since each signal would kill the process until it has a handler.
    let mut pause_signals = PauseSignals::catch()?;
    let mut stop_signals = StopSignals::catch()?;

    let mut session = Session::new(settings, output)?;
    let wake_ups = task::watch(session.wake_ups())?;
    session.set_active(!settings.paused)?;
    let mut deadline = pin!(sleep(settings.duration.unwrap_or(Duration::MAX)));
    let mut checkpoints = interval_at(Instant::now() + CHECKPOINT, CHECKPOINT);
    checkpoints.set_missed_tick_behavior(MissedTickBehavior::Skip);
    let mut child = settings.command.as_ref().map(|command| spawn(command, settings, &mut session)).transpose()?;

    // A replaced mapping raises no wake-up, so this bounds the samples that are walked with the old one.
    let longest_round = (CHECKPOINT * 50 / settings.frequency() as u32).clamp(BRISK_ROUND, CHECKPOINT);
    // Nor do the timeline's rings.
    let longest_round = if settings.timeline { BRISK_ROUND } else { longest_round };
    let mut stop = pin!(stop);
    let (mut exit_status, mut was_interrupted) = (None, false);
    let outcome: Result<()> = async {
        let exit = child.as_ref().map(watch_exit).transpose()?;
        consumer.started()?;
        let (mut is_behind, mut drained_at) = (false, Instant::now());
        let workers = session.notifier();
        while !session.targets_have_ended() {
            let round = async {
                if is_behind || session.control().was_woken() {
                    sleep_until(drained_at + SHORTEST_ROUND).await;
                }
                session.control().ask_for_wake_up();
                if !is_behind
                    && let Ok(Ok(mut ready)) = timeout_at(drained_at + longest_round, wake_ups.readable()).await
                {
                    ready.clear_ready();
                }
            };
            let until_look = session.until_next_look();
            tokio::select! {
                () = round => {
                    is_behind = session.drain() | session.control().was_woken();
                    drained_at = Instant::now();
                }
                () = workers.notified() => {}
                () = sleep(TICK), if session.needs_ticks() => {}
                () = sleep(until_look.unwrap_or_default()), if until_look.is_some() => {}
                _ = checkpoints.tick(), if !session.is_in_checkpoint() => session.start_checkpoint()?,
                wants_pause = pause_signals.recv() => session.set_active(!wants_pause)?,
                status = exit_of(child.as_mut().zip(exit.as_ref())) => {
                    exit_status = Some(status?);
                    break;
                }
                () = stop_signals.recv() => {
                    was_interrupted = true;
                    break;
                }
                () = &mut deadline => break,
                () = &mut stop => break,
            }
            while session.tend()? {
                match consumer.checkpoint(&session.progress())? {
                    Next::GoOn => session.go_on(),
                    Next::NewWindow(output) => consumer.window_closed(session.rotate(output))?,
                }
            }
        }
        Ok(())
    }
    .await;

    launch::stop_catching_interrupts();
    // A failure of ours is no reason to end COMMAND.
    outcome?;
    let last_window = session.finish(exit_status);
    let command = child.map(|child| CommandEnd::terminate(child, was_interrupted)).transpose()?;
    Ok(Ending { last_window: last_window?, command })
}
