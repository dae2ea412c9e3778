//! Which compiler built a file, as far as a stripped one still tells.

use memchr::memmem;
use object::ObjectSection;

use crate::ModuleIdentity;

/// Whether rustc compiled some of `module`. It is false if the file is missing or is another build.
pub fn has_rust(module: &ModuleIdentity) -> bool {
    let Ok(elf) = module.open_at(&module.path) else { return false };
    let mut comments = elf.sections_named(".comment").filter_map(|section| section.data().ok());
    comments.any(|text| memmem::find(text, b"rustc version ").is_some())
}
