//! `spent top`, in a tmux server of the test's own.

use rustix::process::{Pid, kill_process};

use super::*;

struct Tmux<'a>(&'a Scratch);

impl<'a> Tmux<'a> {
    /// Runs `spent top` between two readings of the terminal's modes.
    fn start(scratch: &'a Scratch, arguments: &[&str]) -> Self {
        Self::start_under(scratch, &[], arguments)
    }

    /// The same, with a command that runs `spent`.
    fn start_under(scratch: &'a Scratch, wrapper: &[&str], arguments: &[&str]) -> Self {
        let script = r#"stty -g >before; sh -c 'echo $$ >pid; exec "$@"' - "$@"; status=$?
            stty -g >after; echo "exit $status"; sleep 600"#;
        let session = ["new-session", "-d", "-x", "110", "-y", "30", "sh", "-c", script, "-"];
        let tmux = Self(scratch);
        tmux.run(&[&session[..], wrapper, &[env!("CARGO_BIN_EXE_spent"), "top"], arguments].concat());
        tmux
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = self.0.command("tmux");
        command.args(["-u", "-f", "/dev/null", "-S"]).arg(self.0.path("tmux")).args(arguments);
        command
    }

    fn run(&self, arguments: &[&str]) -> String {
        run(&mut self.command(arguments)).succeeded().stdout
    }

    fn screen(&self) -> String {
        self.run(&["capture-pane", "-p"])
    }

    /// Presses keys, and waits for a screen that matches a pattern.
    #[track_caller]
    fn expect(&self, keys: &[&str], pattern: &str) -> String {
        keys.iter().for_each(|key| drop(self.run(&["send-keys", key])));
        let (regex, mut screen) = (regex::Regex::new(pattern).unwrap(), String::new());
        wait_until(&format!("the screen matches {pattern}"), || {
            screen = self.screen();
            regex.is_match(&screen)
        });
        screen
    }

    #[track_caller]
    fn expect_restored(&self, keys: &[&str], status: u8) -> String {
        let screen = self.expect(keys, &format!("exit {status}\n"));
        assert_eq!(fs::read(self.0.path("before")).unwrap(), fs::read(self.0.path("after")).unwrap());
        assert_eq!(self.run(&["display-message", "-p", "#{alternate_on} #{cursor_flag}"]), "0 1\n");
        screen
    }
}

impl Drop for Tmux<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", run(&mut self.command(&["capture-pane", "-p"])).stdout);
        }
        let _ = self.command(&["kill-server"]).output();
    }
}

case!(top_shows_functions_waits_and_processes_through_a_resize_and_ctrl_c, Host, Root, Tool("cc"), Tool("tmux"));
fn top_shows_functions_waits_and_processes_through_a_resize_and_ctrl_c() {
    let scratch = Scratch::new();
    let service = start_service(&scratch);
    let tmux = Tmux::start(&scratch, &["--off-cpu", "-p", &service.pid()]);
    tmux.expect(&[], r"FUNCTION.*\n.* (serve|spin) .*service\.c:\d+|FUNCTION.*\n.* spin .*spin\.h:\d+");
    tmux.expect(&["Enter"], r"(?s)ITS CALLERS.*handle_request.* main");
    tmux.expect(&["Escape"], "FUNCTION ");
    wait_until("the callers are gone", || !tmux.screen().contains("ITS CALLERS"));
    tmux.expect(&["w"], r"blocked +clock_nanosleep.* nap");
    tmux.expect(&["p"], &format!(r"100\.0%.* {} +service", service.pid()));
    tmux.expect(&["Enter"], &format!(r"\[only service \({}\)\]", service.pid()));
    tmux.expect(&["k"], "no kernel frames");
    wait_until("the table is redrawn too", || !tmux.screen().contains("[kernel]"));

    let held = tmux.expect(&["Space"], "PAUSED");
    std::thread::sleep(std::time::Duration::from_millis(1500));
    assert_eq!(tmux.screen(), held);
    tmux.expect(&["s"], r"Saved top-.*\.spent");
    let saved = profile_of(&scratch, &[files(&scratch.path(""), "spent")[0].to_str().unwrap(), "--state", "running"]);
    // `serve` spins three times as long as `tidy`.
    let is_work = |row: &Row| row.has("serve") || row.has("tidy");
    saved.assert_true_share(0.75, is_work, |row| row.passes(&["main", "handle_request", "serve"]));

    for (columns, rows) in [("3", "2"), ("60", "12")] {
        tmux.run(&["resize-window", "-x", columns, "-y", rows]);
    }
    tmux.expect(&[], r"\Apid (.*\n){4} ?SELF.*\n(.*\n){6}q quit.*\n\z");
    tmux.run(&["resize-window", "-x", "110", "-y", "30"]);
    assert!(tmux.expect_restored(&["C-c"], 0).contains("spent report top-"));
}

case!(top_gives_the_terminal_back_on_every_signal_that_ends_it, Host, EachArch, Root, Tool("cc"), Tool("tmux"));
fn top_gives_the_terminal_back_on_every_signal_that_ends_it() {
    for signal in [Signal::TERM, Signal::HUP, Signal::QUIT] {
        let scratch = Scratch::new();
        let service = start_service(&scratch);
        let tmux = Tmux::start(&scratch, &["-p", &service.pid()]);
        tmux.expect(&[], "q quit");
        tmux.expect(&["w"], "Start spent top with --off-cpu");
        let pid = fs::read_to_string(scratch.path("pid")).unwrap().trim().parse().unwrap();
        kill_process(Pid::from_raw(pid).unwrap(), signal).unwrap();
        tmux.expect_restored(&[], 0);
    }
}

case!(top_ends_with_its_command_whose_output_and_name_leave_the_screen_alone, Host, Root, Tool("cc"), Tool("tmux"));
fn top_ends_with_its_command_whose_output_and_name_leave_the_screen_alone() {
    let (scratch, name) = (Scratch::new(), "./a\x1b]2;b\x07");
    fs::copy(c("service", &[]), scratch.path(name)).unwrap();
    let tmux = Tmux::start(&scratch, &["--", "sh", "-c", "\"$0\" 300; echo noise >&2; exit 7", name]);
    let screen = tmux.expect_restored(&[], 7);
    // The other rows decide how much of the name fits.
    assert!(screen.contains(r"a\u{1b}") && screen.contains("FUNCTION") && !screen.contains("noise"), "{screen}");
    assert_ne!(tmux.run(&["display-message", "-p", "#{pane_title}"]), "b\n");

    let piped = scratch.spent(&["top", "--", "true"]);
    assert!(piped.status == 2 && piped.stderr.contains("needs a terminal"), "{piped:?}");
}

case!(top_ends_when_its_terminal_goes_away, Host, Root, Tool("cc"), Tool("tmux"));
fn top_ends_when_its_terminal_goes_away() {
    let scratch = Scratch::new();
    let service = start_service(&scratch);
    let tmux = Tmux::start(&scratch, &["-p", &service.pid()]);
    tmux.expect(&[], "FUNCTION");
    let program = format!("/proc/{}/exe", fs::read_to_string(scratch.path("pid")).unwrap().trim());
    drop(tmux);
    wait_until("top has ended", || fs::read_link(&program).is_err());
}

case!(when_its_screen_fails_top_says_so_and_its_command_runs_to_its_end, Host, Root, Tool("tmux"), Tool("setsid"));
fn when_its_screen_fails_top_says_so_and_its_command_runs_to_its_end() {
    let scratch = Scratch::new();
    // Its output is a terminal, but it has none to read keys from.
    let no_keyboard = ["sh", "-c", r#"exec setsid --wait "$@" </dev/null"#, "-"];
    let held = "until [ -e released ] || [ ! -e tmux ]; do sleep 0.02; done; : >ended";
    let tmux = Tmux::start_under(&scratch, &no_keyboard, &["--", "sh", "-c", held]);
    tmux.expect(&[], r"(?s)cannot take over the terminal.*waiting for COMMAND");
    assert!(!scratch.path("ended").exists());
    fs::write(scratch.path("released"), "").unwrap();
    tmux.expect_restored(&[], 125);
    assert!(scratch.path("ended").exists());
}
