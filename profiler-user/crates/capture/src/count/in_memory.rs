//! What a process has in memory at the places of a file's probes.

use spent_sys::procfs::MappedRange;
use spent_sys::task::read_memory;

use super::plan::Plan;
use crate::bpf::probes::Probe;
use crate::count::blocks::Site;

const BREAKPOINT: u8 = 0xcc;

/// The code of one file in one process, which is read through its thread `tid`.
pub struct InMemory<'a> {
    pub tid: u32,
    pub ranges: Vec<&'a MappedRange>,
}

impl InMemory<'_> {
    fn instruction(&self, (probe, site): &(Probe, Site)) -> Option<Vec<u8>> {
        let address_in = |range: &&MappedRange| {
            let address = range.addresses.start.checked_add(probe.offset.checked_sub(range.offset)?)?;
            range.addresses.contains(&address).then_some(address)
        };
        let mut bytes = vec![0; site.length.into()];
        read_memory(self.tid, self.ranges.iter().find_map(address_in)?, &mut bytes).then_some(bytes)
    }

    /// The kernel runs the file's instruction in a probe's place, whatever the process has there.
    pub fn is_patched(&self, plan: &Plan, probe: &(Probe, Site)) -> bool {
        let in_file = plan.binary.read_at_address(probe.1.address, probe.1.length.into());
        let differs = |(now, was): (Vec<u8>, Vec<u8>)| ![was[0], BREAKPOINT].contains(&now[0]) || now[1..] != was[1..];
        self.instruction(probe).zip(in_file).is_some_and(differs)
    }

    pub fn lacks(&self, probe: &(Probe, Site)) -> bool {
        self.instruction(probe).is_some_and(|bytes| bytes[0] != BREAKPOINT)
    }
}
