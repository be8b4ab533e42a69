//! Qualifies a function's name by its source, for the versions whose code does not know its class.

use std::ops::Range;

/// Python's own limit on the levels of indentation.
const MAX_DEPTH: usize = 100;
const MAX_NAME_BYTES: usize = 1024;

/// The `def`s and `class`es of a file, in their order.
pub struct Outline(Vec<Scope>);

struct Scope {
    name: String,
    is_function: bool,
    /// That of its first decorator, if it has one.
    first_line: u32,
    /// From the first statement of its body to the next that is outside it.
    body: Range<u32>,
    parent: Option<usize>,
}

/// The name that a line defines, and whether that is a function's.
fn definition(line: &str) -> Option<(&str, bool)> {
    let mut words = line.split(|it: char| it.is_whitespace() || "(:[".contains(it)).filter(|it| !it.is_empty());
    let keyword = words.find(|&word| word != "async").filter(|word| ["def", "class"].contains(word))?;
    Some((words.next()?, keyword == "def"))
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

impl Outline {
    pub fn of(source: &str) -> Self {
        // Those that are open, each with its indentation.
        let (mut scopes, mut open) = (Vec::<Scope>::new(), Vec::<(usize, usize)>::new());
        let mut first_decorator = None;
        for (number, line) in statements(source) {
            if let Some(body) = scopes.last_mut().map(|scope| &mut scope.body) {
                body.start = body.start.min(number);
            }
            while let Some((closed, _)) = open.pop_if(|(_, own)| *own >= indent(line)) {
                scopes[closed].body.end = number;
            }
            let first_line = first_decorator.take().unwrap_or(number);
            if line.trim_start().starts_with('@') {
                first_decorator = Some(first_line);
            } else if let Some((name, is_function)) = definition(line).filter(|_| open.len() < MAX_DEPTH) {
                let parent = open.last().map(|&(index, _)| index);
                open.push((scopes.len(), indent(line)));
                scopes.push(Scope { name: name.to_owned(), is_function, first_line, body: u32::MAX..u32::MAX, parent });
            }
        }
        Self(scopes)
    }

    /// As `__qualname__` has it. `None` if the source has no such function there, as after an edit.
    pub fn qualified_name(&self, name: &str, first_line: u32) -> Option<String> {
        let last = self.0[..self.0.partition_point(|scope| scope.first_line <= first_line)].last()?;
        let mut around = Vec::from_iter(std::iter::successors(Some(last), |scope| Some(&self.0[scope.parent?])));
        match name {
            // A lambda or a comprehension. On the line of a `def`, it may be in that function or beside it.
            _ if name.starts_with('<') && name != "<module>" && first_line >= last.body.start => {
                around.retain(|scope| scope.body.contains(&first_line));
            }
            _ if last.first_line == first_line && last.name == name => _ = around.remove(0),
            _ => return None,
        }
        let prefixes = around.iter().rev().flat_map(|it| [&*it.name, if it.is_function { ".<locals>." } else { "." }]);
        let parts = prefixes.chain([name]);
        (parts.clone().map(str::len).sum::<usize>() <= MAX_NAME_BYTES).then(|| parts.collect())
    }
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
                names.map(|(name, line)| Outline::of(&source).qualified_name(name, line).unwrap()),
                ["Cart.total", "Cart.total.<locals>.add", "Cart.total.<locals>.<lambda>", "total", "Cart"]
            );
        }
    }

    #[test]
    fn a_source_that_has_changed_qualifies_nothing() {
        let names = [("items", 3), ("total", 9), ("total", 99), ("<module>", 1)];
        assert_eq!(names.map(|(name, line)| Outline::of(SOURCE).qualified_name(name, line)), [const { None }; 4]);
    }
}
