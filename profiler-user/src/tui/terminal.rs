//! Owns the terminal, and gives it back however `top` ends.

use std::io::{self, IsTerminal};
use std::task::{Context, Waker};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyModifiers};
use tokio::signal::unix::{Signal, SignalKind, signal};

use super::app::App;
use super::history::History;
use super::screen;

const LOOK_EVERY: Duration = Duration::from_millis(100);

/// Those that ask a program to end. Uncaught, they would leave the terminal raw.
pub struct Signals(Vec<Signal>);

impl Signals {
    /// Call it within the capture's runtime, which is what delivers them.
    pub fn catch() -> io::Result<Self> {
        let kinds = [SignalKind::hangup(), SignalKind::interrupt(), SignalKind::quit(), SignalKind::terminate()];
        kinds.into_iter().map(signal).collect::<io::Result<_>>().map(Self)
    }

    fn has_come(&mut self) -> bool {
        self.0.iter_mut().any(|signal| signal.poll_recv(&mut Context::from_waker(Waker::noop())).is_ready())
    }
}

/// Resolves once the terminal is gone. The screen's thread can't tell: crossterm then reads it in a loop for ever.
pub async fn hang_up() {
    while io::stdout().is_terminal() {
        tokio::time::sleep(LOOK_EVERY).await;
    }
}

/// Returns whether the screen's thread ended while there still was a terminal.
pub fn wait_for<T>(screen: &JoinHandle<T>) -> bool {
    while !screen.is_finished() && io::stdout().is_terminal() {
        thread::sleep(LOOK_EVERY / 10);
    }
    io::stdout().is_terminal()
}

pub struct Terminal(DefaultTerminal);

impl Terminal {
    /// A panic on any thread gives it back too, before its message.
    pub fn take_over() -> io::Result<Self> {
        let terminal = ratatui::try_init().inspect_err(|_| drop(ratatui::try_restore()))?;
        // A parser's panic that is contained ends nothing, so it must not reach ratatui's hook.
        spent_symbols::binary::hide_caught_panics();
        Ok(Self(terminal))
    }

    pub fn run(mut self, app: &mut App, history: &History, mut signals: Signals) -> io::Result<()> {
        let mut has_changed = true;
        while !app.has_quit && !history.has_ended() {
            if app.take_windows(history) | std::mem::take(&mut has_changed) {
                self.0.draw(|frame| screen::draw(frame, app))?;
            }
            // Every key that is waiting comes before the next drawing.
            while !app.has_quit && event::poll(if has_changed { Duration::ZERO } else { LOOK_EVERY })? {
                match event::read()? {
                    Event::Key(key) if (key.code, key.modifiers) == (KeyCode::Char('l'), KeyModifiers::CONTROL) => {
                        self.0.clear()?;
                    }
                    Event::Key(key) => app.press(key),
                    _ => {}
                }
                has_changed = true;
            }
            app.has_quit |= signals.has_come();
        }
        Ok(())
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        // After a hang-up there is no terminal to give back.
        let _ = ratatui::try_restore();
    }
}
