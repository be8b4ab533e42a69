//! `spent symbolize`: names a recording's frames again.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow};

use super::naming::DebugFlags;
use super::print;
use super::{input, wrong_call};
use crate::recording::{Module, Names, write_names};
use crate::symbols::{Improvement, Namer, improve};
use crate::view::text::{count, safe};

const MAX_REMEDIES: usize = 8;

/// Name a recording's frames again, with better debug files
#[derive(clap::Args)]
#[command(after_help = "Names that it cannot better are kept. It asks the servers in DEBUGINFOD_URLS, if that is set.")]
pub struct Args {
    /// The recording; - is standard input [default: profile.spent]
    file: Option<PathBuf>,
    /// The same as FILE
    #[arg(short, long, value_name = "FILE", conflicts_with = "file")]
    input: Option<PathBuf>,
    /// Where to write it; a file that is there is kept as OUT.old [default: FILE itself]
    #[arg(short, long, value_name = "OUT")]
    output: Option<PathBuf>,
    #[command(flatten)]
    debug: DebugFlags,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let given = args.file.or(args.input);
    let path = given.clone().unwrap_or_else(|| "profile.spent".into());
    if path.is_dir() {
        return Err(wrong_call(anyhow!("{} is a folder; name one recording at a time", path.display())));
    }
    let mut namer = Namer::new(args.debug.options()?);
    let recordings = input::open(given.as_slice())?.naming_with(|_| Names::default());
    let (reader, definitions) = recordings.open(&recordings.sources()[0])?;
    let improvement = improve(&definitions, namer.name(&definitions.modules, &definitions.frames, &[]));
    let summary = summary(&improvement, &definitions.modules, definitions.frames.len());

    let output = args.output.unwrap_or_else(|| path.clone());
    if improvement.names.frames.is_empty() && output == path && path.is_file() {
        anstream::eprintln!("{summary}Nothing better was found, so {} is unchanged.", path.display());
        return Ok(ExitCode::SUCCESS);
    }
    let write = |mut out: &mut dyn Write| -> io::Result<()> {
        io::copy(&mut reader.into_whole_chunks().map_err(io::Error::other)?, out)?;
        write_names(&mut out, improvement.names)?;
        out.flush()
    };
    if output == Path::new("-") {
        print::to_file(&output, |out| Ok(write(out)?))?;
        anstream::eprint!("{summary}");
    } else {
        replace(&output, &path, write).with_context(|| format!("cannot write {}", output.display()))?;
        anstream::eprintln!("{summary}Wrote {}.", output.display());
    }
    Ok(ExitCode::SUCCESS)
}

/// Puts the new file in place only once it is whole, with the owner and the mode of `original`.
fn replace(path: &Path, original: &Path, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    if path.exists() && !path.is_file() {
        return write(&mut BufWriter::new(File::create(path)?));
    }
    let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
    let file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
    write(&mut BufWriter::new(file.as_file()))?;
    if let Some(status) = original.metadata().ok().filter(fs::Metadata::is_file) {
        // Only root may give a file away.
        let _ = fchown(&file, Some(status.uid()), Some(status.gid()));
        file.as_file().set_permissions(status.permissions())?;
    }
    if path.exists() {
        fs::rename(&path, path.with_added_extension("old"))?;
    }
    file.persist(path)?;
    Ok(())
}

fn summary(improvement: &Improvement, modules: &[Module], frames: usize) -> String {
    let Improvement { before, after, remedies, .. } = improvement;
    let [frames, named, were_named, with_lines, had_lines] =
        [frames, after.named, before.named, after.with_lines, before.with_lines].map(|number| count(number as u64));
    let mut text = format!(
        "Of {frames} addresses, {named} have a name (before: {were_named}) and {with_lines} a line (before: {had_lines}).\n"
    );
    for (module, frames, remedy) in remedies.iter().take(MAX_REMEDIES) {
        let line = format!("{} without a line in {}: {remedy}", count(*frames as u64), modules[*module as usize].path);
        text += &format!("  {}\n", safe(&line));
    }
    if remedies.len() > MAX_REMEDIES {
        text += &format!("  and some in {} more modules\n", remedies.len() - MAX_REMEDIES);
    }
    text
}
