//! Loads the object, and attaches the programs that a recording needs.

use std::io::Read;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Mutex, MutexGuard};

use anyhow::{Context, Result, anyhow};
use aya::maps::{HashMap, Map, MapData};
use aya::programs::{BtfTracePoint, Iter, KProbe, PerfEvent, Program, ProgramError, ProgramFd, RawTracePoint};
use aya::{Btf, Ebpf, EbpfLoader, VerifierLogLevel};
use spent_ebpf::config::{Config, slot};
use spent_ebpf::ledger::MAX_THREADS;
use spent_ebpf::overflow;
use spent_ebpf::records::{KERNEL_NAME_BYTES, MAX_SYSCALL_ENTRIES, SyscallCounts, SyscallKey};
use spent_ebpf::tables::{HINTS, KNOWN_CODE_SETS, MAX_PROCESSES, SITE_SETS};

use super::btf::AttachPoints;
use super::control::bitmap_words;
use super::features::Kernel;
use super::program_log::ProgramLog;
use super::{
    Control, GapRings, KernelNames, KernelTables, Ledgers, Overflow, Plain, Record, RecordParser, RingDirectory,
    Walkers, raw, share_array, take_map,
};
use crate::lock;

pub struct Programs {
    /// A worker takes it to load a runtime's walkers.
    object: Arc<Mutex<Ebpf>>,
    pub walkers: Arc<Walkers>,
    sampler: ProgramFd,
    log: Option<ProgramLog>,
    ledgers: Ledgers,
    syscalls: HashMap<MapData, Plain<SyscallKey>, Plain<SyscallCounts>>,
    pub control: Control,
    pub tables: KernelTables,
    pub gaps: Option<GapRings>,
    rings: RingDirectory,
    parser: RecordParser,
}

pub struct Hooks {
    pub syscalls: bool,
    /// The full name of a kernel function, to which the compiler may have added a suffix.
    pub kernel_function: fn(&str) -> Option<String>,
}

/// The events, of any task, for which the kernel ran no program: it was already running on that CPU, and had
/// been preempted. The ledger's hooks can't be, and notice their own gaps.
#[derive(Clone, Copy, Default)]
pub struct Skipped {
    pub execs: u64,
    pub syscall_entries: u64,
    pub syscall_exits: u64,
}

pub(super) fn program<'a, P>(object: &'a mut Ebpf, name: &str) -> Result<&'a mut P>
where
    &'a mut P: TryFrom<&'a mut Program, Error = ProgramError>,
{
    Ok(object.program_mut(name).with_context(|| format!("the eBPF object has no program {name}"))?.try_into()?)
}

/// aya's constructor would parse all of the kernel's BTF, which takes longer than the rest of the start.
/// The object has no relocations that need it.
fn loader<'a>() -> EbpfLoader<'a> {
    spent_sys::task::without_opening_files(EbpfLoader::new)
}

/// Keeps the verifier's log, which runs to many pages, for `-v`.
pub(super) fn explain(name: &str) -> impl FnOnce(ProgramError) -> anyhow::Error {
    move |error| match error {
        ProgramError::LoadError { io_error, verifier_log } => {
            log::debug!("the verifier's log for {name}:\n{verifier_log}");
            anyhow!("the kernel refused the eBPF program {name}: {io_error}; run `spent doctor`, or add -v for its log")
        }
        other => {
            anyhow::Error::new(other).context(format!("cannot attach the eBPF program {name}; run `spent doctor`"))
        }
    }
}

fn attach_tracepoint(object: &mut Ebpf, btf: &Btf, name: &str, tracepoint: &str) -> Result<()> {
    let program: &mut BtfTracePoint = program(object, name)?;
    program.load(tracepoint, btf).and_then(|()| program.attach()).map(drop).map_err(explain(name))
}

fn attach_raw(object: &mut Ebpf, name: &str, tracepoint: &str) -> Result<()> {
    let program: &mut RawTracePoint = program(object, name)?;
    program.load().and_then(|()| program.attach(tracepoint)).map(drop).map_err(explain(name))
}

/// The hooks of `--off-cpu` and `--syscalls`.
fn attach_typed_hooks(object: &mut Ebpf, config: &Config, hooks: &Hooks, points: &AttachPoints) -> Result<()> {
    let btf = points.stand_in()?;
    if config.record_waits != 0 && points.has_resume_tracepoint() {
        attach_tracepoint(object, &btf, "on_resume", "sched_exit_tp")?;
    } else if config.record_waits != 0 {
        let function = (hooks.kernel_function)("finish_task_switch")
            .context("--off-cpu needs the kernel function finish_task_switch, which /proc/kallsyms does not list")?;
        let probe: &mut KProbe = program(object, "on_resume_probe")?;
        probe.load().and_then(|()| probe.attach(function, 0)).map_err(explain("on_resume_probe"))?;
    }
    if config.ledger != 0 {
        attach_tracepoint(object, &btf, "on_new_task_with_ledger", "sched_wakeup_new")?;
        attach_tracepoint(object, &btf, "on_waking", "sched_waking")?;
        attach_tracepoint(object, &btf, "on_switch", "sched_switch")?;
        program::<Iter>(object, "visit_task")?.load("task", &btf).map_err(explain("visit_task"))?;
    }
    if hooks.syscalls {
        attach_tracepoint(object, &btf, "on_syscall_exit", "sys_exit")?;
        attach_tracepoint(object, &btf, "on_syscall_enter", "sys_enter")?;
    }
    Ok(())
}

impl Programs {
    /// How many CPU numbers there can be.
    pub fn possible_cpus() -> Result<u32> {
        Ok(aya::util::nr_cpus().map_err(|(path, error)| anyhow!("cannot read {path}: {error}"))? as u32)
    }

    /// They start with the clock paused at 0.
    pub fn load(config: &Config, hooks: Hooks) -> Result<Self> {
        let Kernel { offsets, scheduler, attach_points } = Kernel::read()?;
        let has_timeline = config.timeline_gaps != 0;
        anyhow::ensure!(
            !has_timeline || scheduler.count_in_task != 0 || scheduler.count_from_queue != 0,
            "--timeline cannot tell interrupts from tasks on a kernel without CONFIG_FAIR_GROUP_SCHED, or whose BTF \
             lacks the per-CPU variables; record with --off-cpu"
        );
        let is_verbose = log::log_enabled!(log::Level::Debug);
        let scratch_slots = if config.ledger == 0 { config.cpus } else { slot::ITERATOR * config.cpus + 1 };
        let mut object = loader()
            .verifier_log_level(if is_verbose { VerifierLogLevel::DEBUG } else { VerifierLogLevel::DISABLE })
            .override_global("CONFIG", &Plain(*config), true)
            .override_global("OFFSETS", &Plain(offsets), true)
            .override_global("SCHEDULER", &Plain(scheduler), true)
            .override_global(aya_log::LEVEL, &(if is_verbose { u8::MAX } else { 0 }), false)
            .map_max_entries("AYA_LOGS", if is_verbose { 1 << 17 } else { 1 })
            .map_max_entries("COUNTERS", config.cpus)
            .map_max_entries("RINGS", 2 * config.cpus)
            .map_max_entries("GAPS", (config.cpus * config.timeline_gaps).max(1))
            .map_max_entries("GAP_ENDS", config.cpus)
            .map_max_entries("SCRATCH", scratch_slots)
            .map_max_entries("PIDS", bitmap_words(config.by_pid))
            .map_max_entries("TIDS", bitmap_words(config.by_tid))
            .map_max_entries("LEDGER_SLOTS", super::ledgers::slots(config))
            .map_max_entries("LEDGER", if config.ledger == 0 { 1 } else { MAX_THREADS })
            .map_max_entries("ENDS_OVERFLOW", if config.ledger == 0 { 1 } else { MAX_THREADS })
            .map_max_entries("WAITS_OVERFLOW", if config.record_waits == 0 { 1 } else { overflow::MAX_RECORDS })
            .map_max_entries("SYSCALLS", if hooks.syscalls { MAX_SYSCALL_ENTRIES } else { 1 })
            .map_max_entries("INTERPRETERS", if config.runtimes == 0 { 1 } else { MAX_PROCESSES })
            .map_max_entries("KNOWN_CODE", if config.runtimes == 0 { 1 } else { KNOWN_CODE_SETS })
            .map_max_entries("HINTS", if config.runtimes == 0 { 1 } else { HINTS })
            .map_max_entries("SITES", if config.runtimes == 0 { 1 } else { SITE_SETS })
            .load(&spent_ebpf::PROFILE_OBJECT.0)
            .context("cannot make the eBPF maps; run `spent doctor`")?;

        let tables = KernelTables::new(&mut object)?;
        let sampler: &mut PerfEvent = program(&mut object, "on_sample")?;
        std::thread::scope(|scope| {
            let first_part = scope.spawn(|| tables.start_next_part());
            sampler.load().map_err(explain("on_sample"))?;
            first_part.join().expect("it does not panic").context("cannot make the eBPF maps; run `spent doctor`")
        })?;
        let sampler = sampler.fd()?.try_clone()?;

        attach_raw(&mut object, "on_exec", "sched_process_exec")?;
        if config.ledger == 0 && config.by_pid | config.by_tid != 0 {
            attach_raw(&mut object, "on_new_task", "sched_wakeup_new")?;
        }
        if config.interrupts != 0 && config.clock_period != 0 {
            attach_raw(&mut object, "on_irq_exit", "irq_handler_exit")?;
            attach_raw(&mut object, "on_irq_entry", "irq_handler_entry")?;
            attach_raw(&mut object, "on_softirq_exit", "softirq_exit")?;
            attach_raw(&mut object, "on_softirq_entry", "softirq_entry")?;
        }
        if has_timeline {
            attach_raw(&mut object, "on_timer_exit", "hrtimer_expire_exit")?;
            attach_raw(&mut object, "on_timer_entry", "hrtimer_expire_entry")?;
            attach_raw(&mut object, "on_softirq", "softirq_entry")?;
            attach_raw(&mut object, "on_local_packet", "netif_rx")?;
        }
        if config.ledger != 0 || hooks.syscalls {
            attach_typed_hooks(&mut object, config, &hooks, &attach_points)?;
        }

        let Some(Map::ArrayOfMaps(rings)) = object.take_map("RINGS") else {
            anyhow::bail!("the eBPF object has no map RINGS");
        };
        let parser = RecordParser::default();
        let log = is_verbose.then(|| ProgramLog::new(&mut object)).transpose()?;
        let ledgers = Ledgers::new(&mut object, config)?;
        let (syscalls, control) = (take_map(&mut object, "SYSCALLS")?, Control::new(&object, config)?);
        let gaps = has_timeline.then(|| GapRings::new(&object, config)).transpose()?;
        let object = Arc::new(Mutex::new(object));
        Ok(Self {
            walkers: Arc::new(Walkers::new(&object, attach_points, config, &control)?),
            sampler,
            rings: RingDirectory { map: rings, parser: parser.clone() },
            parser,
            log,
            ledgers,
            syscalls,
            control,
            tables,
            gaps,
            object,
        })
    }

    pub(super) fn object(&self) -> MutexGuard<'_, Ebpf> {
        lock(&self.object)
    }

    pub fn kernel_names(&mut self) -> Result<KernelNames> {
        let mut object = self.object();
        let answer = share_array(&object, "KERNEL_NAME", KERNEL_NAME_BYTES)?;
        let program: &mut RawTracePoint = program(&mut object, "name_address")?;
        program.load().map_err(explain("name_address"))?;
        Ok(KernelNames { program: program.fd()?.try_clone()?, answer })
    }

    /// Only one can have it.
    pub fn take_overflow(&mut self) -> Result<Overflow> {
        Overflow::new(&mut self.object(), &self.control, self.parser.clone())
    }

    pub fn skipped(&self) -> Skipped {
        let object = self.object();
        let misses = |name| {
            let loaded = object.program(name).and_then(|program| program.fd().ok());
            loaded.and_then(|program| raw::recursion_misses(program.as_fd()).ok()).unwrap_or(0)
        };
        Skipped {
            execs: misses("on_exec"),
            syscall_entries: misses("on_syscall_enter"),
            syscall_exits: misses("on_syscall_exit"),
        }
    }

    pub fn sampler(&self) -> BorrowedFd<'_> {
        self.sampler.as_fd()
    }

    pub fn rings(&self) -> &RingDirectory {
        &self.rings
    }

    /// How many records and sections have been dropped so far as unknown or malformed, from every source.
    pub fn not_understood(&self) -> u64 {
        self.parser.not_understood()
    }

    pub fn flush_log(&mut self) {
        if let Some(log) = &mut self.log {
            log.flush(&self.control.counters());
        }
    }

    /// A record for each thread in the ledger, after adding those that match and are not in it yet.
    pub fn visit_threads(&mut self) -> Result<Vec<Record>> {
        let mut object = self.object();
        let iterator: &mut Iter = program(&mut object, "visit_task")?;
        let link = iterator.attach()?;
        let mut file = iterator.take_link(link)?.into_file()?;
        let mut bytes = Vec::new();
        // The kernel gives up a read after a million tasks with no output.
        while let Err(error) = file.read_to_end(&mut bytes) {
            anyhow::ensure!(error.kind() == std::io::ErrorKind::WouldBlock, "cannot list the threads: {error}");
        }
        Ok(self.parser.parse_all(&bytes))
    }

    pub fn ledgers(&self) -> Ledgers {
        self.ledgers.clone()
    }

    pub fn syscall_keys(&self) -> Vec<SyscallKey> {
        self.syscalls.keys().flatten().map(|key| key.0).collect()
    }

    pub fn syscall_counts(&self, key: SyscallKey) -> Option<SyscallCounts> {
        self.syscalls.get(&Plain(key), 0).ok().map(|counts| counts.0)
    }

    pub fn remove_syscall_counts(&mut self, key: SyscallKey) -> Result<()> {
        Ok(self.syscalls.remove(&Plain(key))?)
    }
}
