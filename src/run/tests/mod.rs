mod connection;
mod host;
mod memory;
mod model;
mod orders;
mod simulation;
mod timeline;
mod trainer;
