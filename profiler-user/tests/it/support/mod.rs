//! What the tests share: declaring a test, building a workload, running `spent`, reading its output.

mod case;
mod profile;
mod run;
mod setting;
mod shared;
mod steady;
mod workload;

pub use case::Need::*;
pub use case::{Case, Need, Place, in_guest};
pub use profile::{Frame, NEARLY_ALL, Profile, Row, assert_near, sampling_error};
pub use run::{Ran, Running, Scratch, run, wait_until};
pub use rustix::process::Signal;
pub use setting::Setting;
pub use shared::SHARED_FOLDER_VARIABLE;
pub use steady::SteadyRecording;
pub use workload::{c, compile, compile_java, go, go_with, with_tokio, workload_source};

/// Registers the test function that follows, with its [`Place`] and its [`Need`]s:
/// `case!(the_behaviour, Both, Root, Tool("cc"));`
macro_rules! case {
    ($name:ident, $place:ident $(, $need:expr)* $(,)?) => {
        inventory::submit! {
            $crate::support::Case {
                path: concat!(module_path!(), "::", stringify!($name)),
                place: $crate::support::Place::$place,
                needs: &[$($need),*],
                run: $name,
            }
        }
    };
}
