//! Reads source files, and tells whether each is still the one that was compiled.

mod access;
mod checksums;

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::{Duration, UNIX_EPOCH};

pub use access::Finder;
use anyhow::{Result, ensure};
pub use checksums::checksums;

const MAX_BYTES: u64 = 32 << 20;

/// `OLD=NEW`: the files that were built under OLD are now under NEW.
#[derive(Clone)]
pub struct SourceMap {
    old: PathBuf,
    new: PathBuf,
}

impl FromStr for SourceMap {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (old, new) = text.split_once('=').ok_or("write it as OLD=NEW, such as /build/app=/home/me/app")?;
        Ok(Self { old: old.into(), new: new.into() })
    }
}

/// Where a file may be now, as a folder and a path in it: under each map that fits, in order, and then where it was.
fn places<'a>(path: &'a Path, maps: &'a [SourceMap]) -> impl Iterator<Item = (PathBuf, PathBuf)> + 'a {
    let mapped =
        maps.iter().filter_map(move |map| Some((map.new.clone(), path.strip_prefix(&map.old).ok()?.to_owned())));
    let recorded = std::path::absolute(path).ok().map(|path| ("/".into(), path));
    mapped
        .chain(recorded)
        .map(|(folder, rest)| (Path::new(".").join(folder), rest.strip_prefix("/").unwrap_or(&rest).to_owned()))
}

/// What is known of a source file as it was compiled.
#[derive(Clone, Copy)]
pub enum Original {
    Checksum([u8; 16]),
    /// It was compiled no later than this, in nanoseconds since the Unix epoch.
    Before(u64),
    /// It was fetched by build ID.
    Certain,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Change {
    /// Its checksum is not the one in the debug information, so it is some other file, and its text is dropped.
    Differs,
    /// It was written after the build; there is no checksum to tell whether its text changed.
    Newer,
}

pub struct Source {
    pub lines: Vec<String>,
    pub change: Option<Change>,
}

impl Source {
    pub fn read(file: File, original: Original) -> Result<Self> {
        let status = file.metadata()?;
        ensure!(status.len() <= MAX_BYTES, "it is larger than {} MiB", MAX_BYTES >> 20);
        // Files under /proc claim to be empty, and some never end.
        let mut bytes = Vec::new();
        file.take(status.len()).read_to_end(&mut bytes)?;
        let change = match original {
            Original::Checksum(checksum) => (md5::compute(&bytes).0 != checksum).then_some(Change::Differs),
            Original::Before(ns) => {
                (status.modified()? > UNIX_EPOCH + Duration::from_nanos(ns)).then_some(Change::Newer)
            }
            Original::Certain => None,
        };
        if change == Some(Change::Differs) {
            bytes.clear();
        }
        Ok(Self { lines: String::from_utf8_lossy(&bytes).lines().map(str::to_owned).collect(), change })
    }

    /// Lines are numbered from 1.
    pub fn line(&self, number: u32) -> Option<&str> {
        self.lines.get(number.checked_sub(1)? as usize).map(String::as_str)
    }

    pub fn line_count(&self) -> u32 {
        self.lines.len() as u32
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_map_replaces_whole_components_and_the_original_place_comes_last() {
        let maps = ["/build/a=/x", "/build=/y", "=/root"].map(|map| map.parse().unwrap());
        let found: Vec<_> =
            places("/build/app/main.c".as_ref(), &maps).map(|(folder, rest)| folder.join(rest)).collect();
        assert_eq!(found, ["/y/app/main.c", "/root/build/app/main.c", "/build/app/main.c"].map(PathBuf::from));
    }
}
