//! What passes between the daemon and a trainer: socket messages and shared-memory slots.

mod message;
mod path;
mod refusal;
mod seed_request;
mod slot;
mod wire;

pub use message::{CategoriesRequest, GraphProgress, Hello, Lap, PROTOCOL_VERSION, Parent, Reply, Request, SwitchId};
pub use path::{client_socket_paths, user_socket_path};
pub use refusal::{ErrorKind, Refusal};
pub use seed_request::{MAX_INLINE_VALUES, SealedValues, SeedRequest, SeedType, TimeFormat};
pub use slot::{Slot, SlotView};
pub use wire::{DescriptorReader, MAX_REQUEST_BYTES, encode_line, receive_with_descriptor, send_with_descriptor};
