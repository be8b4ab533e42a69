//! Loads a runtime's programs when that runtime is first seen, so that a native program pays nothing for them.

use std::sync::{Arc, Mutex, Weak};

use anyhow::{Context, Result};
use aya::Ebpf;
use aya::maps::{MapData, ProgramArray};
use aya::programs::{BtfTracePoint, KProbe, PerfEvent};
use spent_ebpf::config::Config;
use spent_recording::Runtime;

use super::btf::AttachPoints;
use super::programs::{explain, program};
use super::{Control, take_map};
use crate::lock;

/// Any thread can use it.
pub struct Walkers {
    /// The programs are detached when their owner drops them, whatever a worker is doing.
    object: Weak<Mutex<Ebpf>>,
    attach_points: AttachPoints,
    has_waits: bool,
    announce: Box<dyn Fn() + Send + Sync>,
    arrays: Mutex<Arrays>,
}

struct Arrays {
    sample: ProgramArray<MapData>,
    resume: ProgramArray<MapData>,
    waking: ProgramArray<MapData>,
    loaded: Vec<Runtime>,
}

impl Walkers {
    pub(super) fn new(
        shared: &Arc<Mutex<Ebpf>>,
        attach_points: AttachPoints,
        config: &Config,
        control: &Control,
    ) -> Result<Self> {
        let object = &mut lock(shared);
        let arrays = Arrays {
            sample: take_map(object, "SAMPLE_WALKERS")?,
            resume: take_map(object, "RESUME_WALKERS")?,
            waking: take_map(object, "WAKING_WALKERS")?,
            loaded: Vec::new(),
        };
        Ok(Self {
            object: Arc::downgrade(shared),
            attach_points,
            has_waits: config.record_waits != 0,
            announce: Box::new(control.announce_walkers()),
            arrays: Mutex::new(arrays),
        })
    }

    /// It waits for the verifier, unless the runtime's programs are there already.
    pub fn load(&self, runtime: Runtime) -> Result<()> {
        let mut arrays = lock(&self.arrays);
        if arrays.loaded.contains(&runtime) {
            return Ok(());
        }
        let shared = self.object.upgrade().context("the recording has ended")?;
        let (object, index) = (&mut *lock(&shared), runtime as u32);
        let name = |hook| format!("{}_{hook}", runtime.word());

        let sampler: &mut PerfEvent = program(object, &name("on_sample"))?;
        sampler.load().map_err(explain(&name("on_sample")))?;
        arrays.sample.set(index, sampler.fd()?, 0)?;
        if self.has_waits {
            let btf = self.attach_points.stand_in()?;
            let mut load_typed = |hook, tracepoint, array: &mut ProgramArray<MapData>| -> Result<()> {
                let walker: &mut BtfTracePoint = program(object, &name(hook))?;
                walker.load(tracepoint, &btf).map_err(explain(&name(hook)))?;
                Ok(array.set(index, walker.fd()?, 0)?)
            };
            load_typed("on_waking", "sched_waking", &mut arrays.waking)?;
            if self.attach_points.has_resume_tracepoint() {
                load_typed("on_resume", "sched_exit_tp", &mut arrays.resume)?;
            } else {
                let probe: &mut KProbe = program(object, &name("on_resume_probe"))?;
                probe.load().map_err(explain(&name("on_resume_probe")))?;
                arrays.resume.set(index, probe.fd()?, 0)?;
            }
        }
        (self.announce)();
        arrays.loaded.push(runtime);
        Ok(())
    }
}
