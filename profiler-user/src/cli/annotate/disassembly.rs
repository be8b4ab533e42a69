//! Disassembles routines, and finds the source line of each instruction.

use anyhow::{Context, Result, bail, ensure};
use indexmap::IndexMap;
use spent_analysis::profile::ModuleId;
use spent_analysis::query::Selection;
use spent_analysis::query::lines::{Routine, is_standard_library};
use spent_analysis::view::annotate::{Disassembly, LocatedInstruction};
use spent_recording::{Address, FileOffset, Frame, ModuleKind};
use spent_symbols::Symbolizer;
use spent_symbols::binary::SymbolTable;

use super::sources::Sources;

const MAX_FUNCTION_BYTES: u64 = 4 << 20;

pub fn of(routines: &[Routine], selection: &Selection, sources: &mut Sources) -> Vec<Disassembly> {
    let mut disassemblies: Vec<_> =
        routines.iter().map(|&routine| Disassembly { routine, body: Ok(Vec::new()) }).collect();
    let mut by_module = IndexMap::<ModuleId, Vec<&mut Disassembly>>::new();
    for one in &mut disassemblies {
        by_module.entry(one.routine.module).or_default().push(one);
    }
    for (module, mut group) in by_module {
        let build = sources.build(module);
        let symbols = SymbolTable::functions(build.binary.iter().chain(&build.debug_file));
        for one in &mut group {
            one.body = decode(one.routine, selection, sources, &symbols).map_err(|error| error.to_string());
        }
        let instructions = group.iter_mut().filter_map(|one| one.body.as_mut().ok()).flatten();
        locate(instructions.collect(), module, selection, sources);
    }
    disassemblies
}

fn decode(
    routine: Routine,
    selection: &Selection,
    sources: &mut Sources,
    symbols: &SymbolTable,
) -> Result<Vec<LocatedInstruction>> {
    let module = &selection.profile[routine.module];
    if module.kind() != ModuleKind::File {
        bail!("its code is in no file");
    }
    let build = sources.build(routine.module);
    let binary = build.binary.as_ref().with_context(|| {
        format!("the build of {} that ran is not on this machine; give its folder with --debug-dir", module.path)
    })?;
    let extent = routine.start.and_then(|offset| {
        // A copy with the same build ID may have its code at other offsets, as after patchelf.
        let start = module.address_of(offset.0).or_else(|| binary.address_of(offset))?;
        let end = symbols.at(start).map(|symbol| symbol.end).or_else(|| Some(binary.cfi().entry_at(start)?.end()))?;
        Some((offset, Address(start)..Address(end)))
    });
    let (offset, addresses) = extent.context("neither symbols nor unwind data tell where it starts and ends")?;
    let length = addresses.end.0.saturating_sub(addresses.start.0);
    ensure!(length <= MAX_FUNCTION_BYTES, "the function is larger than {} MiB", MAX_FUNCTION_BYTES >> 20);
    let code = binary.read_at_address(addresses.start.0, length).context("the binary has no code at its address")?;
    let instructions = selection.arch().disassemble(binary.is_64(), &code, addresses.start)?;
    let offset_of = |address: Address| FileOffset(offset.0.saturating_add(address - addresses.start));
    let recorded_offset = |Address(address)| {
        let segment = module.code_segments.iter().find(|it| address >= it.address && address - it.address < it.size);
        segment.map_or_else(|| Some(binary.offset_of(address)?.0), |it| it.offset.checked_add(address - it.address))
    };
    let located = instructions.into_iter().map(|instruction| LocatedInstruction {
        offsets: offset_of(instruction.addresses.start)..offset_of(instruction.addresses.end),
        target_offset: instruction
            .target
            .filter(|to| !addresses.contains(to))
            .and_then(recorded_offset)
            .map(FileOffset),
        target_name: None,
        place: None,
        instruction,
    });
    Ok(located.collect())
}

/// Names a module's instructions and their targets in one go, as its debug information is slow to open.
fn locate(
    mut instructions: Vec<&mut LocatedInstruction>,
    module: ModuleId,
    selection: &Selection,
    sources: &mut Sources,
) {
    let offsets =
        instructions.iter().flat_map(|one| [one.offsets.start, one.target_offset.unwrap_or(one.offsets.start)]);
    let frames: Vec<_> = offsets.map(|offset| Frame { offset: offset.0, ..Frame::default() }).collect();
    let names =
        Symbolizer::new(sources.search.clone()).symbolize(&[selection.profile[module].clone()], &frames, &[None]);
    let text = |index: u32| names.strings[index as usize].as_str();
    for name in &names.frames {
        let (one, is_target) = (&mut instructions[name.frame as usize / 2], name.frame % 2 == 1);
        if is_target {
            let function = name.locations.first().filter(|at| one.target_offset.is_some() && at.function != 0);
            one.target_name = function.map(|at| text(at.function).to_owned());
        } else {
            let known = name.locations.iter().filter(|at| at.line > 0);
            if let Some(at) = known.max_by_key(|at| !is_standard_library(text(at.file))) {
                sources.load(text(at.file), module);
                one.place = Some((text(at.file).to_owned(), at.line));
            }
        }
    }
}
