//! The flags that say where debug files are.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use spent_symbols::DebugSearch;
use spent_symbols::binary::{Debuginfod, InflatedSections};

#[derive(clap::Args)]
pub struct DebugFlags {
    /// Also look here for debug files and unstripped binaries; may be repeated
    #[arg(long = "debug-dir", value_name = "DIR", value_hint = clap::ValueHint::DirPath)]
    debug_dirs: Vec<PathBuf>,
}

impl DebugFlags {
    pub fn options(&self) -> Result<DebugSearch> {
        let directories = self.debug_dirs.iter().map(|given| {
            let directory = given.canonicalize().with_context(|| format!("cannot use --debug-dir {given:?}"))?;
            ensure!(directory.is_dir(), "--debug-dir {given:?} is a file; give the directory that holds it");
            Ok(directory)
        });
        Ok(DebugSearch {
            directories: directories.collect::<Result<_>>().map_err(super::wrong_call)?,
            debuginfod: Debuginfod::from_environment()?.map(Arc::new),
            inflated: InflatedSections::of_user().map(Arc::new),
            ..DebugSearch::default()
        })
    }
}
