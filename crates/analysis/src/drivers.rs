//! The host memory that accelerators' drivers take.

use crate::{Api, CallTree, Kind, Site};

impl CallTree {
    /// The API whose driver took the host memory of `site` for itself, directly or through other libraries.
    pub fn driver_of(&self, site: &Site) -> Option<Api> {
        (self.has_drivers && matches!(site.kind, Kind::Heap | Kind::Mapped)).then_some(())?;
        let modules =
            self.frame_ids(site.stack).filter_map(|frame| Some(self.module(self.module_of(frame)?)));
        // A driver also calls back into the program.
        modules
            .take_while(|module| !module.is_executable)
            .find_map(|module| Api::from_number(module.driver_api.into()))
    }
}
