//! Serves a request on x86-64.

mod code;
mod safety;
mod stack;
mod stub;
mod tracee;

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use memline_layout::requests::Verb;
use memline_process::status;

use self::stack::Walk;
use self::stub::Call;
use self::tracee::Tracee;
use crate::answer::AnswerPipe;
use crate::modules::{Modules, Role};
use crate::{Error, Request, Target};

/// The pause between two rounds over the threads.
const PAUSE: Duration = Duration::from_micros(500);
/// The list of loaded files is read again when it is this old.
const MODULES_LIFE: Duration = Duration::from_millis(200);
/// How long an answer may take. A scan takes as long as the heap needs.
const ANSWER_LIMIT: Duration = Duration::from_secs(30);
/// The recorder has at most so many files open at once.
const NEEDED_DESCRIPTORS: usize = 2;

pub(crate) fn serve(target: &Target, request: Request) -> Result<Duration, Error> {
    // Leaving is worth a try even so, since only its answer needs a descriptor.
    if request.verb != Verb::Leave && free_descriptors(target).is_some_and(|count| count < NEEDED_DESCRIPTORS)
    {
        return Err(Error::NoDescriptors);
    }
    let pipe = AnswerPipe::new(request.live)?;
    let (modules, diverted) = divert_a_thread(target, request, &pipe)?;
    let limit = if request.verb == Verb::Scan { Duration::MAX } else { ANSWER_LIMIT };
    let writes = pipe.wait(target, &modules.memory, limit)?;
    let held = diverted.elapsed();
    Ok(held + code::write(target, modules, &writes, request.patience)?)
}

/// How many more files `target` may open, if that is known.
fn free_descriptors(target: &Target) -> Option<usize> {
    let limits = target.read("limits").ok()?;
    let limits = String::from_utf8_lossy(&limits);
    let most: usize = limits.split_once("Max open files")?.1.split_whitespace().next()?.parse().ok()?;
    Some(most.saturating_sub(std::fs::read_dir(target.path("fd")).ok()?.count()))
}

/// Sends a thread into the stub, and returns when it was stopped for that.
fn divert_a_thread(
    target: &Target,
    request: Request,
    pipe: &AnswerPipe,
) -> Result<(Modules, Instant), Error> {
    let (began, mut unsafe_waits) = (Instant::now(), BTreeSet::new());
    loop {
        let (modules, read) = (Modules::read(target)?, Instant::now());
        let call = Call::new(&modules, request, &pipe.inner);
        // A program that is only now starting has its loader, and will have the rest.
        if matches!(call, Err(Error::NoLoader)) && modules.with_role(Role::Loader).next().is_some() {
            std::thread::sleep(PAUSE);
        } else {
            let call = call?;
            while read.elapsed() < MODULES_LIFE && modules.are_current(target) {
                if let Some(stopped) = try_threads(target, &modules, (request, &call), &mut unsafe_waits)? {
                    return Ok((modules, stopped));
                }
                std::thread::sleep(PAUSE);
            }
        }
        if began.elapsed() > request.patience {
            return Err(if target.is_alive() { Error::NoSafePoint } else { Error::Gone });
        }
    }
}

/// Stops one thread after another until one can make `call`. A stop makes a wait's timeout start over, so each of the
/// `unsafe_waits` is left alone from then on.
fn try_threads(
    target: &Target,
    modules: &Modules,
    (request, call): (Request, &Call),
    unsafe_waits: &mut BTreeSet<Vec<u8>>,
) -> Result<Option<Instant>, Error> {
    let threads = target.threads();
    for &tid in &threads {
        let doing = target.read(&format!("task/{tid}/syscall")).unwrap_or_default();
        match target.state(tid) {
            Some('T') => return Err(Error::Stopped),
            Some('R' | 'S' | 't') if safety::is_worth_stopping(&doing) && !unsafe_waits.contains(&doing) => {}
            _ => continue,
        }
        let status = target.status(tid);
        if status::field(&status, "x86_Thread_features:")
            .is_some_and(|mut words| words.any(|word| word == "shstk"))
        {
            return Err(Error::ShadowStack);
        }
        let stopped = Instant::now();
        let Some(mut tracee) = Tracee::stop(target, tid)? else { continue };
        if !request.ignores_seccomp {
            safety::check_seccomp(&tracee, &status)?;
        }
        match stack::walk(modules, &tracee.registers) {
            Walk::Needs(module) => {
                drop(tracee);
                module.call_frame_info(&modules.memory);
            }
            Walk::Done(stack) if !safety::is_safe(&stack, tracee.wait()) => {
                unsafe_waits
                    .extend(tracee.wait().map(|_| doing).filter(|doing| !doing.starts_with(b"running")));
            }
            Walk::Done(_) => {
                let is_ready = !safety::is_loader_busy(modules, &threads) && modules.are_current(target);
                if is_ready && call.divert(&mut tracee, modules)? {
                    return Ok(Some(stopped));
                }
            }
        }
    }
    Ok(None)
}
