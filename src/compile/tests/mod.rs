mod cache;
mod graphs;
