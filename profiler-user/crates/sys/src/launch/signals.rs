//! The signals that `spent` takes while it captures.

use std::io;
use std::sync::Once;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Poll;

use tokio::signal::unix::{self, SignalKind};

fn is_ignored(signal: libc::c_int) -> bool {
    // SAFETY: all zeros is a valid `sigaction`, and with no new action the call only fills it in.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    }
}

/// Makes a write past `ulimit -f` fail as any other does, where it would kill the process.
pub fn survive_file_size_limit() {
    // Exec resets a handler, while COMMAND would inherit an ignored signal.
    extern "C" fn do_nothing(_: libc::c_int) {}
    if !is_ignored(libc::SIGXFSZ) {
        // SAFETY: the handler touches nothing.
        unsafe { libc::signal(libc::SIGXFSZ, do_nothing as *const () as libc::sighandler_t) };
    }
}

/// The signals that end a capture in good order: Ctrl-C, SIGTERM, and SIGHUP unless it is ignored, as under `nohup`.
pub struct StopSignals(Vec<unix::Signal>);

impl StopSignals {
    /// Call it within a tokio runtime.
    pub fn catch() -> io::Result<Self> {
        let hang_up = (!is_ignored(libc::SIGHUP)).then(SignalKind::hangup);
        let kinds = [SignalKind::interrupt(), SignalKind::terminate()].into_iter().chain(hang_up);
        kinds.map(unix::signal).collect::<io::Result<_>>().map(Self)
    }

    pub async fn recv(&mut self) {
        std::future::poll_fn(|context| match self.0.iter_mut().any(|signal| signal.poll_recv(context).is_ready()) {
            true => Poll::Ready(()),
            false => Poll::Pending,
        })
        .await;
    }
}

/// From here on, Ctrl-C and SIGTERM end the process at once. SIGHUP stays caught, as one hang-up can send it twice.
pub fn stop_catching_interrupts() {
    for signal in [libc::SIGINT, libc::SIGTERM] {
        // SAFETY: the default action runs no code of ours.
        unsafe { libc::signal(signal, libc::SIG_DFL) };
    }
}

static WANTS_PAUSE: AtomicBool = AtomicBool::new(false);

/// SIGUSR1 resumes, and SIGUSR2 pauses.
pub struct PauseSignals {
    resume: unix::Signal,
    pause: unix::Signal,
}

impl PauseSignals {
    /// Call it within a tokio runtime.
    pub fn catch() -> io::Result<Self> {
        extern "C" fn note(signal: libc::c_int) {
            WANTS_PAUSE.store(signal == libc::SIGUSR2, Ordering::SeqCst);
        }
        // tokio does not keep the order of two signals, but its handler first calls the one that it replaced.
        static NOTING: Once = Once::new();
        NOTING.call_once(|| {
            for signal in [libc::SIGUSR1, libc::SIGUSR2] {
                // SAFETY: the handler only stores to an atomic.
                unsafe { libc::signal(signal, note as *const () as libc::sighandler_t) };
            }
        });
        Ok(Self {
            resume: unix::signal(SignalKind::user_defined1())?,
            pause: unix::signal(SignalKind::user_defined2())?,
        })
    }

    /// Waits for one, and returns whether the last that came asks for a pause.
    pub async fn recv(&mut self) -> bool {
        tokio::select! {
            _ = self.resume.recv() => {}
            _ = self.pause.recv() => {}
        }
        WANTS_PAUSE.load(Ordering::SeqCst)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn of_two_signals_that_wait_the_last_wins() {
        let mut signals = PauseSignals::catch().unwrap();
        for order in [[libc::SIGUSR1, libc::SIGUSR2], [libc::SIGUSR2, libc::SIGUSR1]] {
            // SAFETY: both signals have a handler.
            order.iter().for_each(|&signal| _ = unsafe { libc::raise(signal) });
            assert_eq!([signals.recv().await, signals.recv().await], [order[1] == libc::SIGUSR2; 2]);
        }
    }
}
