//! Which of a process's arguments may go into a recording. Any of them can be a password.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use spent_ebpf::records::MAX_ARGV_BYTES;
use spent_recording::Pid;
use spent_sys::files::Root;
use spent_sys::procfs;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Argv {
    None,
    /// Those that name an existing file, such as a script.
    Files,
    All,
}

impl Argv {
    /// COMMAND's first word, and the arguments that are kept.
    pub fn of_command(self, words: &[OsString]) -> Vec<String> {
        let is_kept = |word: &OsString| self == Self::All || self == Self::Files && Path::new(word).is_file();
        let kept = words.iter().take(1).chain(words.iter().skip(1).filter(|word| is_kept(word)));
        kept.map(|word| word.to_string_lossy().into_owned()).collect()
    }
}

/// A process's arguments, and what they are relative to. Its forks share it.
pub struct CommandLine {
    /// Each is ended by a NUL, unless it is truncated.
    words: Vec<u8>,
    /// If it is absent, no argument is known to name a file.
    root: Option<Root>,
    /// The working folder, within the root.
    folder: Option<PathBuf>,
    /// For each word. It is judged once, since a file may be deleted while the process lives on.
    names_file: OnceLock<Vec<bool>>,
}

impl CommandLine {
    pub fn new(words: &[u8], root: Option<Root>, folder: Option<PathBuf>) -> Self {
        Self { words: words.to_vec(), root, folder, names_file: OnceLock::new() }
    }

    /// Of a live process.
    pub fn read(pid: Pid, root: &Root) -> Option<Self> {
        let words = procfs::command_line(pid, MAX_ARGV_BYTES)?;
        Some(Self::new(&words, Some(root.clone()), procfs::working_folder(pid)))
    }

    /// A first word that names no file gives way to `comm`: it may be a whole title that the process wrote.
    pub fn kept(&self, argv: Argv, comm: &str) -> Vec<String> {
        let text = |word: &[u8]| String::from_utf8_lossy(word.strip_suffix(b"\0").unwrap_or(word)).into_owned();
        match argv {
            Argv::None => Vec::new(),
            Argv::All => self.words().map(text).collect(),
            Argv::Files => {
                let names_file = self.names_file.get_or_init(|| self.words().map(|word| self.is_file(word)).collect());
                let mut words = self.words().zip(names_file).map(|(word, names_file)| names_file.then(|| text(word)));
                let program = words.next().map(|first| first.unwrap_or_else(|| comm.to_owned()));
                program.into_iter().chain(words.flatten()).collect()
            }
        }
    }

    fn words(&self) -> impl Iterator<Item = &[u8]> {
        self.words.split_inclusive(|&byte| byte == 0)
    }

    fn is_file(&self, word: &[u8]) -> bool {
        let (Some(root), Some(whole_word)) = (&self.root, word.strip_suffix(b"\0")) else { return false };
        let path = Path::new(OsStr::from_bytes(whole_word));
        match &self.folder {
            Some(folder) => root.has_file(&folder.join(path)),
            None => path.is_absolute() && root.has_file(path),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kept(words: &str, argv: Argv) -> Vec<String> {
        let folder = Some(env!("CARGO_MANIFEST_DIR").into());
        CommandLine::new(words.as_bytes(), Root::own().ok(), folder).kept(argv, "comm")
    }

    #[test]
    fn only_whole_words_that_name_a_regular_file_are_kept() {
        let words = "/bin/sh\0Cargo.toml\0--password=Cargo.toml\0KEY=value\0src\0\0/dev/null\0src/lib.rs";
        assert_eq!(kept(words, Argv::Files), ["/bin/sh", "Cargo.toml"]);
        assert_eq!(kept(words, Argv::All).join("\0"), words);
        assert!(kept(words, Argv::None).is_empty());
    }

    #[test]
    fn a_title_gives_way_to_the_name_and_a_kernel_thread_has_neither() {
        assert_eq!(kept("/bin/sh --password x\0Cargo.toml\0", Argv::Files), ["comm", "Cargo.toml"]);
        assert!(kept("", Argv::Files).is_empty());
    }
}
