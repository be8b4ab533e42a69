//! Names the frames of a recording.

use std::sync::Arc;

use indexmap::IndexSet;

use super::{Answer, Options, Place, file};
use crate::binary::Binary;
use crate::recording::{Frame, FrameName, Location, Module, ModuleKind, Names};

pub struct Namer {
    options: Options,
}

impl Namer {
    pub fn new(options: Options) -> Self {
        Self { options }
    }

    pub fn name(&mut self, modules: &[Module], frames: &[Frame], binaries: &[Option<Arc<Binary>>]) -> Names {
        let mut strings = IndexSet::<Arc<str>>::from_iter(["".into()]);
        let mut names = Names::default();
        for (index, module) in modules.iter().enumerate() {
            let own: Vec<_> = (0..).zip(frames).filter(|(_, frame)| frame.module as usize == index).collect();
            let answers = match module.kind() {
                _ if own.is_empty() => continue,
                ModuleKind::File | ModuleKind::Vdso => {
                    let offsets: Vec<_> = own.iter().map(|(_, frame)| frame.offset).collect();
                    file::name(module, binaries.get(index).and_then(Option::as_deref), &offsets, &self.options)
                }
                _ => Vec::from_iter(own.iter().map(|(_, frame)| match &*frame.symbol {
                    "" => Answer::default(),
                    symbol => Answer {
                        places: vec![Place { function: symbol.into(), ..Place::default() }],
                        offset_in_function: Some(frame.offset),
                    },
                })),
            };
            for ((frame, _), answer) in own.into_iter().zip(answers) {
                let locations = answer.places.into_iter().map(|place| Location {
                    function: strings.insert_full(place.function).0 as u32,
                    file: strings.insert_full(place.file).0 as u32,
                    line: place.line,
                });
                names.frames.push(FrameName {
                    frame,
                    locations: locations.collect(),
                    offset_in_function: answer.offset_in_function,
                });
            }
        }
        Names { strings: strings.iter().map(|text| text.to_string()).collect(), ..names }
    }
}
