//! Decompresses a section as it is read, so that its compressed bytes are never all in memory.

use std::io::{self, BufReader, Read, Write};

use object::{CompressedFileRange, CompressionFormat};

const READ_BYTES: u64 = 128 << 10;

/// `file` is at the start of `range`.
fn decoder<'a>(file: impl Read + 'a, range: CompressedFileRange) -> Option<impl Read + 'a> {
    let buffer_bytes = READ_BYTES.min(range.compressed_size) as usize;
    let stored = BufReader::with_capacity(buffer_bytes, file.take(range.compressed_size));
    let decoder: Box<dyn Read + 'a> = match range.format {
        CompressionFormat::Zlib => Box::new(flate2::bufread::ZlibDecoder::new(stored)),
        CompressionFormat::Zstandard => Box::new(zstd::Decoder::with_buffer(stored).ok()?),
        _ => return None,
    };
    // Asking for one more byte makes the decoder reach its checksum.
    Some(decoder.take(range.uncompressed_size.checked_add(1)?))
}

/// `None` unless the data is intact, and as long as its header says.
pub fn decompress(file: impl Read, range: CompressedFileRange) -> Option<Vec<u8>> {
    let mut data = Vec::new();
    data.try_reserve_exact(range.uncompressed_size.checked_add(1)?.try_into().ok()?).ok()?;
    decoder(file, range)?.read_to_end(&mut data).ok()?;
    (data.len() as u64 == range.uncompressed_size).then_some(data)
}

/// The same, with none of it in memory.
pub fn decompress_into(file: impl Read, range: CompressedFileRange, out: &mut impl Write) -> Option<()> {
    (io::copy(&mut decoder(file, range)?, out).ok()? == range.uncompressed_size).then_some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_intact_data_of_the_stated_length_is_returned() {
        let plain = Vec::from_iter((0..100_000u32).flat_map(|number| number.wrapping_mul(0x9e37_79b9).to_le_bytes()));
        let mut zlib = Vec::new();
        flate2::bufread::ZlibEncoder::new(&*plain, flate2::Compression::fast()).read_to_end(&mut zlib).unwrap();
        // Linkers that compress in parallel write several frames.
        let zstd = Vec::from_iter(plain.chunks(150_000).flat_map(|part| zstd::bulk::compress(part, 1).unwrap()));
        let read = |format, stored: &[u8], stated: usize| {
            let (compressed_size, uncompressed_size) = (stored.len() as u64, stated as u64);
            let followed_by_more = stored.chain(&b"the next section"[..]);
            decompress(followed_by_more, CompressedFileRange { format, offset: 0, compressed_size, uncompressed_size })
        };
        for (format, stored) in [(CompressionFormat::Zlib, &zlib), (CompressionFormat::Zstandard, &zstd)] {
            assert!(read(format, stored, plain.len()).is_some_and(|data| data == plain));
            assert!(read(format, stored, plain.len() - 1).is_none());
            assert!(read(format, stored, plain.len() + 1).is_none());
            assert!(read(format, &stored[..stored.len() / 2], plain.len()).is_none());
        }
        *zlib.last_mut().unwrap() ^= 1;
        assert!(read(CompressionFormat::Zlib, &zlib, plain.len()).is_none());
    }
}
