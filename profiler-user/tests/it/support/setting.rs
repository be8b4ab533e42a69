//! A setting of the machine, changed for the length of a test.

use std::fs;

use super::in_guest;

pub struct Setting {
    path: String,
    before: String,
}

impl Setting {
    pub fn change(path: &str, value: &str) -> Self {
        assert!(in_guest(), "only a guest's settings may be changed");
        let before = fs::read_to_string(path).unwrap();
        fs::write(path, value).unwrap();
        Self { path: path.to_owned(), before }
    }
}

impl Drop for Setting {
    fn drop(&mut self) {
        fs::write(&self.path, &self.before).unwrap();
    }
}
