mod cache;
mod graphs;
mod text;
