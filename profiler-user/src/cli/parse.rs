//! Values as people type them.

use std::time::Duration;

/// PIDs stop at 2^22, and CPU numbers far below.
const LARGEST_ID: u32 = (1 << 22) - 1;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct IdList(pub Vec<u32>);

/// `30`, `0.5`, `.5s`, `10S`, `1m30s`.
pub fn duration(text: &str) -> Result<Duration, String> {
    if text.split(|c: char| !c.is_alphabetic()).any(|unit| unit == "M") {
        return Err("M could be minutes or months; write 1m or 1month".to_owned());
    }
    let text = text.trim().to_lowercase();
    let text = if text.starts_with('.') && text != "." { format!("0{text}") } else { text };
    let parsed = match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(&text).ok(),
    };
    // Every later sum is in 64-bit nanoseconds.
    let parsed = parsed.filter(|duration| duration.as_nanos() < 1 << 62);
    parsed.ok_or_else(|| "write a length of time, such as 30, 500ms or 1m30s".to_owned())
}

/// `99`, `99Hz`, `4kHz`.
pub fn frequency(text: &str) -> Result<u64, String> {
    let text = text.trim().to_lowercase();
    let number = text.strip_suffix("hz").unwrap_or(&text);
    let (number, scale) = number.strip_suffix('k').map_or((number, 1), |thousands| (thousands, 1000));
    let hertz = number.trim_end().parse::<u64>().ok().and_then(|number| number.checked_mul(scale));
    hertz.filter(|&hertz| hertz > 0).ok_or_else(|| "write a whole number above 0, such as 99 or 99Hz".to_owned())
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
        for text in ["", "-1", "soon", "inf", "nan", "1e18", "."] {
            assert!(duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_unit_may_be_in_capitals_unless_that_is_ambiguous() {
        for (text, millis) in [(".5s", 500), ("10S", 10_000), ("5MS", 5), ("2 Min", 120_000), ("1H", 3_600_000)] {
            assert_eq!(duration(text), Ok(Duration::from_millis(millis)), "{text}");
        }
        for text in ["1M", "1 M", "1h30M", "1M30s"] {
            assert!(duration(text).unwrap_err().contains("1m or 1month"), "{text}");
        }
        assert!(duration("1month").unwrap() > Duration::from_secs(28 * 86_400));
    }

    #[test]
    fn frequencies_work_as_typed() {
        assert_eq!(["99", "99Hz", " 99 hz", "4kHz"].map(frequency), [Ok(99), Ok(99), Ok(99), Ok(4000)]);
        for text in ["", "0", "Hz", "-1", "1.5", "99ms"] {
            assert!(frequency(text).is_err(), "{text}");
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
