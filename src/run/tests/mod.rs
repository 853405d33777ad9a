mod connection;
mod host;
mod model;
mod orders;
mod simulation;
mod timeline;
mod trainer;
