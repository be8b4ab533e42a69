//! Opens source files for the user who asks, and tells whether another user could have read them.

use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};
use spent_sys::files::{open_regular, path_of};
use spent_sys::identity::Identity;

use super::{SourceMap, places};

const READ: u32 = 4;
const SEARCH: u32 = 1;

pub struct Found {
    pub file: File,
    /// The folder that a `--source-map` named, or else the root. The asker vouches for the way there.
    folder: PathBuf,
    /// From `folder` to the file.
    rest: PathBuf,
}

pub struct Finder<'a> {
    maps: &'a [SourceMap],
    invoker: Option<Identity>,
}

impl<'a> Finder<'a> {
    pub fn new(maps: &'a [SourceMap]) -> Self {
        Self { maps, invoker: Identity::invoker() }
    }

    /// Opens the first of a file's places that holds a regular file which the asker may read. Under sudo, the asker
    /// is the user who called it.
    pub fn find(&self, path: &Path) -> io::Result<Found> {
        let search = || {
            let mut failure = io::ErrorKind::NotFound;
            for (folder, rest) in places(path, self.maps) {
                match open_regular(&folder.join(&rest)) {
                    Ok(file) => return Ok(Found { file, folder, rest }),
                    Err(error) if error.kind() == io::ErrorKind::PermissionDenied => failure = error.kind(),
                    Err(_) => {}
                }
            }
            Err(failure.into())
        };
        self.invoker.as_ref().map_or_else(search, |invoker| invoker.run(search)?)
    }
}

fn is_same_file(one: &Metadata, other: &Metadata) -> bool {
    (one.dev(), one.ino()) == (other.dev(), other.ino())
}

impl Found {
    pub fn is_readable_by(&self, user: &Identity) -> bool {
        let own = rustix::process::geteuid();
        if user.uid == 0 || user.uid == own.as_raw() {
            return true;
        }
        // Root may still be unable to become that user, as in a user namespace.
        let by_kernel = own.is_root().then(|| self.opens_for(user).ok()).flatten();
        by_kernel.unwrap_or_else(|| self.modes_allow(user).unwrap_or(false))
    }

    /// Asks the kernel, which knows of access control lists and of each link on the way.
    fn opens_for(&self, user: &Identity) -> io::Result<bool> {
        let folder = rustix::fs::open(&self.folder, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
        let reopened = user.run(|| open_regular(&path_of(&folder).join(&self.rest))?.metadata())?;
        let status = self.file.metadata()?;
        Ok(reopened.is_ok_and(|reopened| is_same_file(&reopened, &status)))
    }

    /// Goes by the modes of the file and of the folders in which it really is.
    fn modes_allow(&self, user: &Identity) -> io::Result<bool> {
        let (status, real_path) = (self.file.metadata()?, fs::read_link(path_of(&self.file))?);
        let top = Some(self.folder.canonicalize()?).filter(|top| real_path.starts_with(top)).unwrap_or("/".into());
        for folder in real_path.ancestors().skip(1).take_while(|folder| folder.starts_with(&top)) {
            if !mode_allows(user, folder, &folder.metadata()?, SEARCH) {
                return Ok(false);
            }
        }
        Ok(is_same_file(&real_path.metadata()?, &status) && mode_allows(user, &real_path, &status, READ))
    }
}

fn mode_allows(user: &Identity, path: &Path, status: &Metadata, right: u32) -> bool {
    let has_acl = || rustix::fs::getxattr(path, "system.posix_acl_access", &mut [0u8; 0]).is_ok();
    let rights = if status.uid() == user.uid {
        status.mode() >> 6
    } else if has_acl() {
        // The list may deny what the mode seems to grant.
        0
    } else if status.gid() == user.gid || user.groups.contains(&status.gid()) {
        status.mode() >> 3
    } else {
        status.mode()
    };
    rights & right != 0
}
