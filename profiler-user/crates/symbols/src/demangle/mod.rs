//! Turns a symbol into the name that its author would know.

mod constraints;
mod dlang;

use std::fmt::{self, Write};

use cpp_demangle::{DemangleOptions, ParseOptions};

use crate::binary::catch_panic;

/// Longer names are truncated. Nested templates can grow exponentially from a short symbol.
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

/// Fails once it is over the limit, which stops the demangler.
#[derive(Default)]
struct Limited(String);

impl Write for Limited {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        if self.0.len() > MAX_NAME_BYTES { Err(fmt::Error) } else { self.0.write_str(text) }
    }
}

/// A long name ends in a hash of `whole`, so that two that start alike stay apart.
fn truncated(name: &str, whole: &str) -> String {
    if name.len() <= MAX_NAME_BYTES {
        return name.to_owned();
    }
    format!("{}....#{:08x}", &name[..name.floor_char_boundary(MAX_NAME_BYTES)], crc32fast::hash(whole.as_bytes()))
}

fn rust(symbol: &str) -> Option<String> {
    // The symbol changes with each build, and the name does not. rustc_demangle has a limit of its own.
    let mut name = String::new();
    let _ = write!(name, "{:#}", rustc_demangle::try_demangle(symbol).ok()?);
    Some(truncated(&name, &name))
}

fn cpp(symbol: &str) -> Option<String> {
    let parsed = cpp_demangle::Symbol::new_with_options(symbol, &ParseOptions::default().recursion_limit(MAX_NESTING));
    let search = DemangleOptions::new().no_return_type().recursion_limit(MAX_NESTING);
    let mut name = Limited::default();
    let is_whole = parsed.ok()?.structured_demangle(&mut name, &search).is_ok();
    (is_whole || name.0.len() > MAX_NAME_BYTES).then_some(name.0)
}

/// `List.map_12` for `camlList__map_12`. The number stays: it alone tells a module's many `loop`s apart.
fn ocaml(symbol: &str) -> Option<String> {
    let path = symbol.strip_prefix("caml").filter(|path| path.starts_with(|first: char| first.is_ascii_uppercase()))?;
    let path = path.replace("__", ".");
    let mut parts = path.split('$');
    let mut name = parts.next()?.to_owned();
    // `$` starts the code of an operator's character. Some versions also put it after the module.
    for part in parts {
        let code = part.get(..2).and_then(|digits| u8::from_str_radix(digits, 16).ok());
        match code.filter(u8::is_ascii_punctuation) {
            Some(code) => name.extend([char::from(code)].into_iter().chain(part[2..].chars())),
            None => name.extend([".", part]),
        }
    }
    name.contains('.').then_some(name)
}

fn by_language(symbol: &str) -> Option<String> {
    rust(symbol).or_else(|| {
        let name = match symbol.get(..2)? {
            "_Z" => cpp(symbol).or_else(|| cpp(&constraints::rewrite(symbol)?)),
            "_D" => dlang::demangle(symbol),
            _ => ocaml(symbol),
        };
        Some(truncated(&name?, symbol))
    })
}

pub fn demangle(symbol: &str) -> String {
    if let Some(target) = symbol.strip_suffix("@plt").filter(|target| !target.contains('@')) {
        return demangle(target) + "@plt";
    }
    // glibc calls its own functions through aliases with this prefix.
    let symbol = without_clone_suffix(symbol.strip_prefix("__GI_").unwrap_or(symbol));
    catch_panic(|| by_language(symbol)).flatten().unwrap_or_else(|| truncated(symbol, symbol))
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
            assert_eq!(demangle(symbol), name);
        }
    }

    #[test]
    fn constraints_are_left_out_and_later_references_keep_their_meaning() {
        for (symbol, name) in [
            ("_Z4halfITkSt8integraliET_S0_", "half<int>(int)"),
            ("_Z4wideIlQgtstT_Li4EEvS0_", "wide<long>(long)"),
            ("_Z5fixedITnDaLi7EEvv", "fixed<7>()"),
            // `S_` is `sum`, `S0_` is `std::ranges`, and `S1_` is `Row`.
            ("_Z3sumITkNSt6ranges5rangeE3RowEvPS1_", "sum<Row>(Row*)"),
            // `S1_` is the concept, `S2_` its argument, and `S3_` is `End`.
            ("_Z4walkI4IterTkSt12sentinel_forIT_E3EndEvS0_S3_", "walk<Iter, End>(Iter, End)"),
            ("_Z3allITpTkSt8integralJilEEvv", "all<int, long>()"),
            ("_ZN5TkApp3runITk5SmalliEEvv", "TkApp::run<int>()"),
        ] {
            assert_eq!(demangle(symbol), name);
        }
    }

    #[test]
    fn d_and_ocaml_are_demangled() {
        for (symbol, name) in [
            ("_D4shop4Cart5totalMxFNaNbAyaKiZd", "shop.Cart.total(immutable(char)[], ref int)"),
            ("_D4shop__T4sortTiVii3ZQmFAiZv", "shop.sort!(int, 3).sort(int[])"),
            ("_D4shop4mainFZ5innerMFSQv4CartZv", "shop.main().inner(shop.Cart)"),
            ("_DTi16_D4shop4Cart5clearMFZv", "thunk to shop.Cart.clear()"),
            ("_Dmain", "D main"),
            ("_DYNAMIC", "_DYNAMIC"),
            ("_D1aFPQbZv", "_D1aFPQbZv"),
            ("camlStdlib__List__map_482", "Stdlib.List.map_482"),
            ("camlStdlib__List.map_482", "Stdlib.List.map_482"),
            ("camlParser$$3e$3e$3d_91", "Parser.>>=_91"),
            ("caml_alloc", "caml_alloc"),
        ] {
            assert_eq!(demangle(symbol), name);
        }
    }

    #[test]
    fn huge_names_are_truncated_and_stay_apart() {
        let long = "x".repeat(2 * MAX_NAME_BYTES);
        let cpp = |last: &str| demangle(&format!("_ZN{}{long}1{last}Ev", long.len()));
        let rust = |last: &str, hash: u64| demangle(&format!("_ZN{}{long}1{last}17h{hash:016x}E", long.len()));
        let plain = |last: &str| demangle(&("名".repeat(100_000) + last));
        for [one, other] in [[cpp("a"), cpp("b")], [rust("a", 1), rust("b", 1)], [plain("a"), plain("b")]] {
            assert!(one != other && one.len() <= MAX_NAME_BYTES + "....#12345678".len());
        }
        assert_eq!(rust("a", 1), rust("a", 2));
    }
}
