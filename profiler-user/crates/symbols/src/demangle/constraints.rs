//! Rewrites the constrained template parameters of a C++20 symbol, which cpp_demangle does not know.
//!
//! `Tk` and a concept come before the argument, and are not shown. They cannot just be dropped, since
//! later parts of the symbol refer to earlier ones by number. `Tn` and a type are not shown either, so each
//! part of the concept that takes a number becomes one of those.

/// Takes no number, and keeps a `Tp` before it valid.
const PLACEHOLDER: &str = "Tni";
const MAX_DEPTH: usize = 64;

struct Parser<'a> {
    rest: &'a str,
}

impl<'a> Parser<'a> {
    fn eat(&mut self, prefix: &str) -> bool {
        self.rest.strip_prefix(prefix).map(|rest| self.rest = rest).is_some()
    }

    fn skip(&mut self, length: usize) -> Option<()> {
        self.rest = self.rest.get(length..)?;
        Some(())
    }

    /// The text that `parse` takes.
    fn span(&mut self, parse: impl FnOnce(&mut Self) -> Option<()>) -> Option<&'a str> {
        let before = self.rest;
        parse(self)?;
        Some(&before[..before.len() - self.rest.len()])
    }

    /// An identifier after its length, one of `std`'s abbreviations, or a reference to an earlier part.
    fn component(&mut self) -> Option<()> {
        match self.rest.as_bytes() {
            [b'1'..=b'9', ..] => {
                let digits = self.rest.bytes().take_while(u8::is_ascii_digit).count();
                self.skip(digits.checked_add(self.rest[..digits].parse().ok()?)?)
            }
            [b'S', b't', b'1'..=b'9', ..] => self.skip(2).and_then(|()| self.component()),
            [b'S', b'a'..=b'z', ..] => self.skip(2),
            [b'S' | b'T', b'_' | b'0'..=b'9' | b'A'..=b'Z', ..] => self.skip(self.rest.find('_')? + 1),
            _ => None,
        }
    }

    /// The types up to an `E`, with packs flattened.
    fn arguments(&mut self, depth: usize) -> Option<Vec<&'a str>> {
        let (depth, mut types) = (depth.checked_sub(1)?, Vec::new());
        while !self.eat("E") {
            if self.eat("J") {
                types.extend(self.arguments(depth)?);
            } else if self.eat("L") {
                types.push(self.span(|parser| parser.one_type(depth))?);
                self.skip(self.rest.find('E')? + 1)?;
            } else {
                types.push(self.span(|parser| parser.one_type(depth))?);
            }
        }
        Some(types)
    }

    fn one_type(&mut self, depth: usize) -> Option<()> {
        while ["R", "O", "P", "K", "V", "Dp"].iter().any(|modifier| self.eat(modifier)) {}
        if self.rest.starts_with(|letter: char| letter.is_ascii_lowercase() && letter != 'u') {
            return self.skip(1);
        }
        let is_nested = self.eat("N");
        loop {
            self.component()?;
            if self.eat("I") {
                self.arguments(depth)?;
            }
            if !is_nested || self.eat("E") {
                return Some(());
            }
        }
    }

    /// The types that take the same numbers as this concept does.
    fn concept(&mut self) -> Option<Vec<String>> {
        let is_nested = self.eat("N");
        let mut path = vec![self.span(Self::component)?];
        while is_nested && !self.rest.starts_with(['I', 'E']) {
            path.push(self.span(Self::component)?);
        }
        let arguments = if self.eat("I") { Some(self.arguments(MAX_DEPTH)?) } else { None };
        // A name takes a number only if something follows it.
        if arguments.is_none() {
            path.pop();
        }
        let name = match path[..] {
            [] => None,
            [only] => Some(only.to_owned()),
            _ => Some(format!("N{}E", path.concat())),
        };
        let types = name.into_iter().chain(arguments.into_iter().flatten().map(str::to_owned));
        (!is_nested || self.eat("E")).then(|| types.collect())
    }
}

/// `None` if there is nothing to rewrite.
pub fn rewrite(symbol: &str) -> Option<String> {
    let (mut rewritten, mut rest) = (String::new(), symbol);
    while let Some((before, after)) = rest.split_once("Tk") {
        rewritten.push_str(before);
        let mut parser = Parser { rest: after };
        // An identifier may have these letters too.
        let Some(types) = parser.concept() else {
            rewritten.push_str("Tk");
            rest = after;
            continue;
        };
        rewritten.push_str(PLACEHOLDER);
        rewritten.extend(types.iter().flat_map(|one| ["Tn", one]));
        rest = parser.rest;
    }
    Some(rewritten + rest).filter(|rewritten| rewritten != symbol)
}
