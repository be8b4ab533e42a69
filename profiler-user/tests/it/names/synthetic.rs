//! Names the addresses that a test chooses, with no program running.

use std::ops::Range;
use std::path::PathBuf;

use object::{ObjectSection, ObjectSymbol};
use spent_recording::{FrameName, Header, Module, ModuleKind, Names, Reader, Totals, Writer};

use super::*;

#[derive(Clone, Debug)]
pub struct Place {
    pub function: String,
    pub file: PathBuf,
    pub line: u32,
    pub start_file: PathBuf,
    pub start_line: u32,
}

/// From the outermost function in.
pub type Chain = Vec<Place>;

/// Writes profile.spent as a version 1 recording has it, with no code segments. Each frame is a file
/// offset, and perhaps how far that is into its function.
pub fn write_recording(scratch: &Scratch, files: &[&str], frames: &[(u64, Option<u64>)]) {
    let file = fs::File::create(scratch.path("profile.spent")).unwrap();
    let mut writer = Writer::new(file, &Header::default()).unwrap();
    let mut names = Names { strings: vec![String::new()], ..Names::default() };
    for file in files {
        let (path, build_id) =
            (scratch.path(file).display().to_string(), hex::decode(build_id(scratch, file)).unwrap());
        let module = writer.module(Module { kind: ModuleKind::File.into(), path, build_id, ..Module::default() });
        for &(offset, offset_in_function) in frames {
            let frame = writer.frame(module, offset, "").0;
            names.frames.push(FrameName { frame, offset_in_function, ..FrameName::default() });
        }
    }
    writer.flush(Totals::default()).unwrap();
    writer.finish(names).unwrap();
}

pub fn write_offsets(scratch: &Scratch, files: &[&str], offsets: impl IntoIterator<Item = u64>) {
    write_recording(scratch, files, &Vec::from_iter(offsets.into_iter().map(|offset| (offset, None))));
}

/// The chain of each frame of profile.spent.
pub fn chains(scratch: &Scratch) -> Vec<Chain> {
    let reader = Reader::new(fs::File::open(scratch.path("profile.spent")).unwrap());
    let definitions = reader.unwrap().definitions().unwrap();
    let mut chains = vec![Chain::new(); definitions.frames.len()];
    for names in definitions.names {
        let text = |index: u32| names.strings[index as usize].clone();
        for frame in &names.frames {
            let places = frame.locations.iter().map(|at| Place {
                function: text(at.function),
                file: text(at.file).into(),
                line: at.line,
                start_file: text(at.start_file).into(),
                start_line: at.start_line,
            });
            chains[frame.frame as usize] = places.collect();
        }
    }
    chains
}

pub fn symbolize(scratch: &Scratch, file: &str, offsets: impl IntoIterator<Item = u64>) -> Vec<Chain> {
    write_offsets(scratch, &[file], offsets);
    scratch.spent(&["symbolize"]).succeeded();
    chains(scratch)
}

/// The file offsets of each function with this symbol. One with no size gets a byte.
pub fn offsets_of(scratch: &Scratch, file: &str, symbol: &str) -> Vec<Range<u64>> {
    let bytes = fs::read(scratch.path(file)).unwrap();
    let elf = object::File::parse(&*bytes).unwrap();
    let found = elf.symbols().filter(|found| found.name() == Ok(symbol)).map(|found| {
        let section = elf.section_by_index(found.section_index().unwrap()).unwrap();
        let start = found.address() - section.address() + section.file_range().unwrap().0;
        start..start + found.size().max(1)
    });
    let found = Vec::from_iter(found);
    assert!(!found.is_empty(), "{file} has no {symbol}");
    found
}

/// The chain of every byte of a function of `app`.
pub fn chains_of(scratch: &Scratch, symbol: &str) -> Vec<Chain> {
    symbolize(scratch, "app", offsets_of(scratch, "app", symbol).into_iter().flatten())
}

/// A folder in which `app` is built from these files by this command.
pub fn built(files: &[(&str, &str)], command: &str) -> Scratch {
    let scratch = Scratch::new();
    files.iter().for_each(|(name, text)| fs::write(scratch.path(name), text).unwrap());
    shell(&scratch, &format!("{command} -Wl,--build-id -o app"));
    scratch
}

pub fn functions(chain: &Chain) -> Vec<&str> {
    chain.iter().map(|place| &*place.function).collect()
}
