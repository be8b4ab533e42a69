//! Finds the entries that hold each address: its unit, its function, and the calls inlined there.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use gimli::{AttributeValue, UnitOffset, UnitType};

use super::excerpt::Excerpt;
use super::split::SplitUnits;
use super::units::{MAIN, Position, Unit, Units};

/// blazesym reads inlined calls by recursion, so a deeper tree could overflow the stack.
const MAX_DEPTH: usize = 512;

/// The entries that hold one address.
pub struct InlineChain {
    pub is_cpp: bool,
    pub hidden_directory: Option<Rc<str>>,
    /// The function, then each call inlined in it.
    pub entries: Vec<Position>,
}

/// A namespace, a class or a function, which is part of the name of what is declared in it.
pub struct Scope {
    /// Its entry and those below it, as offsets in the unit.
    pub extent: Range<usize>,
    pub parent: Option<usize>,
    pub is_unnamed_type: bool,
}

/// A function that holds some of the addresses.
struct Function {
    extent: Range<usize>,
    /// Its own entry and those of all functions and calls within it.
    entries: Vec<UnitOffset>,
    /// By the index of an address.
    chains: BTreeMap<usize, Vec<UnitOffset>>,
}

/// An entry whose children are being read.
#[derive(Clone, Copy, Default)]
struct Parent {
    scope: Option<usize>,
    opens_scope: bool,
    opens_function: bool,
    /// How many entries a chain has so far, if it leads here. 0 outside the functions that hold an address.
    chain_length: usize,
}

/// Sorted addresses.
#[derive(Clone, Copy)]
struct Wanted<'a> {
    addresses: &'a [u64],
    code_start: u64,
}

/// Indexes of wanted addresses, as runs that may overlap.
#[derive(Default)]
struct Indexes(Vec<Range<usize>>);

impl Indexes {
    fn add(&mut self, run: Range<usize>) {
        self.0.extend(Some(run).filter(|run| !run.is_empty()));
    }

    /// Each one once, however many runs a file makes overlap.
    fn distinct(mut self) -> Vec<usize> {
        self.0.sort_unstable_by_key(|run| run.start);
        let mut indexes = Vec::new();
        for run in self.0 {
            indexes.extend(indexes.last().map_or(run.start, |last| run.start.max(last + 1))..run.end);
        }
        indexes
    }
}

impl Wanted<'_> {
    /// The indexes of the addresses in a range. One that starts below all code was discarded by the linker.
    fn within(self, range: gimli::Range) -> Range<usize> {
        let index = |bound| self.addresses.partition_point(|&address| address < bound);
        if range.begin < self.code_start { 0..0 } else { index(range.begin)..index(range.end) }
    }

    fn within_all(self, ranges: impl Iterator<Item = gimli::Range>) -> Indexes {
        let mut indexes = Indexes::default();
        ranges.for_each(|range| indexes.add(self.within(range)));
        indexes
    }

    fn within_entry(self, unit: &Unit, offset: UnitOffset) -> Indexes {
        let ranges = unit.parsed.entry(offset).and_then(|entry| unit.dwarf.die_ranges(&unit.parsed, &entry));
        ranges.map(|mut ranges| self.within_all(std::iter::from_fn(|| ranges.next().ok()?))).unwrap_or_default()
    }

    /// By its first entry, or by its line table if that entry says nothing.
    fn within_unit(self, unit: &Unit) -> Indexes {
        let Some(root) = unit.root().filter(|root| root.tag() != gimli::DW_TAG_partial_unit) else {
            return Indexes::default();
        };
        if root.has_attr(gimli::DW_AT_ranges) || root.has_attr(gimli::DW_AT_high_pc) {
            return self.within_entry(unit, root.offset());
        }
        let is_types = matches!(unit.parsed.header.type_(), UnitType::Type { .. });
        let program = unit.parsed.line_program.clone().filter(|_| !is_types);
        let sequences = program.and_then(|program| program.sequences().ok()).map_or(Vec::new(), |all| all.1);
        self.within_all(sequences.iter().map(|rows| gimli::Range { begin: rows.start, end: rows.end }))
    }
}

/// The indexes of the addresses that each unit may hold, by the unit's offset.
fn by_unit(units: &mut Units, wanted: Wanted) -> BTreeMap<usize, Indexes> {
    let mut found = BTreeMap::<usize, Indexes>::new();
    let mut tables = units.files[MAIN].dwarf.debug_aranges.headers();
    while let Ok(Some(table)) = tables.next() {
        let mut entries = table.entries();
        for entry in std::iter::from_fn(|| entries.next().transpose()).flatten().filter(|entry| entry.length() > 0) {
            found.entry(table.debug_info_offset().0).or_default().add(wanted.within(entry.range()));
        }
    }
    // clang writes no such tables.
    let starts = units.files[MAIN].extents.iter().map(|(extent, _)| extent.start);
    for start in Vec::from_iter(starts.filter(|start| !found.contains_key(start))) {
        found.extend(units.head_at(start).map(|unit| (start, wanted.within_unit(&unit))));
    }
    found.retain(|_, indexes| !indexes.0.is_empty());
    found
}

/// One pass over a unit's entries.
#[derive(Default)]
struct Walk {
    scopes: Vec<Scope>,
    functions: Vec<Function>,
    open_functions: Vec<Function>,
    parents: Vec<Parent>,
    /// If set, the pass ends once the addresses with these indexes have their functions.
    goal: Option<Vec<usize>>,
}

impl Walk {
    /// After damage it has what came before. Of functions that share an address, the first takes it.
    fn run(&mut self, unit: &Unit, wanted: Wanted, is_taken: &mut [bool]) -> Option<()> {
        let mut entries = unit.parsed.entries_raw(None).ok()?;
        while !entries.is_empty() {
            let offset = entries.next_offset();
            let Some(form) = entries.read_abbreviation().ok()? else {
                let closed = self.parents.pop().unwrap_or_default();
                self.close(closed, entries.next_offset().0);
                if closed.opens_function && self.is_at_goal(is_taken) {
                    break;
                }
                continue;
            };
            entries.skip_attributes(form.attributes()).ok()?;
            let is_code = matches!(form.tag(), gimli::DW_TAG_subprogram | gimli::DW_TAG_inlined_subroutine);
            if !is_code && !form.has_children() {
                continue;
            }

            let has = |name| form.attributes().iter().any(|attribute| attribute.name() == name);
            let outer = self.parents.last().copied().unwrap_or_default();
            let mut this = Parent { opens_scope: false, opens_function: false, ..outer };
            let is_function = form.tag() == gimli::DW_TAG_subprogram;
            if is_code && let Some(function) = self.open_functions.last_mut() {
                function.entries.push(offset);
            }
            if is_function {
                let has_code = !is_taken.is_empty() && (has(gimli::DW_AT_low_pc) || has(gimli::DW_AT_ranges));
                let mut held = if has_code { wanted.within_entry(unit, offset).distinct() } else { Vec::new() };
                held.retain(|&index| !std::mem::replace(&mut is_taken[index], true));
                (this.opens_function, this.chain_length) = (!held.is_empty(), usize::from(!held.is_empty()));
                if this.opens_function {
                    let chains = held.into_iter().map(|index| (index, vec![offset])).collect();
                    self.open_functions.push(Function { extent: offset.0..offset.0, entries: vec![offset], chains });
                }
            } else if is_code && outer.chain_length > 0 {
                let (chains, mut is_holder) = (&mut self.open_functions.last_mut()?.chains, false);
                for index in wanted.within_entry(unit, offset).distinct() {
                    if let Some(chain) = chains.get_mut(&index).filter(|chain| chain.len() == outer.chain_length) {
                        chain.push(offset);
                        is_holder = true;
                    }
                }
                this.chain_length = if is_holder { outer.chain_length + 1 } else { 0 };
            }

            let is_type = matches!(
                form.tag(),
                gimli::DW_TAG_class_type | gimli::DW_TAG_structure_type | gimli::DW_TAG_union_type
            );
            if form.has_children() && (is_type || is_function || form.tag() == gimli::DW_TAG_namespace) {
                (this.scope, this.opens_scope) = (Some(self.scopes.len()), true);
                let is_unnamed_type = is_type && !has(gimli::DW_AT_name);
                self.scopes.push(Scope { extent: offset.0..usize::MAX, parent: outer.scope, is_unnamed_type });
            }
            match form.has_children() {
                true if self.parents.len() == MAX_DEPTH => return None,
                true => self.parents.push(this),
                false => self.close(this, entries.next_offset().0),
            }
        }
        Some(())
    }

    fn is_at_goal(&mut self, is_taken: &[bool]) -> bool {
        let Some(goal) = &mut self.goal else { return false };
        while goal.pop_if(|index| is_taken[*index]).is_some() {}
        goal.is_empty() && self.open_functions.is_empty()
    }

    fn close(&mut self, entry: Parent, end: usize) {
        if let Some(scope) = entry.scope.filter(|_| entry.opens_scope) {
            self.scopes[scope].extent.end = end;
        }
        if let Some(function) = self.open_functions.pop_if(|_| entry.opens_function) {
            self.functions.push(Function { extent: function.extent.start..end, ..function });
        }
    }
}

/// In the order of their entries.
pub fn scopes<'u>(unit: &'u Unit) -> &'u [Scope] {
    unit.scopes.get_or_init(|| {
        let mut walk = Walk::default();
        walk.run(unit, Wanted { addresses: &[], code_start: 0 }, &mut []);
        walk.scopes
    })
}

fn is_cpp(unit: &Unit) -> bool {
    let language = unit.root().and_then(|root| root.attr_value(gimli::DW_AT_language));
    let Some(AttributeValue::Language(language)) = language else { return false };
    language.static_string().is_some_and(|name| name.contains("C_plus_plus"))
}

fn hidden_directory<'a>(units: &mut Units<'a>, unit: &Unit<'a>) -> Option<Rc<str>> {
    let directory = unit.root()?.attr_value(gimli::DW_AT_comp_dir)?;
    let is_hidden = matches!(directory, AttributeValue::DebugStrRefSup(_));
    units.string(unit, directory).filter(|_| is_hidden).map(Rc::from)
}

/// The chain of each of the sorted addresses. What blazesym will need of them goes into `excerpt`.
pub fn find<'a>(
    units: &mut Units<'a>,
    split: &mut SplitUnits<'a>,
    excerpt: &mut Excerpt<'a>,
    addresses: &[u64],
) -> Vec<Option<InlineChain>> {
    let wanted = Wanted { addresses, code_start: units.code_start };
    let mut found = Vec::from_iter(addresses.iter().map(|_| None));
    let mut is_taken = vec![false; addresses.len()];
    for (offset, indexes) in by_unit(units, wanted) {
        let mut indexes = indexes.distinct();
        indexes.retain(|&index| !is_taken[index]);
        let Some(unit) = units.holding(Position { file: MAIN, offset }) else { continue };
        let hidden_directory = hidden_directory(units, &unit);
        let mut hold = |index: usize, is_cpp, entries| {
            found[index] = Some(InlineChain { is_cpp, hidden_directory: hidden_directory.clone(), entries });
        };
        // Assembly has lines but no functions.
        for &index in &indexes {
            excerpt.add_address(units, &unit, addresses[index]);
            hold(index, false, Vec::new());
        }

        let Some(body) = split.resolve(units, &unit) else { continue };
        // C++ names may need any of the unit's scopes.
        let is_cpp = is_cpp(&body);
        let mut walk = Walk { goal: (!is_cpp).then_some(indexes), ..Walk::default() };
        let outcome = walk.run(&body, wanted, &mut is_taken);
        units.check(outcome);
        if is_cpp {
            body.scopes.get_or_init(|| walk.scopes);
        }
        for function in walk.functions {
            excerpt.add_function(units, &body, function.extent, &function.entries);
            for (index, chain) in function.chains {
                excerpt.add_address(units, &unit, addresses[index]);
                hold(index, is_cpp, chain.into_iter().map(|offset| body.at(offset)).collect());
            }
        }
    }
    found
}
