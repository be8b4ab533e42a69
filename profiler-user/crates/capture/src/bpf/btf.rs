//! Finds where the running kernel keeps the members of its structs.
//!
//! aya keeps these offsets private, and a general BTF library spends longer on its index than the
//! whole start-up may take. The format is in the kernel's Documentation/bpf/btf.rst.

use anyhow::{Context, Result};
use rustc_hash::FxHashMap;

const STRUCT: u32 = 4;
const UNION: u32 = 5;
const ENUM: u32 = 6;
/// Typedef, volatile, const, restrict and type tag: another name for the type that they point to.
const ALIASES: [u32; 5] = [8, 9, 10, 11, 18];
const TYPEDEF: u32 = 8;
const POINTER: u32 = 2;
const FUNCTION: u32 = 12;
const SECTION: u32 = 15;

const RESUME_TRACEPOINT: &str = "btf_trace_sched_exit_tp";
const TRACEPOINTS: [&str; 6] = [
    RESUME_TRACEPOINT,
    "btf_trace_sched_wakeup_new",
    "btf_trace_sched_waking",
    "btf_trace_sched_switch",
    "btf_trace_sys_enter",
    "btf_trace_sys_exit",
];
const TASK_ITERATOR: &str = "bpf_iter_task";

/// The name, the kind and the ID of each type to which a program is attached, if the kernel has it.
#[derive(Clone)]
pub struct AttachPoints(Vec<(&'static str, u32, u32)>);

impl AttachPoints {
    /// Whether there is a tracepoint where a thread resumes.
    pub fn has_resume_tracepoint(&self) -> bool {
        self.0.iter().any(|&(name, ..)| name == RESUME_TRACEPOINT)
    }

    /// aya takes an ID only from a BTF. This one has just these types at their places, and is quick to parse.
    pub fn stand_in(&self) -> Result<aya::Btf> {
        let count = self.0.iter().map(|&(.., id)| id as usize).max().unwrap_or(0);
        let (mut types, mut strings) = (vec![[0, POINTER << 24, 0]; count], vec![0]);
        for &(name, kind, id) in &self.0 {
            types[id as usize - 1] = [strings.len() as u32, kind << 24, 0];
            strings.extend(name.bytes().chain([0]));
        }
        let type_bytes = size_of_val(&types[..]) as u32;
        let header = [0x0001_eb9f, 24, 0, type_bytes, type_bytes, strings.len() as u32];
        let bytes = [bytemuck::cast_slice(&header), bytemuck::cast_slice(&types), &strings[..]].concat();
        Ok(aya::Btf::parse(&bytes, Default::default())?)
    }
}

pub struct KernelTypes<'a> {
    types: &'a [u8],
    strings: &'a [u8],
    /// Where each type starts, by its ID minus 1.
    starts: Vec<u32>,
    /// The first struct, enum or typedef of each name.
    named: FxHashMap<&'a [u8], u32>,
}

fn word(bytes: &[u8], offset: usize) -> Option<u32> {
    Some(u32::from_ne_bytes(*bytes.get(offset..)?.first_chunk()?))
}

impl<'a> KernelTypes<'a> {
    pub fn parse(btf: &'a [u8]) -> Result<Self> {
        Self::index(btf).context("the kernel's BTF has a form that this spent does not know")
    }

    fn index(btf: &'a [u8]) -> Option<Self> {
        let body = btf.get(word(btf, 4)? as usize..)?;
        let section = |at| body.get(word(btf, at)? as usize..)?.get(..word(btf, at + 4)? as usize);
        let mut this =
            Self { types: section(8)?, strings: section(16)?, starts: Vec::new(), named: FxHashMap::default() };
        // A kernel has a named type in about every 256 bytes, and growing the table would hash each again.
        this.named.reserve(this.types.len() / 256);
        let mut start = 0;
        while let Some(info) = word(this.types, start + 4) {
            this.starts.push(start as u32);
            let (kind, members) = (info >> 24 & 0x1f, info as usize & 0xffff);
            if matches!(kind, STRUCT | ENUM | TYPEDEF) {
                let name = this.string(word(this.types, start)?)?;
                let id = this.named.entry(name).or_insert(this.starts.len() as u32);
                if kind == STRUCT
                    && word(this.types, this.starts[*id as usize - 1] as usize + 4)? >> 24 & 0x1f != STRUCT
                {
                    *id = this.starts.len() as u32;
                }
            }
            start += 12
                + match kind {
                    1 | 14 | 17 => 4,
                    3 => 12,
                    STRUCT | UNION | SECTION | 19 => 12 * members,
                    ENUM | 13 => 8 * members,
                    2 | 7..=12 | 16 | 18 => 0,
                    _ => return None,
                };
        }
        Some(this)
    }

    fn string(&self, offset: u32) -> Option<&'a [u8]> {
        Some(std::ffi::CStr::from_bytes_until_nul(self.strings.get(offset as usize..)?).ok()?.to_bytes())
    }

    pub fn has_type(&self, name: &str) -> bool {
        self.named.contains_key(name.as_bytes())
    }

    pub fn attach_points(&self) -> AttachPoints {
        let typedefs = TRACEPOINTS.iter().filter_map(|&name| Some((name, TYPEDEF, *self.named.get(name.as_bytes())?)));
        let iterator = (1..).zip(&self.starts).find(|&(_, &start)| {
            word(self.types, start as usize + 4).is_some_and(|info| info >> 24 & 0x1f == FUNCTION)
                && word(self.types, start as usize).and_then(|name| self.string(name)) == Some(TASK_ITERATOR.as_bytes())
        });
        AttachPoints(typedefs.chain(iterator.map(|(id, _)| (TASK_ITERATOR, FUNCTION, id))).collect())
    }

    pub fn has_enumerator(&self, owner: &str, name: &str) -> bool {
        let Some(&id) = self.named.get(owner.as_bytes()) else { return false };
        let start = self.starts[id as usize - 1] as usize;
        let count = word(self.types, start + 4).unwrap_or(0) as usize & 0xffff;
        (0..count).any(|index| {
            word(self.types, start + 12 + 8 * index).and_then(|at| self.string(at)) == Some(name.as_bytes())
        })
    }

    /// In bytes. A dot in `path` leads into an embedded struct.
    pub fn offset(&self, owner: &str, path: &str) -> Option<u32> {
        Some(self.bit_offset(owner, path)? / 8)
    }

    pub fn bit_offset(&self, owner: &str, path: &str) -> Option<u32> {
        let start = (*self.named.get(owner.as_bytes())?, 0);
        let step = |(owner, bits), name: &str| self.member(owner, name).map(|(id, more)| (id, bits + more));
        Some(path.split('.').try_fold(start, step)?.1)
    }

    /// Where a variable lies among those that each CPU has.
    pub fn per_cpu_offset(&self, name: &str) -> Option<u32> {
        let is_named =
            |start: usize, name: &str| word(self.types, start).and_then(|at| self.string(at)) == Some(name.as_bytes());
        let is_section = |&start: &usize| word(self.types, start + 4).is_some_and(|info| info >> 24 & 0x1f == SECTION);
        let mut sections = self.starts.iter().map(|&start| start as usize).filter(is_section);
        let start = sections.find(|&start| is_named(start, ".data..percpu"))?;
        (0..word(self.types, start + 4)? as usize & 0xffff).find_map(|index| {
            let field = |field: usize| word(self.types, start + 12 + 12 * index + 4 * field);
            let variable = *self.starts.get((field(0)? as usize).checked_sub(1)?)?;
            is_named(variable as usize, name).then(|| field(1))?
        })
    }

    /// A member's type and offset in bits. It may be inside anonymous structs and unions.
    fn member(&self, owner: u32, name: &str) -> Option<(u32, u32)> {
        let start = *self.starts.get((owner as usize).checked_sub(1)?)? as usize;
        let info = word(self.types, start + 4)?;
        match info >> 24 & 0x1f {
            STRUCT | UNION => {}
            kind if ALIASES.contains(&kind) => return self.member(word(self.types, start + 8)?, name),
            _ => return None,
        }
        // With the top bit set, an offset's own top byte is a bit field's width.
        let offset_mask = if info >> 31 == 1 { 0xff_ffff } else { u32::MAX };
        (0..info as usize & 0xffff).find_map(|index| {
            let field = |field: usize| word(self.types, start + 12 + 12 * index + 4 * field);
            let (id, bits) = (field(1)?, field(2)? & offset_mask);
            match self.string(field(0)?)? {
                b"" => self.member(id, name).map(|(id, more)| (id, bits + more)),
                own => (own == name.as_bytes()).then_some((id, bits)),
            }
        })
    }
}
