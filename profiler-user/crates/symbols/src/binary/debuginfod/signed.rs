//! Files from a server under `ima:enforcing`, which count only with a valid IMA signature.
//!
//! elfutils' own client fetches these. It has the machine's certificates, and writes the same cache.

use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use anyhow::Result;

use super::{Artifact, cache};

const CLIENT: &str = "debuginfod-find";
/// An older client takes `ima:enforcing` for a server, and checks nothing.
const FIRST_CHECKING_VERSION: (u32, u32) = (0, 192);

pub fn can_check() -> bool {
    static VERSION: LazyLock<Option<(u32, u32)>> = LazyLock::new(|| {
        let text = String::from_utf8(Command::new(CLIENT).arg("--version").output().ok()?.stdout).ok()?;
        let (major, minor) = text.lines().next()?.rsplit(' ').next()?.split_once('.')?;
        major.parse().ok().zip(minor.parse().ok())
    });
    *VERSION >= Some(FIRST_CHECKING_VERSION)
}

/// The file's path in the cache, unless the server lacks it or its signature is bad.
pub fn fetch(url: &str, id: &str, artifact: Artifact, cache: &Path) -> Result<Option<PathBuf>> {
    let mut client = Command::new(CLIENT);
    match artifact {
        Artifact::DebugFile => client.args(["debuginfo", id]),
        Artifact::Executable => client.args(["executable", id]),
        Artifact::Source(path) => client.args(["source", id, path]),
    };
    client.env("DEBUGINFOD_URLS", format!("ima:enforcing {url}")).env("DEBUGINFOD_CACHE_PATH", cache);
    let owner = cache::create_like_parent(cache)?;
    if rustix::process::geteuid().is_root() && owner.uid() != 0 {
        client.uid(owner.uid()).gid(owner.gid());
    }
    let output = client.output()?;
    if !output.status.success() {
        log::debug!("{CLIENT} failed for {id}: {}", String::from_utf8_lossy(&output.stderr).trim());
        return Ok(None);
    }
    Ok(Some(String::from_utf8(output.stdout)?.trim_end_matches('\n').into()))
}
