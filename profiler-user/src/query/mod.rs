//! Selects and sums samples as they stream from recordings.
