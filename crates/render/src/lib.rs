//! memline's outputs, one module for each format.

#![forbid(unsafe_code)]

mod endings;
pub mod exports;
pub mod frames_json;
pub mod gate;
pub mod html;
pub mod json;
mod pruned_tree;
pub mod terminal;
pub mod text;
pub mod units;
