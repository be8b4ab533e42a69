//! Which package has a file's debug data, by the records of the distribution that it runs in.

use std::io::Read;
use std::path::Path;

use rustc_hash::FxHashMap;
use spent_sys::files::Root;

const MAX_RECORD_BYTES: u64 = 64 << 20;
/// The most that is read of all packages' lists of files.
const MAX_LISTS_BYTES: usize = 256 << 20;

fn read(root: &Root, path: &str) -> Option<String> {
    let mut bytes = Vec::new();
    root.open(Path::new(path)).ok()?.take(MAX_RECORD_BYTES).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8(bytes).unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned()))
}

/// A path in the form that doesn't depend on whether /lib and /bin were merged into /usr.
fn unmerged(path: &str) -> &str {
    path.strip_prefix("/usr").unwrap_or(path)
}

fn is_packaged(path: &str) -> bool {
    ["/bin/", "/sbin/", "/lib", "/games/", "/share/", "/boot/"].iter().any(|top| unmerged(path).starts_with(top))
}

/// The records may be a container's, and their names end up in advice to run a command.
fn is_package_name(name: &str) -> bool {
    name.len() < 100 && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+-._".contains(&byte))
}

/// Most of Debian's debug packages are named by rule; the older ones are not.
fn debian_debug_package(package: &str, architecture: &str) -> String {
    let first_words = |count| Vec::from_iter(package.split('-').take(count)).join("-");
    if package == "libc6" {
        format!("{package}-dbg")
    } else if let Some(release) =
        ["linux-image-", "linux-modules-extra-", "linux-modules-"].iter().find_map(|kind| package.strip_prefix(kind))
    {
        // Debian's kernels are named for an architecture, and Ubuntu's for a use.
        let release = release.trim_end_matches("-unsigned");
        format!("linux-image-{release}-{}", if release.ends_with(architecture) { "dbg" } else { "dbgsym" })
    } else if package.trim_start_matches("lib").starts_with("python3.") {
        first_words(1) + "-dbg"
    } else if package.starts_with("openjdk-") {
        first_words(2) + "-dbg"
    } else {
        format!("{package}-dbgsym")
    }
}

fn field<'a>(record: &'a str, prefix: &str) -> Option<&'a str> {
    record.lines().find_map(|line| line.strip_prefix(prefix)).filter(|name| is_package_name(name))
}

/// The paths that are still sought, each with its positions in the answer.
type Sought<'a> = FxHashMap<&'a str, Vec<usize>>;

fn search_dpkg(root: &Root, sought: &mut Sought, remedies: &mut [Option<String>]) -> Option<()> {
    let status = read(root, "/var/lib/dpkg/status")?;
    let mut packages: Vec<_> =
        status.split("\n\n").filter_map(|record| Some((field(record, "Package: ")?, record))).collect();
    // A package is often named like its file, so most searches end after a few lists.
    let parts = sought.keys().flat_map(|path| path.rsplit('/').take(3));
    let hints: Vec<_> =
        parts.filter_map(|part| part.split(['.', '-']).next()).filter(|hint| hint.len() > 3).take(256).collect();
    packages.sort_by_cached_key(|(package, _)| !hints.iter().any(|hint| package.contains(hint)));
    let is_kernels = |path: &&str| path.starts_with("/boot/") || path.starts_with("/lib/modules/");
    let mut bytes_read = 0;
    for (package, record) in packages {
        if sought.is_empty() || bytes_read > MAX_LISTS_BYTES {
            break;
        }
        // Many kernels come from no package, which must not take every list to learn.
        if !package.starts_with("linux-") && sought.keys().all(is_kernels) {
            continue;
        }
        let architecture = field(record, "Architecture: ").unwrap_or("all");
        let list = read(root, &format!("/var/lib/dpkg/info/{package}.list"))
            .or_else(|| read(root, &format!("/var/lib/dpkg/info/{package}:{architecture}.list")))
            .unwrap_or_default();
        bytes_read += list.len();
        for index in list.lines().filter_map(|path| sought.remove(unmerged(path))).flatten() {
            remedies[index] = Some(format!("install {}", debian_debug_package(package, architecture)));
        }
    }
    Some(())
}

fn search_apk(root: &Root, sought: &mut Sought, remedies: &mut [Option<String>]) -> Option<()> {
    for record in read(root, "/lib/apk/db/installed")?.split("\n\n") {
        let Some(origin) = field(record, "o:") else { continue };
        let mut directory = "";
        for line in record.lines() {
            directory = line.strip_prefix("F:").unwrap_or(directory);
            let found =
                line.strip_prefix("R:").and_then(|name| sought.remove(unmerged(&format!("/{directory}/{name}"))));
            found.into_iter().flatten().for_each(|index| remedies[index] = Some(format!("install {origin}-dbg")));
        }
    }
    Some(())
}

/// For distributions whose database is slow to ask, but that find debug files by build ID.
fn by_distribution(release: &str, build_id: &[u8]) -> Option<String> {
    let ids = release.lines().filter(|line| line.starts_with("ID"));
    let is_like = |name| ids.clone().any(|line| line.split(['=', '"', ' ']).any(|word| word == name));
    let (first, rest) = build_id.split_first()?;
    if is_like("fedora") || is_like("rhel") {
        Some(format!(
            "run dnf --enablerepo='*debug*' install /usr/lib/debug/.build-id/{first:02x}/{}.debug",
            hex::encode(rest)
        ))
    } else if is_like("suse") {
        Some(format!("run zypper install -C 'debuginfo(build-id)={}'", hex::encode(build_id)))
    } else {
        is_like("arch").then(|| "set DEBUGINFOD_URLS=https://debuginfod.archlinux.org".to_owned())
    }
}

/// For each path and build ID, how to install its debug data, if a package in this root has the file.
pub fn debug_packages(root: &Root, files: &[(&str, &[u8])]) -> Vec<Option<String>> {
    let (mut sought, mut remedies) = (Sought::default(), vec![None; files.len()]);
    for (index, (path, _)) in files.iter().enumerate().filter(|(_, file)| is_packaged(file.0)) {
        sought.entry(unmerged(path)).or_default().push(index);
    }
    if !sought.is_empty()
        && search_dpkg(root, &mut sought, &mut remedies).is_none()
        && search_apk(root, &mut sought, &mut remedies).is_none()
        && let Some(release) = read(root, "/etc/os-release")
    {
        sought.into_values().flatten().for_each(|index| remedies[index] = by_distribution(&release, files[index].1));
    }
    remedies
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn debian_names_its_debug_packages_by_rule_with_exceptions() {
        let packages = ["redis-tools", "libc6", "python3.11-minimal", "openjdk-17-jre-headless"];
        let expected = ["redis-tools-dbgsym", "libc6-dbg", "python3.11-dbg", "openjdk-17-dbg"];
        assert_eq!(packages.map(|package| debian_debug_package(package, "amd64")), expected);
        for (package, architecture, expected) in [
            ("linux-image-6.1.0-9-amd64", "amd64", "linux-image-6.1.0-9-amd64-dbg"),
            ("linux-image-6.1.0-9-arm64", "arm64", "linux-image-6.1.0-9-arm64-dbg"),
            ("linux-modules-6.8.0-9-generic", "amd64", "linux-image-6.8.0-9-generic-dbgsym"),
        ] {
            assert_eq!(debian_debug_package(package, architecture), expected);
        }
    }

    #[test]
    fn a_relative_of_fedora_installs_by_build_id() {
        let remedy = by_distribution("NAME=Rocky\nID=\"rocky\"\nID_LIKE=\"rhel centos\"\n", &[0xab, 0xcd]).unwrap();
        assert!(remedy.ends_with("install /usr/lib/debug/.build-id/ab/cd.debug"), "{remedy}");
        assert_eq!(by_distribution("ID=nixos\n", &[0xab, 0xcd]), None);
    }
}
