//! Where exceptions and panics enter a function, from its table of call sites in `.gcc_except_table`.

use gimli::{EhFrame, EhFrameOffset, EndianSlice, LittleEndian, Pointer, Reader, UnwindSection};
use spent_symbols::binary::Binary;

const MAX_TABLE_BYTES: u64 = 1 << 20;

/// The landing pads of the code that starts at this address.
pub fn of(binary: &Binary, start: u64) -> Vec<u64> {
    read(binary, start).unwrap_or_default()
}

fn read(binary: &Binary, start: u64) -> Option<Vec<u64>> {
    let cfi = binary.cfi();
    let entry = cfi.entry_at(start).filter(|entry| !entry.in_debug_frame)?;
    let offset = EhFrameOffset(entry.offset as usize);
    let fde = cfi.eh_frame().fde_from_offset(cfi.bases(), offset, EhFrame::cie_from_offset).ok()?;
    let Pointer::Direct(address @ 1..) = fde.lsda()? else { return None };

    // Compilers leave the base of the pads out, which makes it the start of the code.
    let header = binary.read_at_address(address, 32)?;
    let mut rest = EndianSlice::new(&header, LittleEndian);
    rest.read_u8().ok().filter(|&base_encoding| base_encoding == gimli::DW_EH_PE_omit.0)?;
    if rest.read_u8().ok()? != gimli::DW_EH_PE_omit.0 {
        rest.skip_leb128().ok()?;
    }
    let (encoding, length) = (gimli::DwEhPe(rest.read_u8().ok()?), rest.read_uleb128().ok()?);
    let table = binary.read_at_address(address + (header.len() - rest.len()) as u64, length.min(MAX_TABLE_BYTES))?;

    let mut rest = EndianSlice::new(&table, LittleEndian);
    let mut pads = Vec::new();
    while !rest.is_empty() {
        let mut field = || match encoding {
            gimli::DW_EH_PE_uleb128 => rest.read_uleb128().ok(),
            gimli::DW_EH_PE_udata4 | gimli::DW_EH_PE_sdata4 => rest.read_u32().ok().map(u64::from),
            _ => None,
        };
        let [_call, _length, pad] = [field()?, field()?, field()?];
        rest.skip_leb128().ok()?;
        pads.extend((pad != 0).then(|| entry.start.wrapping_add(pad)));
    }
    Some(pads)
}
