//! Sets up the core and the workers, and finds the processes that are there before the capture.

use std::sync::Arc;

use anyhow::Result;
use spent_ebpf::records::MAX_KERNEL_FRAMES;
use spent_ebpf::tables::{PageKey, Row};
use spent_recording::{Pid, Runtime};
use spent_symbols::KernelSymbols;
use spent_sys::files::Root;
use spent_sys::{family, machine, procfs};

use super::Output;
use super::driver::Driver;
use crate::bpf::{Control, KernelPages, Ledgers, Programs, Walkers};
use crate::core::{self, Core};
use crate::workers::{self, KernelMaps, Workers};
use crate::{Settings, Target, runtimes};

struct Maps {
    pages: Arc<KernelPages>,
    ledgers: Ledgers,
    walkers: Arc<Walkers>,
}

impl KernelMaps for Maps {
    fn has_page(&self, key: PageKey) -> bool {
        self.pages.has(key)
    }

    fn add_page(&self, key: PageKey, rows: &[Row]) {
        self.pages.add(key, rows);
    }

    fn arrivals(&self, ledger_key: u64) -> Option<u64> {
        self.ledgers.get(ledger_key).map(|ledger| ledger.arrivals)
    }

    fn load_walker(&self, runtime: Runtime) -> Result<()> {
        self.walkers.load(runtime)
    }
}

pub fn driver(settings: &Settings, programs: &mut Programs, output: Output) -> Result<Driver> {
    let mut names = programs.kernel_names()?;
    let kernel_symbols = KernelSymbols::new(Box::new(move |address| names.symbolize(address.0).unwrap_or_default()));
    let own_root = Root::own()?;
    let kernels_limit = machine::kernel_setting("perf_event_max_stack").map_or(usize::MAX, |most| most as usize);
    let core = Core::new(core::Options {
        target: settings.target.clone(),
        own_root: own_root.clone(),
        drops_kernel_frames: settings.no_kernel,
        hides_kernel_names: kernel_symbols.is_restricted(),
        max_kernel_frames: MAX_KERNEL_FRAMES.min(kernels_limit),
        look_period: settings.look_period(),
    });
    let options = workers::Options {
        own_root,
        argv: settings.argv,
        max_frames: settings.max_stack as usize,
        runtimes: !settings.no_runtimes,
        search: settings.naming.clone(),
    };
    let maps =
        Maps { pages: programs.tables.pages.clone(), ledgers: programs.ledgers(), walkers: programs.walkers.clone() };
    Ok(Driver::new(core, Workers::new(options, Arc::new(maps)), kernel_symbols, output)?)
}

pub fn load_expected_walkers(settings: &Settings, programs: &Programs) {
    let command = settings.command.as_ref().filter(|_| settings.target.follows_command && !settings.no_runtimes);
    // A failure is reported if that runtime is really seen.
    command.iter().flat_map(|it| runtimes::expected(&it.words)).for_each(|runtime| _ = programs.walkers.load(runtime));
}

/// Has the programs follow the target. Returns the processes that it may be made of.
pub fn follow(target: &Target, control: &Control) -> Vec<Pid> {
    let followed = follow_processes(target, control);
    target.tids.iter().for_each(|&tid| control.follow_thread(tid));
    let owners = target.tids.iter().filter_map(|&tid| Some(procfs::status(tid)?.pid));
    if target.is_by_id() { owners.chain(followed).collect() } else { procfs::pids() }
}

/// The target's processes, and the descendants that they already have.
fn follow_processes(target: &Target, control: &Control) -> Vec<Pid> {
    let (mut followed, mut new) = (Vec::new(), target.pids.clone());
    // The programs follow what a followed process starts. So this ends once it has caught up with the forks.
    while !new.is_empty() {
        new.iter().for_each(|&pid| control.follow_process(pid));
        followed.append(&mut new);
        if !target.no_children {
            new = family::descendants(&followed);
            followed.extend(new.extract_if(.., |pid| control.follows_process(*pid)));
        }
    }
    followed
}
