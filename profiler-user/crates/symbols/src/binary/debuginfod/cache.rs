//! The cache that gdb and elfutils use too. As with them, only its owner can read it.

use std::env;
use std::fs::{self, DirBuilder, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, fchown, lchown};
use std::path::{Path, PathBuf};

use spent_sys::files::cache_home;
use tempfile::NamedTempFile;

pub fn directory() -> Option<PathBuf> {
    let setting = |name| env::var_os(name).filter(|path| !path.is_empty()).map(PathBuf::from);
    let older = env::home_dir().map(|home| home.join(".debuginfod_client_cache")).filter(|path| path.is_dir());
    std::path::absolute(setting("DEBUGINFOD_CACHE_PATH").or(older).or(Some(cache_home()?.join("debuginfod_client")))?)
        .ok()
}

/// Creates what is missing of a directory. Under `sudo -E` it must stay its user's, not become root's.
pub fn create_like_parent(directory: &Path) -> io::Result<fs::Metadata> {
    if let (false, Some(parent)) = (directory.exists(), directory.parent()) {
        let parent = create_like_parent(parent)?;
        DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
        let _ = lchown(directory, Some(parent.uid()), Some(parent.gid()));
    }
    directory.metadata()
}

/// Has the mode 0600, which is right for the empty file that records a miss.
pub fn temporary_file(directory: &Path) -> io::Result<NamedTempFile> {
    let owner = create_like_parent(directory)?;
    let file = NamedTempFile::new_in(directory)?;
    let _ = fchown(&file, Some(owner.uid()), Some(owner.gid()));
    Ok(file)
}

pub fn store(file: NamedTempFile, path: &Path) -> io::Result<()> {
    file.as_file().set_permissions(Permissions::from_mode(0o400))?;
    file.persist(path)?;
    Ok(())
}
