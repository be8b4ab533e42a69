#![no_main]

use libfuzzer_sys::{fuzz_mutator, fuzz_target, fuzzer_mutate};

/// The layout of docs/format.md.
const FILE_PREFIX: usize = 12;
const CHUNK_PREFIX: usize = 32;

fuzz_target!(|bytes: &[u8]| {
    spent::fuzzing::recording(bytes);
});

// Checksums would turn away nearly every changed byte, so most changes are made inside a chunk.
fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
    let changed = (!seed.is_multiple_of(8)).then(|| change_one_chunk(&data[..size], seed as usize / 8)).flatten();
    match changed.filter(|changed| changed.len() <= max_size) {
        Some(changed) => {
            data[..changed.len()].copy_from_slice(&changed);
            changed.len()
        }
        None => fuzzer_mutate(data, size, max_size),
    }
});

fn change_one_chunk(file: &[u8], choice: usize) -> Option<Vec<u8>> {
    let chunk_at = |start: usize| {
        let stored_bytes = u32::from_le_bytes(*file.get(start + 8..)?.first_chunk()?) as usize;
        Some(start..start + CHUNK_PREFIX + stored_bytes).filter(|chunk| chunk.end <= file.len())
    };
    let chunks = Vec::from_iter(std::iter::successors(chunk_at(FILE_PREFIX), |chunk| chunk_at(chunk.end)));
    let chunk = chunks.get(choice.checked_rem(chunks.len())?)?.clone();
    let (prefix, stored) = file[chunk.clone()].split_at(CHUNK_PREFIX);

    let mut plain = zstd::bulk::decompress(stored, 1 << 16).ok()?;
    let (length, room) = (plain.len(), plain.len() + 64);
    plain.resize(room, 0);
    let length = fuzzer_mutate(&mut plain, length, room);
    let stored = zstd::bulk::compress(&plain[..length], 1).ok()?;

    let [stored_bytes, plain_bytes] = [stored.len(), length].map(|bytes| (bytes as u32).to_le_bytes());
    let checked = [&prefix[4..8], &stored_bytes, &plain_bytes, &prefix[16..], &stored].concat();
    Some([&file[..chunk.start], &crc32fast::hash(&checked).to_le_bytes(), &checked, &file[chunk.end..]].concat())
}
