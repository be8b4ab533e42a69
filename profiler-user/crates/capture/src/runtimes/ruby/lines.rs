//! An instruction sequence's lines. It has an entry for each instruction that starts something new, and an index
//! that tells how many entries start at or before each position.

use spent_ebpf::runtimes::ruby::{
    INDEX_BLOCK_BYTES, INDEX_BLOCK_POSITIONS, INDEX_TABLE_BYTES, INDEX_TABLE_POSITIONS, LINE_ENTRY_BYTES,
};

/// A block has two words of counts, and then a bit for each position at which an entry starts.
const BLOCK_BITS_AT: usize = 16;

/// The positions at which entries start, in order.
fn starts(index: &[u8]) -> impl Iterator<Item = u32> {
    let (table, blocks) = index.split_at(index.len().min(INDEX_TABLE_BYTES as usize));
    // Nine counts of seven bits in each word.
    let words = table.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word));
    let counts = words.flat_map(|word| (0..9).map(move |field| word >> (7 * field) & 0x7f));
    let mut last = 0;
    let in_table = (0..).zip(counts).filter(move |&(_, count)| count > std::mem::replace(&mut last, count));

    let bytes = blocks.chunks_exact(INDEX_BLOCK_BYTES as usize).flat_map(|block| &block[BLOCK_BITS_AT..]);
    const { assert!((INDEX_BLOCK_BYTES - BLOCK_BITS_AT as u64) * 8 == INDEX_BLOCK_POSITIONS) };
    let bits = bytes.flat_map(|byte| (0..8).map(move |bit| u64::from(byte >> bit & 1)));
    let in_blocks = (INDEX_TABLE_POSITIONS as u32..).zip(bits).filter(|&(_, bit)| bit != 0);
    in_table.chain(in_blocks).map(|(position, _)| position)
}

/// Each position from which the line changes.
pub fn decode(entries: &[u8], index: &[u8]) -> Vec<(u32, u32)> {
    let entries = entries.as_chunks::<{ LINE_ENTRY_BYTES as usize }>().0.iter();
    let lines = entries.map(|&[a, b, c, d, ..]| i32::from_le_bytes([a, b, c, d]).max(0) as u32);
    // A single entry needs no index. If the entries were cut short, the rest has no line.
    let starts = starts(index).chain(index.is_empty().then_some(0));
    let mut rows = Vec::from_iter(starts.zip(lines.chain([0])));
    rows.dedup_by_key(|row| row.1);
    rows
}
