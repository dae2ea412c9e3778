//! The functions of `memline.h`, which has their contract.

mod arenas;
