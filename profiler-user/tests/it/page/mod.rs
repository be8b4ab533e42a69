//! The flame page and its timeline, the source view and diff.

mod annotate;
mod diff;
mod flame;
mod privacy;

use std::path::{Path, PathBuf};

use crate::support::{Scratch, Tool, run};

fn browser() -> Option<String> {
    let installed = Path::new(env!("CARGO_MANIFEST_DIR")).join("../node_modules/playwright-core").exists();
    let tools = Tool("node").missing().or_else(|| Tool("chromium").missing());
    tools.or_else(|| (!installed).then(|| "playwright-core is not installed: npm ci".to_owned()))
}

/// Runs a scenario of browser.js on a page in the scratch folder.
#[track_caller]
fn in_browser(scratch: &Scratch, arguments: &[&str]) {
    let script = PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("tests/it/page/browser.js");
    run(scratch.command("node").arg(script).args(arguments)).succeeded();
}
