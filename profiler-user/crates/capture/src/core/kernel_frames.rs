//! What the kernel's addresses are called, as far as the core has been told.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, LazyLock};

use rustc_hash::{FxHashMap, FxHashSet};
use spent_recording::{Address, Module, ModuleKind, WakerKind};

use super::causes;
use crate::stack::{KernelFrame, bare_module};

static BPF: LazyLock<Arc<Module>> = LazyLock::new(|| Arc::new(bare_module(ModuleKind::Kernel, "[bpf]")));
static GUEST: LazyLock<Arc<KernelFrame>> = LazyLock::new(|| {
    let module = Arc::new(bare_module(ModuleKind::Kernel, "[kernel]"));
    Arc::new(KernelFrame { module, function: "[KVM guest]".into(), offset: 0, is_built_in: true })
});

#[derive(Clone, Default)]
pub struct KernelStack {
    /// Leaf first.
    pub frames: Vec<Arc<KernelFrame>>,
    /// It had as many frames as the kernel takes, so it may lack the outermost.
    pub is_too_deep: bool,
}

pub struct KernelFrames {
    known: FxHashMap<Address, Arc<KernelFrame>>,
    /// The end and the name of each BPF program that was loaded during the capture, by its start.
    /// The kernel could not name one that is gone by the time its samples are read.
    announced: BTreeMap<Address, (Address, String)>,
    max_frames: usize,
}

impl KernelStack {
    /// Without a frame of its own, a guest's time would be charged to the `ioctl` that runs it.
    pub fn of_guest() -> Self {
        Self { frames: vec![GUEST.clone()], is_too_deep: false }
    }

    pub fn functions(&self) -> Vec<&str> {
        self.frames.iter().map(|frame| &*frame.function).collect()
    }

    /// Leaves out the profiler's own hook, and the tracing that called it.
    pub fn drop_hook_frames(&mut self) {
        self.frames.drain(..causes::hook_frames(&self.functions()));
    }

    /// Also leaves out what an interrupt interrupted. Returns what did the waking.
    pub fn keep_wakers_frames(&mut self) -> WakerKind {
        self.drop_hook_frames();
        let (kind, own_frames) = causes::waker_kind(&self.functions());
        self.is_too_deep &= own_frames == self.frames.len();
        self.frames.truncate(own_frames);
        kind
    }
}

impl KernelFrames {
    pub fn new(max_frames: usize) -> Self {
        Self { known: FxHashMap::default(), announced: BTreeMap::new(), max_frames }
    }

    /// `None` if the kernel has to be asked about one of the addresses.
    pub fn stack(&self, addresses: &[Address]) -> Option<KernelStack> {
        let mut frames = Vec::with_capacity(addresses.len());
        for &address in addresses {
            let known = self.known.get(&address);
            let built_in = known.filter(|frame| frame.is_built_in).cloned();
            frames.push(built_in.or_else(|| self.announced_frame(address)).or_else(|| known.cloned())?);
        }
        Some(KernelStack { is_too_deep: !frames.is_empty() && frames.len() >= self.max_frames, frames })
    }

    fn announced_frame(&self, address: Address) -> Option<Arc<KernelFrame>> {
        let (&start, (_, name)) =
            self.announced.range(..=address).next_back().filter(|(_, (end, _))| address < *end)?;
        let function = name.as_str().into();
        Some(Arc::new(KernelFrame { module: BPF.clone(), function, offset: address - start, is_built_in: false }))
    }

    pub fn unknown_among(&self, addresses: impl Iterator<Item = Address>) -> Vec<Address> {
        let unknown: FxHashSet<Address> = addresses.filter(|address| !self.known.contains_key(address)).collect();
        unknown.into_iter().collect()
    }

    pub fn learn(&mut self, names: Vec<(Address, KernelFrame)>) {
        self.known.extend(names.into_iter().map(|(address, frame)| (address, Arc::new(frame))));
    }

    pub fn announce(&mut self, addresses: Range<Address>, name: String, is_unloaded: bool) {
        if is_unloaded {
            self.announced.remove(&addresses.start);
            self.known.retain(|address, _| !addresses.contains(address));
        } else {
            self.announced.insert(addresses.start, (addresses.end, name));
        }
    }

    /// A module is unloaded with no record, and another may take its place.
    pub fn forget_loadable(&mut self) {
        self.known.retain(|_, frame| frame.is_built_in);
    }
}
