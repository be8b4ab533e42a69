//! A recording reads the same on any architecture. fixtures/README.md says how these were made.

use crate::support::*;

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures");

case!(a_recording_of_either_architecture_has_its_functions_and_instructions, Host, EachArch);
fn a_recording_of_either_architecture_has_its_functions_and_instructions() {
    let scratch = Scratch::new();
    for (arch, division) in [("x86_64", " div "), ("aarch64", " udiv ")] {
        let (folder, recording) = (format!("{FIXTURES}/{arch}"), format!("{FIXTURES}/{arch}/profile.spent"));
        let profile = scratch.profile_of(&recording, &[]);
        assert_eq!(profile.info["arch"], arch);
        profile.assert_share(1.0, |row| row.has("work"), |row| row.passes(&["main", "work"]));
        let listing = scratch.spent(&["annotate", &recording, "-f", "work", "--asm", "--debug-dir", &folder]);
        let listing = listing.succeeded().stdout;
        assert!(listing.lines().any(|line| line.contains(division)), "{listing}");
        let listing = scratch.spent(&["annotate", &recording, "-f", "main", "--asm", "--debug-dir", &folder]);
        assert!(listing.stdout.contains("→ work"), "{}", listing.stdout);
    }
}
