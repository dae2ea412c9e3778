//! Over a wrapped jemalloc, the region "work" makes 3 allocations of 1,500,000 bytes, and loses 1,000,000 of them.

use std::alloc::{GlobalAlloc, Layout};
use std::hint::black_box;

mod jemalloc {
    pub struct Allocator;
}

#[link(name = "jemalloc_pic", kind = "static")]
unsafe extern "C" {
    fn mallocx(size: usize, flags: i32) -> *mut u8;
    fn rallocx(block: *mut u8, size: usize, flags: i32) -> *mut u8;
    fn dallocx(block: *mut u8, flags: i32);
}

// SAFETY: the flags are the logarithm of the alignment, as jemalloc has it.
unsafe impl GlobalAlloc for jemalloc::Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the size is not 0.
        unsafe { mallocx(layout.size(), layout.align().ilog2() as i32) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the block is this allocator's.
        unsafe { rallocx(block, size, layout.align().ilog2() as i32) }
    }

    unsafe fn dealloc(&self, block: *mut u8, _: Layout) {
        // SAFETY: the block is this allocator's.
        unsafe { dallocx(block, 0) }
    }
}

#[global_allocator]
static ALLOCATOR: memline_alloc::Tracked<jemalloc::Allocator> = memline_alloc::Tracked::new(jemalloc::Allocator);

fn main() {
    let work = std::thread::spawn(|| {
        let _work = memline_alloc::region(c"work");
        drop(black_box(vec![0u8; 200_000]));
        let mut grown = black_box(Vec::<u8>::with_capacity(300_000));
        grown.reserve_exact(1_000_000);
        std::mem::forget(black_box(grown));
    });
    work.join().unwrap();
}
