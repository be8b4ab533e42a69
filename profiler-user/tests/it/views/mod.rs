//! Reports and exports of real recordings.
