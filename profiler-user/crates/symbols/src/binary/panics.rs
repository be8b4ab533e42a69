//! Keeps a parser's panic from ending the program: one damaged file spoils only itself.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

thread_local! {
    static IS_CATCHING: Cell<bool> = const { Cell::new(false) };
}

/// Runs `parse`, and returns `None` if it panics. The panic goes to the debug log, not to the screen.
/// The caller must not trust anything that `parse` was changing.
pub fn catch_panic<T>(parse: impl FnOnce() -> T) -> Option<T> {
    static HOOK: Once = Once::new();
    HOOK.call_once(hide_caught_panics);
    let was_catching = IS_CATCHING.replace(true);
    let result = panic::catch_unwind(AssertUnwindSafe(parse));
    IS_CATCHING.set(was_catching);
    result.ok()
}

/// Keeps caught panics from the current panic hook. Call it after installing a hook.
pub fn hide_caught_panics() {
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |panic| match IS_CATCHING.get() && !cfg!(fuzzing) {
        true => log::debug!("a parser {panic}"),
        false => report(panic),
    }));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_spoils_only_the_innermost_call() {
        let parse = |bytes: &[u8]| catch_panic(|| bytes[1]);
        assert_eq!(catch_panic(|| [parse(&[7]), parse(&[7, 8])]), Some([None, Some(8)]));
        assert!(!IS_CATCHING.get());
    }
}
