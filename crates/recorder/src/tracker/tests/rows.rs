//! Home rows and guest rows.

use std::collections::BTreeSet;

use memline_layout::{BlindSpot, SiteId};

use super::new_state;
use crate::tracker::live::RowId;
use crate::tracker::rows::site_of;
use crate::tracker::testing;

#[test]
fn a_state_has_one_row_for_a_site_whoever_allocated_the_block() {
    let process = testing::process();
    let [mut home, mut guest, mut third] = [(); 3].map(|()| new_state(process));
    // These are far more than the first table of guests holds, and than the cache does.
    let homes: Vec<_> = (0..3000).map(|site| home.rows.add_home(site).unwrap().0).collect();
    let guests: Vec<_> = homes.iter().map(|&id| guest.rows.counterpart(id).unwrap().0).collect();
    let mut all = BTreeSet::new();
    for (site, (&at_home, &as_guest)) in (0..).zip(homes.iter().zip(&guests)) {
        assert_eq!(guest.rows.counterpart(at_home).unwrap().0.get(), as_guest.get());
        let [by_home, by_guest] = [at_home, as_guest].map(|id| third.rows.counterpart(id).unwrap());
        assert_eq!((by_home.0.get(), site_of(by_home.1)), (by_guest.0.get(), SiteId(site)));
        let owners = [&home, &guest, &third].map(|state| state.rows.own(as_guest).is_some());
        assert_eq!(owners, [false, true, false]);
        all.extend([at_home, as_guest, by_home.0].map(RowId::get));
    }
    assert_eq!(all.len(), 3 * homes.len());
}

#[test]
fn an_id_that_no_row_has_leads_nowhere() {
    let mut state = new_state(testing::process());
    state.rows.add_home(0).unwrap();
    // The first is in the file's header, and the others are beyond all that is mapped.
    for id in [1, 1 << 20, u32::MAX].map(|number| RowId::new(number).unwrap()) {
        assert!(state.rows.own(id).is_none());
        assert_eq!(state.rows.counterpart(id).err(), Some(BlindSpot::LostChild));
    }
}
