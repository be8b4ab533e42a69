//! Files that several tests use, and that only the first of them makes.

use std::env;
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};

use super::{Profile, Ran, Scratch};

/// Names a folder that lasts for one run of the tests.
pub const SHARED_FOLDER_VARIABLE: &str = "SPENT_TEST_SHARED";

/// Unless `file` exists, has `make` write it under another name and then renames it.
/// Tests that want a file in the same folder wait meanwhile.
pub fn make_once(file: &Path, make: impl FnOnce(&Path)) {
    if file.exists() {
        return;
    }
    let folder = file.parent().unwrap();
    fs::create_dir_all(folder).unwrap();
    let lock = File::open(folder).unwrap();
    lock.lock().unwrap();
    if !file.exists() {
        let partial = folder.join("partial");
        make(&partial);
        fs::rename(partial, file).unwrap();
    }
}

impl Scratch {
    /// Like [`Scratch::record`], but all tests that give the same arguments get a copy of one recording.
    /// It is for tests of the views. The arguments must not name a file in this folder.
    pub fn record_once(&self, arguments: &[&str]) -> Profile {
        let mut hasher = DefaultHasher::new();
        arguments.hash(&mut hasher);
        let folder = PathBuf::from(env::var_os(SHARED_FOLDER_VARIABLE).unwrap()).join(hasher.finish().to_string());
        let [recording, stdout, stderr] = ["profile.spent", "stdout", "stderr"].map(|name| folder.join(name));
        make_once(&recording, |partial| {
            let scratch = Scratch::new();
            let ran = scratch.spent(&[&["record"], arguments].concat()).succeeded();
            fs::write(&stdout, ran.stdout).unwrap();
            fs::write(&stderr, ran.stderr).unwrap();
            fs::copy(scratch.path("profile.spent"), partial).unwrap();
        });
        fs::copy(recording, self.path("profile.spent")).unwrap();
        let [stdout, stderr] = [stdout, stderr].map(|file| fs::read_to_string(file).unwrap());
        Profile { recorder: Some(Ran { status: 0, stdout, stderr }), ..self.profile(&[]) }
    }
}
