//! Finds the processes that their own program ended with a signal, as a pool does its idle workers.

use memline_profile::Signalled;

use super::{ImagesByProcess, Loss, Member, WaitStatus};
use crate::text::file_name;
use crate::{Ending, Process};

/// Executables whose arguments say which program they run, without any version in their names.
const INTERPRETERS: [&str; 22] = [
    "awk", "bash", "bun", "dash", "deno", "gawk", "guile", "java", "julia", "ksh", "lua", "luajit", "mawk",
    "node", "nodejs", "perl", "php", "pypy", "python", "ruby", "tclsh", "zsh",
];
/// What shows in the arguments of an interpreter that Python's process pools start to run a copy of the program.
const WORKER_MARKS: [&str; 3] = [
    "from multiprocessing.spawn import",
    "from multiprocessing.forkserver import",
    "loky.backend.popen_loky",
];

/// Marks the dismissed `members`, and removes those that were dismissed before their program had begun. The other
/// two arguments refer to members by their places, which they have until then.
pub(super) fn apply(
    members: &mut Vec<Member>,
    by_process: &ImagesByProcess,
    statuses: &[Option<WaitStatus>],
) {
    let mut dismissed = vec![false; members.len()];
    for images in by_process.values() {
        let mut number_freed_ns = 0;
        for (index, status) in images.iter().filter_map(|&index| Some((index, statuses[index]?))) {
            let lifetime = std::mem::replace(&mut number_freed_ns, status.at_ns)..=status.at_ns;
            let (victim, Ending::Signal(signal)) = (&members[index], members[index].process.ending) else {
                continue;
            };
            let ancestors = ancestors(index, members, by_process);
            // A group has the number of the process that founded it. 0 is the sender's, and -1 is everyone.
            let is_target = |pid: i32| match pid {
                1.. => pid as u32 == victim.process.pid,
                0 | -1 => true,
                _ => ancestors.iter().chain([&victim]).any(|member| {
                    [member.process.pid, member.process.parent_pid].contains(&pid.unsigned_abs())
                }),
            };
            let is_cause = |sent: &Signalled| {
                sent.signal == signal && lifetime.contains(&sent.at_ns) && is_target(sent.pid)
            };
            dismissed[index] = ancestors.iter().any(|sender| {
                sender.process.ending == Ending::Exit(0)
                    && sender.signalled.iter().any(is_cause)
                    && is_copy(victim, &sender.process)
            });
        }
    }
    members.iter_mut().zip(dismissed).for_each(|(member, dismissed)| member.process.is_dismissed = dismissed);
    members.retain(|member| member.process.seen || !member.process.is_dismissed);
}

/// The last image of each process from the parent of member number `index` upward.
fn ancestors<'a>(index: usize, members: &'a [Member], by_process: &ImagesByProcess) -> Vec<&'a Member> {
    let parent = |&child: &usize| {
        let images = by_process.get(&members[child].process_key().with(members[child].process.parent_pid))?;
        // The members are in order of their start, so the walk ends.
        let place = images.iter().rposition(|&member| member < child)?;
        Some((images, place))
    };
    let mut found = Vec::new();
    let mut child = index;
    while let Some((images, place)) = parent(&child) {
        child = images[place];
        let mut later = images[place..].iter().map(|&member| &members[member]);
        found.extend(later.find(|member| member.process.ending != Ending::Exec));
    }
    found
}

/// Whether `victim` runs the same program as `sender`.
fn is_copy(victim: &Member, sender: &Process) -> bool {
    let (Some(executable), process) = (&sender.executable, &victim.process) else { return false };
    if !process.seen {
        // It would have loaded the recorder as the sender did, had it lived that long.
        let is_same_file = |path: &String| {
            path == executable
                || sender.command.first().is_some_and(|name| file_name(name) == file_name(path))
        };
        return victim.loss == Some(Loss::Silent) && process.command.first().is_some_and(is_same_file);
    }
    process.executable == sender.executable && is_same_program(executable, &process.command, &sender.command)
}

/// Whether the commands `child` and `parent`, which both run `executable`, run the same program.
fn is_same_program(executable: &str, child: &[String], parent: &[String]) -> bool {
    let ([child_name, child_arguments @ ..], [parent_name, parent_arguments @ ..]) = (child, parent) else {
        return false;
    };
    let name = file_name(executable).split(|c: char| !c.is_ascii_alphabetic()).next().unwrap_or_default();
    if INTERPRETERS.contains(&name) {
        let is_worker = |argument: &String| WORKER_MARKS.iter().any(|mark| argument.contains(mark));
        return script(child_arguments) == script(parent_arguments) || child_arguments.iter().any(is_worker);
    }
    // A multi-call executable, such as BusyBox, is the program that it is called.
    let is_same_name =
        ["exe", file_name(executable), file_name(parent_name)].contains(&file_name(child_name));
    // Any other interpreter is known by being given a file first.
    let is_file = |argument: &&String| !argument.starts_with('-') && argument.contains(['.', '/']);
    let scripts = child_arguments.first().filter(is_file).zip(parent_arguments.first().filter(is_file));
    is_same_name && scripts.is_none_or(|(child, parent)| file_name(child) == file_name(parent))
}

/// The file, module or text that an interpreter with these `arguments` runs.
fn script(arguments: &[String]) -> Option<&str> {
    const OPTIONS_WITH_VALUES: [&str; 7] = ["-W", "-X", "-I", "-r", "-o", "-cp", "-classpath"];
    let mut arguments = arguments.iter().map(String::as_str);
    loop {
        match arguments.next()? {
            "-c" | "-e" => return arguments.next(),
            // Python's `-I` takes no value, and a script is no folder to search.
            "-I" if arguments
                .clone()
                .next()
                .is_some_and(|next| next.ends_with(".py") || next.starts_with('-')) => {}
            option if OPTIONS_WITH_VALUES.contains(&option) => _ = arguments.next(),
            option if option.starts_with('-') => {}
            file => return Some(file_name(file)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn same(executable: &str, child: &str, parent: &str) -> bool {
        let words = |command: &str| command.split('|').map(str::to_owned).collect::<Vec<_>>();
        is_same_program(executable, &words(child), &words(parent))
    }

    #[test]
    fn an_interpreter_runs_the_same_program_only_with_the_same_script_or_as_a_pools_worker() {
        let python = |child| same("/usr/bin/python3.11", child, "python3|-W|ignore|main.py|a");
        assert!(python("/usr/bin/python3|/src/main.py|--worker"));
        assert!(python("/usr/bin/python3|-c|from multiprocessing.spawn import spawn_main; spawn_main()"));
        assert!(
            !python("python3|-W|ignore|slow.py")
                && !python("python3|-I|slow.py")
                && !python("python3|-c|pass")
        );
        assert!(!same("/usr/bin/dash", "sh|-c|a/run", "sh|-c|b/run"));
    }

    #[test]
    fn a_native_program_is_the_same_unless_it_has_another_name_or_another_script() {
        assert!(same("/srv/server", "/proc/self/exe|--type=worker|3", "./server|site.conf"));
        assert!(same("/srv/server", "server|worker", "./server|site.conf"));
        assert!(!same("/bin/busybox", "sleep|9", "timeout|1|sleep|9"));
        assert!(!same("/usr/bin/gnuplot", "gnuplot|slow.plt", "gnuplot|main.plt"));
    }
}
