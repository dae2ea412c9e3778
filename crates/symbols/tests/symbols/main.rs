//! Builds real programs, runs them to learn the addresses of their calls, and checks the names.

mod aarch64;
mod allocators;
mod damage;
mod debug_files;
mod debuginfod;
mod dwarf_forms;
mod identity;
mod languages;
mod symbol_tables;
mod workshop;
