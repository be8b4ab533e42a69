//! CPython 3.9 to 3.15.

mod layout;
mod lines;
mod scopes;
mod sources;

use spent_ebpf::runtimes::{Subject, python};
use spent_recording::Runtime as RuntimeId;
use spent_symbols::binary::Glance;

use super::chain::Part;
use super::code::Lines;
use super::{Build, Candidate, Code, Description, LiveProcess, Runtime, Unsupported};
use crate::process::Process;

/// From this minor version on, code has its qualified name.
const QUALIFIED_NAMES: u16 = 11;

pub struct Python;

impl Runtime for Python {
    fn id(&self) -> RuntimeId {
        RuntimeId::Python
    }

    /// A program that embeds it may export nothing.
    fn may_be_in(&self, file: &Glance) -> bool {
        file.may_export("Py_GetVersion") || file.has_section(".PyRuntime")
    }

    fn examine(&self, file: &Candidate) -> Option<Result<Build, Unsupported>> {
        let [any, state, code_type, evaluator, version, from_3_10, from_3_9] = file.binary.find_symbols([
            "Py_GetVersion",
            "_PyRuntime",
            "PyCode_Type",
            "_PyEval_EvalFrameDefault",
            "Py_Version",
            "PyIter_Send",
            "PyFrame_GetBack",
        ]);
        if any.is_none() && !file.binary.has_section(".PyRuntime") {
            return None;
        }
        let [release, _, minor, major] = match (version, from_3_10, from_3_9) {
            (Some(version), ..) => file.read::<[u8; 4]>(version.start)?,
            (_, Some(_), _) => [layout::FINAL_RELEASE, 0, 10, 3],
            (_, _, Some(_)) => [layout::FINAL_RELEASE, 0, 9, 3],
            _ if any.is_some() => return Some(Err(Unsupported("a Python before 3.9".to_owned()))),
            _ => return Some(Err(Unsupported("a Python with no symbols".to_owned()))),
        };
        let build = || {
            let is_stable = major == 3 && release >= layout::RELEASE_CANDIDATE;
            let layout = layout::of(file, is_stable.then_some(minor)?, state?.start, code_type?.start)?;
            Some(Build::new(&Self, layout, file.parts_of(evaluator?)))
        };
        Some(build().ok_or_else(|| Unsupported(format!("an unknown build of Python {major}.{minor}"))))
    }

    fn decode(&self, &Description { first_line, dialect, ref parts }: &Description) -> Option<Code> {
        let &[name, file, table] = &parts[..] else { return None };
        let (mut name, file) = (Some(text(name)?).filter(|name| !name.is_empty())?, text(file)?);
        // From 3.13, a frame of the runtime's own checks what `__init__` returned.
        if name == "__init__" && file == name {
            name.clear();
        }
        let code =
            Code::new(self, name, file, first_line, Lines::Table(lines::decode(table.bytes, first_line, dialect)));
        Some(if dialect < QUALIFIED_NAMES { code.unqualified() } else { code })
    }

    fn qualify(&self, code: &Code, process: &Process) -> Option<String> {
        sources::outline(&code.file, process)?.qualified_name(&code.name, code.first_line)
    }

    /// `-X perf` runs each function through a trampoline with such a name.
    fn is_published_name(&self, name: &str) -> bool {
        name.starts_with("py::")
    }

    fn walk(&self, subject: Subject, process: &mut LiveProcess) {
        process.walk::<python::Python>(subject);
    }
}

/// A string has its code points in one, two or four bytes each.
fn text(part: Part) -> Option<String> {
    let width = Some(usize::from(part.detail)).filter(|width| [1, 2, 4].contains(width))?;
    let code_point = |bytes: &[u8]| bytes.iter().rfold(0, |high, &byte| high << 8 | u32::from(byte));
    let characters = part.name_bytes().chunks_exact(width).map(|bytes| char::from_u32(code_point(bytes)));
    Some(characters.map(|character| character.unwrap_or(char::REPLACEMENT_CHARACTER)).collect())
}
