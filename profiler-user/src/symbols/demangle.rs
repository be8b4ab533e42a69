//! Turns a symbol into the name that its author would know.

use std::fmt::{self, Write};

use cpp_demangle::{DemangleOptions, ParseOptions};

/// Longer names are cut. Nested templates can grow exponentially from a short symbol.
const MAX_NAME_BYTES: usize = 4096;
const MAX_NESTING: u32 = 256;

/// What compilers append to the parts and specialised copies of a function.
const CLONE_MARKS: [&str; 9] =
    ["cold", "part", "isra", "constprop", "lto_priv", "localalias", "llvm", "__uniq", "specialized"];

/// `parse` for `parse.constprop.0.cold`.
pub fn without_clone_suffix(symbol: &str) -> &str {
    let mut kept = symbol;
    let mut rest = symbol;
    while let Some((before, last)) = rest.rsplit_once('.').filter(|(before, _)| !before.is_empty()) {
        if CLONE_MARKS.contains(&last) {
            kept = before;
        } else if !last.bytes().all(|byte| byte.is_ascii_digit()) {
            break;
        }
        rest = before;
    }
    kept
}

/// Fails once it is full, which stops the demangler.
#[derive(Default)]
struct Limited(String);

impl Write for Limited {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        if self.0.len() + text.len() <= MAX_NAME_BYTES {
            return self.0.write_str(text);
        }
        if self.0.len() <= MAX_NAME_BYTES {
            self.0.push_str(&text[..text.floor_char_boundary(MAX_NAME_BYTES - self.0.len())]);
            self.0.push_str("....");
        }
        Err(fmt::Error)
    }
}

fn rust(symbol: &str) -> Option<String> {
    let demangled = rustc_demangle::try_demangle(symbol).ok()?;
    let mut name = Limited::default();
    let _ = write!(name, "{demangled:#}");
    Some(name.0)
}

fn cpp(symbol: &str) -> Option<String> {
    if !symbol.starts_with("_Z") {
        return None;
    }
    let parsed = cpp_demangle::Symbol::new_with_options(symbol, &ParseOptions::default().recursion_limit(MAX_NESTING));
    let options = DemangleOptions::new().no_return_type().recursion_limit(MAX_NESTING);
    let mut name = Limited::default();
    let is_whole = parsed.ok()?.structured_demangle(&mut name, &options).is_ok();
    (is_whole || name.0.len() > MAX_NAME_BYTES).then_some(name.0)
}

pub fn readable(symbol: &str) -> String {
    if let Some(target) = symbol.strip_suffix("@plt").filter(|target| !target.contains('@')) {
        return readable(target) + "@plt";
    }
    // glibc calls its own functions through aliases with this prefix.
    let symbol = without_clone_suffix(symbol.strip_prefix("__GI_").unwrap_or(symbol));
    rust(symbol).or_else(|| cpp(symbol)).unwrap_or_else(|| {
        let mut name = Limited::default();
        let _ = name.write_str(symbol);
        name.0
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn symbols_become_the_names_in_the_source() {
        for (symbol, name) in [
            ("parse.constprop.0.cold", "parse"),
            ("counter.1", "counter.1"),
            (".cold", ".cold"),
            ("_ZN2ns3addEii.isra.0", "ns::add(int, int)"),
            ("_ZN2ns3maxIiEET_S1_", "ns::max<int>(int)"),
            ("_Znwm@plt", "operator new(unsigned long)@plt"),
            ("_ZN4core3fmt5write17h0123456789abcdefE.llvm.77", "core::fmt::write"),
            ("_RNvCs1234_7mycrate3foo", "mycrate::foo"),
            ("_Znot mangled", "_Znot mangled"),
        ] {
            assert_eq!(readable(symbol), name);
        }
    }

    #[test]
    fn a_huge_name_is_cut() {
        assert!(readable(&"名".repeat(100_000)).len() <= MAX_NAME_BYTES + 4);
    }
}
