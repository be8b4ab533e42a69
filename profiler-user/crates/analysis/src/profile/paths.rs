//! Recorded paths, compared as text: the files may be on another machine.

/// What follows a path's last slash.
pub fn file_name(path: &str) -> &str {
    tail(path, 1)
}

/// A path's last `components`, or all of it.
pub fn tail(path: &str, components: usize) -> &str {
    match components.checked_sub(1) {
        Some(skipped) => path.rmatch_indices('/').nth(skipped).map_or(path, |(slash, _)| &path[slash + 1..]),
        None => "",
    }
}

/// How many last components two paths share.
pub fn common_tail(one: &str, other: &str) -> usize {
    one.rsplit('/').zip(other.rsplit('/')).take_while(|(one, other)| one == other).count()
}

/// The shortest tail of `path` in which none of `others` ends.
pub fn unique_tail<'a, 'b>(path: &'a str, others: impl Iterator<Item = &'b str>) -> &'a str {
    tail(path, 1 + others.map(|other| common_tail(path, other)).max().unwrap_or(0))
}

/// Without `.` and `..`, by which compilation units reach one header in different ways.
pub fn normalize(path: &str) -> String {
    let mut kept = Vec::new();
    for component in path.split('/') {
        match component {
            "" | "." => {}
            ".." => _ = kept.pop(),
            name => kept.push(name),
        }
    }
    kept.join("/")
}
