//! Throw-away QEMU guests on Debian's kernels, for tests that depend on the kernel or change the machine.
//!
//! A guest has no disk image and no network. Its root is this machine's, shared read-only under an
//! overlay in memory, so it runs the binaries that were just built.

mod kernel;
mod module;

use std::path::Path;
use std::process::{Command, ExitCode, Stdio};
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result, bail};
use tempfile::TempDir;

use crate::shell::{Run, find_program, home, integration_tests, target_dir, workspace};
use crate::tally::Tally;
pub use kernel::Series;

const QEMU: &str = "qemu-system-x86_64";
/// With three, a test can take the middle one offline and still have two.
const CPUS: &str = "3";
const TIME_LIMIT: &str = "30m";
const MAX_BOOTS: u32 = 4;
/// Past the tests' own limit, so it is the kernel that has stopped.
const LONGEST_SILENCE: Duration = Duration::from_secs(135);

/// Run the integration tests in QEMU guests
#[derive(clap::Args)]
pub struct Args {
    /// Run only the tests whose names contain this
    filter: Option<String>,
    /// Boot this kernel alone
    #[arg(long)]
    kernel: Option<Series>,
    /// Run a shell command as root instead of the tests; the files that it writes are lost
    #[arg(long, value_name = "COMMAND", conflicts_with = "filter")]
    run: Option<String>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let kernels = args.kernel.map_or(Series::ALL.to_vec(), |series| vec![series]);
    if let Some(reason) = kernels.iter().find_map(|series| obstacle(*series)) {
        bail!("cannot start a guest: {reason}");
    }
    if let Some(command) = args.run {
        let mut worst = 0;
        for series in kernels {
            let guest = Guest::new(&env::current_dir()?, &command)?;
            guest.qemu(series)?.run()?;
            worst = worst.max(guest.status()?);
        }
        return Ok(worst.into());
    }
    let (binary, mut tally) = (integration_tests()?, Tally::default());
    let tests = GuestTests { binary: &binary, filter: args.filter.as_deref(), guest_only: false };
    for series in kernels {
        run_tests(series, &tests, &mut tally)?;
    }
    Ok(tally.conclude())
}

/// Why this machine cannot boot the guest, if it cannot.
pub fn obstacle(series: Series) -> Option<String> {
    let packages = [(QEMU, "qemu-system-x86"), ("busybox", "busybox-static")];
    let missing = packages.into_iter().find(|(program, _)| find_program(program).is_none());
    missing
        .map(|(_, package)| format!("{package} is not installed"))
        .or_else(|| Some(series.package().err()?.to_string()))
}

pub fn run_tests(series: Series, tests: &GuestTests, tally: &mut Tally) -> Result<()> {
    if let Err(error) = module::build(series) {
        eprintln!("The tests' kernel module was not built for the {series}: {error:#}");
    }
    let mut first = String::new();
    for boots_left in (0..MAX_BOOTS).rev() {
        let guest = Guest::new(&workspace().join("profiler-user"), &tests.script(&first))?;
        let built = guest.job.path().join("built");
        fs::create_dir(&built)?;
        let is_excused = |was_silent| boots_left > 0 && (was_silent || guest.ran_a_stale_breakpoint());
        if let Some(interrupted_test) =
            tally.run_unless(&series.to_string(), &mut guest.qemu(series)?, LONGEST_SILENCE, is_excused)?
        {
            println!(
                "\nThe kernel stopped, as it does when QEMU runs a stale breakpoint. A new guest goes on from here."
            );
            first = first.max(interrupted_test);
            continue;
        }
        match guest.status() {
            Ok(_) => Command::new("cp").arg("-R").arg(built.join(".")).arg(target_dir().join("tmp")).run()?,
            // The tests had ended, and their results are in the tally.
            Err(_) if is_excused(false) => {}
            Err(error) => tally.fail(format!("{series}: {error:#}")),
        }
        break;
    }
    Ok(())
}

/// The integration tests that a guest is to run.
pub struct GuestTests<'a> {
    pub binary: &'a Path,
    pub filter: Option<&'a str>,
    /// Leaves out the tests that also run on the host.
    pub guest_only: bool,
}

impl GuestTests<'_> {
    fn place(&self) -> &'static str {
        if self.guest_only { "guest-only" } else { "guest" }
    }

    pub fn names(&self) -> Result<Vec<String>> {
        let list =
            Command::new(self.binary).arg("--list").args(self.filter).env("SPENT_TEST_PLACE", self.place()).read()?;
        Ok(list.lines().filter_map(|line| line.strip_suffix(": test")).map(str::to_owned).collect())
    }

    /// A shell script that runs them, from the test named `first` on.
    fn script(&self, first: &str) -> String {
        let no_skip = if env::var_os("SPENT_TEST_NO_SKIP").is_some() { "SPENT_TEST_NO_SKIP=1" } else { "" };
        let (place, first, binary) = (self.place(), quoted(first), quoted(self.binary.display()));
        let filter = self.filter.map(quoted).unwrap_or_default();
        let workloads = quoted(target_dir().join("tmp").display());
        // Compiling under emulation is slow, so the workloads that a guest had to build are kept for the next.
        format!(
            r#"shopt -s nullglob
            {no_skip} SPENT_TEST_PLACE={place} SPENT_TEST_FROM={first} {binary} --color=never {filter}
            cd {workloads} && for built in workload-*; do
                [ -e "/.guest/host$PWD/$built" ] || cp -r "$built" /.guest/job/built/
            done"#
        )
    }
}

fn quoted(word: impl ToString) -> String {
    format!("'{}'", word.to_string().replace('\'', r"'\''"))
}

struct Guest {
    /// The one folder that the guest can write to, as /.guest/job.
    job: TempDir,
}

impl Guest {
    fn new(folder: &Path, script: &str) -> Result<Self> {
        let job = tempfile::tempdir()?;
        let path = format!("{}:/usr/sbin:/sbin", env::var("PATH")?);
        let [path, home, folder] = [quoted(path), quoted(home().display()), quoted(folder.display())];
        fs::write(job.path().join("script"), format!("export PATH={path} HOME={home}\ncd {folder}\n{script}\n"))?;
        Ok(Self { job })
    }

    /// The script's output comes out on the second serial port, which is this command's standard output.
    fn qemu(&self, series: Series) -> Result<Command> {
        let boot = series.fetch()?;
        let job = self.job.path().display().to_string().replace(',', ",,");
        let mut qemu = Command::new("timeout");
        qemu.args(["--foreground", TIME_LIMIT, QEMU, "-nodefaults", "-no-reboot", "-display", "none"])
            .args(["-accel", "tcg,thread=multi", "-cpu", "max", "-smp", CPUS, "-m", "4G"])
            .args(["-serial", &format!("file:{job}/console"), "-serial", "stdio"])
            .args(["-virtfs", "local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap"])
            .args(["-virtfs", &format!("local,path={job},mount_tag=job,security_model=none")])
            .args(["-append", "console=ttyS0 quiet panic=-1 oops=panic mitigations=off cryptomgr.notests"])
            .arg("-kernel")
            .arg(boot.join(kernel::IMAGE))
            .arg("-initrd")
            .arg(boot.join(kernel::INITRAMFS))
            .stdin(Stdio::null());
        Ok(qemu)
    }

    fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.job.path().join(name)).unwrap_or_default()).into_owned()
    }

    /// Before 8.1, QEMU can keep its translation of the `int3` that the kernel writes for a moment
    /// when it switches a tracepoint. Linux 6.12 then panics, and 6.1 tries it again for ever.
    /// At the kprobe on `finish_task_switch`, the kernel takes it for that probe's own. It then steps through
    /// a copy of the instruction, which a probe that ftrace serves does not have, and so jumps to address 0.
    fn ran_a_stale_breakpoint(&self) -> bool {
        let console = self.read("console");
        let caller = console.split_once("<TASK>").and_then(|(_, trace)| trace.lines().nth(1));
        let jumped_from_kprobe =
            console.contains("RIP: 0010:0x0") && caller.is_some_and(|caller| caller.contains(" __schedule+"));
        console.contains("int3: 0000 [#1]") || jumped_from_kprobe
    }

    /// The script's exit status, or else the kernel's last words.
    fn status(&self) -> Result<u8> {
        self.read("status").trim().parse().ok().with_context(|| {
            let console = self.read("console");
            let lines: Vec<_> = console.lines().collect();
            format!(
                "the guest stopped early; its console ends:\n{}",
                lines[lines.len().saturating_sub(60)..].join("\n")
            )
        })
    }
}
