//! One reading of /proc/kallsyms.

use std::io::BufRead;
use std::ops::Range;

/// No kernel function is this long, so an address further from its symbol belongs to something else.
const MAX_FUNCTION_BYTES: u64 = 1 << 20;

/// A line of /proc/modules.
#[derive(PartialEq)]
pub struct LoadedModule {
    pub name: String,
    pub addresses: Range<u64>,
}

pub fn parse_modules(text: &str) -> Vec<LoadedModule> {
    let modules = text.lines().filter_map(|line| {
        let mut fields = line.split(' ');
        let (name, size) = (fields.next()?, fields.next()?.parse().ok()?);
        let start = u64::from_str_radix(fields.nth(3)?.strip_prefix("0x")?, 16).ok()?;
        Some(LoadedModule { name: name.to_owned(), addresses: start..start.saturating_add(size) })
    });
    modules.collect()
}

#[derive(Default)]
pub struct Table {
    names: String,
    /// Sorted by address, without aliases.
    entries: Vec<Entry>,
    /// What the entries' `owner` indexes. The first is the kernel itself.
    pub owners: Vec<String>,
    pub is_restricted: bool,
}

struct Entry {
    start: u64,
    name_start: u32,
    /// 0 for a mark where code ends.
    name_length: u16,
    owner: u16,
}

pub struct Found<'a> {
    pub name: &'a str,
    pub offset: u64,
    pub owner: usize,
}

impl Table {
    pub fn parse(mut input: impl BufRead, modules: &[LoadedModule]) -> Self {
        let mut table = Self { owners: vec!["kernel".to_owned()], ..Self::default() };
        let mut line = String::new();
        while input.read_line(&mut line).is_ok_and(|length| length > 0) {
            table.add(line.trim_end());
            line.clear();
        }
        table.is_restricted = table.entries.iter().all(|entry| entry.start == 0);
        if !table.is_restricted {
            table.sort(modules);
        }
        table.names.shrink_to_fit();
        table.entries.shrink_to_fit();
        table
    }

    fn add(&mut self, line: &str) -> Option<()> {
        let (address, rest) = line.split_once(' ')?;
        let (kind, rest) = rest.split_once(' ')?;
        let (name, owner) = rest.split_once('\t').unwrap_or((rest, "kernel"));
        let is_end = matches!(name, "_etext" | "_einittext");
        let is_code = matches!(kind, "t" | "T" | "w" | "W") && !is_end;
        // Padding before each function has a symbol too, and never runs.
        if name.starts_with("__pfx_") || (!is_code && !is_end && owner == "kernel") {
            return None;
        }
        let owner = owner.trim_matches(['[', ']']);
        let owner = self.owners.iter().rposition(|known| known == owner).unwrap_or_else(|| {
            self.owners.push(owner.to_owned());
            self.owners.len() - 1
        });
        let name = if is_code { name } else { "" };
        self.entries.push(Entry {
            start: u64::from_str_radix(address, 16).ok()?,
            name_start: self.names.len() as u32,
            name_length: name.len().try_into().ok()?,
            owner: owner.try_into().ok()?,
        });
        self.names.push_str(name);
        Some(())
    }

    fn sort(&mut self, modules: &[LoadedModule]) {
        let mut entries = std::mem::take(&mut self.entries);
        // Since Linux 6.4 a module's size includes data that lies elsewhere, so it only limits the last function.
        for module in modules {
            let Some(owner) = self.owners.iter().position(|owner| *owner == module.name) else { continue };
            let inside = entries.iter().rev().take_while(|entry| entry.owner != 0);
            let last = inside.filter(|entry| module.addresses.contains(&entry.start)).max_by_key(|entry| entry.start);
            if last.is_some_and(|last| usize::from(last.owner) == owner) {
                entries.push(Entry { start: module.addresses.end, name_start: 0, name_length: 0, owner: owner as u16 });
            }
        }
        entries.sort_by(|one, other| {
            let order = one.start.cmp(&other.start);
            order.then_with(|| obscurity(self.name(one)).cmp(&obscurity(self.name(other))))
        });
        entries.dedup_by_key(|entry| entry.start);
        self.entries = entries;
    }

    fn name(&self, entry: &Entry) -> &str {
        &self.names[entry.name_start as usize..][..entry.name_length.into()]
    }

    fn index_at(&self, address: u64) -> Option<usize> {
        self.entries.partition_point(|entry| entry.start <= address).checked_sub(1).filter(|_| !self.is_restricted)
    }

    pub fn at(&self, address: u64) -> Option<Found<'_>> {
        let entry = &self.entries[self.index_at(address)?];
        let found = Found { name: self.name(entry), offset: address - entry.start, owner: entry.owner.into() };
        (entry.name_length > 0 && found.offset < MAX_FUNCTION_BYTES).then_some(found)
    }

    /// Forgets the symbol that starts at this address.
    pub fn remove(&mut self, start: u64) {
        if let Ok(index) = self.entries.binary_search_by_key(&start, |entry| entry.start) {
            self.entries[index].name_length = 0;
        }
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.entries.iter().map(|entry| self.name(entry))
    }
}

/// Orders the aliases of one address: marks of sections come last, and a system call's entry point first.
fn obscurity(name: &str) -> (bool, bool, bool, usize) {
    let is_mark =
        name.ends_with("text_start") || name.ends_with("text_end") || matches!(name, "_text" | "_stext" | "_sinittext");
    let is_generic = matches!(name, "init_module" | "cleanup_module");
    (
        name.is_empty(),
        is_mark || is_generic,
        !name.starts_with("__x64_sys_"),
        name.len() - name.trim_start_matches('_').len(),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    const SYMBOLS: &str = "ffffffff81000000 T _stext\nffffffff81000000 T startup\nffffffff81000100 t second\n\
        ffffffff81000200 T _etext\nffffffff82000000 D jiffies\n\
        ffffffffc0001040 t last\t[ext4]\nffffffffc0001000 t first\t[ext4]\n";

    #[test]
    fn an_address_past_the_code_gets_no_name() {
        let table = Table::parse(SYMBOLS.as_bytes(), &parse_modules("ext4 4096 1 - Live 0xffffffffc0001000\n"));
        let at = |address| table.at(address).map(|found| (found.name, found.offset, &*table.owners[found.owner]));
        assert_eq!(at(0xffffffff81000008), Some(("startup", 8, "kernel")));
        assert_eq!(at(0xffffffffc0001041), Some(("last", 1, "ext4")));
        for outside in [0x1000, 0xffffffff81000200, 0xffffffff82000000, 0xffffffffc0002000] {
            assert_eq!(at(outside), None);
        }
    }

    #[test]
    fn hidden_addresses_name_nothing_but_keep_the_names() {
        let table = Table::parse(&b"0000000000000000 T one\n0000000000000000 t two\n"[..], &[]);
        assert!(table.is_restricted && table.at(0).is_none());
        assert_eq!(Vec::from_iter(table.names()), ["one", "two"]);
    }
}
