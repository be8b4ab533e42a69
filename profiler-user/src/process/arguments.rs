//! Which of a process's arguments may go into a recording. Any of them can be a password.

use std::ffi::OsString;
use std::path::Path;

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
