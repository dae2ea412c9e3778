//! Replays the slots' logs into one image, giving their modules, code and nodes common numbers.

use std::cell::OnceCell;

use memline_layout::{FIRST_NODE, ModuleFile, Record, SiteKind, Words};
use rustc_hash::FxHashMap;

use super::Overwritten;
use crate::{
    Census, Frame, FrameId, Holders, Image, Launch, Mistake, Module, ModuleId, NodeId, PeakReport, Reaped,
    Signalled,
};

/// What one slot's numbers stand for in the image.
#[derive(Default)]
struct SlotNumbers {
    modules: Vec<ModuleId>,
    codes: Vec<FrameId>,
    node_count: u32,
    /// The regions of the sites that it logs now.
    regions: u64,
    /// Where each unbroken run of nodes starts, in the slot's numbers and in the image's.
    runs: Vec<(u32, u32)>,
}

impl SlotNumbers {
    fn node(&self, own: u32) -> Option<u32> {
        if own < FIRST_NODE {
            return Some(own);
        }
        let runs = self.runs.partition_point(|&(start, _)| start <= own);
        let (start, common) = self.runs[..runs].last().filter(|_| own - FIRST_NODE < self.node_count)?;
        Some(common + (own - start))
    }
}

/// A site whose stack has been logged.
#[derive(Clone, Copy)]
pub(super) struct LoggedSite {
    pub(super) fingerprint: u64,
    pub(super) node: u32,
    pub(super) kind: SiteKind,
}

/// The largest request of a site that a driver refused.
#[derive(Default)]
struct Refusal {
    bytes: u64,
    live_bytes: u64,
    /// Fingerprints with their bytes. Another slot may be yet to log them.
    owners: Vec<[u64; 2]>,
}

/// The logs read so far.
#[derive(Default)]
pub(super) struct Replay {
    /// Everything but the header's facts and the sites' figures.
    pub(super) image: Image,
    pub(super) sites: Vec<LoggedSite>,
    /// Each site's place in `sites`, by fingerprint. One slot logs no site twice, and its rows come in the
    /// same order, so this is only made once there is a second.
    site_numbers: OnceCell<FxHashMap<u64, u32>>,
    /// The slot that logged the first site.
    first_slot: Option<u64>,
    /// The fingerprint of the open regions, for each place in `sites` that has any.
    pub(super) site_regions: FxHashMap<u32, u64>,
    /// The number of each accelerator site's device, by fingerprint.
    pub(super) site_devices: FxHashMap<u64, u32>,
    refusals: FxHashMap<u64, Refusal>,
    /// Labels and names, by fingerprint.
    pub(super) names: FxHashMap<u64, Vec<u8>>,
    slots: FxHashMap<u64, SlotNumbers>,
    module_numbers: FxHashMap<Module, ModuleId>,
    code_numbers: FxHashMap<(ModuleId, u64), FrameId>,
}

impl Replay {
    fn site_numbers(&self) -> &FxHashMap<u64, u32> {
        self.site_numbers.get_or_init(|| self.sites.iter().map(|site| site.fingerprint).zip(0..).collect())
    }

    /// The place in `sites` of the one with `fingerprint`.
    pub(super) fn site_number(&self, fingerprint: u64) -> Option<usize> {
        self.site_numbers().get(&fingerprint).map(|&number| number as usize)
    }

    /// The site with `fingerprint`, for a caller that wants only a few.
    pub(super) fn site(&self, fingerprint: u64) -> Option<&LoggedSite> {
        match self.site_numbers.get() {
            Some(_) => self.site_number(fingerprint).map(|number| &self.sites[number]),
            None => self.sites.iter().find(|site| site.fingerprint == fingerprint),
        }
    }

    /// Who held memory when the largest request of the site with `fingerprint` was refused.
    pub(super) fn holders(&self, fingerprint: u64) -> Option<Holders> {
        let Refusal { live_bytes, owners, .. } = self.refusals.get(&fingerprint)?;
        let known = |&[site, bytes]: &[u64; 2]| Some((self.site(site).filter(|_| bytes != 0)?.node, bytes));
        let (nodes, bytes) = owners.iter().filter_map(known).unzip();
        Some(Holders { live_bytes: *live_bytes, nodes, bytes })
    }

    /// Applies the next whole records of the log of `slot`.
    pub(super) fn apply(&mut self, slot: u64, mut bytes: &[u8]) -> Result<(), Overwritten> {
        let mut numbers = self.slots.remove(&slot).unwrap_or_default();
        while !bytes.is_empty() {
            let record = Record::decode(&mut bytes).map_err(|_| Overwritten)?;
            self.apply_one(slot, &mut numbers, record).ok_or(Overwritten)?;
        }
        self.slots.insert(slot, numbers);
        Ok(())
    }

    fn apply_one(&mut self, slot: u64, numbers: &mut SlotNumbers, record: Record) -> Option<()> {
        let image = &mut self.image;
        match record {
            Record::Site { kind, fingerprint, parent, codes } => {
                let node = self.grow(numbers, parent, codes)?;
                if *self.first_slot.get_or_insert(slot) != slot {
                    self.site_numbers();
                }
                let next = self.sites.len() as u32;
                if self
                    .site_numbers
                    .get_mut()
                    .is_none_or(|known| *known.entry(fingerprint).or_insert(next) == next)
                {
                    self.sites.push(LoggedSite { fingerprint, node, kind });
                    if numbers.regions != 0 {
                        self.site_regions.insert(next, numbers.regions);
                    }
                }
            }
            Record::Code { module, svma } => {
                let (module, stacks) = (*numbers.modules.get(module as usize)?, &mut image.stacks);
                numbers.codes.push(
                    *self
                        .code_numbers
                        .entry((module, svma))
                        .or_insert_with(|| stacks.add_frame(Frame::Native { module, svma })),
                );
            }
            Record::Module { file } => numbers.modules.push(self.module_number(file)),
            Record::Loaded { file } => _ = self.module_number(file),
            Record::Command { arguments } => {
                let arguments = arguments.strip_suffix(b"\0").unwrap_or(arguments);
                image.command = arguments.split(|&byte| byte == 0).map(<[u8]>::to_vec).collect();
            }
            Record::Launch { pid, at_ns, path, blocker } => {
                let blocker = blocker.map_or(0, |blocker| blocker as u32);
                image.launches.push(Launch { pid, at_ns, path: path.to_vec(), blocker });
            }
            Record::LaunchFailed { pid, at_ns } => {
                if let Some(index) =
                    image.launches.iter().rposition(|launch| (launch.pid, launch.at_ns) == (pid, at_ns))
                {
                    image.launches.remove(index);
                }
            }
            Record::Reaped { pid, at_ns, status } => image.reaped.push(Reaped { pid, at_ns, status }),
            Record::Signalled { pid, at_ns, signal } => {
                image.signalled.push(Signalled { pid, at_ns, signal: signal.into() })
            }
            Record::PeakReport { pid, at_ns, bytes, faults, source } => image
                .observed
                .peak_reports
                .push(PeakReport { pid, at_ns, bytes, faults, source: source.into() }),
            Record::Census { unjoined_threads, environment_strings, standard_buffer_bytes } => {
                image.census = Some(Census { unjoined_threads, environment_strings, standard_buffer_bytes })
            }
            Record::BorrowerExited { pid } => image.borrower_pids.push(pid),
            Record::Variable { entry } => image.launcher_variables.push(entry.to_vec()),
            Record::Name { fingerprint, text } => _ = self.names.insert(fingerprint, text.to_vec()),
            Record::Context { regions } => numbers.regions = regions,
            Record::OnDevice { fingerprint, device } => _ = self.site_devices.insert(fingerprint, device),
            Record::Refused { fingerprint, bytes, live_bytes, owners } => {
                let refusal = self.refusals.entry(fingerprint).or_default();
                if bytes > refusal.bytes {
                    let owners =
                        owners.as_chunks().0.as_chunks().0.iter().map(|pair| pair.map(u64::from_ne_bytes));
                    *refusal = Refusal { bytes, live_bytes, owners: owners.collect() };
                }
            }
            Record::Misused { sort, subject } => {
                image.mistakes.push(Mistake { sort: sort.into(), subject: subject.to_vec() })
            }
        }
        Some(())
    }

    /// The image's number for `file`, which is added if it is new.
    fn module_number(&mut self, file: ModuleFile) -> ModuleId {
        let module = Module {
            path: file.path.to_vec(),
            outer_path: file.outer_path.to_vec(),
            build_id: file.build_id.to_vec(),
            size_bytes: file.size_bytes,
            modified_ns: file.modified_ns,
            is_recorder: file.is_recorder,
            is_executable: file.is_executable,
            driver_api: file.driver_api.into(),
        };
        let image = &mut self.image;
        *self.module_numbers.entry(module).or_insert_with_key(|module| {
            if module.is_executable {
                image.executable.clone_from(&module.path);
            }
            image.stacks.add_module(module.clone())
        })
    }

    /// Adds a branch, and returns its last node.
    fn grow(&mut self, numbers: &mut SlotNumbers, parent: u32, codes: Words) -> Option<u32> {
        let stacks = &mut self.image.stacks;
        let mut node = numbers.node(parent)?;
        let (own, common) = (FIRST_NODE + numbers.node_count, stacks.next_node().0);
        common.checked_add(codes.len() as u32)?;
        if numbers.runs.last().is_none_or(|&(run_own, run_common)| run_common + (own - run_own) != common) {
            numbers.runs.push((own, common));
        }
        for code in codes {
            node = stacks.push(*numbers.codes.get(u32::from_ne_bytes(*code) as usize)?, NodeId(node)).0;
        }
        numbers.node_count += codes.len() as u32;
        Some(node)
    }
}
