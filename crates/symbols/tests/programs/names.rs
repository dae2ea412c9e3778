//! A call from a method, and one from a function that is inlined.

unsafe extern "C" {
    safe fn mark(site: i32);
}

mod store {
    pub struct Table;

    impl Table {
        #[inline(never)]
        pub fn insert(&self) {
            crate::mark(1);
        }
    }

    #[inline(always)]
    pub fn folded() {
        crate::mark(2);
    }
}

fn main() {
    store::Table.insert();
    store::folded();
}
