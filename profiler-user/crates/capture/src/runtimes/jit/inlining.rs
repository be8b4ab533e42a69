//! The functions that a piece of compiled code runs at each of its places.

use std::sync::Arc;

use spent_recording::Tier;

use crate::runtimes::Code;
use crate::stack::RawFrame;

/// No compiler inlines nearly so deep.
pub const MAX_DEPTH: usize = 256;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct ScopeId(u32);

/// A line of a function, and the call that it was inlined at.
struct Scope {
    code: Arc<Code>,
    line: u32,
    caller: Option<ScopeId>,
}

#[derive(Default)]
pub struct Inlining {
    scopes: Vec<Scope>,
    /// By offset in the code.
    pub places: Vec<(u32, ScopeId)>,
}

impl Inlining {
    pub fn add_scope(&mut self, code: Arc<Code>, line: u32, caller: Option<ScopeId>) -> ScopeId {
        self.scopes.push(Scope { code, line, caller });
        ScopeId(self.scopes.len() as u32 - 1)
    }

    /// The innermost first.
    pub fn frames(&self, innermost: ScopeId) -> impl Iterator<Item = RawFrame> {
        let scope = |id: ScopeId| &self.scopes[id.0 as usize];
        std::iter::successors(Some(scope(innermost)), move |callee| callee.caller.map(scope)).map(|scope| {
            let tier = if scope.caller.is_some() { Tier::Inlined } else { Tier::Compiled };
            RawFrame::Script { code: scope.code.clone(), line: scope.line, tier }
        })
    }

    pub fn bytes(&self) -> usize {
        size_of::<Self>() + size_of_val(&self.scopes[..]) + size_of_val(&self.places[..])
    }
}
