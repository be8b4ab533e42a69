//! D's symbols, by the name mangling of its ABI. A name keeps its parameters, so overloads stay apart.

/// Back references let a short symbol stand for an enormous name, or refer to itself.
const MAX_STEPS: usize = 10_000;
const MAX_DEPTH: usize = 100;

/// By the letters from `a`.
const BASIC_TYPES: [&str; 23] = [
    "char",
    "bool",
    "creal",
    "double",
    "real",
    "float",
    "byte",
    "ubyte",
    "int",
    "ireal",
    "uint",
    "long",
    "ulong",
    "typeof(null)",
    "ifloat",
    "idouble",
    "cfloat",
    "cdouble",
    "short",
    "ushort",
    "wchar",
    "void",
    "dchar",
];
const MODIFIERS: [(&str, &str); 5] =
    [("x", "const"), ("y", "immutable"), ("O", "shared"), ("Ng", "inout"), ("Nh", "__vector")];
const STORAGE_CLASSES: [(&str, &str); 6] =
    [("M", "scope "), ("Nk", "return "), ("I", "in "), ("J", "out "), ("K", "ref "), ("L", "lazy ")];
const CALLING_CONVENTIONS: [char; 5] = ['F', 'U', 'W', 'R', 'Y'];

struct Parser<'a> {
    symbol: &'a str,
    position: usize,
    steps: usize,
    depth: usize,
}

pub fn demangle(symbol: &str) -> Option<String> {
    if symbol == "_Dmain" {
        return Some("D main".to_owned());
    }
    let mut parser = Parser { symbol, position: 0, steps: 0, depth: 0 };
    // gdc's entry to a method through an interface.
    let is_thunk = parser.eat("_DTi") && parser.digits().is_some();
    let name = parser.mangled_name().filter(|_| parser.rest().is_empty())?;
    Some(if is_thunk { format!("thunk to {name}") } else { name })
}

impl<'a> Parser<'a> {
    fn rest(&self) -> &'a str {
        &self.symbol[self.position..]
    }

    fn take(&mut self, length: usize) -> Option<&'a str> {
        self.rest().get(..length).inspect(|_| self.position += length)
    }

    fn eat(&mut self, prefix: &str) -> bool {
        self.rest().starts_with(prefix) && self.take(prefix.len()).is_some()
    }

    fn one_of(&mut self, table: &[(&str, &'static str)]) -> Option<&'static str> {
        table.iter().find(|(code, _)| self.eat(code)).map(|(_, text)| *text)
    }

    fn digits(&mut self) -> Option<&'a str> {
        self.take(self.rest().bytes().take_while(u8::is_ascii_digit).count()).filter(|digits| !digits.is_empty())
    }

    fn number(&mut self) -> Option<usize> {
        self.digits()?.parse().ok()
    }

    /// Every rule that can reach itself goes through here.
    fn nested(&mut self, rule: impl FnOnce(&mut Self) -> Option<String>) -> Option<String> {
        (self.steps, self.depth) = (self.steps + 1, self.depth + 1);
        let text = if self.steps < MAX_STEPS && self.depth < MAX_DEPTH { rule(self) } else { None };
        self.depth -= 1;
        text
    }

    /// The position to which a `Q` points back, and the reference's length. Its last digit is in lower case.
    fn reference(&self) -> Option<(usize, usize)> {
        let digits = self.rest().strip_prefix('Q')?;
        let digits = digits.get(..=digits.bytes().take_while(u8::is_ascii_uppercase).count())?;
        let add = |sum: usize, digit: u8| {
            sum.checked_mul(26)?.checked_add(digit.to_ascii_lowercase().checked_sub(b'a')?.into())
        };
        let target = self.position.checked_sub(digits.bytes().try_fold(0, add)?)?;
        self.symbol.is_char_boundary(target).then_some((target, 1 + digits.len()))
    }

    fn follow(&mut self, rule: fn(&mut Self) -> Option<String>) -> Option<String> {
        let (target, length) = self.reference()?;
        let after = std::mem::replace(&mut self.position, target) + length;
        let text = self.nested(rule);
        self.position = after;
        text
    }

    fn mangled_name(&mut self) -> Option<String> {
        let name = self.eat("_D").then(|| self.qualified_name(true))??;
        (self.eat("Z") || self.any_type().is_some()).then_some(name)
    }

    fn is_at_name(&self) -> bool {
        let start = self.reference().map_or(self.position, |(target, _)| target);
        self.symbol[start..].starts_with(|first: char| first.is_ascii_digit()) || self.is_at_template()
    }

    fn is_at_template(&self) -> bool {
        self.rest().starts_with("__T") || self.rest().starts_with("__U")
    }

    /// The name of a type may have a function inside it, but does not end in one.
    fn qualified_name(&mut self, may_be_function: bool) -> Option<String> {
        let mut parts = Vec::new();
        while self.is_at_name() {
            // An anonymous scope.
            if self.eat("0") {
                continue;
            }
            let (name, after_name) = (self.nested(Self::name)?, self.position);
            let parameters = self.signature().filter(|_| may_be_function || self.is_at_name());
            if parameters.is_none() {
                self.position = after_name;
            }
            parts.push(name + &parameters.unwrap_or_default());
        }
        (!parts.is_empty()).then(|| parts.join("."))
    }

    fn name(&mut self) -> Option<String> {
        if self.rest().starts_with('Q') {
            return self.follow(Self::name);
        }
        // Older compilers give a template instance a length too.
        let length = self.number();
        if !self.is_at_template() {
            return self.take(length?).map(str::to_owned);
        }
        self.take(3)?;
        let (name, mut arguments) = (self.nested(Self::name)?, Vec::new());
        while !self.eat("Z") {
            self.eat("H");
            arguments.push(match self.take(1)? {
                "T" => self.any_type()?,
                "V" => self.any_type().and_then(|_| self.value())?,
                "S" => self.nested(|parser| parser.mangled_name().or_else(|| parser.qualified_name(true)))?,
                "X" => self.number().and_then(|length| self.take(length))?.to_owned(),
                _ => return None,
            });
        }
        Some(format!("{name}!({})", arguments.join(", ")))
    }

    fn value(&mut self) -> Option<String> {
        match self.take(1)? {
            "n" => Some("null".to_owned()),
            "i" => self.digits().map(str::to_owned),
            "N" => Some(format!("-{}", self.digits()?)),
            "a" | "w" | "d" => {
                let length = self.number().filter(|_| self.eat("_"))?;
                Some(format!("{:?}", String::from_utf8_lossy(&hex::decode(self.take(length.checked_mul(2)?)?).ok()?)))
            }
            "A" | "S" => {
                let values: Option<Vec<_>> = (0..self.number()?).map(|_| self.nested(Self::value)).collect();
                Some(format!("[{}]", values?.join(", ")))
            }
            _ => None,
        }
    }

    /// A function's parameters in brackets. It stops before the return type.
    fn signature(&mut self) -> Option<String> {
        self.eat("M");
        while self.one_of(&MODIFIERS).is_some() {}
        self.take(1).filter(|convention| convention.starts_with(CALLING_CONVENTIONS))?;
        // Attributes such as `pure` and `@safe`.
        while matches!(self.rest().as_bytes(), [b'N', b'a'..=b'f' | b'i' | b'j' | b'l' | b'm', ..]) {
            self.take(2);
        }
        let mut parameters = Vec::new();
        while !self.eat("Z") {
            if self.eat("X") || self.eat("Y") {
                parameters.push("...".to_owned());
                break;
            }
            let classes = String::from_iter(std::iter::from_fn(|| self.one_of(&STORAGE_CLASSES)));
            parameters.push(classes + &self.any_type()?);
        }
        Some(format!("({})", parameters.join(", ")))
    }

    fn any_type(&mut self) -> Option<String> {
        self.nested(Self::type_here)
    }

    fn type_here(&mut self) -> Option<String> {
        if let Some(modifier) = self.one_of(&MODIFIERS) {
            return Some(format!("{modifier}({})", self.any_type()?));
        }
        if let Some(name) = self.one_of(&[("Nn", "noreturn"), ("zi", "cent"), ("zk", "ucent")]) {
            return Some(name.to_owned());
        }
        if self.rest().starts_with('Q') {
            return self.follow(Self::type_here);
        }
        if self.rest().starts_with(CALLING_CONVENTIONS) {
            let parameters = self.signature()?;
            return Some(self.any_type()? + &parameters);
        }
        Some(match self.take(1)?.as_bytes()[0] {
            b'A' => self.any_type()? + "[]",
            b'P' => self.any_type()? + "*",
            b'D' => self.any_type()? + " delegate",
            b'G' => format!("{1}[{0}]", self.digits()?, self.any_type()?),
            b'H' => format!("{1}[{0}]", self.any_type()?, self.any_type()?),
            b'C' | b'S' | b'E' | b'T' => self.qualified_name(false)?,
            // A method's `this`, before a reference to its type.
            b'M' => self.any_type()?,
            letter => (*BASIC_TYPES.get(usize::from(letter.checked_sub(b'a')?))?).to_owned(),
        })
    }
}
