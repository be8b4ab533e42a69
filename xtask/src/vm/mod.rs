//! Throw-away QEMU guests on Debian's kernels, for tests that depend on the kernel or change the machine.
//!
//! A guest has no disk image and no network. Its root is this machine's, shared read-only under an
//! overlay in memory, so it runs the binaries that were just built. A guest of another architecture has a root of
//! its own, with the checkout and the build in it.

mod kernel;
mod module;
mod root;

use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result, bail};
use tempfile::TempDir;

use crate::arch::Arch;
use crate::cross;
use crate::shell::{Run, executables, find_program, home, integration_tests, target_dir, workspace};
use crate::tally::Tally;
pub use kernel::{Kernel, Series};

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
    /// Boot this architecture, such as arm64, and not the machine's own
    #[arg(long)]
    arch: Option<Arch>,
    /// Run a shell command as root instead of the tests; the files that it writes are lost
    #[arg(long, value_name = "COMMAND", conflicts_with = "filter")]
    run: Option<String>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let arch = args.arch.unwrap_or(Arch::HOST);
    let series = Series::ALL.into_iter().filter(|&series| args.kernel.is_none_or(|wanted| wanted == series));
    let kernels = Vec::from_iter(series.map(|series| Kernel { arch, series }));
    if let Some(reason) = kernels.iter().find_map(|kernel| obstacle(*kernel)) {
        bail!("cannot start a guest: {reason}");
    }
    if let Some(command) = args.run {
        let mut worst = 0;
        for kernel in kernels {
            let guest = Guest::new(kernel, &env::current_dir()?, &command)?;
            guest.qemu()?.run()?;
            worst = worst.max(guest.status()?);
        }
        return Ok(worst.into());
    }
    let mut tally = Tally::default();
    for kernel in kernels {
        run_tests(kernel, &GuestTests { filter: args.filter.as_deref(), choice: Choice::All }, &mut tally)?;
    }
    Ok(tally.conclude())
}

fn qemu_for(arch: Arch) -> (&'static str, &'static str) {
    match arch {
        Arch::X86_64 => ("qemu-system-x86_64", "qemu-system-x86"),
        Arch::Aarch64 => ("qemu-system-aarch64", "qemu-system-arm"),
    }
}

/// Why this machine cannot boot the guest, if it cannot.
pub fn obstacle(kernel: Kernel) -> Option<String> {
    let packages = [qemu_for(kernel.arch), ("busybox", "busybox-static")];
    let missing = packages.into_iter().find(|(program, _)| find_program(program).is_none());
    missing
        .map(|(_, package)| format!("{package} is not installed"))
        .or_else(|| Some(kernel.package().err()?.to_string()))
}

pub fn run_tests(kernel: Kernel, tests: &GuestTests, tally: &mut Tally) -> Result<()> {
    let binaries = tests.build(kernel.arch)?;
    let workloads = cross::build_dir(kernel.arch).join("tmp");
    if kernel.arch == Arch::HOST
        && let Err(error) = module::build(kernel)
    {
        eprintln!("The tests' kernel module was not built for the {kernel}: {error:#}");
    }
    let mut first = String::new();
    for boots_left in (0..MAX_BOOTS).rev() {
        let guest =
            Guest::new(kernel, &workspace().join("profiler-user"), &tests.script(kernel.arch, &binaries, &first))?;
        let built = guest.job.path().join("built");
        fs::create_dir(&built)?;
        let is_excused = |was_silent| boots_left > 0 && (was_silent || guest.ran_a_stale_breakpoint());
        let silence = LONGEST_SILENCE * if tests.choice == Choice::Containers { 3 } else { 1 };
        if let Some(interrupted_test) =
            tally.run_unless(&kernel.to_string(), &mut guest.qemu()?, silence, is_excused)?
        {
            println!(
                "\nThe kernel stopped, and a new guest goes on from here. Its console ends:\n{}",
                guest.last_words()
            );
            first = first.max(interrupted_test);
            continue;
        }
        match guest.status() {
            Ok(_) => Command::new("cp").arg("-R").arg(built.join(".")).arg(&workloads).run()?,
            // The tests had ended, and their results are in the tally.
            Err(_) if is_excused(false) => {}
            Err(error) => tally.fail(format!("{kernel}: {error:#}")),
        }
        break;
    }
    Ok(())
}

/// The tests that a guest is to run.
pub struct GuestTests<'a> {
    pub filter: Option<&'a str>,
    pub choice: Choice,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Choice {
    /// Those that need a guest, and those that depend on the kernel's version.
    All,
    GuestOnly,
    /// Those with real container runtimes.
    Containers,
}

struct Binaries {
    /// Those of the crates that have code for another architecture, which the host cannot run.
    unit: Vec<PathBuf>,
    integration: PathBuf,
}

impl GuestTests<'_> {
    fn place(&self, arch: Arch) -> &'static str {
        match (arch == Arch::HOST, self.choice) {
            (_, Choice::Containers) => "containers",
            (true, Choice::GuestOnly) => "guest-only",
            (true, Choice::All) => "guest",
            (false, _) => "other-arch",
        }
    }

    pub fn names(&self, arch: Arch) -> Result<Vec<String>> {
        let mut list = Command::new(integration_tests(Arch::HOST)?);
        let list = list.arg("--list").args(self.filter).env("SPENT_TEST_PLACE", self.place(arch)).read()?;
        Ok(list.lines().filter_map(|line| line.strip_suffix(": test")).map(str::to_owned).collect())
    }

    fn build(&self, arch: Arch) -> Result<Binaries> {
        let mut unit = Vec::new();
        if arch != Arch::HOST {
            let all = executables(cross::cargo("test", arch)?.args(["--no-run", "--lib"]))?.into_iter();
            unit.extend(all.filter(|(name, _)| ["spent_capture", "spent_ebpf"].contains(&&**name)).map(|it| it.1));
        }
        Ok(Binaries { unit, integration: integration_tests(arch)? })
    }

    /// A shell script that runs them, from the integration test named `first` on.
    fn script(&self, arch: Arch, binaries: &Binaries, first: &str) -> String {
        let no_skip = if env::var_os("SPENT_TEST_NO_SKIP").is_some() { "SPENT_TEST_NO_SKIP=1" } else { "" };
        let filter = self.filter.map(quoted).unwrap_or_default();
        let run_unit_tests = |binary: &PathBuf| format!("{} --color=never {filter}\n", quoted(binary.display()));
        let unit_tests = String::from_iter(binaries.unit.iter().filter(|_| first.is_empty()).map(run_unit_tests));
        let (place, first, binary) = (self.place(arch), quoted(first), quoted(binaries.integration.display()));
        let kubernetes = quoted(crate::containers::kubernetes().join("bin").display());
        let workloads = quoted(cross::build_dir(arch).join("tmp").display());
        // Compiling under emulation is slow, so the workloads that a guest had to build are kept for the next.
        format!(
            r#"shopt -s nullglob
            {unit_tests}
            PATH=$PATH:{kubernetes} {no_skip} SPENT_TEST_PLACE={place} SPENT_TEST_FROM={first} {binary} --color=never {filter}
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
    kernel: Kernel,
    /// The one folder that the guest can write to, as /.guest/job.
    job: TempDir,
}

impl Guest {
    fn new(kernel: Kernel, folder: &Path, script: &str) -> Result<Self> {
        let job = tempfile::tempdir()?;
        let path = format!("{}:/usr/sbin:/sbin:/usr/bin:/bin", env::var("PATH")?);
        let [path, home, folder] = [quoted(path), quoted(home().display()), quoted(folder.display())];
        fs::write(job.path().join("script"), format!("export PATH={path} HOME={home}\ncd {folder}\n{script}\n"))?;
        let (root, shared) = match kernel.arch == Arch::HOST {
            true => ("/".into(), String::new()),
            false => (root::fetch(kernel.arch)?, format!("{}\n{}\n", workspace().display(), target_dir().display())),
        };
        fs::write(job.path().join("root"), root.as_os_str().as_encoded_bytes())?;
        fs::write(job.path().join("shared"), shared)?;
        fs::write(job.path().join("port"), if kernel.arch == Arch::X86_64 { "/dev/ttyS1" } else { "/dev/ttyS0" })?;
        Ok(Self { kernel, job })
    }

    /// The script's output comes out on the second serial port, which is this command's standard output.
    fn qemu(&self) -> Result<Command> {
        let boot = self.kernel.fetch()?;
        let job = self.job.path().display().to_string().replace(',', ",,");
        let (machine, kernel_flags) = match self.kernel.arch {
            Arch::X86_64 => ("-cpu max -serial stdio", "console=ttyS0"),
            // Its PMU counts cycles. The standard cipher for signing pointers is slow to emulate, and so is SVE.
            Arch::Aarch64 => (
                "-machine virt,gic-version=3 -cpu max,pauth-impdef=on,sve=off \
                -chardev stdio,id=output -device pci-serial,chardev=output",
                // The kernel would keep lowering its limit on samples, as emulated interrupts are slow.
                "console=ttyAMA0 sysctl.kernel.perf_event_max_sample_rate=8000 sysctl.kernel.perf_cpu_time_max_percent=0",
            ),
        };
        let mut qemu = Command::new("timeout");
        qemu.args(["--foreground", TIME_LIMIT, qemu_for(self.kernel.arch).0])
            .args(["-nodefaults", "-no-reboot", "-display", "none"])
            .args(["-accel", "tcg,thread=multi", "-smp", CPUS, "-m", "4G"])
            .args(["-serial", &format!("file:{job}/console")])
            .args(machine.split_whitespace())
            .args(["-virtfs", "local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap"])
            .args(["-virtfs", &format!("local,path={job},mount_tag=job,security_model=none")])
            .args(["-append", &format!("{kernel_flags} quiet panic=-1 oops=panic mitigations=off cryptomgr.notests")])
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
        let status = self.read("status").trim().parse().ok();
        status.with_context(|| format!("the guest stopped early; its console ends:\n{}", self.last_words()))
    }

    fn last_words(&self) -> String {
        let console = self.read("console");
        let lines: Vec<_> = console.lines().collect();
        lines[lines.len().saturating_sub(60)..].join("\n")
    }
}
