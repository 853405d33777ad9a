//! What passes between the daemon and a trainer: socket messages and shared-memory slots.

mod message;
mod path;
mod slot;
mod wire;

pub use message::{
    CategoriesRequest, ErrorKind, GraphProgress, Hello, Lap, PROTOCOL_VERSION, Parent, Refusal, Reply, Request,
    SwitchId,
};
pub use path::{client_socket_paths, user_socket_path};
pub use slot::{Slot, SlotView};
pub use wire::{DescriptorReader, MAX_REQUEST_BYTES, encode_line, send_with_descriptor};
