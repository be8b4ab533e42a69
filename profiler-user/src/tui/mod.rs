//! `spent top`: the capture loop fills short windows in memory, and a screen sums the latest.
//!
//! One thread names the closed windows and another owns the terminal, so neither holds up the capture.

mod app;
mod history;
mod lists;
mod screen;
mod terminal;

use std::io::{self, IsTerminal, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use app::App;
pub use app::Save;
use history::{History, Naming};
use spent_capture::{self as capture, Consumer, Next, Progress, Settings, UnnamedWindow};
use spent_symbols::Symbolizer;
use spent_sys::launch::CommandEnd;
use terminal::{Signals, Terminal};
use tokio::sync::oneshot;

/// A window that grows this large while the one before is still being named is dropped.
const LARGEST_WINDOW_BYTES: usize = 16 << 20;
/// Checkpoints come every second, a little early or late.
const HALF_A_CHECKPOINT: Duration = Duration::from_millis(500);

/// A window's bytes. Clones share them.
#[derive(Clone, Default)]
struct Buffer(Arc<Mutex<Vec<u8>>>);

impl Buffer {
    fn with<T>(&self, act: impl FnOnce(&mut Vec<u8>) -> T) -> T {
        act(&mut self.0.lock().expect("nothing panics under this lock"))
    }
}

impl Write for Buffer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.with(|buffer| buffer.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct Live {
    history: Arc<History>,
    naming: Naming,
    open: Buffer,
    closing: Buffer,
    /// Until the capture has started. The sender stops the capture, and with it COMMAND.
    waiting: Option<(App, oneshot::Sender<()>)>,
    screen: Option<JoinHandle<Result<App>>>,
    /// Set when the screen has ended as it should.
    has_ended: Arc<AtomicBool>,
}

impl Consumer for Live {
    fn started(&mut self) -> Result<()> {
        let (mut app, stop_capturing) = self.waiting.take().expect("a capture starts once");
        let (signals, history, has_ended) = (Signals::catch()?, self.history.clone(), self.has_ended.clone());
        self.screen = Some(thread::Builder::new().name("spent-screen".to_owned()).spawn(move || {
            let terminal = Terminal::take_over().context("cannot take over the terminal")?;
            terminal.run(&mut app, &history, signals).context("cannot use the terminal")?;
            has_ended.store(true, Ordering::SeqCst);
            let _ = stop_capturing.send(());
            Ok(app)
        })?);
        Ok(())
    }

    fn checkpoint(&mut self, progress: &Progress) -> Result<Next> {
        // An error leaves COMMAND running, which a stop would not. A terminal that is gone is a stop.
        let has_failed =
            self.screen.as_ref().is_some_and(JoinHandle::is_finished) && !self.has_ended.load(Ordering::SeqCst);
        ensure!(!has_failed || !io::stdout().is_terminal(), "the screen has failed");
        self.history.set_paused(progress.is_paused);
        let is_due = self.naming.is_ready_by(Instant::now() + HALF_A_CHECKPOINT);
        if !is_due && self.open.with(|bytes| bytes.len()) < LARGEST_WINDOW_BYTES {
            return Ok(Next::GoOn);
        }
        self.closing = std::mem::take(&mut self.open);
        Ok(Next::NewWindow(Box::new(self.open.clone())))
    }

    fn window_closed(&mut self, window: UnnamedWindow) -> Result<()> {
        self.naming.offer(window, std::mem::take(&mut self.closing));
        Ok(())
    }
}

/// Leaves the last list on `out`, and returns what became of COMMAND, if there is one.
pub fn run(settings: &Settings, save: Save, out: &mut dyn Write) -> Result<Option<CommandEnd>> {
    let history = Arc::new(History::default());
    let (stop_capturing, screen_ended) = oneshot::channel();
    let stop = async {
        tokio::select! {
            Ok(()) = screen_ended => {}
            () = terminal::hang_up() => {}
        }
    };
    let command = settings.command.iter().filter(|_| settings.target.follows_command);
    let title = command.map(|command| command.words[0].to_string_lossy().into_owned()).next();
    let app = App::new(title.unwrap_or_else(|| settings.target.description.clone()), settings.off_cpu, save);
    let mut live = Live {
        naming: Naming::start(Symbolizer::for_windows(settings.naming.clone()), history.clone())?,
        history,
        open: Buffer::default(),
        closing: Buffer::default(),
        waiting: Some((app, stop_capturing)),
        screen: None,
        has_ended: Arc::default(),
    };
    let ending = capture::run(settings, Box::new(live.open.clone()), &mut live, stop);
    live.history.end();
    let screen = live.screen.filter(terminal::wait_for);
    let screen = screen.map(|screen| screen.join().map_err(|_| anyhow!("the screen has failed")));
    let app = screen.transpose()?.transpose()?;
    let ending = ending?;
    if let Some(mut app) = app {
        if !app.has_quit {
            live.naming.finish(ending.last_window, live.open);
            app.take_windows(&live.history);
        }
        screen::write_last(&app, out)?;
    }
    Ok(ending.command)
}
