//! Runs the runtimes' tests on every version that conda-forge has.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;

use crate::arch::Arch;
use crate::shell::{cache_dir, conda_environment, integration_tests, sudo_env, workspace};
use crate::tally::Tally;

/// A `t` marks a free-threaded build. Debian's own versions are those of `cargo xtask test`.
const VERSIONS: [(&str, &[&str]); 6] = [
    ("python", &["3.9", "3.10", "3.11", "3.12", "3.13", "3.13t", "3.14", "3.14t", "3.15"]),
    ("ruby", &["3.1", "3.2", "3.3", "3.4", "4.0"]),
    ("php", &["8.1", "8.5"]),
    ("java", &["8", "11", "17", "21", "25"]),
    ("go", &["1.19", "1.20", "1.21", "1.22", "1.23", "1.24", "1.25", "1.26"]),
    ("node", &["18", "20", "22", "24", "25", "26"]),
];

/// Install every version of Python, Ruby, PHP, Java, Node.js and Go from conda-forge, and run the tests of each under sudo
#[derive(clap::Args)]
pub struct Args {
    /// Run only the versions whose names contain this, such as ruby or python-3.14
    filter: Option<String>,
}

/// Returns the interpreter's path.
fn install(language: &str, version: &str) -> Result<PathBuf> {
    let prefix = cache_dir().join(format!("runtimes/{language}-{version}"));
    let package = match language {
        "java" => "openjdk",
        "node" => "nodejs",
        "go" => "go-nocgo",
        other => other,
    };
    let mut packages = vec![format!("{package}={}", version.trim_end_matches('t'))];
    packages.extend((language == "python").then(|| format!("python_abi=*=*_cp{}", version.replace('.', ""))));
    conda_environment(&prefix, &packages)?;
    Ok(prefix.join("bin").join(language))
}

pub fn run(args: Args) -> Result<ExitCode> {
    let (tests, mut tally) = (integration_tests(Arch::HOST)?, Tally::default());
    for (language, all, version) in
        VERSIONS.iter().flat_map(|(language, all)| all.iter().map(move |it| (language, all, it)))
    {
        let name = format!("{language}-{version}");
        if args.filter.as_ref().is_none_or(|filter| name.contains(filter)) {
            println!("\n== {name}");
            let chosen = format!("SPENT_TEST_{}={}", language.to_uppercase(), install(language, version)?.display());
            let mut command = sudo_env();
            let is_oldest_or_newest = [all.first(), all.last()].contains(&Some(version));
            command.args(["SPENT_TEST_PLACE=host", &chosen]).args(is_oldest_or_newest.then_some("SPENT_TEST_LONG=1"));
            command.arg(&tests).args(["--color=never", &format!("interpreters::{language}::")]);
            tally.run(&name, command.current_dir(workspace().join("profiler-user")))?;
        }
    }
    Ok(tally.conclude())
}
