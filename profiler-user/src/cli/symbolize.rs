//! `spent symbolize`: names a recording's frames again.

use std::fs::{File, TryLockError};
use std::io::{self, BufWriter, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, bail, ensure};
use spent_analysis::view::text::{count, safe};
use spent_recording::{Header, Module, Names, Reader, write_names};
use spent_symbols::{Improvement, LateNames, Symbolizer, improve};

use super::naming::DebugFlags;
use super::output::{self, NewRecording};
use super::{input, print, wrong_call};

const MAX_REMEDIES: usize = 8;

/// Symbolize a recording again, to add missing function names and source lines
#[derive(clap::Args)]
#[command(
    after_help = "It keeps a name unless it finds a better one. It asks the servers in DEBUGINFOD_URLS, if that is set."
)]
pub struct Args {
    /// The recording; - is standard input [default: profile.spent]
    file: Option<PathBuf>,
    /// The same as FILE
    #[arg(short, long, value_name = "FILE", conflicts_with = "file")]
    input: Option<PathBuf>,
    /// Write a copy here; an existing recording is kept as OUT.old [default: add the names to FILE]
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
    let mut symbolizer = Symbolizer::new(args.debug.options()?);
    let recordings = input::open(given.as_slice())?.symbolizing_with(|_| Names::default());
    let (reader, mut definitions) = recordings.open(&recordings.sources()[0])?;
    let output = args.output.unwrap_or_else(|| path.clone());
    let is_in_place = !output::is_stdout(&output) && is_same_file(&path, &output);
    if let Some(damage) = &definitions.damage {
        ensure!(!is_in_place, "{}: {damage}; write what opens to another file with -o", path.display());
        print::warn(&format!("{}: {damage}", path.display()));
    }

    let late_names = LateNames::for_recording(&definitions);
    late_names.fill_in(&mut definitions.frames);
    let mut names = symbolizer.symbolize_again(&definitions);
    late_names.correct(&mut names);
    let improvement = improve(&definitions, names);
    let summary = summary(&improvement, &definitions.modules, definitions.frames.len());

    let (header, whole_chunks) = (reader.header().clone(), reader.into_whole_chunks()?);
    let outcome = if !is_in_place {
        let written = write_copy(&output, &header, whole_chunks, improvement.names)?;
        written.map(|path| format!("Wrote {}.\n", path.display())).unwrap_or_default()
    } else if improvement.names.frames.is_empty() {
        format!("Nothing better was found, so {} is unchanged.\n", path.display())
    } else {
        append(&path, &header, whole_chunks, improvement.names)
            .with_context(|| format!("cannot add the names to {} (choose another file with -o)", path.display()))?;
        format!("Wrote {}.\n", path.display())
    };
    let _ = write!(anstream::stderr(), "{summary}{outcome}");
    Ok(ExitCode::SUCCESS)
}

fn is_same_file(one: &Path, other: &Path) -> bool {
    let identity = |path: &Path| path.metadata().ok().filter(|it| it.is_file()).map(|it| (it.dev(), it.ino()));
    identity(one).is_some_and(|one| Some(one) == identity(other))
}

fn has_header(file: &File, header: &Header) -> bool {
    Reader::new(file).is_ok_and(|reader| reader.header() == header)
}

/// Later names replace earlier ones, so the recording loses nothing, and opens even if this is cut short.
fn append(path: &Path, header: &Header, mut whole_chunks: impl Read, names: Names) -> Result<()> {
    let mut file = output::open_to_change(path)?;
    if let Err(TryLockError::WouldBlock) = file.try_lock() {
        bail!("it is still being written");
    }
    ensure!(has_header(&file, header), "another recording has taken its place");
    let whole_bytes = io::copy(&mut whole_chunks, &mut io::sink())?;
    // What follows the whole chunks is a torn one, unless a writer has finished since they were read.
    let mut reader = Reader::new(&file)?;
    reader.definitions()?;
    ensure!(io::copy(&mut reader.into_whole_chunks()?, &mut io::sink())? == whole_bytes, "it has changed meanwhile");

    file.set_len(whole_bytes)?;
    file.seek(SeekFrom::End(0))?;
    Ok(write_names(&mut file, names)?)
}

/// Returns the name that the copy got, unless it went to standard output.
fn write_copy(path: &Path, header: &Header, mut whole_chunks: impl Read, names: Names) -> Result<Option<PathBuf>> {
    if let Some(taken) = path.canonicalize().ok().filter(|taken| taken.is_file() && !output::is_stdout(path)) {
        let old = taken.with_added_extension("old");
        let is_other = old.is_file() && !File::open(&old).is_ok_and(|file| has_header(&file, header));
        ensure!(!is_other, "{path:?} and {old:?} both exist, and one would be lost; choose another file with -o");
    }
    let (mut copy, file) = NewRecording::create(path)?;
    let write = move |mut out: BufWriter<File>| {
        io::copy(&mut whole_chunks, &mut out)?;
        write_names(&mut out, names)?;
        out.flush()
    };
    write(BufWriter::new(file)).with_context(|| format!("cannot write {}", path.display()))?;
    copy.put_in_place()?;
    Ok((!copy.is_stdout()).then(|| copy.path.clone()))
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
