//! Makes a large job's profile from a real run of one process, for `bench/job_report.py`.

use std::error::Error;
use std::path::Path;

use memline_job::Job;
use memline_profile::{Rank, Run, SiteTableBuilder, Store, Totals};

const RANKS_PER_NODE: u32 = 64;

fn main() -> Result<(), Box<dyn Error>> {
    let [_, model, count, path] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: clone_rank MODEL RANKS PROFILE".into());
    };
    let (count, mut images) = (count.parse()?, Vec::new());
    let contents = memline_profile::read(&Store::open(Path::new(model))?, &|_| {}, &mut |image| {
        images.push(image.clone())
    })?;
    let ([model_run], [model_image]) = (&contents.runs[..], &images[..]) else {
        return Err("the model must have one run of one process".into());
    };
    for number in 0..count {
        let (host, pid) = (format!("node{}", number / RANKS_PER_NODE), 1000 + 2 * (number % RANKS_PER_NODE));
        let rank = Some(Rank { number, count: Some(count), ..Rank::default() });
        let mut run = Run { host: host.clone(), pid, rank, image_files: Vec::new(), ..model_run.clone() };
        run.launch.iter_mut().for_each(|launch| launch.pid = pid + 1);
        run.reaped.iter_mut().for_each(|reaped| reaped.pid = pid + 1);

        let mut image = model_image.clone();
        (image.host, image.pid, image.parent_pid) = (host, pid + 1, pid);
        for table in &mut image.memory {
            let mut varied = SiteTableBuilder::default();
            for mut site in table.sites() {
                let Totals { allocated_bytes, at_peak_bytes, live_bytes, .. } = &mut site.totals;
                let figures = [allocated_bytes, at_peak_bytes, live_bytes].into_iter();
                figures.filter(|bytes| **bytes != 0).for_each(|bytes| *bytes += u64::from(number % 97));
                varied.push(&site);
            }
            *table = varied.finish().ok_or("the model has an empty table of sites")?;
        }
        let store = Job::new(String::new(), Some(count)).admit(&run, Path::new(path), false)?;
        store.add(run, &[image], &contents.names)?;
    }
    Ok(())
}
