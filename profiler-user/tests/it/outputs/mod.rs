//! The files that `spent` writes, and the COMMAND that it runs, come to no harm.

mod command;
mod files;

use std::fs;

use crate::support::*;

/// A COMMAND that ends when [`release`] tells it to, and then leaves the file `ended`.
const HELD: &str = "echo ready; until [ -e released ]; do sleep 0.02; done; : >ended";

fn release(scratch: &Scratch) {
    fs::write(scratch.path("released"), "").unwrap();
}

fn text(scratch: &Scratch, name: &str) -> String {
    fs::read_to_string(scratch.path(name)).unwrap()
}
