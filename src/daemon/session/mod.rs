//! One client's connection, from its greeting to its end.

mod categories;
mod feeder;
mod greeting;
mod ids;
mod info;
mod job;
mod link;
mod place;
mod requests;
mod slot_store;
mod socket;
mod trainer;

pub use greeting::Greeter;
pub use trainer::TrainerServices;
