//! The relocations and stubs of arm64.

use object::elf;

use super::{PltStub, PltTarget, RelocationKind};

const BTI_C: u32 = 0xd503_245f;
const BR_X17: u32 = 0xd61f_0220;

pub fn relocation_kind(r_type: u32) -> RelocationKind {
    match r_type {
        elf::R_AARCH64_ABS64 => RelocationKind::Absolute(8),
        elf::R_AARCH64_ABS32 => RelocationKind::Absolute(4),
        elf::R_AARCH64_RELATIVE => RelocationKind::Relative,
        elf::R_AARCH64_IRELATIVE => RelocationKind::Ifunc,
        _ => RelocationKind::Other,
    }
}

fn instructions(code: &[u8], address: u64) -> impl Iterator<Item = (u64, u32)> {
    let addresses = (0u64..).map(move |index| address.wrapping_add(4 * index));
    addresses.zip(code.as_chunks().0.iter().map(|&bytes| u32::from_le_bytes(bytes)))
}

/// Every linker's stub has `adrp x16, page`, then `ldr x17, [x16, #offset]`, and ends in `br x17`.
pub fn plt_stubs(code: &[u8], address: u64) -> Vec<PltStub> {
    let mut stubs = Vec::new();
    let (mut start, mut slot, mut previous) = (0, None, 0);
    for (address, word) in instructions(code, address) {
        if word & 0x9f00_001f == 0x9000_0010 {
            let pages = i64::from((word << 8) as i32 >> 13 << 2) | i64::from(word >> 29 & 3);
            start = if previous == BTI_C { address.wrapping_sub(4) } else { address };
            slot = Some((address & !0xfff).wrapping_add_signed(pages << 12));
        } else if word & 0xffc0_03ff == 0xf940_0211 {
            slot = slot.map(|page| page.wrapping_add(u64::from(word >> 10 & 0xfff) * 8));
        } else if word == BR_X17 {
            let addresses = start..address.saturating_add(4);
            stubs.extend(slot.take().map(|slot| PltStub { addresses, target: PltTarget::Slot(slot) }));
        }
        previous = word;
    }
    stubs
}

pub fn first_jump_target(code: &[u8], address: u64) -> Option<u64> {
    let (address, word) = instructions(code, address).find(|(_, word)| word >> 26 == 0b00_0101)?;
    Some(address.wrapping_add_signed(i64::from((word << 6) as i32 >> 4)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stub_leads_to_its_slot_with_or_without_a_landing_pad() {
        // adrp x16, .+0x1f000; ldr x17, [x16, #24]; add x16, x16, #24; br x17
        let stub = [0xf000_00f0, 0xf940_0e11, 0x9100_6210, BR_X17];
        let code = Vec::from_iter([&stub[..], &[BTI_C], &stub].concat().into_iter().flat_map(u32::to_le_bytes));
        let expected = [0x1700..0x1710, 0x1710..0x1724];
        let expected = expected.map(|addresses| PltStub { addresses, target: PltTarget::Slot(0x2_0018) });
        assert_eq!(plt_stubs(&code, 0x1700), expected);
    }
}
