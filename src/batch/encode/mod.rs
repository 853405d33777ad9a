//! The third step: lays a frame out, and then produces each of its arrays straight into the slot.

mod encoder;
mod fields;
mod gather;
mod lists;
mod padding;
mod run_lengths;
mod values;

pub use encoder::{BatchCounts, Encoder, FrameInputs, SizedFrame};
pub use fields::FrameFields;
