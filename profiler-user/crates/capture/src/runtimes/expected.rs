//! Guesses which runtimes a command will start, so that their walkers can be loaded before it runs.
//!
//! The verifier takes longer than a short script. This is only a hint: a runtime is still recognized by its symbols.

use std::ffi::OsString;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use memchr::memmem;
use spent_recording::Runtime as RuntimeId;
use spent_sys::files::open_regular;

use super::ALL;

const SCRIPT_BYTES: u64 = 4096;

/// The start of the program, if that is a script.
fn script_head(program: &Path) -> Option<Vec<u8>> {
    let folders = std::env::var_os("PATH").filter(|_| program.components().count() == 1).unwrap_or_default();
    let file = std::env::split_paths(&folders).find_map(|folder| open_regular(&folder.join(program)).ok())?;
    let mut head = Vec::new();
    file.take(SCRIPT_BYTES).read_to_end(&mut head).ok()?;
    head.starts_with(b"#!").then_some(head)
}

/// Those that the command or its script mentions.
pub fn expected(command: &[OsString]) -> Vec<RuntimeId> {
    let head = command.first().and_then(|program| script_head(program.as_ref())).unwrap_or_default();
    let texts = || command.iter().map(|word| word.as_bytes()).chain([&head[..]]);
    let is_mentioned = |word: &str| texts().any(|text| memmem::find(text, word.as_bytes()).is_some());
    ALL.iter().filter(|runtime| runtime.command().is_some_and(is_mentioned)).map(|runtime| runtime.id()).collect()
}
