//! A binary's call frame information, indexed by the addresses that each entry covers.

use std::ops::Range;

use gimli::{BaseAddresses, CieOrFde, DebugFrame, EhFrame, EhFrameHdr, EndianSlice, LittleEndian, UnwindSection};

use super::{Binary, Section, catch_panic};

type Bytes<'a> = EndianSlice<'a, LittleEndian>;

/// It adds arm64's instruction for signed return addresses, whose code no other architecture of ours uses.
const VENDOR: gimli::Vendor = gimli::Vendor::AArch64;

#[derive(Default)]
pub struct Cfi {
    eh_frame: Vec<u8>,
    debug_frame: Vec<u8>,
    bases: BaseAddresses,
    /// Sorted, and not overlapping.
    entries: Vec<CfiEntry>,
}

/// One FDE, which is as a rule one function.
#[derive(Clone, Copy)]
pub struct CfiEntry {
    pub start: u64,
    length: u32,
    /// Where it is in its section.
    pub offset: u32,
    pub in_debug_frame: bool,
}

impl CfiEntry {
    pub fn end(&self) -> u64 {
        self.start.saturating_add(self.length.into())
    }
}

/// Finds `.eh_frame` in a file whose section headers were stripped.
fn eh_frame_by_header(binary: &Binary) -> Option<Section> {
    let header_address = binary.eh_frame_hdr_address()?;
    let header = binary.read_at_address(header_address, u64::MAX)?;
    let bases = BaseAddresses::default().set_eh_frame_hdr(header_address);
    let address = EhFrameHdr::new(&header, LittleEndian).parse(&bases, 8).ok()?.eh_frame_ptr().direct().ok()?;
    Some(Section { address, data: binary.read_at_address(address, u64::MAX)? })
}

fn index<'a>(section: &impl UnwindSection<Bytes<'a>>, bases: &BaseAddresses, in_debug_frame: bool) -> Vec<CfiEntry> {
    let mut found = Vec::new();
    let mut entries = section.entries(bases);
    let mut last_cie = None;
    while let Ok(Some(entry)) = entries.next() {
        let CieOrFde::Fde(partial) = entry else { continue };
        let parsed = partial.parse(|section, bases, offset| match &last_cie {
            Some((known, cie)) if *known == offset => Ok(Clone::clone(cie)),
            _ => section.cie_from_offset(bases, offset).inspect(|cie| last_cie = Some((offset, cie.clone()))),
        });
        // The linker leaves the entries of discarded functions at address 0.
        if let Ok(fde) = parsed
            && fde.initial_address() != 0
            && let Ok(length @ 1..) = u32::try_from(fde.len())
        {
            found.push(CfiEntry { start: fde.initial_address(), length, offset: fde.offset() as u32, in_debug_frame });
        }
    }
    found
}

impl Cfi {
    pub(super) fn of(binary: &Binary) -> Self {
        Self::with_debug_frame(binary, binary.section(".debug_frame"))
    }

    /// The binary's `.eh_frame`, with a `.debug_frame` that may be its debug file's.
    pub fn with_debug_frame(binary: &Binary, debug_frame: Option<Section>) -> Self {
        let eh_frame = binary.section(".eh_frame").or_else(|| eh_frame_by_header(binary));
        catch_panic(|| Self::new(eh_frame, debug_frame)).unwrap_or_default()
    }

    pub fn new(eh_frame: Option<Section>, debug_frame: Option<Section>) -> Self {
        let mut cfi = Self {
            bases: BaseAddresses::default().set_eh_frame(eh_frame.as_ref().map_or(0, |section| section.address)),
            eh_frame: eh_frame.map(|section| section.data).unwrap_or_default(),
            debug_frame: debug_frame.map(|section| section.data).unwrap_or_default(),
            entries: Vec::new(),
        };
        let mut entries = index(&cfi.eh_frame(), &cfi.bases, false);
        entries.extend(index(&cfi.debug_frame(), &cfi.bases, true));
        entries.sort_unstable_by_key(|entry| (entry.start, entry.in_debug_frame));
        entries.dedup_by(|next, kept| next.start < kept.end());
        entries.shrink_to_fit();
        cfi.entries = entries;
        cfi
    }

    pub fn eh_frame(&self) -> EhFrame<Bytes<'_>> {
        let mut section = EhFrame::new(&self.eh_frame, LittleEndian);
        section.set_vendor(VENDOR);
        section
    }

    pub fn debug_frame(&self) -> DebugFrame<Bytes<'_>> {
        let mut section = DebugFrame::new(&self.debug_frame, LittleEndian);
        section.set_vendor(VENDOR);
        section
    }

    pub fn bases(&self) -> &BaseAddresses {
        &self.bases
    }

    /// The entries that cover any of these link-time addresses.
    pub fn entries_in(&self, addresses: Range<u64>) -> &[CfiEntry] {
        let rest = &self.entries[self.entries.partition_point(|entry| entry.end() <= addresses.start)..];
        &rest[..rest.partition_point(|entry| entry.start < addresses.end)]
    }

    pub fn entry_at(&self, address: u64) -> Option<&CfiEntry> {
        self.entries_in(address..address.saturating_add(1)).first()
    }
}
