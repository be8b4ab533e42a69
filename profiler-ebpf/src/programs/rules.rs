//! Finds the unwind rule for the frame at the cursor: in a cache, or else in its file's table.

use spent_ebpf::arch::Rule;
use spent_ebpf::tables::{BLOCK_SHIFT, BLOCKS, MAX_MAPPINGS, PAGE_SHIFT, PageKey, Row};

use crate::kernel::{GO_ON, STOP, opaque, repeat};
use crate::maps::{PAGES, PARTS, Part, load};
use crate::scratch::Scratch;
use crate::walk::{Context, Walk};

const CACHE_BITS: u32 = 9;
const CALL_BITS: u32 = 8;
const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;

#[repr(C)]
pub struct Search {
    first: u32,
    rows: u32,
    offset: u32,
    /// How far the last of those rows is known to hold.
    end: u32,
}

/// Keyed by file and block, so it serves every process and never goes stale. A sample lands anywhere in a block, so each
/// has room for several rows.
pub type RuleCache = [[CachedRow; 4]; 1 << CACHE_BITS];

#[derive(Clone, Copy)]
#[repr(C)]
pub struct CachedRow {
    file: u32,
    start: u32,
    length: u32,
    rule: Rule,
}

/// Keyed by return address, which saves the search for a frame's mapping too.
pub type CallCache = [CachedCall; 1 << CALL_BITS];

#[derive(Clone, Copy)]
#[repr(C)]
pub struct CachedCall {
    address: u64,
    /// That of the process's mappings.
    serial: u32,
    rule: Rule,
}

extern "C" fn try_mapping(index: u64, context: &mut Context) -> i64 {
    let walk = &mut context.scratch.walk;
    let Some(mapping) = context.process.mappings.get(opaque(index & 0xffff_ffff) as usize) else { return STOP };
    if walk.cursor.address().wrapping_sub(mapping.start) >= mapping.length {
        return GO_ON;
    }
    walk.mapping = *mapping;
    STOP
}

#[inline(always)]
fn row(rows: &Part, index: u32) -> Option<&Row> {
    rows.get(index).map(bytemuck::cast_ref)
}

extern "C" fn halve(_: u64, (search, rows): &mut (&mut Search, &Part)) -> i64 {
    let half = search.rows / 2;
    let Some(row) = row(rows, search.first.wrapping_add(half)).filter(|_| half != 0) else { return STOP };
    if row.offset <= search.offset {
        search.first = search.first.wrapping_add(half);
        search.rows -= half;
    } else {
        search.rows = half;
        search.end = row.offset;
    }
    GO_ON
}

#[inline(always)]
fn find_row(search: &mut Search, file: u32, offset: u32) -> Option<CachedRow> {
    let page = offset >> PAGE_SHIFT;
    let span = unsafe { PAGES.get(PageKey { file, page }) }?;
    let block = offset >> BLOCK_SHIFT;
    let index = opaque(block.into()) as usize % BLOCKS;
    let [first, last] = [span.block_rows[index], span.block_rows[index + 1]].map(u32::from);
    *search = Search {
        first: span.first + first,
        rows: last.wrapping_sub(first) + 1,
        offset,
        end: (block + 1) << BLOCK_SHIFT,
    };
    let rows = PARTS.get(span.part)?;
    repeat(BLOCK_SHIFT + 2, halve, &mut (&mut *search, rows));
    let Row { offset: start, rule } = *row(rows, load(&search.first))?;
    Some(CachedRow { file, start, length: load(&search.end).wrapping_sub(start), rule })
}

#[inline(always)]
fn find_rule(context: &mut Context) -> Option<Rule> {
    let within = |walk: &Walk| load(&walk.cursor).address().wrapping_sub(load(&walk.mapping.start));
    if within(&context.scratch.walk) >= context.scratch.walk.mapping.length {
        repeat(context.process.count.min(MAX_MAPPINGS as u32), try_mapping, context);
    }
    let Scratch { walk, rules, .. } = &mut *context.scratch;
    let within = within(walk);
    if within >= load(&walk.mapping.length) {
        return None;
    }
    let file = walk.mapping.file;
    if file == 0 {
        return Some(walk.mapping.rule);
    }
    let offset = walk.mapping.offset.wrapping_add(within as u32);
    let block = u64::from(file) << 32 | u64::from(offset >> BLOCK_SHIFT);
    let rows = rules.get_mut(opaque(block.wrapping_mul(GOLDEN_RATIO) >> (64 - CACHE_BITS)) as usize)?;
    if let Some(cached) = rows.iter().find(|row| row.file == file && offset.wrapping_sub(row.start) < row.length) {
        return Some(cached.rule);
    }
    let found = find_row(&mut walk.search, file, offset)?;
    *rows = [found, rows[0], rows[1], rows[2]];
    Some(found.rule)
}

#[inline(always)]
pub fn next_rule(context: &mut Context) -> Rule {
    match find_rule(context) {
        Some(rule) => rule,
        None if load(&context.scratch.walk.cursor).called_null() => Rule::LEAF,
        None => Rule::COMPLEX,
    }
}

/// As [`next_rule`]. It brings the walk's mapping up to date only for a guess, which needs that.
#[inline(always)]
pub fn next_rule_of_call(context: &mut Context) -> Rule {
    let (address, serial) = (context.scratch.walk.cursor.address(), context.process.serial);
    let slot = || opaque((address ^ u64::from(serial)).wrapping_mul(GOLDEN_RATIO) >> (64 - CALL_BITS)) as usize;
    let cached = context.scratch.calls.get(slot());
    if let Some(cached) = cached.filter(|cached| cached.address == address && cached.serial == serial) {
        return cached.rule;
    }
    let rule = next_rule(context);
    // A leaf's address seldom comes again, and a table that is missing may arrive.
    let lasts = load(&context.scratch.walk.cursor.pc_is_return_address) != 0 && rule != Rule::COMPLEX;
    if lasts
        && !rule.is_guess()
        && let Some(cached) = context.scratch.calls.get_mut(slot())
    {
        *cached = CachedCall { address, serial, rule };
    }
    rule
}
