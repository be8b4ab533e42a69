//! The patterns of `-f` and `-m`.

use std::convert::Infallible;
use std::path::Path;
use std::str::FromStr;

use glob::Pattern;

/// Ties a pattern to the start of a name.
const OUTERMOST_SCOPE: &str = "::";

#[derive(Clone)]
pub struct Glob {
    pub text: String,
    /// Absent for a name such as `operator[]`, which then matches only itself.
    pattern: Option<Pattern>,
}

impl FromStr for Glob {
    type Err = Infallible;

    fn from_str(text: &str) -> Result<Self, Infallible> {
        Ok(Self { text: text.to_owned(), pattern: Pattern::new(text.trim_start_matches(OUTERMOST_SCOPE)).ok() })
    }
}

/// What comes before the last pair of these brackets.
fn before_last_pair(name: &str, open: char, close: char) -> &str {
    let mut depth = 0;
    let opens_last_pair = |c| {
        depth += i32::from(c == close) - i32::from(c == open);
        c == open && depth == 0
    };
    name.rfind(opens_last_pair).map_or(name, |start| &name[..start])
}

/// `ns::add<int>(int) const`, `ns::add<int>` and `ns::add`. An ABI tag goes with the template's arguments.
fn spellings(name: &str) -> [&str; 3] {
    let without_parameters = before_last_pair(name, '(', ')');
    let mut bare = without_parameters;
    if bare.ends_with('>') {
        bare = before_last_pair(bare, '<', '>');
    }
    while let Some((before, _)) = bare.rsplit_once("[abi:").filter(|(_, tag)| !tag.contains(':')) {
        bare = before;
    }
    [name, without_parameters, bare]
}

/// `Map<a::b>::put` and `put`, for `ns::Map<a::b>::put`. Go has a dot in place of `::`.
fn without_outer_scopes(name: &str) -> impl Iterator<Item = &str> {
    let mut depth = 0;
    name.char_indices().filter_map(move |(at, c)| {
        depth += i32::from("<([".contains(c)) - i32::from(">)]".contains(c));
        let rest = &name[at..];
        rest.strip_prefix("::").or_else(|| rest.strip_prefix('.')).filter(|_| depth == 0)
    })
}

impl Glob {
    fn matches(&self, text: &str) -> bool {
        self.text.trim_start_matches(OUTERMOST_SCOPE) == text
            || self.pattern.as_ref().is_some_and(|pattern| pattern.matches(text))
    }

    pub(super) fn has_wildcard(&self) -> bool {
        self.text.contains(['*', '?', '['])
    }

    /// By its path or its name.
    pub(super) fn matches_file(&self, path: &Path) -> bool {
        path.file_name().into_iter().chain([path.as_os_str()]).any(|name| self.matches(&name.to_string_lossy()))
    }

    /// `name` is the symbol's readable form.
    pub(super) fn matches_function(&self, symbol: &str, name: &str) -> bool {
        let is_in_any_scope = !self.text.starts_with(OUTERMOST_SCOPE);
        let fits = |spelling: &&str| {
            self.matches(spelling) || is_in_any_scope && without_outer_scopes(spelling).any(|rest| self.matches(rest))
        };
        let [whole, without_parameters, bare] = spellings(name);
        let shorter = [without_parameters, bare];
        self.text == symbol || fits(&whole) || shorter.iter().filter(|it| it.len() < whole.len()).any(fits)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fits(glob: &str, name: &str) -> bool {
        glob.parse::<Glob>().unwrap().matches_function("_Z", name)
    }

    #[test]
    fn a_glob_matches_a_name_with_or_without_its_parameters() {
        assert!(fits("ns::add", "ns::add(int, void (*)(int)) const") && fits("ns::*(int)", "ns::add(int)"));
        assert!(fits("Map::operator[]", "Map::operator[](int)") && fits("F::operator()", "F::operator()(int)"));
        assert!(fits("ns::max", "ns::max<int>(int)") && fits("name", "name[abi:cxx11](int)"));
        assert!(!fits("parse", "parse_all"));
    }

    #[test]
    fn outer_scopes_may_be_left_out() {
        let names = [
            "Cache::put(int)",
            "db::Cache<std::string>::put(db::Key const&)",
            "(anonymous namespace)::put(int)",
            "<db::Cache as db::Store>::put",
            "main.(*Cache).put",
        ];
        for name in names {
            assert!(fits("put", name) && fits("pu?", name) && !fits("::put", name), "{name}");
        }
        assert!(fits("Cache::put(int)", "db::Cache::put(int)") && fits("::put", "put(int)"));
        assert!(!fits("put", "Cache::output(int)") && !fits("put", "put::get()") && !fits("Key*", "get(db::Key)"));
    }
}
