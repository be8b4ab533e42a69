//! Values as people type them.

use std::time::Duration;

/// PIDs stop at 2^22, and CPU numbers far below.
const LARGEST_ID: u32 = (1 << 22) - 1;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct IdList(pub Vec<u32>);

/// `30`, `0.5`, `30s`, `1m30s`.
pub fn duration(text: &str) -> Result<Duration, String> {
    let parsed = match text.trim().parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(text).ok(),
    };
    // Every later sum is in 64-bit nanoseconds.
    let parsed = parsed.filter(|duration| duration.as_nanos() < 1 << 62);
    parsed.ok_or_else(|| "write a length of time, such as 30, 500ms or 1m30s".to_owned())
}

/// `0-3,8`, or the words that `pidof` and `pgrep` print.
pub fn id_list(text: &str) -> Result<IdList, String> {
    let mut ids = Vec::new();
    for word in text.split(|c: char| c == ',' || c.is_whitespace()).filter(|word| !word.is_empty()) {
        let (first, last) = word.split_once('-').unwrap_or((word, word));
        match (first.parse::<u32>(), last.parse::<u32>()) {
            (Ok(first), Ok(last)) if first <= last && last <= LARGEST_ID && ids.len() <= LARGEST_ID as usize => {
                ids.extend(first..=last);
            }
            _ => return Err(format!("{word:?} is no number or range up to {LARGEST_ID}; write a list such as 0-3,8")),
        }
    }
    if ids.is_empty() {
        return Err("the list is empty; if it came from pidof or pgrep, no such process runs".to_owned());
    }
    ids.sort_unstable();
    ids.dedup();
    Ok(IdList(ids))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_work_as_typed() {
        for (text, millis) in [("30", 30_000), ("30s", 30_000), ("1m30s", 90_000), (" 0.5 ", 500), ("1.5s", 1500)] {
            assert_eq!(duration(text), Ok(Duration::from_millis(millis)), "{text}");
        }
        for text in ["", "-1", "soon", "inf", "nan", "1e18"] {
            assert!(duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn lists_work_as_typed() {
        assert_eq!(id_list("0-3,8"), Ok(IdList(vec![0, 1, 2, 3, 8])));
        assert_eq!(id_list("42 7\n9, 7"), Ok(IdList(vec![7, 9, 42])));
        for text in ["", "3-1", "x", "0-4000000000"] {
            assert!(id_list(text).is_err(), "{text}");
        }
    }
}
