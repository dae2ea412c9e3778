//! The text formats of the tools that memline replaces. The recorder and `memline` both read or write them.

#![no_std]
#![forbid(unsafe_code)]

pub mod csv;
pub mod heap_trace;
pub mod proc_metrics;
pub mod region_table;
pub mod xsmem;
