//! Finds the sites that hold the most, at the moment when a request is refused.

use memline_layout::SiteId;

use crate::os::pages::Pages;

/// How many are kept.
const LARGEST: usize = 5;

/// The live bytes of each site: a hash table of pairs, with linear probing, at most half full.
pub struct Owners(Pages<u64>);

impl Owners {
    /// Room for the sites of that many blocks.
    pub fn new(block_count: usize) -> Option<Self> {
        Pages::new(4 * block_count.next_power_of_two()).map(Self)
    }

    /// Adds a block of `bytes`, which is not 0.
    pub fn add(&mut self, site: SiteId, bytes: u64) {
        let site = u64::from(site.0);
        let pairs = self.0.as_chunks_mut::<2>().0;
        let mut index = (site.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as usize % pairs.len();
        while pairs[index][1] != 0 && pairs[index][0] != site {
            index = (index + 1) % pairs.len();
        }
        pairs[index] = [site, pairs[index][1] + bytes];
    }

    /// The id and bytes of each of the largest sites, in order, and then zeros.
    pub fn largest(&self) -> [[[u8; 8]; 2]; LARGEST] {
        let mut largest = [[0; 2]; LARGEST];
        for &pair in self.0.as_chunks::<2>().0 {
            if let Some(location) = largest.iter().position(|other| other[1] < pair[1]) {
                largest.copy_within(location..LARGEST - 1, location + 1);
                largest[location] = pair;
            }
        }
        largest.map(|pair| pair.map(u64::to_ne_bytes))
    }
}
