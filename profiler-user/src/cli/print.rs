//! Where a command's results and notes go.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use spent_analysis::export::json;
use spent_analysis::view::text::safe;
use spent_recording as recording;

use super::output;

pub fn warn(note: &str) {
    let _ = writeln!(io::stderr(), "spent: {}", safe(note));
}

/// An error may have several lines, such as a list of names to choose from.
pub fn error(error: &anyhow::Error) {
    let message = format!("{error:#}");
    let _ = writeln!(io::stderr(), "spent: {}", Vec::from_iter(message.split('\n').map(safe)).join("\n"));
}

/// Gives `write` a buffered file, or standard output for `-`. Under sudo, the file is the calling user's.
pub fn to_file(path: &Path, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    let finish = |out: &mut dyn Write| write(out).and_then(|()| Ok(out.flush()?));
    if output::is_stdout(path) {
        return finish(&mut BufWriter::new(io::stdout().lock()));
    }
    let is_recording = path.is_file() && File::open(path).is_ok_and(recording::is_recording);
    ensure!(!is_recording, "{} is a recording, and would be overwritten; give -o another name", path.display());
    let written = output::create(path).map_err(Into::into).and_then(|file| finish(&mut BufWriter::new(file)));
    written.with_context(|| format!("cannot write {}", path.display()))
}

/// Gives `write` standard output, which keeps styles only on a terminal that wants them.
pub fn text(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let mut out = BufWriter::new(anstream::stdout().lock());
    write(&mut out)?;
    Ok(out.flush()?)
}

pub fn json(value: &impl serde::Serialize) -> Result<()> {
    let text = json::to_string_pretty(value)?;
    Ok(writeln!(io::stdout(), "{text}")?)
}
