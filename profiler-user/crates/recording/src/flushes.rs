//! Pairs each flush's totals with its events, so that a reader has both or neither.
//!
//! A flush is written as any number of full chunks of events, then tables with its totals, then its last events.

use super::Totals;
use super::chunk::Prefix;

/// A chunk of events, and where its stored bytes start.
pub type EventChunk = (Prefix, u64);

#[derive(Default)]
pub struct Flushes {
    totals: Vec<Totals>,
    events: Vec<EventChunk>,
    open: OpenFlush,
}

#[derive(Default)]
struct OpenFlush {
    totals: Option<Totals>,
    events: Vec<EventChunk>,
    is_damaged: bool,
}

impl Flushes {
    /// Whether the next chunk has to be one of events.
    pub fn awaits_events(&self) -> bool {
        self.open.totals.is_some()
    }

    pub fn add_totals(&mut self, totals: Totals) {
        if self.awaits_events() {
            self.drop_open();
        }
        // No events follow the last mark.
        if totals.finished {
            self.events.append(&mut self.open.events);
            self.totals.push(totals);
        } else {
            self.open.totals = Some(totals);
        }
    }

    /// `None` stands for a damaged chunk.
    pub fn add_events(&mut self, chunk: Option<EventChunk>) {
        self.open.is_damaged |= chunk.is_none();
        self.open.events.extend(chunk);
        if self.awaits_events() && self.open.is_damaged {
            self.drop_open();
        } else if let Some(totals) = self.open.totals.take() {
            self.totals.push(totals);
            self.events.append(&mut self.open.events);
        }
    }

    /// Keeps only what no event has to agree with.
    fn drop_open(&mut self) {
        if let Some(Totals { warnings, exit_status, counts, counts_so_far, .. }) = std::mem::take(&mut self.open).totals
        {
            self.totals.push(Totals { warnings, exit_status, counts, counts_so_far, ..Totals::default() });
        }
    }

    pub fn finish(mut self) -> (Vec<Totals>, Vec<EventChunk>) {
        self.drop_open();
        (self.totals, self.events)
    }
}
