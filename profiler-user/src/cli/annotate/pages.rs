//! Puts the HTML pages in their folder, in place of an earlier run's and of nothing else.

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, Read};
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use spent_analysis::view::annotate::html;
use spent_sys::files::open_regular;

use crate::cli::{output, print};

/// A page's mark follows its title, which is a name of any length that a symbol may have, and its style.
const HEAD_BYTES: u64 = 256 << 10;

fn is_own_page(path: &Path) -> io::Result<bool> {
    if !path.symlink_metadata()?.is_file() {
        return Ok(false);
    }
    let mut head = Vec::new();
    open_regular(path)?.take(HEAD_BYTES).read_to_end(&mut head)?;
    // A run that ran out of disk may have left an empty one.
    Ok(head.is_empty() || html::is_page(&String::from_utf8_lossy(&head)))
}

/// Fails if something else has the name of a page.
fn earlier_pages(folder: &Path) -> Result<BTreeSet<String>> {
    let mut pages = BTreeSet::new();
    for entry in fs::read_dir(folder).with_context(|| format!("cannot list {}", folder.display()))? {
        if let Some(name) = entry?.file_name().into_string().ok().filter(|name| html::is_page_name(name)) {
            let path = folder.join(&name);
            let is_own = is_own_page(&path).with_context(|| format!("cannot read {}", path.display()))?;
            ensure!(is_own, "{} is no page of `spent annotate`; give -o another folder", path.display());
            pages.insert(name);
        }
    }
    Ok(pages)
}

pub fn write_pages(
    folder: &Path,
    pages: impl IntoIterator<Item = (String, String)>,
    notes: &[String],
) -> Result<ExitCode> {
    output::create_folder(folder)?;
    let mut stale = earlier_pages(folder)?;
    for (name, page) in pages {
        print::to_file(&folder.join(&name), |out| Ok(out.write_all(page.as_bytes())?))?;
        stale.remove(&name);
    }
    for path in stale.iter().map(|name| folder.join(name)) {
        output::remove(&path).with_context(|| format!("cannot remove the earlier page {}", path.display()))?;
    }
    notes.iter().for_each(|note| print::warn(note));
    print::warn(&format!("wrote {}; open it in a browser", folder.join(html::INDEX).display()));
    Ok(ExitCode::SUCCESS)
}
