//! The MD5 of each source file, which clang and rustc put in DWARF 5 line tables.

use std::collections::HashMap;
use std::path::PathBuf;

use gimli::{AttributeValue, DebugLine, DebugLineOffset, DebugLineStr, EndianSlice, LittleEndian};

use crate::binary::Binary;

pub fn checksums(debug_file: &Binary) -> HashMap<PathBuf, [u8; 16]> {
    let [tables, strings] =
        [".debug_line", ".debug_line_str"].map(|name| debug_file.section(name).map_or(Vec::new(), |found| found.data));
    let strings = DebugLineStr::new(&strings, LittleEndian);
    let path = |value: AttributeValue<EndianSlice<LittleEndian>>| {
        let text = match value {
            AttributeValue::String(text) => text.to_string_lossy(),
            AttributeValue::DebugLineStrRef(offset) => strings.get_str(offset).ok()?.to_string_lossy(),
            _ => return None,
        };
        Some(PathBuf::from(&*text))
    };

    let mut found = HashMap::new();
    let mut offset = 0;
    while let Ok(program) = DebugLine::new(&tables, LittleEndian).program(DebugLineOffset(offset), 8, None, None) {
        let header = program.header();
        offset += header.unit_length() + usize::from(header.format().initial_length_size());
        for file in header.file_names().iter().filter(|file| header.file_has_md5() && *file.md5() != [0; 16]) {
            // Directory 0 is the compiler's own, which the others may be relative to.
            let base = header.directory(0).filter(|_| file.directory_index() != 0);
            let parts = [base, file.directory(header), Some(file.path_name())];
            found.insert(parts.into_iter().flatten().filter_map(path).collect(), *file.md5());
        }
    }
    found
}
