//! A first profile: builds `spent` and the bundled example, records it, and shows the report.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result};

use crate::shell::{Run, as_root, cargo, executable, is_root, target_dir, workspace};

pub fn run() -> Result<()> {
    let spent = executable(cargo().args(["build", "--bin=spent"]), "spent")?;
    let example = target_dir().join("examples/wordcount");
    fs::create_dir_all(target_dir().join("examples"))?;
    Command::new("cc")
        .args(["-O2", "-g", "-fomit-frame-pointer", "-o"])
        .arg(&example)
        .arg(workspace().join("examples/wordcount.c"))
        .run()
        .context("the example needs a C compiler")?;

    if !is_root() {
        eprintln!("Recording loads eBPF programs, so it runs under sudo. The example itself runs as you.");
    }
    as_root(&spent).args(["record", "--"]).arg(&example).run()?;
    println!();
    Command::new(&spent).arg("report").run()?;
    println!("\nThe recording is profile.spent, and `spent` is {}", spent.display());
    Ok(())
}
