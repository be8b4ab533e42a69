//! Qualifies a function's name by its source, for the versions whose code does not know its class.

use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use crate::process::Process;

const MAX_SOURCE_BYTES: u64 = 4 << 20;

/// The path is the process's to choose, so the file must be one that its user may read.
pub fn read_source(path: &str, process: &Process) -> Option<String> {
    let file = process.root.open(Some(Path::new(path)).filter(|path| path.is_absolute())?).ok()?;
    let status = file.metadata().ok()?;
    let may_read = status.mode() & 0o004 != 0
        || process.user.as_ref().is_some_and(|user| {
            let is_in_group = user.gid == status.gid() || user.groups.contains(&status.gid());
            user.uid == 0 || user.uid == status.uid() || is_in_group && status.mode() & 0o040 != 0
        });
    let mut bytes = Vec::new();
    may_read.then(|| file.take(MAX_SOURCE_BYTES).read_to_end(&mut bytes).ok())??;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

/// A `def` or a `class`.
struct Scope<'a> {
    indent: usize,
    name: &'a str,
    is_function: bool,
}

impl<'a> Scope<'a> {
    fn opened_by(line: &'a str) -> Option<Self> {
        let mut words = line.split(|it: char| it.is_whitespace() || "(:[".contains(it)).filter(|it| !it.is_empty());
        let keyword = words.find(|&word| word != "async").filter(|word| ["def", "class"].contains(word))?;
        Some(Self { indent: indent(line), name: words.next()?, is_function: keyword == "def" })
    }
}

fn indent(line: &str) -> usize {
    line.len() - line.trim_start().len()
}

/// What carries a statement on past the end of a line.
#[derive(Default)]
struct Continuation {
    brackets: usize,
    quote: Option<&'static str>,
    has_backslash: bool,
}

impl Continuation {
    fn is_open(&self) -> bool {
        self.brackets > 0 || self.quote.is_some() || self.has_backslash
    }

    fn read(&mut self, line: &str) {
        let mut rest = line.as_bytes();
        self.has_backslash = false;
        while let Some(&byte) = rest.first() {
            let starts_here = |quote: &&str| rest.starts_with(quote.as_bytes());
            let mut length = 1;
            match (self.quote, byte) {
                (_, b'\\') => (self.has_backslash, length) = (rest.len() == 1, rest.len().min(2)),
                (Some(quote), _) if starts_here(&quote) => (self.quote, length) = (None, quote.len()),
                (Some(_), _) => {}
                (None, b'#') => break,
                (None, b'(' | b'[' | b'{') => self.brackets += 1,
                (None, b')' | b']' | b'}') => self.brackets = self.brackets.saturating_sub(1),
                (None, _) => {
                    self.quote = ["'''", "\"\"\"", "'", "\""].into_iter().find(starts_here);
                    length = self.quote.map_or(1, str::len);
                }
            }
            rest = &rest[length..];
        }
    }
}

/// The first line of each statement, with its number.
fn statements(source: &str) -> impl Iterator<Item = (u32, &str)> {
    let mut continuation = Continuation::default();
    (1..).zip(source.trim_start_matches('\u{feff}').lines()).filter(move |(_, line)| {
        let is_first = !continuation.is_open();
        continuation.read(line);
        is_first && !line.trim_start().starts_with('#') && !line.trim().is_empty()
    })
}

/// As `__qualname__` has it. `None` if the source has no such function there, as after an edit.
pub fn qualified_name(source: &str, name: &str, first_line: u32) -> Option<String> {
    let (mut scopes, mut statements) = (Vec::<Scope>::new(), statements(source).peekable());
    let mut last = None;
    while let Some((number, line)) = statements.next_if(|&(number, _)| number <= first_line) {
        scopes.extend(last.and_then(|(_, line)| Scope::opened_by(line)));
        while scopes.pop_if(|scope| scope.indent >= indent(line)).is_some() {}
        last = Some((number, line));
    }
    let (number, line) = last?;
    let is_there = match name {
        "<module>" => false,
        // A lambda or a comprehension. On the line of a `def`, it may be in that function or beside it.
        _ if name.starts_with('<') => Scope::opened_by(line).is_none(),
        _ => {
            let mut lines = [line].into_iter().chain(statements.map(|(_, line)| line));
            let definition = lines.find(|line| !line.trim_start().starts_with('@'))?;
            number == first_line && Scope::opened_by(definition)?.name == name
        }
    };
    let prefixes = scopes.iter().flat_map(|scope| [scope.name, if scope.is_function { ".<locals>." } else { "." }]);
    is_there.then(|| prefixes.chain([name]).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    const SOURCE: &str = r#"class Cart(Base):
    """Holds
def items(): (
    """
    @cached(size=1,
key="\")")
    async def total(self):  # (
# a comment
        def add(): pass
        return [price
            for price in map(lambda it: it, self)]

def total(): pass
"#;

    #[test]
    fn a_function_is_qualified_by_the_scopes_around_its_line() {
        for source in [SOURCE.to_owned(), SOURCE.replace('\n', "\r\n")] {
            let names = [("total", 5), ("add", 9), ("<lambda>", 11), ("total", 13), ("Cart", 1)];
            assert_eq!(
                names.map(|(name, line)| qualified_name(&source, name, line).unwrap()),
                ["Cart.total", "Cart.total.<locals>.add", "Cart.total.<locals>.<lambda>", "total", "Cart"]
            );
        }
    }

    #[test]
    fn a_source_that_has_changed_qualifies_nothing() {
        let names = [("items", 3), ("total", 9), ("total", 99), ("<module>", 1)];
        assert_eq!(names.map(|(name, line)| qualified_name(SOURCE, name, line)), [const { None }; 4]);
    }
}
