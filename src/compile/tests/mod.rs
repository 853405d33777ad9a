mod cache;
mod graphs;
mod growth;
mod text;
mod whole;
