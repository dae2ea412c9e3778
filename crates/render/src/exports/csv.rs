//! The sites as a table for spreadsheets.

use std::io::{self, Write};

use memline_analysis::{Analysis, Api, Backing, Cost, Kind, LostBySite, OwnerFinder, Totals};

use crate::pruned_tree::function_name;

const FIGURES: &str = "kind,backing,device,driver,allocations,allocated_bytes,live_blocks,live_bytes,at_peak_bytes,temporaries,at_moment_bytes";
const PLACES: &str = "function,file,line,module,regions,stack";
const LOST: &str = "lost_bytes,directly_lost_bytes";
const TIMED: &str = "resident_bytes,pinned_bytes,grown_bytes,is_branch";

/// Writes the `top` sites that rank highest by `cost`.
pub fn write(analysis: &Analysis, cost: Cost, top: usize, mut out: impl Write) -> io::Result<()> {
    let (stacks, owners) = (&analysis.stacks, OwnerFinder::new(&analysis.stacks));
    let names_at =
        |frame| stacks.frames_at(frame).map(|frame| function_name(&frame)).collect::<Vec<_>>().join(" < ");
    let names = stacks.map_frames(names_at);
    writeln!(out, "{FIGURES},{PLACES},{LOST},{TIMED}")?;
    let scanned = LostBySite::new(analysis);
    let measured = Kind::ALL.map(|kind| {
        [Cost::AtMoment, Cost::Resident, Cost::Pinned, Cost::Grown]
            .map(|cost| Some(cost).filter(|&cost| analysis.has_measured(kind, cost)))
    });
    for site in analysis.top(|_| true, cost, top) {
        let Totals {
            allocations, allocated_bytes, live_blocks, live_bytes, at_peak_bytes, temporaries, ..
        } = site.totals;
        let (kind, backing) = (site.kind.name(), site.backing.map_or("", Backing::name));
        let device = site.device.map(|device| device.to_string()).unwrap_or_default();
        write!(out, "{kind},{backing},{device},{},", stacks.driver_of(&site).map_or("", Api::name))?;
        write!(out, "{allocations},{allocated_bytes},{live_blocks},{live_bytes},")?;
        write!(out, "{at_peak_bytes},{temporaries},")?;
        let [at_moment, resident, pinned, grown] = measured[site.kind as usize].map(|cost| {
            cost.and_then(|cost| site.known(cost)).map(|bytes| bytes.to_string()).unwrap_or_default()
        });
        write!(out, "{at_moment}")?;
        let owner = owners.place(site.stack).and_then(|place| stacks.frames(site.stack).nth(place));
        write_text(&mut out, &owner.as_ref().map(function_name).unwrap_or_default())?;
        write_text(&mut out, owner.and_then(|owner| owner.file).unwrap_or(""))?;
        write!(
            out,
            ",{}",
            owner.and_then(|owner| owner.line).map(|line| line.to_string()).unwrap_or_default()
        )?;
        write_text(&mut out, owner.map_or("", |owner| owner.module()))?;
        write_text(&mut out, &analysis.region_paths.labels(site.regions).join(" > "))?;
        let stack: Vec<_> = stacks.frame_ids(site.stack).map(|frame| names[frame].as_str()).collect();
        write_text(&mut out, &stack.join(" < "))?;
        match scanned.suppressed_bytes(&site) {
            Some(_) => write!(out, ",{},{}", site.totals.lost_bytes, site.totals.directly_lost_bytes)?,
            None => write!(out, ",,")?,
        }
        writeln!(out, ",{resident},{pinned},{grown},{}", site.is_branch)?;
    }
    Ok(())
}

fn write_text(out: &mut impl Write, text: &str) -> io::Result<()> {
    out.write_all(b",")?;
    // A CSV goes to terminals too. Quoting keeps line breaks and tabs.
    let is_harmful = |character: char| character.is_control() && !"\n\r\t".contains(character);
    let mut harmless = String::with_capacity(text.len());
    text.chars()
        .for_each(|c| if is_harmful(c) { harmless.extend(c.escape_default()) } else { harmless.push(c) });
    memline_compat::csv::push_text(harmless.as_bytes(), |piece| out.write_all(piece))
}
