//! The last step of a window: its frames are symbolized, which can take a while and may run on any thread.

use std::io::{self, Write};
use std::sync::Arc;

use spent_recording::ModuleId;
use spent_symbols::binary::Binary;
use spent_symbols::{LateNames, Symbolizer};
use spent_sys::task;

use crate::core::ClosedWindow;

pub type Output = Box<dyn Write + Send>;

/// A window that lacks only the names of its frames.
pub struct UnnamedWindow {
    window: ClosedWindow,
    output: Output,
}

impl UnnamedWindow {
    pub(crate) fn new(window: ClosedWindow, output: Output) -> Self {
        Self { window, output }
    }

    /// Appends the names, which finishes the recording.
    pub fn finish(mut self, symbolizer: &mut Symbolizer) -> io::Result<()> {
        let ClosedWindow { writer, mut binaries, late_lookups, lacked_descriptors } = self.window;
        let mut late_names = LateNames::default();
        late_lookups.into_iter().for_each(|lookup| late_names.append(lookup.take_names()));
        let mut recording = writer.close()?;
        late_names.fill_in(&mut recording.frames);
        binaries.iter_mut().flatten().filter_map(Arc::get_mut).for_each(Binary::forget_tables);
        task::never_keep_large_blocks();
        task::release_free_memory();
        let mut names = symbolizer.symbolize(&recording.modules, &recording.frames, &binaries);
        late_names.correct(&mut names);
        for note in names.modules.iter_mut().filter(|note| lacked_descriptors.contains(&ModuleId(note.module))) {
            ClosedWindow::RAISE_FILE_LIMIT.clone_into(&mut note.remedy);
        }
        self.output.write_all(&recording.finish(names)?)?;
        self.output.flush()
    }
}
