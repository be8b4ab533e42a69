//! Performance monitoring units, as sysfs describes them.

use std::fs;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

const CONFIG_WORDS: [&str; 4] = ["config", "config1", "config2", "config3"];

#[derive(Clone, Debug)]
pub struct Pmu {
    pub name: String,
    pub perf_type: u32,
    folder: PathBuf,
}

impl Pmu {
    pub fn all(devices: &Path) -> Vec<Self> {
        let pmu = |name: String| {
            let folder = devices.join(&name);
            Some(Self { perf_type: fs::read_to_string(folder.join("type")).ok()?.trim().parse().ok()?, name, folder })
        };
        file_names(devices).into_iter().filter_map(pmu).collect()
    }

    /// Whether it counts what a CPU core does, as opposed to a memory controller, say.
    pub fn is_core(&self) -> bool {
        self.name == "cpu" || self.folder.join("cpus").exists()
    }

    /// Read anew each time, as a CPU joins the list only when it comes online.
    fn cpus(&self) -> Option<Vec<RangeInclusive<u32>>> {
        let list = self.read("cpus").or_else(|| self.read("cpumask"))?;
        Some(ranges(&list).unwrap_or_default())
    }

    pub fn covers(&self, cpu: u32) -> bool {
        self.cpus().is_none_or(|cpus| cpus.iter().any(|range| range.contains(&cpu)))
    }

    pub fn first_cpu(&self) -> Option<u32> {
        Some(*self.cpus()?.first()?.start())
    }

    pub fn event_names(&self) -> Vec<String> {
        let mut names = file_names(&self.folder.join("events"));
        names.retain(|name| ![".scale", ".unit", ".per-pkg", ".snapshot"].iter().any(|note| name.ends_with(note)));
        names
    }

    /// The terms that one of its named events stands for.
    pub fn event(&self, name: &str) -> Option<String> {
        let name = self.event_names().into_iter().find(|known| known.eq_ignore_ascii_case(name))?;
        self.read(&format!("events/{name}"))
    }

    /// Packs terms such as `event=0x3c,umask=1,inv` into the config words. A term may name an event.
    pub fn encode(&self, terms: &str) -> Result<[u64; 4]> {
        let expanded: Vec<_> = terms.split(',').map(|term| self.event(term).unwrap_or(term.to_owned())).collect();
        let terms: Vec<_> = expanded.iter().flat_map(|terms| terms.split(',')).map(str::trim).collect();
        let mut config = [0; 4];
        for (index, term) in terms.iter().enumerate() {
            let (field, value) = term.split_once('=').unwrap_or((term, "1"));
            if terms[index + 1..].iter().any(|later| later.split('=').next() == Some(field)) {
                continue;
            }
            match (super::spelling::raw_code(term), field) {
                (Some(code), _) => config[0] = code,
                (_, "period" | "freq") => bail!("its rate is set with -c or -F"),
                _ => {
                    let number = number(value).with_context(|| format!("it needs a number in {field}={value}"))?;
                    self.set(&mut config, field, number)?;
                }
            }
        }
        Ok(config)
    }

    /// A field's format is like `config:0-7,32-35`: the value's low bits go to the first range.
    fn set(&self, config: &mut [u64; 4], field: &str, value: u64) -> Result<()> {
        let fields = file_names(&self.folder.join("format"));
        let format = if CONFIG_WORDS.contains(&field) {
            Some(format!("{field}:0-63"))
        } else if fields.iter().any(|known| known == field) {
            self.read(&format!("format/{field}"))
        } else {
            bail!("{} has no event or field {field:?} (its fields: {})", self.name, fields.join(", "));
        };
        let place = format.as_deref().and_then(|format| {
            let (word, bits) = format.split_once(':')?;
            let bits = ranges(bits).filter(|bits| bits.iter().all(|range| *range.end() < u64::BITS))?;
            Some((CONFIG_WORDS.iter().position(|known| *known == word)?, bits))
        });
        let (word, bits) = place.with_context(|| format!("the format of {}'s {field} is not understood", self.name))?;
        let mut rest = value;
        for bit in bits.into_iter().flatten() {
            config[word] = config[word] & !(1 << bit) | (rest & 1) << bit;
            rest >>= 1;
        }
        ensure!(rest == 0, "{value:#x} is too large for {field}");
        Ok(())
    }

    fn read(&self, file: &str) -> Option<String> {
        Some(fs::read_to_string(self.folder.join(file)).ok()?.trim().to_owned())
    }
}

fn file_names(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names: Vec<_> = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    names.sort();
    names
}

/// The kernel's lists, such as `0-3,8`.
fn ranges(list: &str) -> Option<Vec<RangeInclusive<u32>>> {
    let range = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        Some(first.parse().ok()?..=last.parse().ok()?)
    };
    list.split(',').map(range).collect()
}

fn number(text: &str) -> Option<u64> {
    match text.to_ascii_lowercase().strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        None => text.parse().ok(),
    }
}
