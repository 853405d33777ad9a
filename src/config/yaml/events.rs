//! libyaml's events one at a time, behind a safe type.
//!
//! serde_yaml runs the same parser, but through a whole document before it shows any of it.
#![allow(unsafe_code)]

use std::ffi::CStr;
use std::marker::PhantomData;
use std::mem::MaybeUninit;

use libyaml_rs::{self as libyaml, yaml_event_t, yaml_event_type_t, yaml_parser_t};

pub type Anchor = Vec<u8>;

pub enum YamlEvent {
    DocumentStart,
    Scalar {
        anchor: Option<Anchor>,
        bytes: usize,
    },
    Alias(Anchor),
    /// Of a list or a map.
    Start {
        anchor: Option<Anchor>,
    },
    End,
    Other,
}

/// Gives each event with its line, counted from 1. It ends early at a syntax error.
pub struct YamlEvents<'a> {
    /// It points to itself, so it is on the heap, and is reached through this pointer alone.
    parser: *mut yaml_parser_t,
    text: PhantomData<&'a str>,
}

impl<'a> YamlEvents<'a> {
    pub fn new(text: &'a str) -> Self {
        let parser = Box::into_raw(Box::<yaml_parser_t>::new_uninit()).cast();
        // SAFETY: the first call fills the whole parser in, and cannot fail, since it aborts when memory runs out.
        // The text outlives the parser.
        unsafe {
            let _ = libyaml::yaml_parser_initialize(parser);
            libyaml::yaml_parser_set_encoding(parser, libyaml::YAML_UTF8_ENCODING);
            libyaml::yaml_parser_set_input_string(parser, text.as_ptr(), text.len() as u64);
        }
        Self { parser, text: PhantomData }
    }
}

impl Iterator for YamlEvents<'_> {
    type Item = (YamlEvent, u64);

    fn next(&mut self) -> Option<Self::Item> {
        let mut event = MaybeUninit::uninit();
        // SAFETY: the parser is live. The event is read only if the parser has filled it in, and is deleted once.
        unsafe {
            if libyaml::yaml_parser_parse(self.parser, event.as_mut_ptr()).fail {
                return None;
            }
            let event = event.assume_init_mut();
            let item = copied(event).map(|copy| (copy, event.start_mark.line + 1));
            libyaml::yaml_event_delete(event);
            item
        }
    }
}

impl Drop for YamlEvents<'_> {
    fn drop(&mut self) {
        // SAFETY: the pointer came from a box in `new`, which initialised it, and nothing uses it after this.
        unsafe {
            libyaml::yaml_parser_delete(self.parser);
            drop(Box::from_raw(self.parser.cast::<MaybeUninit<yaml_parser_t>>()));
        }
    }
}

/// None at the end of the text.
///
/// # Safety
///
/// The event must be as the parser gave it.
unsafe fn copied(event: &yaml_event_t) -> Option<YamlEvent> {
    use yaml_event_type_t::*;
    // SAFETY: an event's type says which field of the union it has, and an anchor is null or ends in a zero byte.
    unsafe {
        let anchor = |name: *mut u8| (!name.is_null()).then(|| CStr::from_ptr(name.cast()).to_bytes().to_vec());
        Some(match event.type_ {
            YAML_NO_EVENT | YAML_STREAM_END_EVENT => return None,
            YAML_DOCUMENT_START_EVENT => YamlEvent::DocumentStart,
            YAML_SCALAR_EVENT => {
                YamlEvent::Scalar { anchor: anchor(event.data.scalar.anchor), bytes: event.data.scalar.length as usize }
            }
            YAML_ALIAS_EVENT => YamlEvent::Alias(anchor(event.data.alias.anchor).unwrap_or_default()),
            YAML_SEQUENCE_START_EVENT => YamlEvent::Start { anchor: anchor(event.data.sequence_start.anchor) },
            YAML_MAPPING_START_EVENT => YamlEvent::Start { anchor: anchor(event.data.mapping_start.anchor) },
            YAML_SEQUENCE_END_EVENT | YAML_MAPPING_END_EVENT => YamlEvent::End,
            _ => YamlEvent::Other,
        })
    }
}
