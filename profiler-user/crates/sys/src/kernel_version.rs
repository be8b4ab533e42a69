//! The running kernel's upstream version, and whether it is safe to sample on.

use super::machine::{Fault, Finding, kernel_release};

type Version = [u32; 3];

/// Set by those whose kernel has the fix under an older number.
const OVERRIDE: &str = "SPENT_KERNEL_IS_PATCHED";

pub fn check() -> Finding {
    let build = rustix::system::uname().version().to_string_lossy().into_owned();
    let signature = std::fs::read_to_string("/proc/version_signature").unwrap_or_default();
    let is_patched = std::env::var_os(OVERRIDE).is_some_and(|value| !value.is_empty() && value != "0");
    let release = kernel_release();
    judge(&release, upstream_version(&release, &build, &signature), is_patched)
}

fn judge(release: &str, version: Version, is_patched: bool) -> Finding {
    if can_hang(version) && !is_patched {
        return Err(Fault::new(
            format!("Linux {release} can hang the machine when a sampling interrupt reads a stack"),
            format!("boot 6.1.36, 6.3.10, 6.4 or later; or if this kernel has commit d319f344561d, set {OVERRIDE}=1"),
        ));
    }
    Ok(format!("Linux {release}"))
}

/// In these, a read of user memory into a map takes the vmalloc lock, which the interrupted code may hold.
fn can_hang(version: Version) -> bool {
    matches!(version, [5, 19, _] | [6, 0, _] | [6, 1, ..=35] | [6, 2, _] | [6, 3, ..=9])
}

/// Debian and Ubuntu call every update of a series x.y.0. Debian gives the true version in `uname -v`,
/// and Ubuntu at the end of /proc/version_signature.
fn upstream_version(release: &str, build: &str, signature: &str) -> Version {
    let named = parse(release);
    let of_debian = build.split_whitespace().skip_while(|&word| word != "Debian").nth(1);
    // A package's version may start with an epoch, as in 1:6.1.63-1.
    let stated = of_debian.or(signature.split_whitespace().last()).and_then(|text| text.rsplit(':').next());
    stated.map(parse).filter(|stated| stated[..2] == named[..2]).unwrap_or(named)
}

fn parse(text: &str) -> Version {
    let dotted = text.split(|c: char| !c.is_ascii_digit() && c != '.').next().unwrap_or_default();
    let mut numbers = dotted.split('.').map(|number| number.parse().unwrap_or(0));
    std::array::from_fn(|_| numbers.next().unwrap_or(0))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_accepted(release: &str, build: &str, signature: &str) -> bool {
        judge(release, upstream_version(release, build, signature), false).is_ok()
    }

    #[test]
    fn kernels_that_can_hang_are_refused_unless_they_are_said_to_be_patched() {
        for release in ["5.19.17", "6.0.9", "6.1.0", "6.1.35-1.el9.x86_64", "6.2.16", "6.3.9-arch1-1", "6.1-rc7"] {
            assert!(!is_accepted(release, "#1 SMP", ""), "{release}");
            assert!(judge(release, parse(release), true).is_ok(), "{release}");
        }
        for release in ["5.14.0-570.12.1.el9_6.x86_64", "6.1.36", "6.3.10", "6.4.0", "6.12.1", "7.0.0"] {
            assert!(is_accepted(release, "#1 SMP", ""), "{release}");
        }
    }

    #[test]
    fn a_distributions_kernel_is_judged_by_its_true_version() {
        assert!(is_accepted("6.1.0-59-amd64", "#1 SMP PREEMPT_DYNAMIC Debian 6.1.187-1 (2026-09-07)", ""));
        assert!(!is_accepted("6.1.0-9-amd64", "#1 SMP PREEMPT_DYNAMIC Debian 6.1.27-1 (2023-05-08)", ""));
        assert!(is_accepted("6.1.0-rpi7", "#1 SMP PREEMPT Debian 1:6.1.63-1+rpt1 (2023-11-24)", ""));
        assert!(is_accepted("6.1.0-1036-oem", "#36-Ubuntu SMP", "Ubuntu 6.1.0-1036.36-oem 6.1.57\n"));
    }
}
