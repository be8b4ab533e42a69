//! Source lines and inline chains from DWARF.

use blazesym::helper::ElfResolver;
use blazesym::symbolize::{CodeInfo, FindSymOpts, Symbolize};

use crate::binary::Binary;
use crate::sys::files::path_of;

/// A function as DWARF names it, and a line in it. What is unknown is empty or 0.
#[derive(Default)]
pub struct RawPlace {
    pub function: String,
    pub file: String,
    pub line: u32,
}

pub struct Dwarf(ElfResolver);

impl Dwarf {
    pub fn open(file: &Binary) -> Option<Self> {
        ElfResolver::open_with_debug_dirs(path_of(&file.file), [""; 0]).ok().map(Self)
    }

    pub fn places(&self, address: u64) -> Vec<RawPlace> {
        let Ok(Ok(found)) = self.0.find_sym(address, &FindSymOpts::CodeInfoAndInlined) else { return Vec::new() };
        let place = |function: &str, at: Option<&CodeInfo>| RawPlace {
            function: function.to_owned(),
            file: at.map(|at| at.to_path().to_string_lossy().into_owned()).unwrap_or_default(),
            line: at.and_then(|at| at.line).unwrap_or(0),
        };
        if found.code_info.is_none() {
            return Vec::new();
        }
        let inlined = found.inlined.iter().map(|inlined| place(&inlined.name, inlined.code_info.as_ref()));
        [place(found.name, found.code_info.as_deref())].into_iter().chain(inlined).collect()
    }
}
