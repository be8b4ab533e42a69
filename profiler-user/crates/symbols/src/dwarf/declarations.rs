//! Where a function is declared, and its full name when DWARF has no symbol for it.

use std::rc::Rc;

use gimli::{DwAt, UnitOffset};
use rustc_hash::FxHashMap;

use super::functions::{InlineChain, Scope, scopes};
use super::units::{Entry, Position, Unit, Units};
use super::{Call, Found};
use crate::demangle::demangle;

/// An inlined call leads to its function, and that to its declaration. Link-time optimization adds a step or two.
pub const MAX_LINKS: usize = 8;
/// How many functions may enclose one another in a name, as with a lambda in a lambda.
const MAX_ENCLOSING_FUNCTIONS: usize = 16;

#[derive(Default)]
pub struct Declaration {
    /// The symbol, or else the name.
    pub name: String,
    /// Whether `name` was put together from its scopes.
    pub is_qualified: bool,
    pub file: Rc<str>,
    pub line: u32,
}

pub struct Declarations<'u, 'a> {
    units: &'u mut Units<'a>,
    known: FxHashMap<Position, Rc<Declaration>>,
}

/// An entry, then its abstract origin or specification, and so on. It inherits their attributes.
type Origins<'a> = Vec<(Rc<Unit<'a>>, Entry<'a>)>;

fn line(entry: &Entry, name: DwAt) -> u32 {
    entry.attr_value(name).and_then(|value| value.udata_value()?.try_into().ok()).unwrap_or(0)
}

fn with<'l, 'a>(origins: &'l Origins<'a>, name: DwAt) -> Option<&'l (Rc<Unit<'a>>, Entry<'a>)> {
    origins.iter().find(|(_, entry)| entry.has_attr(name))
}

/// Counts the types with no name in one scope, from 1.
fn number_of_unnamed(scopes: &[Scope], index: usize) -> usize {
    let parent = scopes[index].parent;
    scopes[parent.unwrap_or(0)..=index].iter().filter(|scope| scope.parent == parent && scope.is_unnamed_type).count()
}

impl<'u, 'a> Declarations<'u, 'a> {
    pub fn new(units: &'u mut Units<'a>) -> Self {
        Self { units, known: FxHashMap::default() }
    }

    pub(super) fn describe(&mut self, chain: Option<&InlineChain>) -> Found {
        let Some(chain) = chain else { return Found::default() };
        let calls = chain.entries.iter().map_while(|&position| {
            let (unit, entry) = self.units.entry(position)?;
            let is_call = entry.tag() == gimli::DW_TAG_inlined_subroutine;
            let function = unit.link(&entry).filter(|_| is_call).unwrap_or(position);
            Some(Call {
                function: self.declaration(function, chain.is_cpp, 0),
                file: self.units.path(&unit, entry.attr_value(gimli::DW_AT_call_file)),
                line: line(&entry, gimli::DW_AT_call_line),
            })
        });
        Found { calls: calls.collect(), hidden_directory: chain.hidden_directory.clone() }
    }

    fn origins(&mut self, position: Position) -> Origins<'a> {
        let first = self.units.entry(position);
        std::iter::successors(first, |(unit, entry)| self.units.entry(unit.link(entry)?)).take(MAX_LINKS).collect()
    }

    fn text(&mut self, origins: &Origins<'a>, name: DwAt) -> Option<String> {
        let (unit, entry) = with(origins, name)?;
        self.units.string(unit, entry.attr_value(name)?)
    }

    fn declaration(&mut self, position: Position, is_cpp: bool, depth: usize) -> Rc<Declaration> {
        if let Some(known) = self.known.get(&position) {
            return known.clone();
        }
        let origins = self.origins(position);
        let mut found = Declaration::default();
        if let Some((unit, entry)) = with(&origins, gimli::DW_AT_decl_file) {
            found.file = self.units.path(unit, entry.attr_value(gimli::DW_AT_decl_file));
        }
        found.line = with(&origins, gimli::DW_AT_decl_line).map_or(0, |(_, entry)| line(entry, gimli::DW_AT_decl_line));

        let symbols = [gimli::DW_AT_linkage_name, gimli::DW_AT_MIPS_linkage_name];
        if let Some(symbol) = symbols.into_iter().find_map(|name| self.text(&origins, name)) {
            found.name = symbol;
        } else if let Some((name, (unit, entry))) = self.text(&origins, gimli::DW_AT_name).zip(origins.last()) {
            // gcc gives no symbol to what is in an anonymous namespace or local to a function.
            found.is_qualified = is_cpp && depth < MAX_ENCLOSING_FUNCTIONS;
            found.name = if found.is_qualified { self.qualify(name, unit, entry.offset(), depth) } else { name };
        }
        self.known.entry(position).or_insert(Rc::new(found)).clone()
    }

    fn qualify(&mut self, name: String, unit: &Unit<'a>, offset: UnitOffset, depth: usize) -> String {
        let scopes = scopes(unit);
        let before = scopes.partition_point(|scope| scope.extent.start < offset.0).checked_sub(1);
        let enclosing = std::iter::successors(before, |&index| scopes[index].parent);
        let mut parts = vec![name];
        for index in enclosing.filter(|&index| scopes[index].extent.contains(&offset.0)) {
            let position = unit.at(UnitOffset(scopes[index].extent.start));
            let origins = self.origins(position);
            let tag = origins.first().map(|(_, entry)| entry.tag());
            if tag == Some(gimli::DW_TAG_subprogram) {
                parts.push(demangle(&self.declaration(position, true, depth + 1).name));
                break;
            }
            let is_lambda = parts.len() == 1 && parts[0].starts_with("operator()");
            parts.push(match self.text(&origins, gimli::DW_AT_name) {
                Some(name) => name,
                None if tag == Some(gimli::DW_TAG_namespace) => "(anonymous namespace)".to_owned(),
                None if is_lambda => format!("{{lambda#{}}}", number_of_unnamed(scopes, index)),
                None => format!("{{unnamed type#{}}}", number_of_unnamed(scopes, index)),
            });
        }
        parts.reverse();
        parts.join("::")
    }
}
