//! Decodes what a walker wrote.

use std::sync::Arc;

use spent_ebpf::runtimes::chain::{Entry, ending, kind};
use spent_recording::{Address, PprofLabel};

use super::code::MAX_NAME_BYTES;
use super::{Code, by_id};

const ENTRY_BYTES: usize = size_of::<Entry>();
/// Room is made for no more at first, since the rest of a long chain may be descriptions.
const USUAL_LINKS: usize = 128;

#[derive(Clone, Default)]
pub struct Chain {
    /// The ID of the interpreter whose addresses were used.
    pub interpreter: u64,
    pub own: ThreadChain,
    /// There if the thread waits for the runtime's global lock. Its state is 0 if the holder is not known.
    pub lock_holder: Option<ThreadChain>,
    /// An address for want of which the chain is broken. The kernel can read it once user space has.
    pub unreadable: Option<Address>,
    /// By ID.
    pub described: Vec<(u64, Arc<Code>)>,
    /// In the order of their keys.
    pub labels: Vec<PprofLabel>,
}

#[derive(Clone)]
pub struct ThreadChain {
    /// The address of the runtime's state for the thread, or 0.
    pub state: u64,
    /// From the innermost on.
    pub links: Vec<Link>,
    /// One of [`ending`].
    pub ending: u32,
}

/// As the entries of the same [`kind`]s.
#[derive(Clone)]
pub enum Link {
    /// It has its code once that is looked up and found.
    Frame {
        id: u64,
        position: u32,
        code: Option<Arc<Code>>,
    },
    StackAnchor(u64),
    EvaluatorAnchor,
    FiberRoot,
}

/// What a walker copied of one function.
pub struct Description<'a> {
    pub first_line: u32,
    pub dialect: u16,
    pub parts: Vec<Part<'a>>,
}

#[derive(Clone, Copy)]
pub struct Part<'a> {
    pub bytes: &'a [u8],
    pub detail: u16,
}

impl<'a> Part<'a> {
    pub fn name_bytes(self) -> &'a [u8] {
        &self.bytes[..self.bytes.len().min(MAX_NAME_BYTES)]
    }

    pub fn name(self) -> String {
        String::from_utf8_lossy(self.name_bytes()).into_owned()
    }
}

impl Default for ThreadChain {
    fn default() -> Self {
        Self { state: 0, links: Vec::new(), ending: ending::TOO_DEEP }
    }
}

fn take_entry(bytes: &mut &[u8]) -> Option<Entry> {
    Some(bytemuck::pod_read_unaligned(bytes.split_off(..ENTRY_BYTES)?))
}

/// The inner `None` is for a part that could not be read.
fn take_part<'a>(bytes: &mut &'a [u8]) -> Option<Option<Part<'a>>> {
    let mut rest = *bytes;
    let Entry { value, number, detail, .. } = take_entry(&mut rest).filter(|entry| entry.kind == kind::PART)?;
    let padded = rest.split_off(..(number as usize).next_multiple_of(ENTRY_BYTES))?;
    *bytes = rest;
    Some((value == 0).then(|| Part { bytes: &padded[..number as usize], detail }))
}

impl Chain {
    /// `None` if it does not start as a chain does.
    pub fn decode(mut bytes: &[u8]) -> Option<Self> {
        let first = take_entry(&mut bytes).filter(|entry| entry.kind == kind::INTERPRETER)?;
        let (runtime, mut chain) = (by_id(first.detail)?, Self { interpreter: first.value, ..Self::default() });
        let mut lacks_part = false;
        chain.own.links.reserve((bytes.len() / ENTRY_BYTES).min(USUAL_LINKS));
        while let Some(Entry { value, number, kind, detail }) = take_entry(&mut bytes) {
            let thread = chain.lock_holder.as_mut().unwrap_or(&mut chain.own);
            match kind {
                kind::THREAD if thread.state == 0 => thread.state = value,
                kind::FRAME => thread.links.push(Link::Frame { id: value, position: number, code: None }),
                kind::STACK_ANCHOR => thread.links.push(Link::StackAnchor(value)),
                kind::EVALUATOR_ANCHOR => thread.links.push(Link::EvaluatorAnchor),
                kind::FIBER_ROOT => thread.links.push(Link::FiberRoot),
                kind::END => {
                    thread.ending = number;
                    let is_wanted = value != 0 && (lacks_part || number == ending::BROKEN);
                    chain.unreadable = chain.unreadable.or(is_wanted.then_some(Address(value)));
                }
                kind::LOCK_WAIT => chain.lock_holder = Some(ThreadChain { state: value, ..ThreadChain::default() }),
                kind::CODE => {
                    let parts = Vec::from_iter(std::iter::from_fn(|| take_part(&mut bytes)));
                    let parts: Option<Vec<_>> = parts.into_iter().collect();
                    lacks_part |= parts.is_none();
                    let description = parts.map(|parts| Description { first_line: number, dialect: detail, parts });
                    let code = description.and_then(|description| runtime.decode(&description));
                    chain.described.extend(code.map(|code| (value, Arc::new(code))));
                }
                kind::LABEL => {
                    let mut text = || take_part(&mut bytes).flatten().map(Part::name);
                    chain.labels.extend(text().zip(text()).map(|(key, value)| PprofLabel { key, value }));
                }
                _ => {}
            }
        }
        chain.labels.sort();
        chain.labels.dedup_by(|next, last| next.key == last.key);
        Some(chain)
    }

    pub fn bytes(&self) -> usize {
        let links = |thread: &ThreadChain| size_of_val(&thread.links[..]);
        let labels = self.labels.iter().map(|label| size_of_val(label) + label.key.len() + label.value.len());
        size_of::<Self>() + labels.sum::<usize>() + links(&self.own) + self.lock_holder.as_ref().map_or(0, links)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn any_description_gives_bounded_names_and_a_line_for_any_position(
            runtime in 1..=3u32,
            dialect in 9..16u32,
            first_line: u32,
            position: u32,
            parts in prop::collection::vec((prop::collection::vec(any::<u8>(), 0..300), 0..5u32), 0..7),
        ) {
            let mut bytes = bytemuck::cast_slice(&[Entry::interpreter(1, runtime), Entry::code(7, first_line, dialect)]).to_vec();
            for (part, detail) in parts {
                bytes.extend(bytemuck::bytes_of(&Entry::part(part.len() as u32, detail, true)));
                bytes.extend(part);
                bytes.resize(bytes.len().next_multiple_of(ENTRY_BYTES), 0);
            }
            bytes.extend(bytemuck::bytes_of(&Entry::end(ending::WHOLE, 0)));
            let chain = Chain::decode(&bytes).unwrap();
            prop_assert_eq!(chain.own.ending, ending::WHOLE);
            for (_, code) in chain.described {
                code.line_at(position);
                prop_assert!(code.name.len() + code.file.len() <= 12 * MAX_NAME_BYTES);
            }
        }
    }
}
