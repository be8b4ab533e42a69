//! Events, privileges and what the machine allows.
