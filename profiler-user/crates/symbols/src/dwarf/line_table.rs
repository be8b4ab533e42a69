//! Drops from a line table the sequences that hold none of the addresses.
//!
//! blazesym decodes and stores every row that it is given, and most are of code that never ran. It also believes
//! the rows of discarded code, which linkers move to address 0, from where they reach over live code.

use std::ops::Range;

use gimli::{LineProgramHeader, LittleEndian, Reader};

use super::section::Bytes;

/// The rows of one contiguous run of code.
#[derive(Debug, PartialEq)]
struct Sequence {
    address: u64,
    /// Its instructions, as offsets in the program.
    bytes: Range<usize>,
}

/// Finds where each sequence starts and ends, without running the program. gimli does not tell those offsets.
/// `operand_counts` has an entry for each standard opcode, from 1.
fn sequences(program: &[u8], operand_counts: &[u8]) -> Option<Vec<Sequence>> {
    let (mut found, mut start, mut address) = (Vec::new(), 0, None);
    let mut at = 0;
    while let Some(&opcode) = program.get(at) {
        at += 1;
        if opcode == 0 {
            let mut rest = Bytes::new(&program[at..], LittleEndian);
            let length = rest.read_uleb128().ok()?.try_into().ok()?;
            let mut instruction = rest.split(length).ok()?;
            at = program.len() - rest.len();
            match gimli::DwLne(instruction.read_u8().ok()?) {
                gimli::DW_LNE_set_address if address.is_none() => {
                    address = Some(instruction.read_address(instruction.len().try_into().ok()?).ok()?);
                }
                gimli::DW_LNE_end_sequence => {
                    found.push(Sequence { address: address.take().unwrap_or(0), bytes: start..at });
                    start = at;
                }
                // Later sequences would depend on this one. No compiler writes it, and DWARF 5 has dropped it.
                gimli::DW_LNE_define_file => return None,
                _ => {}
            }
        } else if let Some(&count) = operand_counts.get(usize::from(opcode) - 1) {
            // It alone has an operand that is not LEB128.
            if opcode == gimli::DW_LNS_fixed_advance_pc.0 {
                at += 2;
                continue;
            }
            for _ in 0..count {
                at += 1 + program.get(at..)?.iter().position(|byte| byte & 0x80 == 0)?;
            }
        }
    }
    Some(found)
}

/// The sequences of live code do not nest, so only the last that starts at or below an address can hold it.
/// Several may start there, when some are empty or the linker folded their functions.
fn that_may_hold(mut sequences: Vec<Sequence>, sorted_addresses: &[u64], code_start: u64) -> Vec<Sequence> {
    let mut starts = Vec::from_iter(sequences.iter().map(|sequence| sequence.address));
    starts.sort_unstable();
    sequences.retain(|sequence| {
        let first = sorted_addresses.get(sorted_addresses.partition_point(|&address| address < sequence.address));
        let next_start = starts.get(starts.partition_point(|&start| start <= sequence.address));
        sequence.address >= code_start && first.is_some_and(|first| next_start.is_none_or(|next| first < next))
    });
    sequences
}

/// The table at the start of `bytes`, shortened for these addresses. `None` if it is damaged.
pub fn shortened(
    bytes: &[u8],
    header: &LineProgramHeader<Bytes>,
    sorted_addresses: &[u64],
    code_start: u64,
) -> Option<Vec<u8>> {
    let program = header.raw_program_buf().slice();
    let (prefix, word) = (usize::from(header.format().initial_length_size()), usize::from(header.format().word_size()));
    let mut table = bytes.get(..prefix + header.unit_length() - program.len())?.to_vec();
    if !sorted_addresses.is_empty() {
        let all = sequences(program, header.standard_opcode_lengths().slice())?;
        for sequence in that_may_hold(all, sorted_addresses, code_start) {
            table.extend_from_slice(&program[sequence.bytes]);
        }
    }
    let length = (table.len() - prefix) as u64;
    table[prefix - word..prefix].copy_from_slice(&length.to_le_bytes()[..word]);
    Some(table)
}

#[cfg(test)]
mod tests {
    use super::*;

    const OPERAND_COUNTS: [u8; 12] = [0, 1, 1, 1, 1, 0, 0, 0, 1, 0, 0, 1];
    const END: [u8; 3] = [0, 1, 1];

    fn set_address(address: u64) -> Vec<u8> {
        [&[0, 9, 2][..], &address.to_le_bytes()].concat()
    }

    #[test]
    fn operands_that_look_like_the_end_of_a_sequence_do_not_end_it() {
        let (advance_pc, copy, fixed_advance_pc) = (2, 1, 9);
        let body = [advance_pc, 0x80, 0, copy, copy, fixed_advance_pc, 0xff, 0, copy, copy];
        let first = [&set_address(0x01_0100)[..], &body, &set_address(0x02_0000), &END].concat();
        let program = [&first[..], &set_address(0x30), &END].concat();
        let expected = [
            Sequence { address: 0x01_0100, bytes: 0..first.len() },
            Sequence { address: 0x30, bytes: first.len()..program.len() },
        ];
        assert_eq!(sequences(&program, &OPERAND_COUNTS).unwrap(), expected);
        assert_eq!(sequences(&program[..5], &OPERAND_COUNTS), None);
    }

    #[test]
    fn only_live_sequences_that_start_nearest_below_an_address_stay() {
        let starts = [0x3000, 0, 0x2000, 0x4000, 0x3000, 0x5000, u64::MAX];
        let all = Vec::from_iter(starts.map(|address| Sequence { address, bytes: 0..0 }));
        let kept = that_may_hold(all, &[0x1800, 0x3000, 0x5008], 0x1000);
        assert_eq!(Vec::from_iter(kept.iter().map(|sequence| sequence.address)), [0x3000, 0x3000, 0x5000]);
    }
}
