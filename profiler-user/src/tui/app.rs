//! What is on the screen, and what each key does to it.

use std::fs::File;
use std::io::BufWriter;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use spent_analysis::export::joined;
use spent_analysis::profile::{Frames, Pid, Recordings, Source};
use spent_analysis::query::{self, Select, Selection, Split, States, Threads};

use super::history::{History, KEPT, Latest, Window};
use super::lists::{self, Item, Listing, Tab};

const SPANS: [u64; 6] = [1, 2, 5, 10, 30, KEPT.as_secs()];
const FIRST_SPAN: usize = 2;

/// Makes a new file, lets its argument write to it, and returns its path.
pub type Save = fn(&mut dyn FnMut(File) -> Result<()>) -> Result<PathBuf>;

pub struct App {
    pub title: String,
    pub has_waits: bool,
    save: Save,
    pub latest: Latest,
    pub tab: Tab,
    /// An index into `SPANS`.
    span: usize,
    /// The one process that is shown, with its command.
    pub only: Option<(Pid, String)>,
    pub no_kernel: bool,
    pub frames: Frames,
    pub is_frozen: bool,
    pub shows_callers: bool,
    pub shows_help: bool,
    /// Absent until the first window comes.
    pub selection: Option<Selection>,
    pub listing: Listing,
    pub cursor: usize,
    /// The cursor follows this item as the order changes. With none, it stays on the first row.
    followed: Option<Item>,
    /// The first row on the screen, and how many fit.
    pub page: (usize, usize),
    /// Shown until the next key.
    pub notice: Option<String>,
    pub saved: Vec<PathBuf>,
    pub has_quit: bool,
}

fn sources<'a>(windows: impl Iterator<Item = &'a Window>) -> Result<Vec<Source>> {
    windows.map(|window| Source::memory("a window", window.bytes.clone())).collect()
}

impl App {
    pub fn new(title: String, has_waits: bool, save: Save) -> Self {
        Self {
            title,
            has_waits,
            save,
            latest: Latest::default(),
            tab: Tab::Functions,
            span: FIRST_SPAN,
            only: None,
            no_kernel: false,
            frames: Frames::Usual,
            is_frozen: false,
            shows_callers: false,
            shows_help: false,
            selection: None,
            listing: Listing::default(),
            cursor: 0,
            followed: None,
            page: (0, 1),
            notice: None,
            saved: Vec::new(),
            has_quit: false,
        }
    }

    pub fn span(&self) -> Duration {
        Duration::from_secs(SPANS[self.span])
    }

    /// That of goroutines is there only when it is of use.
    pub fn tabs(&self) -> &'static [Tab] {
        let has_goroutines =
            self.tab == Tab::Goroutines || self.selection.as_ref().is_some_and(|it| it.facts.has_goroutines);
        &[Tab::Functions, Tab::Waits, Tab::Processes, Tab::Goroutines][..3 + usize::from(has_goroutines)]
    }

    /// Returns whether the screen has changed.
    pub fn take_windows(&mut self, history: &History) -> bool {
        let Some(latest) = history.newer_than(self.latest.version).filter(|_| !self.is_frozen) else { return false };
        self.latest = latest;
        self.sum_up();
        true
    }

    fn query(&self) -> Result<Selection> {
        let recordings = Recordings::new(sources(self.latest.within(self.span()))?)?;
        let threads = if self.tab == Tab::Processes { Threads::Each } else { Threads::Together };
        let pids = self.only.iter().filter(|_| self.tab != Tab::Processes).map(|only| only.0).collect();
        let run = |states| {
            let (no_kernel, frames) = (self.no_kernel, self.frames);
            let select = Select {
                no_kernel,
                frames,
                folds_hooks: frames == Frames::Usual,
                states,
                pids: Vec::clone(&pids),
                ..Select::default()
            };
            query::run(&recordings, &select, Split { threads, ..Split::default() })
        };
        let selection = run(match self.tab {
            Tab::Functions => States::Running,
            Tab::Goroutines => States::Parked,
            Tab::Waits | Tab::Processes => States::All,
        })?;
        // Beside an event that is no clock, waits have to be asked for alone.
        if self.tab == Tab::Waits && selection.unit != query::Unit::Nanos { run(States::OffCpu) } else { Ok(selection) }
    }

    fn sum_up(&mut self) {
        (self.selection, self.listing) = (None, Listing::default());
        if self.latest.windows.is_empty() {
            return;
        }
        match self.query() {
            Ok(selection) => (self.listing, self.selection) = (lists::list(&selection, self.tab), Some(selection)),
            Err(error) => self.notice = Some(format!("{error:#}")),
        }
        let items = &self.listing.items;
        let followed = items.iter().position(|(item, _)| Some(item) == self.followed.as_ref());
        self.cursor = followed.unwrap_or(self.cursor).min(items.len().saturating_sub(1));
    }

    fn move_cursor(&mut self, rows: isize) {
        self.cursor = self.cursor.saturating_add_signed(rows).min(self.listing.items.len().saturating_sub(1));
        self.followed = self.listing.items.get(self.cursor).map(|(item, _)| item.clone());
    }

    fn show(&mut self, tab: Tab) {
        (self.tab, self.cursor, self.followed) = (tab, 0, None);
        self.sum_up();
    }

    fn change(&mut self, change: impl FnOnce(&mut Self)) {
        change(self);
        self.sum_up();
    }

    fn toggle_callers(&mut self) {
        self.shows_callers ^= true;
        self.move_cursor(0);
    }

    fn enter(&mut self) {
        match self.listing.items.get(self.cursor) {
            Some((Item::Process { pid, command }, _)) => {
                self.only = Some((*pid, command.clone()));
                self.show(Tab::Functions);
            }
            _ => self.toggle_callers(),
        }
    }

    fn go_back(&mut self) {
        if !std::mem::take(&mut self.shows_callers) {
            self.only = None;
            self.show(self.tab);
        }
    }

    fn save(&mut self) {
        let windows = &self.latest.windows;
        let mut write = |file| joined::write(&sources(windows.iter())?, BufWriter::new(file));
        self.notice = Some(match (self.save)(&mut write) {
            Ok(path) => format!("Saved {}", self.saved.push_mut(path).display()),
            Err(error) => format!("Not saved: {error:#}"),
        });
    }

    pub fn press(&mut self, key: KeyEvent) {
        let tabs = self.tabs();
        self.notice = None;
        let showed_help = std::mem::take(&mut self.shows_help);
        match key.code {
            code if key.modifiers.contains(KeyModifiers::CONTROL) => self.has_quit = code == KeyCode::Char('c'),
            KeyCode::Char('q') => self.has_quit = true,
            _ if showed_help => {}
            KeyCode::Char('?' | 'h') | KeyCode::F(1) => self.shows_help = true,
            KeyCode::Char('1' | 'f') => self.show(Tab::Functions),
            KeyCode::Char('2' | 'w') => self.show(Tab::Waits),
            KeyCode::Char('3' | 'p') => self.show(Tab::Processes),
            KeyCode::Char('4' | 'g') => self.show(Tab::Goroutines),
            KeyCode::Tab | KeyCode::Right => self.show(tabs[(self.tab as usize + 1) % tabs.len()]),
            KeyCode::BackTab | KeyCode::Left => self.show(tabs[(self.tab as usize + tabs.len() - 1) % tabs.len()]),
            KeyCode::Up => self.move_cursor(-1),
            KeyCode::Down => self.move_cursor(1),
            KeyCode::PageUp => self.move_cursor(-(self.page.1 as isize)),
            KeyCode::PageDown => self.move_cursor(self.page.1 as isize),
            KeyCode::Home => self.show(self.tab),
            KeyCode::End => self.move_cursor(isize::MAX),
            KeyCode::Enter => self.enter(),
            KeyCode::Char('c') => self.toggle_callers(),
            KeyCode::Esc | KeyCode::Backspace => self.go_back(),
            KeyCode::Char('k') => self.change(|app| app.no_kernel ^= true),
            KeyCode::Char('i') => {
                self.change(|app| app.frames = if app.frames == Frames::Usual { Frames::All } else { Frames::Usual });
            }
            KeyCode::Char('+' | '=') => self.change(|app| app.span = (app.span + 1).min(SPANS.len() - 1)),
            KeyCode::Char('-') => self.change(|app| app.span = app.span.saturating_sub(1)),
            KeyCode::Char(' ') => self.is_frozen ^= true,
            KeyCode::Char('s') => self.save(),
            _ => {}
        }
    }
}
